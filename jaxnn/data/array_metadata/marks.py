"""Marks: an array's metadata, serialized as one line of JSON.

A traced array carries its mark in the jaxpr, through `checkpoint_name`, where `sweep` reads it. A
file stores the mark next to the array. The empty string means no metadata.
"""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import jax
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from jaxnn.compiler import is_prng_key
from jaxnn.data.array_metadata.enum_array import EnumArray, create_enum_array
from jaxnn.data.array_metadata.history import History, Steps, create_history
from jaxnn.io.pytrees import PyTree

_PREFIX = "jaxnn "


def mark_codes(codes: jax.Array | np.ndarray, names: Sequence[str]) -> Any:
    """Attach `names` to integer `codes`. A concrete array becomes an `EnumArray`."""
    return apply_mark(codes, _encode_mark(names=list(names)))


def mark_history(
    history: PyTree, start_epoch: Any, at: np.ndarray | None, counts_steps: bool = False
) -> PyTree:
    """Mark each leaf of `history`, recorded `at` epochs after `start_epoch` or at every step.

    If `at` is None or `start_epoch` is traced, the mark has the epoch axis but no epochs.
    """
    is_traced = isinstance(start_epoch, jax.core.Tracer)
    epochs = None if at is None or is_traced else np.add(at, int(start_epoch))
    epochs = epochs.view(Steps) if counts_steps and epochs is not None else epochs
    return jax.tree.map(
        lambda leaf: apply_mark(leaf, _encode_history_mark(-leaf.ndim, epochs)), history
    )


def merge_marks(marks: Sequence[str]) -> str:
    """The mark of arrays that are stacked. Histories whose epochs differ keep their epoch axis."""
    if len(set(marks)) == 1:
        return marks[0]
    axes = {_decode_mark(mark).get("axis") for mark in marks}
    return "" if len(axes) != 1 or None in axes else _encode_mark(axis=axes.pop())


def apply_mark(array: jax.Array | np.ndarray, mark: str) -> Any:
    """Attach the metadata in `mark`: a tracer stays a tracer, and others become NumPy arrays.

    `array` is returned unchanged if `mark` is not jaxnn's, and gets no metadata if its shape does
    not match the mark.
    """
    if not mark.startswith(_PREFIX) or is_prng_key(array):
        return array
    if isinstance(array, jax.core.Tracer):
        return checkpoint_name(array, mark)
    metadata, array = _decode_mark(mark), np.asarray(array)
    if "names" in metadata:
        return create_enum_array(array, metadata["names"])
    axis, strides = metadata["axis"], metadata.get("strides")
    epochs = np.cumsum(np.repeat(*np.array(strides).T)) if strides else None
    epochs = epochs.view(Steps) if epochs is not None and "steps" in metadata else epochs
    if array.ndim < -axis or (epochs is not None and array.shape[axis] != len(epochs)):
        return array
    return create_history(array, None, axis, epochs)


def get_mark(array: object) -> str:
    """The inverse of `apply_mark`, for a concrete array."""
    if isinstance(array, EnumArray):
        return _encode_mark(names=list(array.names))
    if isinstance(array, History) and array.epoch_axis is not None:
        return _encode_history_mark(array.epoch_axis, array.epochs)
    return ""


def _encode_mark(**metadata: object) -> str:
    return _PREFIX + json.dumps(metadata)


def _decode_mark(mark: str) -> dict[str, Any]:
    return json.loads(mark.removeprefix(_PREFIX)) if mark.startswith(_PREFIX) else {}


def _encode_history_mark(axis: int, epochs: np.ndarray | None) -> str:
    """Store `epochs` as the run-length encoding of their differences."""
    if epochs is None or epochs.dtype.kind == "f":  # fractional epochs do not encode exactly
        return _encode_mark(axis=axis)
    runs = groupby(np.diff(epochs, prepend=0).tolist())
    strides = [(stride, len(list(run))) for stride, run in runs]
    unit = {"steps": True} if isinstance(epochs, Steps) else {}
    return _encode_mark(axis=axis, strides=strides, **unit)
