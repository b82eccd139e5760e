"""The form in which chart data reaches Bokeh."""

from collections.abc import Sequence

import numpy as np

from jaxnn.plot.decision_regions import compute_region_colours

type Columns = dict[str, np.ndarray | Sequence[object]]  # the data of one ColumnDataSource
type Sources = dict[str, Columns]  # by the name of the ColumnDataSource


def encode_score_image(scores: np.ndarray, max_opacity: float) -> np.ndarray:
    """Convert `scores` of shape (y, x, outputs) to class colours, packed as uint32 RGBA."""
    rgba = 255 * compute_region_colours(scores) * [1, 1, 1, max_opacity]
    return np.ascontiguousarray(rgba).astype(np.uint8).view(np.uint32)[..., 0]
