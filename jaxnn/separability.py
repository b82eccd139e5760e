"""Linear separability, the maximum margin, and the perceptron's mistake bound.

All three are properties of the signed rows z = label · [x; bias]. Weights w separate a dataset if
z · w > 0 for every row. Rows of weight 0 are ignored.

These functions compute in NumPy float64, so call them outside `jit` and outside a trial. Each takes
one dataset, or a stack of datasets such as a sweep returns. Traced data raises a TypeError. Wrong
shapes, non-finite inputs and labels other than ±1 raise a ValueError.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import qr, solve_triangular
from scipy.optimize import lsq_linear, nnls

from jaxnn.data.arrays import is_traced
from jaxnn.data.batch import Data
from jaxnn.data.validation import find_invalid_labels


class Margin(NamedTuple):
    """The result of `largest_margin`. For a stack of datasets, both fields have its leading axes.

    Attributes:
        margin: The maximum margin γ, or 0 if the data is not separable.
        weights: The unit-norm `[w|b]` that attains it, of shape `(1, in + 1)`, or zeros.

    Examples:
        >>> margin, weights = largest_margin(Data(np.array([[-2.0], [2.0]]), np.array([-1, 1])))
        >>> round(float(margin), 6), weights.shape
        (2.0, (1, 2))
    """

    margin: Any
    weights: np.ndarray


def separable(data: Data, bias: float = 1.0) -> Any:
    """Test whether some weights classify every row with a strictly positive margin.

    It solves the feasibility problem directly, so there is no limit on epochs. A positive answer
    is verified against every row. A margin within the rounding error of float64 counts as none.

    Args:
        data: One dataset with ±1 labels, or a stack of them.
        bias: The bias input. With 0, the hyperplane must pass through the origin.

    Returns:
        A bool, or a boolean array with one element per dataset.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import Data, separability
        >>> x = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        >>> separability.separable(Data(x, [-1, -1, -1, 1]))  # AND
        True
        >>> separability.separable(Data(x, [-1, 1, 1, -1]))  # XOR
        False
    """
    return _map_datasets(lambda z: _find_separating_weights(z) is not None, data, bias)


def largest_margin(data: Data, bias: float = 1.0) -> Margin:
    """Compute the maximum margin γ = max over unit w of min z · w, in the space of `[x; bias]`.

    Args:
        data: One dataset with ±1 labels, or a stack of them.
        bias: The bias input. With 0, the hyperplane must pass through the origin.

    Returns:
        A `Margin`, with γ and the unit-norm `[w|b]` that attains it.

    Examples:
        >>> from jaxnn import Data, separability
        >>> margin, weights = separability.largest_margin(Data([[3.0], [-5.0]], [1, -1]), bias=0)
        >>> float(margin.round(6)), weights.shape
        (3.0, (1, 2))
    """
    packed = np.asarray(_map_datasets(lambda z: np.append(*_maximize_margin(z)), data, bias))
    return Margin(packed[..., 0][()], packed[..., None, 1:])


def mistake_bound(data: Data, bias: float = 1.0) -> Any:
    """Compute Novikoff's bound (R/γ)² on the perceptron's mistakes, starting from zero weights.

    R is the largest norm of any z, and γ is the maximum margin.

    Args:
        data: One dataset with ±1 labels, or a stack of them.
        bias: The bias input. With 0, the hyperplane must pass through the origin.

    Returns:
        A float, or an array with one per dataset. It is infinite if the data is not separable.

    Examples:
        >>> from jaxnn import Data, separability
        >>> round(separability.mistake_bound(Data([[2.0], [-6.0]], [1, -1]), bias=0), 6)
        9.0
    """

    def compute_bound(z: np.ndarray) -> float:
        margin, _ = _maximize_margin(z)
        return float(np.max(np.sum(z**2, axis=1)) / margin**2) if margin > 0 else np.inf

    return _map_datasets(compute_bound, data, bias)


def _maximize_margin(z: np.ndarray) -> tuple[float, np.ndarray]:
    w = _find_max_margin_direction(z / (np.abs(z).max() or 1))
    if np.min(z @ w) <= 0:  # a margin near the rounding error needs whitening
        if (separating_weights := _find_separating_weights(z)) is None:
            return 0.0, np.zeros(z.shape[1])
        w = separating_weights
    # The dual depends on the squared margin, which is lost in rounding if the margin is small.
    if _compute_margin(z, w) < 1e-6 * np.abs(z).max():
        w = max(w, *_iterate_active_set(z, w), key=lambda w: _compute_margin(z, w))
    return _compute_margin(z, w), w / np.linalg.norm(w)


def _compute_margin(z: np.ndarray, w: np.ndarray) -> float:
    return float(np.min(z @ w) / (np.linalg.norm(w) or 1))


def _iterate_active_set(z: np.ndarray, w: np.ndarray) -> Iterator[np.ndarray]:
    """The iterates of the primal active-set method for min ‖w‖ subject to z · w ≥ 1.

    The initial `w` must separate. Each step moves toward the minimum-norm w with z · w = 1 on the
    active rows. Pivoted QR, on features sorted by magnitude, finds it however their scales differ.
    """
    order = np.argsort(-np.abs(z).max(axis=0))
    z, w = z[:, order], w[order] / np.min(z @ w)
    active = np.array([np.argmin(z @ w)])
    for _ in range(30 * len(w)):
        yield w[np.argsort(order)]
        q, r, pivots = qr(z[active].T, mode="economic", pivoting=True)
        if not r.diagonal().all():
            return
        active, coefficients = active[pivots], solve_triangular(r, np.ones(len(active)), trans="T")
        candidate = q @ coefficients
        margins, candidate_margins = np.maximum(z @ w, 1), z @ candidate
        violated = np.setdiff1d(np.flatnonzero(candidate_margins < 1 - 1e-9), active)
        if len(violated) and len(active) < len(w):  # activate the first blocking constraint
            step_sizes = (margins[violated] - 1) / (margins - candidate_margins)[violated]
            w = w + step_sizes.min() * (candidate - w)
            active = np.append(active, violated[step_sizes.argmin()])
        elif (multipliers := solve_triangular(r, coefficients)).min() < 0:  # deactivate that one
            w, active = candidate, np.delete(active, multipliers.argmin())
        else:
            yield candidate[np.argsort(order)]
            return


def _find_max_margin_direction(z: np.ndarray) -> np.ndarray:
    """The direction of maximum margin, or zeros if none is positive. `z` has entries up to 1.

    Each solution is verified, since `nnls` can stop early, or return a wrong one in SciPy 1.15.
    Any w gives a lower bound on γ, and any convex combination of the rows an upper bound. A
    solution is accepted once the duality gap closes.
    """
    best, lower_bound = np.zeros(z.shape[1]), 0.0
    for dual in _solve_dual(z):
        is_support = dual > 0
        if not is_support.any():
            continue
        support_vectors, dual = z[is_support], dual[is_support]
        # Solving for these rows again avoids the cancellation in dual @ support_vectors.
        w = np.linalg.lstsq(support_vectors, np.ones(len(support_vectors)), rcond=None)[0]
        if _compute_margin(z, w) > lower_bound:
            best, lower_bound = w, _compute_margin(z, w)
        upper_bound = np.linalg.norm(dual @ support_vectors) / dual.sum()
        if upper_bound <= lower_bound * (1 + 1e-9) + 4 * z.shape[1] * np.finfo(float).eps:
            break
    return best


def _solve_dual(z: np.ndarray) -> Iterator[np.ndarray]:
    """Solve the dual of min ‖w‖ subject to z · w ≥ 1, which is non-negative least squares.

    Yields the solution of a fast solver, and then that of a slower, more reliable one.
    """
    system = np.vstack([z.T, np.ones(len(z))])
    target = np.eye(1, len(system), z.shape[1])[0]
    with suppress(RuntimeError):  # the iteration limit was reached
        yield nnls(system, target, maxiter=30 * max(system.shape))[0]
    solution = lsq_linear(system, target, (0, np.inf), "bvls", tol=1e-15)
    yield np.where(solution.active_mask, 0, solution.x)  # at the bound, x is 0 only to rounding


def _find_separating_weights(z: np.ndarray) -> np.ndarray | None:
    """Weights that are verified to separate. Whitening removes the features' scales and offsets."""
    if not z.any(axis=1).all():
        return None
    scale = np.where(z.any(axis=0), np.abs(z).max(axis=0), 1)
    u, s, vt = np.linalg.svd(z / scale, full_matrices=False)
    is_nonzero = s > s[0] * max(z.shape) * np.finfo(float).eps
    whitened = u[:, is_nonzero] / np.linalg.norm(u[:, is_nonzero], axis=1, keepdims=True)
    w = vt[is_nonzero].T @ (_find_max_margin_direction(whitened) / s[is_nonzero]) / scale
    rounding_error = z.shape[1] * np.finfo(float).eps * (np.abs(z) @ np.abs(w))
    return w if np.all(z @ w > rounding_error) else None


