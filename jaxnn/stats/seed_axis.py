"""Find the seed axis of a history, an xarray DataArray or a plain array, and move it last."""

import sys
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike
lazy import xarray

from jaxnn.data.array_metadata import History
from jaxnn.io.naming import make_unique_name

type Axis = int | str | None


class CoordinateRestorer(Protocol):
    """Gives an array that was reduced over the seeds the inputs' other dimensions and coordinates.

    `epochs` labels the trailing axes that the reduction has added.
    """

    def __call__(self, reduced: ArrayLike, epochs: np.ndarray | None = None) -> Any: ...


def move_seed_axis_last(
    axis: Axis, *operands: ArrayLike
) -> tuple[list[np.ndarray], CoordinateRestorer]:
    """Convert `operands` to NumPy arrays with the seeds on the last axis.

    The second result is the identity unless an operand is a DataArray.
    """
    data_arrays: dict[int, Any] = {i: a for i, a in enumerate(operands) if is_data_array(a)}
    restore_coordinates: CoordinateRestorer = _keep_unlabelled
    if data_arrays:
        aligned, restore_coordinates = _align_data_arrays(axis, list(data_arrays.values()))
        data_arrays = dict(zip(data_arrays, aligned, strict=True))
    else:
        _reject_dimension_name(axis)
    arrays = []
    for index, operand in enumerate(operands):
        if index in data_arrays:
            operand, seed_axis = data_arrays[index], -1
        else:
            seed_axis = _find_seed_axis(operand, operands) if isinstance(axis, str | None) else axis
        arrays.append(np.moveaxis(np.atleast_1d(np.asarray(operand)), seed_axis, -1))
        if arrays[-1].shape[-1] == 0:
            raise ValueError("The seed axis has length 0, so there are no runs to summarize.")
    return arrays, restore_coordinates


def is_data_array(value: object) -> bool:
    # Unless xarray has been imported no DataArray exists, and the import would be wasted.
    return bool(sys.modules.get("xarray")) and isinstance(value, xarray.DataArray)


def find_axis_position(array: Any, axis: Axis) -> int:
    """The non-negative position of `axis` in an array or a DataArray. None means the seed axis."""
    if is_data_array(array) and isinstance(axis, str | None):
        if (name := axis or "seed") not in array.dims:
            raise ValueError(
                f"The DataArray has no dimension {name!r}, only {array.dims}. "
                "Name the dimension of the runs with axis=."
            )
        return array.dims.index(name)
    _reject_dimension_name(axis)
    return normalize_axis_index(
        _find_seed_axis(array, []) if axis is None else int(axis), array.ndim
    )


def _reject_dimension_name(axis: Axis) -> None:
    if isinstance(axis, str):
        raise ValueError(
            f"axis={axis!r} is a dimension name, which only a DataArray has. Pass an integer."
        )


def _keep_unlabelled(reduced: ArrayLike, epochs: np.ndarray | None = None) -> ArrayLike:
    return reduced


def _find_seed_axis(array: ArrayLike, operands: Sequence[ArrayLike]) -> int:
    """The default axis of `array`. A plain array takes that of a `History` operand of its shape."""
    histories = [
        operand
        for operand in (array, *operands)
        if isinstance(operand, History) and operand.shape == np.shape(array)
    ]
    for history in histories:
        if history.seed_axis is not None:
            return history.seed_axis
        if history is array and history.epoch_axis is not None:
            raise ValueError(
                f"This history of shape {history.shape} has epochs on axis {history.epoch_axis} "
                "and no known seed axis, as for a single fit. Pass the history of a sweep, or "
                "give the axis to reduce with axis=."
            )
    return -1


def _align_data_arrays(
    axis: Axis, arrays: Sequence[xarray.DataArray]
) -> tuple[list[xarray.DataArray], CoordinateRestorer]:
    """`move_seed_axis_last` for one or two DataArrays, which broadcast by dimension name."""
    seed_dim = arrays[0].dims[find_axis_position(arrays[0], axis)]
    for array in arrays:
        find_axis_position(array, str(seed_dim))
    try:
        arrays = xarray.broadcast(*xarray.align(*arrays, join="exact", copy=False))
    except ValueError as error:
        raise ValueError(f"Both arrays must have the same seeds and settings: {error}") from error
    other_dims = [dim for dim in arrays[0].dims if dim != seed_dim]
    merged = arrays[0].coords.merge(arrays[-1].coords).coords  # drops conflicting coordinates
    coords = {name: coord.variable for name, coord in merged.items() if seed_dim not in coord.dims}

    def restore_coordinates(
        reduced: ArrayLike, epochs: np.ndarray | None = None
    ) -> xarray.DataArray:
        if epochs is None:
            return xarray.DataArray(reduced, coords, other_dims)
        name = make_unique_name("epoch", [*other_dims, *coords])
        dims = other_dims + [name] * epochs.ndim
        return xarray.DataArray(reduced, {**coords, name: epochs}, dims)

    return [array.transpose(*other_dims, seed_dim) for array in arrays], restore_coordinates
