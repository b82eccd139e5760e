"""Reducers for `sweep(reduce=…)`, which summarize the runs of each cell without storing them.

A reducer summarizes each block of consecutive seeds as a state of fixed shape, and merges the
states in seed order. It runs in NumPy in the calling process, so it has float64 with x64 disabled.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxnn.io.pytrees import PyTree
from jaxnn.stats import Estimate, confidence_intervals

__all__ = ["Histogram", "Mean", "Reducer"]

MIN_SORTED_RUN_COUNT = 512  # from here on, to sort the values is faster than to search for each


@runtime_checkable
class CellReducer(Protocol):
    """What `sweep` calls. The first axis of every array indexes the cells."""

    def summarize_cells(self, values: PyTree, seeds: np.ndarray) -> PyTree:
        """The state for `values`, whose leading axes are `(cells, seeds)`."""

    def merge_cells(self, earlier: PyTree, later: PyTree) -> PyTree:
        """The state for two consecutive blocks of seeds."""

    def finalize_cells(self, state: PyTree) -> PyTree:
        """The values of the result."""

    def get_parameters(self) -> dict[str, object] | None:
        """Plain values that determine the state completely, or None if it depends on user code."""


class _Moments(NamedTuple):
    run_count: np.ndarray
    total: np.ndarray  # int64 for booleans, and float64 otherwise
    squared_deviations: np.ndarray  # about the mean, since raw squares would cancel


@dataclass(frozen=True)
class Mean:
    """Reduce each leaf to the `Estimate` that `stats.mean` would give, element by element.

    Numbers get Student's t interval, and booleans the exact Clopper–Pearson interval. One NaN
    makes the mean NaN.

    Args:
        level: the confidence level, between 0 and 1.

    Examples:
        >>> import jaxnn
        >>> result = jaxnn.sweep(jax.random.uniform, 10_000, reduce=Mean())
        >>> f"{result.values:.1f}"
        '0.5 [0.5, 0.5]'
    """

    level: float = 0.95

    def summarize_cells(self, values: PyTree, seeds: np.ndarray) -> PyTree:
        return jax.tree.map(_compute_moments, values)

    def merge_cells(self, earlier: PyTree, later: PyTree) -> PyTree:
        return jax.tree.map(_merge_moments, earlier, later, is_leaf=_is_moments)

    def finalize_cells(self, state: PyTree) -> PyTree:
        return jax.tree.map(self._estimate_mean, state, is_leaf=_is_moments)

    def get_parameters(self) -> dict[str, object]:
        return {"name": "Mean", "level": float(self.level)}

    def _estimate_mean(self, moments: _Moments) -> Estimate:
        run_count, total = int(moments.run_count.flat[0]), moments.total
        if total.dtype.kind == "i":
            return Estimate(*confidence_intervals.estimate_proportion(total, run_count, self.level))
        margin = confidence_intervals.compute_margin(
            moments.squared_deviations, run_count, run_count - 1, self.level
        )
        with np.errstate(invalid="ignore"):
            center = total / run_count
            return Estimate(center, center - margin, center + margin)


class Histogram:
    """Reduce each leaf to the number of runs in each bin, element by element.

    The bins take the position of the seed axis. As in `numpy.histogram`, a bin includes its lower
    edge, the last one also its upper edge, and NaN is in none. To count every other value, begin
    `edges` with -inf and end it with inf.

    Args:
        edges: at least two increasing bin edges.

    Raises:
        ValueError: if `edges` is not such a sequence.

    Examples:
        >>> import jaxnn
        >>> reducer = Histogram([-np.inf, 0, 1])
        >>> jaxnn.sweep(jax.random.uniform, 10_000, reduce=reducer).values.tolist()
        [0, 10000]
    """

    def __init__(self, edges: ArrayLike) -> None:
        self.edges = array = np.array(edges, float)
        if array.ndim != 1 or len(array) < 2 or not (array[:-1] < array[1:]).all():
            raise ValueError(
                "edges must be at least two increasing numbers, such as np.linspace(0, 1, 11); "
                f"got {edges!r}."
            )

    def summarize_cells(self, values: PyTree, seeds: np.ndarray) -> PyTree:
        return jax.tree.map(self._count_values, values)

    def merge_cells(self, earlier: PyTree, later: PyTree) -> PyTree:
        return jax.tree.map(np.add, earlier, later)

    def finalize_cells(self, state: PyTree) -> PyTree:
        return state

    def get_parameters(self) -> dict[str, object]:
        return {"name": "Histogram", "edges": self.edges.tolist()}

    def _count_values(self, leaf: np.ndarray) -> np.ndarray:
        values, bin_count = np.moveaxis(_check_real(leaf), 1, -1), len(self.edges) - 1
        rows = values.reshape(-1, values.shape[-1])
        rows = rows if rows.dtype == np.float32 else rows.astype(float)
        if rows.shape[1] >= MIN_SORTED_RUN_COUNT:
            counts = np.array([self._count_sorted(row) for row in np.sort(rows)], np.int64)
        else:
            # Each row has a further bin on either side, for the values outside the edges.
            bins = np.searchsorted(self.edges, rows, "right") - (rows == self.edges[-1])
            bins += (bin_count + 2) * np.arange(len(rows))[:, None]
            counts = np.bincount(bins.ravel(), minlength=len(rows) * (bin_count + 2))
            counts = counts.reshape(len(rows), bin_count + 2)[:, 1:-1]
        return np.moveaxis(counts.reshape(*values.shape[:-1], bin_count), -1, 1)

    def _count_sorted(self, row: np.ndarray) -> np.ndarray:
        row = row.astype(float, copy=False)
        positions = row.searchsorted(self.edges)
        positions[-1] = row.searchsorted(self.edges[-1], "right")
        return np.diff(positions)


@dataclass(frozen=True)
class Reducer:
    """A reducer from your own functions, which see one cell at a time.

    A state is a pytree of arrays and numbers. Its shapes and dtypes must not depend on the number
    of runs, which may be 1. `sweep` checks that on random values, before any run starts.

    Args:
        summarize: `summarize(values, seeds)` returns the state for a block of consecutive seeds.
            `values` is the trial's pytree, of NumPy arrays with the runs on their first axis.
        merge: `merge(earlier, later)` returns the state for two consecutive blocks.
        finalize: `finalize(state)` returns the cell's value. By default that is the state.

    Examples:
        The largest value, and the seed that gave it:

        >>> import jaxnn
        >>> reducer = Reducer(lambda values, seeds: (values.max(), seeds[values.argmax()]), max)
        >>> maximum, seed = jaxnn.sweep(jax.random.uniform, 1000, reduce=reducer).values
        >>> bool(maximum == jax.random.uniform(jax.random.key(seed)) > 0.99)
        True
    """

    summarize: Callable[[PyTree, np.ndarray], PyTree]
    merge: Callable[[PyTree, PyTree], PyTree]
    finalize: Callable[[PyTree], PyTree] | None = None

    def summarize_cells(self, values: PyTree, seeds: np.ndarray) -> PyTree:
        return _map_cells(lambda cell: self.summarize(cell, seeds), "summarize", values)

    def merge_cells(self, earlier: PyTree, later: PyTree) -> PyTree:
        return _map_cells(self.merge, "merge", earlier, later)

    def finalize_cells(self, state: PyTree) -> PyTree:
        return state if self.finalize is None else _map_cells(self.finalize, "finalize", state)

    def get_parameters(self) -> None:
        return None


@dataclass(frozen=True)
class _ReducerDict:
    """A reducer for each key of the trial's output."""

    reducers: Mapping[str, CellReducer]

    def summarize_cells(self, values: PyTree, seeds: np.ndarray) -> PyTree:
        keys = list(values) if isinstance(values, Mapping) else []
        if unknown := [key for key in self.reducers if key not in keys]:
            raise ValueError(
                f"reduce has the key {unknown[0]!r}, but the trial's output has the keys {keys}."
            )
        return {key: r.summarize_cells(values[key], seeds) for key, r in self.reducers.items()}

    def merge_cells(self, earlier: PyTree, later: PyTree) -> PyTree:
        return {key: r.merge_cells(earlier[key], later[key]) for key, r in self.reducers.items()}

    def finalize_cells(self, state: PyTree) -> PyTree:
        return {key: r.finalize_cells(state[key]) for key, r in self.reducers.items()}

    def get_parameters(self) -> dict[str, object] | None:
        parameters: dict[str, object] = {k: r.get_parameters() for k, r in self.reducers.items()}
        return None if None in parameters.values() else parameters


