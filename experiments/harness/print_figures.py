"""A study's figure for print: a PDF of a given width, and its lines as data."""

import io
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pypdf import PdfWriter

import jaxnn

POINTS_PER_INCH, RASTER_DPI = 72, 300
MAX_HEIGHT_INCHES = 9.0
LAYOUT_ITERATIONS = 2  # colour bars and insets move with their panel, so one leaves them clipped
MIN_PANEL_INCHES = 3.3  # before scaling. Below this, legends and titles overlap.
MIN_SCALE, MAX_SCALE = 0.55, 0.75  # the style's text of 11 points becomes 6 to 8.25


def save_pdf(figure: Figure, panels: np.ndarray, path: Path, width: float) -> None:
    """Save `figure` as a page `width` inches wide. This changes its size and its layout.

    `panels` holds its Axes by row and column. They wrap onto further rows if one row of them would
    make the text too small.
    """
    row_count, column_count = panels.shape
    aspect = figure.get_figheight() / row_count / (figure.get_figwidth() / column_count)
    divisors = [count for count in range(2, column_count + 1) if column_count % count == 0]
    column_count = max([1, *(n for n in divisors if n * MIN_PANEL_INCHES * MIN_SCALE <= width)])
    row_count = panels.size // column_count
    if (row_count, column_count) != panels.shape:
        _wrap_panels(figure, list(panels.flat), row_count, column_count)
    scale = min(width / (column_count * MIN_PANEL_INCHES), MAX_SCALE)
    height = min(aspect * row_count * width / column_count, MAX_HEIGHT_INCHES)
    figure.set_size_inches(width / scale, height / scale)
    for _ in range(LAYOUT_ITERATIONS):
        figure.draw_without_rendering()
    # Scaling the page, unlike resizing the figure, keeps text, lines and markers in proportion.
    figure.savefig(buffer := io.BytesIO(), format="pdf", dpi=RASTER_DPI * scale)
    writer = PdfWriter(clone_from=buffer)
    writer.pages[0].scale_to(width * POINTS_PER_INCH, height * POINTS_PER_INCH)
    writer.pages[0].compress_content_streams()
    writer.write(path)


def _wrap_panels(figure: Figure, panels: list[Axes], row_count: int, column_count: int) -> None:
    grid = figure.add_gridspec(row_count, column_count)
    for index, ax in enumerate(panels):
        ax.set_subplotspec(grid[index])
        # A shared axis has tick labels only in the panels that were outermost.
        if index % column_count == 0 and ax.get_shared_y_axes().joined(ax, panels[0]):
            ax.tick_params(labelleft=True)


def save_lines(figure: Figure, path: Path) -> None:
    """Write the points of every two-dimensional line to a CSV file, if there are any."""
    parts = []
    for panel_index, ax in enumerate(figure.axes):
        for line_index, line in enumerate(ax.lines if ax.name != "3d" else ()):
            if line.get_transform() is ax.transData:  # `axhline` is in other coordinates
                label = "" if str(line.get_label()).startswith("_") else str(line.get_label())
                x, y = np.transpose(line.get_xydata())
                parts.append(np.broadcast_arrays(panel_index, line_index, label, x, y))
    if parts:
        columns = map(np.concatenate, zip(*parts, strict=True))
        names = "panel", "line", "label", "x", "y"
        with open(path, "w", encoding="utf-8", newline="") as file:
            jaxnn.tables.write_csv(file, dict(zip(names, columns, strict=True)))
