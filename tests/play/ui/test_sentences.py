"""Every sentence and count on the page, held against the runs under random settings.

The reference is a second session that trains one epoch at a time. Its mistakes and losses are
computed again from the weights, in NumPy.
"""

import re
from typing import NamedTuple

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import logsumexp

from jaxnn import Status
from jaxnn.play.session.settings import SEED_COUNT, Settings
from jaxnn.play.session.state import Session
from jaxnn.play.session.url_fragment import format_fragment
from jaxnn.play.ui.formatting import format_number
from jaxnn.play.ui.update_text import locate_boundary
from tests.play.driver import MENUS, get_text, start_session

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# The settings within one family share their compiled programs, with each other and other tests.
FAMILIES = [
    (["Students", "Students, overlapping", "XOR gate", "AND gate"], "Perceptron", 0),
    (["Three classes"], "Averaged", 0),
    (["Moons", "Students", "XOR gate"], "Adam", 0),
    (["XOR gate", "Circles"], "SGD", 1),
    (["A curve"], "Adam", 1),
    (["A curve"], "Levenberg–Marquardt", 1),
]
TRACED_CHOICES = {
    "rows": [8, 20, 100],
    "noise": [0, 0.05, 0.2],
    "inputs": ["standardized", "as given"],
    "bias": [0, 1, 1, 64],
    "width1": [2, 6],
    "rate": [0.001, 0.1, 1, 10, 1000],
    "seed": range(SEED_COUNT),
}
FRAME_EPOCH_COUNTS = 0, 1, 6, 23, 30, 60  # the last frame's midpoint is the frame before it


class Trace(NamedTuple):
    """Arrays with the axes (epoch, seed). A run that has stopped repeats its last value."""

    status: np.ndarray
    loss: np.ndarray
    test_loss: np.ndarray
    mistake_counts: np.ndarray
    is_solved: np.ndarray
    progress: np.ndarray


def compute_inputs(runs, rows):
    x = (rows[:, :-1] - runs.points.centre[:-1]) / runs.points.scale[:-1]
    return np.column_stack([x, np.full(len(x), runs.settings.bias)])


def evaluate_weights(runs, rows):
    """Return each run's number of mistakes and its loss on `rows`."""
    points, first_weights = runs.points, np.float64(runs.params[0])
    scores = compute_inputs(runs, rows) @ first_weights.mT
    if len(runs.params) == 2:
        width, weights = runs.settings.width1, np.float64(runs.params[1])
        scores = np.tanh(scores[..., :width]) @ weights[..., :width].mT + weights[:, None, :, -1]
    y = (rows[:, -1] - points.centre[-1]) / points.scale[-1]
    if not points.table.classes:
        return np.zeros(SEED_COUNT), np.mean((scores[..., 0] - y) ** 2, axis=1)
    if points.table.output_count == 1:
        scores, y = np.dstack([scores, 0 * scores]), y < 0
    is_true_class = y[:, None] == np.arange(scores.shape[-1])
    true_scores = scores[:, is_true_class]
    is_mistake = true_scores <= np.where(is_true_class, -np.inf, scores).max(axis=-1)
    row_losses = logsumexp(scores, axis=-1) - true_scores
    is_perceptron = MENUS.rules[runs.settings.rule].is_perceptron
    return is_mistake.sum(axis=1), np.mean(is_mistake if is_perceptron else row_losses, axis=1)


def trace_runs(fragment):
    runs, rows = start_session(fragment).runs, []
    for _ in range(sum(FRAME_EPOCH_COUNTS) + 1):
        record, table = runs.record, runs.points.table
        _, loss, test_loss, progress = record.history[-1]
        is_finite = record.status != Status.DIVERGED
        if record.epoch in np.cumsum(FRAME_EPOCH_COUNTS) and is_finite.any():
            with np.errstate(all="ignore"):
                mistake_counts, expected_loss = evaluate_weights(runs, table.train)
                _, expected_test_loss = evaluate_weights(runs, table.test)
            # float32 may round a point on the boundary to the other side.
            for actual, expected in (
                (record.mistake_counts, mistake_counts),
                (loss, expected_loss),
                (test_loss, expected_test_loss),
            ):
                assert np.isclose(actual, expected, 1e-2, 1e-4)[is_finite].mean() > 0.98
        threshold = runs.points.loss_threshold
        is_solved = record.mistake_counts == 0 if table.classes else loss <= threshold
        rows.append((record.status, loss, test_loss, record.mistake_counts, is_solved, progress))
        runs.train_epochs(1)
    return Trace(*map(np.array, zip(*rows, strict=True)))


