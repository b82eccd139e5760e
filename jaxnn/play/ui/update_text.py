"""The HTML that explains one update of a perceptron."""

from html import escape

import numpy as np

from jaxnn.play.session.points import Points
from jaxnn.play.session.run_batch import PerceptronUpdate
from jaxnn.play.session.training_record import TrainingRecord
from jaxnn.play.ui.formatting import MAX_LABEL_LENGTH, format_number, shorten_label
from jaxnn.play.ui.input_plane import MARKER_GLYPHS

DIRECTIONS = (  # anticlockwise from the positive x axis
    *("to the right", "to the upper right", "above it", "to the upper left"),
    *("to the left", "to the lower left", "below it", "to the lower right"),
)


def format_update_status(record: TrainingRecord, update: PerceptronUpdate) -> str:
    """Describe the mistake, the boundary before and after it, and the sum that corrects it."""
    settings, points = record.setup.settings, record.setup.points
    row = points.table.train[update.row_index]
    class_index = points.table.labels.index(row[-1])
    inputs = _compute_inputs(points, row[None], settings["bias"])[0]
    old_location, new_location = (
        locate_boundary(points, weights, settings["bias"])
        for weights in (update.old_weights, update.new_weights)
    )
    boundaries = f"The old boundary is {old_location or 'dashed'}."
    if new_location:
        boundaries += f" The new one is {new_location}."
    scaling_note = ", standardized" if settings["inputs"] == "standardized" else ""
    wrapper_note = ""
    if not np.array_equal(update.new_weights, update.result_params[0]):
        wrapper_note = " The colours and the diagram show the weights that the rule keeps."
    return (
        f"<b>Update {update.number:,}</b>, in epoch {record.epoch + 1:,}. "
        f"{_describe_mistake(points, update, class_index, inputs)} {boundaries}"
        f"{_format_table(points, update, class_index, inputs, settings['rate'])}"
        f"<small>x is the point{scaling_note}, and c the bias input.{wrapper_note}</small>"
    )


def locate_boundary(points: Points, weights: np.ndarray, bias: float) -> str:
    """Return "" if the boundary of `weights` crosses the plane, and otherwise where it lies."""
    (left, bottom), (right, top) = points.limits
    corners = np.array([[left, bottom], [right, bottom], [left, top], [right, top]])
    scores = _compute_inputs(points, corners, bias) @ weights.T
    scores = np.hstack([scores, -scores]) if scores.shape[1] == 1 else scores
    winner, *other_winners = set(scores.argmax(axis=1))
    if other_winners:  # each class's region is convex, so the corners decide
        return ""
    margins = scores[:, [winner]] - np.delete(scores, winner, axis=1)
    gradients = margins[1:3] - margins[0]  # per width and height of the plane
    with np.errstate(divide="ignore", invalid="ignore"):
        distances = np.nan_to_num(margins.mean(axis=0) / np.hypot(*gradients), nan=np.inf)
    dx, dy = -gradients[:, distances.argmin()]
    if dx == dy == 0:
        return "nowhere, as every point gets the same score"
    octant = round(np.arctan2(dy, dx) / (np.pi / 4))
    return f"off the plane, {DIRECTIONS[octant]}"


def _compute_inputs(points: Points, rows: np.ndarray, bias: float) -> np.ndarray:
    """Return [x; c] for each of `rows`."""
    columns = slice(points.table.input_count)
    x = (rows[:, columns] - points.centre[columns]) / points.scale[columns]
    return np.column_stack([x, np.full(len(x), bias)])


def _describe_mistake(
    points: Points, update: PerceptronUpdate, class_index: int, inputs: np.ndarray
) -> str:
    table, scores = points.table, update.old_weights @ inputs
    text = f"The ringed point is “{escape(table.classes[class_index])}”, "
    if table.output_count == 1:
        sign = "positive" if table.labels[class_index] > 0 else "negative"
        return f"{text}which needs a {sign} score, but w·[x; c] was {format_number(scores[0])}."
    rival = np.where(np.arange(len(scores)) == class_index, -np.inf, scores).argmax()
    return (
        f"{text}which scored {format_number(scores[class_index])} against "
        f"{format_number(scores[rival])} for “{escape(table.classes[rival])}”."
    )


def _format_table(
    points: Points, update: PerceptronUpdate, class_index: int, inputs: np.ndarray, rate: float
) -> str:
    """Tabulate the sum w + rate·t·[x; c], for each output whose weights `update` changed."""
    table, rate_factor = points.table, "" if rate == 1 else f"{rate:g}·"
    decimals = _count_decimals(rate * abs(inputs).max())
    headings = (escape(shorten_label(name)) for name in (*table.columns[:-1], "bias input"))
    html = f"<thead><tr><th>weight of{''.join(f'<th>{name}' for name in headings)}</thead><tbody>"
    for output in np.flatnonzero((update.old_weights != update.new_weights).any(axis=1)):
        if table.output_count == 1:
            target, class_suffix = table.labels[class_index], ""
        else:
            target = 1 if output == class_index else -1
            name, glyph = table.classes[output], list(MARKER_GLYPHS.values())[output]
            class_suffix = f" of {escape(name) if len(name) <= MAX_LABEL_LENGTH else glyph}"
        rows = {
            f"w{class_suffix}": update.old_weights[output],
            f"+ {rate_factor}t·[x; c], t = {'+' if target > 0 else '−'}1": rate * target * inputs,
            "= new w": update.new_weights[output],
        }
        for title, values in rows.items():
            cells = "".join(f"<td>{value:z,.{decimals}f}" for value in values)
            html += f"<tr><th>{title}{cells.replace('-', '−')}"
    return f"<table>{html}</table>"


def _count_decimals(step: float) -> int:
    """Return 3, or more for a `step` below 0.1, or fewer for one of 100 and above."""
    exponent = int(np.floor(np.log10(step)))
    return int(np.clip(3, 2 - exponent, max(4 - exponent, 0)))
