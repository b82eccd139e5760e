"""The initializer protocol, and the default initializer of a network."""

from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxnn.data.arrays import Flag
from jaxnn.models.params import Params
from jaxnn.models.protocol import Activation

QUADRATURE_NODE_COUNT = 16


class Architecture(Protocol):
    """What an initializer reads from a `Network`."""

    @property
    def shapes(self) -> list[tuple[int, int]]: ...
    @property
    def unit_counts(self) -> tuple[int | jax.Array, ...]: ...
    @property
    def has_bias(self) -> Flag: ...
    @property
    def hidden(self) -> Activation: ...
    @property
    def bias(self) -> ArrayLike: ...


type Initializer = Callable[[jax.Array, Architecture, DTypeLike], Params]


def normal(key: jax.Array, net: Architecture, dtype: DTypeLike) -> Params:
    """Gaussian weights, scaled so that each layer's pre-activations have a variance near 1.

    After an activation σ the variance is 1 / (fan-in · E[σ(z)²]) for a standard normal z. That
    is He initialization for ReLU and LeCun initialization for the identity, and it adapts to any
    other σ. This is the default initializer of a `Network`.

    Args:
        key: A PRNG key.
        net: The network.
        dtype: The dtype of the matrices.

    Returns:
        A tuple of `[W|b]` matrices.

    Examples:
        >>> import jax, jaxnn
        >>> net = jaxnn.Network((2, 8, 1), initializer=jaxnn.initializers.normal)
        >>> [matrix.shape for matrix in jax.eval_shape(net.init, jax.random.key(0))]
        [(8, 3), (1, 9)]
    """
    param_count = sum(rows * columns for rows, columns in net.shapes)
    return _scale_samples(jax.random.normal(key, (param_count,), dtype), net)


def _scale_samples(samples: jax.Array, net: Architecture) -> Params:
    """One standard normal sample per parameter, reshaped and scaled as `normal` describes."""
    quadrature = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODE_COUNT)
    nodes, weights = (jnp.asarray(array, samples.dtype) for array in quadrature)
    second_moment = jnp.sum(weights * net.hidden(nodes) ** 2) / jnp.sum(weights)
    layers = jnp.split(samples, np.cumsum([rows * columns for rows, columns in net.shapes])[:-1])
    first, *rest = (
        layer.reshape(shape) / jnp.asarray((input_count + net.has_bias) ** 0.5, layer.dtype)
        for layer, shape, input_count in zip(layers, net.shapes, net.unit_counts, strict=False)
    )
    return first, *(matrix / jnp.sqrt(second_moment) for matrix in rest)
