"""Loss functions.

A loss maps `(outputs, y)`, both of shape `(rows, out)`, to one value per row. It may also return
one value per output, and those are averaged, so Optax's elementwise losses work unchanged.

A `classification` loss receives the scores (logits) in place of the outputs, so one network with
a sign output can be trained both by the perceptron rule and by gradient descent. With one output
the labels are −1 and +1. With several they are class indices from 0, or one-hot rows.

An `objective` receives the model, its parameters and the batch.

For sequences the outputs have shape `(rows, time, out)`. Each token then counts as a row: a loss
that is written for `(rows, out)` receives all the tokens, and the mean is over tokens.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxnn.data import validation
from jaxnn.data.arrays import convert_to_array, is_traced, widen_dtype
from jaxnn.data.batch import Data, align_weights, count_rows, map_arrays, sum_over_blocks
from jaxnn.data.validation import reshape_targets
from jaxnn.io.pytrees import PyTree, is_array
from jaxnn.models.model import get_function_name
from jaxnn.models.params import Params
from jaxnn.models.protocol import ModelProtocol

__all__ = [
    "classification",
    "error",
    "hinge",
    "logistic",
    "margin",
    "mean",
    "objective",
    "per_row",
    "perceptron",
    "softmax",
    "squared",
]

MAX_BLOCK_ELEMENTS = 2**20  # of one layer's output, while `mean` evaluates a block of rows

type Loss = Callable[..., jax.Array]


@dataclass(frozen=True)
class classification:  # noqa: N801 (a decorator)
    """A decorator that marks a loss as a function of scores (logits) and class labels.

    The result is called as `loss(scores, y)`, with labels in any accepted encoding, and `fit`
    validates those labels.

    Attributes:
        loss: A function of `(scores, t)`, both of shape `(rows, out)`, that returns one value per
            row. `t` is +1 for the row's class and −1 for the others.

    Examples:
        >>> import jax.numpy as jnp
        >>> from jaxnn import losses
        >>> @losses.classification
        ... def exponential(scores, t):
        ...     return jnp.exp(-losses.margin(scores, t))
        >>> exponential(jnp.zeros((1, 1)), jnp.ones(1)).tolist()
        [1.0]
    """

    loss: Loss

    def __post_init__(self) -> None:
        object.__setattr__(self, "__doc__", self.loss.__doc__)

    def __call__(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        return _apply_to_tokens(self.loss, scores, encode_labels(y, scores))

    def __repr__(self) -> str:
        return get_function_name(self.loss)


class zero_one(classification):  # noqa: N801 (a decorator)
    """Marks a zero-one loss: 1 for a misclassified row, and otherwise 0."""


@dataclass(frozen=True)
class objective:  # noqa: N801 (a decorator)
    """A decorator that marks a loss as a function of the model, its parameters and a batch.

    Use it for regularization, for derivatives of the model, or for unsupervised losses. The data
    needs no targets, and integer targets stay integers.

    Attributes:
        function: `function(net, params, batch)` returns one value per row, or per token. It may
            return the pair of those and any pytree of auxiliary values, which `record="aux"`
            records. In a training step `net` is in training mode, and each of its calls has a new
            key and advances the model's state.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import Data, Network, losses
        >>> @losses.objective
        ... def penalty(net, params, batch):
        ...     return np.full(len(batch.x), np.sum(params[0] ** 2))
        >>> losses.per_row(penalty, Network((1, 1)), (np.array([[3.0, 4.0]]),), Data([[0.0]]))
        array([25.])
    """

    function: Callable[..., Any]

    def __call__(self, net: ModelProtocol, params: Params, batch: Data) -> Any:
        return self.function(net, params, batch)

    def __repr__(self) -> str:
        return get_function_name(self.function)


class Evaluation(NamedTuple):
    """One forward pass of a loss."""

    values: jax.Array  # the loss of each row, or of each token
    params: Params  # with the model's state after the pass
    aux: PyTree = None  # an objective's auxiliary values


def encode_labels(y: jax.Array, scores: jax.Array) -> jax.Array:
    """Labels in the shape and dtype of `scores`: +1 for a row's class and −1 for the others."""
    output_count = scores.shape[-1]
    if output_count == 1:
        return reshape_targets(y, scores.shape[1:]).astype(scores.dtype)
    if y.shape[1:] == scores.shape[1:-1]:
        dtype = widen_dtype(y.dtype)
        classes = jnp.expand_dims(jnp.arange(output_count, dtype=dtype), range(y.ndim))
        one_hot = y.astype(dtype)[..., None] == classes
    else:
        one_hot = reshape_targets(y, scores.shape[1:]) > 0
    return 2 * one_hot.astype(scores.dtype) - 1


