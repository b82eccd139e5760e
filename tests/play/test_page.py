"""The page in a real browser. All tests share one server, one Chromium and one Firefox."""

import itertools
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

import numpy as np
import pytest

from experiments.benchmarks.browser import (
    CHROMIUM_PATH,
    IS_IDLE,
    Tab,
    launch_chromium,
    start_playground,
)
from jaxnn.play.ui.formatting import format_number
from tests.play.firefox import FIREFOX_PATH, GECKODRIVER_PATH, FirefoxTab, launch_firefox

# A server that logs each frame that it renders, and each of NumPy's warnings.
SERVER_SCRIPT = """
import warnings
from jaxnn.play import serve
from jaxnn.play.ui.frames import FrameRenderer

render_frame = FrameRenderer.render_frame

def log_and_render_frame(*args):
    print("frame", file=open("frames", "a"))
    return render_frame(*args)

FrameRenderer.render_frame = log_and_render_frame
warnings.showwarning = lambda *details: print(*details, file=open("warnings", "a"))
serve({port}, browser=False)
"""
IS_PAUSED = "document.getElementById('play').innerText.includes('Play')"
CSV_CONTENT = b"x,y,kind\n" + b"".join(
    b"%d,%d,%c\n" % (9000 * i, i % 5, b"ab"[i < 6]) for i in range(12)
)
CLASS_NAMES = [
    f"Mountain bluebell of the {word} slopes"
    for word in ("northern", "southern", "eastern", "western", "upper", "lower")
]
SIX_CLASS_CONTENT = "petal length,petal width,species\n" + "".join(
    f"{i},{i * i % 7},{CLASS_NAMES[i // 5]}\n" for i in range(30)
)
FIND_OVERFLOWS = """[...document.querySelectorAll("html, aside, main, section, nav, #messages")]
  .filter(e => e.scrollWidth > e.clientWidth + 1 || e.scrollHeight > e.clientHeight + 1)
  .map(e => e.id || e.tagName)"""


class Server:
    def __init__(self, directory):
        self.directory, self._stack, self.url = directory, ExitStack(), "http://127.0.0.1:0/"

    def start(self):
        """Start on the port of the last start, if there was one."""
        python = os.environ.get("JAXNN_PYTHON", sys.executable)  # CI also tests an installed wheel
        script = SERVER_SCRIPT.format(port=urlsplit(self.url).port)
        process = start_playground(python, "-c", script, cwd=self.directory)
        self.url, _ = self._stack.enter_context(process)

    def stop(self):
        self._stack.close()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("play"))
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="module")
def chromium():
    if not CHROMIUM_PATH:
        pytest.skip("Chromium is not installed.")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def firefox():
    if not (FIREFOX_PATH and GECKODRIVER_PATH):
        pytest.skip("Firefox or geckodriver is not installed.")
    with launch_firefox() as driver:
        yield driver


@pytest.fixture
def open_tab(request, server):
    """A function from a URL fragment to a new tab. A page error or a warning fails the test."""
    browser_name = getattr(request, "param", "chromium")
    browser, tabs, page_errors = request.getfixturevalue(browser_name), [], []
    (warning_log := server.directory / "warnings").write_text("")

    def create_tab(fragment="", **options):
        tab_class = Tab if browser_name == "chromium" else FirefoxTab
        tabs.append(tab_class(browser, f"{server.url}#{fragment}", **options))
        if tab_class is Tab:
            tabs[-1].page.on("pageerror", page_errors.append)
        return tabs[-1]

    yield create_tab
    for tab in tabs[::-1]:
        tab.close()
    assert not page_errors
    assert not warning_log.read_text()


in_both_browsers = pytest.mark.parametrize("open_tab", ["chromium", "firefox"], indirect=True)


def wait_for_frames(tab, frame_count):
    """Wait for `frame_count` more frames, or until playback ends."""
    tab.wait_until(f"document.body.dataset.frame >= {tab.frame_count + frame_count} || {IS_PAUSED}")


def wait_for_text(tab, element_id, pattern):
    tab.wait_until(f"/{pattern}/.test(document.getElementById('{element_id}')?.innerText)")


