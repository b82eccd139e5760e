"""Classification of runs by outcome. The exported script contains the source of these functions."""

import numpy as np

import jaxnn

OUTCOMES = "solved", "learning", "stuck", "failing", "diverged"
MIN_STUCK_EPOCHS = 100
STUCK_RATIO = 0.97  # a run is stuck unless doubling its epochs scales its metric by this or less
FAILING_RATIO = 1.1  # a run is failing while its loss exceeds this multiple of its initial loss


def compute_progress_metric(fit: jaxnn.Fit, use_updates: bool) -> np.ndarray:
    """Return the loss or, as a perceptron's error rate fluctuates, its updates per epoch."""
    return np.array(fit.updates) / np.maximum(fit.epochs, 1) if use_updates else np.array(fit.loss)


def classify_runs(
    fit: jaxnn.Fit,
    is_solved: np.ndarray,
    initial_metric: np.ndarray,
    midpoint_metric: np.ndarray,
    use_updates: bool,
    must_converge: bool,
) -> np.ndarray:
    """Return each run's outcome. `must_converge` holds for a perceptron on separable rows."""
    metric, status = compute_progress_metric(fit, use_updates), np.array(fit.status)
    has_plateaued = (fit.epochs >= MIN_STUCK_EPOCHS) & (metric > STUCK_RATIO * midpoint_metric)
    cases = {
        "invalid": status == jaxnn.Status.INVALID_DATA,
        "diverged": status == jaxnn.Status.DIVERGED,
        "solved": is_solved,
        "failing": (metric / FAILING_RATIO > initial_metric) & (not use_updates),
        "stuck": (status != jaxnn.Status.EXHAUSTED) | (has_plateaued & (not must_converge)),
    }
    return np.select(list(cases.values()), list(cases), "learning")
