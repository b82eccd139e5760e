"""Record a history during training: which values, and after which epochs or steps."""

from collections.abc import Callable, Sequence, Sized
from functools import partial
from numbers import Integral
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxnn import losses
from jaxnn.data.arrays import Array, is_traced
from jaxnn.data.batch import Data
from jaxnn.io.pytrees import PyTree, wrap_static_fields
from jaxnn.models.params import Params
from jaxnn.rules.base import RUNNING, State, saturate_updates
from jaxnn.training.budget import Budget, run_until
from jaxnn.training.loop import add_count, run_epoch
from jaxnn.training.state import MAX_COUNT, Progress, Task
lazy from jaxnn.io.system_resources import get_free_memory

type Record = str | Data | Callable[[Params], PyTree] | dict[str, PyTree]

INDEX_BYTES_PER_ENTRY = 64  # the host arrays that sort, index and label the recorded epochs
MIN_CHECKED_BYTES = 2**24  # a smaller history is not worth a query of the free memory


def select_entry_positions(
    budget: Budget, every: int | Literal["step"], at: Sequence[float] | Array | None
) -> np.ndarray | None:
    """The epochs or steps after which to record an entry, or None for each step of each epoch."""
    name, count = budget.name, budget.count
    if every != "step" and not (isinstance(every, Integral) and int(every) > 0):
        raise ValueError(f'every must be a positive integer or "step"; got {every!r}.')
    if at is None:
        if every == "step" and name == "epochs":
            return None
        interval = 1 if every == "step" else int(every)
        _check_memory(budget, -(-count // interval) + 1)
        return np.append(np.arange(0, count, interval), count)
    if every != 1:
        raise ValueError(f"Pass at or every, not both; got at and every={every!r}.")
    if is_traced(at):
        raise ValueError("at must be concrete, but it is traced. Pass a NumPy array or a list.")
    if isinstance(at, Sized) and getattr(at, "shape", None) != ():  # before a range is expanded
        _check_memory(budget, len(at))
    at = np.asarray(at)
    if at.ndim != 1 or not at.size or at.dtype.kind not in "iuf" or (at % 1 != 0).any():
        raise ValueError(f"at must be a list of integer {name}; got {at}. Round any fractions.")
    if at.min() < 0 or at.max() > count:
        raise ValueError(
            f"at ranges from {at.min()} to {at.max()}; expected values from 0 to {name}={count}. "
            f"Increase {name}, or remove the values outside that range."
        )
    return at.astype(int)


def _check_memory(budget: Budget, entry_count: int, history: PyTree = None) -> None:
    """Raise if the history cannot fit. `history` is traced, so none of it is allocated yet."""
    value_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(history))
    required = entry_count * INDEX_BYTES_PER_ENTRY + 2 * value_bytes  # assembling it makes a copy
    if required > MIN_CHECKED_BYTES and required > (available := get_free_memory()):
        raise MemoryError(
            f"With {budget.name}={budget.count}, the history has {entry_count:,} entries and needs "
            f"at least {required / 1e9:,.2f} GB, but {available / 1e9:,.2f} GB are free. Lower "
            f"{budget.name}, record fewer entries with a larger every= or a shorter at=, or give "
            "record= a function that returns fewer values."
        )


def record_history(
    task: Task, progress: Progress, budget: Budget, record: Record, at: np.ndarray | None
) -> tuple[Progress, PyTree, jax.Array]:
    """Train for up to `budget`. Return the progress, the history, and each entry's position."""
    observe_state = partial(compute_entry, task, record)
    if at is None:
        return _record_steps(task, progress, budget, observe_state)
    at, count = np.minimum(at, MAX_COUNT), min(budget.count, MAX_COUNT)
    stops, stop_indices = np.unique(np.append(at, count), return_inverse=True)
    start_count, max_interval = progress.elapsed_count, int(np.diff(stops, prepend=0).max())

    def run_interval(progress: Progress, stop: jax.Array) -> tuple[Progress, PyTree]:
        progress = run_until(task, progress, add_count(start_count, stop), max_interval)
        return progress, observe_state(progress.state)

    progress, history = jax.lax.scan(run_interval, progress, stops.astype(np.int32))
    if not np.array_equal(stops, at):
        history = jax.tree.map(lambda leaf: leaf[stop_indices[:-1]], history)
    _check_memory(budget, len(at), history)
    return progress, history, add_count(start_count, at.astype(np.int32))


def _record_steps(
    task: Task, progress: Progress, budget: Budget, observe_state: Callable[[State], PyTree]
) -> tuple[Progress, PyTree, jax.Array]:
    def record_epoch(before: Progress, _: None) -> tuple[Progress, PyTree]:
        after, entries = run_epoch(
            task, before, lambda state: observe_state(saturate_updates(state))
        )
        # `review` may have changed the state since the last step.
        final_entry = observe_state(after.state)
        entries = jax.tree.map(lambda leaf, final: leaf.at[-1].set(final), entries, final_entry)
        repeated = jax.tree.map(lambda leaf: leaf[None], observe_state(before.state))
        return optax.tree.where(before.status == RUNNING, (after, entries), (before, repeated))

    def concatenate_entries(first: jax.Array, rest: jax.Array) -> jax.Array:
        return jnp.concatenate([first[None], jax.lax.collapse(rest, 0, 2)])

    entry_count = budget.count * task.steps_per_epoch + 1
    _check_memory(budget, entry_count)
    last, entries = jax.lax.scan(record_epoch, progress, length=budget.count)
    _check_memory(budget, entry_count, entries)
    at = progress.epoch.astype(float) + np.arange(entry_count) / task.steps_per_epoch
    return last, jax.tree.map(concatenate_entries, observe_state(progress.state), entries), at


def compute_entry(task: Task, record: Record, state: State) -> PyTree:
    """One entry of the history."""
    return jax.tree.map(jnp.asarray, wrap_static_fields(_evaluate_record(task, record, state)))


def _evaluate_record(task: Task, record: Record, state: State) -> PyTree:
    match record:
        case dict():
            return {name: _evaluate_record(task, item, state) for name, item in record.items()}
        case Data():
            return task.compute_loss(state.params, record)
        case "params":
            return task.net.export_arrays(state.params)
        case "updates" | "memory":
            return getattr(state, record)
        case "aux":
            aux = losses.evaluate_loss(task.rule.loss, task.net, state.params, task.data).aux
            if aux is None:
                raise ValueError(
                    f'record="aux" needs an objective that returns (losses, aux), but the loss is '
                    f"{losses.get_loss_name(task.rule.loss)}, which returns no auxiliary values."
                )
            return aux
        case "loss":
            return task.compute_loss(state.params, task.data)
        case "valid_loss" if task.valid is not None:
            return task.compute_loss(state.params)
        case _ if callable(record):
            return task.net.call_in_mode(lambda _, p: record(p), state.params, task.data)[0]
    raise ValueError(
        'record must be "loss", "params", "updates", "memory", "aux", "valid_loss" (with valid=), '
        "a Data for the loss on it, a function of the parameters, or a dict of these; got "
        f"{record!r}."
    )
