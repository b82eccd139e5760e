"""The record of what each run did under which settings. All text about runs derives from it."""

from typing import NamedTuple

import numpy as np

from jaxnn import Status
from jaxnn.play.session.linear_separation import Separability
from jaxnn.play.session.menus import RuleEntry
from jaxnn.play.session.points import Points
from jaxnn.play.session.settings import EffectiveSettings

MAX_EPOCHS = 10**7
MIN_HISTORY_RATIO = 1.03  # between the epochs of consecutive history entries


class Setup(NamedTuple):
    """What the runs of one batch share.

    Attributes:
        settings: The settings that affect training.
        points: The rows.
        rule_entry: The rule's menu entry.
        loss_label: The name of the loss.
        has_error_rate_loss: Whether the loss is the error rate.
        separability: None for regression, and for a network that is not linear.
    """

    settings: EffectiveSettings
    points: Points
    rule_entry: RuleEntry
    loss_label: str
    has_error_rate_loss: bool
    separability: Separability | None

    @property
    def must_converge(self) -> bool:
        """Whether the perceptron convergence theorem applies."""
        return self.rule_entry.is_perceptron and self.separability == Separability.SEPARABLE

    def is_comparable(self, other: Setup) -> bool:
        """Whether both measure the same loss on the same dataset."""
        return self.loss_label == other.loss_label and all(
            self.settings.get(name) == other.settings.get(name) for name in ("dataset", "file")
        )


class HistoryEntry(NamedTuple):
    """The metrics of each run after `epoch` epochs, or where it stopped before that."""

    epoch: int
    train_loss: np.ndarray
    test_loss: np.ndarray
    progress_metric: np.ndarray


type History = tuple[HistoryEntry, ...]


class TrainingRecord(NamedTuple):
    """An immutable account of a batch of runs. Each array has one element per seed.

    Attributes:
        setup: What the runs share.
        history: The metrics so far, at roughly log-spaced epochs.
        status: The `Status` code, which never changes once it is not EXHAUSTED.
        epochs: The epochs trained. For a run that has stopped, it is the epoch at which it did.
        solved_epochs: The first epoch after which the run was solved, or -1.
        mistake_counts: The number of training rows that it misclassifies. 0 for regression.
        outcomes: One of `OUTCOMES`.
    """

    setup: Setup
    history: History
    status: np.ndarray
    epochs: np.ndarray
    solved_epochs: np.ndarray
    mistake_counts: np.ndarray
    outcomes: np.ndarray

    @property
    def epoch(self) -> int:
        """The epochs of the longest run."""
        return self.history[-1].epoch

    @property
    def is_finished(self) -> bool:
        return self.epoch >= MAX_EPOCHS or not (self.status == Status.EXHAUSTED).any()


def extend_history(history: History, entry: HistoryEntry) -> History:
    """Append `entry`. The history is downsampled, since the epoch axis is logarithmic."""
    if len(history) > 1 and history[-1].epoch < MIN_HISTORY_RATIO * history[-2].epoch:
        history = history[:-1]
    return *history, entry


def find_midpoint_entry(history: History) -> HistoryEntry:
    """Return the last entry in the first half of the epochs."""
    return next(entry for entry in history[::-1] if 2 * entry.epoch <= history[-1].epoch)