def is_separable(runs, bias):
    """Solve for weights under which each row's class outscores every other class by 1."""
    table = runs.points.table
    x = compute_inputs(runs, table.train)
    x[:, -1], one_hot = bias, np.eye(len(table.classes))
    constraints = [
        np.kron(one_hot[other] - one_hot[table.labels.index(label)], row)
        for row, label in zip(x, table.train[:, -1], strict=True)
        for other in range(len(one_hot))
        if table.labels[other] != label
    ]
    costs, bounds = np.zeros_like(constraints[0]), -np.ones(len(constraints))
    return linprog(costs, constraints, bounds, bounds=(None, None)).success


def derive_outcomes(runs, trace, midpoint):
    """Apply the definitions in docs/playground.md."""
    is_perceptron, status = MENUS.rules[runs.settings.rule].is_perceptron, trace.status[-1]
    can_plateau = len(trace.status) > 100
    can_plateau &= not (is_perceptron and is_separable(runs, runs.settings.bias))
    has_plateaued = can_plateau & (trace.progress[-1] > 0.97 * trace.progress[midpoint])
    outcomes = np.where((status != Status.EXHAUSTED) | has_plateaued, "stuck", "learning")
    outcomes[(trace.loss[-1] / 1.1 > trace.loss[0]) & (not is_perceptron)] = "failing"
    outcomes[trace.is_solved[-1]] = "solved"
    outcomes[status == Status.DIVERGED] = "diverged"
    return outcomes


def list_true_sentences(runs, trace, outcomes, seed):
    """Return the sentences that the status must contain, and those that it may."""
    settings, table, outcome = runs.settings, runs.points.table, outcomes[seed]
    epochs = np.minimum((trace.status == Status.EXHAUSTED).sum(axis=0), len(trace.status) - 1)
    epoch, status, solved_epoch = epochs[seed], trace.status[-1], trace.is_solved[:, seed].argmax()
    initial_loss, loss = map(format_number, trace.loss[[0, -1], seed])
    half_solved = np.maximum.accumulate(trace.is_solved).sum(axis=1) >= SEED_COUNT / 2
    mistakes = f"it gets {trace.mistake_counts[-1, seed]} of {len(table.train)} points wrong, and "
    metrics = f"{mistakes if table.classes else ''}its {runs.record.setup.loss_label} is {loss}"
    test_loss = format_number(trace.test_loss[-1, seed])
    threshold = format_number(runs.points.loss_threshold)
    criterion = "no mistake on the points" if table.classes else f"a loss of at most {threshold}"
    is_solved, has_diverged = outcome == "solved", outcome == "diverged"
    have_all_diverged = (outcomes == "diverged").all()
    has_risen = trace.loss[0, seed] * 1000 < trace.loss[-1, seed] < np.inf
    required = {
        f"256 runs from different starts, at epoch {epochs.max()}": True,
        f"Half had solved it by epoch {half_solved.argmax()}": half_solved.any(),
        f"Solved: {criterion}": True,
        "Stuck: gaining little or nothing": True,
        "Failing: a higher loss than at its start": True,
        f"Run {seed} is at its random start": not (epoch or is_solved),
        f"Run {seed} is at its random start, which solves it": not epoch and is_solved,
        f"Run {seed} solved it at epoch {solved_epoch}": epoch and is_solved,
        f"Run {seed} is {outcome}": epoch and not (is_solved or has_diverged),
        f"Run {seed} diverged at epoch {epoch}": has_diverged,
        f"At epoch {epoch} {metrics} ({test_loss} on the test points)": not has_diverged,
        f"Its loss had risen from {initial_loss} to {loss}, so it was stopped": has_risen
        and has_diverged,
        "Its loss or its weights had blown up, so it was stopped": has_diverged and not has_risen,
        f"It had solved it at epoch {solved_epoch}": trace.is_solved[:, seed].any()
        and not (is_solved or has_diverged),
        f"Its loss has risen from {initial_loss} at its start": outcome == "failing",
        "Its last epoch needed no update, so it has stopped": status[seed] == Status.CONVERGED,
        "Its rule finds no better weights, so it has stopped": status[seed] == Status.STALLED,
        "The later half of its epochs gained little": outcome == "stuck"
        and status[seed] == Status.EXHAUSTED,
        "Training has ended, as all 256 runs have diverged": have_all_diverged,
        "Training has ended, as all 256 runs have stopped": not have_all_diverged
        and (status != Status.EXHAUSTED).all(),
    }
    rate, has_failures = (
        MENUS.rules[settings.rule].default_rate,
        {"failing", "diverged"} & {*outcomes},
    )
    allowed = {
        f"Try a lower learning rate, such as {rate}": has_failures and settings.rate > rate,
        f"Try a higher learning rate, such as {rate}": "stuck" in outcomes and settings.rate < rate,
        "Try a lower learning rate": has_failures,
        "Try standardized inputs": has_failures and settings.inputs == "as given",
    }
    return [{text for text, is_true in claims.items() if is_true} for claims in (required, allowed)]