def play_frames(tab, frame_count):
    tab.click_button("Play")
    wait_for_frames(tab, frame_count)


def play_and_collect_statuses(tab, frame_count):
    tab.evaluate("""window.statuses = [],
      new MutationObserver(([{target}]) => statuses.push(target.innerText))
        .observe(document.getElementById("status"), {childList: true})""")
    play_frames(tab, frame_count)
    return tab.evaluate("statuses")


def get_column(tab, source_name, column):
    return tab.evaluate_on_model(source_name, f"return [...model.data.{column}]")


def get_fragment(tab):
    return tab.evaluate("location.hash.slice(1)")


def get_boxes(tab, selector):
    """Return the left, top, right and bottom of the text of each match."""
    return tab.evaluate(f"""[...document.querySelectorAll("{selector}")].map(element => {{
      const range = new Range()
      range.selectNodeContents(element)
      const {{left, top, right, bottom}} = range.getBoundingClientRect()
      return [left, top, right, bottom]
    }})""")


def assert_boxes_are_apart(boxes, min_gap):
    for a, b in itertools.combinations(boxes, 2):
        assert max(a[0] - b[2], b[0] - a[2]) >= min_gap or max(a[1] - b[3], b[1] - a[3]) > -3


def test_solved_epoch_stays_while_training_goes_on(open_tab):
    tab = open_tab()
    tab.click_button("Fit a curve")
    tab.change_setting("rule", "Levenberg–Marquardt")
    statuses = play_and_collect_statuses(tab, 40)
    matches = [re.match(r"Run 0 solved it at epoch (\d+)\. At epoch (\d+)", s) for s in statuses]
    epochs = [match.groups() for match in matches if match]
    assert {solved_epoch for solved_epoch, _ in epochs} == {epochs[0][1]}
    assert 10 < int(epochs[0][0]) < 25
    assert int(epochs[-1][1]) > 30


def test_rising_loss_is_failing_and_stays_in_view(open_tab):
    tab = open_tab("dataset=Moons&rule=Adam&rate=1000")
    play_frames(tab, 10)
    tab.click_button("Pause")
    assert re.match("Run 0 is failing.* Try a lower learning rate, such as 0.03", tab.status_text)
    highest_y = max(get_column(tab, "run", "train"))
    assert 2 < highest_y < tab.evaluate_on_model("curves", "return model.y_range.end")
    tab.select_view("All runs")
    assert "0% 0 learning 0% 0 stuck 100% 256 failing" in tab.status_text


def test_diverged_and_stopped_are_final(open_tab):
    tab = open_tab("dataset=A curve&noise=0.05&layers=1&width1=6&rule=Adam&rate=10&view=All runs")
    statuses = play_and_collect_statuses(tab, 30)
    counts = [int(re.search(r"(\d+) diverged", status)[1]) for status in statuses]
    assert counts == sorted(counts)
    assert counts[-1] > 0
    tab = open_tab("dataset=A curve&noise=0.05&layers=1&width1=2&rule=Levenberg–Marquardt&rate=0.1")
    tab.click_button("Play")
    wait_for_text(tab, "status", "has stopped")
    final_status = tab.status_text.removesuffix(
        " Training has ended, as all 256 runs have stopped."
    )
    wait_for_frames(tab, 15)
    assert tab.status_text.startswith(final_status)


def test_playback_says_why_it_ends(open_tab):
    tab = open_tab("dataset=A curve&noise=0.05&layers=1&width1=6&rule=Adam&rate=1000")
    tab.click_button("Play")
    tab.wait_until(IS_PAUSED)
    assert "all 256 runs have diverged. Try a lower learning rate" in tab.status_text


def test_legend_names_previous_settings_in_both_views(open_tab):
    tab = open_tab()
    for name, value in ("noise", 0.05), ("rate", 0.1):
        tab.click_button("Play")
        tab.wait_until(IS_PAUSED)
        last_epochs = get_column(tab, "run", "x")
        tab.change_setting(name, value)
    assert get_column(tab, "previous_run", "x") == last_epochs
    assert tab.get_text("curve-legend") == "training test before: learning rate 1"
    tab.select_view("All runs")
    assert tab.get_text("curve-legend").endswith("before: learning rate 1")


