"""The Bokeh figures of the input plane, the network diagram and the loss curves."""

from bokeh.models import (
    Axis,
    ColumnDataSource,
    CustomJSTickFormatter,
    FixedTicker,
    HoverTool,
    LinearAxis,
    LinearInterpolator,
    NoOverlap,
    PlainText,
    Range1d,
    Text,
)
from bokeh.plotting import figure
from bokeh.transform import linear_cmap, transform

from jaxnn.play.session.points import Points
from jaxnn.play.ui.columns import Sources
from jaxnn.play.ui.formatting import shorten_label
from jaxnn.play.ui.frames import Frame
from jaxnn.play.ui.loss_curves import CURVE_COLOURS, LossChart, scale_epochs
from jaxnn.play.ui.status_text import OUTCOME_COLOURS
from jaxnn.plot.theme import COLOURS

BLUE, ORANGE = COLOURS[:2]
FOREGROUND = "#1a1a1a"
EPOCH_TICK_LABELS = {
    float(scale_epochs(epoch)): f"{epoch:,}" for epoch in (0, *(10**power for power in range(8)))
}
# Writes 2020 and 50,000. Bokeh's default would write 5.000e+4.
TICK_FORMATTER_CODE = """
const size = Math.abs(tick), isExtreme = size >= 1e12 || (size > 0 && size < 1e-9)
const notation = isExtreme ? "scientific" : "standard"
const options = {notation, maximumSignificantDigits: 12, useGrouping: "min2"}
const isZero = size < 1e-6 * Math.abs(ticks[1] - ticks[0])
return (isZero ? 0 : tick).toLocaleString("en", isZero ? {} : options).replaceAll("-", "−")"""


