"""Arguments that depend on a trial's key, and are bit-identical in every layout.

A seed's arguments are a row of a table that NumPy generates. `jax.random` would add its own
rounding to each comparison, and its own compile time to both sides of each ratio.
"""

from collections.abc import Callable
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments import PyTree
from experiments.survey.discovery import Function
from jaxnn.compiler import unwrap_prng_key

SEED_COUNTS = 5, 70  # fewer than one tile, and more than one tile, in every layout
PERTURBATION_COUNT = 16
PERTURBATION_ULPS = 2

# Sorts, cumulative sums and factorisations of these sizes are small enough to be rewritten.
LENGTH = 500
MATRIX = 24, 40
ORDER = 15

type Shape = tuple[int, ...]
type Call = Callable[[Any, Inputs], PyTree]  # takes a function or a class


class Inputs:
    """Each method returns a new argument for the seed of `key`.

    With a `perturbation` index, each float moves by up to `PERTURBATION_ULPS` relative epsilons.
    """

    def __init__(self, key: jax.Array, perturbation: jax.Array | None = None) -> None:
        self.key = key
        self._perturbation = perturbation
        self._argument_indices = count()

    def draw_real(self, shape: Shape = MATRIX, low: float = -3, high: float = 3) -> jax.Array:
        return self._draw_array(shape, lambda rng, size: rng.uniform(low, high, size))

    def draw_positive(self, shape: Shape = MATRIX) -> jax.Array:
        return self.draw_real(shape, 0.3, 4)

    def draw_probability(self, shape: Shape = MATRIX) -> jax.Array:
        return self.draw_real(shape, 0.05, 0.95)

    def draw_vector(self, length: int = LENGTH) -> jax.Array:
        return self.draw_real((length,))

    def draw_integer(self, shape: Shape = MATRIX, low: int = 0, high: int = 10) -> jax.Array:
        return self._draw_array(shape, lambda rng, size: rng.integers(low, high, size))

    def draw_boolean(self, shape: Shape = MATRIX, probability: float = 0.5) -> jax.Array:
        return self._draw_array(shape, lambda rng, size: rng.random(size) < probability)

    def draw_complex(self, shape: Shape = MATRIX) -> jax.Array:
        return jax.lax.complex(self.draw_real(shape), self.draw_real(shape))

    def draw_with_values(self, *values: float) -> jax.Array:
        """A matrix in which a tenth of the elements are taken from `values`."""

        def sample_elements(rng: np.random.Generator, size: Shape) -> np.ndarray:
            is_replaced = rng.random(size) < 0.1
            return np.where(is_replaced, rng.choice(values, size), rng.uniform(-3, 3, size))

        return self._draw_array(MATRIX, sample_elements)

    def draw_increasing(self, length: int) -> jax.Array:
        """A sorted vector from about -3 to about 3."""
        grid = np.linspace(-3, 3, length)
        return self._draw_array(
            (length,), lambda rng, size: grid + rng.uniform(-2, 2, size) / length
        )

    def draw_permutation(self, length: int) -> jax.Array:
        return self._draw_array((length,), lambda rng, size: rng.random(size).argsort())

    def draw_simplex(self, shape: Shape = MATRIX) -> jax.Array:
        """Each row sums to 1."""
        return self._draw_array(shape, lambda rng, size: rng.dirichlet([3] * size[-1], size[:-1]))

    def draw_square(self, order: int = ORDER) -> jax.Array:
        """Singular values lie in [0.5, 2], and an LU factorisation needs pivoting."""
        return self._draw_array(
            (order, order), lambda rng, size: _sample_matrices(rng, size, False)
        )

    def draw_positive_definite(self, order: int = ORDER) -> jax.Array:
        return self._draw_array((order, order), lambda rng, size: _sample_matrices(rng, size, True))

    def _draw_array(self, shape: Shape, sample: Callable[..., np.ndarray]) -> jax.Array:
        rng = np.random.default_rng(next(self._argument_indices))
        table = sample(rng, (max(SEED_COUNTS), *shape))
        seed = jax.random.key_data(self.key)[-1]
        if table.dtype.kind != "f" or self._perturbation is None:
            return jnp.asarray(table)[seed]
        ulps = rng.uniform(-1, 1, (PERTURBATION_COUNT, *table.shape)) * PERTURBATION_ULPS
        return jnp.asarray(table * (1 + ulps * np.finfo(np.float32).eps))[self._perturbation, seed]


def build_trial(function: Function, call: Call) -> Callable[..., list[jax.Array]]:
    """A new function of a key, which returns the leaves of `call(function, inputs)`."""

    def run_trial(key: jax.Array, perturbation: jax.Array | None = None) -> list[jax.Array]:
        leaves = map(jnp.asarray, jax.tree.leaves(call(function, Inputs(key, perturbation))))
        return list(map(unwrap_prng_key, leaves))

    return run_trial


def _sample_matrices(rng: np.random.Generator, size: Shape, is_symmetric: bool) -> np.ndarray:
    left = np.linalg.qr(rng.normal(size=size)).Q
    right = left if is_symmetric else np.linalg.qr(rng.normal(size=size)).Q
    # Well-separated singular values keep the singular vectors well conditioned.
    spectrum = np.linspace(0.5, 1.9, size[-1]) + rng.uniform(0, 0.03, size[:-1])
    return (left * spectrum[:, None]) @ right.mT
