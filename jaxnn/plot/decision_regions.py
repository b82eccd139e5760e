"""Plot datasets with two inputs, and a model's decision regions and boundaries."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from numpy.typing import ArrayLike

from jaxnn.compiler import unwrap_prng_key
from jaxnn.data.batch import Data
from jaxnn.io.pytrees import wrap_static_fields
from jaxnn.models.params import Params
from jaxnn.models.protocol import ModelProtocol
from jaxnn.plot.theme import COLOURS, MARKERS, escape_label, set_axis_labels

DEFAULT_INPUT_NAMES = ("input 1", "input 2")
MAX_BOUNDARIES = 200
REGION_RESOLUTION = 200  # grid points along each axis
BOUNDARY_RESOLUTION = 80


def points(
    ax: Axes,
    data: Data,
    classes: Sequence[str] | None = None,
    inputs: Sequence[str] = DEFAULT_INPUT_NAMES,
) -> None:
    """Draw a scatter plot of a dataset with two inputs.

    The markers are ○ for +1 and × for −1, or one for each class index.

    Args:
        ax: the Axes to draw on.
        data: rows with two inputs, and labels that are ±1, class indices or one-hot. Rows of weight
            0 are omitted.
        classes: names for a legend: of +1 and then −1, or of the class indices in order.
        inputs: the labels of the x axis and the y axis.

    Raises:
        ValueError: if `data.x` does not have two columns.

    Examples:
        >>> import jaxnn
        >>> from matplotlib.figure import Figure
        >>> ax = Figure().subplots()
        >>> points(ax, Data(np.eye(2), np.array([1, -1])), classes=["pass", "fail"])
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['pass', 'fail']
    """
    x, y = _get_2d_inputs(data), np.asarray(data.y)
    y = y.argmax(axis=1) if y.ndim == 2 and y.shape[1] > 1 else y.ravel()
    class_labels = [1, -1] if set(np.unique(y)) <= {1, -1} else range(int(y.max()) + 1)
    is_visible = True if data.weight is None else np.asarray(data.weight) > 0
    marker_size = 12 if len(x) <= 20 else 5
    for index, class_label in enumerate(class_labels):
        ax.plot(
            *x[is_visible & (y == class_label)].T,
            ls="",
            mfc="none",
            label=escape_label(classes[index] if classes else class_label),
            marker=MARKERS[index % len(MARKERS)],
            color=COLOURS[index % len(COLOURS)],
            ms=marker_size,
        )
    set_axis_labels(ax, *inputs)
    if classes:
        ax.legend(framealpha=0.9, edgecolor="0.5", markerscale=5 / marker_size)


def regions(
    ax: Axes, net: ModelProtocol, params: Params, data: Data, **labels: Sequence[str]
) -> None:
    """Draw each class's decision region, shaded by confidence, under the `points` of the data.

    Confidence is `|tanh(score)|` for one output. For k outputs it is (k · p − 1) / (k − 1), where p
    is the largest softmax probability.

    Args:
        ax: the Axes to draw on.
        net: a `Network` or any `Model` with two inputs.
        params: the parameters of one run.
        data: the rows to draw, which also set the axis limits.
        **labels: `classes` and `inputs`, as for `points`.

    Examples:
        >>> import jaxnn
        >>> from matplotlib.figure import Figure
        >>> ax, data = Figure().subplots(), Data(np.eye(2), np.array([1, -1]))
        >>> regions(ax, jaxnn.Network((2, 1)), (np.array([[1.0, -1.0, 0.0]]),), data)
        >>> len(ax.images), len(ax.collections)  # the regions, and one boundary
        (1, 1)
    """
    xs, ys = make_axis_grids(compute_axis_limits(_get_2d_inputs(data)), REGION_RESOLUTION)
    draw_regions(ax, xs, ys, create_grid_scorer(net, xs, ys)(params))
    points(ax, data, **labels)


def boundaries(
    ax: Axes, net: ModelProtocol, params: Params, data: Data, **labels: Sequence[str]
) -> None:
    """Draw the decision boundary of one run, or those of many, with the `points` of the data.

    Args:
        ax: the Axes to draw on.
        net: a `Network` or any `Model` with two inputs.
        params: the parameters of one run, or of many with leading axes, as a sweep returns them.
            At most the first 200 runs are drawn.
        data: the rows to draw, which also set the axis limits.
        **labels: `classes` and `inputs`, as for `points`.

    Raises:
        ValueError: if the shapes of `params` do not match the model.

    Examples:
        >>> import jaxnn
        >>> from matplotlib.figure import Figure
        >>> ax, data = Figure().subplots(), Data(np.eye(2), np.array([1, -1]))
        >>> two_runs = (np.array([[[1.0, -1.0, 0.0]], [[1.0, 0.0, -0.5]]]),)
        >>> boundaries(ax, jaxnn.Network((2, 1)), two_runs, data)
        >>> len(ax.collections)
        2
    """
    runs = jax.tree.map(lambda leaf: leaf[:MAX_BOUNDARIES], flatten_batch_axes(net, params))
    xs, ys = make_axis_grids(compute_axis_limits(_get_2d_inputs(data)), BOUNDARY_RESOLUTION)
    scores_by_run = np.asarray(jax.vmap(create_grid_scorer(net, xs, ys))(runs))
    alpha = min(1, 1.5 / np.sqrt(len(scores_by_run)))
    for scores in scores_by_run:
        _draw_boundaries(ax, xs, ys, scores, width=0.8, alpha=alpha)
    points(ax, data, **labels)


def flatten_batch_axes(net: ModelProtocol, params: Params) -> Params:
    """Reshape the leading axes of `params`, if any, to one, in the model's own pytree structure."""

    def init_arrays() -> Params:
        arrays = net.export_arrays(net.partition_params(net.init(jax.random.key(0))))
        return jax.tree.map(unwrap_prng_key, arrays)  # as a sweep returns keys

    leaf_types, treedef = jax.tree.flatten(jax.eval_shape(init_arrays))
    arrays = map(unwrap_prng_key, jax.tree.leaves(wrap_static_fields(params)))
    leaves = [a if isinstance(a, jax.Array) else np.asarray(a) for a in arrays]
    shapes, expected_shapes = [leaf.shape for leaf in leaves], [leaf.shape for leaf in leaf_types]
    batch_shape = shapes[0][: len(shapes[0]) - len(expected_shapes[0])] if shapes else ()
    if shapes != [batch_shape + shape for shape in expected_shapes]:
        raise ValueError(
            f"params has the shapes {shapes}; expected the model's shapes {expected_shapes}, all "
            "with the same leading axes."
        )
    flattened = [leaf.reshape(-1, *leaf.shape[len(batch_shape) :]) for leaf in leaves]
    return jax.tree.unflatten(treedef, flattened)


