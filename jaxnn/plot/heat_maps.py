"""Heat maps over two settings of a sweep."""

import textwrap
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation
from numpy.typing import ArrayLike

from jaxnn.plot.theme import COLOURS, escape_label

MAX_ANNOTATED_CELLS = 10  # along an axis, up to which each cell gets a tick and its value
TICK_LABEL_WIDTH = 24  # characters in a line


def heat_map(
    ax: Axes,
    values: ArrayLike,
    grid: Mapping[str, Sequence[object]] | None = None,
    label: str | None = "value",
    diverged: ArrayLike | None = None,
    **mesh_options: Any,
) -> None:
    """Draw a heat map with one value for each cell of two settings (hyperparameters).

    A log-spaced setting gets a log axis. Positive values get a log colour scale if a quarter of
    them are under 1% of the largest, unless `norm`, `vmin` or `vmax` is given. With up to 10 cells
    along each axis, each cell is annotated with its value.

    Args:
        ax: the Axes to draw on.
        values: a two-dimensional array or DataArray.
        grid: the settings on the y axis and the x axis, in that order, as in `result.grid`. A
            DataArray needs none.
        label: the label of the colour bar. `None` omits the bar.
        diverged: a boolean for each cell. Flagged cells, and those that are not finite, get their
            own colour and a legend.
        **mesh_options: passed to `Axes.pcolormesh`, such as `cmap`, `norm`, `vmin` and `vmax`.

    Raises:
        ValueError: if the shape of `values` or `diverged` does not match `grid`.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> ax = Figure().subplots()
        >>> heat_map(ax, [[1, 2, 3]], {"width": [8], "rate": [0.01, 0.1, 1.0]})
        >>> ax.get_xlabel(), ax.get_xscale()
        ('rate', 'log')
    """
    grid = _get_data_array_grid(values) if grid is None else grid
    values = _convert_to_cell_array(values, grid).astype(float)
    is_diverged = ~np.isfinite(values)
    if diverged is not None:
        if (flags := _convert_to_cell_array(diverged, grid)).dtype != bool:
            raise ValueError(
                "diverged must be boolean, such as (status == Status.DIVERGED).any(axis=-1)."
            )
        is_diverged |= flags
    y_setting, x_setting = grid.items()
    edges = _configure_axis(ax, "x", *x_setting), _configure_axis(ax, "y", *y_setting)

    valid_values = values[~is_diverged]
    if _needs_log_norm(valid_values) and not {"vmin", "vmax"} & set(mesh_options):
        mesh_options = {"norm": "log", **mesh_options}
    mesh_options = {"cmap": "cividis", "rasterized": True, **mesh_options}
    mesh = ax.pcolormesh(*edges, np.ma.array(values, mask=is_diverged), **mesh_options)
    if is_diverged.any():
        _mark_diverged(ax, edges, is_diverged)
    if max(values.shape) <= MAX_ANNOTATED_CELLS:
        _annotate_cells(ax, mesh, values, is_diverged)
    if label is not None and valid_values.size:
        ax.figure.colorbar(mesh, ax=ax, label=escape_label(label))


def _get_data_array_grid(values: Any) -> dict[str, list[object]]:
    if not hasattr(values, "dims"):
        raise ValueError("grid is required unless values is a DataArray. Pass grid=result.grid.")
    return {name: values[name].values.tolist() for name in values.dims}


def _convert_to_cell_array(values: Any, grid: Mapping[str, Sequence[object]]) -> np.ndarray:
    if hasattr(values, "dims") and set(values.dims) == set(grid):
        values = values.transpose(*grid)
    values = np.asarray(values)
    if values.shape != (shape := tuple(map(len, grid.values()))) or len(shape) != 2:
        raise ValueError(
            f"heat_map needs one value for each cell of two settings, but grid has shape {shape} "
            f"and the array has shape {values.shape}. Average over the seeds, and select one "
            "value of each other setting."
        )
    return values


