"""Small factorizations and solves as loops. LAPACK would take the lanes one at a time."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnn.compiler.ir.nodes import Op
from jaxnn.compiler.ir.op_traits import Cost, Decomposition, Replacement, Rewrite, register_op
from jaxnn.compiler.ir.primitives import LAPACK_CALL

MAX_ORDER = 128  # the loops update the whole matrix at each step
MAX_EFFICIENT_ORDER = 16

type LuState = tuple[jax.Array, jax.Array, jax.Array]


def compute_cholesky(a: jax.Array) -> jax.Array:
    """Only the lower triangle is read. A matrix that is not positive definite gives NaN."""
    i, j = _make_index_grids(a)

    def eliminate_column(k: jax.Array, a: jax.Array) -> jax.Array:
        root = jnp.sqrt(_slice_row(_slice_column(a, k), k))
        column = jnp.where(i[..., :1] == k, root, _slice_column(a, k) / root)
        return jnp.where(j == k, column, jnp.where(j > k, a - column * column.mT, a))

    factor = _run_elimination(eliminate_column, a.shape[-1], a)
    is_definite = ((factor > 0) | (i != j)).all(axis=(-2, -1), keepdims=True)
    return jnp.where(is_definite, jnp.where(i >= j, factor, 0), np.nan)


def compute_lu(a: jax.Array) -> LuState:
    """With partial pivoting: both factors in one matrix, the pivots, and the row permutation."""
    i, j = _make_index_grids(a)
    rows = i[..., :1]

    def swap_rows(x: jax.Array, k: jax.Array, pivot: jax.Array) -> jax.Array:
        pivot_row = jnp.where(rows == pivot, x, 0).sum(axis=-2, keepdims=True, dtype=x.dtype)
        return jnp.where(rows == k, pivot_row, jnp.where(rows == pivot, _slice_row(x, k), x))

    def eliminate_column(k: jax.Array, state: LuState) -> LuState:
        a, pivots, permutation = state
        magnitudes = jnp.where(rows >= k, jnp.abs(_slice_column(a, k)), -1)
        # LAPACK starts from the diagonal and moves only to a larger entry, which a NaN never is.
        magnitudes = jnp.where(jnp.isnan(magnitudes) & (rows != k), -1, magnitudes)
        pivot = lax.argmax(magnitudes, a.ndim - 2, np.int32)[..., None]
        a = swap_rows(a, k, pivot)
        diagonal = _slice_row(_slice_column(a, k), k)
        column = _slice_column(a, k) / jnp.where(diagonal == 0, 1, diagonal)
        updated = jnp.where(j == k, column, a - column * _slice_row(a, k))
        a = jnp.where((i > k) & (j >= k), updated, a)
        return a, jnp.where(rows == k, pivot, pivots), swap_rows(permutation, k, pivot)

    a, pivots, permutation = _run_elimination(eliminate_column, a.shape[-1], (a, rows, rows))
    return a, pivots[..., 0], permutation[..., 0]


def _decompose_triangular_solve(op: Op) -> Replacement | None:
    params = op.params
    is_left = params["left_side"]

    def solve_triangular(a: jax.Array, b: jax.Array) -> jax.Array:
        is_transposed = params["transpose_a"] == is_left
        a, b = a.mT if is_transposed else a, b if is_left else b.mT
        is_lower = params["lower"] != is_transposed
        (i, _), order = _make_index_grids(b), a.shape[-1]

        def substitute_row(k: jax.Array, b: jax.Array) -> jax.Array:
            k = k if is_lower else np.int32(order - 1) - k
            x = _slice_row(b, k)
            x = x if params["unit_diagonal"] else x / _slice_row(_slice_column(a, k), k)
            is_pending = i > k if is_lower else i < k
            return jnp.where(i == k, x, jnp.where(is_pending, b - _slice_column(a, k) * x, b))

        x = _run_elimination(substitute_row, order, b)
        return x if is_left else x.mT

    return solve_triangular if _is_small_and_square(op) else None


def _is_small_and_square(op: Op) -> bool:
    row_count, column_count = op.inputs[0].shape[-2:]
    return row_count == column_count <= MAX_ORDER


def _run_elimination[T](step: Callable[[jax.Array, T], T], order: int, initial: T) -> T:
    return lax.fori_loop(0, order, lambda k, state: step(jnp.int32(k), state), initial)


def _slice_row(a: jax.Array, k: jax.Array) -> jax.Array:
    return lax.dynamic_slice_in_dim(a, k, 1, a.ndim - 2, allow_negative_indices=False)


def _slice_column(a: jax.Array, k: jax.Array) -> jax.Array:
    return lax.dynamic_slice_in_dim(a, k, 1, a.ndim - 1, allow_negative_indices=False)


def _make_index_grids(a: jax.Array) -> list[jax.Array]:
    """The row index and the column index of every entry."""
    return [lax.broadcasted_iota(np.int32, a.shape, a.ndim - i) for i in (2, 1)]


def _register_factorization(name: str, rewrite: Rewrite) -> None:
    # For a single run, LAPACK is faster.
    decomposition = Decomposition(
        rewrite,
        first_varying_input=0,
        is_efficient=lambda op: op.inputs[0].shape[-1] <= MAX_EFFICIENT_ORDER,
    )
    register_op(name, replace(LAPACK_CALL, cost=Cost.FACTORIZATION, decomposition=decomposition))


_register_factorization(
    "cholesky", lambda op: compute_cholesky if _is_small_and_square(op) else None
)
_register_factorization("lu", lambda op: compute_lu if _is_small_and_square(op) else None)
_register_factorization("triangular_solve", _decompose_triangular_solve)