def _map_datasets(
    function: Callable[[np.ndarray], ArrayLike], data: Data, bias: float
) -> ArrayLike:
    """Apply `function` to the signed rows z of each dataset in a stack."""
    if is_traced((data, bias)):
        raise TypeError(
            "separability needs concrete values, but data or bias is traced. Return the data from "
            "the trial, and call this function on the result."
        )
    x, y, is_kept = _validate_datasets(data)
    z = y[..., None] * np.concatenate([x, np.full((*y.shape, 1), float(bias))], axis=-1)
    results = [function(z[index][is_kept[index]]) for index in np.ndindex(y.shape[:-1])]
    if y.ndim == 1:
        return results[0]
    return np.array(results).reshape(y.shape[:-1] + np.shape(results[0]))


def _validate_datasets(data: Data) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inputs and labels in float64, and the mask of the rows with a positive weight."""
    x, y = np.asarray(data.x, float), np.asarray(data.y, float)
    y = y[..., 0] if y.shape == (*x.shape[:-1], 1) else y
    if x.ndim < 2 or y.shape != x.shape[:-1]:
        raise ValueError(
            f"x and y must have shapes (rows, in) and (rows,); got {x.shape} and {y.shape}."
        )
    is_kept = np.broadcast_to(True if data.weight is None else np.asarray(data.weight) > 0, y.shape)
    if not is_kept.any(axis=-1).all():
        raise ValueError("data has no rows; expected at least one with a positive weight.")
    if not np.isfinite(x[is_kept]).all():
        raise ValueError("x holds NaN or infinity. Impute the value or drop the row.")
    is_invalid, message = find_invalid_labels(
        Data(x, y.ravel(), is_kept.ravel()), output_shape=(1,)
    )
    if is_invalid.any():
        raise ValueError(f"data: {message.format(row=is_invalid.argmax() % y.shape[-1])}")
    return x, y, is_kept
