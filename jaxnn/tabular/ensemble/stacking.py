"""Stacking: train the members, and weight them by their out-of-fold predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy.optimize import minimize_scalar, nnls

from jaxnn.tabular.ensemble import members
from jaxnn.tabular.ensemble.members import Hyperparameters, Job, TrainedMember
from jaxnn.tabular.ensemble.model import Ensemble, NetworkGroup, apply_inverse_link
from jaxnn.tabular.preprocessing.features import FeatureTransform
from jaxnn.tabular.preprocessing.targets import LogTransform, Problem
from jaxnn.tabular.validation import scoring

FEATURE_BATCH_SIZE = 4096  # rows whose ramps are computed at a time

# From the smoothest fit to the most flexible. Stacking selects those that suit a table.
ENSEMBLE_HYPERPARAMETERS = [
    Hyperparameters(0.02, 0.1, 0.0),
    Hyperparameters(0.02, 5.0, 0.5),
    Hyperparameters(0.03, 0.3, 0.5),
    Hyperparameters(0.03, 0.01, 1.0),
]
# Three hidden layers need a lower learning rate and a stronger penalty.
DEEP_ENSEMBLE_HYPERPARAMETERS = [
    Hyperparameters(0.015, 2.0, 0.0),
    Hyperparameters(0.015, 5.0, 0.25, epoch_fraction=0.4),
    Hyperparameters(0.02, 1.0, 0.5),
    Hyperparameters(0.025, 0.05, 0.5, epoch_fraction=0.8),
]
SINGLE_NETWORK_HYPERPARAMETERS = [ENSEMBLE_HYPERPARAMETERS[0]]
# The best individual member, for the log-transformed target and for additional scenarios.
AUXILIARY_HYPERPARAMETERS = [ENSEMBLE_HYPERPARAMETERS[1]]


class TrainingResult(NamedTuple):
    """An ensemble, and the out-of-fold predictions of it and of the two baselines."""

    ensemble: Ensemble
    out_of_fold: scoring.OutOfFoldPredictions


class Candidate(NamedTuple):
    """A member before stacking, and its out-of-fold outputs before the inverse link."""

    group: NetworkGroup
    scores: np.ndarray


def train_models(
    x: np.ndarray,
    features: FeatureTransform,
    problems: Sequence[Problem],
    model: str | Sequence[int],
) -> list[TrainingResult]:
    """Train a model per scenario. `problems` differ in their folds, and the default is first."""
    z = features.standardize_inputs(x)
    baselines = [
        _create_candidate(members.train_linear_baseline(z, problem), problem, has_ramps=False)
        for problem in problems
    ]
    if model == "ensemble":
        fitted = _train_ensembles(x, features, problems, baselines)
    else:
        fitted = _train_single_networks(z, problems, model)
    results = []
    for (ensemble, predictions), problem, linear in zip(fitted, problems, baselines, strict=True):
        constant = scoring.predict_constant_baseline(problem)
        baseline = apply_inverse_link(linear.scores, problem.class_count)
        out_of_fold = {"model": predictions, "constant": constant, "linear": baseline}
        results.append(TrainingResult(ensemble, out_of_fold))
    return results


def _train_ensembles(
    x: np.ndarray,
    features: FeatureTransform,
    problems: Sequence[Problem],
    baselines: list[Candidate],
) -> list[tuple[Ensemble, np.ndarray]]:
    """Train every member for the default scenario, and one proxy for each other scenario.

    A proxy costs a quarter as much. Its stacking weight is applied to the default ensemble.
    """
    default, *others = problems
    hidden_sizes, hyperparameters = _select_architecture(len(x))
    jobs: list[Job] = [(default, hyperparameters)]
    jobs += [(problem, AUXILIARY_HYPERPARAMETERS) for problem in others]
    if transform := default.log_transform:
        log_y = transform.transform_targets(default.y)
        jobs.append((default._replace(y=log_y), AUXILIARY_HYPERPARAMETERS))
    batches = [
        features.expand_inputs(x[start : start + FEATURE_BATCH_SIZE]).astype(np.float32)
        for start in range(0, len(x), FEATURE_BATCH_SIZE)
    ]
    with jax.enable_x64(False):
        trained = members.train_networks(np.vstack(batches), jobs, hidden_sizes, x.shape[1])

    fitted = []
    for problem, networks, linear in zip(problems, trained, baselines, strict=False):
        candidates = [
            *(_create_candidate(net, problem, has_ramps=True) for net in networks),
            linear,
        ]
        if transform:
            if problem is default:
                candidates += [
                    _create_candidate(net, problem, has_ramps=True, transform=transform)
                    for net in trained[-1]
                ]
            z = features.standardize_inputs(x)
            log_linear = members.train_linear_baseline(z, problem._replace(y=log_y))
            candidates.append(
                _create_candidate(log_linear, problem, has_ramps=False, transform=transform)
            )
        fitted.append(_stack_candidates(candidates, problem, has_proxy=problem is not default))
    return fitted


def _select_architecture(row_count: int) -> tuple[tuple[int, ...], list[Hyperparameters]]:
    """The hidden layer sizes and the hyperparameters of the ensemble's networks."""
    if row_count <= members.SMALL_TABLE_ROWS:
        return (64, 64), ENSEMBLE_HYPERPARAMETERS
    if row_count <= members.LARGE_TABLE_ROWS:
        return (64, 64, 64), DEEP_ENSEMBLE_HYPERPARAMETERS
    return (128, 128), ENSEMBLE_HYPERPARAMETERS


