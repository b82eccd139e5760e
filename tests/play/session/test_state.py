"""The session's commands, observed through the rendered frames."""

import re
import threading

import numpy as np
import pytest

import jaxnn
from jaxnn.play.session import compiled_programs
from jaxnn.play.session.compiled_programs import CompiledPrograms
from jaxnn.play.session.lessons import LESSONS
from jaxnn.play.session.menus import build_menus
from jaxnn.play.session.state import Session
from jaxnn.play.session.url_fragment import format_fragment
from tests.play.driver import assert_script_matches_page, get_text, start_session


def test_step_applies_one_perceptron_update(capsys):
    driver = start_session("inputs=as given&bias=64&seed=5")
    runs, update_count = driver.runs, 0
    w, rows = runs.params[0][5, 0], runs.points.table.train
    for index, (*x, t) in enumerate([*rows] * 2):
        if t * (w @ (x := np.append(x, 64))) <= 0:
            frame = driver.send_command(Session.step_training)
            update_count += 1
            cells = re.findall(
                r"<td>([^<]+)", frame.html["status"].replace("−", "-").replace(",", "")
            )
            terms = np.float64(np.reshape(cells, (3, 3)))
            np.testing.assert_allclose(terms, [w, t * x, w := w + t * x], atol=1e-3)
            expected_heading = f"Update {update_count}, in epoch {index // 100 + 1}"
            assert expected_heading in get_text(frame)
            assert [*frame.sources["mistake"]["x"], *frame.sources["mistake"]["y"]] == [*x[:2]]
            line = frame.sources["boundary"]
            np.testing.assert_allclose(w[0] * line["x"] + w[1] * line["y"], -64 * w[2], atol=0.1)
    assert runs.record.epoch == 1
    _, script_globals = assert_script_matches_page(driver, capsys)
    script_weights = script_globals["step_weights"][runs.update.row_index + 1, 0]
    np.testing.assert_allclose(script_weights, w, rtol=1e-5)


def test_stepping_stops_when_all_runs_have_finished():
    driver = start_session("dataset=AND gate&rows=4&noise=0&view=All runs")
    frames = [driver.send_command(Session.step_training) for _ in range(20)]
    assert f"at epoch {driver.record.epochs.max()}." in frames[-1].html["status"]


def test_traced_settings_change_without_recompiling_or_reseeding(compiles):
    driver = start_session("dataset=XOR gate&rows=4&noise=0&rule=SGD&layers=1&view=All runs")
    initial_params = driver.runs.params
    band = driver.play_frames(25).sources["band"]
    compiles.clear()
    frame = driver.change_setting("rate", "0.3")
    np.testing.assert_array_equal(driver.runs.params[0], initial_params[0])
    np.testing.assert_array_equal(frame.sources["previous_band"]["value"], band["value"])
    for name, text in ("noise", "0.2"), ("width1", "7"), ("rows", "200"), ("bias", "0"):
        driver.change_setting(name, text)
        driver.play_frames(1)
    driver.click_plane(0.0, 0.0, 1)
    assert len(driver.play_frames(1).sources["train"]["x"]) == 201
    assert not compiles


def test_setting_change_does_not_block_on_compilation(monkeypatch):
    train_runs, unblocked = compiled_programs._train_runs, threading.Event()
    monkeypatch.setattr(
        compiled_programs, "_train_runs", lambda *args: unblocked.wait() and train_runs(*args)
    )
    driver = start_session("rule=Blocked", build_menus({"Blocked": lambda: jaxnn.perceptron()}, {}))
    try:
        assert "of 50 points" in driver.change_setting("rows", "50").html["status"]
        assert driver.session.is_compiling
    finally:
        unblocked.set()
    assert "At epoch 1 " in driver.play_frames(1).html["status"]
    assert not driver.session.is_compiling


def test_setting_change_does_not_block_on_running_epoch(monkeypatch):
    driver = start_session("rule=Adam")
    driver.send_command(Session.step_training)
    train_shards, unblocked = CompiledPrograms.train_shards, threading.Event()
    monkeypatch.setattr(
        CompiledPrograms, "train_shards", lambda *args: unblocked.wait() and train_shards(*args)
    )
    try:
        driver.send_command(Session.toggle_playing)
        assert "random start" in driver.change_setting("rows", "50").html["status"]
        assert not driver.session.poll_training()
    finally:
        unblocked.set()
    assert re.search("At epoch 1 .* of 50 points", driver.renderer.render_frame([]).html["status"])


def test_select_run_returns_loss_quantiles():
    driver = start_session(format_fragment(LESSONS["Bad luck"].settings))
    driver.play_frames(30)
    losses = driver.record.history[-1].train_loss
    selected_losses = []
    for quantile in 0, 0.5, 1:
        driver.send_command(Session.select_run, quantile)
        selected_losses.append(losses[driver.session.settings.seed])
    assert selected_losses == np.sort(losses)[[0, 128, 255]].tolist()
    assert driver.session.settings.view == "One run"


def test_stale_point_edits_updates_and_bands_are_discarded():
    driver = start_session()
    driver.send_command(Session.load_fragment, "dataset=Missing&removed=1&added=1500,3,1")
    assert format_fragment(driver.session.settings) == ""
    assert "Update 1" in driver.send_command(Session.step_training).html["status"]
    frame = driver.send_command(Session.load_fragment, "seed=7")
    assert "Run 7 is at its random start" in frame.html["status"]
    driver.change_setting("view", "All runs")
    driver.play_frames(2)
    assert "previous_band" in driver.change_setting("bias", "3").sources
    assert "previous_band" not in driver.change_setting("rule", "Adam").sources
    table = driver.send_command(Session.load_csv, "f.csv", b"a,b,t\n1,2,+1\n2,1,-1\n").points.table
    assert (table.classes, table.train[table.train[:, 0] == 1, -1]) == (("+1", "-1"), 1)


def test_previous_record_is_that_of_last_trained_settings():
    def get_previous_noise():
        return driver.session.previous_record.setup.settings["noise"]

    driver = start_session("dataset=Students, overlapping")
    driver.train_epochs(100)
    driver.change_setting("noise", "0.2")
    driver.train_epochs(1)
    driver.send_command(Session.reset_runs)
    assert get_previous_noise() == 0.1
    driver.change_setting("noise", "0.3")  # never trained
    driver.change_setting("noise", "0")
    assert get_previous_noise() == 0.2
    for text in "0.02", "0.05":  # a slider passes over these values during playback
        driver.train_epochs(1)
        driver.send_command(Session.change_setting, "noise", text, True)
    assert get_previous_noise() == 0.2


@pytest.mark.parametrize(
    ("fragment", "message"),
    [
        ("rows=0", "There are no points"),
        ("rows=0&added=50,50,1;60,60,1", "All the points are of one class"),
        ("inputs=as given&added=1e39,50,1", "too large for float32"),
        ("dataset=A curve", "Perceptron tells classes apart"),
    ],
)
def test_untrainable_settings_report_error_until_replaced(fragment, message):
    driver = start_session(fragment)
    assert message in driver.play_frames(2).html["status"]
    assert message in driver.send_command(Session.step_training).html["status"]
    assert "random start" in driver.send_command(Session.load_fragment, "").html["status"]
