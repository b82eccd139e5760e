"""The generators behind the dataset menu. The exported script contains their source."""

from functools import partial

import jax
import jax.numpy as jnp

import jaxnn
from jaxnn import Data


@jax.jit
def draw_students(key: jax.Array, noise: float) -> Data:
    return jaxnn.datasets.students(key, 200, spread=50 * noise)


@jax.jit
def draw_overlapping_students(key: jax.Array, noise: float) -> Data:
    return jaxnn.datasets.students(key, 200, spread=8 + 40 * noise, separable=False)


@partial(jax.jit, static_argnames="name")
def draw_gate(key: jax.Array, noise: float, name: str) -> Data:
    keys = jax.random.split(key, 50)
    x, y, _ = jax.vmap(lambda key: jaxnn.datasets.gate(key, name, noise=noise))(keys)
    return jaxnn.Data(x.reshape(-1, 2), y.ravel())


@jax.jit
def draw_moons(key: jax.Array, noise: float) -> Data:
    return jaxnn.datasets.moons(key, 200, noise=noise)


@jax.jit
def draw_circles(key: jax.Array, noise: float) -> Data:
    return jaxnn.datasets.circles(key, 200, noise=noise)


@jax.jit
def draw_spirals(key: jax.Array, noise: float) -> Data:
    return jaxnn.datasets.spirals(key, 200, noise=noise)


@jax.jit
def draw_three_classes(key: jax.Array, noise: float) -> Data:
    y, centres = jnp.arange(200) % 3, jnp.array([[0, 0.5], [-0.5, -0.3], [0.5, -0.3]])
    return jaxnn.Data(centres[y] + noise * jax.random.normal(key, (200, 2)), y)


@jax.jit
def draw_sine_wave(key: jax.Array, noise: float) -> Data:
    return jaxnn.datasets.sampled(key, lambda x: jnp.sin(2 * jnp.pi * x), 200, noise=noise)
