"""Compare two results. Each is a list of arrays with one row for each seed."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

TOLERANCE_ULPS = 16
SENSITIVITY_FACTOR = 4

type Leaves = Sequence[np.ndarray]


def find_mismatch(actual: Leaves, expected: Leaves, perturbed: Leaves | None = None) -> str | None:
    """A description of the first leaf that differs by more than rounding, if any does.

    `perturbed` is the reference on inputs that differ by rounding, along a further leading axis.
    An element of `actual` may then also deviate `SENSITIVITY_FACTOR` times as far as those do.
    """
    actual_types, expected_types = _describe_types(actual), _describe_types(expected)
    if actual_types != expected_types:
        return f"types are {actual_types}; expected {expected_types}"
    for index, (value, reference) in enumerate(zip(actual, expected, strict=True)):
        is_wrong = ~_is_close(value, reference, None if perturbed is None else perturbed[index])
        if is_wrong.any():
            first_index = tuple(np.argwhere(is_wrong)[0].tolist())
            return (
                f"leaf {index} differs in {is_wrong.sum()} of {is_wrong.size} elements: "
                f"{value[first_index]!s} at {first_index}; expected {reference[first_index]!s}"
            )
    return None


def find_degeneracy(expected: Leaves, may_be_constant: bool = False) -> str | None:
    """Why `expected` is too degenerate to serve as a reference, or None if it is usable."""
    if not all(np.isfinite(_upcast_array(leaf)).all() for leaf in expected):
        return "the reference is not finite"
    if not may_be_constant and all(
        (leaf == leaf[:1]).all() for leaf in map(_upcast_array, expected)
    ):
        return "the reference is the same for every seed"
    return None


def _describe_types(leaves: Leaves) -> list[str]:
    return [f"{leaf.dtype}{list(leaf.shape)}" for leaf in leaves]


def _upcast_array(array: np.ndarray) -> np.ndarray:
    """Exact for every dtype of up to 32 bits."""
    return array.astype(complex if jnp.issubdtype(array.dtype, jnp.complexfloating) else float)


def _is_close(actual: np.ndarray, expected: np.ndarray, perturbed: np.ndarray | None) -> np.ndarray:
    if expected.dtype not in (np.float32, np.complex64):  # narrower floats only come from casts
        return _upcast_array(actual) == _upcast_array(expected)
    magnitude = np.abs(_upcast_array(expected))
    # Under cancellation the error scales with the terms, estimated by the seed's median magnitude.
    median = np.median(magnitude, axis=tuple(range(1, magnitude.ndim)), keepdims=True)
    tolerance = TOLERANCE_ULPS * np.finfo(np.float32).eps * np.maximum(magnitude, median)
    if perturbed is not None:
        deviation = np.abs(_upcast_array(perturbed) - expected)
        tolerance += SENSITIVITY_FACTOR * np.where(np.isfinite(deviation), deviation, 0).max(axis=0)
    return np.abs(_upcast_array(actual) - expected) <= tolerance
