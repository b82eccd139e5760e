"""Helpers for arrays that are either concrete or traced."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxnn.io.pytrees import PyTree

type Array = jax.Array | np.ndarray
type Flag = bool | np.bool_ | Array  # a boolean scalar, which may be traced


def is_traced(tree: PyTree) -> bool:
    """Whether any leaf is a tracer, whose value is unknown until the compiled program runs."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def convert_to_array(values: object, dtype: DTypeLike | None = None) -> Array:
    """A JAX array if `values` is traced, else a NumPy array, on which checks compile nothing."""
    with np.errstate(over="ignore"):
        return (jnp if is_traced(values) else np).asarray(values, dtype)


def widen_dtype(dtype: np.dtype) -> np.dtype:
    """`dtype`, or float32 if it has under 32 bits: bfloat16 and uint8 cannot represent 257."""
    return dtype if jnp.dtype(dtype).itemsize >= 4 else jnp.dtype(jnp.float32)


def format_array_type(array: Any) -> str:
    """An array's dtype and shape, as in float32[100, 2]."""
    array = array if hasattr(array, "dtype") else np.asarray(array)
    return f"{array.dtype}{list(array.shape)}"
