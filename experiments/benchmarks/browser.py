"""Helpers that run the playground in a subprocess, and drive it with a headless Chromium."""

import json
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

lazy from playwright.sync_api import Browser, sync_playwright

CHROMIUM_PATH = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
PLAY_COMMAND = sys.executable, "-c", "from jaxnn.cli import main; main()", "play", "--no-browser"
TIMEOUT_MILLISECONDS = 120_000
IS_IDLE = "document.body?.dataset.working == 'false'"
FIND_BUTTON_CENTRE = """label => {
  const hasLabel = ({innerText}) => innerText.replace(/^[▶❚ ]+/, "").trim() == label
  const button = [...document.querySelectorAll("button, label, a")].find(hasLabel)
  const {x, y, width, height} = button.getBoundingClientRect()
  return [x + width / 2, y + height / 2]
}"""
SET_CONTROL = """(name, value) => {
  const control = document.getElementById(name)
  control.value = control.dataset.options?.split(" ").indexOf(value) ?? value
  for (const type of ["input", "change"]) control.dispatchEvent(new Event(type, {bubbles: true}))
}"""

type Position = tuple[float, float]


@contextmanager
def start_playground(
    *command: str, **popen_options: Any
) -> Iterator[tuple[str, subprocess.Popen[str]]]:
    """Yield the server's URL and process. The default `command` is `jaxnn play` on a free port."""
    command = command or (*PLAY_COMMAND, "--port", "0")
    # A shell's background job ignores SIGINT. The server would inherit that, and never stop.
    popen_options["preexec_fn"] = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **popen_options) as server:
        try:
            url_matches = (re.search(r"http://\S+", line) for line in server.stdout or ())
            yield next(filter(None, url_matches))[0], server
        finally:
            server.send_signal(signal.SIGINT)


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=CHROMIUM_FLAGS)


class Tab:
    """A browser tab with the playground. Each action blocks until the page shows its result."""

    def __init__(self, browser: Browser, url: str, size: tuple[int, int] = (1280, 720)) -> None:
        self.page = browser.new_page(viewport={"width": size[0], "height": size[1]})
        self.page.set_default_timeout(TIMEOUT_MILLISECONDS)
        self.page.goto(url)
        self.wait_until(IS_IDLE)

    # A subclass for another driver overrides these five methods.

    def close(self) -> None:
        self.page.close()

    def evaluate(self, expression: str) -> Any:
        return self.page.evaluate(expression)

    def wait_until(self, expression: str) -> None:
        """Wait until the JavaScript `expression` is true, also across a reload."""
        self.page.wait_for_function(expression)

    def click_pixels(
        self, positions: Sequence[Position], hold_seconds: float = 0, pause_seconds: float = 0
    ) -> None:
        """Click at each position in the viewport, without waiting for the page."""
        for position in positions:
            self.page.mouse.click(*position, delay=1000 * hold_seconds)
            time.sleep(pause_seconds)

    def set_input_file(self, path: Path) -> None:
        self.page.set_input_files("#file", path)

    @property
    def frame_count(self) -> int:
        return int(self.evaluate("document.body.dataset.frame"))

    @property
    def status_text(self) -> str:
        return self.get_text("status")

    def get_text(self, element_id: str) -> str:
        return " ".join(self.evaluate(f"document.getElementById('{element_id}').innerText").split())

    @contextmanager
    def expect_command(self, count: int = 1) -> Iterator[None]:
        """On exit, wait until the server has applied the commands that the block triggered."""
        expected_count = int(self.evaluate("document.body.dataset.commands")) + count
        yield
        self.wait_until(f"document.body.dataset.commands >= {expected_count} && {IS_IDLE}")

    def click_button(self, label: str) -> None:
        centre = self.evaluate(f"({FIND_BUTTON_CENTRE})({json.dumps(label)})")
        with self.expect_command():
            self.click_pixels([centre])

    def select_view(self, name: str) -> None:
        if self.evaluate("document.body.dataset.view") != name:
            self.click_button(name)

    def change_setting(self, name: str, value: str | float) -> None:
        with self.expect_command():
            self.evaluate(f"({SET_CONTROL})({json.dumps(name)}, {json.dumps(str(value))})")

    def load_fragment(self, fragment: str) -> None:
        with self.expect_command():
            self.evaluate(f"location.hash = {json.dumps(fragment)}")

    def convert_to_pixels(self, x: float, y: float) -> Position:
        """Convert data coordinates in the input plane to a position in the viewport."""
        compute_screen_position = f"""
            const view = Bokeh.index.get_one(model), box = view.el.getBoundingClientRect()
            const {{x_scale, y_scale}} = view.frame
            return [box.x + x_scale.compute({x}), box.y + y_scale.compute({y})]"""
        return self.evaluate_on_model("plane", compute_screen_position)

    def click_plane(self, x: float, y: float) -> None:
        """Click in the input plane, at data coordinates."""
        with self.expect_command():
            self.click_pixels([self.convert_to_pixels(x, y)])

    def upload_file(self, filename: str, content: bytes) -> None:
        with tempfile.TemporaryDirectory() as directory, self.expect_command():
            (path := Path(directory, filename)).write_bytes(content)
            self.set_input_file(path)

    def evaluate_on_model(self, name: str, code: str) -> Any:
        """Run the JavaScript `code`, with `model` bound to the Bokeh model called `name`."""
        model = f"Bokeh.documents[0].get_model_by_name('{name}')"
        return self.evaluate(f"(model => {{{code}}})({model})")
