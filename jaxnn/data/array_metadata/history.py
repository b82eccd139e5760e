"""Training histories: arrays that track their seed axis, their epoch axis and their epochs."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxnn.data.array_metadata.axis_tracking import track_axis
from jaxnn.data.array_metadata.base import MetadataArray
from jaxnn.io.pytrees import PyTree

_ELEMENTWISE_FUNCTIONS = np.where, np.clip, np.round, np.nan_to_num, np.isclose, np.copy


class Steps(np.ndarray):
    """The `epochs` of a history that counts optimizer steps."""


def _track_axes(method: Callable[..., np.ndarray]) -> Any:
    """Wrap an `ndarray` method that moves elements, so that it updates the tracked axes."""

    def call_method(history: History, *args: object, **kwargs: object) -> np.ndarray:
        def apply_method(array: np.ndarray) -> np.ndarray:
            return method(array, *args, **kwargs)

        result = apply_method(np.asarray(history))
        seed_axis, _ = track_axis(history.shape, history.seed_axis, apply_method)
        epoch_axis, indices = track_axis(history.shape, history.epoch_axis, apply_method)
        if epoch_axis in (None, seed_axis):  # selecting one entry per run drops the epoch axis
            return create_history(result, seed_axis, None, None)
        epochs = None if history.epochs is None else history.epochs[indices]
        return create_history(result, seed_axis, epoch_axis, epochs)

    return call_method


def _keep_axes(method: Callable[..., np.ndarray]) -> Any:
    """Wrap an `ndarray` method that leaves every element at its index."""

    def call_method(history: History, *args: object, **kwargs: object) -> np.ndarray:
        return _inherit_axes(method(np.asarray(history), *args, **kwargs), [history])

    return call_method


class History(MetadataArray):
    """Values recorded during training. Indexing and elementwise operations keep the attributes.

    Attributes:
        seed_axis: the axis of a sweep's seeds, counted from the end, or None.
        epoch_axis: the axis of the entries, counted from the end, or None.
        epochs: the epoch of each entry along `epoch_axis`, or None if they are not known.
            If they are `Steps`, they count steps.
    """

    seed_axis: int | None = None
    epoch_axis: int | None = None
    epochs: np.ndarray | None = None

    __getitem__ = _track_axes(np.ndarray.__getitem__)
    reshape = _track_axes(np.ndarray.reshape)
    squeeze = _track_axes(np.ndarray.squeeze)
    swapaxes = _track_axes(np.ndarray.swapaxes)
    transpose = _track_axes(np.ndarray.transpose)
    T = property(transpose)  # type: ignore[assignment]
    astype = _keep_axes(np.ndarray.astype)
    round = _keep_axes(np.ndarray.round)
    copy = _keep_axes(np.ndarray.copy)
    __copy__ = _keep_axes(np.ndarray.__copy__)
    __deepcopy__ = _keep_axes(np.ndarray.__deepcopy__)

    def __array_wrap__(
        self, array: np.ndarray, context: Any = None, return_scalar: bool = False
    ) -> Any:
        result = super().__array_wrap__(array)
        if context is None:  # a reduction, or an accumulation, which keeps the shape
            return _inherit_axes(result, [self]) if result.shape == self.shape else result
        ufunc, operands, _ = context
        return result if ufunc.signature else _inherit_axes(result, operands)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Iterable[type],
        args: Iterable[object],
        kwargs: Mapping[str, object],
    ) -> object:
        result = super().__array_function__(function, types, args, kwargs)
        return _inherit_axes(result, args) if function in _ELEMENTWISE_FUNCTIONS else result

    def __reduce__(self) -> tuple[object, ...]:
        return create_history, (np.asarray(self), self.seed_axis, self.epoch_axis, self.epochs)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def create_history[T](
    array: T, seed_axis: int | None, epoch_axis: int | None, epochs: np.ndarray | None
) -> T | History:
    """`array` as a History, or unchanged if it has no epoch axis and any seed axis is last."""
    if not isinstance(array, np.ndarray) or (epoch_axis is None and seed_axis in (None, -1)):
        return array
    history = array.view(History)
    history.seed_axis, history.epoch_axis, history.epochs = seed_axis, epoch_axis, epochs
    return history


def _inherit_axes[T](result: T, operands: Iterable[object]) -> T | History:
    """The result of an elementwise operation, with the attributes that its operands agree on."""
    histories = [operand for operand in operands if isinstance(operand, History)]
    if not isinstance(result, np.ndarray):
        return result

    def find_common_axis(axes: set[int | None]) -> int | None:
        return axes.pop() if len(axes := axes - {None}) == 1 else None

    seed_axis = find_common_axis({history.seed_axis for history in histories})
    epoch_axis = find_common_axis({history.epoch_axis for history in histories})
    candidates = [
        history.epochs
        for history in histories
        if epoch_axis is not None
        and history.epoch_axis == epoch_axis
        and history.shape[epoch_axis] == result.shape[epoch_axis]
    ]
    epochs_agree = candidates and all(np.array_equal(each, candidates[0]) for each in candidates)  # type: ignore[arg-type]
    return create_history(result, seed_axis, epoch_axis, candidates[0] if epochs_agree else None)


def get_epoch_coordinates(array: object) -> tuple[int, np.ndarray] | None:
    """The epoch axis of a history, counted from the end, and its epochs, if both are known."""
    if not isinstance(array, History) or array.epoch_axis is None or array.epochs is None:
        return None
    return array.epoch_axis, array.epochs


def get_time_unit(history: PyTree) -> str:
    """What the entries of a History or of a Fit count: "epoch" or "step"."""
    if _is_fit(history):
        return "step" if getattr(history.progress, "cursor", None) else "epoch"
    return "step" if isinstance(getattr(history, "epochs", None), Steps) else "epoch"


def mark_seed_axis(values: PyTree, seed_axis: int) -> PyTree:
    """Record in each history among a sweep's `values` that its seeds are on `seed_axis`."""

    def mark_leaf(leaf: object) -> object:
        if not isinstance(leaf, History):
            return leaf
        return create_history(leaf, seed_axis - leaf.ndim, leaf.epoch_axis, leaf.epochs)

    values = jax.tree.map(mark_fit_history, values, is_leaf=_is_fit)
    return jax.tree.map(mark_leaf, values)


def mark_fit_history(fit: PyTree) -> PyTree:
    """Attach `fit.at` as the epochs of a Fit's NumPy history, if all its runs share them.

    This covers epochs that were unknown during tracing. Any other value is returned unchanged.
    """
    if not (_is_fit(fit) and isinstance(fit.at, np.ndarray) and fit.at.ndim and fit.at.size):
        return fit
    at = np.asarray(fit.at)
    first_run = at[(0,) * (at.ndim - 1)]
    first_run = first_run.view(Steps) if get_time_unit(fit) == "step" else first_run
    epochs = first_run if (at == first_run).all() else None

    def mark_leaf(leaf: object) -> object:
        if not isinstance(leaf, np.ndarray) or leaf.shape[: at.ndim] != at.shape:
            return leaf
        return create_history(leaf, None, at.ndim - 1 - leaf.ndim, epochs)

    return fit._replace(history=jax.tree.map(mark_leaf, fit._asdict()["history"]))


def _is_fit(node: object) -> bool:
    """Test the fields, since this layer cannot import `Fit`."""
    return isinstance(node, tuple) and {"history", "at", "progress"} <= set(
        getattr(node, "_fields", ())
    )
