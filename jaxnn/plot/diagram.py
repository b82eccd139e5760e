"""Draw a network as a graph of units and weighted edges."""

from collections.abc import Sequence
from itertools import pairwise

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jaxnn.models.params import Params
from jaxnn.plot.theme import COLOURS, escape_label


def weights(ax: Axes, params: Params, inputs: Sequence[str] | None = None) -> None:
    """Draw a diagram of a `Network`. An edge's width shows `|weight|`; negative ones are dashed.

    Args:
        ax: the Axes to draw on.
        params: the parameters of one run: a tuple of `(out, in + 1)` matrices `[W|b]`.
        inputs: the names of the input units.

    Raises:
        ValueError: if `params` is not such a tuple.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> ax = Figure().subplots()
        >>> weights(ax, (np.array([[1.0, -2.0, 0.5]]),))
        >>> [len(edges.get_segments()) for edges in ax.collections]  # positive, negative
        [2, 1]
    """
    matrices = _convert_to_matrices(params)
    unit_counts = [matrix.shape[1] for matrix in matrices] + [len(matrices[-1])]
    y_by_layer = [(unit_count - 1) / 2 - np.arange(unit_count) for unit_count in unit_counts]
    max_weight = max(np.abs(np.nan_to_num(matrix)).max() for matrix in matrices) or 1.0
    for layer, matrix in enumerate(matrices):
        for mask, colour, line_style in (
            (matrix > 0, COLOURS[0], "-"),
            (matrix < 0, COLOURS[1], "--"),
        ):
            target, source = np.nonzero(mask)
            line_ys = np.column_stack([y_by_layer[layer][source], y_by_layer[layer + 1][target]])
            lines = np.dstack([np.broadcast_to([layer, layer + 1], line_ys.shape), line_ys])
            widths = 0.2 + 3 * np.abs(matrix[mask]) / max_weight
            ax.add_collection(LineCollection(list(lines), lw=widths, color=colour, ls=line_style))
    for layer, y in enumerate(y_by_layer):
        marker_size = min(16, 150 / max(unit_counts))
        ax.plot([layer] * len(y), y, "o", ms=marker_size, mfc="white", mec="black")
        if layer < len(matrices):
            ax.annotate("bias", (layer, y[-1]), (0, -20), textcoords="offset points", ha="center")
    for name, y in zip(inputs or (), y_by_layer[0], strict=False):
        ax.annotate(escape_label(name), (0, y), (-14, -4), textcoords="offset points", ha="right")
    ax.set_xticks(range(len(unit_counts)), ["input", *map(str, range(1, len(matrices))), "output"])
    ax.set(yticks=[], xlabel=f"layer (the widest line is {max_weight:.3g})")
    ax.spines[:].set_visible(False)
    ax.margins(0.15)


def _convert_to_matrices(params: Params) -> list[np.ndarray]:
    if isinstance(params, tuple | list) and params and all(map(_is_matrix, params)):
        matrices = [np.asarray(matrix, float) for matrix in params]
        if all(len(a) + 1 == b.shape[1] for a, b in pairwise(matrices)):
            return matrices
    raise ValueError(
        "plot.weights needs one run of a Network: a tuple of (out, in + 1) matrices [W|b]. "
        f"Got a {type(params).__name__} of {[np.shape(a) for a in jax.tree.leaves(params)]}. "
        "Select one seed, or arrange another model's layers as such matrices."
    )


def _is_matrix(layer: object) -> bool:
    return getattr(layer, "ndim", None) == 2 or (isinstance(layer, list) and np.ndim(layer) == 2)
