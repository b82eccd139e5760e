"""Short sorts, searches and cumulative reductions, as comparisons and loops that vectorize."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnn.compiler.ir.extensions import Combiner, materialize, put_rows
from jaxnn.compiler.ir.nodes import Op
from jaxnn.compiler.ir.op_traits import Cost, Decomposition, OpTraits, Replacement, register_op
from jaxnn.compiler.ir.primitives import OVER_NAMED_AXES
from jaxnn.compiler.passes.decompositions.indexing import has_int32_indices

MAX_SORT_LENGTH = 2048
MAX_EFFICIENT_LENGTH = 512  # n² vectorized comparisons, against n log n calls of a comparator
RANK_BLOCK_SIZE = 8
MAX_CUMULATIVE_LENGTH = 1024  # a longer cumulative sum needs the accuracy of a tree


def _decompose_sort(op: Op) -> Replacement | None:
    axis = op.params["dimension"]

    def sort_arrays(keys: jax.Array, *others: jax.Array) -> list[jax.Array]:
        canonical = keys  # a sort treats −0 as 0, and all NaNs as equal
        if keys.dtype.kind == "f":
            canonical = jnp.where(jnp.isnan(keys), np.nan, jnp.where(keys == 0, 0, keys))
        return _sort_by_rank(_convert_to_ordered_integers(canonical), [keys, *others], axis)

    is_supported = op.params["num_keys"] == 1 and has_int32_indices(op)
    return sort_arrays if is_supported and op.inputs[0].shape[axis] <= MAX_SORT_LENGTH else None


def _decompose_top_k(op: Op) -> Replacement | None:
    axis = op.params["axis"]

    def select_top_k(x: jax.Array) -> list[jax.Array]:
        indices = lax.broadcasted_iota(op.outputs[1].dtype, x.shape, axis)
        descending = _sort_by_rank(~_convert_to_ordered_integers(x), [x, indices], axis)
        return [lax.slice_in_dim(array, 0, op.params["k"], axis=axis) for array in descending]

    is_short = op.inputs[0].shape[axis] <= MAX_SORT_LENGTH
    return select_top_k if is_short and has_int32_indices(op) else None


def _decompose_arg_reduction(reduce: Callable[..., jax.Array], op: Op) -> Replacement | None:
    """`argmax` or `argmin`: the first index that holds the extremum, or the first NaN."""
    [axis], dtype = op.params["axes"], op.outputs[0].dtype

    def find_first_extremum(x: jax.Array) -> jax.Array:
        x = materialize(x) if x.dtype.kind == "f" else x
        is_match = (x == reduce(x, axis, keepdims=True)) | (x != x)
        indices = lax.broadcasted_iota(np.int32, x.shape, axis)
        return jnp.where(is_match, indices, np.int32(x.shape[axis] - 1)).min(axis).astype(dtype)

    return find_first_extremum if has_int32_indices(op) else None


def _decompose_cumulative(combine: Combiner, op: Op) -> Replacement | None:
    axis, reverse = op.params["axis"], op.params["reverse"]

    def accumulate_rows(x: jax.Array) -> jax.Array:
        x = jnp.moveaxis(x, axis, 0)
        x = x[::-1] if reverse else x
        rest = lax.scan(lambda total, row: (combine(total, row),) * 2, x[0], x[1:])[1]
        totals = jnp.concatenate([x[:1], rest])
        return jnp.moveaxis(totals[::-1] if reverse else totals, 0, axis)

    return accumulate_rows if 1 < op.inputs[0].shape[axis] <= MAX_CUMULATIVE_LENGTH else None


def _convert_to_ordered_integers(x: jax.Array) -> jax.Array:
    """Integers in the same order, from −NaN through −0 and 0 to NaN."""
    if x.dtype.kind != "f":
        return x.astype(np.int32) if x.dtype == bool else x
    bits = lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _sort_by_rank(keys: jax.Array, arrays: list[jax.Array], axis: int) -> list[jax.Array]:
    """A stable sort: an element's new index is the count of the keys that precede its key."""
    keys = jnp.moveaxis(keys, axis, 0)
    length, column_count = len(keys), keys[0].size
    ranks = _compute_ranks(materialize(keys.reshape(length, column_count)))
    indices = (ranks * np.int32(column_count) + lax.iota(np.int32, column_count)).ravel()

    def permute_array(x: jax.Array) -> jax.Array:
        flat = jnp.moveaxis(x, axis, 0).ravel()
        permuted = put_rows(jnp.zeros_like(flat), indices, flat)
        return jnp.moveaxis(permuted.reshape(keys.shape), 0, axis)

    return list(map(permute_array, arrays))


def _compute_ranks(keys: jax.Array) -> jax.Array:
    """For (n, columns) keys, how many in its column precede each one in a stable sort.

    The n² comparisons are made in blocks, so that memory grows with n alone.
    """

    def count_preceding(first: jax.Array | np.int32, count: int) -> jax.Array:
        block = lax.dynamic_slice_in_dim(keys, first, count, allow_negative_indices=False)[:, None]
        j, i = (lax.broadcasted_iota(np.int32, (count, *keys.shape), axis) for axis in (0, 1))
        return jnp.where(first + j < i, block <= keys, block < keys).sum(axis=0, dtype=np.int32)

    def add_block(index: jax.Array, ranks: jax.Array) -> jax.Array:
        first = remainder + index * np.int32(RANK_BLOCK_SIZE)
        return ranks + count_preceding(first, RANK_BLOCK_SIZE)

    if len(keys) <= 2 * RANK_BLOCK_SIZE:
        return count_preceding(np.int32(0), len(keys))
    block_count, remainder = map(np.int32, divmod(len(keys), RANK_BLOCK_SIZE))
    ranks = count_preceding(np.int32(0), int(remainder)) if remainder else jnp.zeros_like(keys, "i")
    return lax.fori_loop(np.int32(0), block_count, add_block, ranks)


def _is_efficient_sort(op: Op) -> bool:
    length = op.inputs[0].shape[op.params["dimension"]]
    return op.params["is_stable"] and length <= MAX_EFFICIENT_LENGTH


def _is_efficient_top_k(op: Op) -> bool:
    return op.inputs[0].shape[op.params["axis"]] <= MAX_EFFICIENT_LENGTH // 4


def _register_arg_reduction(name: str, reduce: Callable[..., jax.Array]) -> None:
    decomposition = Decomposition(partial(_decompose_arg_reduction, reduce))
    register_op(name, replace(OVER_NAMED_AXES, cost=Cost.SEQUENTIAL, decomposition=decomposition))


def _register_cumulative(name: str, combine: Combiner) -> None:
    decomposition = Decomposition(partial(_decompose_cumulative, combine))
    register_op(name, OpTraits(Cost.SEQUENTIAL, decomposition))


register_op(
    "sort", OpTraits(Cost.SORT, Decomposition(_decompose_sort, is_efficient=_is_efficient_sort))
)
register_op(
    "top_k",
    OpTraits(Cost.SEQUENTIAL, Decomposition(_decompose_top_k, is_efficient=_is_efficient_top_k)),
)
_register_arg_reduction("argmax", jnp.max)
_register_arg_reduction("argmin", jnp.min)
_register_cumulative("cumsum", lax.add)
_register_cumulative("cumprod", lax.mul)
_register_cumulative("cummax", lax.max)
_register_cumulative("cummin", lax.min)
