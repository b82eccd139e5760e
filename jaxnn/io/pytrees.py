"""The type of a pytree, and the static fields of the modules in one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from numbers import Number
from operator import is_
from typing import Any

import jax

type PyTree = Any  # users register their own node classes, so no static type covers all pytrees


@jax.tree_util.register_static
@dataclass(frozen=True)
class StaticField:
    """A module's field that is not an array, such as an activation, as a pytree with no leaves."""

    value: Any


class StaticHolder:
    """A pytree node that keeps static fields wrapped, so that JAX can map over it."""

    __slots__ = ()


def is_array(leaf: object) -> bool:
    return hasattr(leaf, "shape") and hasattr(leaf, "dtype")


def is_container(node: object) -> bool:
    return isinstance(node, Mapping | list | tuple)


def has_base_class(node: object, package: str, name: str) -> bool:
    """`isinstance`, for a class of a library that may not be installed."""
    return _is_subclass(type(node), package, name)  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def _is_subclass(subclass: type, package: str, name: str) -> bool:
    return any(
        cls.__name__ == name and f"{cls.__module__}.".startswith(f"{package}.")
        for cls in subclass.__mro__
    )


def is_module(node: object) -> bool:
    """Whether it is a pytree node of a class of its own, and neither a container nor a leaf."""
    return not (node is None or is_container(node) or jax.tree_util.all_leaves([node]))


def is_static_field(module: object, leaf: object) -> bool:
    """By Equinox's convention only arrays are dynamic. In other classes numbers are, too."""
    is_number = isinstance(leaf, Number) and not has_base_class(module, "equinox", "Module")
    return not (is_array(leaf) or is_number)


def wrap_static_fields(
    tree: PyTree, is_static: Callable[[object, object], bool] = is_static_field
) -> PyTree:
    """Hide the static leaves of each module, so that JAX can pass the tree on."""

    def wrap_module(module: object) -> object:
        def wrap_child(child: object) -> object:
            if is_module(child):
                return wrap_module(child)
            return StaticField(child) if is_static(module, child) else child

        return _map_nodes(wrap_child, module, lambda node: node is not module and is_module(node))

    return _map_nodes(lambda node: wrap_module(node) if is_module(node) else node, tree, is_module)


def unwrap_static_fields(tree: PyTree) -> PyTree:
    """The tree with each `StaticField` replaced by its value, except inside a `StaticHolder`."""
    return _map_nodes(
        lambda node: node.value if isinstance(node, StaticField) else node,
        tree,
        lambda node: isinstance(node, StaticField | StaticHolder),
    )


def _map_nodes(
    function: Callable[[Any], object], tree: PyTree, is_leaf: Callable[[object], bool]
) -> PyTree:
    """`jax.tree.map`, but an unchanged tree is not copied, and so keeps its shared references."""
    nodes, structure = jax.tree.flatten(tree, is_leaf)
    new_nodes = list(map(function, nodes))
    return tree if all(map(is_, new_nodes, nodes)) else jax.tree.unflatten(structure, new_nodes)
