"""Assign each leaf of a user's pytree its role: trainable, state, or static."""

import re
from collections.abc import Callable
from dataclasses import Field
from enum import Enum, auto
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import KeyPath, keystr

from jaxnn.compiler import is_traced_python_number
from jaxnn.data.arrays import is_traced
from jaxnn.io.pytrees import PyTree, StaticField, is_array, is_container, is_module
from jaxnn.models.params import (
    Alias,
    Buffer,
    Params,
    TracedField,
    is_buffer,
    is_placeholder,
    is_wrapper,
    restore_key,
    restore_structure,
)

MISMATCH_HINT = "Use the model that the parameters were saved from."


class Scope(Enum):
    """What the enclosing nodes say about a leaf."""

    PARAMETER = auto()  # a Python float becomes a trainable array
    FIELD = auto()  # of a module: a Python number is static, also if a sweep traces it
    ARRAY_FIELD = auto()  # of a module, and annotated as an array
    STATE = auto()
    STATE_FIELD = auto()  # as FIELD, but an array is state


# A library's convention: the scope of a child, from its parent, its key and its parent's depth.
# None inherits the scope.
type ScopeRule = Callable[[Any, Any, int], Scope | None]


def partition_leaves(params: Params, find_scope: ScopeRule) -> Params:
    """The partitioned form of `params`. Leaves that are already wrapped stay as they are."""

    def partition_node(path: KeyPath, node: PyTree, scope: Scope) -> PyTree:
        if is_wrapper(node):
            return node
        if jax.tree_util.all_leaves([node]):
            return _wrap_leaf(path, node, scope)
        children, structure = jax.tree.flatten_with_path(node, lambda child: child is not node)
        return jax.tree.unflatten(
            structure,
            [
                partition_node((*path, key), child, get_scope(path, node, key, scope))
                for (key,), child in children
            ],
        )

    def get_scope(path: KeyPath, parent: PyTree, key: object, scope: Scope) -> Scope:
        return find_scope(parent, key, len(path)) or _inherit_scope(parent, key, scope)

    return partition_node((), params, Scope.PARAMETER)


def _inherit_scope(parent: object, key: object, scope: Scope) -> Scope:
    if is_container(parent) or scope is Scope.STATE:
        return scope
    field = getattr(parent, "__dataclass_fields__", {}).get(getattr(key, "name", None))
    return Scope.ARRAY_FIELD if field and _is_annotated_as_array(field) else Scope.FIELD


@lru_cache(maxsize=1024)
def _is_annotated_as_array(field: Field) -> bool:
    """Read as text, which covers postponed annotations and jaxtyping's classes alike."""
    words = set(re.findall(r"\w+", re.sub(r"'[^']*'\]", "", str(field.type))))
    return bool(words & {"Array", "ndarray"}) and not words & {"bool", "int", "float", "complex"}


def _wrap_leaf(path: KeyPath, leaf: Any, scope: Scope) -> object:
    if scope in (Scope.FIELD, Scope.STATE_FIELD):
        if not is_array(leaf) or isinstance(leaf, np.generic):  # such as 1 / np.sqrt(width)
            return StaticField(leaf)
        if is_traced_python_number(leaf):
            return TracedField(leaf)
    elif scope is Scope.PARAMETER and type(leaf) is int:
        raise TypeError(
            f"params{keystr(path)} is the integer {leaf}. Write {leaf}.0 for a trainable "
            f"parameter, or jnp.array({leaf}) for a non-trainable one."
        )
    elif scope is Scope.ARRAY_FIELD and type(leaf) is float:  # in a sweep it would be trained
        raise TypeError(
            f"params{keystr(path)} is the Python float {leaf}, in a field that is annotated as an "
            f"array. Write jnp.array({leaf}) to train it, or annotate it as float to keep it fixed."
        )
    elif type(leaf) in (float, complex) or (scope is Scope.STATE and type(leaf) in (bool, int)):
        leaf = np.asarray(leaf)
    if not is_array(leaf):
        return StaticField(leaf)
    return Buffer(leaf) if scope in (Scope.STATE, Scope.STATE_FIELD) else leaf


def has_modules(params: Params) -> bool:
    return any(map(is_module, jax.tree.leaves(params, is_leaf=is_module)))


def has_placeholders(params: Params) -> bool:
    return any(map(is_placeholder, jax.tree.leaves(params, is_leaf=is_placeholder)))


def copy_roles(template: Params, params: Params) -> Params | None:
    """`params`, partitioned as `template` is, or None if the paths of their leaves differ.

    A field that a sweep traced comes back as an array, and tied variables as copies. So only the
    model's own `init` shows their roles.
    """
    expected = jax.tree.leaves_with_path(template, is_leaf=is_wrapper)
    nodes, structure = jax.tree.flatten_with_path(params, is_leaf=is_wrapper)
    if [path for path, _ in expected] != [path for path, _ in nodes]:
        return None
    pairs = zip(expected, nodes, strict=True)
    return jax.tree.unflatten(structure, [_copy_role(role, leaf) for (_, role), (_, leaf) in pairs])


def _copy_role(role: Any, leaf: Any) -> object:
    if isinstance(role, Alias):
        return role
    if isinstance(role, StaticField | TracedField):
        if not is_array(leaf):
            return StaticField(leaf)
        return TracedField(leaf) if leaf.ndim or is_traced(leaf) else StaticField(leaf.item())
    leaf = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
    return Buffer(restore_key(role.value, leaf)) if is_buffer(role) else restore_key(role, leaf)


def restore_modules(template: Params, stored: Params) -> Params:
    """Loaded parameters, with the classes and static fields of the partitioned `template`."""

    def is_omitted(node: object) -> bool:
        return is_placeholder(node, StaticField.__name__, "_Setting")  # its name in format 2

    roles = jax.tree.leaves(template, is_leaf=is_wrapper)
    leaves = jax.tree.leaves(stored, is_leaf=is_omitted)
    if len(leaves) == len(roles):
        pairs = zip(roles, leaves, strict=True)
        leaves = [leaf for role, leaf in pairs if is_buffer(role) or not is_wrapper(role)]
    leaves = [jnp.asarray(x) if type(x) is float else x for x in leaves if not is_omitted(x)]
    return restore_structure(template, leaves, "params", MISMATCH_HINT)
