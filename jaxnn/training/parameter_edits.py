"""Apply edited parameters to a checkpoint, before it is resumed."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from jaxnn.compiler import unwrap_prng_key
from jaxnn.data.arrays import is_traced
from jaxnn.models.params import Params, is_trainable
from jaxnn.rules.base import RUNNING, Status, has_failed
from jaxnn.rules.state_reinitialization import reinitialize_state
from jaxnn.training.loop import init_state
from jaxnn.training.result import Fit
from jaxnn.training.resume import restore_tree
from jaxnn.training.state import BestParams, Progress, Task


class Edit(NamedTuple):
    """Parameters that may differ from those of a checkpoint, and that checkpoint's status."""

    params: Params
    status: jax.Array


def find_edit(checkpoint: Fit, params: Params | None) -> Edit | None:
    """The edit to apply, or None if it is known before tracing that there is none.

    `params` is partitioned, and None stands for the parameters that the checkpoint returned.
    """
    progress = checkpoint.progress
    original = progress.get_result_params()
    params = original if params is None else params
    edit = Edit(params, progress.status if checkpoint.status is None else checkpoint.status)
    if is_traced((edit, original, progress.status)):
        return edit
    new_leaves, old_leaves = jax.tree.leaves(params), jax.tree.leaves(original)
    is_equal = len(new_leaves) == len(old_leaves) and all(map(_is_equal, new_leaves, old_leaves))
    is_invalid = np.any(np.asarray(progress.status) == Status.INVALID_DATA)
    return None if is_equal and not is_invalid else edit


def apply_edit(task: Task, template: Progress, progress: Progress, edit: Edit) -> Progress:
    """The checkpoint `progress` with the edit applied, in the containers of `template`.

    Where the parameters are unchanged its values are too, but derivatives still reach `edit`.
    """
    restore_params = partial(restore_tree, template.state.params)
    params, original = restore_params(edit.params), restore_params(progress.get_result_params())
    state = restore_tree(template.state, progress.state)
    initial_params = restore_params(progress.start)
    best = progress.best and progress.best._replace(params=restore_params(progress.best.params))
    init = jax.jit(partial(init_state, task))  # traced once for all its calls

    unedited = progress._replace(
        state=jax.tree.map(_attach_derivative, state, init(original), init(params)),
        best=best
        and best._replace(params=jax.tree.map(_attach_derivative, best.params, original, params)),
        start=initial_params,
    )
    edited = progress._replace(
        state=reinitialize_state(init, state, params, has_failed(edit.status)),
        status=jnp.int32(RUNNING),
        best=best and BestParams(params, jnp.full_like(best.loss, jnp.inf), progress.epoch),
        start=params,
    )
    # A run that never started may have initialized its state from the invalid data.
    never_started = (progress.status == Status.INVALID_DATA.value) & (progress.elapsed_count == 0)
    return optax.tree.where(_is_edited(original, params) | never_started, edited, unedited)


def _attach_derivative(leaf: ArrayLike, source: ArrayLike, destination: ArrayLike) -> jax.Array:
    """`leaf`, with the derivative of `leaf + (destination − source)`.

    The two are equal only up to rounding, so adding their difference would change the value.
    """
    leaf = jnp.asarray(leaf)
    return _add_tangent(leaf, jnp.subtract(destination, source)) if is_trainable(leaf) else leaf


@jax.custom_jvp
def _add_tangent(leaf: jax.Array, offset: jax.Array) -> jax.Array:
    return leaf


@_add_tangent.defjvp
def _differentiate_sum(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    leaf, offset = primals
    return _add_tangent(leaf, offset), tangents[0] + jnp.where(jnp.isfinite(offset), tangents[1], 0)


def _is_edited(old: Params, new: Params) -> jax.Array:
    """Whether any value differs. NaN equals NaN, so a diverged checkpoint is not an edit."""
    pairs = zip(jax.tree.leaves(old), jax.tree.leaves(new), strict=True)
    return jnp.stack([jnp.any((a != b) & ((a == a) | (b == b))) for a, b in pairs]).any()


def _is_equal(a: ArrayLike, b: ArrayLike) -> bool:
    """Compare in NumPy, which compiles nothing."""
    return np.array_equal(unwrap_prng_key(a), unwrap_prng_key(b))
