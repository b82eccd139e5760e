"""Selection between lanes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnn.compiler.backends.cpu.xla_hints import WORD_DTYPES, force_store
from jaxnn.compiler.ir.lanes import Arrays, LaneValue


def select_lanes(mask: jax.Array, new: Arrays, old: Arrays) -> list[jax.Array]:
    """The `new` arrays in the lanes of `mask`, and the `old` ones in the others.

    LLVM would turn a select into a masked store, which is slow on AMD's processors. So it gets
    the mask as bits.
    """
    mask_bits = force_store(-mask.astype(np.int32))

    def blend_arrays(new: jax.Array, old: jax.Array) -> jax.Array:
        if new.dtype not in WORD_DTYPES:
            return lax.select(jnp.broadcast_to(mask, new.shape), new, old)
        a, b = (lax.bitcast_convert_type(x, np.int32) for x in (new, old))
        blended = b ^ (a ^ b) & jnp.broadcast_to(mask_bits, a.shape)
        return lax.bitcast_convert_type(blended, new.dtype)

    return list(map(blend_arrays, new, old))


def fill_inactive_lanes(value: LaneValue, active: jax.Array) -> LaneValue:
    """The value with an active lane's data in each inactive lane, whose own may be invalid."""
    if not value.is_varying:
        return value
    source = lax.dynamic_index_in_dim(value.array, jnp.argmax(active), value.array.ndim - 1)
    [filled] = select_lanes(active, [value.array], [jnp.broadcast_to(source, value.array.shape)])
    return LaneValue(filled, True)
