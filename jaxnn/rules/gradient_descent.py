"""Gradient descent with any Optax optimizer.

`State.memory` is the tuple (optimizer state, mean sample weight). If the optimizer's training
iterate differs from the parameters that it returns, that iterate is a third element.
"""

import inspect
from numbers import Integral

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial

from jaxnn import losses, masks
from jaxnn.data.batch import Data, align_weights, count_rows, get_compute_dtype, get_sample_weights
from jaxnn.io.pytrees import PyTree
from jaxnn.models.params import (
    Params,
    get_buffers,
    replace_buffers,
    replace_trainable,
    select_trainable,
)
from jaxnn.models.protocol import ModelProtocol
from jaxnn.rules import optimizers
from jaxnn.rules.base import (
    Rule,
    State,
    Status,
    bind_training_mode,
    create_state,
    has_changed,
    replace_unless_close,
    select_status,
)
from jaxnn.rules.differentiability import check_differentiable
from jaxnn.rules.optimizers import Optimizer


def descent(
    optimizer: optax.GradientTransformation,
    loss: losses.Loss = losses.squared,
    batch_size: int | None = None,
    free: Params | None = None,
) -> Rule:
    """Gradient descent on the weighted mean loss of each batch, with any Optax optimizer.

    The optimizer receives the extra arguments that it needs, such as the loss for a line search or
    for Sophia. The rule returns the optimizer's evaluation parameters: lookahead's slow weights,
    the schedule-free average, and SAM's last full step.

    A full-batch optimizer with a line search, and no momentum or schedule, is restarted when a
    step does not lower the loss. If the next step does not either, the run ends as STALLED. With
    any other optimizer the rule never stops by itself.

    A model's state, such as batch statistics, advances once per step, in the forward pass of the
    gradient. The optimizer never sees it, and a line search does not advance it.

    `fit` raises a ValueError for an optimizer that needs per-example gradients, such as `dpsgd`,
    and for an activation or a loss whose gradient is 0 everywhere.

    Args:
        optimizer: Any constructed Optax transformation, such as `optax.adam(0.01)`, a chain with
            a schedule, or `optax.lbfgs()`.
        loss: A loss or an objective.
        batch_size: The number of rows per step, or None for the full batch.
        free: The trainable mask. It has the structure of the parameters, with an array or a single
            flag for each subtree. A parameter with 0 is frozen, also under weight decay. None
            trains all parameters. See `jaxnn.masks`.

    Returns:
        A `Rule`.

    Raises:
        TypeError: If `optimizer` is not a constructed transformation, or `loss` takes three
            arguments and is not marked with `losses.objective`.
        ValueError: If `batch_size` is neither a positive integer nor None.

    Examples:
        >>> import jaxnn, optax
        >>> jaxnn.descent(optax.adam(0.01), jaxnn.losses.logistic, batch_size=32)
        Rule(descent, batch_size=32, loss=logistic)
    """
    if isinstance(optimizer, optax.MultiSteps):
        optimizer = optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(
            "optimizer must be a constructed Optax transformation, such as optax.adam(0.01); "
            f"got {optimizer}."
        )
    if batch_size is not None and not (isinstance(batch_size, Integral) and batch_size > 0):
        raise ValueError(f"batch_size must be a positive integer or None; got {batch_size!r}.")
    if not isinstance(loss, losses.objective) and _count_required_arguments(loss) == 3:
        raise TypeError(
            "loss takes three arguments. Mark a function of (net, params, batch) with "
            f"losses.objective({losses.get_loss_name(loss)})."
        )
    optimizer, is_full_batch = optax.with_extra_args_support(optimizer), batch_size is None
    init = Partial(_init_descent, optimizer, loss)
    step = Partial(_step_descent, optimizer, loss, is_full_batch, free)
    review = Partial(_review_descent, is_full_batch)
    return Rule(init, step, batch_size, loss, review, _adapt_descent, carries_state=True)


def _count_required_arguments(function: losses.Loss) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD for p in parameters)


def _init_descent(
    optimizer: Optimizer, loss: losses.Loss, net: ModelProtocol, params: Params, data: Data
) -> State:
    params = net.partition_params(params)
    check_differentiable(net, loss, params, data)
    optimizer_state, separate_iterate = optimizers.init_optimizer(
        optimizer, select_trainable(params)
    )
    state = create_state(params)
    return state._replace(memory=(optimizer_state, _compute_mean_weight(data), *separate_iterate))


