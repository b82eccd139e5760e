"""Run tiles from a queue. A preempted run is queued again, and restarts among other slow runs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnn.compiler.backends.cpu.rows import update_row
from jaxnn.compiler.backends.cpu.xla_hints import call_as_kernel
from jaxnn.compiler.backends.tiling import TileByIndex, compute_tile_indices, gather_rows

DROPPED_INDEX = np.int32(2**31 - 1)


class _Queue(NamedTuple):
    """A ring buffer of run indices, which holds `length` of them from position `head` on."""

    runs: jax.Array
    head: jax.Array
    length: jax.Array


def run_tiles_from_queue(
    compute_tile: TileByIndex, buffers: list[jax.Array], run_count: jax.Array, size: int, width: int
) -> list[jax.Array]:
    """A `TileLoop` for a block that `make_main_loop_preemptible` has changed."""

    def body_fn(state: tuple[_Queue, list[jax.Array]]) -> tuple[_Queue, list[jax.Array]]:
        queue, buffers = state
        positions = compute_tile_indices(queue.head, queue.length, width) % size
        indices = gather_rows(queue.runs, positions)
        *outputs, is_unfinished = compute_tile(indices, queue.length, queue.length > width)
        # The buffers stay outside the kernel, which would copy them whole.
        rows = jnp.where(lax.iota(np.int32, width) < queue.length, indices, DROPPED_INDEX)
        buffers = [
            buffer.at[rows].set(output, mode="drop", wrap_negative_indices=False)
            for buffer, output in zip(buffers, outputs, strict=True)
        ]
        return call_as_kernel(_requeue_runs, queue, indices, is_unfinished), buffers

    initial = _Queue(lax.iota(np.int32, size), jnp.int32(0), run_count), buffers
    return lax.while_loop(lambda state: state[0].length > 0, body_fn, initial)[1]


def _requeue_runs(queue: _Queue, indices: jax.Array, is_unfinished: jax.Array) -> _Queue:
    """The queue after the tile that held the runs `indices`, with its unfinished ones added."""
    size, taken = len(queue.runs), jnp.minimum(queue.length, len(indices))

    def requeue_lane(
        lane: jax.Array, state: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        tail, runs = state
        runs = update_row(runs, jnp.where(is_unfinished[lane], tail % size, size), indices[lane])
        return tail + is_unfinished[lane].astype(np.int32), runs

    initial = queue.head + queue.length, queue.runs
    tail, runs = lax.fori_loop(np.int32(0), taken, requeue_lane, initial)
    return _Queue(runs, (queue.head + taken) % size, tail - queue.head - taken)
