"""`Network`: a multilayer perceptron whose parameters are one matrix [W|b] per layer."""

from dataclasses import dataclass, field, fields
from functools import partial
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxnn.data.arrays import Array, Flag, is_traced, widen_dtype
from jaxnn.models.initialization import Initializer, normal
from jaxnn.models.model import Model, get_function_name, identity
from jaxnn.models.params import Params
from jaxnn.models.protocol import Activation


def sign(x: jax.Array) -> jax.Array:
    """The sign activation. Its gradient is 0, so train it with a classification loss.

    Args:
        x: The pre-activations.

    Returns:
        −1, 0 or +1 for each element.

    Examples:
        >>> import jaxnn, numpy as np
        >>> jaxnn.sign(np.array([-2.0, 0.0, 0.1])).tolist()
        [-1.0, 0.0, 1.0]
    """
    return jnp.sign(x)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Network(Model):
    """A multilayer perceptron: a stack of dense layers.

    It computes f = output ∘ L_N ∘ hidden ∘ … ∘ hidden ∘ L_1, where each L is one matrix `[W|b]`
    that acts on `[x; 1]`. The object holds only the architecture. The parameters are a separate
    tuple of `(out, in + 1)` matrices. Matrix products request full precision on every device.

    Attributes:
        sizes: The layer sizes, from the inputs to the outputs.
        hidden: The activation of the hidden layers: any elementwise function.
        output: The activation of the output layer.
        bias: The constant that is appended to the input, which may be traced. Hidden layers
            append 1. With False no layer has a bias: each matrix keeps its last column, as zeros
            that have no effect.
        initializer: A function of `(key, net, dtype)` that returns the initial matrices, such as
            those of `jaxnn.initializers`.
        active: One count n per hidden layer, from 1 to its width. Only the first n units of that
            layer are used, and the initial weights are scaled for n. A count may be traced, so
            one compiled program serves every width. None uses all units.

    Raises:
        ValueError: If `sizes` or a concrete `active` is invalid.
        TypeError: If an activation is not callable.

    Examples:
        >>> import jaxnn, numpy as np
        >>> net = jaxnn.Network((2, 1), output=jaxnn.sign)
        >>> and_gate = (np.array([[1.0, 1.0, -1.5]]),)
        >>> net(and_gate, np.array([[1.0, 0.0], [1.0, 1.0]])).tolist()
        [[-1.0], [1.0]]
    """

    sizes: tuple[int, ...] = field(metadata={"static": True})
    hidden: Activation = field(default=jnp.tanh, metadata={"static": True})
    output: Activation = field(default=identity, metadata={"static": True})
    bias: ArrayLike = 1.0
    initializer: Initializer = field(default=normal, metadata={"static": True})
    active: Any = None

    def __post_init__(self) -> None:
        if len(self.sizes) < 2 or not all(isinstance(n, Integral) and n > 0 for n in self.sizes):
            raise ValueError(
                f"sizes must be two or more positive integers, from inputs to outputs, "
                f"such as (2, 8, 1); got {self.sizes}."
            )
        if not (callable(self.hidden) and callable(self.output)):
            raise TypeError(
                "hidden and output must be activation functions, such as jax.nn.relu or "
                f"jaxnn.sign; got hidden={self.hidden!r} and output={self.output!r}."
            )
        object.__setattr__(self, "sizes", tuple(int(n) for n in self.sizes))
        if self.active is not None:
            object.__setattr__(self, "active", _validate_active(self.active, self.sizes[1:-1]))

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The shape of each `[W|b]`."""
        return compute_layer_shapes(self.sizes)

    @property
    def unit_counts(self) -> tuple[int | jax.Array, ...]:
        """The number of active units in each layer, from the inputs to the outputs."""
        return self.sizes if self.active is None else (self.sizes[0], *self.active, self.sizes[-1])

    @property
    def has_bias(self) -> Flag:
        """False for `bias=False`, also after `jit` has converted that to an array."""
        bias: Any = self.bias
        return bias if jnp.result_type(bias).kind == "b" else True

    def init(self, key: jax.Array, dtype: DTypeLike | None = float) -> Params:
        """Sample initial parameters.

        Args:
            key: A PRNG key.
            dtype: The dtype of the matrices.

        Returns:
            A tuple of `(out, in + 1)` matrices `[W|b]`. The entries of inactive units are 0, and
            so are the biases with `bias=False`.
        """
        return self._mask_params(self.initializer(key, self, dtype or float))

    def scores(self, params: Params, x: ArrayLike) -> jax.Array:
        """Compute the logits: the last layer's values before the output activation.

        Args:
            params: A tuple of `[W|b]` matrices.
            x: The inputs, of shape `(..., in)`.

        Returns:
            An array of shape `(..., out)`.

        Raises:
            ValueError: If the shapes of `params` or `x` do not match `sizes`.
        """
        x = jnp.asarray(x)
        self._check_shapes(params, x.shape)
        first, *rest = self._mask_params(params)
        values = _apply_layer(first, x.reshape(-1, self.sizes[0]).T, self.bias)
        for matrix in rest:
            values = _apply_layer(matrix, self.hidden(values))
        return values.T.reshape(*x.shape[:-1], self.sizes[-1])

    def augment(self, x: ArrayLike) -> jax.Array:
        """Append the bias input to each row.

        Args:
            x: The inputs, of shape `(..., in)`.

        Returns:
            `[x; bias]`, of shape `(..., in + 1)` and a floating-point dtype.

        Examples:
            >>> import jaxnn, numpy as np
            >>> jaxnn.Network((1, 1), bias=0.5).augment(np.array([3.0])).tolist()
            [3.0, 0.5]
        """
        x = jnp.asarray(x)
        x = x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)
        return jnp.concatenate([x, jnp.full((*x.shape[:-1], 1), self.bias, x.dtype)], axis=-1)

    def __repr__(self) -> str:
        arguments = [str(self.sizes)]
        for option in fields(self)[1:]:
            value = _format_option(getattr(self, option.name))
            if value != _format_option(option.default):
                arguments.append(f"{option.name}={value}")
        return f"Network({', '.join(arguments)})"

    # The rest of `ModelProtocol`, which documents each member.

    def convert_params(self, params: Params, dtype: DTypeLike | None = None) -> Params:
        params = tuple(
            (jnp if is_traced(matrix) else np).asarray(matrix, dtype) for matrix in params
        )
        self._check_shapes(params, self.sizes[:1])
        return params

    def partition_params(self, params: Params) -> Params:
        return params

    def export_params(self, params: Params) -> Params:
        return params

    def export_arrays(self, params: Params) -> Params:
        return params

    def infer_output_shape(self, params: Params | None, x: Array) -> tuple[int, ...]:
        if x.shape[1:] != self.sizes[:1]:
            raise self._create_input_shape_error(x.shape)
        return self.sizes[-1:]

    def has_valid_hyperparameters(self) -> Flag:
        is_valid: Flag = True
        for count, width in zip(self.active or (), self.sizes[1:], strict=False):
            is_valid &= _is_valid_count(count, width)
        return is_valid

    @property
    def has_independent_rows(self) -> bool:
        return True

    @property
    def accepts_any_real_input(self) -> bool:
        return True

    @property
    def dense_layer_sizes(self) -> tuple[int, ...]:
        return self.sizes

    @property
    def hidden_activations(self) -> tuple[Activation, ...]:
        return (self.hidden,) if len(self.sizes) > 2 else ()

    def _mask_params(self, params: Params) -> Params:
        if self.active is None and self.has_bias is True:
            return params
        return tuple(
            map(partial(_mask_layer, self.has_bias), params, self.unit_counts, self.unit_counts[1:])
        )

    def _check_shapes(self, params: Params, x_shape: tuple[int, ...]) -> None:
        if (shapes := [jnp.shape(matrix) for matrix in params]) != self.shapes:
            raise ValueError(
                f"params has shapes {shapes}; for sizes={self.sizes}, expected a tuple of [W|b] "
                f"matrices of shapes {self.shapes}."
            )
        if x_shape[-1:] != self.sizes[:1]:
            raise self._create_input_shape_error(x_shape)

    def _create_input_shape_error(self, shape: tuple[int, ...]) -> ValueError:
        return ValueError(
            f"x has shape {shape}, but the network has {self.sizes[0]} input(s). "
            f"Reshape x to (rows, {self.sizes[0]}), or change sizes[0]."
        )


def compute_layer_shapes(sizes: tuple[int, ...]) -> list[tuple[int, int]]:
    """The shape of each layer's [W|b]."""
    return [(output_count, input_count + 1) for input_count, output_count in pairwise(sizes)]


