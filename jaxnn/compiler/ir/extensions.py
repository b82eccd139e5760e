"""Primitives that only the IR has. A backend that runs `decompose_ops` must implement them."""

from collections.abc import Callable
from dataclasses import replace

import jax
from jax import lax
from jax.extend import core

from jaxnn.compiler.ir.op_traits import Cost, register_op
from jaxnn.compiler.ir.primitives import FUSIBLE

type Combiner = Callable[[jax.Array, jax.Array], jax.Array]

# How each of JAX's scatters combines an old value with an update.
COMBINERS: dict[str, Combiner] = {
    "scatter": lambda old, update: update,
    "scatter-add": lax.add,
    "scatter-sub": lax.sub,
    "scatter-mul": lax.mul,
    "scatter-min": lax.min,
    "scatter-max": lax.max,
}


def take_rows(table: jax.Array, indices: jax.Array) -> jax.Array:
    """`table[indices]`, for a vector of indices that are in bounds."""
    return take_p.bind(table, indices)


def put_rows(
    table: jax.Array, indices: jax.Array, updates: jax.Array, combiner: str = "scatter"
) -> jax.Array:
    """Combine `table[indices[i]]` with `updates[i]`, in order. Index `len(table)` is dropped."""
    return put_p.bind(table, indices, updates, combiner=combiner)


def materialize(array: jax.Array) -> jax.Array:
    """The array, computed once and stored.

    A compiler may recompute an array for each reader, and round each copy differently. So an array
    that is compared with itself must be materialized first.
    """
    return materialize_p.bind(array)


take_p, put_p, materialize_p = map(core.Primitive, ["take", "put", "materialize"])
take_p.def_abstract_eval(
    lambda table, indices: jax.core.ShapedArray(indices.shape + table.shape[1:], table.dtype)
)
put_p.def_abstract_eval(lambda table, *_, combiner: jax.core.ShapedArray(table.shape, table.dtype))
materialize_p.def_abstract_eval(lambda array: array)

register_op("take", replace(FUSIBLE, cost=Cost.TAKE, is_expensive_to_repeat=True))
register_op("put", replace(FUSIBLE, cost=Cost.PUT, is_expensive_to_repeat=True))
register_op("materialize", FUSIBLE)
