"""Validate the `seeds`, `grid` and `points` of a sweep, and group its cells by program.

A setting is a keyword argument of the trial: a hyperparameter. A traced setting is an input of the
compiled program. Each combination of static settings needs a program of its own.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from itertools import product
from math import prod
from numbers import Integral, Real
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxnn.io.pytrees import PyTree
from jaxnn.sweeps.labels import make_labels, unwrap_scalar

POINT_AXIS = "point"  # the name of the result axis that indexes `points`

type Trial = Callable[..., PyTree]  # trial(key, **settings)
type Seeds = int | Sequence[int] | np.ndarray  # a count, or the seeds
type SeedSequence = np.ndarray | range  # parsed. Only a reduced sweep keeps a range.
type Grid = Mapping[str, Any]  # for each setting, its values: an iterable, or a dict by label
type Settings = Mapping[str, object]
type Columns = dict[str, np.ndarray]  # for each setting, an array with one row per point or cell


class GridAxis(NamedTuple):
    """The values of one setting, and a label for each."""

    values: list[object]
    labels: list[object]

    @property
    def is_traced(self) -> bool:
        """Whether the values are floats, or floats and integers. These share one program."""
        are_numbers = all(isinstance(v, Real) and not isinstance(v, bool) for v in self.values)
        return are_numbers and not all(isinstance(v, Integral) for v in self.values)


class CellGroup(NamedTuple):
    """The grid cells that share a program.

    Attributes:
        static_settings: the settings that all these cells have in common.
        cell_indices: the flat index of each cell in the grid.
        traced_settings: the other settings, with one row for each cell.
    """

    static_settings: dict[str, object]
    cell_indices: np.ndarray
    traced_settings: Columns


def count_seeds(seeds: Seeds) -> int:
    """The length of `parse_seeds(seeds)`, computed without allocating the array."""
    if isinstance(seeds, range):  # `len` overflows beyond 2**63
        return (seeds[-1] - seeds[0]) // seeds.step + 1 if seeds else 0
    if isinstance(seeds, Integral):
        return max(int(seeds), 0)
    return np.size(seeds)


def parse_seeds(seeds: Seeds) -> np.ndarray:
    """Convert a count or a sequence of seeds to a uint32 array."""
    if isinstance(seeds, Integral) and int(seeds) > 2**32:
        raise ValueError(f"seeds must be a count of at most 2**32; got {seeds}.")
    array: np.ndarray
    if isinstance(seeds, Integral):
        array = np.arange(max(int(seeds), 0), dtype=np.uint32)
    elif isinstance(seeds, range):
        array = np.arange(seeds.start, seeds.stop, seeds.step)
    else:
        array = np.asarray(seeds)
    if array.size == 0:
        raise ValueError(
            f"seeds={seeds!r} gives no seeds; expected a positive count or a non-empty sequence."
        )
    if array.ndim != 1 or array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= 2**32:
        raise ValueError(
            f"seeds must be a count, or a sequence of integers from 0 to 2**32 - 1; got {seeds!r}."
        )
    return array.astype(np.uint32, copy=False)


def parse_seeds_lazily(seeds: Seeds) -> SeedSequence:
    """`parse_seeds`, except that a valid count or range becomes a range, which takes no memory."""
    lazy_seeds = range(int(seeds)) if isinstance(seeds, Integral) else seeds
    if not (isinstance(lazy_seeds, range) and lazy_seeds):
        return parse_seeds(seeds)
    if not all(0 <= seed < 2**32 for seed in (lazy_seeds[0], lazy_seeds[-1])):
        raise ValueError(f"seeds must be from 0 to 2**32 - 1; got {seeds!r}.")
    return lazy_seeds


def take_seeds(seeds: SeedSequence, index: slice | np.ndarray) -> np.ndarray:
    """`seeds[index]` as a uint32 array."""
    if not isinstance(seeds, range):
        return seeds[index]
    indices = np.arange(*index.indices(len(seeds))) if isinstance(index, slice) else index
    return (seeds.start + seeds.step * indices).astype(np.uint32)


def count_cells(grid: Grid | None) -> int:
    """A lower bound on the number of grid cells, computed without iterating over any axis."""
    axes = [values for values in (grid or {}).values() if getattr(values, "ndim", 1)]
    return prod(len(values) for values in axes if isinstance(values, Sized))


def parse_grid(grid: Grid | None) -> dict[str, GridAxis]:
    return {name: _parse_axis(name, values) for name, values in (grid or {}).items()}


def parse_points(points: Mapping[str, ArrayLike] | None, axes: Mapping[str, GridAxis]) -> Columns:
    """Convert `points` to numeric arrays of equal length."""
    if points is None:
        return {}
    if not hasattr(points, "items") or not (columns := {n: np.array(v) for n, v in points.items()}):
        raise TypeError(
            'points must be a dict of arrays, such as {"rate": rates, "width": widths}.'
        )
    if duplicates := [name for name in axes if name in columns or name == POINT_AXIS]:
        raise ValueError(f"grid and points both use the name {duplicates[0]!r}. Rename one.")
    for name, column in columns.items():
        if column.dtype.kind not in "biuf" or not column.ndim or not len(column):
            raise TypeError(
                f"points[{name!r}] must be a numeric array with a row for each point. Points are "
                "traced, so other settings, such as strings or functions, go in the grid."
            )
        converted = column.astype(get_traced_dtype(column))
        if column.dtype.kind != "f" and (converted != column).any():
            raise ValueError(f"points[{name!r}] does not fit in {converted.dtype}. Enable x64.")
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(
            f"The arrays in points are zipped row by row, but their lengths are {lengths}. Give "
            "them equal lengths, or use grid= for their Cartesian product."
        )
    return columns


def get_traced_dtype(column: np.ndarray) -> np.dtype:
    """The dtype in which the trial receives a traced setting."""
    python_types = {"f": float, "i": int, "b": bool}
    return jax.dtypes.canonicalize_dtype(python_types.get(column.dtype.kind, column.dtype))


def check_signature(trial: Trial, setting_names: list[str]) -> None:
    """Raise `TypeError` unless `trial` can be called with a key and exactly these settings."""
    signature = inspect.signature(trial)
    for bind in signature.bind_partial, signature.bind:  # an unknown name first: it may be a typo
        try:
            bind(None, **dict.fromkeys(setting_names))
        except TypeError as error:
            raise TypeError(
                f"The signature of trial does not match the grid: {error}. It takes {signature}, "
                f"and is called with a key and the arguments {setting_names}."
            ) from None


def get_grid_shape(axes: Mapping[str, GridAxis], points: Columns) -> tuple[int, ...]:
    """The shape of a result's axes before the seed axis: `(*grid, points)`."""
    return *(len(axis.values) for axis in axes.values()), *map(len, list(points.values())[:1])


