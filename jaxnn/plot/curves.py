"""Line plots against epochs, a setting or one input."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxnn import stats
from jaxnn.data.array_metadata import History, get_epoch_coordinates, get_time_unit
from jaxnn.io.pytrees import PyTree
from jaxnn.plot.theme import COLOURS, escape_label, set_axis_labels


def curve(
    ax: Axes, x: ArrayLike, estimate: stats.Estimate, label: object = None, **line_options: Any
) -> None:
    """Plot an estimate against x, with its interval as a shaded band.

    Args:
        ax: the Axes to draw on.
        x: the x coordinate of each element of the estimate.
        estimate: any one-dimensional `stats.Estimate`.
        label: the legend entry. With `None`, no legend is drawn.
        **line_options: passed to `Axes.plot`, such as `color` and `marker`.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> ax = Figure().subplots()
        >>> curve(ax, [0.1, 0.2], stats.mean([[1.0, 3.0], [4.0, 6.0]]), "loss")
        >>> ax.lines[0].get_ydata().tolist()
        [2.0, 5.0]
    """
    (line,) = ax.plot(
        x, estimate.value, label=None if label is None else escape_label(label), **line_options
    )
    ax.fill_between(x, estimate.low, estimate.high, color=line.get_color(), alpha=0.2, lw=0)
    if label is not None:
        ax.legend()


def learning_curve(
    ax: Axes,
    history: Any,
    label: object = None,
    every: float | None = None,
    measure: str = "loss",
    at: ArrayLike | None = None,
) -> None:
    """Plot a training history: the median over seeds, in a band that holds 80% of the runs.

    A history from `fit` or `sweep` carries its epochs. If the epochs are neither known nor given,
    the x axis is the entry index. A fit that is resumed inside a trial, or recorded at every step,
    has its epochs only in `fit.at`, so return the whole `Fit` from the trial.

    Args:
        ax: the Axes to draw on.
        history: an array of shape `(seeds, entries)` or `(entries,)`, a DataArray, or a `Fit`.
        label: the legend entry. With `None`, no legend is drawn.
        every: the number of epochs between the entries of a plain array, if it is constant.
        measure: the label of the y axis, and the key to select from a `Fit` that recorded a dict.
        at: the epoch of each entry, such as `fit.at`. By default a DataArray's `epoch` coordinate.

    Raises:
        ValueError: if both `every` and `at` are given, or `history` has further axes.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> ax = Figure().subplots()
        >>> learning_curve(ax, [[3, 1], [5, 2], [4, 3]], every=10)
        >>> ax.lines[0].get_xydata().tolist()
        [[0.0, 4.0], [10.0, 2.0]]
    """
    if every is not None and at is not None:
        raise ValueError("Pass every= or at=, not both.")
    last_epoch, unit = np.inf, get_time_unit(history)
    if hasattr(history, "history"):
        fit = history
        history, last_epoch = _select_measure(fit.history, measure), np.max(fit.epochs)
        at = fit.at if at is None else at
        if at is None and every is None:
            raise ValueError(
                "fit.at is None, as in a file that did not store it. Pass every= or at=."
            )
    if at is None and (coordinates := get_epoch_coordinates(history)):
        _, at = coordinates
    if at is None and every is None:
        at = _find_epoch_coordinate(history)
        unit = str(getattr(at, "name", unit)).rstrip("_")
    x_label = unit if at is not None else _describe_entry_axis(history, every)
    history = np.atleast_2d(_move_seed_axis_first(history))
    if history.ndim != 2:
        raise ValueError(
            f"history has shape {history.shape}; expected (seeds, entries). "
            "Select one cell of the sweep, and record a scalar."
        )
    if at is None:
        at = np.minimum((every or 1) * np.arange(history.shape[1]), last_epoch)
    epochs, history = _align_epochs(np.atleast_2d(_move_seed_axis_first(at)), history)
    curve(ax, epochs, stats.band(history, axis=0), label)
    set_axis_labels(ax, x_label, measure)


def solved_by_epoch(ax: Axes, epochs: ArrayLike, solved: ArrayLike, label: object = None) -> None:
    """Plot the proportion of all runs that were solved by each epoch, on a log axis.

    The band is the exact confidence interval of `stats.solved_by`.

    Args:
        ax: the Axes to draw on.
        epochs: the number of epochs that each run took.
        solved: whether each run succeeded, such as `status == Status.CONVERGED`.
        label: the legend entry. With `None`, no legend is drawn.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> ax = Figure().subplots()
        >>> solved_by_epoch(ax, [1, 2, 2, 2], [True, True, True, False])
        >>> ax.lines[0].get_xydata().tolist()
        [[1.0, 0.25], [2.0, 0.75]]
    """
    budgets = np.unique(
        np.geomspace(1, float(np.max(np.asarray(epochs, float), initial=2)), 200).round()
    )
    curve(ax, budgets, stats.solved_by(epochs, solved, budgets), label)
    ax.set(xscale="log", ylim=(0, 1.02))
    set_axis_labels(ax, "epoch", "proportion solved")


def fit_with_residual(
    ax: Axes, x: ArrayLike, y: ArrayLike, prediction: ArrayLike, names: Sequence[str] = ("x", "y")
) -> Axes:
    """Plot data with one input and its fitted curve, above a plot of the residuals.

    Args:
        ax: the Axes to draw on.
        x: the input of each row.
        y: the target of each row.
        prediction: the model's output for each row.
        names: the labels of the x axis and the y axis.

    Returns:
        The inset Axes that shows the residuals, `prediction - y`.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> ax = Figure().subplots()
        >>> fit_with_residual(ax, [1, 2], [3, 5], [1, 6]).lines[-1].get_ydata().tolist()
        [-2, 1]
    """
    order = np.argsort(np.ravel(x))
    x, y, prediction = (np.ravel(a)[order] for a in (x, y, prediction))
    ax.plot(x, y, ".", color="0.65", label="data")
    ax.plot(x, prediction, color=COLOURS[0], label="network")
    ax.tick_params(labelbottom=False)
    ax.margins(y=0.2)
    ax.legend(loc="upper center", ncols=2)
    set_axis_labels(ax, "", names[1])
    residual_ax = ax.inset_axes((0, -0.45, 1, 0.33), sharex=ax)
    residual_ax.axhline(0, color="0.65", lw=0.8)
    residual_ax.plot(x, prediction - y, color=COLOURS[1], lw=1)
    set_axis_labels(residual_ax, names[0], "residual")
    return residual_ax


def _select_measure(history: PyTree, measure: str) -> np.ndarray:
    if isinstance(history, dict):
        if measure not in history:
            raise ValueError(f"fit.history has the keys {list(history)}. Select one with measure=.")
        history = history[measure]
    if not hasattr(history, "shape"):
        raise ValueError('fit.history is not an array. Train with record="loss".')
    return history


def _find_epoch_coordinate(history: object) -> ArrayLike | None:
    """A DataArray's epochs or steps. `to_xarray` appends underscores to a name that is in use."""
    coordinates = getattr(history, "coords", {})
    names = [name for name in coordinates if re.fullmatch("(epoch|step)_*", str(name))]
    return next((coordinates[name] for name in names if coordinates[name].ndim), None)