def test_dragged_slider_counts_as_one_change(open_tab):
    tab = open_tab("dataset=Students, overlapping&rate=1000")
    play_frames(tab, 2)
    box = tab.page.locator("#rate").bounding_box()
    tab.page.mouse.move(box["x"] + box["width"] - 8, y := box["y"] + box["height"] / 2)
    tab.page.mouse.down()
    for fraction in 0.7, 0.4, 0:
        with tab.expect_command():
            tab.page.mouse.move(box["x"] + fraction * box["width"], y)
        wait_for_frames(tab, 2)
    tab.page.mouse.up()
    assert "rate=0.0001" in get_fragment(tab)
    assert tab.get_text("curve-legend").endswith("before: learning rate 1000")


def test_large_bias_on_standardized_inputs_is_explained(open_tab):
    tab = open_tab()
    for bias in 64, 60:
        tab.change_setting("bias", bias)
        pattern = f"The inputs are standardized .* of {bias} .* set Inputs to “as given”"
        assert re.match(pattern, tab.get_text("guidance"))
    tab.page.get_by_label("Inputs", exact=True).select_option("as given")
    tab.click_button("Play")
    tab.wait_until(IS_PAUSED)
    assert int(re.search(r"solved it at epoch (\d+)\.", tab.status_text)[1]) < 20


def test_inseparable_points_are_explained(open_tab):
    tab = open_tab()
    tab.change_setting("dataset", "XOR gate")
    assert re.match("No line separates these points.* a hidden layer", tab.get_text("guidance"))
    tab.change_setting("dataset", "AND gate")
    assert "separates" not in tab.get_text("guidance")


def test_lesson_names_next_action_until_it_no_longer_applies(open_tab):
    tab = open_tab()
    tab.click_button("The bias input")
    assert tab.get_text("guidance").endswith("Next: press Play.")
    tab.change_setting("bias", 60)
    assert "bias input of 1" not in tab.get_text("guidance")
    tab.click_button("Play")
    wait_for_text(tab, "guidance", "Next: open the lesson “No separating line”")
    tab.change_setting("noise", 0.1)
    assert tab.get_text("guidance").startswith("The lesson “The bias input” no longer applies")


def test_step_locates_boundary_off_plane_and_keeps_numbers_apart(open_tab):
    tab = open_tab("bias=100&rate=1000", size=(1024, 585))
    for _ in range(2):
        tab.click_button("Step")
    assert not get_column(tab, "old_boundary", "x")
    assert re.search(
        r"w·\[x; c\] was [\d,.×⁷]+\. The old boundary is off the plane", tab.status_text
    )
    headings = tab.page.get_by_role("columnheader").all_inner_texts()
    assert headings == ["weight of", "maths mark", "English mark", "bias input"]
    assert_boxes_are_apart(get_boxes(tab, "td, th"), min_gap=8)


@in_both_browsers
def test_quick_slow_and_edge_clicks_all_count(open_tab):
    tab = open_tab("rows=0")
    positions = np.array([tab.convert_to_pixels(x, 70) for x in np.linspace(38, 78, 11)])
    with tab.expect_command(10):
        tab.click_pixels(positions[:10].tolist(), pause_seconds=0.15)
    assert len(get_column(tab, "train", "x")) == 10
    with tab.expect_command():
        tab.click_pixels(positions[10:].tolist(), hold_seconds=0.6)
    assert len(get_column(tab, "train", "x")) == 11
    tab.load_fragment("dataset=XOR gate&rows=4&noise=0")
    x, y = tab.convert_to_pixels(1, 1)
    with tab.expect_command():
        tab.click_pixels([(x + 10, y + 6)])  # the corner of a triangle that is 21 pixels wide
    assert get_fragment(tab).endswith("removed=3")


