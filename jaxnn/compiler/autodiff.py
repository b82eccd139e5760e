"""Forward-mode differentiation, for custom derivative rules."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.interpreters.ad import Zero

ZERO_TYPES = Zero, jax.custom_derivatives.SymbolicZero


def jvp_nonzero_tangents[T](
    function: Callable[..., T], primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[T, T]:
    """`jax.jvp`, skipping symbolic zeros: an infinite derivative times 0 would be NaN."""
    leaves, treedef = jax.tree.flatten(primals)
    tangent_leaves = jax.tree.leaves(tangents, is_leaf=lambda node: isinstance(node, ZERO_TYPES))
    nonzero = {i: t for i, t in enumerate(tangent_leaves) if not isinstance(t, ZERO_TYPES)}

    def call_function(*perturbed: jax.Array) -> T:
        values = dict(enumerate(leaves)) | dict(zip(nonzero, perturbed, strict=True))
        return function(*jax.tree.unflatten(treedef, values.values()))

    return jax.jvp(call_function, [leaves[i] for i in nonzero], list(nonzero.values()))