def _apply_to_tokens(loss: Loss, outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """Call a loss that is written for (rows, out), with one row for each token of a sequence."""
    if outputs.ndim == 2:
        return loss(outputs, targets)
    flat_outputs, flat_targets = (a.reshape(-1, a.shape[-1]) for a in (outputs, targets))
    values = loss(flat_outputs, flat_targets)
    if getattr(values, "shape", ())[:1] != flat_outputs.shape[:1]:
        return values  # which `evaluate_loss` rejects
    return values.reshape(*outputs.shape[:-1], *values.shape[1:])


def compute_margin_gradient(scores: jax.Array, t: jax.Array) -> jax.Array:
    """∂margin/∂scores: the label, or +1 for the true class and −1 for the best other class."""
    if scores.shape[-1] == 1:
        return t
    competitor = jnp.argmax(jnp.where(t > 0, -jnp.inf, scores), axis=-1)
    return (t + 1) / 2 - jax.nn.one_hot(competitor, scores.shape[-1], dtype=t.dtype)


def margin(scores: jax.Array, t: jax.Array) -> jax.Array:
    """The functional margin m of each row, which is positive if it is classified correctly.

    With one output, m = t · score. With several, m is the score of the true class minus the
    highest other score.

    Args:
        scores: The logits, of shape `(rows, out)`.
        t: The labels as ±1, of shape `(rows, out)`, as a `classification` loss receives them.

    Returns:
        An array of shape `(rows,)`.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import losses
        >>> losses.margin(np.array([[2.0]]), np.array([[-1.0]])).tolist()
        [-2.0]
    """
    return jnp.sum(compute_margin_gradient(scores, t) * scores, axis=-1)


def squared(outputs: jax.Array, y: jax.Array) -> jax.Array:
    """The squared error, (output − y)², averaged over the outputs.

    Args:
        outputs: The model's outputs, of shape `(rows, out)`.
        y: The targets, of shape `(rows, out)`, or `(rows,)` for one output.

    Returns:
        An array of shape `(rows,)`.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import losses
        >>> losses.squared(np.array([[3.0]]), np.array([1.0])).tolist()
        [4.0]
    """
    targets = reshape_targets(y, outputs.shape[1:])
    return optax.losses.squared_error(outputs, targets).mean(axis=-1)


@classification
def logistic(scores: jax.Array, t: jax.Array) -> jax.Array:
    """The logistic loss (binary cross-entropy), log(1 + exp(−label · score)).

    With several outputs it is the sum of the one-versus-rest losses.

    Args:
        scores: The logits, of shape `(rows, out)`.
        y: The class labels.

    Returns:
        An array of shape `(rows,)`.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import losses
        >>> round(losses.logistic(np.zeros((1, 1)), np.ones(1)).item(), 3)
        0.693
    """
    return jax.nn.softplus(-t * scores).sum(axis=1)


@classification
def softmax(scores: jax.Array, t: jax.Array) -> jax.Array:
    """The softmax cross-entropy, −log softmax(scores)[class], for two or more outputs.

    Args:
        scores: The logits, of shape `(rows, out)`, with one output per class.
        y: Class indices or one-hot rows.

    Returns:
        An array of shape `(rows,)`.

    Raises:
        ValueError: If there is only one output.

    Examples:
        >>> import jax, numpy as np
        >>> from jaxnn import losses
        >>> jax.eval_shape(losses.softmax, np.zeros((2, 3)), np.array([0, 2])).shape
        (2,)
    """
    if scores.shape[1] == 1:
        raise ValueError(
            "losses.softmax needs two or more outputs: the softmax of one output is always 1. "
            "Use losses.logistic, or give the model one output per class."
        )
    return optax.losses.softmax_cross_entropy(scores, (t + 1) / 2)


@classification
def hinge(scores: jax.Array, t: jax.Array) -> jax.Array:
    """The hinge loss, max(0, 1 − m), for the `margin` m.

    Args:
        scores: The logits, of shape `(rows, out)`.
        y: The class labels.

    Returns:
        An array of shape `(rows,)`.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import losses
        >>> losses.hinge(np.array([[0.25]]), np.ones(1)).tolist()
        [0.75]
    """
    margins = margin(scores, t)
    return jnp.where(margins > 1, 0, 1 - margins)


@classification
def perceptron(scores: jax.Array, t: jax.Array) -> jax.Array:
    """The perceptron loss, max(0, −m), for the `margin` m.

    Its slope at m = 0 is −1, so gradient descent moves away from zero weights, as the perceptron
    rule does.

    Args:
        scores: The logits, of shape `(rows, out)`.
        y: The class labels.

    Returns:
        An array of shape `(rows,)`.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import losses
        >>> losses.perceptron(np.array([[-2.0]]), np.ones(1)).tolist()
        [2.0]
    """
    margins = margin(scores, t)
    return jnp.where(margins > 0, 0, -margins)


@zero_one
def error(scores: jax.Array, t: jax.Array) -> jax.Array:
    """The zero-one loss: 1 where the `margin` is at most 0 or is NaN, else 0.

    Its mean is the error rate. It has no gradient.

    Args:
        scores: The logits, of shape `(rows, out)`.
        y: The class labels.

    Returns:
        An array of shape `(rows,)`.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import losses
        >>> losses.error(np.zeros((1, 1), np.float32), np.ones(1)).tolist()
        [1.0]
    """
    return (~(margin(scores, t) > 0)).astype(scores.dtype)


# These are instances, in which doctest does not look for examples.
__test__ = {repr(loss): loss.__doc__ for loss in (logistic, softmax, hinge, perceptron, error)}


def per_row(loss: Loss, net: ModelProtocol, params: Params, data: Data) -> jax.Array:
    """Compute the loss of each row, without the sample weights.

    Args:
        loss: A loss or an objective. If it returns one value per output, those are averaged.
        net: A `Network` or a `Model`.
        params: Its parameters.
        data: The rows.

    Returns:
        An array of shape `(rows,)`, or for sequences `(rows, time)`.

    Raises:
        ValueError: If `loss` returns neither the shape `(rows,)` nor `(rows, out)`.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import Data, Network, losses
        >>> data, params = Data(np.array([[1.0], [2.0]]), np.zeros(2)), (np.array([[1.0, 0.0]]),)
        >>> losses.per_row(losses.squared, Network((1, 1)), params, data).tolist()
        [1.0, 4.0]
    """
    return evaluate_loss(loss, net, params, data).values


def evaluate_loss(loss: Loss, net: ModelProtocol, params: Params, data: Data) -> Evaluation:
    """`per_row`, in the mode of `data`, with the other results of the forward pass."""
    row_count, aux = count_rows(data), None
    if isinstance(loss, objective):
        values, params = net.call_in_mode(lambda m, p: loss(m, p, data), params, data)
        if isinstance(values, tuple) and len(values) == 2:
            values, aux = values
        token_shape, output_count = _infer_token_shape(values, data), 1
    else:
        scores, params = net.call_in_mode(lambda m, p: m.scores(p, data.x), params, data)
        token_shape, output_count = scores.shape[1:-1], scores.shape[-1]
        if isinstance(loss, classification):
            values = loss(scores, data.y)
        else:
            outputs = net.output(scores)
            targets = reshape_targets(data.y, scores.shape[1:]).astype(scores.dtype)
            values = _apply_to_tokens(loss, outputs, targets)
    expected = row_count, *token_shape
    if (shape := getattr(values, "shape", ())) not in (expected, (*expected, output_count)):
        raise ValueError(
            f"loss must return one value for each of the {row_count} rows, but "
            f"{get_loss_name(loss)} returned shape {shape}. Do not average over rows, which jaxnn "
            "does. Sum over any other axis, and add a penalty term to every row."
        )
    return Evaluation(values if shape == expected else values.mean(axis=-1), params, aux)


def _infer_token_shape(values: object, data: Data) -> tuple[int, ...]:
    """The axes after the rows in an objective's result, if they can be those of tokens."""
    shape: tuple[int, ...] = getattr(values, "shape", ())
    if np.ndim(data.weight) > 1:
        return np.shape(data.weight)[1:] if len(shape) > 1 else ()
    # A square result is more likely that of rows that were broadcast against each other.
    is_shifted = validation.has_token_ids(data) and len(set(shape)) > 1
    is_tokens = is_shifted or shape == np.shape(data.y)[: len(shape)]
    return shape[1:] if is_tokens and shape[1:] != (1,) else ()


def mean(loss: Loss, net: ModelProtocol, params: Params, data: Data) -> jax.Array:
    """Compute the weighted mean loss, Σ weight · loss / Σ weight.

    Rows and tokens of weight 0 are ignored, whatever they contain. `mean(error, …)` is the error
    rate.

    Args:
        loss: A loss or an objective.
        net: A `Network` or a `Model`.
        params: Its parameters.
        data: The rows, with their sample weights.

    Returns:
        A scalar of at least 32 bits.

    Raises:
        ValueError: If a concrete class label is invalid, or `loss` returns a wrong shape.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import Data, Network, losses
        >>> data, params = Data(np.array([[1.0], [2.0]]), np.zeros(2)), (np.array([[1.0, 0.0]]),)
        >>> losses.mean(losses.squared, Network((1, 1)), params, data).item()
        2.5
    """

    def sum_losses_and_weights(block: Data) -> tuple[jax.Array, jax.Array | int]:
        values = per_row(loss, net, params, block)
        values = values.astype(jnp.promote_types(jnp.float32, values.dtype))  # a 16-bit sum stalls
        if block.weight is None:
            return values.sum(), values.size
        weight, values = align_weights(jnp.asarray(block.weight, values.dtype), values)
        return jnp.where(weight > 0, weight * values, 0).sum(), weight.sum()

    check_data(loss, net, params, data)
    data = map_arrays(jnp.asarray, data)
    if net.has_independent_rows and not isinstance(loss, objective):
        max_block_size = max(1, MAX_BLOCK_ELEMENTS // max(net.dense_layer_sizes[1:], default=1))
        total_loss, total_weight = sum_over_blocks(sum_losses_and_weights, data, max_block_size)
    else:
        total_loss, total_weight = sum_losses_and_weights(data)
    return total_loss / total_weight


def check_data(loss: Loss, net: ModelProtocol, params: Params, data: Data) -> None:
    """Raise ValueError for unequal row counts, and for an invalid concrete class label."""
    data = map_arrays(lambda array: array if is_array(array) else convert_to_array(array), data)
    validation.check_inputs(data, "data")
    validation.check_target_count(data, "data")
    labels = Data(None, data.y, data.weight)
    has_labels = isinstance(loss, classification) and not is_traced(labels)
    if isinstance(loss, objective):
        validation.check_weight_shape(data, validation.find_token_shape(data), "data")
    elif has_labels or np.ndim(data.weight) > 1:
        output_shape = net.infer_output_shape(params, data.x)
        validation.check_weight_shape(data, output_shape[:-1], "data")
        if has_labels:
            violations = validation.find_invalid_labels(
                map_arrays(np.asarray, labels), output_shape
            )
            validation.check_violations(violations, "data")
    else:
        validation.check_weight_shape(data, (), "data")


def get_loss_name(loss: Loss) -> str:
    """The name of a loss, for messages."""
    return repr(loss) if isinstance(loss, classification | objective) else get_function_name(loss)
