"""Estimates over seeds, with their confidence intervals."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxnn.stats import confidence_intervals
from jaxnn.stats.quantiles import compute_quantiles
from jaxnn.stats.seed_axis import Axis, CoordinateRestorer, move_seed_axis_last


class Estimate(NamedTuple):
    """A point estimate and the bounds of its interval.

    It formats like a number, as in `f"{estimate:.1%}"`. Each field is a scalar, or an array over
    the input's axes other than the seed axis. For a DataArray input, each is a DataArray.

    Attributes:
        value: the point estimate.
        low: the lower bound.
        high: the upper bound.

    Examples:
        >>> f"{Estimate(0.8, 0.44, 0.97):.0%}"
        '80% [44%, 97%]'
    """

    value: Any
    low: Any
    high: Any

    def __format__(self, spec: str) -> str:
        if np.ndim(self.value):
            return "(" + ", ".join(format(self.at(i), spec) for i in range(len(self.value))) + ")"
        value, low, high = (format(float(number), spec or ".4g") for number in self)
        return f"{value} [{low}, {high}]"

    def __str__(self) -> str:
        return format(self)

    def at(self, /, *index: object, **labels: object) -> Estimate:
        """Select one cell, or a slice of cells.

        Args:
            *index: NumPy indices, which are applied to all three fields.
            **labels: for DataArrays, coordinate labels, as in `estimate.at(rate=0.1)`.

        Returns:
            The `Estimate` of those cells.

        Examples:
            >>> print(band([[1, 2, 3], [4, 5, 6]]).at(1))
            5 [4, 6]
        """
        fields = (field[index] for field in self)
        return Estimate(*(field.sel(labels) if labels else field for field in fields))


class Comparison(NamedTuple):
    """The result of `paired(a, b)`.

    Attributes:
        difference: the mean of a − b.
        wins: the proportion of seeds on which a is better.
        losses: the proportion of seeds on which a is worse. Ties count in neither proportion.

    Examples:
        >>> comparison = paired([1, 1, 5, 2], [2, 2, 2, 2])
        >>> float(comparison.wins.value), float(comparison.losses.value)
        (0.5, 0.25)
    """

    difference: Estimate
    wins: Estimate
    losses: Estimate


def share(flags: ArrayLike, level: float = 0.95, axis: Axis = None) -> Estimate:
    """Estimate the proportion of true flags, with the exact Clopper–Pearson interval.

    The interval's coverage is at least `level` for every true proportion.

    Args:
        flags: booleans, or the floats 1, 0 and NaN. NaN counts as false, so failed runs stay in the
            denominator.
        level: the confidence level, between 0 and 1.
        axis: the seed axis, or a DataArray's dimension. See `jaxnn.stats` for the default.

    Returns:
        The proportion and its confidence interval.

    Raises:
        ValueError: if `flags` are integers, since a status of 0 means success. Write
            `status == Status.CONVERGED`.

    Examples:
        >>> f"{share([True] * 8 + [False] * 2):.2f}"
        '0.80 [0.44, 0.97]'
    """
    (flags,), restore_coordinates = move_seed_axis_last(axis, flags)
    counts = np.count_nonzero(_convert_to_flags(flags), axis=-1)
    interval = confidence_intervals.estimate_proportion(counts, flags.shape[-1], level)
    return _create_estimate(interval, restore_coordinates)


def solved_by(
    epochs: ArrayLike, solved: ArrayLike, at: ArrayLike, level: float = 0.95, axis: Axis = None
) -> Estimate:
    """Estimate the proportion of all runs that were solved within each epoch budget.

    This is the empirical distribution function of the time to solution, with Clopper–Pearson
    intervals. Unsolved runs stay in the denominator.

    Args:
        epochs: the number of epochs that each run took.
        solved: whether each run succeeded: flags, as for `share`.
        at: the epoch budgets.
        level: the confidence level, between 0 and 1.
        axis: the seed axis, or a DataArray's dimension. See `jaxnn.stats` for the default.

    Returns:
        The proportions, with the budgets on a new last axis: for DataArrays, the dimension `epoch`.

    Examples:
        >>> solved_by([1, 5, 9, 9], [True, True, True, False], at=[1, 8, 100]).value.tolist()
        [0.25, 0.5, 0.75]
    """
    (epochs, solved), restore_coordinates = move_seed_axis_last(axis, epochs, solved)
    sorted_epochs = np.sort(np.where(_convert_to_flags(solved), epochs, np.nan))  # NaN sorts last
    budgets = np.asarray(at)
    counts = np.apply_along_axis(np.searchsorted, -1, sorted_epochs, budgets, side="right")
    interval = confidence_intervals.estimate_proportion(counts, sorted_epochs.shape[-1], level)
    return _create_estimate(interval, restore_coordinates, budgets)


def band(
    values: ArrayLike, coverage: float = 0.8, axis: Axis = None, higher_is_better: bool = False
) -> Estimate:
    """Compute the median over seeds, and the quantiles at (1 ± `coverage`) / 2.

    The band describes the spread of the runs, and is not a confidence interval. Each quantile is a
    value that occurred, so the median of an even count is the lower middle value, as in
    `print(result)`.

    Args:
        values: a number for each run.
        coverage: the proportion of the runs that the band holds, from 0 to 1.
        axis: the seed axis, or a DataArray's dimension. See `jaxnn.stats` for the default.
        higher_is_better: NaN counts as the worst value: +inf, or −inf if this is true.

    Returns:
        The median and the two quantiles.

    Examples:
        >>> print(band([1, 2, 3, 4, float("nan")], coverage=0.5))
        3 [2, 4]
    """
    if not 0 <= coverage <= 1:
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.8; got {coverage}.")
    (values,), restore_coordinates = move_seed_axis_last(axis, values)
    levels = [0.5, (1 - coverage) / 2, (1 + coverage) / 2]
    quantiles = compute_quantiles(replace_nan_with_worst(values, higher_is_better), levels)
    return _create_estimate(quantiles, restore_coordinates)


def mean(values: ArrayLike, level: float = 0.95, axis: Axis = None) -> Estimate:
    """Estimate the mean over seeds, with Student's t interval: mean ± t · s / √n.

    The interval assumes that the sample mean is roughly normal, so for few seeds of skewed values
    prefer `interquartile_mean`. One seed gives an infinite interval.

    Args:
        values: a number for each run. One NaN makes the mean NaN. Booleans get the exact interval
            of `share`.
        level: the confidence level, between 0 and 1.
        axis: the seed axis, or a DataArray's dimension. See `jaxnn.stats` for the default.

    Returns:
        The mean and its confidence interval.

    Examples:
        >>> f"{mean([1.0, 2.0, 3.0]):.2f}"
        '2.00 [-0.48, 4.48]'
    """
    (values,), restore_coordinates = move_seed_axis_last(axis, values)
    if values.dtype == bool:
        return _create_estimate(share(values, level), restore_coordinates)
    return _create_estimate(confidence_intervals.estimate_mean(values, level), restore_coordinates)


def interquartile_mean(
    values: ArrayLike, level: float = 0.95, axis: Axis = None, higher_is_better: bool = False
) -> Estimate:
    """Estimate the mean of the middle half of the runs: the 25% trimmed mean.

    The interval is the Tukey–McLaughlin t interval, from the winsorized variance. A bound is
    infinite if runs failed and the true failure rate may exceed a quarter.

    Args:
        values: a number for each run.
        level: the confidence level, between 0 and 1.
        axis: the seed axis, or a DataArray's dimension. See `jaxnn.stats` for the default.
        higher_is_better: NaN counts as the worst value: +inf, or −inf if this is true.

    Returns:
        The interquartile mean and its confidence interval.

    Examples:
        >>> float(interquartile_mean([1, 2, 3, 1000]).value)
        2.5
    """
    (values,), restore_coordinates = move_seed_axis_last(axis, values)
    values = replace_nan_with_worst(values, higher_is_better)
    interval = confidence_intervals.estimate_interquartile_mean(values, level)
    return _create_estimate(interval, restore_coordinates)


def paired(
    a: ArrayLike,
    b: ArrayLike,
    level: float = 0.95,
    axis: Axis = None,
    higher_is_better: bool = False,
) -> Comparison:
    """Compare two methods seed by seed: a paired comparison.

    Equal values, and two failures, are a tie. The other axes broadcast, those of DataArrays by
    name, so a whole grid can be compared with one baseline.

    Args:
        a: a number for each run of the first method.
        b: the same for the second method, on the same seeds.
        level: the confidence level, between 0 and 1.
        axis: the seed axis, or a DataArray's dimension. See `jaxnn.stats` for the default.
        higher_is_better: whether the larger value wins. NaN counts as the worst value.

    Returns:
        A `Comparison` of three estimates: the mean `difference` a − b, and the proportions of a's
        `wins` and `losses`. The difference has Student's t interval, or for booleans an interval
        for paired proportions.

    Raises:
        ValueError: if `a` and `b` have different numbers of seeds.

    Examples:
        >>> f"{paired([1.0, 20.0, 300.0], [2.0, 22.0, 303.0]).difference:.2f}"
        '-2.00 [-4.48, 0.48]'
    """
    (a, b), restore_coordinates = move_seed_axis_last(axis, a, b)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(
            f"a and b must have the same seeds, but a has {a.shape[-1]} and b has {b.shape[-1]}."
        )
    are_flags = a.dtype == b.dtype == bool
    a, b = np.broadcast_arrays(*(replace_nan_with_worst(x, higher_is_better) for x in (a, b)))
    if are_flags:
        difference = confidence_intervals.estimate_proportion_difference(a == 1, b == 1, level)
    else:
        difference = mean(np.subtract(a, b, out=np.zeros(a.shape), where=a != b), level)
    wins, losses = (a > b, a < b) if higher_is_better else (a < b, a > b)
    intervals = difference, share(wins, level), share(losses, level)
    return Comparison(*(_create_estimate(interval, restore_coordinates) for interval in intervals))


def _create_estimate(
    interval: Iterable[ArrayLike],
    restore_coordinates: CoordinateRestorer,
    epochs: np.ndarray | None = None,
) -> Estimate:
    return Estimate(*(restore_coordinates(field, epochs) for field in interval))


def replace_nan_with_worst(values: np.ndarray, higher_is_better: bool) -> np.ndarray:
    values = values.astype(float)
    return np.where(np.isnan(values), -np.inf if higher_is_better else np.inf, values)


def _convert_to_flags(flags: np.ndarray) -> np.ndarray:
    """Integers are rejected: 0 and 1 may be the statuses CONVERGED and STALLED."""
    if flags.dtype == object:
        flags = np.array(flags.tolist())
    if flags.dtype == bool:
        return flags
    if flags.dtype.kind == "f" and np.all((flags == 0) | (flags == 1) | np.isnan(flags)):
        return flags == 1
    raise ValueError(
        f"Expected boolean flags; got {flags.dtype} values. For statuses, where 0 is success, "
        "write status == Status.CONVERGED. For integers where 1 is success, write values == 1."
    )
