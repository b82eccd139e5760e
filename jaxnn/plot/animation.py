"""Animate the recorded parameters of a fit."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from jaxnn.data.array_metadata import get_time_unit
from jaxnn.data.batch import Data
from jaxnn.io.pytrees import wrap_static_fields
from jaxnn.models.params import Params
from jaxnn.models.protocol import ModelProtocol
from jaxnn.plot import decision_regions
from jaxnn.plot.decision_regions import compute_axis_limits, make_axis_grids
from jaxnn.plot.theme import COLOURS, set_axis_labels
lazy from jaxnn.training.result import Fit

CURVE_RESOLUTION = 400

type FrameDrawer = Callable[[Params], Sequence[Artist]]


def animate(
    ax: Axes,
    net: ModelProtocol,
    fit: Fit,
    data: Data,
    frames: int = 100,
    fps: float = 10,
    on_frame: Callable[[int], object] | None = None,
    **labels: Sequence[str],
) -> FuncAnimation:
    """Animate training: the decision `regions` for two inputs, or the fitted curve for one.

    Args:
        ax: the Axes to draw on. Limits that were set on it are kept.
        net: a `Network` or any `Model`.
        fit: one run that was trained with `record="params"`, alone or in a dict.
        data: the rows to draw, with one or two inputs.
        frames: the maximum number of frames, at least 2. They are spread evenly over the history
            entries at which the parameters changed.
        fps: frames per second.
        on_frame: a callback that receives each frame's index in the history, to draw more.
        **labels: `classes` and `inputs`, as for `points`. With one input, `inputs` names x and y.

    Returns:
        A Matplotlib animation. Write it with `.save("fit.gif")`, or show it in a notebook with
        `.to_jshtml()`.

    Raises:
        ValueError: if `fit` holds several runs, or no history of its parameters.

    Examples:
        >>> import jaxnn
        >>> from matplotlib.figure import Figure
        >>> net, data = jaxnn.Network((2, 1)), Data(np.eye(2), np.array([1, -1]))
        >>> fit = jaxnn.fit(jax.random.key(0), net, jaxnn.hebb(), data, epochs=1, record="params")
        >>> ax = Figure(figsize=(2, 2)).subplots()
        >>> html = animate(ax, net, fit, data).to_jshtml()
        >>> ax.get_title()
        'epoch 1'
    """
    x = np.asarray(data.x)
    if x.ndim != 2 or x.shape[1] not in (1, 2):
        raise ValueError(f"animate needs one or two inputs, but data.x has shape {x.shape}.")
    if frames < 2:
        raise ValueError(f"frames must be at least 2, for the start and the end; got {frames}.")
    history = decision_regions.flatten_batch_axes(net, _find_params_history(fit))
    order = np.arange(len(jax.tree.leaves(history)[0])) if fit.at is None else np.argsort(fit.at)
    entries = order[_find_changed_entries(history, order)]
    entries = entries[
        np.linspace(0, len(entries) - 1, min(frames, len(entries))).round().astype(int)
    ]
    create_drawer = _create_curve_drawer if x.shape[1] == 1 else _create_regions_drawer
    draw_params = create_drawer(ax, net, data, **labels)
    artists: list[Artist] = []

    def draw_frame(entry: int) -> list[Artist]:
        while artists:
            artists.pop().remove()
        artists.extend(draw_params(jax.tree.map(lambda leaf: leaf[entry], history)))
        unit = get_time_unit(fit)
        title = f"entry {entry}" if fit.at is None else f"{unit} {_format_epoch(fit.at[entry])}"
        ax.set_title(title)
        if on_frame is not None:
            on_frame(entry)
        return artists

    draw_frame(int(entries[0]))
    root_figure = ax.figure.figure  # `ax.figure` may be a SubFigure
    return FuncAnimation(root_figure, draw_frame, entries.tolist(), interval=1000 / fps)


def _find_params_history(fit: Fit) -> Params:
    """The history, or the item in it, that has the shapes of `fit.params` after an entry axis."""
    if np.ndim(fit.epochs):
        raise ValueError(
            f"animate shows one run, but fit has the batch shape {np.shape(fit.epochs)}. "
            "Select one seed."
        )
    params, history = wrap_static_fields((fit.params, fit.history))
    items = history if isinstance(history, dict) else {}
    expected_shapes = [np.shape(leaf) for leaf in jax.tree.leaves(params)]
    for candidate in items.get("params"), history, *items.values():
        if [np.shape(leaf)[1:] for leaf in jax.tree.leaves(candidate)] == expected_shapes:
            return candidate
    raise ValueError('fit.history does not hold the parameters. Train with record="params".')


def _format_epoch(epoch: np.number | jax.Array) -> str:
    return f"{epoch:.2f}" if np.asarray(epoch).dtype.kind == "f" else str(epoch)


def _find_changed_entries(history: Params, order: np.ndarray) -> np.ndarray:
    """Indices into `order` of the first entry, and of each that differs from its predecessor.

    NaN equals NaN here. A run that stopped early repeats its last entry.
    """
    has_changed = np.zeros(len(order) - 1, bool)
    for leaf in jax.tree.leaves(history):
        after, before = leaf[order[1:]], leaf[order[:-1]]
        differs = np.asarray((after != before) & ((after == after) | (before == before)))
        has_changed |= differs.any(axis=tuple(range(1, differs.ndim)))
    return np.flatnonzero(np.append(True, has_changed))


def _create_regions_drawer(
    ax: Axes, net: ModelProtocol, data: Data, **labels: Sequence[str]
) -> FrameDrawer:
    limits = _freeze_limits(ax, compute_axis_limits(data.x))
    xs, ys = make_axis_grids(limits, decision_regions.REGION_RESOLUTION)
    compute_scores = decision_regions.create_grid_scorer(net, xs, ys)
    decision_regions.points(ax, data, **labels)
    return lambda params: decision_regions.draw_regions(ax, xs, ys, compute_scores(params))


def _create_curve_drawer(
    ax: Axes, net: ModelProtocol, data: Data, inputs: Sequence[str] = ("x", "y")
) -> FrameDrawer:
    rows = data.take(slice(None) if data.weight is None else np.asarray(data.weight) > 0)
    x, y = rows.x[:, 0], rows.y.reshape(len(rows.x), -1)
    data_limits = np.column_stack([compute_axis_limits(x), compute_axis_limits(y.ravel())])
    xs = make_axis_grids(_freeze_limits(ax, data_limits)[:, :1], CURVE_RESOLUTION).T
    predict = jax.jit(lambda params, x: net(params, x))
    ax.plot(x, y, ".", color="0.65")
    set_axis_labels(ax, *inputs)
    return lambda params: ax.plot(xs, predict(params, xs), color=COLOURS[0])


def _freeze_limits(ax: Axes, default_limits: np.ndarray) -> np.ndarray:
    """Disable autoscaling, and return the limits: rows (lower, upper) and columns (x, y).

    Limits that the caller has set take precedence over `default_limits`.
    """
    ax.set_xlim(*(default_limits[:, 0] if ax.get_autoscalex_on() else ax.get_xlim()))
    ax.set_ylim(*(default_limits[:, 1] if ax.get_autoscaley_on() else ax.get_ylim()))
    return np.column_stack([ax.get_xlim(), ax.get_ylim()])
