"""Resume from a checkpoint, possibly with other data or other stopping criteria."""

import jax
import jax.numpy as jnp
import optax

from jaxnn.data.batch import detach_batches
from jaxnn.io.pytrees import PyTree
from jaxnn.models.params import restore_structure
from jaxnn.rules.base import (
    MAX_UPDATES,
    RUNNING,
    Status,
    get_innermost_state,
    has_changed,
    has_failed,
    is_finite,
    replace_unless_close,
    saturate_updates,
    select_status,
)
from jaxnn.training.budget import resume_cursor
from jaxnn.training.state import BestParams, Progress, Task

MISMATCH_HINT = (
    "Use the same model, rule and dtype as for the checkpoint, and pass sample weights only if it "
    "had them."
)


def resume_progress(task: Task, initial: Progress, checkpoint: Progress) -> Progress:
    """The checkpoint adapted to `task`. Its stopping criteria will be evaluated again.

    `initial` is a new run on `task`, which provides the containers and the seeds.
    """
    state = restore_tree(initial.state, checkpoint.state)
    state = saturate_updates(state)  # a file may hold a count that has overflowed
    state = detach_batches(task.rule.adapt(task.net, state, task.get_rule_data()))
    best = None
    if initial.best is not None:
        stored = checkpoint.best or BestParams(state.params, jnp.array(jnp.inf), checkpoint.epoch)
        params = restore_tree(initial.best.params, stored.params)
        loss = task.compute_loss(params)
        loss = replace_unless_close(stored.loss.astype(loss.dtype), loss)
        best = BestParams(
            params, loss, jnp.where(loss == stored.loss, stored.epoch, checkpoint.epoch)
        )
    failed_in_training = has_failed(checkpoint.status) & (checkpoint.elapsed_count > 0)
    status = select_status(~is_finite(state.params), Status.DIVERGED)
    status = select_status(failed_in_training, checkpoint.status, status)
    epoch, cursor = resume_cursor(task, checkpoint, counts_steps=initial.cursor is not None)
    return Progress(state, status, epoch, initial.seed, best, initial.salt, cursor=cursor)


def discard_redundant_epochs(
    checkpoint: Progress, first: Progress, last: Progress, history: PyTree, first_entry: PyTree
) -> tuple[Progress, PyTree]:
    """Revert to `first` if the epochs up to `last` only confirmed the checkpoint's final status.

    So a finished fit that is resumed on the same task equals an uninterrupted fit.
    """
    has_same_status = (checkpoint.status != RUNNING) & (last.status == checkpoint.status)
    is_single_epoch = last.epoch == first.epoch + 1
    is_stationary = is_single_epoch | ~has_changed(first.state.params, last.state.params)
    is_redundant = has_same_status & is_stationary & ~_has_updated(first, last)
    repeated_entry = jax.tree.map(lambda leaf: leaf[None], first_entry)
    reverted = first._replace(status=last.status), repeated_entry
    return optax.tree.where(is_redundant, reverted, (last, history))


def _has_updated(first: Progress, last: Progress) -> jax.Array:
    """A saturated count no longer shows an update, so then the training iterates are compared."""
    iterates = (get_innermost_state(progress.state).params for progress in (first, last))
    is_saturated = first.state.updates == MAX_UPDATES
    return (last.state.updates != first.state.updates) | (is_saturated & has_changed(*iterates))


def restore_tree(template: PyTree, stored: PyTree) -> PyTree:
    """The leaves of `stored` in the containers of `template`. Shapes and dtypes must match."""
    restored = restore_structure(template, stored, "resume", MISMATCH_HINT)
    pairs = zip(jax.tree.leaves_with_path(template), jax.tree.leaves(restored), strict=True)
    for (path, expected), leaf in pairs:
        if jnp.result_type(leaf) != jnp.result_type(expected):
            raise ValueError(
                f"resume does not match this call: leaf {jax.tree_util.keystr(path)} has dtype "
                f"{jnp.result_type(leaf)}; expected {jnp.result_type(expected)}. {MISMATCH_HINT}"
            )
    return restored
