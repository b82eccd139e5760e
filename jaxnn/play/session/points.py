"""The plotted points: a table after the user's edits, and its conversion to training data."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

import jaxnn
from jaxnn import Data
from jaxnn.play.session.menus import Dataset
from jaxnn.play.session.noise_estimation import compute_loss_threshold
from jaxnn.play.session.settings import Settings
from jaxnn.play.session.table import MAX_ROW_COUNT, Table, build_table
from jaxnn.plot.decision_regions import compute_axis_limits

MIN_SPARE_ROWS = 56  # padding that is reserved for points added by clicks
CAPACITY_MULTIPLE = 128
HIT_RADIUS = 0.8  # in marker sizes; it covers the corners of a square marker, and its outline


class Points(NamedTuple):
    """A table with the settings applied. The network receives `(row - centre) / scale`.

    Attributes:
        table: The rows. Those added by clicks follow the dataset's own in `table.train`.
        kept_indices: The indices of the dataset's training rows that are in `table.train`.
        limits: The lower and the upper axis limits of the first two columns.
        centre: The offset of each column.
        scale: The divisor of each column.
        capacity: The row count to which the data is padded.
        loss_threshold: The loss at which a regression counts as solved.
    """

    table: Table
    kept_indices: list[int]
    limits: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    capacity: int
    loss_threshold: float

    @property
    def marker_size(self) -> float:
        """The width of a point's marker, in em."""
        return 1.6 if len(self.table.train) <= 8 else 0.75

    def prepare_data(self, rows: np.ndarray) -> Data:
        """Return `rows`, scaled and padded."""
        with np.errstate(over="ignore"):
            scaled_rows = (rows - self.centre) / self.scale
            return pad_rows(scaled_rows, self.capacity, self.table.output_count)


class Click(NamedTuple):
    """A click in the plane.

    Attributes:
        position: Its coordinates, in the dataset's units.
        em_lengths: The length of 1 em along each axis, in the same units.
        class_index: The class of a point that it adds.
    """

    position: tuple[float, float]
    em_lengths: tuple[float, float]
    class_index: int


# The exported script contains the source of this function.
def pad_rows(rows: np.ndarray, capacity: int, output_count: int) -> Data:
    """Append rows of weight 0 up to `capacity`, so that adding a point changes no shape."""
    padded = np.pad(rows, [(0, capacity - len(rows)), (0, 0)])
    y = (
        padded[:, -1]
        if output_count == 1
        else np.where(padded[:, -1:] == np.arange(output_count), 1, -1)
    )
    return jaxnn.Data(*map(np.float32, (padded[:, :-1], y, np.arange(capacity) < len(rows))))


def build_points(dataset: Dataset, settings: Settings) -> Points:
    """Apply `settings` to `dataset`.

    The axis limits and the scaling come from the unedited table, so that a click changes neither.
    """
    full_table = build_table(dataset, settings.noise)
    row_limit = settings.rows if dataset.default_row_count else MAX_ROW_COUNT
    row_count = min(len(full_table.train), row_limit)
    kept_indices = [index for index in range(row_count) if index not in settings.removed]
    added_rows = [row for row in settings.added if _is_valid_row(full_table, row)]
    capacity = _compute_capacity(full_table)
    train = np.vstack([full_table.train[kept_indices], *added_rows[: capacity - len(kept_indices)]])
    test = full_table.test if row_count else full_table.test[:0]
    centre, scale = _compute_scaling(full_table, settings.inputs == "standardized")

    all_rows = np.vstack([full_table.train, full_table.test])
    table_limits = compute_axis_limits(all_rows[:, :2])
    outside_rows = [row for row in added_rows if not _is_within_limits(table_limits, row[:2])]
    limits = compute_axis_limits(np.vstack([all_rows, *outside_rows])[:, :2])
    x, y = all_rows[:, :-1], all_rows[:, -1] / scale[-1]
    loss_threshold = 0 if full_table.classes else compute_loss_threshold(x, y)
    table = full_table._replace(train=train, test=test)
    return Points(table, kept_indices, limits, centre, scale, capacity, loss_threshold)


def apply_click(points: Points, settings: Settings, click: Click) -> Settings:
    """Return `settings` with the points under `click` removed or, if there are none, one added."""
    position, em_lengths, class_index = click
    if not _is_within_limits(points.limits, position):  # a click on an axis
        return settings
    table, axis_lengths = points.table, np.ptp(points.limits, axis=0)
    distances = np.linalg.norm((table.train[:, :2] - position) / em_lengths, axis=1)
    if (distances < HIT_RADIUS * points.marker_size).any():
        return _remove_points(points, settings, distances == distances.min())
    if len(table.train) == points.capacity:
        raise ValueError(f"There is room for {points.capacity} points. Remove some first.")
    if table.input_count == 2 and not table.classes:
        raise ValueError("A click cannot say what the target is here. It can only remove a point.")
    row = _round_to_scale(position, axis_lengths / 10)
    row = [*row[: table.input_count], table.labels[class_index]] if table.classes else row
    return settings._replace(added=(*settings.added, tuple(row)))


def _remove_points(points: Points, settings: Settings, mask: np.ndarray) -> Settings:
    """Return `settings` without the rows of `points.table.train` that `mask` selects."""
    kept_count = len(points.kept_indices)
    removed_indices = np.array(points.kept_indices, int)[mask[:kept_count]].tolist()
    added_rows = points.table.train[kept_count:][~mask[kept_count:]].tolist()
    return settings._replace(
        added=tuple(map(tuple, added_rows)), removed=(*settings.removed, *removed_indices)
    )


def _compute_capacity(table: Table) -> int:
    min_capacity = max(len(table.train), len(table.test)) + MIN_SPARE_ROWS
    return CAPACITY_MULTIPLE * -(-min_capacity // CAPACITY_MULTIPLE)


def _compute_scaling(table: Table, standardize: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and the scale of each column. Class labels are never scaled."""
    is_scaled = np.array([standardize] * table.input_count + [standardize and not table.classes])
    std = np.where(np.ptp(table.train, axis=0) > 0, table.train.std(axis=0), 1)
    centre = np.where(is_scaled, _round_to_scale(table.train.mean(axis=0), std), 0)
    return centre, np.where(is_scaled, _round_to_scale(std, std), 1)


def _is_within_limits(limits: np.ndarray, position: tuple[float, ...]) -> bool:
    return bool(np.all((limits[0] <= position) & (position <= limits[1])))


def _is_valid_row(table: Table, row: tuple[float, ...]) -> bool:
    return len(row) == len(table.columns) and (not table.classes or row[-1] in table.labels)


def _round_to_scale(values: Iterable[float], scales: np.ndarray) -> list[float]:
    """Round each value at the third significant digit of its scale."""
    decimals = 2 - np.floor(np.log10(scales)).astype(int)
    return list(map(round, map(float, values), decimals.tolist()))
