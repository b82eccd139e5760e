"""Typed PRNG keys."""

from typing import Any

import jax


def is_prng_key(value: object) -> bool:
    """Whether an array, a tracer or anything else with a `dtype` holds typed PRNG keys."""
    dtype = getattr(value, "dtype", None)
    return dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def unwrap_prng_key(leaf: Any) -> Any:
    """A key as its uint32 words, and any other value unchanged."""
    return jax.random.key_data(leaf) if is_prng_key(leaf) else leaf
