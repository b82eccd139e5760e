"""The HTML above the charts: the current stage of a lesson, or else advice on the settings."""

from html import escape

import numpy as np

from jaxnn.play.session.lessons import INTRODUCTION, LESSONS, Stage
from jaxnn.play.session.linear_separation import Separability
from jaxnn.play.session.state import Session
from jaxnn.play.session.training_record import Setup, TrainingRecord

DEFAULT_TEXT = "Play trains, and Step goes slowly. A change begins again from the same starts."
MIN_LARGE_BIAS = 10  # times the size of standardized inputs


def format_guidance(session: Session) -> str:
    title, record = session.lesson_title, session.runs.record if session.runs else None
    lesson = LESSONS[title] if title else INTRODUCTION
    if record and (stage := lesson.find_stage(session.menus, session.settings)):
        return _format_stage(stage, record, session.is_playing)
    paragraphs = []
    if title:
        paragraphs.append(f"The lesson “{title}” no longer applies. Press its button to return.")
    if session.upload and session.dataset is session.upload.dataset:
        paragraphs.append(escape(session.upload.summary))
    if record:
        paragraphs.append(_explain_inseparability(record.setup) or _explain_bias(record.setup))
    return " ".join(filter(None, paragraphs)) or DEFAULT_TEXT


def _format_stage(stage: Stage, record: TrainingRecord, is_playing: bool) -> str:
    if record.is_finished or record.epoch >= stage.epochs:
        action = stage.next_action
    else:
        action = f"let it play, up to epoch {stage.epochs}" if is_playing else stage.first_action
    return f"{stage.description} <b>Next: {action}.</b>"


def _explain_inseparability(setup: Setup) -> str:
    table = setup.points.table
    if len(table.classes) > 2:
        boundary = "set of straight boundaries"
    else:
        boundary = "line" if table.input_count == 2 else "threshold"
    if setup.separability == Separability.NEEDS_BIAS:
        centre = "the centre of the data" if setup.points.centre.any() else "the origin"
        return (
            f"<b>No {boundary} through {centre} separates these points</b>, and a bias input of 0 "
            "allows no other. Raise the bias input."
        )
    if setup.separability != Separability.INSEPARABLE:
        return ""
    if setup.settings["layers"]:
        remedy = "The identity activation keeps the network linear, so choose another."
    elif setup.rule_entry.is_perceptron:
        remedy = "Choose the rule SGD or Adam, and add a hidden layer."
    else:
        remedy = "Add a hidden layer."
    return f"<b>No {boundary} separates these points</b>, so no run can solve it. {remedy}"


def _explain_bias(setup: Setup) -> str:
    settings = setup.settings
    if settings["inputs"] != "standardized" or settings["bias"] < MIN_LARGE_BIAS:
        return ""
    input_size = np.abs(setup.points.centre[:-1]).max()
    if input_size >= MIN_LARGE_BIAS:
        remedy = "set Inputs to “as given”, and compare with a bias input of 1"
    else:
        remedy = "open the lesson “The bias input”"
    return (
        f"<b>The inputs are standardized</b> to a size of about 1, so a bias input of "
        f"{settings['bias']} dwarfs them. To see a large one help, {remedy}."
    )
