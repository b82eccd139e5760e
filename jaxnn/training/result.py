"""The result of `fit`, whose status describes the parameters that it returns."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxnn import losses
from jaxnn.compiler import mark_bounded_loop
from jaxnn.data.array_metadata import flatten_with_names, mark_codes
from jaxnn.data.arrays import format_array_type, is_traced
from jaxnn.data.validation import INVALID_DATA_HINT
from jaxnn.io.pytrees import PyTree, StaticHolder, unwrap_static_fields
from jaxnn.models.params import Params, replace_trainable, select_trainable
from jaxnn.rules.base import (
    MAX_UPDATES,
    Status,
    get_innermost_state,
    has_changed,
    mark_diverged,
    select_status,
)
from jaxnn.training.budget import review_unfinished_epoch
from jaxnn.training.loop import is_target_met
from jaxnn.training.state import Progress, Task

EXPLOSION_FACTOR = 1000  # times the initial loss
MAX_PRINTED_LEAVES = 6
STATUS_NAMES = [status.name for status in Status]


class _FitFields(NamedTuple):
    params: Params
    status: jax.Array
    epochs: jax.Array
    updates: jax.Array
    loss: jax.Array
    history: PyTree
    progress: Progress
    at: Any = None


class Fit(_FitFields, StaticHolder):
    """The result of `fit`. It is also a checkpoint, for `save` and `fit(resume=…)`.

    Under `vmap` and in a sweep's result, every array has leading axes for the runs.

    Attributes:
        params: The trained parameters, with the model's state, as the kind of object that
            `net.init` returns. With `valid` or `patience`, those with the lowest monitored loss.
        status: Why the run stopped, as a `Status` code. Outside `jit`, and in a sweep's result, it
            is a NumPy array that prints by name.
        epochs: The number of epochs that were completed, including those before a `resume`.
        updates: The number of steps that changed the parameters: for the perceptron, its mistakes.
            It is an int32 that saturates at 2³¹ − 1.
        loss: The monitored loss of `params`.
        history: The values that `record` selected, or None without `record`. Unless `at` says
            otherwise, entry 0 is the initial state. There are entries for the whole budget,
            and a run that stopped early repeats its last one. Outside `jit`, and in a sweep's
            result, each leaf is a NumPy array that carries its epochs.
        progress: The training state that `resume` needs, including the optimizer state.
        at: The epoch of each entry of `history`, or with `steps` its step. None without `record`.

    Examples:
        >>> import jax, jaxnn, numpy as np
        >>> def train(key):
        ...     task = jaxnn.Network((2, 1)), jaxnn.hebb(), jaxnn.Data(np.eye(2), np.ones(2))
        ...     return jaxnn.fit(key, *task, epochs=10, record="loss", every=5)
        >>> run = jax.eval_shape(train, jax.random.key(0))
        >>> run.params[0].shape, run.history.shape
        ((1, 3), (3,))
    """

    __slots__ = ()

    @property
    def params(self) -> Params:  # type: ignore[override]
        return unwrap_static_fields(super().params)

    @property
    def history(self) -> PyTree:  # type: ignore[override]
        return unwrap_static_fields(super().history)

    def __repr__(self) -> str:
        if is_traced(self) or not isinstance(self.loss, jax.Array | np.ndarray | np.generic):
            return "Fit(not yet computed)"
        status = mark_codes(self.status, STATUS_NAMES)
        if status.ndim:
            header = (
                f"Fit of {' × '.join(map(str, status.shape))} runs: {status.format_proportions()}"
            )
        else:
            updates = f"at least {MAX_UPDATES}" if self.updates == MAX_UPDATES else self.updates
            cursor = getattr(self.progress, "cursor", None)
            time = f"{cursor.step_count} steps" if cursor else f"{self.epochs} epochs"
            header = f"Fit: {status} after {time} and {updates} updates"
            header += f", loss {float(self.loss):.4g}"
        lines = [header]
        for name, tree in ("params", super().params), ("history", super().history):
            if tree is not None:
                lines.append(f"  {name}: {_format_leaf_types(tree)}")
        if np.any(status == Status.INVALID_DATA):
            lines.append(INVALID_DATA_HINT)
        return "\n".join(lines)


def _format_leaf_types(tree: PyTree) -> str:
    descriptions = [
        format_array_type(leaf)
        if name.isdigit() or name == "value"
        else f"{name} {format_array_type(leaf)}"
        for name, leaf in flatten_with_names(tree).items()
    ]
    text = ", ".join(descriptions[:MAX_PRINTED_LEAVES])
    omitted_count = len(descriptions) - MAX_PRINTED_LEAVES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def create_result(
    task: Task, progress: Progress, initial_params: Params, history: PyTree, at: jax.Array | None
) -> Fit:
    """The result of a finished run, with the status corrected for the parameters it returns."""
    checkpoint = progress._replace(start=initial_params)
    if progress.cursor is not None:  # a resumed run does not see this review
        progress = review_unfinished_epoch(task, progress)
        checkpoint = checkpoint._replace(result=progress.get_result_params())
    params = progress.get_result_params()
    loss = task.compute_loss(params)
    # The loss is summed again here, so allow for a different rounding error.
    meets_target = is_target_met(task, loss - 64 * jnp.finfo(loss.dtype).eps * jnp.abs(loss))
    if isinstance(task.rule.loss, losses.zero_one):  # an error rate is bounded, and cannot explode
        training_error = loss if task.valid is None else task.compute_loss(params, task.data)
        is_solution, has_diverged = training_error == 0, ~jnp.isfinite(loss)
    else:
        is_solution = ~has_changed(params, progress.state.params)
        iterate = get_innermost_state(progress.state).params
        iterate_loss = loss if iterate is params else task.compute_loss(iterate, task.data)
        if iterate is initial_params:
            has_exploded = ~jnp.isfinite(iterate_loss)
        else:
            has_exploded = _has_loss_exploded(task, iterate_loss, initial_params)
        has_diverged = ~jnp.isfinite(loss) | (has_exploded & jnp.logical_not(meets_target))
    # The rule may have converged at other parameters than those that are returned.
    has_stalled = (progress.status == Status.CONVERGED.value) & ~(is_solution | meets_target)
    status = mark_diverged(
        has_diverged, select_status(has_stalled, Status.STALLED, progress.status)
    )
    return Fit(
        params, status, progress.epoch, progress.state.updates, loss, history, checkpoint, at
    )


def _has_loss_exploded(task: Task, loss: jax.Array, initial_params: Params) -> jax.Array:
    """Whether `loss` exceeds `EXPLOSION_FACTOR` times each of three baseline losses.

    The first is that of `initial_params`, which decides nearly every run. Those may fit perfectly,
    so the others are the losses of zero parameters, and of `initial_params` plus 0.01.
    """
    scales, shifts = np.array([1, 0, 1], np.float32), np.array([0, 0, 0.01], np.float32)

    def cond_fn(carry: tuple[jax.Array, jax.Array]) -> jax.Array:
        index, is_above_all = carry
        return mark_bounded_loop(is_above_all & (index < len(scales)), len(scales))

    def body_fn(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        scale, shift = (jnp.asarray(values)[carry[0]] for values in (scales, shifts))
        trainable = jax.tree.map(
            lambda leaf: scale.astype(leaf.dtype) * leaf + shift.astype(leaf.dtype),
            select_trainable(initial_params),
        )
        params = replace_trainable(initial_params, trainable)
        baseline = jnp.abs(task.compute_loss(params, task.data))
        return carry[0] + 1, ~(jnp.isfinite(baseline) & (loss <= EXPLOSION_FACTOR * baseline))

    return jax.lax.while_loop(cond_fn, body_fn, (jnp.int32(0), jnp.array(True)))[1]
