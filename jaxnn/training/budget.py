"""Train for a budget of epochs or of steps. The latter can start and stop inside an epoch."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxnn.compiler import mark_bounded_loop
from jaxnn.data.arrays import Array, is_traced
from jaxnn.data.batch import count_rows
from jaxnn.rules.base import RUNNING, State, Status, has_failed, review_epoch, select_status
from jaxnn.training import loop
from jaxnn.training.bounded_loop import run_bounded_loop
from jaxnn.training.state import MAX_COUNT, Progress, StepCursor, Task


class Budget(NamedTuple):
    """The argument `epochs` or `steps` of `fit`."""

    name: str
    count: int  # type: ignore[assignment]


class _StepCarry(NamedTuple):
    state: State
    batch_index: jax.Array
    step_count: jax.Array


def create_cursor(state: State) -> StepCursor:
    return StepCursor(jnp.int32(0), jnp.int32(0), state.updates)


def find_start_count(task: Task, checkpoint: Progress, counts_steps: bool) -> Array:
    """A checkpoint's count in the unit of the next budget. An unfinished epoch counts as one."""
    epoch, cursor = checkpoint.epoch, checkpoint.cursor
    xp = jnp if is_traced((epoch, cursor)) else np
    if not counts_steps:
        return epoch if cursor is None else xp.asarray(epoch) + xp.sign(cursor.batch_index)
    if cursor is None:
        return xp.minimum(epoch, MAX_COUNT // task.steps_per_epoch) * task.steps_per_epoch
    return cursor.step_count


def resume_cursor(
    task: Task, checkpoint: Progress, counts_steps: bool
) -> tuple[jax.Array, StepCursor | None]:
    """The epoch and the cursor from which a checkpoint continues."""
    start_count = jnp.asarray(find_start_count(task, checkpoint, counts_steps))
    if not counts_steps:
        return start_count, None
    cursor = checkpoint.cursor or create_cursor(checkpoint.state)
    batch_index = jnp.minimum(cursor.batch_index, task.steps_per_epoch - 1)  # the data may differ
    return checkpoint.epoch, StepCursor(start_count, batch_index, cursor.epoch_start_updates)


def run_until(task: Task, progress: Progress, stop: jax.Array, max_count: int | None) -> Progress:
    """Train until the run stops or its elapsed count is `stop`, at most `max_count` away."""
    if progress.cursor is None:
        return loop.run_epochs(task, progress, stop, max_count)

    def cond_fn(progress: Progress, stop: jax.Array) -> jax.Array:
        return (progress.status == RUNNING) & (progress.elapsed_count < stop)

    min_steps_per_epoch = task.steps_per_epoch if task.data.weight is None else 1
    max_epoch_count = max_count and -(-(max_count - 1) // min_steps_per_epoch) + 1
    return run_bounded_loop(
        cond_fn,
        lambda progress: _continue_epoch(task, progress, stop),
        progress,
        stop,
        max_epoch_count,
    )


def _continue_epoch(task: Task, progress: Progress, stop: jax.Array) -> Progress:
    """Train to the end of the current epoch, or to the step count `stop` if that comes first."""
    assert progress.cursor is not None
    step_count, first_index, start_updates = progress.cursor
    epoch, batch_size = loop.start_epoch(task, progress), task.batch_size
    full_batch_count, remainder = divmod(count_rows(task.data), batch_size)

    def run_step(carry: _StepCarry, size: int) -> _StepCarry:
        start = carry.batch_index.astype(np.uint32) * batch_size
        step_count = carry.step_count + jnp.asarray(epoch.has_rows(start, size), jnp.int32)
        return _StepCarry(
            epoch.run_step(carry.state, start, size), carry.batch_index + 1, step_count
        )

    def cond_fn(carry: _StepCarry, stop: jax.Array) -> jax.Array:
        is_running = (carry.batch_index < full_batch_count) & (carry.step_count < stop)
        return mark_bounded_loop(is_running, full_batch_count)

    def finish_epoch(carry: _StepCarry) -> Progress:
        state, _, step_count = run_step(carry, remainder) if remainder else carry
        updated = state.updates != start_updates
        finished = loop.finish_epoch(task, progress._replace(state=state), updated, epoch.is_valid)
        return finished._replace(
            cursor=StepCursor(step_count, jnp.int32(0), finished.state.updates)
        )

    def pause_epoch(carry: _StepCarry) -> Progress:
        status = select_status(epoch.is_valid, progress.status, Status.INVALID_DATA)
        cursor = StepCursor(carry.step_count, carry.batch_index, start_updates)
        return progress._replace(state=carry.state, status=status, cursor=cursor)

    carry = _StepCarry(progress.state, first_index, step_count)
    if task.steps_per_epoch == 1:
        return finish_epoch(run_step(carry._replace(batch_index=jnp.int32(0)), batch_size))
    body_fn = partial(run_step, size=batch_size)
    carry = run_bounded_loop(cond_fn, body_fn, carry, stop, full_batch_count)
    can_finish = carry.step_count < stop if remainder else carry.batch_index == full_batch_count
    return jax.lax.cond(can_finish, finish_epoch, pause_epoch, carry)


def monitor_finished_epoch(task: Task, progress: Progress) -> Progress:
    """`monitor_loss`, unless the run is inside an epoch, where an uninterrupted one does not."""
    monitored = loop.monitor_loss(task, progress)
    if progress.cursor is None or monitored is progress:
        return monitored
    return optax.tree.where(progress.cursor.batch_index == 0, monitored, progress)


def review_unfinished_epoch(task: Task, progress: Progress) -> Progress:
    """Apply the rule's review and the stopping criteria to the steps since the last epoch."""
    assert progress.cursor is not None
    if task.steps_per_epoch == 1:
        return progress
    # Part of an epoch without an update proves nothing about the other rows.
    state, status = review_epoch(
        task.rule, task.net, progress.state, task.get_rule_data(), jnp.array(True)
    )
    status = select_status(
        has_failed(status) & ~has_failed(progress.status), status, progress.status
    )
    reviewed = progress._replace(state=progress.state._replace(params=state.params), status=status)
    is_unfinished = progress.cursor.batch_index > 0
    return optax.tree.where(is_unfinished, loop.monitor_loss(task, reviewed), progress)
