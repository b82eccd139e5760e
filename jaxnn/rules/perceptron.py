"""Rules for a single layer: Rosenblatt's perceptron rule and Hebb's rule."""

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxnn import losses
from jaxnn.data.arrays import Flag
from jaxnn.data.batch import Data, get_sample_weights
from jaxnn.models.network import Network
from jaxnn.models.params import Params
from jaxnn.models.protocol import ModelProtocol
from jaxnn.rules.base import RUNNING, Rule, State, create_state


def perceptron(rate: ArrayLike = 1.0, margin: ArrayLike = 0.0) -> Rule:
    """Rosenblatt's perceptron rule, for a `Network` with one layer.

    It takes one row per step. Where label · score ≤ margin, it adds rate · label · [x; bias] to
    the weights, scaled by the row's sample weight. With several outputs it adds rate · [x; bias]
    for the true class, and subtracts it for the other class with the highest score.

    The run ends as CONVERGED after an epoch without a mistake. The monitored loss is the error
    rate.

    Args:
        rate: The learning rate, which may be traced.
        margin: The functional margin up to which a row causes an update, which may be traced.

    Returns:
        A `Rule`.

    Examples:
        >>> import jax, jaxnn, numpy as np
        >>> net, rule = jaxnn.Network((2, 1)), jaxnn.perceptron()
        >>> row = jaxnn.Data(np.array([[3.0, 4.0]]), np.array([-1.0]))
        >>> state = rule.init(net, (np.zeros((1, 3)),), row)
        >>> jax.jit(rule.step)(net, state, row).params[0].tolist()
        [[-3.0, -4.0, -1.0]]
    """
    return Rule(_init_single_layer, Partial(_step_perceptron, rate, margin))


def hebb(rate: ArrayLike = 1.0) -> Rule:
    """Hebb's rule, for a `Network` with one layer.

    It adds rate · label · [x; bias] to the weights for every row, whether or not the row is
    misclassified. It never stops by itself, and one epoch is usual. The monitored loss is the error
    rate.

    Args:
        rate: The learning rate, which may be traced.

    Returns:
        A `Rule`.

    Examples:
        >>> import jaxnn
        >>> jaxnn.hebb(rate=0.5)
        Rule(hebb, batch_size=1, loss=error)
    """
    return Rule(_init_single_layer, Partial(_step_hebb, rate), review=_continue_training)


def _continue_training(
    net: ModelProtocol, state: State, data: Data, updated: jax.Array
) -> tuple[State, jax.Array]:
    return state, jnp.int32(RUNNING)


def _init_single_layer(net: ModelProtocol, params: Params, data: Data) -> State:
    if not (sizes := net.dense_layer_sizes):
        raise ValueError(
            f"perceptron and hebb train one layer [W|b]; got net={net}. Use "
            "Network((inputs, outputs)), or jaxnn.descent with losses.perceptron."
        )
    if len(sizes) != 2:
        raise ValueError(
            f"perceptron and hebb train one layer, but a network with sizes={sizes} has hidden "
            f"layers. Use Network({sizes[0], sizes[-1]}), or jaxnn.descent."
        )
    return create_state(params)


def _step_perceptron(
    rate: ArrayLike, margin: ArrayLike, net: Network, state: State, batch: Data
) -> State:
    scores = net.scores(state.params, batch.x)
    labels = losses.encode_labels(batch.y, scores)
    # Negated, so that a NaN margin is a mistake too.
    is_mistake = ~(losses.margin(scores, labels) > jnp.asarray(margin, scores.dtype))

    def correct_mistakes() -> State:
        row_mask = is_mistake if len(is_mistake) > 1 else True
        direction = losses.compute_margin_gradient(scores, labels)
        return _apply_update(rate, net, state, batch, direction, row_mask)

    return jax.lax.cond(is_mistake.any(), correct_mistakes, lambda: state)


def _step_hebb(rate: ArrayLike, net: Network, state: State, batch: Data) -> State:
    labels = losses.encode_labels(batch.y, net.scores(state.params, batch.x))
    return _apply_update(rate, net, state, batch, labels, True)


def _apply_update(
    rate: ArrayLike, net: Network, state: State, batch: Data, direction: jax.Array, row_mask: Flag
) -> State:
    """Add rate · weight · direction ⊗ [x; bias] to the matrix, for the rows in `row_mask`."""
    (matrix,) = state.params
    weight = jnp.where(row_mask, get_sample_weights(batch), 0)
    coefficients = jnp.asarray(rate, matrix.dtype) * weight[:, None] * direction
    matrix = matrix + jnp.matmul(coefficients.T, net.augment(batch.x), precision="highest")
    is_update = (weight > 0) & (rate != 0) & ((net.bias != 0) | (batch.x != 0).any(axis=1))
    update_count = jnp.sum(is_update, dtype=jnp.int32)
    return state._replace(params=(matrix,), updates=state.updates + update_count)