def test_clicks_on_file_survive_reload_and_new_tab(open_tab):
    tab = open_tab()
    tab.upload_file("f.csv", CSV_CONTENT)
    tab.click_plane(50_000, 2.5)
    tab.click_plane(0, 0)
    expected = get_fragment(tab), get_column(tab, "train", "x")
    assert re.search("added=.*removed=", expected[0])
    tab.page.reload()
    tab.wait_until(IS_IDLE)
    assert (get_fragment(tab), get_column(tab, "train", "x")) == expected
    new_tab = open_tab(expected[0])
    assert "Load a CSV" in new_tab.status_text
    for each_tab in tab, new_tab:
        each_tab.upload_file("f.csv", CSV_CONTENT)
        assert (get_fragment(each_tab), get_column(each_tab, "train", "x")) == expected
    tick_labels = tab.evaluate_on_model(
        "plane", "return model.below[0].formatter.doFormat([0, 5e4])"
    )
    assert tick_labels == ["0", "50,000"]


def test_class_names_are_readable_and_errors_advise_file_edits(open_tab):
    tab = open_tab(size=(1024, 585))
    tab.upload_file("six.csv", SIX_CLASS_CONTENT.encode())
    assert all(name in tab.get_text("classes") for name in CLASS_NAMES)
    assert not tab.evaluate(FIND_OVERFLOWS)
    assert_boxes_are_apart(get_boxes(tab, "#classes label"), min_gap=0)
    tab.page.get_by_role("radio", name=CLASS_NAMES[3]).check()  # fails if it is covered
    tab.click_plane(15, 3)
    assert get_fragment(tab).endswith(",5")  # the last class in alphabetical order
    tab.upload_file("signs.csv", b"x,y,sign\n1,1,+\n2,3,-\n3,1,+\n4,3,-\n")
    assert tab.get_text("classes") == "● + ▲ -"
    tab.upload_file("latin.csv", "x,größe\n1,2\n2,4\n3,7\n".encode("cp1252"))
    assert re.fullmatch(
        r"latin.csv was not .* text\. Save it as CSV in UTF-8\.", tab.get_text("notice")
    )


@pytest.mark.parametrize("size", [(1280, 585), (1024, 585), (1024, 768)], ids=str)
def test_page_fits_window(open_tab, size):
    tab = open_tab("dataset=Three classes&rule=Averaged", size=size)
    for label in "Step", "All runs", "Take it away", "Bad luck", "XOR with a hidden layer":
        tab.click_button(label)
        tab.wait_until(f"!{FIND_OVERFLOWS}.length")  # Bokeh resizes its charts after a frame
        box = tab.page.locator("#curves").bounding_box()
        assert box["y"] + box["height"] <= size[1]


def test_page_is_operable_by_keyboard_and_labels(open_tab):
    tab = open_tab("dataset=Students, overlapping")
    tab.page.get_by_role("button", name="Play").focus()
    for key, expected_label in ("Enter", "❚❚ Pause"), ("Space", "▶ Play"):
        with tab.expect_command():
            tab.page.keyboard.press(key)
        wait_for_frames(tab, 3)
        assert tab.evaluate("document.activeElement.innerText") == expected_label
    tab.click_button("Slow motion")
    assert tab.page.get_by_role("checkbox", name="Slow motion").is_checked()
    with tab.expect_command():
        tab.page.get_by_role("slider", name="Noise").press("ArrowRight")
    assert "noise=0.15" in get_fragment(tab)
    roles = "button|checkbox|combobox|img|link|radio|radiogroup|slider|textbox"
    for view in "One run", "All runs", "Take it away":
        tab.select_view(view)
        tree = tab.page.locator("body").aria_snapshot()
        has_names = re.findall(rf"- '?(?:{roles})\b( \")?", tree)
        assert len(has_names) > 25
        assert all(has_names), tree


def test_exported_script_prints_displayed_metrics(open_tab, tmp_path):
    tab = open_tab()
    tab.click_button("Bad luck")
    tab.click_plane(0.3, 0.4)
    play_frames(tab, 60)
    tab.click_button("Open the worst")
    tab.click_button("Take it away")
    with tab.page.expect_download() as download:
        tab.page.get_by_text("Save", exact=True).click()
    process = subprocess.run(
        [sys.executable, download.value.path()], cwd=tmp_path, capture_output=True, text=True
    )
    counts, run_line, test_line = process.stdout.splitlines()[:3]
    assert counts == ", ".join(re.findall(r"% (\d+ \w+)", tab.status_text))
    seed, epoch, loss = re.match(r"Run (\d+), at epoch (\d+): .* (\S+)", run_line).groups()
    loss, test_loss = (format_number(float(text)) for text in (loss, test_line.split()[-1]))
    assert re.search(
        rf"Run {seed} .* At epoch {epoch} .* is {loss} \({test_loss} ", tab.status_text
    )
    assert int(epoch) > 20


