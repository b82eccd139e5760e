"""`take` and `put`: read and write the rows of a table, where each lane has its own indices."""

from collections.abc import Sequence
from functools import partial
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnn.compiler.backends.tiling import gather_rows
from jaxnn.compiler.ir.extensions import COMBINERS, Combiner
from jaxnn.compiler.ir.lanes import LaneValue, broadcast_to_lanes

# Up to about this size, a select over every row in all lanes beats an indexed access in each.
MAX_SELECTED_ROWS = 8
MAX_EXTRA_SELECTED_ELEMENTS = 16

_slice_array = partial(lax.dynamic_slice, allow_negative_indices=False)
_get_row = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)


def emit_take(table: LaneValue, indices: LaneValue, width: int) -> jax.Array:
    x = jnp.asarray(table.array)
    if not indices.is_varying:
        return gather_rows(x, indices.array)
    row_shape = x.shape[1 : -1 if table.is_varying else None]
    requested = broadcast_to_lanes(indices, width, (len(indices.array), *row_shape))
    x = x if table.is_varying else x[..., None]
    if len(x) > MAX_SELECTED_ROWS:
        offsets = lax.iota(np.int32, x.size // len(x)).reshape(1, *x.shape[1:])
        return gather_rows(x.ravel(), requested * np.int32(offsets.size) + offsets)
    result, *others = (jnp.broadcast_to(row, requested.shape) for row in x)
    for index, row in enumerate(others, 1):
        result = lax.select(requested == np.int32(index), row, result)
    return result


def is_written_by_select(shape: Sequence[int]) -> bool:
    """Whether lanes write to a table of this shape by a select over all of it."""
    return (shape[0] - MAX_SELECTED_ROWS) * prod(shape[1:]) <= MAX_EXTRA_SELECTED_ELEMENTS


def emit_put(
    table: LaneValue, indices: LaneValue, updates: LaneValue, combiner: str, width: int
) -> jax.Array:
    is_varying = table.is_varying or indices.is_varying or updates.is_varying
    x, values = (
        broadcast_to_lanes(value, width) if is_varying else jnp.asarray(value.array)
        for value in (table, updates)
    )
    rows, combine = jnp.asarray(indices.array), COMBINERS[combiner]

    def update_shared_row(i: jax.Array, x: jax.Array) -> jax.Array:
        return update_row(x, _get_row(rows, i), _get_row(values, i), combine)

    def update_by_select(i: jax.Array, x: jax.Array) -> jax.Array:
        row, value = (jnp.broadcast_to(_get_row(a, i), x.shape) for a in (rows, values))
        is_target = lax.broadcasted_iota(np.int32, x.shape, 0) == row
        return lax.select(is_target, combine(x, value), x)

    def update_each_lane(i: jax.Array, x: jax.Array) -> jax.Array:
        def update_lane(lane: jax.Array, x: jax.Array) -> jax.Array:
            value = _slice_array(values, _make_starts(i, x.ndim, lane), (1, *x.shape[1:-1], 1))[0]
            row = _slice_array(rows, _make_starts(i, 2, lane), (1, 1))[0, 0]
            return update_row(x, row, value, combine, lane)

        return lax.fori_loop(np.int32(0), np.int32(width), update_lane, x)

    update = update_shared_row
    if indices.is_varying:
        update = update_by_select if is_written_by_select(x.shape[:-1]) else update_each_lane
    if len(values) == 1:
        return update(np.int32(0), x)  # type: ignore[arg-type]
    return lax.fori_loop(np.int32(0), np.int32(len(values)), update, x)


def update_row(
    x: jax.Array,
    row: jax.Array,
    value: jax.Array,
    combine: Combiner = COMBINERS["scatter"],
    lane: jax.Array | None = None,
) -> jax.Array:
    """One step of `put`, in all lanes or in one."""
    starts = _make_starts(row, x.ndim, lane)
    old = _slice_array(x, starts, (1, *value.shape))
    new = lax.select(row < np.int32(len(x)), combine(old, value[None]), old)
    return lax.dynamic_update_slice(x, new, starts, allow_negative_indices=False)


def _make_starts(row: jax.Array, rank: int, lane: jax.Array | None) -> list[jax.Array]:
    lanes = [] if lane is None else [lane]
    return [jnp.int32(i) for i in (row, *[0] * (rank - 1 - len(lanes)), *lanes)]
