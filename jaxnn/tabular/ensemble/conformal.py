"""Normalized conformal intervals: a row's residual scale, times an out-of-fold quantile."""

from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from jaxnn.tabular.preprocessing.features import compute_ramps
from jaxnn.tabular.preprocessing.targets import LogTransform, Problem
from jaxnn.tabular.validation.folds import sum_by_cluster

MAX_CALIBRATION_ROWS = 20_000  # sufficient for a few dozen coefficients
MAX_COVARIATES = 4

type Knots = dict[int, np.ndarray]  # covariate 0 is the prediction, and i + 1 is input i


class ConformalIntervals(NamedTuple):
    """The logarithm of a row's residual scale is linear in ramps of its prediction and inputs.

    Attributes:
        residual_quantiles: Quantiles of the absolute out-of-fold residuals, each divided by its
            row's residual scale.
        knots: The breakpoints of the ramps, for each covariate.
        coefficients: The intercept, and a coefficient for each ramp.
        log_transform: For a skewed target, it is applied to the prediction before the ramps.
        floor: The minimum of the lower bound, unless the prediction is below it.
    """

    residual_quantiles: np.ndarray
    knots: Knots
    coefficients: np.ndarray
    log_transform: LogTransform | None = None
    floor: float = -np.inf

    def compute_bounds(self, x: np.ndarray, prediction: np.ndarray, level: float) -> np.ndarray:
        """The lower and upper bounds at the coverage `level`, of shape (rows, 2)."""
        count, transform = len(self.residual_quantiles), self.log_transform
        if not 0 < level <= count / (count + 1):
            raise ValueError(
                f"The interval's level must be above 0 and, with {count} out-of-fold residuals, "
                f"at most {int(1000 * count / (count + 1)) / 1000}; got {level}."
            )
        centre = transform.transform_targets(prediction) if transform else prediction
        residual_scale = np.exp(_build_basis(centre, x, self.knots) @ self.coefficients)
        half_width = residual_scale * self.residual_quantiles[ceil(level * (count + 1) - 1e-9) - 1]
        low, high = prediction - half_width, prediction + half_width
        if transform and _has_log_residuals(transform, self.floor):
            low, high = centre - half_width, centre + half_width
            low, high = transform.restore_targets(low), transform.restore_targets(high)
        low = np.minimum(
            np.maximum(low, self.floor), np.where(prediction < self.floor, low, np.inf)
        )
        return np.column_stack([low, high])


def calibrate_intervals(
    x: np.ndarray, out_of_fold: np.ndarray, problem: Problem
) -> ConformalIntervals:
    """Calibrate on out-of-fold predictions. The residual scale is also fitted out of fold."""
    folds, transform = problem.folds, problem.log_transform
    rows = np.flatnonzero(folds.validation_mask)
    rows = np.random.default_rng(problem.seed).permutation(rows)[:MAX_CALIBRATION_ROWS]
    x, y, prediction, weight = x[rows], problem.y[rows], out_of_fold[rows], problem.weight[rows]
    centre = transform.transform_targets(prediction) if transform else prediction
    residuals, fold_ids = np.abs(y - prediction), folds.fold_ids[rows]
    if transform and _has_log_residuals(transform, problem.floor):
        residuals = np.abs(transform.transform_targets(y) - centre)
    knots = _select_covariates(centre, x, residuals, weight, folds.cluster_ids[rows])
    basis, coefficients = _build_basis(centre, x, knots), np.zeros(1)
    if knots:
        coefficients = _fit_gamma_regression(basis, residuals, weight)
        masks = (folds.get_calibration_mask(fold)[rows] for fold in range(folds.fold_count))
        by_fold = np.array(
            [_fit_gamma_regression(basis[m], residuals[m], weight[m]) for m in masks]
        )
        residuals = residuals / np.exp(np.sum(basis * by_fold[fold_ids], axis=1))
    residuals, weight = (array[folds.scored_mask[rows]] for array in (residuals, weight))
    # The k-th smallest of n residuals bounds a new one with probability k / (n + 1).
    n = min(len(residuals), 999)
    levels = (np.arange(n) + 0.5) / n if n == len(residuals) else np.arange(1, n + 1) / (n + 1)
    quantiles = np.quantile(residuals, levels, method="inverted_cdf", weights=weight)
    return ConformalIntervals(quantiles, knots, coefficients, transform, problem.floor)


