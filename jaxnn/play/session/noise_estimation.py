"""Estimation of a regression dataset's irreducible error, from its rows alone."""

import numpy as np
from scipy.spatial import KDTree

NEIGHBOURS_PER_INPUT = 3
NOISE_FACTOR = 1.25
VARIANCE_FRACTION = 0.02


def estimate_noise_variance(x: np.ndarray, y: np.ndarray) -> float:
    """Return the residual variance of `y` in linear fits to each row's nearest neighbours."""
    neighbour_count = NEIGHBOURS_PER_INPUT * x.shape[1] + 1
    if len(x) <= neighbour_count:
        return 0.0
    x = x / np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1)
    neighbours = KDTree(x).query(x, neighbour_count)[1]
    design = np.dstack([x[neighbours] - x[:, None], np.ones(neighbours.shape)])
    residual_projection = np.eye(neighbour_count) - design @ np.linalg.pinv(design)
    residuals = residual_projection @ y[neighbours, None]
    return float(np.sum(residuals**2) / np.einsum("nii->", residual_projection))


def compute_loss_threshold(x: np.ndarray, y: np.ndarray) -> float:
    """Return the mean squared error at which a regression counts as solved, to two digits.

    It is at most half the variance of `y`, so that a solved run explains at least the other half.
    """
    threshold = NOISE_FACTOR * estimate_noise_variance(x, y) + VARIANCE_FRACTION * y.var()
    return float(f"{min(threshold, y.var() / 2):.2g}")