def _step_descent(
    optimizer: Optimizer,
    loss: losses.Loss,
    is_full_batch: bool,
    free: Params | None,
    net: ModelProtocol,
    state: State,
    batch: Data,
) -> State:
    optimizer_state, mean_weight, *separate_iterate = state.memory
    net, eval_params = bind_training_mode(net, state, batch), select_trainable(state.params)
    iterate = separate_iterate[0] if separate_iterate else eval_params

    def restore_frozen(trainable: Params) -> Params:
        if free is None:
            return trainable
        mask = masks.broadcast_mask(free, state.params)
        return jax.tree.map(
            lambda old, new, is_free: jnp.where(is_free, new, old), eval_params, trainable, mask
        )

    def compute_batch_loss(trainable: Params) -> tuple[jax.Array, PyTree]:
        params = replace_trainable(state.params, restore_frozen(trainable))
        evaluation = losses.evaluate_loss(loss, net, params, batch)
        weight, values = align_weights(get_sample_weights(batch), evaluation.values)
        if weight.ndim > 1:  # unlike a dropped row, a dropped token keeps its padding label
            values = jnp.where(weight > 0, values, 0)
        total = jnp.sum(weight * values, dtype=jnp.promote_types(values.dtype, jnp.float32))
        mean = total / _count_kept_rows(batch) / (1 if mean_weight is None else mean_weight)
        return mean.astype(values.dtype), get_buffers(evaluation.params)

    optimizer_state, new_iterate, new_eval_params, (old_loss, buffers) = optimizers.step_optimizer(
        optimizer, compute_batch_loss, optimizer_state, iterate, eval_params
    )
    new_iterate = restore_frozen(new_iterate)
    advanced = state._replace(params=replace_buffers(state.params, buffers))
    params = replace_trainable(advanced.params, restore_frozen(new_eval_params))
    memory = optimizer_state, mean_weight, *([new_iterate] if separate_iterate else [])
    updates = state.updates + has_changed(iterate, new_iterate).astype(jnp.int32)
    new_state = State(params, updates, memory)
    if is_full_batch and optimizers.get_line_search_value(optimizer_state) is not None:
        return _restart_on_plateau(optimizer, advanced, new_state, old_loss)
    if is_full_batch or batch.weight is None:
        return new_state
    # A batch of dropped rows must not advance the momentum either.
    return optax.tree.where(batch.weight.any(), new_state, state)


def _restart_on_plateau(optimizer: Optimizer, old: State, new: State, old_loss: jax.Array) -> State:
    """`new`, or `old` with a reinitialized optimizer if the line search did not lower the loss.

    The line search's value is +∞ after a restart. A second restart in a row sets it to −∞, which
    `_review_descent` reports as STALLED.
    """
    was_restarted = jnp.isinf(optimizers.get_line_search_value(old.memory[0]))
    eps, magnitude = jnp.finfo(old_loss.dtype).eps, jnp.abs(old_loss)
    decrease = old_loss - optimizers.get_line_search_value(new.memory[0])
    # At a minimum, rounding may alternately lower and raise the loss, so a small rise counts too.
    is_negligible = (decrease <= jnp.where(was_restarted, 8 * eps * magnitude, 0)) & (
        decrease >= -(eps**0.5) * magnitude
    )
    is_plateau = is_negligible | (new.updates == old.updates)

    def restart_optimizer() -> State:
        optimizer_state = optimizer.init(select_trainable(old.params))
        value = jnp.where(was_restarted, -jnp.inf, jnp.inf)
        optimizer_state = optimizers.replace_line_search_value(optimizer_state, value)
        return old._replace(memory=(optimizer_state, *old.memory[1:]))

    return jax.lax.cond(is_plateau, restart_optimizer, lambda: new)


def _review_descent(
    is_full_batch: bool, net: ModelProtocol, state: State, data: Data, updated: jax.Array
) -> tuple[State, jax.Array]:
    value = optimizers.get_line_search_value(state.memory[0]) if is_full_batch else None
    has_stalled = False if value is None else ~updated & (value == -jnp.inf)
    return state, select_status(has_stalled, Status.STALLED)


def _adapt_descent(net: ModelProtocol, state: State, data: Data) -> State:
    optimizer_state, mean_weight, *separate_iterate = state.memory
    mean_weight = jax.tree.map(replace_unless_close, mean_weight, _compute_mean_weight(data))
    return state._replace(memory=(optimizer_state, mean_weight, *separate_iterate))


def _compute_mean_weight(data: Data) -> jax.Array | None:
    """Divided by the dataset's mean weight, a batch's loss is an unbiased estimate of its loss."""
    return None if data.weight is None else data.weight.sum() / _count_kept_rows(data)


def _count_kept_rows(data: Data) -> int | jax.Array:
    """The number of rows, or of tokens, with a positive weight."""
    if data.weight is None:
        return count_rows(data)
    return jnp.sum(data.weight > 0).astype(get_compute_dtype(data))
