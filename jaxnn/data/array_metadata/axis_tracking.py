"""Track the position of an axis through indexing, transposing or reshaping."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import as_strided


def track_axis(
    shape: tuple[int, ...], axis: int | None, transform: Callable[[np.ndarray], np.ndarray]
) -> tuple[int | None, np.ndarray | None]:
    """The position of `axis` in the result of `transform`, and the original index of each element.

    Axes count from the end. The result is (None, None) if the axis is dropped, or is spread over
    several. `transform` is applied to an array of indices, so NumPy's own rules decide.
    """
    if axis is None:
        return None, None
    indices = np.arange(shape[axis], dtype=np.min_scalar_type(shape[axis]))
    strides = [0] * len(shape)
    strides[axis] = indices.itemsize
    transformed = transform(as_strided(indices, shape, strides, writeable=False))
    candidates = [i for i in range(-transformed.ndim, 0) if transformed.strides[i]]
    if len(candidates) > 1 or not np.may_share_memory(transformed, indices):
        # In a copy every stride is nonzero, so compare the values instead.
        candidates = [i for i in candidates if np.diff(transformed, axis=i).any()]
    if len(candidates) != 1:
        return None, None
    return candidates[0], np.moveaxis(transformed, candidates[0], -1)[
        (0,) * (transformed.ndim - 1)
    ].copy()
