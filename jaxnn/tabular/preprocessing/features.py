"""The networks' features: standardized inputs, and a piecewise-linear encoding by quantiles."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import StandardScaler

TOTAL_RAMP_COUNT = 96  # divided among the inputs
MAX_RAMPS_PER_INPUT = 64
WIDTH_MULTIPLE = 32  # padding lets tables of similar width share a compiled program


class FeatureTransform(NamedTuple):
    """Standardization, and ramp features.

    A ramp rises linearly from −1 to 1 between two adjacent quantiles of one input. Ramps let a
    small network fit sharp changes where the data is dense, as a decision tree can.

    Attributes:
        mean: The mean of each input.
        scale: The standard deviation of each input.
        ramp_inputs: The index of each ramp's input.
        ramp_low: The standardized input at which each ramp starts.
        ramp_high: The standardized input at which each ramp ends.
        ramp_mean: The mean of each ramp, which is subtracted from it.
    """

    mean: np.ndarray
    scale: np.ndarray
    ramp_inputs: np.ndarray
    ramp_low: np.ndarray
    ramp_high: np.ndarray
    ramp_mean: np.ndarray

    def standardize_inputs(self, x: np.ndarray) -> np.ndarray:
        return (x - self.mean) / self.scale

    def expand_inputs(self, x: np.ndarray) -> np.ndarray:
        """Concatenate the soft-clipped standardized inputs, the ramps, and zero padding."""
        z = self.standardize_inputs(x)
        ramps = compute_ramps(z[:, self.ramp_inputs], self.ramp_low, self.ramp_high)
        padding = np.zeros((len(x), -(len(self.mean) + len(self.ramp_inputs)) % WIDTH_MULTIPLE))
        return np.hstack([z / np.hypot(1, z / 4), ramps - self.ramp_mean, padding])


def compute_ramps(z: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return 2 * np.clip((z - low) / (high - low), 0, 1) - 1


def fit_feature_transform(x: np.ndarray, weight: np.ndarray) -> FeatureTransform:
    scaler = StandardScaler().fit(x, sample_weight=weight)
    sample = scaler.transform(x[:: -(-len(x) // 20_000)])
    continuous = [i for i, z in enumerate(sample.T) if len(np.unique(z)) > 2]
    ramp_count = min(TOTAL_RAMP_COUNT // max(1, len(continuous)), len(x) // 8)
    levels = np.linspace(0, 1, np.clip(ramp_count, 2, MAX_RAMPS_PER_INPUT) + 1)
    knots = {i: np.unique(np.quantile(sample[:, i], levels)) for i in continuous}
    segments = [(i, low, high) for i in knots for low, high in pairwise(knots[i])]
    indices, low, high = np.reshape(segments, (-1, 3)).T
    uncentred = FeatureTransform(
        scaler.mean_, scaler.scale_, indices.astype(int), low, high, 0 * low
    )
    feature_means = uncentred.expand_inputs(scaler.inverse_transform(sample)).mean(axis=0)
    return uncentred._replace(ramp_mean=feature_means[x.shape[1] :][: len(low)])