def _create_candidate(
    member: TrainedMember,
    problem: Problem,
    *,
    has_ramps: bool,
    transform: LogTransform | None = None,
) -> Candidate:
    folds = problem.folds
    params = tuple(m[-1:] for m in member.params) if folds.is_temporal else member.params
    # Larger networks predict in their training precision, float32, which is twice as fast.
    dtype = "float32" if has_ramps and len(problem.y) > members.SMALL_TABLE_ROWS else "float64"
    uniform_weights = np.full(len(params[0]), 1 / len(params[0]))
    group = NetworkGroup(params, uniform_weights, has_ramps, transform, dtype)
    return Candidate(group, member.scores)


def _apply_smearing(candidate: Candidate, problem: Problem, mask: np.ndarray) -> Candidate:
    """Correct the bias of exp(E[t]) for E[exp(t)], by the residuals of the rows in `mask`."""
    group, scores = candidate
    if not (transform := group.log_transform):
        return candidate
    residuals = transform.scale * (transform.transform_targets(problem.y) - scores[:, 0])[mask]
    factor = np.average(np.exp(residuals), weights=problem.weight[mask])
    transform = transform._replace(mean=transform.mean + float(np.log(factor)))
    return Candidate(group._replace(log_transform=transform), scores)


def _stack_candidates(
    candidates: list[Candidate], problem: Problem, has_proxy: bool
) -> tuple[Ensemble, np.ndarray]:
    """Return the stacked ensemble, and predictions whose stacking weights are also out of fold.

    With `has_proxy`, the first candidate is a proxy for the default scenario's ensemble.
    """
    folds, transform = problem.folds, problem.log_transform
    constant = scoring.predict_constant_baseline(problem)

    def predict_members(calibrated: list[Candidate], mask: np.ndarray) -> np.ndarray:
        outputs = (
            apply_inverse_link(scores[mask], problem.class_count, group.log_transform)
            for group, scores in calibrated
        )
        return np.array([*outputs, constant[mask]])

    def fit_stack(mask: np.ndarray) -> tuple[list[Candidate], np.ndarray]:
        """The calibrated candidates and their weights, from only the targets in `mask`."""
        calibrated = [_apply_smearing(candidate, problem, mask) for candidate in candidates]
        predictions, row_weights = predict_members(calibrated, mask), problem.weight[mask]
        if transform:
            row_weights = row_weights * _estimate_precision(predictions, problem.y[mask], transform)
        residuals = (predictions - problem.target_matrix[mask]) * np.sqrt(row_weights)[:, None]
        return calibrated, _solve_stacking_weights(residuals, has_proxy)

    out_of_fold = np.zeros_like(constant)
    for fold in range(folds.fold_count):
        calibrated, weights = fit_stack(folds.get_calibration_mask(fold))
        mask = folds.fold_ids == fold
        out_of_fold[mask] = np.tensordot(weights, predict_members(calibrated, mask), 1)

    calibrated, weights = fit_stack(folds.validation_mask)
    start = 1 if has_proxy else 0
    groups = [
        group._replace(stacking_weights=weight * group.stacking_weights)
        for (group, _), weight in zip(calibrated[start:], weights[start:-1], strict=True)
        if weight > 0
    ]
    intercept = weights[-1] * np.average(problem.target_matrix, 0, problem.weight)
    min_prediction = transform.min_target if transform else -np.inf
    default_weight = float(weights[0]) if has_proxy else 0.0
    ensemble = Ensemble(_merge_groups(groups), intercept, min_prediction, default_weight)
    return ensemble, np.maximum(out_of_fold, min_prediction)


