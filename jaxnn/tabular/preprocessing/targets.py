"""The learning problem: the transformed targets, their weights and their folds."""

from typing import NamedTuple

import numpy as np

from jaxnn.tabular.validation.folds import Folds


class LogTransform(NamedTuple):
    """The transform t = (log(y − origin) − mean) / scale.

    Attributes:
        min_target: Smaller values of y are clipped to it.
        max_transformed: The cap on a predicted t, since an exponential extrapolates badly.
    """

    origin: float
    min_target: float
    mean: float = 0.0
    scale: float = 1.0
    max_transformed: float = np.inf

    def transform_targets(self, y: np.ndarray) -> np.ndarray:
        return (np.log(np.maximum(y, self.min_target) - self.origin) - self.mean) / self.scale

    def restore_targets(self, t: np.ndarray) -> np.ndarray:
        return self.origin + np.exp(self.mean + self.scale * t)


class Problem(NamedTuple):
    """A classification or regression problem, with one cross-validation split.

    Attributes:
        y: Class indices, or standardized targets.
        weight: Sample weights, with a mean of 1.
        class_count: 0 for regression.
        floor: The standardized value of 0, if the target is non-negative.
        log_transform: Set if the target is skewed.
    """

    y: np.ndarray
    weight: np.ndarray
    folds: Folds
    class_count: int
    seed: int
    floor: float = -np.inf
    log_transform: LogTransform | None = None

    @property
    def output_count(self) -> int:
        return self.class_count if self.class_count > 2 else 1

    @property
    def target_matrix(self) -> np.ndarray:
        """The targets in the shape of predictions: one-hot for classes, or else one column."""
        return np.eye(self.class_count)[self.y] if self.class_count else self.y[:, None]


def fit_log_transform(y: np.ndarray, floor: float) -> LogTransform | None:
    """Return None unless `floor` is finite and the skewness of `y` is at least 1."""
    if floor == -np.inf or np.ptp(y) == 0 or _compute_skewness(y) < 1:
        return None
    positive = y[y > floor] - floor
    has_zeros = len(positive) < len(y)
    # To keep log(0) finite, shift by the first quartile of the positive targets.
    origin = floor - (np.quantile(positive, 0.25) if has_zeros else 0)
    min_target = floor if has_zeros else floor + positive.min() / 10
    if min_target <= origin:  # the targets span more digits than a float has
        return None
    t = LogTransform(float(origin), float(min_target)).transform_targets(y)
    max_transformed = (t.max() - t.mean()) / t.std() + 2
    return LogTransform(*map(float, (origin, min_target, t.mean(), t.std(), max_transformed)))


def _compute_skewness(y: np.ndarray) -> float:
    return np.mean((y - y.mean()) ** 3) / y.std() ** 3
