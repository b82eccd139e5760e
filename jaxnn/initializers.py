"""Parameter initializers for `Network(initializer=…)`.

An initializer maps `(key, net, dtype)` to a tuple of `[W|b]` matrices.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxnn.models.initialization import Architecture, normal
from jaxnn.models.params import Params

__all__ = ["normal", "spread", "zeros"]


def zeros(key: jax.Array, net: Architecture, dtype: DTypeLike) -> Params:
    """All parameters 0: the classical initialization of a perceptron.

    It does not break the symmetry between hidden units, so use it for a single layer.

    Args:
        key: A PRNG key, which is unused.
        net: The network.
        dtype: The dtype of the matrices.

    Returns:
        A tuple of `[W|b]` matrices.

    Examples:
        >>> import jax, jaxnn
        >>> net = jaxnn.Network((2, 1), initializer=jaxnn.initializers.zeros)
        >>> net.init(jax.random.key(0))[0].tolist()
        [[0.0, 0.0, 0.0]]
    """
    return tuple(jnp.zeros(shape, dtype) for shape in net.shapes)


@dataclass(frozen=True)
class spread:  # noqa: N801 (it is used like the functions above)
    """An initializer that distributes the first hidden layer's units over the input range.

    The hyperplanes on which the units' pre-activations are 0 lie at evenly spaced distances from
    the center of the range, with random normals. For n units and d inputs, the slope is
    max(1, steepness · n^(1/d)) per half of the range. Later layers use `normal`.

    Attributes:
        low: The lower bound of every input.
        high: The upper bound of every input.
        steepness: The factor by which the slope grows with the number of units.

    Examples:
        >>> import jax, jaxnn
        >>> net = jaxnn.Network((1, 10, 1), initializer=jaxnn.initializers.spread(20.0, 30.0))
        >>> jax.eval_shape(net.init, jax.random.key(0))[0].shape
        (10, 2)
    """

    low: float = -1.0
    high: float = 1.0
    steepness: float = 0.35

    def __call__(self, key: jax.Array, net: Architecture, dtype: DTypeLike) -> Params:
        first, *rest = normal(key, net, dtype)
        input_count, unit_count = net.unit_counts[0], jnp.asarray(net.unit_counts[1], dtype)
        center, radius = (self.high + self.low) / 2, (self.high - self.low) / 2
        slope = jnp.maximum(1.0, self.steepness * unit_count ** (1 / input_count))
        direction = first[:, :-1] / jnp.linalg.norm(first[:, :-1], axis=1, keepdims=True)
        position = jnp.arange(len(first), dtype=dtype) + jax.nn.sigmoid(first[:, -1])
        offset = (2 * position / unit_count - 1) * jnp.sign(direction[:, 0])
        w = slope * direction / radius
        b = -(slope * offset + center * w.sum(axis=1))
        bias = jnp.asarray(net.bias, dtype)
        return jnp.column_stack([w, b / jnp.where(bias == 0, 1, bias)]), *rest
