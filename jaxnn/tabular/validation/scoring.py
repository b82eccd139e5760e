"""Cross-validation scores of out-of-fold predictions."""

import numpy as np

from jaxnn import stats
from jaxnn.tabular.preprocessing.targets import Problem
from jaxnn.tabular.validation.folds import sum_by_cluster

# The keys are "model", and "constant" and "linear" for the baselines.
type OutOfFoldPredictions = dict[str, np.ndarray]


def compute_row_errors(predictions: np.ndarray, problem: Problem) -> np.ndarray:
    """Weighted squared errors, with 0 for a row that is not scored."""
    errors = np.sum((predictions - problem.target_matrix) ** 2, axis=1)
    return np.where(problem.folds.scored_mask, problem.weight * errors, 0)


def compute_scores(
    out_of_fold: OutOfFoldPredictions, problem: Problem, target_scale: float
) -> dict[str, dict[str, float]]:
    return {
        name: _compute_metrics(predictions, problem, target_scale)
        for name, predictions in out_of_fold.items()
    }


def compare_with_baselines(out_of_fold: OutOfFoldPredictions, problem: Problem) -> dict[str, bool]:
    """For each baseline, whether the model is significantly better."""
    return {
        name: _is_significantly_better(out_of_fold["model"], out_of_fold[name], problem)
        for name in ("constant", "linear")
    }


def predict_constant_baseline(problem: Problem) -> np.ndarray:
    """For each row, the mean target of its fold's training rows."""
    targets, folds = problem.target_matrix, problem.folds
    weights = (problem.weight * folds.get_training_mask(fold) for fold in range(folds.fold_count))
    return np.array([np.average(targets, 0, weight) for weight in weights])[folds.fold_ids]


def _compute_metrics(
    predictions: np.ndarray, problem: Problem, target_scale: float
) -> dict[str, float]:
    weight = problem.weight * problem.folds.scored_mask
    error = float(compute_row_errors(predictions, problem).sum() / weight.sum())
    if problem.class_count:
        correct = predictions.argmax(axis=1) == problem.y
        return {"accuracy": float(np.average(correct, weights=weight)), "Brier score": error}
    variance = np.average((problem.y - np.average(problem.y, weights=weight)) ** 2, weights=weight)
    return {"RMSE": target_scale * error**0.5, "R²": 1 - error / (float(variance) or 1)}


def _is_significantly_better(model: np.ndarray, baseline: np.ndarray, problem: Problem) -> bool:
    """A paired, one-sided test at 5% of the squared errors, with one observation per cluster."""
    mask = problem.folds.scored_mask
    errors = np.column_stack([compute_row_errors(p, problem) for p in (model, baseline)])
    model_errors, baseline_errors = sum_by_cluster(errors[mask], problem.folds.cluster_ids[mask]).T
    return bool(stats.paired(model_errors, baseline_errors, level=0.9).difference.high < 0)