@jax.jit
def _apply_layer(matrix: jax.Array, x: jax.Array, bias_input: ArrayLike = 1.0) -> jax.Array:
    """[W|b] · [x; c] = Wx + cb, for c = `bias_input` and one example per column of `x`."""
    w, b = jnp.split(matrix, [len(x)], axis=1)
    return jnp.matmul(w, x, precision="highest") + jnp.asarray(bias_input, b.dtype) * b


@jax.jit
def _mask_layer(
    has_bias: Flag, matrix: jax.Array, input_count: ArrayLike, output_count: ArrayLike
) -> jax.Array:
    """[W|b] with 0 for the inactive units, and for b unless `has_bias`."""
    row_count, column_count = matrix.shape
    column_mask = jnp.append(_make_prefix_mask(input_count, column_count - 1), has_bias)
    mask = _make_prefix_mask(output_count, row_count)[:, None] & column_mask[None]
    masked = jnp.where(mask, matrix, 0)
    # A traced count that is out of range cannot raise an error, so it gives NaN.
    return jnp.where(_is_valid_count(output_count, row_count), masked, jnp.nan)


def _is_valid_count(count: ArrayLike, width: int) -> jax.Array:
    count = jnp.asarray(count, widen_dtype(jnp.result_type(count)))
    is_in_range = (count >= 1) & (count <= width)
    is_float = jnp.issubdtype(count.dtype, jnp.inexact)
    return is_in_range & (count % 1 == 0) if is_float else is_in_range


def _make_prefix_mask(count: ArrayLike, size: int) -> jax.Array:
    """A boolean vector of length `size`, whose first `count` elements are True."""
    dtype = widen_dtype(jnp.result_type(count))
    return jnp.arange(size, dtype=dtype) < jnp.asarray(count, dtype)


def _validate_active(active: Any, widths: tuple[int, ...]) -> tuple[ArrayLike, ...]:
    """Check the concrete counts, and convert them to arrays, so that no program depends on them."""
    counts = tuple(active) if np.iterable(active) else ()
    concrete = [(n, width) for n, width in zip(counts, widths, strict=False) if _is_number(n)]
    is_in_range = all(1 <= n <= width and n % 1 == 0 for n, width in concrete)
    if len(counts) != len(widths) or not is_in_range:
        raise ValueError(
            f"active must be a tuple of integers, one per hidden layer, from 1 to "
            f"the widths {widths}; got {active}."
        )
    return tuple(np.int32(n) if _is_number(n) else n for n in counts)


def _is_number(value: object) -> bool:
    return isinstance(value, Real)


def _format_option(value: object) -> str:
    if callable(value):
        return get_function_name(value)
    return str(jax.tree.map(lambda n: "traced" if is_traced(n) else np.asarray(n).tolist(), value))