class Charts:
    """The three figures, and the data sources that each frame fills."""

    def __init__(self) -> None:
        self._sources: dict[str, ColumnDataSource] = {}
        self._sent_sources: Sources = {}
        self._em_to_pixels = LinearInterpolator(x=[0, 3], y=[0, 39])
        self.plane = self._build_plane_figure()
        self.network = self._build_network_figure()
        self.curves = self._build_curves_figure()

    def show_frame(self, frame: Frame) -> None:
        """Update the figures. Only the sources and the labels that changed are sent."""
        for name, source in self._sources.items():
            if (columns := frame.sources.get(name)) is not self._sent_sources.get(name):
                source.data = columns or {column: [] for column in source.data}
        self._sent_sources = frame.sources
        if frame.points:
            self._update_plane_axes(frame.points)
        if frame.loss_chart:
            self._update_curve_axes(frame.loss_chart)

    def set_font_size(self, pixels: float) -> None:
        """Scale labels and markers to the page's font size, which a canvas does not inherit."""
        self._em_to_pixels.y = [0, 3 * pixels]
        size = f"{0.95 * pixels:.0f}px"
        for chart in self.plane, self.network, self.curves:
            chart.axis.axis_label_text_font_size = chart.axis.major_label_text_font_size = size
            for text in chart.select(Text):
                text.text_font_size = size

    def _update_plane_axes(self, points: Points) -> None:
        table, plane = points.table, self.plane
        numeric_axis, class_axis = plane.yaxis
        has_class_axis = table.input_count == 1 and bool(table.classes)
        numeric_axis.visible, class_axis.visible = not has_class_axis, has_class_axis
        if has_class_axis:
            class_names = map(shorten_label, table.classes)
            _set_tick_labels(class_axis, dict(zip(table.labels, class_names, strict=True)))
        ranges = plane.x_range, plane.y_range
        axes = plane.xaxis[0], class_axis if has_class_axis else numeric_axis
        for axis_range, axis, (start, end), column in zip(
            ranges, axes, points.limits.T, table.columns[:2], strict=True
        ):
            axis_range.update(start=start, end=end)
            _set_axis_label(axis, column)

    def _update_curve_axes(self, chart: LossChart) -> None:
        curves, ticks = self.curves, chart.tick_labels
        _set_axis_label(curves.yaxis[0], chart.label)
        _set_tick_labels(curves.yaxis[0], ticks)
        curves.y_range.update(start=min(ticks) - 0.05, end=max(ticks) + 0.05)
        last_x = max(1, float(scale_epochs(chart.max_epoch)))
        curves.x_range.end = min((x for x in EPOCH_TICK_LABELS if x > last_x), default=7.1)

    def _register_source(self, name: str, column_names: str) -> dict[str, object]:
        """Create the empty source `name`, and return the glyph arguments that refer to it."""
        source = ColumnDataSource({column: [] for column in column_names.split()}, name=name)
        return {"source": self._sources.setdefault(name, source)}

    def _build_plane_figure(self) -> figure:
        plane, register_source = _create_figure("plane"), self._register_source
        plane.axis.formatter = CustomJSTickFormatter(code=TICK_FORMATTER_CODE)
        class_axis = LinearAxis(visible=False, axis_label_text_font_style="normal")
        plane.add_layout(class_axis, "left")
        regions = register_source("regions", "image x y dw dh")
        plane.image_rgba("image", "x", "y", "dw", "dh", **regions)
        for outcome in "failing", "learning", "stuck", "solved":
            plane.line(
                color=OUTCOME_COLOURS[outcome], alpha=0.45, **register_source(outcome, "x y")
            )
        size = transform("size", self._em_to_pixels)
        train, test = (
            register_source(name, "x y colour marker size") for name in ("train", "test")
        )
        marker = {"marker": "marker", "size": size}
        plane.scatter(line_color="colour", fill_color=None, alpha=0.35, **marker, **test)
        plane.scatter(fill_color="colour", line_color="white", **marker, **train)
        old_boundary = register_source("old_boundary", "x y")
        plane.line(color=FOREGROUND, width=2, line_dash="dashed", **old_boundary)
        plane.line(color=FOREGROUND, width=3, **register_source("boundary", "x y"))
        ring = {"marker": "circle", "fill_color": None, "line_color": FOREGROUND, "line_width": 3}
        plane.scatter(size=size, **ring, **register_source("mistake", "x y size"))
        return plane

    def _build_network_figure(self) -> figure:
        network = _create_figure("network")
        network.axis.visible, network.outline_line_color, network.min_border = False, None, 0
        colour_map = linear_cmap("weight", [ORANGE, BLUE], -1, 1)
        weights = self._register_source("weights", "x0 y0 x1 y1 weight width")
        segments = network.segment(line_width="width", color=colour_map, alpha=0.8, **weights)
        network.add_tools(
            HoverTool(renderers=[segments], tooltips="@weight{0.000}", line_policy="interp")
        )
        heat_maps = self._register_source("heat_maps", "image x y dw dh")
        outline = {"fill_color": "white", "line_color": FOREGROUND, "line_width": 2}
        network.rect("x", "y", "dw", "dh", **outline, **heat_maps)
        network.image_rgba("image", "x", "y", "dw", "dh", anchor="center", **heat_maps)
        text_style = {"anchor": "center", "background_fill_color": "white", "padding": 3}
        input_labels = self._register_source("input_labels", "x y text")
        network.text(border_line_color="#999", border_radius=8, **text_style, **input_labels)
        network.text(**text_style, **self._register_source("weight_labels", "x y text"))
        return network

    def _build_curves_figure(self) -> figure:
        curves = _create_figure("curves")
        colours, register_source = CURVE_COLOURS, self._register_source
        for name, colour in ("previous_band", colours["previous"]), ("band", colours["band"]):
            band = register_source(name, "x value low high")
            curves.varea("x", "low", "high", color=colour, alpha=0.25, **band)
            curves.line("x", "value", color=colour, width=2, **band)
        previous_run = register_source("previous_run", "x train")
        curves.line("x", "train", color=colours["previous"], width=2, **previous_run)
        run = register_source("run", "x train test")
        for column in "test", "train":
            curves.line("x", column, color=colours[column], width=2, **run)
        latest_loss = register_source("latest_loss", "x train test")
        curves.scatter("x", "train", color=colours["train"], **latest_loss)
        _set_axis_label(curves.xaxis[0], "epoch")
        _set_tick_labels(curves.xaxis[0], EPOCH_TICK_LABELS)
        return curves


def _create_figure(name: str) -> figure:
    ranges = {"x_range": Range1d(0, 1), "y_range": Range1d(0, 1)}
    chart = figure(name=name, sizing_mode="stretch_both", tools="", toolbar_location=None, **ranges)
    chart.grid.visible, chart.axis.major_label_policy = False, NoOverlap()
    chart.axis.axis_label_text_font_style, chart.axis.minor_tick_line_color = "normal", None
    return chart


def _set_axis_label(axis: Axis, text: str) -> None:
    """The label is `PlainText`, since Bokeh would typeset `$$…$$` in a string as mathematics."""
    if getattr(axis.axis_label, "text", None) != text:
        axis.axis_label = PlainText(text)


def _set_tick_labels(axis: Axis, labels: dict[float, str]) -> None:
    if {tick: label.text for tick, label in axis.major_label_overrides.items()} != labels:
        overrides = {tick: PlainText(text) for tick, text in labels.items()}
        axis.update(ticker=FixedTicker(ticks=list(labels)), major_label_overrides=overrides)
