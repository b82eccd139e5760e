"""Reductions. Each rule gives the terms that one element of the result combines."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxnn.compiler.backends.cuda.expressions import (
    Expr,
    create_constant,
    select_value,
)
from jaxnn.compiler.backends.cuda.indexing import (
    Index,
    Indices,
    divide_index,
    sum_indices,
)
from jaxnn.compiler.backends.cuda.rules.common import (
    Inputs,
    load_padded,
)
from jaxnn.compiler.backends.cuda.rules.scalars import (
    apply_scalar,
    convert_scalar,
    create_identity,
    get_c_type,
)
from jaxnn.compiler.ir.nodes import Op


class Reduction(NamedTuple):
    """A result's element combines `load_term(its indices, each index into reduced_shape)`."""

    reduced_shape: tuple[int, ...]
    combiner: str
    load_term: Callable[[Indices, Indices], Expr]


def _merge_indices(rank: int, fixed: dict[int, Index], others: Sequence[Index]) -> Indices:
    """Indices with the `fixed` ones at their axes, and the `others` in order between them."""
    remaining = iter(others)
    return tuple(fixed[axis] if axis in fixed else next(remaining) for axis in range(rank))


def _describe_reduce(combiner: str, op: Op, inputs: Inputs) -> Reduction:
    [x], axes = inputs, sorted(op.params["axes"])

    def load_term(indices: Indices, reduced: Indices) -> Expr:
        return x.load(_merge_indices(len(x.shape), dict(zip(axes, reduced, strict=True)), indices))

    return Reduction(tuple(x.shape[axis] for axis in axes), combiner, load_term)


def _multiply_operands(op: Op, left: Expr, right: Expr) -> Expr:
    c_type = get_c_type(op.outputs[0])
    return apply_scalar("mul", convert_scalar(left, c_type), convert_scalar(right, c_type))


def _describe_product(op: Op, inputs: Inputs) -> Reduction:
    contracted, batched = op.params["dimension_numbers"]
    batch_rank, left_end = len(batched[0]), len(inputs[0].shape) - len(contracted[0])

    def load_term(indices: Indices, reduced: Indices) -> Expr:
        factors = []
        for side, free in enumerate((indices[batch_rank:left_end], indices[left_end:])):
            axes, shared = (*batched[side], *contracted[side]), indices[:batch_rank] + reduced
            fixed = dict(zip(axes, shared, strict=True))
            factors.append(inputs[side].load(_merge_indices(len(inputs[side].shape), fixed, free)))
        return _multiply_operands(op, *factors)

    return Reduction(tuple(inputs[0].shape[axis] for axis in contracted[0]), "add", load_term)


def _describe_convolution(op: Op, inputs: Inputs) -> Reduction:
    (x, kernel), params, shape = inputs, op.params, op.outputs[0].shape
    input_axes, kernel_axes, output_axes = params["dimension_numbers"]
    filter_count, channel_count, *window = (kernel.shape[axis] for axis in kernel_axes)
    lows = _permute_to_axes([0, 0, *(low for low, _ in params["padding"])], input_axes)
    dilations = _permute_to_axes([1, 1, *params["lhs_dilation"]], input_axes)

    def load_term(indices: Indices, reduced: Indices) -> Expr:
        row, filter_index, *positions = (indices[axis] for axis in output_axes)
        feature_group = divide_index(filter_index, filter_count // params["feature_group_count"])[0]
        batch_group = divide_index(filter_index, filter_count // params["batch_group_count"])[0]
        located = [
            sum_indices([(row, 1), (batch_group, shape[output_axes[0]])]),
            sum_indices([(reduced[0], 1), (feature_group, channel_count)]),
            *_locate_window(
                positions, reduced[1:], params["window_strides"], params["rhs_dilation"]
            ),
        ]
        is_inside, value = load_padded(x, _permute_to_axes(located, input_axes), lows, dilations)
        weight = kernel.load(_permute_to_axes([filter_index, *reduced], kernel_axes))
        term = _multiply_operands(op, value, weight)
        return select_value(is_inside, term, create_constant(0, term.c_type))

    return Reduction((channel_count, *window), "add", load_term)


def _describe_pooling(combiner: str, op: Op, inputs: Inputs) -> Reduction:
    params, lows = op.params, [low for low, _ in op.params["padding"]]

    def load_term(indices: Indices, reduced: Indices) -> Expr:
        located = _locate_window(
            indices, reduced, params["window_strides"], params["window_dilation"]
        )
        loaded = load_padded(inputs[0], located, lows, params["base_dilation"])
        return select_value(*loaded, create_identity(combiner, op.outputs[0]))

    return Reduction(tuple(params["window_dimensions"]), combiner, load_term)


def _locate_window(
    positions: Sequence[Index], offsets: Indices, strides: Sequence[int], dilations: Sequence[int]
) -> Indices:
    axes = zip(positions, strides, offsets, dilations, strict=True)
    return tuple(sum_indices([(i, stride), (j, dilation)]) for i, stride, j, dilation in axes)


def _permute_to_axes[T](values: Sequence[T], axes: Sequence[int]) -> tuple[T, ...]:
    """`values[i]` at position `axes[i]`."""
    return tuple(values[position] for position in np.argsort(axes).tolist())


REDUCTION_RULES: dict[str, Callable[[Op, Inputs], Reduction]] = {
    "conv_general_dilated": _describe_convolution,
    "dot_general": _describe_product,
    "reduce_and": partial(_describe_reduce, "and"),
    "reduce_max": partial(_describe_reduce, "max"),
    "reduce_min": partial(_describe_reduce, "min"),
    "reduce_or": partial(_describe_reduce, "or"),
    "reduce_prod": partial(_describe_reduce, "mul"),
    "reduce_sum": partial(_describe_reduce, "add"),
    "reduce_xor": partial(_describe_reduce, "xor"),
    "reduce_window_max": partial(_describe_pooling, "max"),
    "reduce_window_min": partial(_describe_pooling, "min"),
    "reduce_window_sum": partial(_describe_pooling, "add"),
}
