"""The data of the loss chart. Both of its axes are logarithmic, with an offset that admits 0."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxnn import stats
from jaxnn.play.session.training_record import TrainingRecord
from jaxnn.play.ui.columns import Sources
from jaxnn.play.ui.formatting import format_number
from jaxnn.plot.theme import COLOURS

CURVE_COLOURS = {"train": "#1a1a1a", "test": COLOURS[4], "band": COLOURS[0], "previous": "#8a939b"}
DECADE_COUNT = 5  # that the axis resolves below the initial loss
MAX_LOSS = 1e40  # stands for infinity, and lies above every axis

type Curves = dict[str, np.ndarray]  # the column "epoch", and columns of losses


class LossChart(NamedTuple):
    label: str
    tick_labels: dict[float, str]  # by y coordinate
    max_epoch: int
    sources: Sources


def build_loss_chart(
    record: TrainingRecord, previous: TrainingRecord | None, seed: int | None
) -> LossChart:
    """Return the curves of run `seed` or, if that is None, the band of all runs."""
    records = {"": record} | ({"previous_": previous} if previous else {})
    if seed is None:
        curves = {f"{prefix}band": _compute_band(each) for prefix, each in records.items()}
    else:
        curves = {f"{prefix}run": _get_run_curves(each, seed) for prefix, each in records.items()}
        curves["latest_loss"] = {name: column[-1:] for name, column in curves["run"].items()}
        curves.get("previous_run", {}).pop("test", None)  # it is not drawn
    epochs = {name: columns.pop("epoch") for name, columns in curves.items()}
    losses = np.concatenate([loss for columns in curves.values() for loss in columns.values()])
    ticks = _compute_loss_ticks(record, losses)
    offset = ticks[1] * np.sqrt(ticks[1] / ticks[2])  # leaves room for the label of 0

    def scale_losses(losses: ArrayLike) -> np.ndarray:
        return np.log10(np.clip(np.asarray(losses, float), 0, MAX_LOSS) + offset)

    sources: Sources = {
        name: {
            "x": scale_epochs(epochs[name]),
            **{column: scale_losses(values) for column, values in columns.items()},
        }
        for name, columns in curves.items()
    }
    tick_labels = dict(zip(scale_losses(ticks).tolist(), map(format_number, ticks), strict=True))
    max_epoch = max(int(column[-1]) for column in epochs.values())
    return LossChart(record.setup.loss_label, tick_labels, max_epoch, sources)


def scale_epochs(epochs: ArrayLike) -> np.ndarray:
    """Convert epochs to x coordinates."""
    return np.log10(1 + np.asarray(epochs, float))


def _get_run_curves(record: TrainingRecord, seed: int) -> Curves:
    """The curves end at the epoch at which the run stopped."""
    rows = [
        (entry.epoch, entry.train_loss[seed], entry.test_loss[seed]) for entry in record.history
    ]
    epochs, train, test = np.array(rows).T
    return {"epoch": np.minimum(epochs, record.epochs[seed]), "train": train, "test": test}


def _compute_band(record: TrainingRecord) -> Curves:
    band = stats.band(np.array([entry.train_loss for entry in record.history]))
    return {"epoch": np.array([entry.epoch for entry in record.history]), **band._asdict()}


def _compute_loss_ticks(record: TrainingRecord, losses: np.ndarray) -> list[float]:
    """Return 0, and at most six powers of 10, of which the last exceeds every finite loss."""
    if record.setup.has_error_rate_loss:
        return [0, 0.01, 0.03, 0.1, 0.3, 1]
    initial_exponent = _compute_upper_exponent(
        np.median(record.history[0].train_loss, keepdims=True)
    )
    max_exponent = max(initial_exponent, _compute_upper_exponent(losses))
    min_exponent = initial_exponent - DECADE_COUNT
    stride = -((min_exponent - max_exponent) // DECADE_COUNT)
    exponents = range(max_exponent, min_exponent - stride, -stride)
    return [0, *(float(f"1e{exponent}") for exponent in exponents[::-1])]


def _compute_upper_exponent(losses: np.ndarray) -> int:
    return int(np.ceil(np.log10(losses[np.isfinite(losses)].max(initial=10))))
