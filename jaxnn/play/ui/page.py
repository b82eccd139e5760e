"""The Bokeh document of one browser tab.

page.js sends commands. A worker thread applies them to the `Session` and renders a frame, which
Bokeh's event loop then shows. The browser acknowledges each frame that it has drawn, and training
waits for that. This backpressure bounds the frame queue, and pauses a hidden or closed tab.
"""

import json
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from importlib.resources import files
from typing import Any

from bokeh.application.application import SessionContext
from bokeh.document import Document
from bokeh.events import DocumentReady
from bokeh.models import ColumnDataSource, CustomJS

from jaxnn.play.session.csv_upload import MAX_UPLOAD_BYTES
from jaxnn.play.session.lessons import LESSONS
from jaxnn.play.session.menus import Menus
from jaxnn.play.session.state import Command, Session
from jaxnn.play.ui.charts import Charts
from jaxnn.play.ui.commands import apply_command
from jaxnn.play.ui.controls import format_options
from jaxnn.play.ui.frames import Frame, FrameRenderer

MAX_UNACKNOWLEDGED_FRAMES = 2
FRAME_INTERVAL_SECONDS = 1 / 20
SLOW_MOTION_INTERVAL_SECONDS = 0.6
MIN_POLL_INTERVAL_SECONDS = 0.002


class Page:
    """Fills `document` with the playground, and connects it to a new session."""

    def __init__(self, menus: Menus, document: Document) -> None:
        self._document, self._session = document, Session(menus)
        self._renderer = FrameRenderer(self._session)
        self._executor = ThreadPoolExecutor(1)
        self._pending_commands: list[Command] = []
        self._command_arrived = threading.Event()
        self._is_rendering = self._is_playing = self._is_closed = False
        self._frame_count = self._acknowledged_frame_count = self._command_count = 0
        self._next_frame_time = 0.0
        self._sent_html: dict[str, str] = {}
        self._charts = charts = Charts()

        # This class and page.js exchange messages through the `tags` property of two models.
        inbox, self._outbox = ColumnDataSource(name="inbox"), ColumnDataSource(name="outbox")
        inbox.on_change("tags", lambda _, __, message: self._handle_message(message))
        for root in charts.plane, charts.network, charts.curves, inbox, self._outbox:
            document.add_root(root)
        script_args = {
            "inbox": inbox,
            "outbox": self._outbox,
            "plane": charts.plane,
            "maxFileBytes": MAX_UPLOAD_BYTES,
        }
        document.js_on_event(
            DocumentReady, CustomJS(args=script_args, code=_read_resource("page.js"))
        )
        # Bokeh would reconnect to a new document, and leave page.js with the models of the old one.
        document.config.update(reconnect_session=False, notify_connection_status=False)
        document.title, document.template = "jaxnn playground", _read_resource("page.html")
        document.template_variables.update(
            stylesheet=_read_resource("page.css"),
            options=format_options(menus),
            lesson_titles=list(LESSONS),
        )
        document.on_session_destroyed(self._close_session)

    def _handle_message(self, message: list[Any]) -> None:
        """Handle a message from page.js: its type, its payload and a sequence number."""
        match message:
            case ["frame_drawn", [frame_count], _]:
                self._acknowledged_frame_count = frame_count
            case ["font_size", [pixels], _]:
                self._charts.set_font_size(pixels)
            case ["commands", commands, _]:
                self._pending_commands += [partial(apply_command, each) for each in commands]
                self._command_arrived.set()
        self._request_frame()

    def _request_frame(self) -> None:
        """Start rendering the next frame, if one is needed and none is in progress."""
        unacknowledged_count = self._frame_count - self._acknowledged_frame_count
        should_train = self._is_playing and unacknowledged_count < MAX_UNACKNOWLEDGED_FRAMES
        if not self._is_rendering and (self._pending_commands or should_train):
            commands, self._pending_commands = self._pending_commands, []
            self._is_rendering = True
            self._command_count += len(commands)
            self._command_arrived.clear()
            future = self._executor.submit(self._render_frame, commands)
            future.add_done_callback(self._schedule_result)

    def _render_frame(self, commands: list[Command]) -> Frame | None:
        """Runs in the worker thread. Returns None if a command arrives while it waits to train."""
        session = self._session
        while not commands:
            if session.poll_training() and time.monotonic() >= self._next_frame_time:
                break
            timeout = max(self._next_frame_time - time.monotonic(), MIN_POLL_INTERVAL_SECONDS)
            if self._command_arrived.wait(timeout):
                return None
        interval = (
            SLOW_MOTION_INTERVAL_SECONDS if session.is_slow_motion else FRAME_INTERVAL_SECONDS
        )
        self._next_frame_time = time.monotonic() + interval
        return self._renderer.render_frame(commands)

    def _schedule_result(self, future: Future[Frame | None]) -> None:
        """Pass `future` to the event loop, since only that may modify the document."""
        if not self._is_closed:
            self._document.add_next_tick_callback(partial(self._handle_result, future))

    def _handle_result(self, future: Future[Frame | None]) -> None:
        self._is_rendering = False
        if frame := future.result():
            self._show_frame(frame)
        self._request_frame()

    def _show_frame(self, frame: Frame) -> None:
        self._is_playing = bool(frame.state["playing"])
        self._charts.show_frame(frame)
        self._frame_count += 1
        counts = {"frame": self._frame_count, "commands": self._command_count}
        changed_html = dict(frame.html.items() - self._sent_html.items())
        self._sent_html = frame.html
        self._outbox.tags = [json.dumps(frame.state | counts | {"html": changed_html})]

    def _close_session(self, _: SessionContext) -> None:
        self._is_closed = True
        self._executor.shutdown(wait=False)


def _read_resource(filename: str) -> str:
    return (files(__package__) / filename).read_text("utf-8")
