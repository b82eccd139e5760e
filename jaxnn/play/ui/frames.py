"""Frames: immutable snapshots of what the page shows, which a worker thread renders."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from jaxnn.play.export.script import render_script
from jaxnn.play.session.points import Points
from jaxnn.play.session.run_batch import RunBatch
from jaxnn.play.session.settings import ALL_RUNS_VIEW, EXPORT_VIEW, SINGLE_RUN_VIEW
from jaxnn.play.session.state import Command, Session, format_error
from jaxnn.play.session.url_fragment import format_fragment
from jaxnn.play.ui import controls, input_plane, legends, status_text
from jaxnn.play.ui.columns import Sources
from jaxnn.play.ui.guidance_text import format_guidance
from jaxnn.play.ui.loss_curves import LossChart, build_loss_chart
from jaxnn.play.ui.update_text import format_update_status


class Frame(NamedTuple):
    """What the page shows at one moment.

    Attributes:
        state: The values that page.js reads, apart from `html`.
        html: The content of each element, by its id.
        points: The points in the plane, or None if they could not be built.
        sources: The data of all charts.
        loss_chart: The axes of the loss chart, or None if there are no runs.
    """

    state: dict[str, object]
    html: dict[str, str]
    points: Points | None
    sources: Sources
    loss_chart: LossChart | None = None


class FrameRenderer:
    """Renders the frames of one session. It does not use Bokeh, so any thread may run it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._points: Points | None = None
        self._point_sources: Sources = {}

    def render_frame(self, commands: Sequence[Command]) -> Frame:
        """Apply `commands` or, if there are none, train for one frame. Then render the session."""
        session = self._session
        session.apply_commands(commands)
        sources = self._get_point_sources(session.points)
        frame = Frame(_build_state(session), _format_html(session), session.points, sources)
        if not (runs := session.runs):
            return _show_error(frame, session.build_error)
        try:
            return self._render_runs(runs, frame)
        except Exception as error:  # a user-defined rule or dataset may raise anything
            return _show_error(frame, format_error(error))
        finally:  # last, since the compilation would otherwise delay the first frame
            runs.programs.start_compilation()

    def _get_point_sources(self, points: Points | None) -> Sources:
        """Cached by the identity of `points`, so that `Charts` does not send them again."""
        if points is not self._points:
            self._points = points
            self._point_sources = input_plane.build_point_sources(points) if points else {}
        return self._point_sources

    def _render_runs(self, runs: RunBatch, frame: Frame) -> Frame:
        session = self._session
        seed, view, previous = session.settings.seed, session.settings.view, session.previous_record
        is_single_run = view == SINGLE_RUN_VIEW
        if is_single_run:
            sources = input_plane.build_run_sources(runs, seed)
        else:
            sources = input_plane.build_batch_sources(runs)
        chart = build_loss_chart(runs.record, previous, seed if is_single_run else None)
        html = frame.html | {
            "status": _format_status(runs, seed, view),
            "curve-legend": legends.format_curve_legend(runs.record, previous, is_single_run),
        }
        if view == EXPORT_VIEW:
            html["script"] = escape(render_script(runs, session.dataset, seed))
        sources = frame.sources | sources | chart.sources
        return frame._replace(html=html, sources=sources, loss_chart=chart)


def _build_state(session: Session) -> dict[str, object]:
    return {
        "controls": controls.build_control_states(session.menus, session.settings),
        "fragment": format_fragment(session.settings),
        "view": session.settings.view,
        "playing": session.is_playing,
        "slowMotion": session.is_slow_motion,
        "compiling": session.is_playing and session.is_compiling,
        "uploadCount": session.upload_count,
    }


def _format_html(session: Session) -> dict[str, str]:
    rule = session.menus.rules[session.settings.rule]
    return {
        "guidance": format_guidance(session),
        "notice": escape(session.notice),
        "rate-label": escape(rule.rate_label),
        "rule-note": controls.get_rule_note(rule),
        "plane-legend": legends.format_plane_legend(session.points),
        "classes": legends.format_class_buttons(session.points),
        "curve-legend": "",
        "script": "",
    }


def _format_status(runs: RunBatch, seed: int, view: str) -> str:
    record, paragraphs = runs.record, []
    if view != SINGLE_RUN_VIEW:
        paragraphs.append(status_text.format_batch_status(record))
    if view != ALL_RUNS_VIEW:
        paragraphs.append(
            format_update_status(record, runs.update)
            if runs.update
            else status_text.format_run_status(record, seed)
        )
    outcomes = record.outcomes[[seed]] if view == SINGLE_RUN_VIEW else record.outcomes
    paragraphs.append(status_text.format_conclusion(record, outcomes))
    return "".join(f"<div>{paragraph}</div>" for paragraph in paragraphs if paragraph)


def _show_error(frame: Frame, message: str) -> Frame:
    return frame._replace(html=frame.html | {"status": status_text.format_error_status(message)})
