"""The runs of all seeds under one set of settings, trained by `fit` a few epochs at a time."""

import time
from concurrent.futures import Executor, Future
from typing import NamedTuple

import jax
import numpy as np

from jaxnn import Data, Fit, Network, State, Status, losses
from jaxnn.models.params import Params
from jaxnn.play.session.compiled_programs import (
    RuleSpec,
    TrainingTask,
    compute_losses,
    get_programs,
)
from jaxnn.play.session.linear_separation import Separability, assess_separability
from jaxnn.play.session.menus import Menus, RuleEntry
from jaxnn.play.session.outcomes import classify_runs, compute_progress_metric
from jaxnn.play.session.points import Points
from jaxnn.play.session.run_monitor import get_log
from jaxnn.play.session.settings import (
    MAX_LAYER_WIDTH,
    SEED_COUNT,
    EffectiveSettings,
    Settings,
    get_effective_settings,
)
from jaxnn.play.session.table import Table
from jaxnn.play.session.training_record import (
    History,
    HistoryEntry,
    Setup,
    TrainingRecord,
    extend_history,
    find_midpoint_entry,
)
from jaxnn.rules.base import get_innermost_state
from jaxnn.rules.data_validation import validate_data

FRAME_BUDGET_SECONDS = 0.03  # the training time of one frame
FRAME_EPOCH_FRACTION = 0.04  # a frame trains for at most this fraction of the epochs so far


class PerceptronUpdate(NamedTuple):
    """One weight update of one run.

    Attributes:
        number: The run's update count, including this update.
        row_index: The training row that was misclassified.
        old_weights: The perceptron's `[W|b]` before the update.
        new_weights: Its `[W|b]` after the update.
        result_params: The parameters that the rule returns after the update. They differ from
            `new_weights` under a wrapper such as `pocket`.
    """

    number: int
    row_index: int
    old_weights: np.ndarray
    new_weights: np.ndarray
    result_params: tuple[np.ndarray, ...]


class _TrainingResult(NamedTuple):
    shards: list[Fit]
    epochs: int
    elapsed_seconds: float


