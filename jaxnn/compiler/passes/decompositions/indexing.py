"""Every gather and scatter as `take` or `put`, which read and write whole rows of a table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnn.compiler.ir import lanes
from jaxnn.compiler.ir.extensions import COMBINERS, put_rows, take_rows
from jaxnn.compiler.ir.nodes import Op
from jaxnn.compiler.ir.op_traits import Cost, Decomposition, OpTraits, Replacement, register_op
from jaxnn.compiler.ir.primitives import FUSIBLE

Mode = lax.GatherScatterMode
SUPPORTED_MODES = Mode.CLIP, Mode.FILL_OR_DROP, Mode.PROMISE_IN_BOUNDS


class Windows(NamedTuple):
    """Windows of one size in an array, each with its own start.

    Attributes:
        indexed_axes: the axes that a window covers in part. They make the rows of the table.
        whole_axes: the axes that a window covers whole.
        rows: the row indices, after clamping, as (*batch, *window sizes along `indexed_axes`).
        in_bounds: for each window of the batch, whether it needed no clamping.
    """

    indexed_axes: list[int]
    whole_axes: list[int]
    rows: jax.Array
    in_bounds: jax.Array


def has_int32_indices(op: Op) -> bool:
    """Whether an int32 can index every element of the first operand."""
    return op.inputs[0].size < 2**31


def _decompose_gather(op: Op) -> Replacement | None:
    dims, sizes, mode = (op.params[name] for name in ("dimension_numbers", "slice_sizes", "mode"))

    def gather_windows(x: jax.Array, indices: jax.Array) -> jax.Array:
        batch, batch_axes = indices.shape[:-1], dims.operand_batching_dims
        starts = _split_starts(
            indices, dims.start_index_map, batch_axes, dims.start_indices_batching_dims
        )
        values = _read_windows(x, windows := _locate_windows(x.shape, sizes, starts, batch))
        if mode == Mode.FILL_OR_DROP:
            in_bounds = lax.broadcast_in_dim(windows.in_bounds, values.shape, range(len(batch)))
            values = lax.select(in_bounds, values, lax.full_like(values, op.params["fill_value"]))
        values = values.squeeze([len(batch) + a for a in (*dims.collapsed_slice_dims, *batch_axes)])
        return jnp.moveaxis(values, range(len(batch), values.ndim), dims.offset_dims)

    return gather_windows if mode in SUPPORTED_MODES and has_int32_indices(op) else None


def _decompose_scatter(op: Op) -> Replacement | None:
    dims, mode = op.params["dimension_numbers"], op.params["mode"]

    def scatter_windows(x: jax.Array, indices: jax.Array, updates: jax.Array) -> jax.Array:
        batch, batch_axes = indices.shape[:-1], dims.operand_batching_dims
        updates = jnp.moveaxis(updates, dims.update_window_dims, range(len(batch), updates.ndim))
        inserted_axes = [len(batch) + axis for axis in (*dims.inserted_window_dims, *batch_axes)]
        updates = jnp.expand_dims(updates, inserted_axes)
        starts = _split_starts(
            indices,
            dims.scatter_dims_to_operand_dims,
            batch_axes,
            dims.scatter_indices_batching_dims,
        )
        windows = _locate_windows(x.shape, updates.shape[len(batch) :], starts, batch)
        return _write_windows(x, windows, updates, op.name, drop=mode != Mode.CLIP)

    has_custom_combiner = op.name == "scatter" and op.params["update_jaxpr"] is not None
    is_boolean_arithmetic = op.name != "scatter" and op.inputs[0].dtype == bool
    is_supported = mode in SUPPORTED_MODES and not (has_custom_combiner or is_boolean_arithmetic)
    return scatter_windows if is_supported and has_int32_indices(op) else None


def _decompose_dynamic_slice(op: Op) -> Replacement | None:
    def read_slice(x: jax.Array, *starts: jax.Array) -> jax.Array:
        windows = _locate_windows(x.shape, op.outputs[0].shape, dict(enumerate(starts)), ())
        return _read_windows(x, windows)

    return read_slice if has_int32_indices(op) else None


def _decompose_dynamic_update(op: Op) -> Replacement | None:
    def write_slice(x: jax.Array, update: jax.Array, *starts: jax.Array) -> jax.Array:
        windows = _locate_windows(x.shape, update.shape, dict(enumerate(starts)), ())
        return _write_windows(x, windows, update, "scatter", drop=False)

    return write_slice if has_int32_indices(op) else None


def _split_starts(
    indices: jax.Array,
    axes: Sequence[int],
    batch_axes: Sequence[int],
    index_batch_axes: Sequence[int],
) -> dict[int, jax.Array]:
    """The windows' starts along each axis: an index, or else the window's position in the batch."""
    positions = (lax.broadcasted_iota(jnp.int32, indices.shape[:-1], a) for a in index_batch_axes)
    starts = {axis: indices[..., i] for i, axis in enumerate(axes)}
    return starts | dict(zip(batch_axes, positions, strict=True))


def _locate_windows(
    shape: Sequence[int], sizes: Sequence[int], starts: dict[int, jax.Array], batch: Sequence[int]
) -> Windows:
    indexed_axes = [axis for axis, length in enumerate(shape) if sizes[axis] < length]
    rows_shape = (*batch, *(sizes[axis] for axis in indexed_axes))
    rows, in_bounds = jnp.zeros(rows_shape, jnp.int32), jnp.ones(batch, bool)
    for axis, length in enumerate(shape):
        start = jnp.asarray(starts.get(axis, np.int32(0)))
        max_start = min(length - sizes[axis], jnp.iinfo(start.dtype).max)
        clamped = lax.clamp(start.dtype.type(0), start, start.dtype.type(max_start))
        in_bounds &= clamped == start
        if axis in indexed_axes:
            first = lax.broadcast_in_dim(clamped.astype(jnp.int32), rows_shape, range(start.ndim))
            window_axis = len(batch) + indexed_axes.index(axis)
            offsets = lax.broadcasted_iota(jnp.int32, rows_shape, window_axis)
            rows = rows * np.int32(length) + first + offsets
    whole_axes = [axis for axis in range(len(shape)) if axis not in indexed_axes]
    return Windows(indexed_axes, whole_axes, rows, in_bounds)


def _reshape_to_table(x: jax.Array, windows: Windows) -> jax.Array:
    row_shape = (x.shape[axis] for axis in windows.whole_axes)
    return x.transpose(windows.indexed_axes + windows.whole_axes).reshape(-1, *row_shape)


def _read_windows(x: jax.Array, windows: Windows) -> jax.Array:
    """The windows, as (*batch, *sizes)."""
    table, batch_rank = _reshape_to_table(x, windows), windows.in_bounds.ndim
    values = take_rows(table, windows.rows.ravel()).reshape(windows.rows.shape + table.shape[1:])
    inverse = np.argsort(windows.indexed_axes + windows.whole_axes)
    return values.transpose(*range(batch_rank), *(batch_rank + inverse))


def _write_windows(
    x: jax.Array, windows: Windows, updates: jax.Array, combiner: str, drop: bool
) -> jax.Array:
    """`x` combined with `updates` (*batch, *sizes). `drop` skips the windows out of bounds."""
    table, batch_rank = _reshape_to_table(x, windows), windows.in_bounds.ndim
    order = windows.indexed_axes + windows.whole_axes
    updates = updates.transpose(*range(batch_rank), *(batch_rank + axis for axis in order))
    updates = updates.reshape(-1, *table.shape[1:])
    in_bounds = lax.broadcast_in_dim(windows.in_bounds, windows.rows.shape, range(batch_rank))
    rows = jnp.where(in_bounds, windows.rows, np.int32(len(table))) if drop else windows.rows
    table = put_rows(table, rows.ravel(), updates, combiner)
    return table.reshape([x.shape[axis] for axis in order]).transpose(np.argsort(order))


register_op(" ".join(COMBINERS), OpTraits(Cost.SCATTER, Decomposition(_decompose_scatter)))
# XLA's own forms of these are slow only where each lane has its own indices.
register_op(
    "gather",
    replace(
        FUSIBLE,
        cost=Cost.GATHER,
        decomposition=Decomposition(_decompose_gather, first_varying_input=1),
        is_expensive_to_repeat=True,
    ),
)
register_op(
    "dynamic_slice",
    replace(
        FUSIBLE,
        cost=Cost.DYNAMIC_SLICE,
        decomposition=Decomposition(_decompose_dynamic_slice, first_varying_input=1),
        lane_rule=lanes.batch_dynamic_slice,
    ),
)
register_op(
    "dynamic_update_slice",
    replace(
        FUSIBLE,
        cost=Cost.DYNAMIC_UPDATE,
        decomposition=Decomposition(_decompose_dynamic_update, first_varying_input=2),
    ),
)
