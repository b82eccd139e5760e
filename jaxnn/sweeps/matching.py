"""Find the seeds and cells of a sweep in an earlier result."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property

import jax
import numpy as np

from jaxnn.compiler import unwrap_prng_key
from jaxnn.sweeps.grid import Columns, GridAxis
from jaxnn.sweeps.labels import is_same_setting, make_label
lazy from jaxnn.sweeps.replay import UnserializableValue
lazy from jaxnn.sweeps.result import Result


def find_seed_indices(available: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The first index in `available` of each of `seeds`, or -1 if it is missing."""
    if not len(available):
        return np.full(len(seeds), -1)
    order = np.argsort(available, kind="stable")
    indices = order[np.searchsorted(available[order], seeds).clip(max=len(order) - 1)]
    return np.where(available[indices] == seeds, indices, -1)


def match_seeds(input_name: str, available: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    indices = find_seed_indices(available, seeds)
    if len(missing := seeds[indices < 0]):
        raise ValueError(
            f"inputs[{input_name!r}] lacks seed {missing[0]}, and {len(missing):,} of this sweep's "
            f"{len(seeds):,} seeds in all. Pass its .seeds as seeds, or sweep it over more seeds."
        )
    return indices


def match_cells(
    input_name: str, result: Result, axes: Mapping[str, GridAxis], points: Columns
) -> dict[int, np.ndarray]:
    """For each axis of `result` that the sweep shares, by position: the index of each cell on it.

    The arrays broadcast to the shape of the sweep's grid. A setting may be a grid axis in one
    sweep, and a column of `points` in the other.
    """
    settings = dict(axes)
    for name in points.keys() & {*result.grid, *result.points}:
        settings[name] = GridAxis(values := points[name].tolist(), values)

    def orient_array(name: str, array: Sequence[int]) -> np.ndarray:
        shape = [1] * (len(axes) + bool(points))
        shape[list(axes).index(name) if name in axes else -1] = -1
        return np.reshape(array, shape)

    indices = {
        position: orient_array(name, _match_axis(input_name, name, result, settings[name]))
        for position, name in enumerate(result.grid)
        if name in settings
    }
    if names := [name for name in result.points if name in settings]:
        rows = np.broadcast_arrays(
            *(orient_array(name, range(len(settings[name].values))) for name in names)
        )
        columns = [
            map(settings[name].values.__getitem__, row.ravel().tolist())
            for name, row in zip(names, rows, strict=True)
        ]
        matches = _match_points(input_name, result.points, names, zip(*columns, strict=True))
        indices[len(result.grid)] = np.reshape(matches, rows[0].shape)
    return indices


class _ValueIndex:
    """Finds a setting among `values`: exactly, or else after rounding both to float32."""

    def __init__(self, values: Sequence[object]) -> None:
        self._values = values
        self._exact = self._build_table(rounded=False)

    @cached_property
    def _rounded(self) -> dict[Hashable, list[int]]:
        return self._build_table(rounded=True)

    def find_indices(self, value: object) -> list[int]:
        exact = self._exact.get(_make_key(value, rounded=False))
        return exact or self._rounded.get(_make_key(value, rounded=True), [])

    def _build_table(self, rounded: bool) -> dict[Hashable, list[int]]:
        table: dict[Hashable, list[int]] = {}
        for index, value in enumerate(self._values):
            table.setdefault(_make_key(value, rounded), []).append(index)
        return table


def _make_key(value: object, rounded: bool) -> Hashable:
    """Equal for equal numbers, strings and sequences. Any other object equals only itself."""
    if isinstance(value, bool):
        return bool, value
    if isinstance(value, float):
        if math.isnan(value):
            return float, "nan"
        if not rounded:
            return value
        mantissa, exponent = math.frexp(value)  # the exponent may be beyond float32's range
        return math.ldexp(np.float32(mantissa), exponent)
    if value is None or isinstance(value, int | str):
        return value
    if type(value) is tuple or type(value) is list:
        return tuple([_make_key(item, rounded) for item in value])
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _make_key(unwrap_prng_key(value).tolist(), rounded)
    return object, id(value)


def _match_axis(input_name: str, name: str, result: Result, axis: GridAxis) -> list[int]:
    stored = result.spec.axes[name]
    by_value, by_label = _ValueIndex(stored.values), _ValueIndex(stored.labels)

    def can_match_label(index: int, stored_index: int) -> bool:
        """A label stands in for a value that cannot be compared, such as a rule built twice."""
        value, label = axis.values[index], axis.labels[index]
        stored_value = stored.values[stored_index]
        is_stored = result.spec.has_values and not isinstance(stored_value, UnserializableValue)
        if label == f"{make_label(value)} {index}":  # numbered by position, as in "<lambda> 0"
            return not is_stored and stored.labels == axis.labels
        if not is_stored or isinstance(value, UnserializableValue):
            return True
        if is_same_setting(label, value, match_types=False):
            return True
        is_object = _make_key(value, rounded=False) == (object, id(value))
        return is_object and make_label(value) == make_label(stored_value)

    def find_index(index: int) -> int:
        for stored_index in by_value.find_indices(axis.values[index]):
            return stored_index
        for stored_index in by_label.find_indices(axis.labels[index]):
            if can_match_label(index, stored_index):
                return stored_index
        message = f"inputs[{input_name!r}] lacks the cell {name}={axis.labels[index]!r}"
        if by_label.find_indices(axis.labels[index]):
            raise ValueError(
                f"{message}: that label has another value there. Pass the same values to both "
                "sweeps, or label objects such as rules with a dict."
            )
        raise ValueError(f"{message}; its values of {name} are {stored.labels}.")

    return list(map(find_index, range(len(axis.values))))


def _match_points(
    input_name: str, stored: Columns, names: list[str], points: Iterable[tuple[object, ...]]
) -> list[int]:
    """For each of `points`, the row of `stored` with those values of the settings `names`."""
    index = _ValueIndex(list(zip(*(stored[name].tolist() for name in names), strict=True)))

    def find_row(point: tuple[object, ...]) -> int:
        rows = index.find_indices(point)
        # A random search may draw one point twice, and then both rows hold the same values.
        differing = [n for n, c in stored.items() if rows[1:] and (c[rows] != c[rows[0]]).any()]
        if rows and not differing:
            return rows[0]
        description = ", ".join(f"{n}={value!r}" for n, value in zip(names, point, strict=True))
        if not rows:
            raise ValueError(f"inputs[{input_name!r}] lacks the point {description}.")
        raise ValueError(
            f"inputs[{input_name!r}] has {len(rows)} points with {description}, which differ in "
            f"{differing}. Add those settings to this sweep, or select one value of each."
        )

    return list(map(find_row, points))
