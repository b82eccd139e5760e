"""The data of the network diagram, which is laid out in the unit square."""

from collections.abc import Sequence

import numpy as np

from jaxnn.play.session.run_batch import RunBatch
from jaxnn.play.ui.columns import Columns, Sources, encode_score_image
from jaxnn.play.ui.formatting import format_number, shorten_label


def build_diagram_sources(
    runs: RunBatch, params: Sequence[np.ndarray], activations: list[np.ndarray], scores: np.ndarray
) -> Sources:
    """Return a heat map for each unit, a line for each weight, and their labels.

    Args:
        runs: Provides the network and the input names.
        params: The `[W|b]` matrices of one run.
        activations: The outputs of each hidden layer on a grid, with shape (y, x, units).
        scores: The scores on the same grid.
    """
    unit_counts = list(map(int, runs.net.unit_counts))
    spacing = min(0.3, 0.98 / (max(unit_counts) + 1))
    layer_xs = np.linspace(0.16, 0.92, len(unit_counts))
    # A layer's last position is its bias input. The output layer is centred without it.
    top_offsets = [count / 2 for count in unit_counts[:-1]] + [(unit_counts[-1] - 1) / 2]
    unit_ys = [
        0.5 + spacing * (offset - np.arange(count + 1))
        for offset, count in zip(top_offsets, unit_counts, strict=True)
    ]
    heat_maps = [
        (encode_score_image(2 * values[..., [unit]], 0.85), layer_xs[layer], unit_ys[layer][unit])
        for layer, values in enumerate([*activations, scores / 2], 1)
        for unit in range(unit_counts[layer])
    ]
    images, xs, ys = map(list, zip(*heat_maps, strict=True))
    return {
        "heat_maps": {
            "image": images,
            "x": xs,
            "y": ys,
            "dw": [min(0.13, 0.6 * spacing)] * len(images),
            "dh": [0.85 * spacing] * len(images),
        },
        **_build_weight_sources(params, unit_counts, layer_xs, unit_ys),
        "input_labels": _build_input_labels(runs.points.table.columns[:-1], layer_xs, unit_ys),
    }


def _build_weight_sources(
    params: Sequence[np.ndarray],
    unit_counts: list[int],
    layer_xs: np.ndarray,
    unit_ys: list[np.ndarray],
) -> Sources:
    """Return a line for each active weight. Only a single neuron's weights are labelled."""
    edges = [
        (
            *(layer_xs[layer], unit_ys[layer][column]),
            *(layer_xs[layer + 1], unit_ys[layer + 1][row]),
            matrix[row, column if column < unit_counts[layer] else -1],
        )
        for layer, matrix in enumerate(params)
        for row, column in np.ndindex(unit_counts[layer + 1], unit_counts[layer] + 1)
    ]
    x0, y0, x1, y1, weights = np.nan_to_num(np.transpose(edges))
    widths = 0.3 + 5 * abs(weights) / max(2, *abs(weights))
    labelled = slice(None if len(weights) <= 3 and len(params) == 1 else 0)
    return {
        "weights": {"x0": x0, "y0": y0, "x1": x1, "y1": y1, "weight": weights, "width": widths},
        "weight_labels": {
            "x": (0.7 * x0 + 0.3 * x1)[labelled],
            "y": (0.7 * y0 + 0.3 * y1)[labelled],
            "text": list(map(format_number, weights[labelled])),
        },
    }


def _build_input_labels(
    input_names: Sequence[str], layer_xs: np.ndarray, unit_ys: list[np.ndarray]
) -> Columns:
    """Label the network's inputs, and the constant input of each hidden layer."""
    labels = [
        (layer_xs[0], y, shorten_label(name))
        for y, name in zip(unit_ys[0], [*input_names, "bias"], strict=True)
    ]
    labels += [(x, ys[-1], "1") for x, ys in zip(layer_xs[1:-1], unit_ys[1:-1], strict=True)]
    return dict(zip(("x", "y", "text"), map(list, zip(*labels, strict=True)), strict=True))
