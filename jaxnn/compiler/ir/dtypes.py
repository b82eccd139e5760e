"""The dtypes on which rewrites are safe."""

import jax
import numpy as np

from jaxnn.compiler.ir.nodes import Var

# In a narrower float, the order of a sum decides its value and not only its rounding.
FULL_PRECISION_FLOATS = frozenset({np.dtype(np.float32), np.dtype(np.float64)})


def has_numeric_dtype(var: Var) -> bool:
    """Whether it is an array of float32, float64, whole-byte integers or booleans."""
    if not isinstance(var.aval, jax.core.ShapedArray) or not isinstance(var.dtype, np.dtype):
        return False
    return var.dtype in FULL_PRECISION_FLOATS or var.dtype.kind in "biu"


def is_threefry_key(var: Var) -> bool:
    return str(var.dtype) == "key<fry>"