class RunBatch:
    """One run for each seed.

    Attributes:
        record: What the runs have done so far.
        params: Their current parameters, as stacked NumPy arrays.
        update: The current update while one run is stepped through an epoch, and otherwise None.
    """

    def __init__(self, menus: Menus, settings: Settings, points: Points) -> None:
        self.settings, self.points = settings, points
        table, rule_entry = points.table, menus.rules[settings.rule]
        data = points.prepare_data(table.train)
        _check_training_rows(table, data)
        self.net = _build_network(settings, table, rule_entry)
        self.rule_spec = RuleSpec(rule_entry.factory, _select_default_loss(table))
        loss = self._loss = self.rule_spec.build_rule(settings.rate).loss
        if isinstance(loss, losses.classification) and not table.classes:
            raise ValueError(
                f"{settings.rule} tells classes apart, and cannot fit a number. Try Adam."
            )
        # The programs trace the data, so they could only report INVALID_DATA, without the cause.
        validate_data(data, self.net, None, loss, "The points")
        effective_settings = get_effective_settings(menus, settings)
        setup = Setup(
            effective_settings,
            points,
            rule_entry,
            _get_loss_label(loss, points),
            isinstance(loss, losses.zero_one),
            _assess_linear_network(effective_settings, data) if table.classes else None,
        )
        data, self._test_data = jax.device_put((data, points.prepare_data(table.test)))
        threshold = None if table.classes else np.float32(points.loss_threshold)
        rate = np.float32(settings.rate)
        self._task = TrainingTask(self.rule_spec, rate, self.net, data, threshold)
        self.programs = get_programs(self._task)
        self.update: PerceptronUpdate | None = None
        self._pending_updates: list[PerceptronUpdate] = []
        self._epoch_budget = 1.0  # the epochs that fit into FRAME_BUDGET_SECONDS
        self._prefetch: Future[_TrainingResult] | None = None
        self._shards = self.programs.initialize_shards(self._task)
        self.record, self.params = self._build_record(setup, ())

    def train_epochs(self, epochs: int) -> None:
        self._commit_result(self._train_shards(self._shards, epochs))

    def prefetch_frame(self, executor: Executor) -> Future[_TrainingResult]:
        """Start the next frame's training on `executor`, unless it has started already.

        Learning slows down over time, so the epochs per frame grow with the epochs so far.
        """
        if self._prefetch is None:
            epochs = max(1, int(min(FRAME_EPOCH_FRACTION * self.record.epoch, self._epoch_budget)))
            self._prefetch = executor.submit(self._train_shards, self._shards, epochs)
        return self._prefetch

    def train_frame(self, executor: Executor) -> None:
        self._commit_result(self.prefetch_frame(executor).result())

    def cancel_prefetch(self) -> None:
        if self._prefetch:
            self._prefetch.cancel()
        self._prefetch = None

    def step_run(self, seed: int) -> None:
        """Advance to the next update of run `seed` for a perceptron, else all runs by an epoch."""
        if self.update and not self._pending_updates:
            self.train_epochs(1)
        has_stopped = self.record.status[seed] != Status.EXHAUSTED
        if self.record.setup.rule_entry.is_perceptron and not (self.update or has_stopped):
            self._pending_updates = self._compute_epoch_updates(seed)
        if self._pending_updates:
            self.update = self._pending_updates.pop(0)
        else:
            self.train_epochs(1)

    def clear_updates(self) -> None:
        """Stop stepping through an epoch, and return to its start."""
        self.update, self._pending_updates = None, []

    def _train_shards(self, shards: list[Fit], epochs: int) -> _TrainingResult:
        self.programs.start_compilation().result()  # exclude the compile time from the measurement
        start_time = time.perf_counter()
        shards = self.programs.train_shards(self._task, shards, epochs)
        return _TrainingResult(shards, epochs, time.perf_counter() - start_time)

    def _commit_result(self, result: _TrainingResult) -> None:
        self.cancel_prefetch()
        self.clear_updates()
        if not self.record.is_finished:
            self._shards = result.shards
            self._epoch_budget = result.epochs * FRAME_BUDGET_SECONDS / result.elapsed_seconds
            self.record, self.params = self._build_record(self.record.setup, self.record.history)

    def _build_record(self, setup: Setup, history: History) -> tuple[TrainingRecord, Params]:
        """Return the record that continues `history` to the current shards, and their `params`."""
        shards = [(shard._replace(progress=None), get_log(shard)) for shard in self._shards]  # type: ignore[arg-type]
        fit, log = jax.tree.map(lambda *leaves: np.concatenate(leaves), *shards)
        test_loss = np.asarray(compute_losses(self._loss, self.net, fit.params, self._test_data))
        metric = compute_progress_metric(fit, setup.has_error_rate_loss)
        entry = HistoryEntry(int(fit.epochs.max()), fit.loss, test_loss, metric)
        history = extend_history(history, entry)
        outcomes = classify_runs(
            fit,
            log["is_solved"],
            history[0].progress_metric,
            find_midpoint_entry(history).progress_metric,
            setup.has_error_rate_loss,
            setup.must_converge,
        )
        error_rates = log.get("error_rate", np.zeros(SEED_COUNT))
        mistake_counts = np.round(error_rates * len(setup.points.table.train)).astype(int)
        record = TrainingRecord(
            setup, history, fit.status, fit.epochs, log["solved_epoch"], mistake_counts, outcomes
        )
        return record, fit.params

    def _compute_epoch_updates(self, seed: int) -> list[PerceptronUpdate]:
        """Return the updates that run `seed` makes in its next epoch."""
        run = jax.tree.map(lambda *leaves: np.concatenate(leaves)[seed], *self._shards)
        steps = jax.device_get(self.programs.record_steps(self._task, np.int32(seed), run))
        (weights,) = get_innermost_state(State(**steps)).params
        return [
            PerceptronUpdate(
                number=steps["updates"][index + 1],
                row_index=index,
                old_weights=weights[index],
                new_weights=weights[index + 1],
                result_params=(steps["params"][0][index + 1],),
            )
            for index in np.flatnonzero(np.diff(steps["updates"])).tolist()
        ]


def _check_training_rows(table: Table, data: Data) -> None:
    if not len(table.train):
        raise ValueError("There are no points. Click in the plane to add some.")
    if table.classes and len(set(table.train[:, -1])) < 2:
        raise ValueError("All the points are of one class. Add some of another.")
    if not (np.isfinite(data.x).all() and np.isfinite(data.y).all()):
        raise ValueError("A point is too large for float32. Remove it, or standardize the inputs.")


def _build_network(settings: Settings, table: Table, rule_entry: RuleEntry) -> Network:
    """Hidden layers have the maximum width and are masked by `active`, which can be traced."""
    widths = () if rule_entry.is_perceptron else settings.hidden_widths
    sizes = table.input_count, *[MAX_LAYER_WIDTH] * len(widths), table.output_count
    activation = getattr(jax.nn, settings.activation)
    return Network(sizes, activation, bias=np.float32(settings.bias), active=widths or None)


def _assess_linear_network(settings: EffectiveSettings, data: Data) -> Separability | None:
    """Return None if the network is not linear. Each hidden layer has a bias input of 1."""
    if settings.get("activation", "identity") != "identity":
        return None
    return assess_separability(data, has_bias=bool(settings["bias"] or settings["layers"]))


def _get_loss_label(loss: losses.Loss, points: Points) -> str:
    if isinstance(loss, losses.zero_one):
        return "error rate"
    prefix = "scaled " if points.scale[-1] != 1 else ""
    return f"{prefix}{losses.get_loss_name(loss)} loss"


def _select_default_loss(table: Table) -> losses.Loss:
    if not table.classes:
        return losses.squared
    return losses.logistic if table.output_count == 1 else losses.softmax
