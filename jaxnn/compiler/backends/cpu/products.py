"""Small matrix products as multiply-and-sum, which fuses and vectorizes across lanes."""

from collections.abc import Callable, Sequence
from math import prod

import jax
import jax.numpy as jnp
from jax import lax

from jaxnn.compiler.backends.cpu.xla_hints import UNROLLED_TERMS, force_store, reduce_opaquely
from jaxnn.compiler.ir.lanes import Arrays, LaneValue
from jaxnn.compiler.ir.nodes import Op

# LLVM vectorizes across the lanes only around a sum that it unrolls, so long sums go in blocks.
MAX_UNROLLED_SUM = 8
BLOCK_SIZE = 4
SCALAR_BLOCK_SIZE = 16  # for a product with one result
MAX_SEQUENTIAL_TERMS = 128  # a longer sequence of additions loses accuracy, so it is nested

type AxisLabel = tuple[str, int]
LANE_LABEL: AxisLabel = ("lanes", 0)
SUM_LABEL: AxisLabel = ("sum", 0)


def multiply_and_sum(
    op: Op, left: LaneValue, right: LaneValue, copy: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    """A `dot_general` of which either factor may have lanes. `copy` follows a transposition."""
    contracted, batched = op.params["dimension_numbers"]
    [output] = op.outputs
    arrays = [jnp.asarray(value.array, output.dtype) for value in (left, right)]
    labels = [
        _label_axes("left", left, contracted[0], batched[0]),
        _label_axes("right", right, contracted[1], batched[1]),
    ]
    is_varying = left.is_varying or right.is_varying
    result = [("batch", i) for i in range(len(batched[0]))]
    result += [label for axes in labels for label in axes if label[0] in ("left", "right")]
    result += [LANE_LABEL] if is_varying else []

    term_count = prod(op.inputs[0].shape[axis] for axis in contracted[0])
    if not is_varying or term_count <= MAX_UNROLLED_SUM:
        return _contract_arrays(arrays, labels, result)
    if len(contracted[0]) > 1:
        for side in (0, 1):
            arrays[side], labels[side] = _merge_summed_axes(arrays[side], labels[side], copy)

    def sum_block(start: jax.Array | int, length: int) -> jax.Array:
        parts = [
            lax.dynamic_slice_in_dim(
                array, start, length, axes.index(SUM_LABEL), allow_negative_indices=False
            )
            for array, axes in zip(arrays, labels, strict=True)
        ]
        return _contract_arrays(parts, labels, result)

    if output.size > 1:
        return _sum_in_blocks(sum_block, 0, term_count)
    # A loop would cost more than it saves, so it is unrolled.
    size = SCALAR_BLOCK_SIZE if term_count <= SCALAR_BLOCK_SIZE**2 else term_count
    blocks = (sum_block(i, min(size, term_count - i)) for i in range(0, term_count, size))
    return jnp.asarray(sum(blocks))


def reduce_in_lanes(name: str, x: jax.Array, axes: Sequence[int]) -> jax.Array:
    """A reduction over several long axes goes one axis at a time."""
    if len(axes) < 2 or prod(x.shape[axis] for axis in axes) <= UNROLLED_TERMS // 2:
        return reduce_opaquely(name, x, axes)
    *rest, last = sorted(axes)
    return reduce_in_lanes(name, force_store(reduce_opaquely(name, x, [last])), rest)


def _label_axes(
    side: str, factor: LaneValue, contracted: Sequence[int], batched: Sequence[int]
) -> list[AxisLabel]:
    shared = {axis: ("sum", i) for i, axis in enumerate(contracted)}
    shared |= {axis: ("batch", i) for i, axis in enumerate(batched)}
    labels = [shared.get(axis, (side, axis)) for axis in range(jnp.ndim(factor.array))]
    return [*labels[:-1], LANE_LABEL] if factor.is_varying else labels


def _merge_summed_axes(
    array: jax.Array, labels: list[AxisLabel], copy: Callable[[jax.Array], jax.Array]
) -> tuple[jax.Array, list[AxisLabel]]:
    summed = sorted(label for label in labels if label[0] == "sum")
    others = [label for label in labels if label not in summed]
    array = _transpose_to(array, labels, summed + others)
    array = array if labels == summed + others else copy(array)
    return array.reshape(-1, *array.shape[len(summed) :]), [SUM_LABEL, *others]


def _sum_in_blocks(
    sum_block: Callable[[jax.Array | int, int], jax.Array], start: jax.Array | int, count: int
) -> jax.Array:
    """The sum of `count` terms from `start` on, as loops over blocks."""
    if count <= BLOCK_SIZE:
        return sum_block(start, count)
    stride = BLOCK_SIZE
    while count > stride * MAX_SEQUENTIAL_TERMS:
        stride *= MAX_SEQUENTIAL_TERMS
    peeled = count % stride or (stride if count < 8 * stride else 0)

    def add_block(index: jax.Array, total: jax.Array) -> jax.Array:
        return total + _sum_in_blocks(sum_block, start + peeled + index * stride, stride)

    if peeled:
        initial = _sum_in_blocks(sum_block, start, peeled)
    else:
        initial = jnp.zeros_like(jax.eval_shape(lambda: sum_block(0, 1)))
    return lax.fori_loop(0, (count - peeled) // stride, add_block, initial)


def _contract_arrays(
    arrays: Arrays, labels: Sequence[list[AxisLabel]], result: list[AxisLabel]
) -> jax.Array:
    """Sum the product over the labels that `result` lacks, with a long axis innermost."""
    pairs = list(zip(arrays, labels, strict=True))
    sizes = {a: n for array, axes in pairs for a, n in zip(axes, array.shape, strict=True)}
    run_labels = [[label for label in axes if label != LANE_LABEL] for axes in labels]
    short, long = sorted(run_labels, key=lambda axes: sizes[axes[-1]] if axes else 1)
    order = [label for label in short if label not in long] + long
    order += [LANE_LABEL] if LANE_LABEL in sizes else []

    def broadcast_factor(array: jax.Array, axes: list[AxisLabel]) -> jax.Array:
        array = _transpose_to(array, axes, [label for label in order if label in axes])
        positions = [i for i, label in enumerate(order) if label in axes]
        return lax.broadcast_in_dim(array, [sizes[label] for label in order], positions)

    product = broadcast_factor(*pairs[0]) * broadcast_factor(*pairs[1])
    summed_axes = [i for i, label in enumerate(order) if label not in result]
    total = reduce_opaquely("reduce_sum", product, summed_axes)
    return _transpose_to(total, [label for label in order if label in result], result)


def _transpose_to(array: jax.Array, labels: list[AxisLabel], order: list[AxisLabel]) -> jax.Array:
    return lax.transpose(array, [labels.index(label) for label in order])