def _describe_entry_axis(history: object, every: float | None) -> str:
    """The x label of a history whose epochs are not known."""
    if every is None:
        return "entry index"
    # A History without epochs may come from a resumed fit, which does not start at epoch 0.
    has_unknown_start = isinstance(history, History) and history.epoch_axis is not None
    return "epochs since the first entry" if has_unknown_start else "epoch"


def _move_seed_axis_first(values: Any) -> np.ndarray:
    if isinstance(values, History) and values.ndim == 2:
        if values.seed_axis == -1:
            return np.asarray(values).T
        if values.epoch_axis == -2:
            raise ValueError(
                "learning_curve needs a scalar for each entry, but this history of shape "
                f"{values.shape} has a vector. Select a component, as in history[..., 0]."
            )
    has_seed_dim = "seed" in getattr(values, "dims", ())
    return np.asarray(values.transpose("seed", ...) if has_seed_dim else values)


def _align_epochs(at: np.ndarray, history: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put the runs on one x axis. Resumed runs may differ in `at`, and are then forward-filled."""
    if at.shape not in (history.shape, (1, history.shape[1])):
        raise ValueError(
            f"at must give an epoch for each entry, but it has shape {at.shape} and history has "
            f"{history.shape}."
        )
    order = np.argsort(at[0], kind="stable")
    at, history = at[:, order], history[:, order]
    if (at == at[0]).all():
        return at[0], history
    epochs = np.unique(at[at >= at[:, 0].max()])
    latest_entries = np.array(
        [np.searchsorted(run_epochs, epochs, side="right") - 1 for run_epochs in at]
    )
    return epochs, np.take_along_axis(history, latest_entries, axis=1)
