"""The claims that the lessons make."""

import numpy as np
import pytest

from jaxnn.play.session.lessons import LESSONS
from jaxnn.play.session.state import Session
from jaxnn.play.session.url_fragment import format_fragment
from tests.play.driver import MENUS, get_text, start_session


def train_lesson(title, *epoch_counts, **setting_changes):
    driver = start_session(format_fragment(LESSONS[title].settings._replace(**setting_changes)))
    driver.train_epochs(*epoch_counts)
    return driver.record


def measure_outcome_fraction(title, outcome, epochs, **setting_changes):
    """Train the lesson `title`, and return the fraction of its runs with `outcome`."""
    halves = epochs // 2, epochs // 2  # "stuck" needs a history entry at the midpoint
    return np.mean(train_lesson(title, *halves, **setting_changes).outcomes == outcome)


def test_larger_bias_input_speeds_up_convergence():
    baseline = measure_outcome_fraction("The bias input", "solved", 20)
    assert measure_outcome_fraction("The bias input", "solved", 20, bias=60) > baseline + 0.5


def test_single_neuron_is_stuck_on_inseparable_data():
    assert measure_outcome_fraction("No separating line", "stuck", 400) == 1
    assert measure_outcome_fraction("XOR alone", "stuck", 400) == 1


def test_hidden_layer_solves_xor():
    assert measure_outcome_fraction("XOR with a hidden layer", "solved", 1000) > 0.9


def test_wider_hidden_layer_reduces_stuck_runs_on_xor():
    assert 0.15 < measure_outcome_fraction("Bad luck", "stuck", 2000) < 0.6
    assert measure_outcome_fraction("Bad luck", "stuck", 2000, width1=4) < 0.05


def test_regression_lesson_reaches_loss_threshold():
    assert measure_outcome_fraction("Fit a curve", "solved", 4000) > 0.5


def test_pocket_error_never_rises_and_averaged_error_settles():
    def get_errors(rule):
        record = train_lesson("No separating line", *[10] * 20, rule=rule)
        return np.array([entry.train_loss for entry in record.history])

    assert (np.diff(get_errors("Pocket"), axis=0) <= 0).all()
    assert get_errors("Averaged")[10:].std(axis=0).mean() < 0.005
    assert get_errors("Perceptron")[10:].std(axis=0).mean() > 0.02


def test_levenberg_marquardt_needs_fewer_epochs_but_more_than_two_units():
    changes = {"rule": "Levenberg–Marquardt", "rate": 0.1}
    assert measure_outcome_fraction("Fit a curve", "solved", 50) == 0
    assert measure_outcome_fraction("Fit a curve", "solved", 50, **changes) > 0.5
    assert measure_outcome_fraction("Fit a curve", "solved", 400, **changes, width1=2) == 0


@pytest.mark.parametrize("title", LESSONS)
def test_each_stage_applies_only_to_its_own_settings(title):
    lesson = LESSONS[title]
    for stage in lesson.stages:
        settings = lesson.settings._replace(**stage.changes)
        assert lesson.find_stage(MENUS, settings._replace(seed=9, width3=1)) is stage
        assert lesson.find_stage(MENUS, settings._replace(noise=0.5)) is None


def test_lesson_names_action_for_each_phase_of_training():
    driver = start_session()
    frames = [driver.send_command(Session.load_lesson, "The bias input"), driver.play_frames(1)]
    frames.append(driver.train_epochs(100))
    assert [get_text(frame, "guidance").split("Next: ")[1] for frame in frames] == [
        "press Play.",
        "let it play, up to epoch 100.",
        "raise the bias input to 60, the size of the marks.",
    ]
