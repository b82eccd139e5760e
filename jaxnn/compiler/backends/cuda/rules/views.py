"""Views. Each rule maps the indices of result number `output` to those of the first operand."""

from collections.abc import Callable

import numpy as np

from jaxnn.compiler.backends.cuda.indexing import (
    Indices,
    ravel_indices,
    shift_index,
    unravel_index,
)
from jaxnn.compiler.backends.cuda.rules.common import (
    Inputs,
    add_indices,
    broadcast_indices,
    get_start_indices,
    replace_index,
)
from jaxnn.compiler.ir.nodes import Op


def _index_broadcast(op: Op, inputs: Inputs, output: int, indices: Indices) -> Indices:
    kept = tuple(indices[axis] for axis in op.params["broadcast_dimensions"])
    return broadcast_indices(kept, inputs[0].shape)


def _index_reshape(op: Op, inputs: Inputs, output: int, indices: Indices) -> Indices:
    order = op.params.get("dimensions") if op.name == "reshape" else None
    order = range(len(inputs[0].shape)) if order is None else order
    flat = ravel_indices(indices, op.outputs[0].shape)
    permuted = unravel_index(flat, [inputs[0].shape[axis] for axis in order])
    return tuple(permuted[position] for position in np.argsort(order))


def _index_slice(op: Op, inputs: Inputs, output: int, indices: Indices) -> Indices:
    strides = op.params["strides"] or [1] * len(indices)
    return tuple(map(shift_index, indices, op.params["start_indices"], strides))


def _index_reversal(op: Op, inputs: Inputs, output: int, indices: Indices) -> Indices:
    return tuple(
        shift_index(index, length - 1, -1) if axis in op.params["dimensions"] else index
        for axis, (index, length) in enumerate(zip(indices, inputs[0].shape, strict=True))
    )


def _index_split(op: Op, inputs: Inputs, output: int, indices: Indices) -> Indices:
    axis, start = op.params["axis"], sum(op.params["sizes"][:output])
    return replace_index(indices, axis, shift_index(indices[axis], start))


def _index_unstack(op: Op, inputs: Inputs, output: int, indices: Indices) -> Indices:
    return *indices[: op.params["axis"]], output, *indices[op.params["axis"] :]


def _index_transpose(op: Op, inputs: Inputs, output: int, indices: Indices) -> Indices:
    return tuple(indices[position] for position in np.argsort(op.params["permutation"]))


def _index_dynamic_slice(op: Op, inputs: Inputs, output: int, indices: Indices) -> Indices:
    return add_indices(indices, get_start_indices(inputs[1:], inputs[0].shape, op.outputs[0].shape))


VIEW_RULES: dict[str, Callable[[Op, Inputs, int, Indices], Indices]] = {
    "broadcast_in_dim": _index_broadcast,
    "dynamic_slice": _index_dynamic_slice,
    "reshape": _index_reshape,
    "rev": _index_reversal,
    "slice": _index_slice,
    "split": _index_split,
    "squeeze": _index_reshape,
    "transpose": _index_transpose,
    "unstack": _index_unstack,
}
# Each result is the operand at the same position. No float is ever computed twice, so
# "materialize" has nothing to do.
IDENTITIES = {"copy", "materialize", "optimization_barrier", "random_clone", "stop_gradient"}
