"""The colours, markers and label formatting that all plots share."""

from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.rcsetup import cycler

#: Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
#: The Matplotlib marker of each class, in the order of `COLOURS`.
MARKERS = "ox^s+Dv*"
TRUETYPE = 42  # PostScript's number for that font type
MAX_PRINT_HEIGHT_INCHES = 3.0


def style(column_width: float | None = None) -> AbstractContextManager[None]:
    """Apply jaxnn's Matplotlib style, whose palette is safe for colour-blind readers.

    PDF and PostScript files embed their fonts as TrueType, since publishers reject Type 3 fonts.

    Args:
        column_width: for print, the width of a figure in inches. The text is then 8 points, with
            lines to match, so include the file at its natural size.

    Returns:
        A context manager. Create and save the figure inside it.

    Examples:
        >>> with style():
        ...     mpl.rcParams["axes.prop_cycle"].by_key()["color"][0]
        '#0072B2'
        >>> from matplotlib.figure import Figure
        >>> with style(column_width=3.25):
        ...     float(Figure().get_figwidth())
        3.25
    """
    options: dict[Any, object] = {
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": "medium",
        "figure.constrained_layout.use": True,
        "font.size": 11,
        "legend.fontsize": "small",
        "legend.edgecolor": "none",
        "pdf.fonttype": TRUETYPE,
        "ps.fonttype": TRUETYPE,
        "savefig.dpi": 150,
    }
    if column_width is not None:
        if not column_width > 0:
            raise ValueError(f"column_width must be positive, in inches; got {column_width}.")
        options |= {
            "axes.linewidth": 0.6,
            "figure.figsize": (column_width, min(0.75 * column_width, MAX_PRINT_HEIGHT_INCHES)),
            "font.size": 8,
            "lines.linewidth": 1.1,
            "lines.markersize": 4,
            "savefig.bbox": "standard",  # "tight" would change the width
            "savefig.dpi": 300,
        }
    return mpl.rc_context(options)


def set_axis_labels(ax: Axes, x_label: str, y_label: str) -> None:
    ax.set(xlabel=escape_label(x_label), ylabel=escape_label(y_label))


def escape_label(label: object) -> str:
    """Format `label` literally: Matplotlib parses $…$ as math, and hides a label like _this."""
    text = f"{label:.3g}" if isinstance(label, float) else str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
