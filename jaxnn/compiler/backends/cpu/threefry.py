"""JAX's random bits, hashed in one vectorized pass. On the CPU, JAX uses a loop of five."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnn.compiler.backends.cpu.xla_hints import force_store
from jaxnn.compiler.ir.analysis import is_partitionable_threefry
from jaxnn.compiler.ir.lanes import LaneValue, broadcast_to_lanes
from jaxnn.compiler.ir.nodes import Block, Op
from jaxnn.compiler.ir.op_traits import Cost, register_op
from jaxnn.compiler.ir.primitives import FUSIBLE
from jaxnn.compiler.ir.rewriting import map_ops
from jaxnn.compiler.passes.pipeline import PassContext

ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
PARITY = np.uint32(0x1BD11BDA)
MAX_UNSTORED_COUNT = 4  # for more counters than this, it pays to store a key's words separately

register_op("threefry_hash", replace(FUSIBLE, cost=Cost.HASH))


def select_threefry_hashes(block: Block, context: PassContext) -> Block:
    """Rename each operation that `emit_hash` can compute to "threefry_hash"."""

    def rename_hash(op: Op) -> list[Op]:
        return [replace(op, name="threefry_hash") if is_partitionable_threefry(op) else op]

    return map_ops(rename_hash, block)


def emit_hash(op: Op, inputs: Sequence[LaneValue], width: int) -> jax.Array:
    """Random bits, split keys, or keys with an integer folded in."""
    shape = op.outputs[0].shape
    lanes = [width] if any(value.is_varying for value in inputs) else []
    arrays = [value.array for value in inputs]
    if len(inputs) > 1:
        arrays = [
            broadcast_to_lanes(value, width, shape)
            if lanes
            else jnp.broadcast_to(value.array, shape)
            for value in inputs
        ]
    words = jax.random.key_data(arrays[0]).reshape(-1, 1, *lanes, 2)
    counters = [jnp.asarray(n).astype(np.uint32).reshape(words.shape[:-1]) for n in arrays[1:]]
    count, bit_width = prod(op.params.get("shape", ())), op.params.get("bit_width")
    flat = force_store(_hash_keys(count, bit_width, words, *counters))
    if bit_width:
        return flat.reshape((*shape, *lanes))
    return jax.random.wrap_key_data(flat.reshape((*shape, *lanes, 2)), impl="threefry2x32")


@partial(jax.jit, static_argnums=(0, 1))
def _hash_keys(
    count: int, bit_width: int | None, words: jax.Array, counter: jax.Array | None = None
) -> jax.Array:
    """For keys (n, 1, …, 2), either bits (n, count, …) or new keys (n, count, …, 2)."""
    shape = len(words), count, *words.shape[2:-1], *([] if bit_width else [2])
    axes = range(words.ndim - 1)
    broadcast = partial(lax.broadcast_in_dim, shape=shape, broadcast_dimensions=axes)
    counter = lax.broadcasted_iota(np.uint32, shape, 1) if counter is None else broadcast(counter)
    should_store = count > MAX_UNSTORED_COUNT
    high, low = (force_store(words[..., i]) if should_store else words[..., i] for i in (0, 1))
    a, b = compute_threefry(broadcast(high), broadcast(low), counter)
    if not bit_width:
        return lax.select(lax.broadcasted_iota(np.int32, shape, len(shape) - 1) == 0, a, b)
    if bit_width == 64:
        return a.astype(np.uint64) << 32 | b.astype(np.uint64)
    return (a ^ b).astype(f"uint{bit_width}")


def compute_threefry(
    high: jax.Array, low: jax.Array, counter: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Threefry-2x32 with 20 rounds (Salmon and others, 2011), of the block (0, counter)."""
    keys = high, low, high ^ low ^ PARITY
    a, b = high, low + counter
    for i in range(1, 6):
        for rotation in ROTATIONS[(i - 1) % 2]:
            a += b
            b = (b << np.uint32(rotation) | b >> np.uint32(32 - rotation)) ^ a
        a, b = a + keys[i % 3], b + (keys[(i + 1) % 3] + np.uint32(i))
    return a, b