def compute_axis_limits(x: ArrayLike) -> np.ndarray:
    """The lower and the upper axis limit for each column of `x`, with a margin."""
    finite = np.ma.masked_invalid(np.asarray(x, float))  # a row of weight 0 may be NaN or infinite
    low, high = np.asarray(finite.min(axis=0)), np.asarray(finite.max(axis=0))
    margin = 0.12 * np.where(high > low, high - low, 1)
    return np.array([low - margin, high + margin])


def make_axis_grids(limits: np.ndarray, count: int) -> np.ndarray:
    """For each column of `limits`, a row of `count` evenly spaced values."""
    return np.linspace(limits[0], limits[1], count).T


def create_grid_scorer(
    net: ModelProtocol, xs: np.ndarray, ys: np.ndarray
) -> Callable[[Params], jax.Array]:
    """A function from parameters to the scores on the grid, with axes (y, x, output)."""
    rows = np.dstack(np.meshgrid(xs, ys)).reshape(-1, 2)
    compute_scores = jax.jit(lambda params, x: net.scores(params, x).reshape(len(ys), len(xs), -1))
    return lambda params: compute_scores(net.convert_params(params), rows)


def draw_regions(ax: Axes, xs: np.ndarray, ys: np.ndarray, scores: ArrayLike) -> list[Artist]:
    """Draw the decision regions and boundaries of `scores`, and return the artists."""
    pixels = compute_region_colours(scores) * [1, 1, 1, 0.35]
    image = ax.imshow(pixels, origin="lower", aspect="auto", extent=(xs[0], xs[-1], ys[0], ys[-1]))
    return [image, *_draw_boundaries(ax, xs, ys, scores, width=1)]


def compute_region_colours(scores: ArrayLike) -> np.ndarray:
    """RGBA pixels: the colour of the predicted class, with the confidence as alpha."""
    scores = _expand_binary_scores(scores)
    predicted, class_count = scores.argmax(axis=-1), scores.shape[-1]
    shifted = scores - scores.max(axis=-1, keepdims=True)
    max_probability = 1 / np.exp(shifted).sum(axis=-1, keepdims=True)
    confidence = (class_count * max_probability - 1) / (class_count - 1)
    rgb = np.array([to_rgb(colour) for colour in COLOURS])[predicted % len(COLOURS)]
    return np.concatenate([rgb, np.nan_to_num(confidence).clip(0, 1)], axis=-1)


def compute_class_margins(scores: ArrayLike) -> list[np.ndarray]:
    """For each class but the last, its score minus the largest other. It is 0 on a boundary."""
    scores = _expand_binary_scores(scores)
    classes = range(scores.shape[-1] - 1)
    return [scores[..., k] - np.delete(scores, k, axis=-1).max(axis=-1) for k in classes]


def _expand_binary_scores(scores: ArrayLike) -> np.ndarray:
    """Convert a single score s to the scores (s, −s) of the classes +1 and −1."""
    scores = np.asarray(scores, float)
    return np.concatenate([scores, -scores], axis=-1) if scores.shape[-1] == 1 else scores


def _draw_boundaries(
    ax: Axes,
    xs: np.ndarray,
    ys: np.ndarray,
    scores: ArrayLike,
    width: float,
    alpha: float | None = None,
) -> list[Artist]:
    return [
        ax.contour(xs, ys, margin, [0], colors="black", linewidths=width, alpha=alpha)
        for margin in compute_class_margins(scores)
        if (margin < 0).any() and (margin > 0).any()
    ]


def _get_2d_inputs(data: Data) -> np.ndarray:
    x = np.asarray(data.x)
    if x.ndim != 2 or x.shape[1] != 2:
        raise ValueError(f"This plot needs two inputs, but data.x has shape {x.shape}.")
    return x
