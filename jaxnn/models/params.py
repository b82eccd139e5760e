"""Partitioned parameters: the form in which the training loop holds a model's pytree.

It is the user's own pytree, in which a wrapper encloses each leaf that its dtype does not already
mark as non-trainable. So every leaf is an array, and the state travels with the parameters.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import KeyPath, keystr
from jax.typing import DTypeLike

from jaxnn.compiler import is_prng_key
from jaxnn.data.arrays import Array
from jaxnn.io.pytrees import PyTree, StaticField, is_array
from jaxnn.io.records import is_placeholder_class

type Params = PyTree  # of arrays. A Network's is a tuple of [W|b] matrices.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Buffer:  # Saved files contain this class name.
    """An array of non-trainable state, such as a running mean."""

    value: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TracedField:  # Saved files contain this class name.
    """A module's Python number that a sweep traces. Like a `StaticField`, it is never restored."""

    value: Any


@jax.tree_util.register_static
@dataclass(frozen=True)
class Alias:
    """A further reference to the variable at `index`, as for tied weights."""

    index: int


def is_wrapper(node: object) -> bool:
    return isinstance(node, Buffer | StaticField | TracedField | Alias)


def is_wrapped(node: object) -> bool:
    """Whether it is a wrapper that holds an array, or the loaded form of one."""
    return is_buffer(node) or is_placeholder(node, Buffer.__name__) or _is_traced_field(node)


def is_buffer(node: object) -> bool:
    return isinstance(node, Buffer)


def is_trainable(leaf: Array) -> bool:
    """Whether it is an array of a floating-point or complex dtype."""
    return is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.inexact)


def select_trainable(params: Params) -> Params:
    """`params` with None for each leaf that is not trainable."""
    return jax.tree.map(lambda x: x if is_trainable(x) else None, params, is_leaf=is_wrapper)


def replace_trainable(params: Params, trainable: Params) -> Params:
    """`params` with the leaves of `trainable`, which has the structure of `select_trainable`."""
    return jax.tree.map(
        lambda old, new: old if new is None else new, params, trainable, is_leaf=is_wrapper
    )


def get_buffers(params: Params) -> dict[str, Any]:
    """The model's state, by path."""
    nodes = jax.tree.leaves_with_path(params, is_leaf=is_wrapper)
    return {keystr(path): node.value for path, node in nodes if is_buffer(node)}


def replace_buffers(params: Params, buffers: dict[str, Any]) -> Params:
    """`params` with the state `buffers`, from `get_buffers`."""
    if not buffers:
        return params
    return jax.tree.map_with_path(
        lambda path, node: Buffer(buffers[name]) if (name := keystr(path)) in buffers else node,
        params,
        is_leaf=is_wrapper,
    )


def unwrap_arrays(params: Params) -> Params:
    """`params` without the wrappers that hold an array."""
    return jax.tree.map(
        lambda node: node.value if isinstance(node, Buffer | TracedField) else node,
        params,
        is_leaf=is_wrapper,
    )


def cast_params(params: Params, dtype: DTypeLike | None) -> Params:
    """Cast the real floating-point parameters to `dtype`, and the state too unless it is 16-bit."""
    if dtype is None:
        return params
    dtype = jax.dtypes.canonicalize_dtype(dtype)

    def cast_node(node: Any) -> object:
        if is_buffer(node) and np.dtype(dtype).itemsize >= 4:  # a 16-bit running mean stalls
            return Buffer(cast_node(node.value))
        is_real = is_array(node) and jnp.issubdtype(node.dtype, jnp.floating)
        return node.astype(dtype) if is_real else node

    return jax.tree.map(cast_node, params, is_leaf=is_wrapper)


def restore_structure(template: PyTree, stored: PyTree, name: str, hint: str) -> PyTree:
    """The leaves of `stored` in the containers of `template`, which a file does not preserve."""
    nodes, structure = jax.tree.flatten_with_path(template, is_leaf=_is_traced_field)
    leaves = [x for x in jax.tree.leaves(stored, _is_traced_field) if not _is_traced_field(x)]
    if len(leaves) != (expected_count := sum(not _is_traced_field(node) for _, node in nodes)):
        raise ValueError(
            f"{name} does not match this call: it has {len(leaves)} leaves; expected "
            f"{expected_count}. {hint}"
        )
    remaining = iter(leaves)

    def restore_leaf(path: KeyPath, expected: Any) -> object:
        if _is_traced_field(expected):
            return expected
        leaf = restore_key(expected, next(remaining))
        if jnp.shape(leaf) != jnp.shape(expected):
            raise ValueError(
                f"{name} does not match this call: leaf {keystr(path)} has shape "
                f"{jnp.shape(leaf)}; expected {jnp.shape(expected)}. {hint}"
            )
        return leaf

    return jax.tree.unflatten(structure, [restore_leaf(*node) for node in nodes])


def restore_key(expected: Any, leaf: Any) -> Any:
    """`leaf`, as a PRNG key if `expected` is one. A sweep returns a key as its integer data."""
    is_key_data = is_array(leaf) and leaf.dtype == np.uint32 and leaf.ndim > 0
    if is_key_data and is_array(expected) and is_prng_key(expected):
        return jax.random.wrap_key_data(leaf, dtype=expected.dtype)
    return leaf


def is_placeholder(node: object, *names: str) -> bool:
    """Whether `load` made it in place of another class, which has one of `names`, if any."""
    return is_placeholder_class(type(node)) and (not names or type(node).__name__ in names)


def _is_traced_field(node: object) -> bool:
    return isinstance(node, TracedField) or is_placeholder(node, TracedField.__name__)