def _has_log_residuals(transform: LogTransform, floor: float) -> bool:
    """Whether residuals are log ratios, which requires that no target is 0."""
    return transform.origin == floor


def _select_covariates(
    centre: np.ndarray,
    x: np.ndarray,
    residuals: np.ndarray,
    weight: np.ndarray,
    cluster_ids: np.ndarray,
) -> Knots:
    """Forward selection of the covariates that explain the absolute residuals, at the 5% level."""
    if len(residuals) < 40 or not residuals.any():
        return {}
    levels = np.linspace(0.01, 0.99, int(np.clip(len(residuals) ** 0.5 / 5, 2, 12)) + 1)
    quantiles = np.quantile(np.column_stack([centre, x]), levels, axis=0, method="nearest")
    candidates = {i: knots for i, q in enumerate(quantiles.T) if len(knots := np.unique(q)) > 1}

    def compute_p_value(covariate: int, excess: np.ndarray) -> float:
        ramps = _build_basis(centre, x, {covariate: candidates[covariate]})[:, 1:]
        ramps -= np.average(ramps, 0, weight)
        scores = sum_by_cluster(ramps * excess[:, None], cluster_ids)
        # A test for a monotonic trend has one degree of freedom, so it needs the fewest rows.
        p_value = min(_run_score_test(scores), _run_score_test(scores.sum(axis=1, keepdims=True)))
        # The inputs get a Bonferroni correction, and the prediction a laxer threshold.
        return p_value * (2 * len(candidates) if covariate else 0.5)

    selected: Knots = {}
    while candidates and len(selected) < MAX_COVARIATES:
        basis = _build_basis(centre, x, selected)
        log_scale = basis @ _fit_gamma_regression(basis, residuals, weight)
        excess = weight * _compute_relative_excess(residuals, log_scale)
        p_values = {covariate: compute_p_value(covariate, excess) for covariate in candidates}
        if p_values[best := min(p_values, key=p_values.__getitem__)] > 0.05:
            break
        selected[best] = candidates.pop(best)
    return selected


def _run_score_test(scores: np.ndarray) -> float:
    """The chi-squared p-value for the hypothesis that the rows are independent with mean 0."""
    total = scores.sum(axis=0)
    solution, _, rank, _ = np.linalg.lstsq(scores.T @ scores, total, rcond=1e-12)
    return max(chdtrc(rank, total @ solution), 1e-300) if rank else 1.0


def _build_basis(centre: np.ndarray, x: np.ndarray, knots: Knots) -> np.ndarray:
    ramps = [
        compute_ramps((x[:, i - 1] if i else centre)[:, None], points[:-1], points[1:])
        for i, points in knots.items()
    ]
    return np.column_stack([np.ones(len(x)), *ramps])


def _fit_gamma_regression(
    basis: np.ndarray, residuals: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Fisher scoring with a log link: exp(basis · coefficients) is the residual scale."""
    if not residuals.any():  # no residual sets a scale, so it stays 1
        return np.zeros(basis.shape[1])
    penalty = np.diag(np.where(np.arange(basis.shape[1]), 2.0, 0.0))
    inverse_information = np.linalg.inv((basis.T * weight) @ basis + penalty)
    coefficients = np.eye(basis.shape[1])[0] * np.log(residuals.mean())
    for _ in range(30):
        excess = weight * _compute_relative_excess(residuals, basis @ coefficients)
        gradient = excess @ basis - penalty @ coefficients
        coefficients = coefficients + 0.7 * inverse_information @ gradient
    return coefficients


def _compute_relative_excess(residuals: np.ndarray, log_scale: np.ndarray) -> np.ndarray:
    """residual / scale − 1, capped to limit the influence of outliers."""
    return np.minimum(residuals * np.exp(-log_scale), 6) - 1
