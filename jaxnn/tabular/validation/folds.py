"""Cross-validation splits: random, by group, or by time."""

from typing import NamedTuple

import numpy as np

FOLD_COUNT = 5


class Folds(NamedTuple):
    """The assignment of rows to folds.

    Attributes:
        fold_ids: The fold that holds out each row, or −1 for a row that is only trained on.
        cluster_ids: Rows with the same value are not statistically independent.
        is_temporal: Whether a fold trains only on the earlier folds, instead of on all others.
            Fold 0 is then not scored: it only calibrates the later folds.
    """

    fold_ids: np.ndarray
    cluster_ids: np.ndarray
    is_temporal: bool = False

    @property
    def fold_count(self) -> int:
        return int(self.fold_ids.max()) + 1

    @property
    def validation_mask(self) -> np.ndarray:
        """The rows that some fold holds out."""
        return self.fold_ids >= 0

    @property
    def scored_mask(self) -> np.ndarray:
        """The rows that the scores and the interval widths refer to."""
        return self.fold_ids >= (1 if self.is_temporal else 0)

    def get_calibration_mask(self, fold: int) -> np.ndarray:
        """The rows whose out-of-fold residuals may set a weight or a scale for `fold`."""
        mask = self.validation_mask & self.get_training_mask(fold)
        return mask if mask.any() else self.fold_ids == fold  # the temporal fold 0 is not scored

    def get_training_mask(self, fold: int) -> np.ndarray:
        """The rows that `fold` trains on. For `fold == fold_count`, these are all rows."""
        return self.fold_ids < fold if self.is_temporal else self.fold_ids != fold


def split_by_group(groups: np.ndarray, classes: np.ndarray, seed: int) -> Folds:
    """Assign the shuffled groups round-robin, stratified so that a rare class is in each fold."""
    _, first_rows, cluster_ids = np.unique(groups, return_index=True, return_inverse=True)
    if len(first_rows) < 2:
        raise ValueError("All rows are in one group; cross-validation needs at least two groups.")
    order = np.random.default_rng(seed).permutation(len(first_rows))
    order = order[np.argsort(classes[first_rows][order], kind="stable")]
    return Folds((np.argsort(order) % FOLD_COUNT)[cluster_ids], cluster_ids)


def split_by_time(times: np.ndarray) -> Folds:
    """Expanding-window folds: each of the last six deciles is forecast from all earlier times."""
    unique_times, ranks = np.unique(times, return_inverse=True)
    if len(unique_times) < 2 * FOLD_COUNT:
        raise ValueError(
            f"A forecast needs {2 * FOLD_COUNT} different times; there are {len(unique_times)}."
        )
    deciles, cluster_ids = (bins * ranks // len(unique_times) for bins in (2 * FOLD_COUNT, 60))
    return Folds(np.maximum(deciles - FOLD_COUNT + 1, -1), cluster_ids, is_temporal=True)


def sum_by_cluster(values: np.ndarray, cluster_ids: np.ndarray) -> np.ndarray:
    """Reduce (rows, …) to (clusters, …)."""
    order = np.argsort(cluster_ids, kind="stable")
    return np.add.reduceat(values[order], np.unique(cluster_ids[order], return_index=True)[1])
