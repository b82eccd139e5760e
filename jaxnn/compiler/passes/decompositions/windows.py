"""Convolutions and pooling, as products and reductions over patches of their input."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnn.compiler.ir.dtypes import FULL_PRECISION_FLOATS
from jaxnn.compiler.ir.nodes import Op
from jaxnn.compiler.ir.op_traits import Cost, Decomposition, OpTraits, Replacement, register_op

MAX_SLICES = 32  # along any one axis, since each one is compiled


def _decompose_convolution(op: Op) -> Replacement | None:
    params = op.params
    input_axes, kernel_axes, output_axes = params["dimension_numbers"]
    feature_groups, batch_groups = params["feature_group_count"], params["batch_group_count"]

    def convolve_patches(x: jax.Array, kernel: jax.Array) -> jax.Array:
        x = x.transpose(*input_axes[2:], *input_axes[:2])  # (*space, row, channel)
        # (*space, channel, filter)
        kernel = kernel.transpose(*kernel_axes[2:], kernel_axes[1], kernel_axes[0])
        window = kernel.shape[:-2]
        padding = [*params["padding"], (0, 0), (0, 0)]
        x = _pad_array(x, 0, padding, [*params["lhs_dilation"], 1, 1])
        strides, dilation = ([*params[name], 1, 1] for name in ("window_strides", "rhs_dilation"))
        patches = _extract_patches(x, [*window, 1, 1], strides, dilation)
        positions = patches.shape[x.ndim : -2]
        # Either the rows or the channels fall into groups, and each group has its own filters.
        rows, channels = x.shape[-2] // batch_groups, x.shape[-1] // feature_groups
        kernel = kernel.reshape(prod(window), channels, batch_groups, feature_groups, -1)
        patches = patches.reshape(
            prod(window), prod(positions), batch_groups, rows, feature_groups, channels
        )
        y = jnp.einsum("wpbrgc,wcbgf->prbgf", patches, kernel, precision="highest")
        y = y.reshape(*positions, rows, -1)
        return y.transpose(np.argsort([*output_axes[2:], *output_axes[:2]]))

    dtypes = {var.dtype for var in (*op.inputs, *op.outputs)}
    is_real = len(dtypes) == 1 and dtypes <= FULL_PRECISION_FLOATS
    window = [op.inputs[1].shape[axis] for axis in kernel_axes[2:]]
    is_small = _has_few_slices(window, [op.outputs[0].shape[axis] for axis in output_axes[2:]])
    has_plain_precision = isinstance(params["precision"], tuple | None)
    return convolve_patches if is_real and is_small and has_plain_precision else None


def _guard_convolution(op: Op) -> Replacement | None:
    """The patches hold zeros for padding and dilation. XLA may skip those, and 0 · inf is NaN."""

    def has_nonfinite_weight(x: jax.Array, kernel: jax.Array) -> jax.Array:
        return (~jnp.isfinite(kernel).all()).astype(np.int32)

    is_padded = any(edge > 0 for edges in op.params["padding"] for edge in edges)
    is_dilated = any(factor > 1 for factor in op.params["lhs_dilation"])
    return has_nonfinite_weight if is_padded or is_dilated else None


def _decompose_pooling(
    reduce: Callable[..., jax.Array], identity: float, op: Op
) -> Replacement | None:
    params = op.params
    window = params["window_dimensions"]

    def reduce_patches(x: jax.Array) -> jax.Array:
        x = _pad_array(x, identity, params["padding"], params["base_dilation"])
        patches = _extract_patches(x, window, params["window_strides"], params["window_dilation"])
        return reduce(patches, tuple(range(x.ndim)))

    is_real = op.inputs[0].dtype in FULL_PRECISION_FLOATS
    return reduce_patches if is_real and _has_few_slices(window, op.outputs[0].shape) else None


def _decompose_pooling_gradient(op: Op) -> Replacement | None:
    """For max or min pooling: each window's cotangent goes to the element that it selected."""
    params = op.params
    window, comparison = params["window_dimensions"], params["select_prim"]

    def scatter_cotangents(cotangents: jax.Array, x: jax.Array) -> jax.Array:
        ones = [1] * x.ndim

        def extract_flat_patches(identity: float, x: jax.Array) -> jax.Array:
            x = _pad_array(x, identity, params["padding"], ones)
            patches = _extract_patches(x, window, params["window_strides"], ones)
            return patches.reshape(-1, *cotangents.shape)

        best, *others = extract_flat_patches(-np.inf if comparison is lax.ge_p else np.inf, x)
        index = jnp.zeros(cotangents.shape, np.int32)
        for i, other in enumerate(others, 1):
            is_kept = comparison.bind(best, other)
            best, index = jnp.where(is_kept, best, other), jnp.where(is_kept, index, np.int32(i))
        is_selected = lax.broadcasted_iota(np.int32, (prod(window), *cotangents.shape), 0) == index
        transposed = jax.linear_transpose(partial(extract_flat_patches, 0), x)
        return transposed(jnp.where(is_selected, cotangents, 0))[0]

    is_supported = comparison in (lax.ge_p, lax.le_p) and prod(window) <= MAX_SLICES
    is_real = op.inputs[0].dtype in FULL_PRECISION_FLOATS
    return scatter_cotangents if is_supported and is_real else None


def _extract_patches(
    x: jax.Array, window: Sequence[int], strides: Sequence[int], dilation: Sequence[int]
) -> jax.Array:
    """Every window's elements as (*window, *positions), for windows along all axes of `x`."""
    rank = x.ndim
    for axis, (size, stride, gap) in enumerate(zip(window, strides, dilation, strict=True)):
        source = x.ndim - rank + axis  # after the window axes that were added so far
        position_count = (x.shape[source] - (size - 1) * gap - 1) // stride + 1
        if size <= position_count:
            parts = [
                _slice_strided(x, source, i * gap, position_count, stride) for i in range(size)
            ]
            x = jnp.stack(parts, axis)
        else:
            parts = [
                _slice_strided(x, source, i * stride, size, gap) for i in range(position_count)
            ]
            x = jnp.moveaxis(jnp.stack(parts, source), source + 1, axis)
    return x


def _slice_strided(x: jax.Array, axis: int, start: int, count: int, stride: int) -> jax.Array:
    return lax.slice_in_dim(x, start, start + (count - 1) * stride + 1, stride, axis)


def _pad_array(
    x: jax.Array, value: float, padding: Sequence[tuple[int, int]], dilation: Sequence[int]
) -> jax.Array:
    edges = [(low, high, gap - 1) for (low, high), gap in zip(padding, dilation, strict=True)]
    return lax.pad(x, np.array(value, x.dtype), edges) if np.any(edges) else x


def _has_few_slices(window: Sequence[int], positions: Sequence[int]) -> bool:
    return max(map(min, window, positions), default=0) <= MAX_SLICES


def _register_pooling(name: str, reduce: Callable[..., jax.Array], identity: float) -> None:
    decomposition = Decomposition(partial(_decompose_pooling, reduce, identity))
    register_op(name, OpTraits(Cost.WINDOW, decomposition))


register_op(
    "conv_general_dilated",
    OpTraits(Cost.CONVOLUTION, Decomposition(_decompose_convolution, _guard_convolution)),
)
_register_pooling("reduce_window_sum", lax.reduce_sum, 0)
_register_pooling("reduce_window_max", lax.reduce_max, -np.inf)
_register_pooling("reduce_window_min", lax.reduce_min, np.inf)
register_op(
    "select_and_scatter_add", OpTraits(Cost.WINDOW, Decomposition(_decompose_pooling_gradient))
)