def test_reset_undoes_step_and_url_restores_settings(open_tab):
    tab = open_tab()
    initial_status = tab.status_text
    tab.click_button("Step")
    assert "Update 1, in epoch 1" in tab.status_text
    assert tab.page.get_by_label("Hidden layers").is_disabled()
    tab.click_button("Reset")
    assert tab.status_text == initial_status
    tab.page.get_by_label("Rule").select_option("Adam")
    tab.change_setting("noise", 0.3)
    tab.click_plane(40.0, 50.0)
    restored_tab = open_tab(get_fragment(tab))
    assert "of 101 points" in restored_tab.status_text
    assert restored_tab.status_text == tab.status_text
    assert restored_tab.page.get_by_label("Rule").input_value() == "Adam"


def test_hashchange_applies_new_fragment_after_frame_overwrites_location(open_tab):
    tab = open_tab("rows=20")
    with tab.expect_command():
        tab.evaluate("location.hash = 'rows=50', history.replaceState(null, '', '#rows=20')")
    assert "of 50 points" in tab.status_text


def test_sessions_are_isolated_and_closed_tab_stops_training(open_tab, server):
    playing_tab, idle_tab = open_tab("dataset=Students, overlapping"), open_tab()
    initial_status = idle_tab.status_text
    play_frames(playing_tab, 5)
    assert (idle_tab.status_text, idle_tab.frame_count) == (initial_status, 1)
    playing_tab.close()
    frame_counts = []
    for _ in range(12):
        idle_tab.click_button("Reset")
        frame_counts.append(len((server.directory / "frames").read_text().split()))
    assert frame_counts[-1] - frame_counts[-7] == 6


def test_user_strings_are_escaped_and_page_recovers_from_oversized_file(open_tab):
    tag, requested_urls = "<img src=x id=bad>", []
    tab = open_tab(f"dataset={tag}")
    tab.page.on("request", lambda request: requested_urls.append(request.url))
    assert tab.page.get_by_text(f"There is no dataset '{tag}'").is_visible()
    tab.upload_file("big.csv", b"1,2\n" * 6_000_000)
    assert tab.page.get_by_text("big.csv was not loaded. It is over 1 MB").is_visible()
    header = f"$$a$$,{tag},'''+1/0#"
    content = f"{header}\n1,2,{tag}\n2,1,{tag}\n3,4,$$b$$\n4,3,$$b$$\n"
    tab.upload_file(f"{tag}.csv", content.encode())
    tab.click_button("Step")
    assert tab.page.get_by_role("radio", name=tag).is_visible()
    tab.click_button("Take it away")
    assert f"columns = {tuple(header.split(','))!r}" in tab.get_text("script")
    assert tab.page.locator("#bad, mjx-container").count() == 0
    assert not requested_urls


@in_both_browsers
@pytest.mark.parametrize("failure", ["dropped_connection", "restart"])
def test_page_goes_on_with_same_settings_after_reconnecting(open_tab, server, failure):
    tab = open_tab("rate=0.1")
    tab.upload_file("f.csv", CSV_CONTENT)
    tab.click_plane(90_000, 2)  # a point of class b amid class a, so that training never ends
    tab.select_view("Take it away")
    expected = get_fragment(tab), tab.get_text("script")
    tab.select_view("One run")
    play_frames(tab, 3)
    if failure == "restart":
        server.stop()
        tab.wait_until("document.getElementById('offline').checkVisibility()")
        server.start()
    else:
        tab.evaluate("void (WebSocket.prototype.send = function () { this.close() })")
    wait_for_text(tab, "notice", "The connection is back")
    wait_for_text(tab, "status", "At epoch [1-9]")
    for label in "Pause", "Reset", "Take it away":
        tab.click_button(label)
    assert (get_fragment(tab), tab.get_text("script")) == expected
