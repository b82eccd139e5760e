"""`Result.select`: index a result by settings, points and seeds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxnn.io.naming import make_unique_name
from jaxnn.io.pytrees import PyTree
from jaxnn.sweeps.grid import POINT_AXIS, GridAxis, Settings, parse_seeds, select_rows
from jaxnn.sweeps.matching import find_seed_indices
from jaxnn.sweeps.replay import SweepSpec
lazy from jaxnn.sweeps.result import Result


def select_result(result: Result, settings: Settings) -> Result:
    names = [*result.grid, POINT_AXIS, *result.points] if result.points else [*result.grid]
    seed_name = make_unique_name("seed", names)
    allowed_names = names if result.spec.is_reduced else [*names, seed_name]
    if unknown := [name for name in settings if name not in allowed_names]:
        raise KeyError(f"The grid has no setting {unknown[0]!r}; expected one of {allowed_names}.")
    point_settings = result.spec.filter_point_settings(settings) if result.points else {}
    # Single values go first, since they give views, and so leave less to copy.
    grid_names = [name for name in settings if name in result.grid]
    for name in sorted(grid_names, key=lambda name: _is_sequence(settings[name])):
        result = _select_on_axis(result, name, settings[name])
    if point_settings:
        result = _select_points(result, point_settings)
    if seed_name in settings:
        result = _select_seeds(result, settings[seed_name])
    return result


def _select_on_axis(result: Result, name: str, value: Any) -> Result:
    spec, position, grid = result.spec, list(result.grid).index(name), dict(result.grid)
    index: int | list[int]
    try:  # a list may itself be one value, such as the widths of the layers
        index = spec.find_axis_index(name, value)
    except KeyError:
        if not (_is_sequence(value) and len(value)):
            raise
        index = [spec.find_axis_index(name, item) for item in value]
    if isinstance(index, int):
        del grid[name]
        spec = spec._replace(selected_indices={**spec.selected_indices, name: index})
    else:
        axis = spec.axes[name]
        # Integers must stay traced when the floats beside them are gone, or `replay` would differ.
        values = np.array(axis.values, float).tolist() if axis.is_traced else axis.values
        grid[name] = [axis.labels[i] for i in index]
        axes = {**spec.axes, name: GridAxis([values[i] for i in index], grid[name])}
        spec = spec._replace(axes=axes)
    return replace(result, values=_index_axis(result, position, index), grid=grid, spec=spec)


def _select_points(result: Result, settings: Settings) -> Result:
    spec = result.spec
    rows = _find_point_indices(spec, settings)
    return replace(
        result,
        values=_index_axis(result, len(result.grid), rows),
        points=select_rows(result.points, rows) if np.ndim(rows) else {},
        spec=spec._replace(selected_rows=spec.remaining_rows[rows]),
    )


def _find_point_indices(spec: SweepSpec, settings: Settings) -> np.ndarray | np.integer:
    """The points that match every setting, in the order of the first list of values."""
    lists: dict[str, Any] = {
        name: value
        for name, value in settings.items()
        if np.ndim(value) == (1 if name == POINT_AXIS else spec.points[name].ndim)  # type: ignore[arg-type]
    }
    if not lists:
        return spec.find_point_indices(settings)
    matches = [
        np.hstack([np.zeros(0, int), *(_find_all(spec, {name: item}) for item in values)])
        for name, values in lists.items()
    ]
    matches += [_find_all(spec, {name: v}) for name, v in settings.items() if name not in lists]
    rows = matches[0][np.all([np.isin(matches[0], others) for others in matches], axis=0)]
    if not len(rows):
        raise KeyError(f"No point matches {dict(settings)}. See this result's .points.")
    return rows


def _find_all(spec: SweepSpec, settings: Settings) -> np.ndarray:
    return np.atleast_1d(spec.find_point_indices(settings))


def _select_seeds(result: Result, seeds: Any) -> Result:
    seed_array = parse_seeds(seeds if _is_sequence(seeds) else [seeds])
    indices = find_seed_indices(result.seeds, seed_array)
    if len(missing := seed_array[indices < 0]):
        raise KeyError(f"{missing[0]} is not a seed of this result. See its .seeds.")
    seed_axis = len(result.grid) + bool(result.points)
    return replace(result, values=_index_axis(result, seed_axis, indices), seeds=seed_array)


def _index_axis(
    result: Result, position: int, index: int | np.integer | Sequence[int] | np.ndarray
) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[(*[slice(None)] * position, index)], result.array_values)


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0
