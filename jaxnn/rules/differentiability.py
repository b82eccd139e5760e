"""Reject a model or a loss whose gradient is identically zero."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr

from jaxnn import losses
from jaxnn.data.batch import Data
from jaxnn.io.pytrees import PyTree
from jaxnn.models.params import Params, replace_trainable, select_trainable
from jaxnn.models.protocol import ModelProtocol


def check_differentiable(net: ModelProtocol, loss: losses.Loss, params: Params, data: Data) -> None:
    """Raise ValueError unless the loss has a gradient: for dense layers, in every layer."""
    if net.dense_layer_sizes and not isinstance(loss, losses.objective):
        _check_each_function(net, loss, params[0].dtype)
        return

    def compute_losses(trainable: Params) -> jax.Array:
        return losses.per_row(loss, net, replace_trainable(params, trainable), data)

    if _has_zero_derivative(compute_losses, select_trainable(params)):
        raise ValueError(
            f"This rule needs a gradient, but {losses.get_loss_name(loss)} of {net} has gradient 0 "
            "everywhere. Make the loss depend on params through differentiable functions."
        )


def _check_each_function(net: ModelProtocol, loss: losses.Loss, dtype: jnp.dtype) -> None:
    """Dense layers are affine, so only an activation or the loss can block the gradient."""
    row = jax.ShapeDtypeStruct((1, net.dense_layer_sizes[-1]), dtype)
    if any(_has_zero_derivative(activation, row) for activation in net.hidden_activations):
        raise ValueError(
            "This rule needs a gradient, but the hidden activation has gradient 0 everywhere. "
            "Use a differentiable one, such as hidden=jnp.tanh."
        )
    if not isinstance(loss, losses.classification) and _has_zero_derivative(net.output, row):
        raise ValueError(
            "This rule needs a gradient, but the output activation has gradient 0 everywhere. "
            "Use a loss on the scores, such as losses.logistic, or a differentiable output."
        )
    if _has_zero_derivative(lambda scores: loss(scores, jnp.ones_like(scores)), row):
        raise ValueError(
            f"This rule needs a differentiable loss, but {losses.get_loss_name(loss)} has gradient "
            "0 everywhere. Use a differentiable one, such as losses.logistic."
        )


def _has_zero_derivative(function: Callable[[PyTree], jax.Array], x: PyTree) -> bool:
    """Whether the JVP does not depend on the tangents, as for a step function."""
    jaxpr = jax.make_jaxpr(lambda x, dx: jax.jvp(function, (x,), (dx,))[1])(x, x).jaxpr
    _, is_input_used = dce_jaxpr(jaxpr, [True])
    return not any(is_input_used[-len(jax.tree.leaves(x)) :])
