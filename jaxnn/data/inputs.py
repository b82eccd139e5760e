"""The inputs of a model: one array, or a pytree of arrays, with rows on the first axis."""

from collections.abc import Callable
from typing import Any

import jax

from jaxnn.io.pytrees import PyTree

type Inputs = PyTree


def is_input_leaf(node: object) -> bool:
    """Whether a sequence stands for one array: any list, and a tuple of numbers or of sequences."""

    def has_arrays(item: object) -> bool:
        if type(item) is tuple:
            return any(map(has_arrays, item))
        return isinstance(item, dict) or bool(getattr(item, "shape", ()))

    return type(node) is list or (type(node) is tuple and not has_arrays(node))


def map_inputs(function: Callable[[Any], object], x: Inputs) -> Inputs:
    return jax.tree.map(function, x, is_leaf=is_input_leaf)


def count_input_rows(x: Inputs) -> int:
    return len(jax.tree.leaves(x, is_leaf=is_input_leaf)[0])
