"""The data of the chart of the input plane: points, decision regions and boundaries."""

from dataclasses import replace
from typing import NamedTuple

import contourpy
import jax
import numpy as np

from jaxnn import Network
from jaxnn.models.params import Params
from jaxnn.play.session.points import Points
from jaxnn.play.session.run_batch import RunBatch
from jaxnn.play.ui.columns import Columns, Sources, encode_score_image
from jaxnn.play.ui.network_diagram import build_diagram_sources
from jaxnn.plot.decision_regions import (
    compute_class_margins,
    compute_region_colours,
    make_axis_grids,
)
from jaxnn.plot.theme import COLOURS

FINE_RESOLUTION = 144  # grid points per axis, for a single run
COARSE_RESOLUTION = 40  # for all runs
HEAT_MAP_STRIDE = 4  # subsamples the fine grid for the network diagram
MARKER_GLYPHS = {
    "circle": "●",
    "triangle": "▲",
    "square": "■",
    "diamond": "◆",
    "star": "★",
    "plus": "✚",
}


class Grid(NamedTuple):
    """The coordinates along each axis, and the network's inputs with shape (y, x, inputs)."""

    xs: np.ndarray
    ys: np.ndarray
    inputs: np.ndarray


def build_point_sources(points: Points) -> Sources:
    return {
        "train": _build_point_columns(points, points.table.train),
        "test": _build_point_columns(points, points.table.test),
    }


def build_run_sources(runs: RunBatch, seed: int) -> Sources:
    """Return the regions and the boundary of run `seed`, and its network diagram.

    One forward pass over the grid serves both charts.
    """
    points, update = runs.points, runs.update
    params = update.result_params if update else tuple(matrix[seed] for matrix in runs.params)
    grid = _build_grid(points, FINE_RESOLUTION)
    scores, activations = jax.device_get(_compute_layer_outputs(runs.net, params, grid.inputs))
    subsampled_scores = scores[::HEAT_MAP_STRIDE, ::HEAT_MAP_STRIDE]
    sources = build_diagram_sources(runs, params, activations, subsampled_scores)
    sources["boundary"] = _build_line_columns(points, grid, scores[None])
    if points.table.classes or points.table.input_count == 2:
        (x, y), (dw, dh) = points.limits[:1].T, np.ptp(points.limits, axis=0)[:, None]
        image = encode_score_image(scores, 0.4)
        sources["regions"] = {"image": [image], "x": x, "y": y, "dw": dw, "dh": dh}
    if update:
        for name, matrix in ("old_boundary", update.old_weights), ("boundary", update.new_weights):
            scores, _ = jax.device_get(_compute_layer_outputs(runs.net, (matrix,), grid.inputs))
            sources[name] = _build_line_columns(points, grid, scores[None])
        x, y = points.table.train[update.row_index, :2, None]
        sources["mistake"] = {"x": x, "y": y, "size": [2.5]}
    return sources


def build_batch_sources(runs: RunBatch) -> Sources:
    """Return the boundaries of all runs that have not diverged, with one source per outcome."""
    grid = _build_grid(runs.points, COARSE_RESOLUTION)
    scores = np.asarray(_compute_batched_scores(runs.net, runs.params, grid.inputs))
    outcomes = runs.record.outcomes
    return {
        outcome: _build_line_columns(runs.points, grid, scores[outcomes == outcome])
        for outcome in set(outcomes) - {"diverged"}
    }


def _build_point_columns(points: Points, rows: np.ndarray) -> Columns:
    table, markers = points.table, list(MARKER_GLYPHS)
    if table.classes:
        class_indices = [table.labels.index(label) for label in rows[:, -1]]
        colours = [COLOURS[index] for index in class_indices]
    else:
        class_indices = [0] * len(rows)
        has_target_axis = table.input_count == 1
        colours = ["#444"] * len(rows) if has_target_axis else _compute_target_colours(points, rows)
    return {
        "x": rows[:, 0],
        "y": rows[:, 1],
        "colour": colours,
        "marker": [markers[index] for index in class_indices],
        "size": [points.marker_size] * len(rows),
    }


def _compute_target_colours(points: Points, rows: np.ndarray) -> list[str]:
    """Return the region colour of each regression target, composited over white."""
    rgba = compute_region_colours((rows[:, -1:] - points.centre[-1]) / points.scale[-1])
    colours = 255 - (255 - 255 * rgba[:, :3]) * rgba[:, 3:]
    return ["#{:02x}{:02x}{:02x}".format(*rgb) for rgb in colours.astype(int)]


def _build_grid(points: Points, resolution: int) -> Grid:
    """With one input, the scores do not depend on y, so the grid has only two rows."""
    input_count = points.table.input_count
    xs, ys = make_axis_grids(points.limits, resolution if input_count == 2 else FINE_RESOLUTION)
    ys = ys if input_count == 2 else ys[[0, -1]]
    coordinates = np.dstack(np.meshgrid(xs, ys))[..., :input_count]
    inputs = (coordinates - points.centre[:input_count]) / points.scale[:input_count]
    return Grid(xs, ys, inputs.astype(np.float32))


@jax.jit
def _compute_layer_outputs(
    net: Network, params: Params, inputs: jax.Array
) -> tuple[jax.Array, list[jax.Array]]:
    """Return the scores on the grid, and each hidden layer's activations on the subsampled grid."""
    truncated_nets = [
        replace(
            net, sizes=net.sizes[: depth + 1], output=net.hidden, active=net.active[: depth - 1]
        )
        for depth in range(1, len(params))
    ]
    activations = [
        truncated_net(params[:depth], inputs[::HEAT_MAP_STRIDE, ::HEAT_MAP_STRIDE])
        for depth, truncated_net in enumerate(truncated_nets, 1)
    ]
    return net.scores(params, inputs), activations


_compute_batched_scores = jax.jit(jax.vmap(Network.scores, (None, 0, None)))


def _build_line_columns(points: Points, grid: Grid, scores: np.ndarray) -> Columns:
    """Return NaN-separated polylines for `scores` of shape (runs, y, x, outputs)."""
    if points.table.input_count == 1 and not points.table.classes:
        return _build_regression_curves(points, grid, scores)
    return _trace_boundaries(grid, scores)


def _build_regression_curves(points: Points, grid: Grid, scores: np.ndarray) -> Columns:
    predictions = scores[:, 0, :, 0].clip(-1e6, 1e6) * points.scale[-1] + points.centre[-1]
    x, y = (
        np.pad(coordinates, [(0, 0), (0, 1)], constant_values=np.nan)
        for coordinates in np.broadcast_arrays(grid.xs, predictions)
    )
    return {"x": x.ravel(), "y": y.ravel()}


def _trace_boundaries(grid: Grid, scores: np.ndarray) -> Columns:
    # Stack all margins along y, separated by a row of NaN, so that one call contours them all.
    margins = np.pad(
        np.concatenate(compute_class_margins(scores)),
        [(0, 0), (0, 1), (0, 0)],
        constant_values=np.nan,
    )
    x, y = np.meshgrid(grid.xs, np.tile(np.append(grid.ys, grid.ys[-1]), len(margins)))
    generator = contourpy.contour_generator(
        x, y, margins.reshape(x.shape), line_type="ChunkCombinedNan"
    )
    vertices = generator.lines(0)[0][0]
    x, y = np.empty((2, 0)) if vertices is None else np.ascontiguousarray(np.transpose(vertices))
    return {"x": x, "y": y}
