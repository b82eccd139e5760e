"""Compiled programs, and the keys under which they are cached.

The resume key of a sweep hashes the same key, so both cover all that can change a result.
"""

import threading
from collections.abc import Callable, Hashable
from enum import Enum
from typing import Any

import jax
import numpy as np
from cachetools import LRUCache
from jax.extend import core

from jaxnn.compiler.ir.nodes import Block, Op, Var
from jaxnn.compiler.jaxpr_import import is_program
from jaxnn.compiler.options import get_result_options

MAX_ENTRIES = 256  # each executable takes memory maps, of which Linux allows a process 65,530
# The `repr` of these is the same in every process.
_STABLE_TYPES = (type(None), int, str, bytes, Enum, np.dtype, jax.core.ShapedArray, core.Primitive)

_entries: LRUCache[Hashable, dict[str, Any]] = LRUCache(MAX_ENTRIES)
_entries_lock = threading.Lock()


def get_or_create[T](key: Hashable, create: Callable[[], T]) -> T:
    """The cached result of `create` for this key. Of several threads, only one calls it."""
    with _entries_lock:
        if (entry := _entries.get(key)) is None:
            entry = _entries[key] = {"lock": threading.Lock()}
    with entry["lock"]:
        if "value" not in entry:
            entry["value"] = create()
    return entry["value"]


def compute_cache_key(block: Block, platform: str, *context: Hashable) -> Hashable:
    """Equal for two programs only if they compute the same from equal inputs.

    It covers the operations, which input each one reads, the platform, the JAX options that can
    change a result, and the caller's `context`. It holds no array.
    """
    return _describe_block(block), platform, tuple(get_result_options().items()), *context


def serialize_cache_key(key: Hashable) -> str:
    """The key as text that is the same in every process.

    An object such as a function appears as its type, so add the lowered code to tell two apart.
    """
    if isinstance(key, tuple):
        return f"({','.join(map(serialize_cache_key, key))})"
    return repr(key) if isinstance(key, _STABLE_TYPES) else type(key).__qualname__


def _describe_block(block: Block) -> Hashable:
    indices: dict[Var, int] = {}

    def describe_var(var: Var) -> Hashable:
        if var.value is not None:
            return var.aval, np.asarray(var.value).tobytes()
        if var in indices:
            return indices[var]
        indices[var] = len(indices)
        return var.aval, var.label

    def describe_op(op: Op) -> Hashable:
        params = tuple((name, _describe_param(value)) for name, value in op.params.items())
        inner = tuple(map(describe_body, (*op.blocks, *op.opaque_blocks)))
        variables = tuple(map(describe_var, op.inputs + op.outputs))
        return op.primitive or op.name, op.context, params, inner, op.opaque_digests, variables

    def describe_body(body: Block) -> Hashable:
        inputs, ops = tuple(map(describe_var, body.inputs)), tuple(map(describe_op, body.ops))
        return inputs, ops, tuple(map(describe_var, body.outputs))

    return describe_body(block)


def _describe_param(value: object) -> Hashable:
    """JAX requires that equal parameters mean the same. A function equals only itself."""
    if isinstance(value, tuple | list):
        return tuple(map(_describe_param, value))
    if isinstance(value, float | complex | np.generic | np.ndarray):  # −0.0 == 0.0, NaN != NaN
        return np.shape(value), np.result_type(value), np.asarray(value).tobytes()
    if is_program(value):  # described through `Op.opaque_blocks`
        return "jaxpr"
    try:
        hash(value)
    except TypeError:
        return object()
    return value
