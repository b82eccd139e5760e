"""The largest eigenvalue of a symmetric linear operator, by the restarted Lanczos method."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxnn.compiler import mark_bounded_loop

BASIS_SIZE = 16
MAX_RESTARTS = 64

type Operator = Callable[[jax.Array], jax.Array]


class _Estimate(NamedTuple):
    vector: jax.Array  # of unit length
    is_converged: jax.Array
    restart_count: jax.Array


def compute_top_eigenvalue(multiply: Operator, example: jax.Array) -> jax.Array:
    """`multiply` acts on vectors like `example`. The result is differentiable in what it reads."""

    def multiply_detached(vector: jax.Array) -> jax.Array:
        return jax.lax.stop_gradient(multiply(vector))

    def cond_fn(estimate: _Estimate) -> jax.Array:
        is_running = ~estimate.is_converged & (estimate.restart_count < MAX_RESTARTS)
        return mark_bounded_loop(is_running, MAX_RESTARTS)

    def body_fn(estimate: _Estimate) -> _Estimate:
        vector, is_converged = _refine_eigenvector(multiply_detached, estimate.vector)
        return _Estimate(vector, is_converged, estimate.restart_count + 1)

    start = jax.random.normal(jax.random.key(0), example.shape, example.dtype)
    initial = _Estimate(start / jnp.linalg.norm(start), jnp.array(False), jnp.int32(0))
    vector = jax.lax.while_loop(cond_fn, body_fn, initial).vector
    # This quotient is stationary at an eigenvector, so its derivative is the eigenvalue's.
    return vector @ multiply(vector)


def _refine_eigenvector(multiply: Operator, start: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The best vector in the Krylov subspace of `start`, and whether its residual is small."""
    size, eps = min(BASIS_SIZE, len(start)), float(jnp.finfo(start.dtype).eps)

    def extend_basis(
        carry: tuple[jax.Array, jax.Array], index: jax.Array
    ) -> tuple[tuple[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]:
        basis, vector = carry
        basis, product = basis.at[index].set(vector), multiply(vector)
        residual = product
        for _ in range(2):  # one pass leaves a rounding error that is not orthogonal to the basis
            residual -= (basis @ residual) @ basis
        norm = jnp.linalg.norm(residual)
        # If the subspace is invariant, the rest of the basis is 0.
        norm = jnp.where(norm > eps * jnp.linalg.norm(product), norm, 0)
        next_vector = jnp.where(norm > 0, residual / norm, 0)
        return (basis, next_vector), (vector @ product, norm)

    empty_basis = jnp.zeros((size, len(start)), start.dtype)
    (basis, _), (diagonal, norms) = jax.lax.scan(
        extend_basis, (empty_basis, start), jnp.arange(size)
    )
    # The zero vectors get an eigenvalue that lies below the others, which may all be negative.
    scale = jnp.abs(diagonal).max() + 2 * norms.max()
    is_used = jnp.append(True, norms[:-1] > 0)
    diagonal = jnp.where(is_used, diagonal, -2 * scale - (scale == 0).astype(scale.dtype))
    tridiagonal = jnp.diag(diagonal) + jnp.diag(norms[:-1], 1) + jnp.diag(norms[:-1], -1)
    values, vectors = jnp.linalg.eigh(tridiagonal)
    vector, residual_norm = vectors[:, -1] @ basis, jnp.abs(norms[-1] * vectors[-1, -1])
    tolerance = jnp.maximum(eps**0.5 * jnp.abs(values[-1]), eps * scale)
    return vector / jnp.linalg.norm(vector), ~(residual_norm > tolerance)
