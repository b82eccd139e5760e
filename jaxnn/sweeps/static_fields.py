"""Check the static fields of the modules that a trial returns. A result holds only one copy."""

import reprlib
from collections.abc import Iterator, Mapping
from functools import partial
from types import FunctionType
from typing import Any

import jax
import numpy as np
from jax.tree_util import KeyPath, keystr

from jaxnn.io.pytrees import PyTree, StaticField, is_array, is_module

MAX_COMPARISON_DEPTH = 8


def check_untraced(output: PyTree) -> None:
    """Raise if a static field holds a tracer, which would outlive its trace."""

    def has_tracer(value: object) -> bool:
        if isinstance(value, tuple | list):
            return any(map(has_tracer, value))
        return isinstance(value, jax.core.Tracer)

    for path, static in _find_static_data(output):
        if has_tracer(static):
            raise ValueError(
                f"The trial returns a module with a traced setting in a static field, at "
                f"output{keystr(path)}. Remove static=True from that field, or do not return the "
                "module."
            )


def describe_static_difference(a: PyTree, b: PyTree) -> str | None:
    """The first static field in which two outputs with the same leaves differ, if there is one."""
    for (path, first), (_, second) in zip(_find_static_data(a), _find_static_data(b), strict=False):
        if difference := _find_difference(first, second, MAX_COMPARISON_DEPTH):
            return "output{} has {} and {}".format(keystr(path), *map(reprlib.repr, difference))
    return None


def _find_static_data(tree: PyTree, path: KeyPath = ()) -> Iterator[tuple[KeyPath, object]]:
    nodes = jax.tree.leaves_with_path(tree, is_leaf=lambda n: n is not tree and is_module(n))
    if isinstance(tree, StaticField):
        yield path, tree.value
    elif is_module(tree):
        yield path, jax.tree_util.flatten_one_level(tree)[1]
    for inner_path, node in nodes:
        if is_module(node):
            yield from _find_static_data(node, (*path, *inner_path))


def _find_difference(a: Any, b: Any, depth: int) -> tuple[object, object] | None:
    """Compare by content, since each trace creates its own functions and marker objects."""
    if a is b or depth == 0:
        return None
    if type(a) is not type(b):
        return a, b
    if is_array(a):
        return None if np.array_equal(a, b) else (a, b)
    if (parts := _split_value(a)) is None:
        return None if a == b else (a, b)
    if len(parts) != len(other_parts := _split_value(b) or ()):
        return a, b
    differences = (
        _find_difference(*pair, depth - 1) for pair in zip(parts, other_parts, strict=True)
    )
    difference = next(filter(None, differences), None)
    return (a, b) if difference and callable(a) else difference


def _split_value(value: Any) -> tuple[object, ...] | None:
    """What determines the behavior of `value`, or None if its own `==` tells."""
    if isinstance(value, tuple | list):
        return tuple(value)
    if isinstance(value, Mapping):
        return tuple(value.items())
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, value.__defaults__, value.__kwdefaults__, *cells
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if type(value) is object:
        return ()
    is_compared_by_identity = type(value).__eq__ is object.__eq__ and not isinstance(value, type)
    return (vars(value),) if is_compared_by_identity and getattr(value, "__dict__", None) else None
