"""Whether a linear network can classify every training row correctly."""

from enum import Enum, auto

import numpy as np

from jaxnn import Data, separability


class Separability(Enum):
    SEPARABLE = auto()
    NEEDS_BIAS = auto()  # separable, but not with a bias input of 0
    INSEPARABLE = auto()


def assess_separability(data: Data, has_bias: bool) -> Separability:
    """`data` has padding of weight 0, and labels of ±1 with one column per output, if several."""
    x, y = (np.asarray(array, float)[np.asarray(data.weight) > 0] for array in (data.x, data.y))
    if not _is_separable(np.column_stack([x, np.ones(len(x))]), y):
        return Separability.INSEPARABLE
    return Separability.SEPARABLE if has_bias or _is_separable(x, y) else Separability.NEEDS_BIAS


def _is_separable(x: np.ndarray, y: np.ndarray) -> bool:
    """Kesler's construction turns each row and wrong class into one row of a binary problem."""
    if y.ndim == 2:
        one_hot = (y > 0).astype(float)
        rows, wrong_classes = np.nonzero(y < 0)
        signs = one_hot[rows] - np.eye(y.shape[1])[wrong_classes]
        x, y = (signs[:, :, None] * x[rows, None]).reshape(len(rows), -1), np.ones(len(rows))
    return separability.separable(Data(x, y), bias=0)