def _solve_stacking_weights(residuals: np.ndarray, has_proxy: bool) -> np.ndarray:
    """Least squares on the simplex: the point nearest to 0 in the residuals' convex hull.

    `residuals` has the shape (members, rows, outputs).
    """
    member_count = len(residuals)
    matrix = residuals.reshape(member_count, -1).T
    matrix = np.vstack(
        [matrix / (np.linalg.norm(matrix, axis=0).min() or 1), np.ones(member_count)]
    )
    weights, _ = nnls(matrix, np.eye(1, len(matrix), len(matrix) - 1)[0])
    # A proxy has a larger error than the ensemble that it represents, so round its weight up.
    if has_proxy and weights[0] > 0.75 * weights.sum():
        return np.eye(member_count)[0]
    return weights / weights.sum()


def _estimate_precision(
    predictions: np.ndarray, y: np.ndarray, transform: LogTransform
) -> np.ndarray:
    """1 / variance as a power of the prediction, so that the largest targets do not dominate."""
    # The last two members are the linear model of the log-transformed target and the constant.
    log_size = transform.scale * transform.transform_targets(predictions[-2, :, 0])
    residuals = np.abs(predictions[:, :, 0] - y)
    best_residuals = residuals[np.argmin(np.median(residuals, axis=1))]
    centred = log_size - log_size.mean()
    exponent = centred @ np.log(best_residuals + 1e-12) / (centred @ centred + 1e-12)
    return np.exp(-2 * np.clip(exponent, 0, 1) * log_size)


def _merge_groups(groups: list[NetworkGroup]) -> list[NetworkGroup]:
    """Concatenate groups that differ only in their arrays, so that features are computed once."""
    by_settings: dict[tuple[bool, LogTransform | None, str], list[NetworkGroup]] = {}
    for group in groups:
        by_settings.setdefault(group[2:], []).append(group)
    merged = []
    for settings, compatible in by_settings.items():
        arrays = ((group.params, group.stacking_weights) for group in compatible)
        params, weights = jax.tree.map(lambda *leaves: np.concatenate(leaves), *arrays)
        merged.append(NetworkGroup(params, weights, *settings))
    return merged


def _train_single_networks(
    z: np.ndarray, problems: Sequence[Problem], model: str | Sequence[int]
) -> list[tuple[Ensemble, np.ndarray]]:
    """Refit one network on all rows. Each scenario uses it, and is scored on its own folds."""
    with jax.enable_x64():
        if isinstance(model, str):
            trained = members.train_single_layer(z, problems)
        else:
            jobs = [(problem, SINGLE_NETWORK_HYPERPARAMETERS) for problem in problems]
            trained = members.train_networks(z, jobs, model, z.shape[1], refit=True)
    fitted: list[tuple[Ensemble, np.ndarray]] = []
    for problem, [member] in zip(problems, trained, strict=True):
        if model == "perceptron" and problem.class_count:
            member = _calibrate_perceptron(member, problem)
        groups = [NetworkGroup(tuple(m[-1:] for m in member.params), np.ones(1), has_ramps=False)]
        zero = np.zeros(max(1, problem.class_count))
        ensemble = Ensemble([], zero, default_weight=1.0) if fitted else Ensemble(groups, zero)
        fitted.append((ensemble, apply_inverse_link(member.scores, problem.class_count)))
    return fitted


def _calibrate_perceptron(perceptron: TrainedMember, problem: Problem) -> TrainedMember:
    """Temperature scaling: the weights' norm is arbitrary, so minimize the Brier score over it."""
    [matrices], folds, fold_ids = perceptron.params, problem.folds, problem.folds.fold_ids
    norms = np.linalg.norm(matrices, axis=(1, 2)).clip(min=1e-12)
    scores = perceptron.scores / norms[fold_ids, None]

    def fit_scale(mask: np.ndarray) -> float:
        targets, weight = problem.target_matrix[mask], problem.weight[mask]

        def compute_error(log_scale: float) -> float:
            predictions = apply_inverse_link(np.exp(log_scale) * scores[mask], problem.class_count)
            return weight @ np.sum((predictions - targets) ** 2, axis=1)

        return np.exp(minimize_scalar(compute_error, bounds=(-5, 4)).x)

    by_fold = np.array([fit_scale(folds.get_calibration_mask(k)) for k in range(folds.fold_count)])
    params = (matrices * fit_scale(folds.validation_mask) / norms[-1],)
    return TrainedMember(params, by_fold[fold_ids, None] * scores)
