"""Cross-validate the members of an ensemble: one sweep trains every member on every fold."""

from collections.abc import Callable, Sequence
from itertools import islice, pairwise
from math import ceil
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.linear_model import LogisticRegression, RidgeCV

import jaxnn
from jaxnn import Data, Network, Rule, losses
from jaxnn.tabular.ensemble.model import HIDDEN_ACTIVATION
from jaxnn.tabular.preprocessing.targets import Problem

SILU_MEAN_SQUARE = 0.35578  # of a standard normal input
MIN_EPOCH_LENGTH = 2048  # rows; smaller tables are tiled to it, so they share a compiled program
SMALL_TABLE_ROWS = 8192  # above this, networks are deeper and batches larger
LARGE_TABLE_ROWS = 16_384  # above this, networks are wider instead, and train for longer


class Hyperparameters(NamedTuple):
    """The settings of one member.

    Attributes:
        learning_rate: Adam's peak learning rate.
        l2_penalty: The L2 penalty on the summed loss.
        ramp_gain: The multiplier of the ramp features.
        epoch_fraction: The proportion of the epochs that the member trains for.
    """

    learning_rate: float
    l2_penalty: float
    ramp_gain: float
    epoch_fraction: float = 1.0


type Job = tuple[Problem, Sequence[Hyperparameters]]  # one member per hyperparameter setting


class TrainedMember(NamedTuple):
    """The result of cross-validating one member.

    Attributes:
        params: The weights, stacked by fold. With temporal folds or `refit`, the last entry is
            trained on all rows.
        scores: The out-of-fold outputs before the inverse link, of shape (rows, outputs).
    """

    params: tuple[np.ndarray, ...]
    scores: np.ndarray


def train_networks(
    x: np.ndarray,
    jobs: Sequence[Job],
    hidden_sizes: Sequence[int],
    input_count: int,
    refit: bool = False,
) -> list[list[TrainedMember]]:
    """Train with Adam. The columns of `x` after the first `input_count` are ramps."""
    row_count, problem = len(x), jobs[0][0]
    if row_count > SMALL_TABLE_ROWS:
        steps_per_root = 24 if refit or row_count > LARGE_TABLE_ROWS else 16
        batch_size, step_count = 256, steps_per_root * row_count**0.5
    else:
        batch_size, step_count = 128, max(256, 18 * row_count**0.5)
    if refit:  # without an ensemble to average over, a single network must converge
        step_count *= 4
    epoch_length = _compute_epoch_length(row_count)
    epochs = ceil(step_count * batch_size / epoch_length)
    loss_by_class_count: dict[int, losses.Loss] = {0: losses.squared, 2: losses.logistic}
    loss = loss_by_class_count.get(problem.class_count, losses.softmax)
    schedule = optax.warmup_cosine_decay_schedule(0.0, 1.0, 100, 1000)

    def create_rule(rate: jax.Array, penalty: jax.Array, epochs: jax.Array) -> Rule:
        total_steps = epochs * (epoch_length / batch_size)
        adam = optax.adam(lambda step: rate * schedule(1000 * step / total_steps), b2=0.95)
        optimizer = optax.chain(optax.add_decayed_weights(penalty), adam)
        return jaxnn.descent(optimizer, loss, batch_size)

    net = Network((x.shape[1], *hidden_sizes, problem.output_count), HIDDEN_ACTIVATION)
    return _cross_validate(x, jobs, net, create_rule, epochs, input_count, refit)


