"""Bootstrap confidence intervals, for statistics that have no formula for one."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, stdtrit

from jaxnn.data.array_metadata.history import History, create_history
from jaxnn.io.pytrees import PyTree
from jaxnn.stats.confidence_intervals import TRIM_FRACTION, compute_tail_probability
from jaxnn.stats.quantiles import compute_quantiles
from jaxnn.stats.seed_axis import Axis, find_axis_position, is_data_array
from jaxnn.stats.summaries import Estimate, replace_nan_with_worst

MAX_BATCH_ELEMENTS = 2**20  # in the resamples that are drawn at once


def bootstrap_statistic(
    function: Callable[[Any], ArrayLike],
    values: PyTree,
    level: float = 0.95,
    axis: Axis = None,
    resample_count: int = 2000,
) -> Estimate:
    """Estimate any function of the runs, such as a fitted exponent, with a bootstrap interval.

    Whole seeds are resampled with replacement, so the cells of a sweep stay paired. The interval
    is a percentile interval, widened for few seeds as Student's t widens the normal one. The
    resamples are the same in every call. One seed gives an infinite interval, and a resample whose
    statistic is NaN counts against both bounds.

    Args:
        function: maps `values`, or a resample of the same shape, to a number or an array.
        values: an array or a DataArray with a seed axis, or a pytree of them, such as a dict.
        level: the confidence level, between 0 and 1.
        axis: the seed axis, or a DataArray's dimension. See `jaxnn.stats` for the default.
        resample_count: the number of resamples. Raise it for a `level` above 0.99.

    Returns:
        `function(values)` and its confidence interval, element by element.

    Raises:
        ValueError: if the arrays in `values` have different numbers of seeds, or none.

    Examples:
        >>> values = np.random.default_rng(0).normal(0, 2, 1000)
        >>> f"{bootstrap_statistic(np.std, values):.1f}"
        '2.0 [1.9, 2.0]'
    """
    tail = compute_tail_probability(level)
    _check_resample_count(resample_count)
    leaves, treedef = jax.tree.flatten(values, is_leaf=_is_array_like)
    leaves = [leaf if is_data_array(leaf) else np.asanyarray(leaf) for leaf in leaves]
    positions = [find_axis_position(leaf, axis) for leaf in leaves]
    counts = {leaf.shape[position] for leaf, position in zip(leaves, positions, strict=True)}
    if len(counts) != 1 or 0 in counts:
        raise ValueError(
            f"The seed axes of values have the lengths {sorted(counts)}; expected one positive "
            "length. If the seeds are not on the last axis, pass axis=."
        )
    (seed_count,), rng = counts, np.random.default_rng(0)

    def evaluate_resample() -> np.ndarray:
        indices = rng.integers(seed_count, size=seed_count)
        resample = map(_take_seeds, leaves, positions, [indices] * len(leaves))
        return np.asarray(function(jax.tree.unflatten(treedef, resample)), float)

    statistic = function(jax.tree.unflatten(treedef, leaves))
    value = np.asarray(statistic, float)
    if seed_count == 1:
        return _label_estimate(statistic, value, *_create_infinite_bounds(value))
    replicates = np.stack([evaluate_resample() for _ in range(resample_count)], axis=-1)
    tail = ndtr(np.sqrt(seed_count / (seed_count - 1)) * stdtrit(seed_count - 1, tail))
    return _label_estimate(statistic, value, *_compute_percentile_bounds(replicates, tail))


def bootstrap_interquartile_mean(
    scores: ArrayLike,
    level: float = 0.95,
    axis: Axis = None,
    task_axis: Axis = None,
    higher_is_better: bool = False,
    resample_count: int = 2000,
) -> Estimate:
    """Estimate the interquartile mean over tasks × seeds, with a stratified bootstrap interval.

    This is the aggregate that the rliable library computes: the 25% trimmed mean of all scores,
    with the percentile interval from resampling each task's seeds separately. It assumes that the
    tasks' runs are independent, so fold the task into the key. It undercovers with under 10 seeds.

    Args:
        scores: an array of shape `(…, tasks, seeds)`, on a scale that the tasks share.
        level: the confidence level, between 0 and 1.
        axis: the seed axis, or a DataArray's dimension. See `jaxnn.stats` for the default.
        task_axis: the axis or dimension of the tasks. By default, the one before the seed axis.
        higher_is_better: NaN counts as the worst value: +inf, or −inf if this is true.
        resample_count: the number of resamples. Raise it for a `level` above 0.99.

    Returns:
        The interquartile mean and its confidence interval, for each index of the other axes.

    Raises:
        ValueError: if `scores` has no task axis, or is empty.

    Examples:
        >>> scores = [[0.1, 0.2, 0.3, 0.4], [0.5, 0.6, 0.7, 99.0]]
        >>> f"{bootstrap_interquartile_mean(scores).value:.2f}"
        '0.45'
    """
    tail = compute_tail_probability(level)
    _check_resample_count(resample_count)
    array: Any = scores if is_data_array(scores) else np.asanyarray(scores)
    seed_position = find_axis_position(array, axis)
    task_position = seed_position - 1 if task_axis is None else find_axis_position(array, task_axis)
    if task_position in (-1, seed_position) or not array.size:
        raise ValueError(
            f"scores has shape {array.shape}, with the seeds on axis {seed_position}; expected "
            "(…, tasks, seeds), or another axis as task_axis. For one task, use interquartile_mean."
        )
    positions = task_position, seed_position
    table = np.moveaxis(np.asarray(array), positions, (-2, -1))
    table = replace_nan_with_worst(table, higher_is_better)
    task_count, seed_count = table.shape[-2:]
    rng, batch_size = np.random.default_rng(0), max(1, MAX_BATCH_ELEMENTS // table.size)

    def evaluate_resamples(count: int) -> np.ndarray:
        seed_indices = rng.integers(seed_count, size=(count, task_count, seed_count))
        return _compute_pooled_mean(table[..., np.arange(task_count)[:, None], seed_indices])

    starts = range(0, resample_count, batch_size)
    batches = [evaluate_resamples(min(batch_size, resample_count - start)) for start in starts]
    low, high = _compute_percentile_bounds(np.concatenate(batches, axis=-1), tail)
    if seed_count == 1:
        low, high = _create_infinite_bounds(low)
    template = None
    if is_data_array(array):
        template = array.isel({array.dims[position]: 0 for position in positions}, drop=True)
    return _label_estimate(template, _compute_pooled_mean(table), low, high)


def _check_resample_count(resample_count: int) -> None:
    if not isinstance(resample_count, Integral) or resample_count < 2:
        raise ValueError(
            f"resample_count must be an integer of at least 2; got {resample_count!r}."
        )


def _is_array_like(node: Any) -> bool:
    """A list, or a tuple of numbers, is one array. Any other tuple is a pytree."""
    return isinstance(node, list) or (type(node) is tuple and all(map(np.isscalar, node)))


def _take_seeds(array: Any, position: int, indices: np.ndarray) -> Any:
    if is_data_array(array):
        # The seeds keep their labels, since xarray cannot align on a repeated one.
        return array.copy(deep=False, data=array.values.take(indices, position))
    if isinstance(array, History):
        resample = np.asarray(array).take(indices, position)
        return create_history(resample, array.seed_axis, array.epoch_axis, array.epochs)
    return array.take(indices, position)


def _compute_pooled_mean(table: np.ndarray) -> np.ndarray:
    """The interquartile mean over the last two axes."""
    pooled = np.sort(table.reshape(*table.shape[:-2], -1))
    trim_count = int(TRIM_FRACTION * pooled.shape[-1])
    with np.errstate(invalid="ignore"):
        return pooled[..., trim_count : pooled.shape[-1] - trim_count].mean(axis=-1)


def _compute_percentile_bounds(replicates: np.ndarray, tail: float) -> list[np.ndarray]:
    def compute_lower_bound(values: np.ndarray) -> np.ndarray:
        return compute_quantiles(replace_nan_with_worst(values, higher_is_better=True), [tail])[0]

    return [compute_lower_bound(replicates), -compute_lower_bound(-replicates)]


def _create_infinite_bounds(value: np.ndarray) -> list[np.ndarray]:
    return [np.full_like(value, -np.inf), np.full_like(value, np.inf)]


def _label_estimate(template: Any, *fields: np.ndarray) -> Estimate:
    """If `template` is a DataArray, the fields get its dimensions and coordinates."""
    if is_data_array(template):
        return Estimate(*(template.copy(data=field) for field in fields))
    return Estimate(*(np.asarray(field)[()] for field in fields))
