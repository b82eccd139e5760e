"""The one definition of a quantile over seeds, for `stats.band` and `print(result)`."""

from collections.abc import Sequence

import numpy as np


def compute_quantiles(values: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """The inverted-CDF quantiles of the last axis, on a new first axis. NaN sorts last.

    Each is a value that occurred, since interpolating towards infinity would give NaN. So the
    median of an even count is the lower of the two middle values.
    """
    indices = np.maximum(np.ceil(np.multiply(levels, values.shape[-1])).astype(int) - 1, 0)
    return np.moveaxis(np.partition(values, indices)[..., indices], -1, 0)
