"""Box counting on the boundary between the negative and non-negative values of images.

`values` has shape (images, side, side) throughout.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

BOX_SIZES = 1, 2, 4


def count_boundary_cells(values: np.ndarray, box_size: int) -> np.ndarray:
    """For each box of `box_size` × `box_size` cells, the cells whose corners differ in sign."""
    negative_corners = sliding_window_view(values < 0, (2, 2), axis=(-2, -1)).sum(axis=(-2, -1))
    box_count = negative_corners.shape[-1] // box_size
    is_boundary = negative_corners % 4 > 0
    return is_boundary.reshape(-1, box_count, box_size, box_count, box_size).sum(axis=(2, 4))


def estimate_dimension(values: np.ndarray) -> np.ndarray:
    """For each image, the slope of ln(boxes that intersect the boundary) against −ln(box size)."""
    counts = [
        np.count_nonzero(count_boundary_cells(values, size), axis=(1, 2)) for size in BOX_SIZES
    ]
    return -np.polyfit(np.log(BOX_SIZES), np.log(np.maximum(counts, 1)), 1)[0]


def zoom_windows(windows: np.ndarray, values: np.ndarray, factor: int) -> np.ndarray:
    """Split each window `factor` times per axis, and select the part with most boundary cells.

    A window is [[left, right], [bottom, top]].
    """
    counts = count_boundary_cells(values, (values.shape[-1] - 1) // factor)
    box_index = counts.reshape(len(values), -1).argmax(axis=1)
    corner = np.stack(np.divmod(box_index, factor)[::-1], axis=1)[..., None]
    return windows[..., :1] + np.diff(windows) * (corner + np.arange(2)) / factor
