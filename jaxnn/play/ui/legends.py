"""The HTML of the legends below the input plane and above the loss chart."""

from html import escape

from jaxnn.play.session.points import Points
from jaxnn.play.session.training_record import Setup, TrainingRecord
from jaxnn.play.ui.formatting import format_count
from jaxnn.play.ui.input_plane import MARKER_GLYPHS
from jaxnn.play.ui.loss_curves import CURVE_COLOURS
from jaxnn.plot.theme import COLOURS

SETTING_FORMATS = {
    "rows": "{} points",
    "inputs": "inputs {}",
    "activation": "{}",
    "bias": "bias input {}",
    "rule": "{}",
    **{f"width{layer}": f"layer {layer} of width {{}}" for layer in (1, 2, 3)},
}


def format_plane_legend(points: Points | None) -> str:
    if points is None:
        return ""
    table = points.table
    test_note = "Faint points are for testing. " if len(table.test) else ""
    can_add = table.classes or table.input_count == 1
    add_note = ", or elsewhere to add one" if can_add else ""
    ending = ":" if table.classes else "."  # the class buttons follow the colon
    return f"{test_note}Click a point to remove it{add_note}{ending}"


def format_class_buttons(points: Points | None) -> str:
    """Return a radio button for each class. The first is checked."""
    classes = points.table.classes if points else ()
    return "".join(
        f'<label class="button"><input type="radio" name="class" value="{index}"'
        f'{"" if index else " checked"}><span aria-hidden="true" style="color:{colour}">{glyph} '
        f"</span>{escape(name)}</label>"
        for index, (name, glyph, colour) in enumerate(
            zip(classes, MARKER_GLYPHS.values(), COLOURS, strict=False)
        )
    )


def format_curve_legend(
    record: TrainingRecord, previous: TrainingRecord | None, is_single_run: bool
) -> str:
    """Name each curve, and the settings in which `previous` differs."""
    labels = {"train": "training"} if is_single_run else {"band": "median and middle 80% of runs"}
    if is_single_run and len(record.setup.points.table.test):
        labels["test"] = "test"
    if previous:
        labels["previous"] = f"before: {escape(_name_differences(previous.setup, record.setup))}"
    return " ".join(
        f'<span><i style="background:{CURVE_COLOURS[name]}"></i>{label}</span>'
        for name, label in labels.items()
    )


def _name_differences(previous: Setup, current: Setup) -> str:
    return ", ".join(
        _name_setting(previous, name)
        for name, value in previous.settings.items()
        if current.settings.get(name) != value
    )


def _name_setting(setup: Setup, name: str) -> str:
    value = setup.settings[name]
    if name in ("added", "removed"):
        return f"{format_count(len(value), 'point')} {name}"
    if name == "layers":
        return format_count(value, "hidden layer")
    label = setup.rule_entry.rate_label.lower() if name == "rate" else name
    return SETTING_FORMATS.get(name, f"{label} {{}}").format(value)
