"""Arrays with a last axis of runs ("lanes"), and the rules that apply operations to them.

Unlike JAX's batching rules, these never move that axis.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxnn.compiler.ir.nodes import Op, bind_op

type Arrays = Sequence[jax.Array]


class LaneValue(NamedTuple):
    """An array, and whether it differs between runs. If so, its last axis is the lanes."""

    array: jax.Array
    is_varying: bool


def broadcast_to_lanes(
    value: LaneValue, width: int, run_shape: tuple[int, ...] | None = None
) -> jax.Array:
    """The array with `width` lanes, and with each run's part broadcast to `run_shape`."""
    shape = jnp.shape(value.array)[: -1 if value.is_varying else None]
    run_shape = shape if run_shape is None else run_shape
    lane_axes = [len(run_shape)] if value.is_varying else []
    return lax.broadcast_in_dim(value.array, (*run_shape, width), (*range(len(shape)), *lane_axes))


def batch_elementwise(op: Op, inputs: Sequence[LaneValue], width: int) -> Arrays:
    shape = op.outputs[0].shape
    return bind_op(op, *(broadcast_to_lanes(value, width, shape) for value in inputs))


def batch_over_trailing_axis(op: Op, inputs: Sequence[LaneValue], width: int) -> Arrays:
    """For a primitive that names its axes from the first, and so ignores a further one."""
    return bind_op(op, *(broadcast_to_lanes(value, width) for value in inputs))


def batch_broadcast(op: Op, inputs: Sequence[LaneValue], width: int) -> Arrays:
    shape = op.outputs[0].shape
    axes = (*op.params["broadcast_dimensions"], len(shape))
    return [lax.broadcast_in_dim(inputs[0].array, (*shape, width), axes)]


def batch_reshape(op: Op, inputs: Sequence[LaneValue], width: int) -> Arrays | None:
    if op.params["dimensions"] is not None:
        return None
    return [lax.reshape(inputs[0].array, (*op.outputs[0].shape, width))]


def batch_bitcast(op: Op, inputs: Sequence[LaneValue], width: int) -> Arrays | None:
    """A cast to a dtype of another size adds or removes a last axis, so it has no rule."""
    return bind_op(op, inputs[0].array) if op.inputs[0].shape == op.outputs[0].shape else None


def batch_transpose(op: Op, inputs: Sequence[LaneValue], width: int) -> Arrays:
    permutation = op.params["permutation"]
    return [lax.transpose(inputs[0].array, (*permutation, len(permutation)))]


def batch_dynamic_slice(op: Op, inputs: Sequence[LaneValue], width: int) -> Arrays | None:
    operand, *indices = inputs
    if any(index.is_varying for index in indices):
        return None
    starts = [index.array for index in indices]
    lane_start = jnp.zeros_like(starts[0]) if starts else 0
    sizes = *op.outputs[0].shape, width
    return [
        lax.dynamic_slice(operand.array, [*starts, lane_start], sizes, allow_negative_indices=False)
    ]
