"""A dataset's training and test rows, in its own units, with its targets encoded."""

from typing import NamedTuple

import jax
import numpy as np

from jaxnn import Data
from jaxnn.play.session.menus import Dataset, DataSource
from jaxnn.play.session.signatures import filter_kwargs

MAX_ROW_COUNT = 2000
MAX_CLASS_COUNT = 6


class Table(NamedTuple):
    """Rows that hold the inputs, followed by the target.

    Attributes:
        train: The training rows.
        test: The test rows.
        columns: The column names.
        classes: The class names, in the order of `labels`. Empty for regression.
        positive_label: The original label that was encoded as +1, if two labels were re-encoded.
    """

    train: np.ndarray
    test: np.ndarray
    columns: tuple[str, ...]
    classes: tuple[str, ...]
    positive_label: float | None = None

    @property
    def input_count(self) -> int:
        return len(self.columns) - 1

    @property
    def output_count(self) -> int:
        return len(self.classes) if len(self.classes) > 2 else 1

    @property
    def labels(self) -> list[int]:
        """The target value of each class: ±1 for two classes, and otherwise the class index."""
        return [1, -1] if len(self.classes) == 2 else list(range(len(self.classes)))


def build_table(dataset: Dataset, noise: float) -> Table:
    """Return all rows of `dataset`. Unless it declares its classes, they are inferred."""
    train, test = _split_rows(dataset.source, noise)
    columns = dataset.columns or (("x", "y") if train.shape[1] == 2 else ("x₁", "x₂", "y"))
    targets = sorted(set(train[:, -1]) | set(test[:, -1]))
    classes, positive_label = [f"{target:g}" for target in targets], None
    if dataset.classes == ():
        classes = []
    elif targets == [-1, 1]:
        classes = ["+1", "−1"]
    elif len(targets) == 2:
        classes, positive_label = classes[::-1], float(targets[1])
        for rows in train, test:
            rows[:, -1] = np.where(rows[:, -1] == positive_label, 1, -1)
    elif not 2 < len(targets) <= MAX_CLASS_COUNT or targets != list(range(len(targets))):
        classes = []
    return Table(train, test, columns, dataset.classes or tuple(classes), positive_label)


def _split_rows(source: DataSource, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and test rows: two draws from a function, or a 4:1 split of a `Data`."""
    if isinstance(source, Data):
        rows = np.random.default_rng(0).permutation(_convert_to_rows(source))
        test, train = np.split(rows, [len(rows) // 5 if len(rows) >= 20 else 0])
    else:
        kwargs = filter_kwargs(source, noise=np.float32(noise))
        train, test = (_convert_to_rows(source(jax.random.key(seed), **kwargs)) for seed in (0, 1))
    return train, test


def _convert_to_rows(data: object) -> np.ndarray:
    if not isinstance(data, Data) or data.y is None or data.weight is not None:
        raise ValueError("A dataset must give jaxnn.Data(x, y), with targets and no weights.")
    x, y = np.asarray(data.x, float), np.asarray(data.y, float)
    if x.shape[1:] not in ((1,), (2,)) or y.size != len(x) or not 0 < len(x) <= MAX_ROW_COUNT:
        raise ValueError(
            f"The playground shows up to {MAX_ROW_COUNT:,} rows of one or two inputs and one "
            f"target, but x has the shape {x.shape} and y {y.shape}."
        )
    return np.asarray_chkfinite(np.column_stack([x, y]))
