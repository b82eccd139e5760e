"""Map the program of one run over many runs, a tile at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnn.compiler.backends.base import Plan
from jaxnn.compiler.ir.lanes import Arrays

# Takes a tile's inputs, with the runs first, and a mask of the lanes that hold a run.
type TileFunction = Callable[[Arrays, jax.Array], Arrays]


class TileByIndex(Protocol):
    def __call__(self, indices: jax.Array, active_count: jax.Array, *extra: jax.Array) -> Arrays:
        """The outputs of the runs `indices`, of which the first `active_count` are real."""


type TileLoop = Callable[[TileByIndex, list[jax.Array], jax.Array, int, int], list[jax.Array]]


def vmap_function(
    function: Callable[..., Arrays], mapped: Sequence[bool], inputs: Arrays
) -> Arrays:
    return jax.vmap(function, [0 if is_mapped else None for is_mapped in mapped])(*inputs)


def batch_function(function: Callable[..., Arrays], plan: Plan) -> TileFunction:
    """The tile function of a function of one run, for a layout without lanes."""
    mapped = plan.program.mapped

    def compute_tile(inputs: Arrays, active: jax.Array) -> Arrays:
        if plan.layout.width > 1:
            return vmap_function(function, mapped, inputs)
        pairs = zip(inputs, mapped, strict=True)
        outputs = function(*(array[0] if is_mapped else array for array, is_mapped in pairs))
        return [jnp.asarray(array)[None] for array in outputs]

    return compute_tile


def gather_rows(table: jax.Array, indices: jax.Array) -> jax.Array:
    return table.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def compute_tile_indices(first: jax.Array, count: jax.Array, width: int) -> jax.Array:
    """`width` indices from `first` on, of which those past `count` repeat the last valid one."""
    return first + jnp.minimum(lax.iota(np.int32, width), count - 1)


def run_tiles_in_order(
    compute_tile: TileByIndex, buffers: list[jax.Array], run_count: jax.Array, size: int, width: int
) -> list[jax.Array]:
    def body_fn(index: jax.Array, buffers: list[jax.Array]) -> list[jax.Array]:
        first, count = index * width, run_count - index * width
        outputs = compute_tile(compute_tile_indices(first, count, width), count)
        update = partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        return [update(old, new) for old, new in zip(buffers, outputs, strict=True)]

    tile_count = lax.div(run_count + (width - 1), np.int32(width))
    return lax.fori_loop(np.int32(0), tile_count, body_fn, buffers)


def map_tiles(
    plan: Plan,
    compute_tile: TileFunction,
    inputs: Arrays,
    run_count: jax.Array | None,
    run_tiles: TileLoop = run_tiles_in_order,
) -> list[jax.Array]:
    """Like `vmap` over the first axis of the mapped inputs, but for the first `run_count` runs."""
    pairs, width = list(zip(inputs, plan.program.mapped, strict=True)), plan.layout.width
    size = next(len(array) for array, is_mapped in pairs if is_mapped)

    def compute_runs(indices: jax.Array, active_count: jax.Array, *extra: jax.Array) -> Arrays:
        tile = [gather_rows(jnp.asarray(a), indices) if is_mapped else a for a, is_mapped in pairs]
        return compute_tile([*tile, *extra], lax.iota(np.int32, width) < active_count)

    padded_size, outputs = -(-size // width) * width, plan.program.block.outputs
    buffers = [jnp.zeros((padded_size, *var.shape), var.dtype) for var in outputs]
    if not size:
        return buffers
    run_count = jnp.int32(size if run_count is None else run_count)
    return [buffer[:size] for buffer in run_tiles(compute_runs, buffers, run_count, size, width)]
