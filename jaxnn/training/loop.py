"""The training loop, in plain JAX: `init_progress`, then `run_epochs`."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from jaxnn.data.arrays import Flag
from jaxnn.data.batch import (
    Batch,
    Data,
    StepPosition,
    count_rows,
    derive_epoch_keys,
    detach_batches,
    slice_rows,
)
from jaxnn.data.shuffling import generate_permutation
from jaxnn.io.pytrees import PyTree
from jaxnn.models.params import Params
from jaxnn.rules.base import (
    RUNNING,
    State,
    Status,
    check_state_support,
    has_failed,
    is_finite,
    mark_diverged,
    review_epoch,
    saturate_updates,
    select_status,
)
from jaxnn.training.bounded_loop import run_bounded_loop
from jaxnn.training.state import MAX_COUNT, BestParams, Progress, Task

type StepCarry = tuple[State, ArrayLike]  # the state, and the index of the batch's first row


class Epoch(NamedTuple):
    """The rows of one epoch, in their order."""

    # From a state, the index of a batch's first row and its size, to the next state.
    run_step: Callable[[State, ArrayLike, int], State]
    has_rows: Callable[[ArrayLike, int], Flag]  # whether that batch has a nonzero weight
    is_valid: Flag  # whether the rows of a dataset function passed validation


def init_state(task: Task, params: Params) -> State:
    """The rule's initial state, with an int32 update count."""
    check_state_support(task.rule, params)
    state = detach_batches(task.rule.init(task.net, params, task.get_rule_data()))
    return state._replace(updates=jnp.asarray(state.updates, jnp.int32))


def init_progress(task: Task, params: Params, seed: jax.Array, salt: jax.Array) -> Progress:
    """A run at epoch 0."""
    state, epoch = init_state(task, params), jnp.int32(0)
    tracks_best = task.valid is not None or task.patience is not None
    best = BestParams(params, task.compute_loss(params), epoch) if tracks_best else None
    status = select_status(~is_finite(params), Status.DIVERGED)
    return Progress(state, status, epoch, seed, best, salt)


def add_count(start: jax.Array, count: ArrayLike) -> jax.Array:
    """`start + count`, in epochs or in steps, saturated at `MAX_COUNT`."""
    return start + jnp.minimum(count, MAX_COUNT - start)


def run_epochs(
    task: Task, progress: Progress, stop_epoch: jax.Array, max_epoch_count: int | None
) -> Progress:
    """Train until the run stops or reaches `stop_epoch`, at most `max_epoch_count` epochs away."""

    def cond_fn(progress: Progress, stop_epoch: jax.Array) -> jax.Array:
        return (progress.status == RUNNING) & (progress.epoch < stop_epoch)

    def body_fn(progress: Progress) -> Progress:
        return run_epoch(task, progress)[0]

    return run_bounded_loop(cond_fn, body_fn, progress, stop_epoch, max_epoch_count)


def run_epoch(
    task: Task, progress: Progress, observe_state: Callable[[State], PyTree] = lambda state: None
) -> tuple[Progress, PyTree]:
    """Train for one epoch. Also return the stacked results of `observe_state` after each step."""
    epoch = start_epoch(task, progress)

    def run_step(carry: StepCarry, size: int) -> tuple[StepCarry, PyTree]:
        state, start = carry
        state = epoch.run_step(state, start, size)
        return (state, start + size), observe_state(state)

    full_batch_count, remainder = divmod(count_rows(task.data), task.batch_size)
    carry: StepCarry = progress.state, np.uint32(0)
    carry, entries = jax.lax.scan(
        lambda carry, _: run_step(carry, task.batch_size), carry, length=full_batch_count
    )
    if remainder:
        carry, entry = run_step(carry, remainder)
        entries = jax.tree.map(
            lambda leaf, last: jnp.concatenate([leaf, last[None]]), entries, entry
        )
    state, _ = carry
    updated = state.updates != progress.state.updates
    return finish_epoch(task, progress._replace(state=state), updated, epoch.is_valid), entries


def start_epoch(task: Task, progress: Progress) -> Epoch:
    """Draw and shuffle the rows of the epoch after `progress.epoch`."""
    position = progress.seed, progress.salt, progress.epoch + 1
    data: Data = task.data
    is_valid: Flag = True
    if task.draw_data:
        data, is_valid = task.draw_data(derive_epoch_keys(*position)[0])
    permutation = None
    if task.shuffle and task.steps_per_epoch > 1:
        permutation = generate_permutation(progress.seed, progress.epoch, count_rows(data))

    def run_step(state: State, start: ArrayLike, size: int) -> State:
        rows = _gather_batch(data, permutation, start, size)
        batch = Batch.from_arrays(StepPosition(*position, start), rows)
        return task.rule.step(task.net.bind_mode(batch), state, batch)

    def has_rows(start: ArrayLike, size: int) -> Flag:
        if data.weight is None:
            return True
        return _gather_batch(Data(data.weight), permutation, start, size).x.any()

    return Epoch(run_step, has_rows, is_valid)


def finish_epoch(task: Task, progress: Progress, updated: jax.Array, is_valid: Flag) -> Progress:
    """Let the rule review the epoch, and apply the stopping criteria."""
    state, status = review_epoch(task.rule, task.net, progress.state, task.get_rule_data(), updated)
    state = saturate_updates(detach_batches(state))
    if task.draw_data:  # CONVERGED or STALLED on this sample does not hold for the next one
        status = select_status(
            jnp.logical_not(is_valid),
            Status.INVALID_DATA,
            select_status(has_failed(status), status),
        )
    progress = progress._replace(state=state, status=status, epoch=progress.epoch + 1)
    return monitor_loss(task, progress)


def monitor_loss(task: Task, progress: Progress) -> Progress:
    """Track the best parameters, and apply the stopping criteria `target` and `patience`."""
    if progress.best is None and task.target is None:
        return progress
    loss, best = task.compute_loss(progress.state.params), progress.best
    status = mark_diverged(~jnp.isfinite(loss), progress.status)
    is_usable = ~has_failed(status)
    if best is not None:
        is_better = (loss < best.loss) | ((loss == best.loss) & (status == Status.CONVERGED.value))
        current = BestParams(progress.state.params, loss, progress.epoch)
        best = optax.tree.where(is_usable & is_better, current, best)
        loss = best.loss
        if task.patience is not None:
            should_stop = progress.epoch - best.epoch >= task.patience
            status = select_status(should_stop & (status == RUNNING), Status.STALLED, status)
    if task.target is not None:
        status = select_status(is_usable & is_target_met(task, loss), Status.CONVERGED, status)
    return progress._replace(status=status, best=best)


def is_target_met(task: Task, loss: jax.Array) -> Flag:
    """Whether there is a `target`, and `loss` is at most that."""
    return task.target is not None and loss <= jnp.asarray(task.target, loss.dtype)


def _gather_batch(data: Data, permutation: jax.Array | None, start: ArrayLike, size: int) -> Data:
    """The rows `permutation[start : start + size]`. None is the identity permutation."""
    if permutation is None:
        return slice_rows(data, start, size)
    indices = jax.lax.dynamic_slice_in_dim(permutation, start, size)
    return jax.tree.map(lambda array: array.at[indices].get(mode="promise_in_bounds"), data)