def count_groups(axes: Mapping[str, GridAxis]) -> int:
    return prod(len(axis.values) for axis in axes.values() if not axis.is_traced)


def get_first_cell(
    axes: Mapping[str, GridAxis], points: Columns
) -> tuple[dict[str, object], Columns]:
    """The static settings of the first group, and the first row of its traced settings."""
    static = {name: axis.values[0] for name, axis in axes.items() if not axis.is_traced}
    traced = {
        name: np.array(axis.values[:1], float) for name, axis in axes.items() if name not in static
    }
    return static, traced | select_rows(points, [0])


def group_cells(axes: Mapping[str, GridAxis], points: Columns) -> list[CellGroup]:
    """Partition the cells into one group for each combination of static settings."""
    shape = get_grid_shape(axes, points)
    flat_indices = np.arange(prod(shape)).reshape(shape)
    traced_axes = {name: np.array(a.values, float) for name, a in axes.items() if a.is_traced}
    indices_per_axis: list[Sequence[int | slice]] = [
        [slice(None)] if name in traced_axes else range(len(axis.values))
        for name, axis in axes.items()
    ]

    def create_group(grid_index: tuple[int | slice, ...]) -> CellGroup:
        cell_indices = np.ravel(flat_indices[grid_index])
        coordinates = np.unravel_index(cell_indices, shape) if shape else ()
        static: dict[str, object] = {}
        traced = {}
        for (name, axis), index, indices in zip(
            axes.items(), grid_index, coordinates, strict=False
        ):
            if name in traced_axes:
                traced[name] = traced_axes[name][indices]
            else:
                static[name] = axis.values[index]
        traced |= {name: column[coordinates[-1]] for name, column in points.items()}
        return CellGroup(static, cell_indices, traced)

    return list(map(create_group, product(*indices_per_axis)))


def select_rows(columns: Columns, rows: int | np.integer | list[int] | np.ndarray) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def _parse_axis(name: str, axis: object) -> GridAxis:
    if isinstance(axis, str) or not isinstance(axis, Iterable) or hasattr(axis, "_fields"):
        raise TypeError(f"grid[{name!r}] must be a list of values. For one value, write [value].")
    axis = np.asarray(axis) if isinstance(axis, jax.Array) else axis
    values = list(axis.values() if isinstance(axis, Mapping) else axis)
    if not values:
        raise ValueError(f"grid[{name!r}] is empty. Give it at least one value, or omit it.")
    values = [unwrap_scalar(value) for value in values]
    return GridAxis(values, make_labels(axis if isinstance(axis, Mapping) else values))
