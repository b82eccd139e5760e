"""Primitives that XLA runs slowly or cannot inline, expressed in simpler ones.

Each module registers its primitives whole, with `register_op`. See `ir.op_traits.Decomposition`.
"""

from jaxnn.compiler.passes.decompositions import (  # noqa: F401
    indexing,
    linalg,
    ordering,
    windows,
    wrappers,
)
