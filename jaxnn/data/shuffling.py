"""A pseudorandom permutation of the rows for each epoch, computed without sorting."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

SMALL_ROW_COUNT, SMALL_ROUND_COUNT = 4096, 12
EXTRA_ROUND_COUNT = 6  # beyond log2(row_count)


@partial(jax.jit, static_argnames="row_count")
def generate_permutation(seed: jax.Array, epoch: jax.Array, row_count: int) -> jax.Array:
    """A permutation of range(row_count) that depends only on a uint32 `seed` and `epoch`.

    This is the swap-or-not shuffle. Each round pairs every index i with (pivot − i) mod
    row_count, and a pseudorandom bit decides whether to swap the pair. So the result is a
    permutation for any `row_count`. A round preserves the distance of two indices with
    probability ½.
    """
    round_count = _count_rounds(row_count)
    stream = _mix_bits(seed + _mix_bits(epoch.astype(jnp.uint32)))
    keys = _mix_bits(stream + np.arange(3 * round_count, dtype=np.uint32) * np.uint32(0x9E3779B9))
    pivots, slopes, offsets = keys.reshape(3, round_count)

    def swap_pairs(index: jax.Array, round_key: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        pivot, slope, offset = round_key
        # The arithmetic is unsigned, so the minimum is the value that has not wrapped around.
        partner = jnp.minimum(pivot - index, pivot - index + row_count)
        swap_bit = (slope * jnp.maximum(index, partner) + offset) >> 31
        return jnp.where(swap_bit == 1, partner, index), None

    indices = jnp.arange(row_count, dtype=jnp.uint32)
    return jax.lax.scan(swap_pairs, indices, (pivots % row_count, slopes, offsets))[0]


def _count_rounds(row_count: int) -> int:
    """After r rounds, about row_count / 2^r rows have never been swapped."""
    if row_count <= SMALL_ROW_COUNT:
        return SMALL_ROUND_COUNT
    return (row_count - 1).bit_length() + EXTRA_ROUND_COUNT


def _mix_bits(x: jax.Array) -> jax.Array:
    """MurmurHash3's finalizer: every bit of the result depends on every bit of x."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