def _configure_axis(ax: Axes, axis_name: str, name: str, settings: Sequence[Any]) -> np.ndarray:
    """Configure the x or y axis for a setting, and return the edges of its cells."""
    labels = [a.item() if getattr(a, "shape", None) == () else a for a in settings]
    axis, scale = getattr(ax, f"{axis_name}axis"), _choose_scale(labels)
    positions = np.array(labels if scale else range(len(labels)), float)
    scaled = np.log(positions) if scale == "log" else positions
    padded = (
        np.pad(scaled, 1, "reflect", reflect_type="odd")
        if scale
        else np.r_[-1, scaled, len(scaled)]
    )
    edges = (padded[:-1] + padded[1:]) / 2
    edges = np.exp(edges) if scale == "log" else edges
    ax.set(**{f"{axis_name}scale": scale or "linear", f"{axis_name}label": escape_label(name)})
    if len(labels) <= MAX_ANNOTATED_CELLS or not scale:
        tick_slice = slice(None, None, -(-len(labels) // MAX_ANNOTATED_CELLS))
        texts = [
            textwrap.fill(escape_label(label), TICK_LABEL_WIDTH) for label in labels[tick_slice]
        ]
        axis.set_ticks(positions[tick_slice], texts)
        axis.set_ticks([], minor=True)
    elif scale == "linear" and all(isinstance(label, Integral) for label in labels):
        axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.set(**{f"{axis_name}lim": (edges[0], edges[-1])})
    return edges


def _choose_scale(labels: list[Any]) -> str | None:
    """The scale on which `labels` are spaced most evenly, or None for a categorical axis."""
    if len(labels) < 3 or not all(isinstance(label, Real) for label in labels):
        return None
    numbers = np.array(labels, float)
    with np.errstate(all="ignore"):
        linear, log = _compute_step_ratio(numbers), _compute_step_ratio(np.log(numbers))
    if len(labels) <= MAX_ANNOTATED_CELLS:  # 1, 2, 5, 10 and 1, 3, 10 count as log-spaced
        return "log" if log < min(linear, 1.4) else None
    # Log-spaced integers, such as widths, are uneven at the low end.
    return None if min(linear, log) > 30 else "log" if log < linear else "linear"


def _compute_step_ratio(numbers: np.ndarray) -> float:
    """The ratio of the largest step to the smallest, or infinity unless strictly monotonic."""
    steps = np.diff(numbers) * np.sign(numbers[-1] - numbers[0])
    return steps.max() / steps.min() if np.isfinite(steps).all() and steps.min() > 0 else np.inf


def _needs_log_norm(values: np.ndarray) -> bool:
    """Whether `values` are positive, and a quarter of them are below 1% of the maximum."""
    if not values.size or values.min() <= 0:
        return False
    return bool(100 * np.quantile(values, 0.25, method="lower") < values.max())


def _mark_diverged(ax: Axes, edges: tuple[np.ndarray, np.ndarray], is_diverged: np.ndarray) -> None:
    overlay = np.ma.array(np.zeros(is_diverged.shape), mask=~is_diverged)
    ax.pcolormesh(*edges, overlay, cmap=ListedColormap([COLOURS[1]]), rasterized=True)
    below_label = ax.transAxes + ScaledTranslation(0, -0.47, ax.figure.dpi_scale_trans)
    ax.legend(
        handles=[Patch(color=COLOURS[1], label="diverged")],
        loc="upper right",
        bbox_to_anchor=(1, 0),
        bbox_transform=below_label,
        borderaxespad=0,
        handlelength=1,
        frameon=False,
    )


def _annotate_cells(ax: Axes, mesh: QuadMesh, values: np.ndarray, is_diverged: np.ndarray) -> None:
    xs, ys = ax.get_xticks(), ax.get_yticks()
    for row, column in np.argwhere(~is_diverged):
        value = values[row, column]
        *rgb, alpha = np.ravel(mesh.to_rgba(np.array([value])))
        is_dark = alpha > 0.5 and np.dot(rgb, [0.3, 0.59, 0.11]) < 0.52
        text = f"{value:.0f}" if 10 <= abs(value) < 1e6 else f"{value:.2g}"
        colour = "white" if is_dark else "black"
        ax.text(xs[column], ys[row], text, ha="center", va="center", color=colour, size="small")
