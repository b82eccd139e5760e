"""Boolean masks over the parameters, for the trainable mask `free=` and for weight decay.

A mask has the structure of the parameters, and is True where a parameter is selected.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from jaxnn.compiler import is_prng_key
from jaxnn.io.pytrees import is_array
from jaxnn.models.network import compute_layer_shapes
from jaxnn.models.params import Params, select_trainable
from jaxnn.models.protocol import ModelProtocol

__all__ = ["biases", "largest", "layers", "others", "weight_decay"]


def layers(net: ModelProtocol, *indices: int) -> Params:
    """Select the weights and biases of some layers of a `Network`.

    Args:
        net: The network.
        *indices: The layers to select. 0 is the first layer, and −1 the last.

    Returns:
        A tuple with one boolean matrix per layer.

    Raises:
        TypeError: If `net` is not a `Network`.
        ValueError: If an index is out of range.

    Examples:
        >>> from jaxnn import Network, masks
        >>> [matrix.tolist() for matrix in masks.layers(Network((1, 1, 1)), -1)]
        [[[False, False]], [[True, True]]]
    """
    shapes = _get_layer_shapes(net)
    layer_count = len(shapes)
    if not all(-layer_count <= index < layer_count for index in indices):
        raise ValueError(f"{net} has layers 0 to {layer_count - 1}; got the indices {indices}.")
    selected = [index % layer_count for index in indices]
    return tuple(np.full(shape, index in selected) for index, shape in enumerate(shapes))


def biases(net: ModelProtocol) -> Params:
    """Select the biases of a `Network`: the last column of each `[W|b]`.

    Args:
        net: The network.

    Returns:
        A tuple with one boolean matrix per layer.

    Raises:
        TypeError: If `net` is not a `Network`.

    Examples:
        >>> from jaxnn import Network, masks
        >>> masks.biases(Network((2, 1)))[0].tolist()
        [[False, False, True]]
    """
    return tuple(np.indices(shape)[1] == shape[1] - 1 for shape in _get_layer_shapes(net))


def others(mask: Params) -> Params:
    """Select the complement of a mask.

    Args:
        mask: Any mask.

    Returns:
        A mask of the same structure, which is True where `mask` is False or 0.

    Examples:
        >>> from jaxnn import Network, masks
        >>> masks.others(masks.biases(Network((2, 1))))[0].tolist()
        [[True, True, False]]
    """
    return jax.tree.map(lambda is_selected: is_selected == 0, mask)


def largest(params: Params, share: ArrayLike) -> Params:
    """Select the parameters of largest magnitude in each array, as for magnitude pruning.

    Args:
        params: Any pytree of arrays.
        share: The proportion of each array's nonzero elements to select, from 0 to 1. It may be
            traced.

    Returns:
        A mask with the structure and shapes of `params`.

    Raises:
        ValueError: If `share` is a number outside that range.

    Examples:
        >>> import jax, numpy as np
        >>> from jaxnn import masks
        >>> jax.jit(masks.largest)(np.array([0.1, -3.0, 2.0, 0.2, 0.0, 0.0]), 0.5).tolist()
        [False, True, True, False, False, False]
    """
    if isinstance(share, int | float) and not 0 <= share <= 1:
        raise ValueError(f"share must be between 0 and 1; got {share}.")

    def select_largest(array: jax.Array) -> jax.Array | bool:
        if not is_array(array) or is_prng_key(array):  # a module's other fields
            return False
        rank = jnp.argsort(jnp.argsort(-jnp.abs(array).ravel())).reshape(array.shape)
        return rank < jnp.round(share * jnp.count_nonzero(array)).astype(rank.dtype)

    return jax.tree.map(select_largest, params)


def weight_decay(rate: ArrayLike, mask: Params) -> optax.GradientTransformation:
    """Weight decay with an elementwise mask: add rate · w to the update of each selected w.

    The mask of `optax.add_decayed_weights` selects whole arrays, so it cannot exclude the bias
    column of a `[W|b]`. Chain this transformation before `optax.scale_by_learning_rate`.

    Args:
        rate: The decay coefficient, which may be traced.
        mask: The parameters to decay: an array or a single flag for each subtree.

    Returns:
        A stateless Optax transformation.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import Network, masks
        >>> decay = masks.weight_decay(0.5, masks.others(masks.biases(Network((1, 1)))))
        >>> params, gradient = (np.array([[4.0, 4.0]]),), (np.zeros((1, 2)),)
        >>> updates, _ = decay.update(gradient, decay.init(params), params)
        >>> updates[0].tolist()
        [[2.0, 0.0]]
    """

    def add_decay(updates: Params, params: Params) -> Params:
        decay = jax.tree.map(
            lambda is_selected, array: jnp.where(is_selected, rate * array, 0),
            broadcast_mask(mask, params),
            params,
        )
        return optax.tree.add(updates, decay)

    return optax.stateless(add_decay)


def broadcast_mask(mask: Params, params: Params) -> Params:
    """`mask` as boolean arrays in the shapes of the trainable leaves. A flag covers a subtree."""

    def broadcast_to_subtree(flags: ArrayLike, subtree: Params) -> Params:
        def broadcast_to_leaf(leaf: jax.Array) -> jax.Array:
            if np.shape(flags) not in ((), leaf.shape):
                raise ValueError(f"mask has shape {np.shape(flags)}; expected {leaf.shape}.")
            return jnp.broadcast_to(jnp.asarray(flags) != 0, leaf.shape)

        return jax.tree.map(broadcast_to_leaf, select_trainable(subtree))

    mask = tuple(mask) if isinstance(params, tuple) and isinstance(mask, list) else mask
    if isinstance(params, tuple) and type(mask) is tuple:  # a matrix may be given as nested lists
        mask = tuple(
            jnp.asarray(flags) if index < len(params) and hasattr(params[index], "shape") else flags
            for index, flags in enumerate(mask)
        )
    try:
        return jax.tree.map(broadcast_to_subtree, mask, params)
    except ValueError, TypeError:
        raise ValueError(
            f"The mask has shapes {jax.tree.map(np.shape, mask)}, but params has shapes "
            f"{jax.tree.map(np.shape, params)}. A mask needs the structure of params, with an "
            "array of the same shape or one flag for each subtree. jaxnn.masks builds common masks."
        ) from None


def _get_layer_shapes(net: ModelProtocol) -> list[tuple[int, int]]:
    if not (sizes := getattr(net, "dense_layer_sizes", ())):
        raise TypeError(
            f"net must be a Network; got {type(net).__name__}. For another model, write the mask "
            "in the structure of its params, with True or False for each subtree."
        )
    return compute_layer_shapes(sizes)