type ReduceArgument = CellReducer | Mapping[str, ReduceArgument]


def parse_reducer(reduce: ReduceArgument) -> CellReducer:
    """Convert the `reduce=` argument of `sweep`."""
    if isinstance(reduce, Mapping) and reduce:
        return _ReducerDict({key: parse_reducer(item) for key, item in reduce.items()})
    if isinstance(reduce, type) or not isinstance(reduce, CellReducer):
        raise TypeError(
            "reduce must be reducers.Mean(), reducers.Histogram(edges), "
            f"reducers.Reducer(summarize, merge) or a dict of these; got {reduce!r}."
        )
    return reduce


def _check_real(leaf: np.ndarray) -> np.ndarray:
    if leaf.dtype.kind == "c":
        raise TypeError(f"reduce needs real values, but the trial returns {leaf.dtype}.")
    return leaf


def _is_moments(node: object) -> bool:
    return isinstance(node, _Moments)


@np.errstate(invalid="ignore", over="ignore")
def _compute_moments(leaf: np.ndarray) -> _Moments:
    deviations, run_count = _check_real(leaf).astype(float), leaf.shape[1]
    total = deviations.sum(axis=1)
    deviations -= total[:, None] / run_count
    return _Moments(
        np.full((len(leaf),) + (1,) * (leaf.ndim - 2), run_count),
        total.astype(np.int64) if leaf.dtype == bool else total,
        np.square(deviations, out=deviations).sum(axis=1),
    )


@np.errstate(invalid="ignore", over="ignore")
def _merge_moments(a: _Moments, b: _Moments) -> _Moments:
    run_count = a.run_count + b.run_count
    mean_difference = a.total / a.run_count - b.total / b.run_count
    between_blocks = mean_difference**2 * (a.run_count / run_count * b.run_count)
    within_blocks = a.squared_deviations + b.squared_deviations
    return _Moments(run_count, a.total + b.total, within_blocks + between_blocks)


def _map_cells(function: Callable[..., PyTree], name: str, *trees: PyTree) -> PyTree:
    """Call `function` on each cell of `trees`, and stack the results."""
    leaves, treedef = jax.tree.flatten(trees)
    results = [function(*jax.tree.unflatten(treedef, cell)) for cell in zip(*leaves, strict=True)]
    try:
        return jax.tree.map(lambda *cells: np.array(cells), *results)
    except ValueError as error:
        raise ValueError(
            f"reduce: the shape of the result of {name} differs between cells. {error}"
        ) from error
