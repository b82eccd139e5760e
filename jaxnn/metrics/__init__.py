"""Measurements of a model at given parameters, in evaluation mode.

Each works eagerly, under `jit` and `vmap`, and as a function in `fit`'s `record`. Derivatives are
with respect to the trainable parameters, and not to a model's state.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from jaxnn import compiler, losses
from jaxnn.data.arrays import convert_to_array, widen_dtype
from jaxnn.data.batch import Data, map_arrays
from jaxnn.data.inputs import Inputs, map_inputs
from jaxnn.data.validation import check_inputs, overwrite_dropped_rows
from jaxnn.metrics.lanczos import compute_top_eigenvalue
from jaxnn.models.params import Params, replace_trainable, select_trainable
from jaxnn.models.protocol import ModelProtocol

__all__ = ["compute_accuracy", "compute_gradient_norm", "compute_ntk", "compute_sharpness"]

NTK_BLOCK_ELEMENTS = 2**22  # of the gradients and outputs of the columns computed at a time


def compute_accuracy(net: ModelProtocol, params: Params, data: Data) -> jax.Array:
    """Compute the weighted proportion of rows, or of tokens, that are classified correctly.

    It is 1 minus the mean of `losses.error`, so a tie for the highest score is a mistake.

    Args:
        net: A `Network` or a `Model`, with logits of shape `(rows, classes)` or
            `(rows, time, classes)`.
        params: Its parameters.
        data: The rows, with class labels and any sample weights.

    Returns:
        A scalar from 0 to 1.

    Raises:
        ValueError: If a concrete class label is invalid.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import Data, Network, metrics
        >>> data, params = Data(np.array([[1.0], [-2.0]]), np.ones(2)), (np.array([[1.0, 0.0]]),)
        >>> metrics.compute_accuracy(Network((1, 1)), params, data).item()
        0.5
    """
    return 1 - losses.mean(losses.error, net, params, data)


def compute_gradient_norm(
    loss: losses.Loss, net: ModelProtocol, params: Params, data: Data
) -> jax.Array:
    """Compute the Euclidean norm of the gradient of the mean loss.

    Args:
        loss: A loss or an objective.
        net: A `Network` or a `Model`.
        params: Its parameters.
        data: The rows, with any sample weights.

    Returns:
        A scalar of at least 32 bits.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import Data, Network, losses, metrics
        >>> data, params = Data(np.array([[0.75]]), np.array([-1.0])), (np.zeros((1, 2)),)
        >>> metrics.compute_gradient_norm(losses.squared, Network((1, 1)), params, data).item()
        2.5
    """

    def compute_norm(compute_loss: Callable[[Params], jax.Array], trainable: Params) -> jax.Array:
        return optax.tree.norm(jax.grad(compute_loss)(trainable))

    return _measure_loss(compute_norm, loss, net, params, data)


def compute_sharpness(
    loss: losses.Loss, net: ModelProtocol, params: Params, data: Data
) -> jax.Array:
    """Compute the largest eigenvalue of the Hessian of the mean loss.

    This is the largest by value, not by magnitude. Gradient descent with learning rate η is stable
    near a minimum where it is under 2/η.

    The Hessian is never formed. The Lanczos method takes Hessian–vector products, and holds 16
    vectors of the size of the parameters. It restarts until the residual, which bounds the error,
    is under √ε times the eigenvalue, for the dtype's machine epsilon ε. After 64 restarts it
    returns its estimate, which is a lower bound. The result is differentiable.

    Args:
        loss: A loss or an objective.
        net: A `Network` or a `Model`.
        params: Its parameters, which must be real.
        data: The rows, with any sample weights.

    Returns:
        A scalar of at least 32 bits.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import Data, Network, losses, metrics
        >>> data, params = Data(np.array([[2.0]]), np.zeros(1)), (np.zeros((1, 2)),)
        >>> round(metrics.compute_sharpness(losses.squared, Network((1, 1)), params, data).item())
        10
    """

    def compute_eigenvalue(
        compute_loss: Callable[[Params], jax.Array], trainable: Params
    ) -> jax.Array:
        theta, unravel = _ravel_real(trainable)
        compute_gradient = jax.grad(lambda theta: compute_loss(unravel(theta)))
        _, multiply = jax.linearize(compute_gradient, theta)
        return compute_top_eigenvalue(multiply, theta)

    return _measure_loss(compute_eigenvalue, loss, net, params, data)


def compute_ntk(net: ModelProtocol, params: Params, x: Inputs) -> jax.Array:
    """Compute the empirical neural tangent kernel, J Jᵀ, for the Jacobian J of the scores.

    It is computed in blocks of columns, so J is never held in memory whole.

    Args:
        net: A `Network` or a `Model`.
        params: Its parameters, which must be real.
        x: The inputs.

    Returns:
        A symmetric matrix with a row and a column for each element of `net.scores(params, x)`, in
        the order of `ravel`. With one output its shape is `(rows, rows)`. With several, reshape it
        to `(rows, out, rows, out)`.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import Network, metrics
        >>> x = np.array([[1.0], [2.0]])
        >>> metrics.compute_ntk(Network((1, 1)), (np.zeros((1, 2)),), x).tolist()
        [[2.0, 3.0], [3.0, 5.0]]
    """

    def compute_kernel(params: Params, x: Inputs) -> jax.Array:
        def compute_scores(theta: jax.Array) -> jax.Array:
            return net.scores(replace_trainable(params, unravel(theta)), x).ravel()

        theta, unravel = _ravel_real(_widen_params(select_trainable(params)))
        scores, multiply = jax.linearize(compute_scores, theta)
        multiply_transposed = jax.linear_transpose(multiply, theta)

        def compute_column(index: jax.Array) -> jax.Array:
            unit_vector = jax.nn.one_hot(index, len(scores), dtype=scores.dtype)
            return multiply(*multiply_transposed(unit_vector))

        # A column's activations are about as many as the rows times the model's width.
        column_size = len(theta) + len(scores) * int(len(theta) ** 0.5)
        batch_size = min(len(scores), max(1, NTK_BLOCK_ELEMENTS // column_size))
        kernel = jax.lax.map(compute_column, jnp.arange(len(scores)), batch_size=batch_size)
        return (kernel + kernel.T) / 2

    check_inputs(Data(x := map_inputs(convert_to_array, x)), "data")
    with jax.default_matmul_precision("highest"):
        return compiler.jit(compute_kernel)(net.convert_params(params), x)


def _measure_loss(
    measure: Callable[[Callable[[Params], jax.Array], Params], jax.Array],
    loss: losses.Loss,
    net: ModelProtocol,
    params: Params,
    data: Data,
) -> jax.Array:
    """Compile and call `measure` on the mean loss of the trainable parameters, and on those."""

    def call_measure(params: Params, data: Data) -> jax.Array:
        def compute_loss(trainable: Params) -> jax.Array:
            return losses.mean(loss, net, replace_trainable(params, trainable), data)

        return measure(compute_loss, _widen_params(select_trainable(params)))

    params = net.convert_params(params)
    losses.check_data(loss, net, params, data)
    data = overwrite_dropped_rows(map_arrays(convert_to_array, data), use_zeros=False)
    with jax.default_matmul_precision("highest"):
        return compiler.jit(call_measure)(params, data)


def _widen_params(trainable: Params) -> Params:
    return jax.tree.map(lambda leaf: leaf.astype(widen_dtype(leaf.dtype)), trainable)


def _ravel_real(trainable: Params) -> tuple[jax.Array, Callable[[jax.Array], Params]]:
    theta, unravel = ravel_pytree(trainable)
    if jnp.iscomplexobj(theta) or not len(theta):
        raise ValueError(
            f"params must have real trainable parameters; got {len(theta)} of dtype {theta.dtype}."
        )
    return theta, unravel