def check_status(runs, frame, trace, outcomes, seed):
    status, cell_pattern = get_text(frame), r"(\d+)% (\d+) (\w+) "
    cells = re.findall(cell_pattern, status)
    assert sum(int(percentage) for percentage, _, _ in cells) == 100
    assert sum(int(count) for _, count, _ in cells) == SEED_COUNT
    assert all(int(count) == np.sum(outcomes == outcome) for _, count, outcome in cells)
    sentences = set(re.sub(cell_pattern, "", status).removesuffix(".").split(". "))
    required, allowed = list_true_sentences(runs, trace, outcomes, seed)
    assert sentences - allowed == required
    assert sentences & allowed or not {"failing", "diverged"} & {*outcomes}


def check_guidance(runs, frame):
    guidance, settings = get_text(frame, "guidance"), runs.settings
    is_linear_classifier = bool(runs.points.table.classes) and not settings.layers
    cannot_solve = is_linear_classifier and not is_separable(runs, settings.bias)
    assert ("separates these points" in guidance) == cannot_solve
    assert ("Raise the bias input" in guidance) == (cannot_solve and is_separable(runs, 1))
    has_large_bias = (settings.bias, settings.inputs) == (64, "standardized")
    assert ("inputs are standardized" in guidance) == (has_large_bias and not cannot_solve)


def check_loss_chart(frame):
    ticks = list(frame.loss_chart.tick_labels)
    for columns in frame.loss_chart.sources.values():
        y = np.concatenate([values for name, values in columns.items() if name != "x"])
        y = y[y < 39]  # an infinite loss leaves the chart
        assert ((min(ticks) <= y) & (y <= max(ticks))).all()


def draw_settings(rng, datasets, rule, layer_count):
    choices = TRACED_CHOICES | {"dataset": datasets}
    values = {name: options[rng.integers(len(options))] for name, options in choices.items()}
    return Settings(rule=rule, layers=layer_count, view="Take it away", **values)


@pytest.mark.parametrize("family_index", range(len(FAMILIES)))
def test_every_sentence_and_count_matches_runs(family_index):
    rng, driver = np.random.default_rng(family_index), start_session()
    for _ in range(5):
        settings = draw_settings(rng, *FAMILIES[family_index])
        driver.send_command(Session.load_fragment, format_fragment(settings))
        full_trace, epoch = trace_runs(format_fragment(settings)), 0
        for epoch_count in FRAME_EPOCH_COUNTS:
            frame = driver.train_epochs(*[epoch_count][:epoch_count])
            midpoint, epoch = epoch, epoch + epoch_count
            trace = Trace(*(array[: epoch + 1] for array in full_trace))
            outcomes = derive_outcomes(driver.runs, trace, midpoint)
            check_status(driver.runs, frame, trace, outcomes, settings.seed)
            check_loss_chart(frame)
        check_guidance(driver.runs, frame)
        for seed in np.unique(outcomes, return_index=True)[1]:  # a run of each outcome
            frame = driver.change_setting("seed", str(seed))
            check_status(driver.runs, frame, trace, outcomes, seed)


@pytest.mark.parametrize("family_index", [0, 1])
def test_update_text_matches_scores_and_drawn_boundaries(family_index):
    rng, locations = np.random.default_rng(family_index), set()
    for _ in range(6):
        settings = draw_settings(rng, *FAMILIES[family_index])._replace(view="One run")
        driver = start_session(format_fragment(settings))
        for _ in range(6):
            frame = driver.send_command(Session.step_training)
            if not (update := driver.runs.update):
                continue
            status, table = get_text(frame), driver.runs.points.table
            row = table.train[update.row_index]
            class_index = table.labels.index(row[-1])
            scores = update.old_weights @ compute_inputs(driver.runs, row[None])[0]
            score = format_number(scores[class_index % len(scores)])
            assert re.search(f"“{re.escape(table.classes[class_index])}”, [^.]* {score}", status)
            is_drawn = {
                name: len(frame.sources[name]["x"]) > 0 for name in ("old_boundary", "boundary")
            }
            assert ("The old boundary is dashed" in status) == is_drawn["old_boundary"]
            assert ("The new one is" not in status) == is_drawn["boundary"]
            locations.add(is_drawn["old_boundary"])
    assert locations == {True, False}


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([1, 0, -100], "off the plane, to the right"),
        ([-1, 0, 100], "off the plane, to the right"),
        ([0, 1, 100], "off the plane, below it"),
        ([-1, 1, -100], "off the plane, to the upper left"),
        ([0, 0, 1], "nowhere, as every point gets the same score"),
        ([1, 1, 0], ""),
    ],
)
def test_boundary_is_located(weights, expected):
    points = start_session().session.points
    assert locate_boundary(points, np.array([weights], float), bias=1) == expected
