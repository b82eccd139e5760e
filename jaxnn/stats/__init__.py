"""Statistics over seeds. Each function returns an `Estimate(value, low, high)`, or three of them.

Unless `axis=` is given, the seed axis depends on the input:

- A sweep's history is reduced over its seed axis, which it tracks through indexing, transposing and
  elementwise arithmetic. A history without one, such as that of a single fit, raises `ValueError`.
- An xarray `DataArray` is reduced over its dimension `seed`, and `axis=` may name another. The
  estimate holds DataArrays with the other dimensions and coordinates.
- Any other array is reduced over its last axis. That includes a history that was changed inside the
  trial, or passed through `np.stack` or `np.diff`.

Failed runs stay in the denominator. NaN counts as the worst value: the largest, or with
`higher_is_better=True` the smallest.
"""

from jaxnn.stats.bootstrap import bootstrap_interquartile_mean, bootstrap_statistic
from jaxnn.stats.summaries import (
    Comparison,
    Estimate,
    band,
    interquartile_mean,
    mean,
    paired,
    share,
    solved_by,
)

__all__ = [
    "Comparison",
    "Estimate",
    "band",
    "bootstrap_interquartile_mean",
    "bootstrap_statistic",
    "interquartile_mean",
    "mean",
    "paired",
    "share",
    "solved_by",
]