def train_single_layer(x: np.ndarray, problems: Sequence[Problem]) -> list[list[TrainedMember]]:
    """Train the pocket perceptron for classification, or least squares for regression."""
    net = Network((x.shape[1], problems[0].output_count))
    if problems[0].class_count:
        rule = jaxnn.pocket(jaxnn.perceptron())
        epochs = max(20, 10**6 // _compute_epoch_length(len(x)))
    else:
        rule, epochs = jaxnn.levenberg_marquardt(1e-6), 30
    jobs = [(problem, [Hyperparameters(0.0, 0.0, 0.0)]) for problem in problems]
    return _cross_validate(x, jobs, net, lambda **_: rule, epochs, x.shape[1], refit=True)


def train_linear_baseline(x: np.ndarray, problem: Problem) -> TrainedMember:
    """Cross-validate ridge or logistic regression."""
    folds = problem.folds
    if not folds.is_temporal and folds.cluster_ids.max() + 1 < len(x):
        # An indicator of a single group would absorb the effect of that group's other inputs.
        x = x * _find_multi_group_inputs(x, folds.cluster_ids)
    matrices = np.zeros((_count_fits(problem, refit=False), problem.output_count, x.shape[1] + 1))
    scores = np.zeros((len(x), problem.output_count))
    for fold, matrix in enumerate(matrices):
        training, validation = folds.get_training_mask(fold), folds.fold_ids == fold
        inputs, y, weight = x[training], problem.y[training], problem.weight[training]
        if not problem.class_count and training.sum() == 1:
            matrix[:, -1] = y
        elif not problem.class_count:
            ridge = RidgeCV(np.geomspace(1e-6, 1e4, 11)).fit(inputs, y, weight)
            matrix[:] = np.append(ridge.coef_, ridge.intercept_)
        elif len(classes := np.unique(y)) > 1:
            model = LogisticRegression(tol=1e-3, max_iter=1000).fit(inputs, y, weight)
            fitted = np.column_stack([model.coef_, model.intercept_])
            if problem.output_count == 1:
                matrix[:] = fitted
            else:  # a class that is absent from this fold gets a probability near 0
                matrix[:, -1] = -30
                matrix[classes] = fitted if len(classes) > 2 else np.vstack([0 * fitted, fitted])
        scores[validation] = x[validation] @ matrix[:, :-1].T + matrix[:, -1]
    return TrainedMember((matrices,), scores)


def _find_multi_group_inputs(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A mask of the inputs that exceed their minimum in more than one group."""
    return np.array([len(np.unique(groups[column > column.min()])) > 1 for column in x.T])


def _cross_validate(
    x: np.ndarray,
    jobs: Sequence[Job],
    net: Network,
    create_rule: Callable[..., Rule],
    epochs: int,
    input_count: int,
    refit: bool,
) -> list[list[TrainedMember]]:
    """Sweep over every job, member and fold. The result is indexed by job, then by member."""
    epoch_length = _compute_epoch_length(len(x))
    splits: list[tuple[np.ndarray, ...]] = []
    runs, initial_params = [], []
    for problem, members in jobs:
        rng, folds = np.random.default_rng(problem.seed), range(_count_fits(problem, refit))
        runs += [(len(splits) + fold, *member) for member in members for fold in folds]
        splits += [_build_split(rng, problem, fold, epoch_length) for fold in folds]
        initial_params += [_initialize_params(rng, net, x.dtype) for _ in members for _ in folds]
    training_rows, y, weight, validation_rows = zip(*splits, strict=True)
    padded_size = max(epoch_length // 4, 1 << (max(map(len, validation_rows)) - 1).bit_length())
    padded_validation_rows = [np.resize(rows, padded_size) for rows in validation_rows]
    arrays = jax.device_put(
        (
            np.pad(x, ((0, epoch_length - len(x)), (0, 0))),
            *(np.array(a, x.dtype) for a in (y, weight, np.arange(x.shape[1]) < input_count)),
            *(np.array(a, np.uint32) for a in (training_rows, padded_validation_rows)),
            tuple(map(np.array, zip(*initial_params, strict=True))),
        )
    )

    def run_trial(
        key: jax.Array,
        run: jax.Array,
        split: jax.Array,
        ramp_gain: jax.Array,
        **rule_arguments: Any,  # traced, although `fit` declares `epochs` as an int
    ) -> tuple[tuple[jax.Array, ...], jax.Array]:
        x, y, weight, is_input, training_rows, validation_rows, initial_params = arrays
        gains = jnp.where(is_input, 1, ramp_gain)
        data = Data(x[training_rows[split]] * gains[None], y[split], weight[split])
        initial = tuple(matrices[run] for matrices in initial_params)
        rule, epochs = create_rule(**rule_arguments), rule_arguments["epochs"]
        first, *rest = jaxnn.fit(
            key, net, rule, data, epochs=epochs, params=initial, shuffle=len(initial) == 1
        ).params
        params = first * jnp.append(gains, 1)[None], *rest
        return params, net.scores(params, x[validation_rows[split]])

    # As `points`, these values are traced arguments, so another table can reuse the program.
    split_indices, rates, penalties, ramp_gains, fractions = map(np.array, zip(*runs, strict=True))
    points = {
        "run": np.arange(len(runs), dtype=np.uint32),
        "split": split_indices.astype(np.uint32),
        "rate": rates,
        "penalty": penalties / len(x),
        "ramp_gain": ramp_gains,
        "epochs": np.ceil(epochs * fractions).astype(int),
    }
    # On the CPU, `chunk=1` also makes the program independent of the number of runs.
    chunk = 1 if jax.default_backend() == "cpu" else None
    values = jaxnn.sweep(run_trial, [jobs[0][0].seed], points=points, chunk=chunk).values
    params, validation_scores = jax.tree.map(lambda a: a[:, 0], values)
    if not np.isfinite(validation_scores).all():
        raise ValueError("Training diverged. Check the table for extreme values or sample weights.")
    remaining_runs = iter(range(len(runs)))

    def collect_member(problem: Problem) -> TrainedMember:
        member_runs = list(islice(remaining_runs, _count_fits(problem, refit)))
        scores = np.zeros((len(x), problem.output_count))
        for run in member_runs:
            rows = validation_rows[split_indices[run]]
            scores[rows] = validation_scores[run, : len(rows)]
        return TrainedMember(tuple(matrices[member_runs] for matrices in params), scores)

    return [[collect_member(problem) for _ in members] for problem, members in jobs]


def _count_fits(problem: Problem, refit: bool) -> int:
    """One fit per fold, and one on all rows for `refit` or temporal folds."""
    return problem.folds.fold_count + (1 if refit or problem.folds.is_temporal else 0)


def _initialize_params(rng: np.random.Generator, net: Network, dtype: np.dtype) -> list[np.ndarray]:
    """Draw weights that give each hidden layer's pre-activations a variance near 1.

    The outputs start near 0, since a short run has too few steps to remove initial noise. Drawing
    with NumPy keeps JAX's generator out of the compiled program.
    """
    first, *rest = (
        rng.standard_normal((fan_out, fan_in + 1), dtype) / (fan_in + 1) ** 0.5
        for fan_in, fan_out in pairwise(net.sizes)
    )
    *hidden, last = first, *(matrix / SILU_MEAN_SQUARE**0.5 for matrix in rest)
    return [*hidden, last / 10]


def _build_split(
    rng: np.random.Generator, problem: Problem, fold: int, epoch_length: int
) -> tuple[np.ndarray, ...]:
    """Return an epoch's row indices, their targets and weights, and the validation rows.

    The training rows are tiled to `epoch_length`, and each copy is shuffled separately.
    """
    rows = np.flatnonzero(problem.folds.get_training_mask(fold))
    copies = np.tile(rows, (ceil(epoch_length / len(rows)), 1))
    order = rng.permuted(copies, axis=1).ravel()[:epoch_length]
    y = 2 * problem.y - 1 if problem.class_count == 2 else problem.y
    weight = problem.weight[order] / np.bincount(order)[order]
    return order, y[order], weight / weight.mean(), np.flatnonzero(problem.folds.fold_ids == fold)


def _compute_epoch_length(row_count: int) -> int:
    return max(MIN_EPOCH_LENGTH, 1 << (row_count - 1).bit_length())
