"""Emit the IR as JAX operations for a tile of runs, with the runs on every array's last axis.

`jax.vmap` moves the batch axis wherever each operation prefers it, which is mostly first. Kept
last, it is the innermost loop of every kernel, so even a sum of three elements fills a vector
register. A tile of width 1 has no such axis, and gains only from kernels and lowerings.
"""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxnn.compiler.backends.cpu import products, rows, threefry, xla_hints
from jaxnn.compiler.backends.cpu.lapack import bind_unbatched, requires_per_lane_execution
from jaxnn.compiler.backends.cpu.lockstep import run_in_lockstep
from jaxnn.compiler.backends.cpu.masking import fill_inactive_lanes, select_lanes
from jaxnn.compiler.backends.interpreter import Carry, Interpreter
from jaxnn.compiler.ir.analysis import contains_iterative_op
from jaxnn.compiler.ir.lanes import Arrays, LaneValue, broadcast_to_lanes
from jaxnn.compiler.ir.nodes import LOOPS, Block, Op, Var, bind_op, walk_ops
from jaxnn.compiler.ir.op_traits import get_traits

MIN_LONG_ROW_SIZE = 8

type Inputs = Sequence[LaneValue]


@dataclass(frozen=True)
class Emitter(Interpreter):
    """An interpreter for `width` runs in lanes.

    Attributes:
        varying: the variables that have lanes.
        active: a mask of the lanes whose run has really come this far. The others compute invalid
            values, so they must keep no loop going and call nothing outside.
        opaque_zero: from `make_opaque_zero`, for vectorized copies.
        is_fused: whether the code is inside a kernel.
    """

    width: int = 1
    varying: Set[Var] = frozenset()
    active: jax.Array | None = None
    opaque_zero: jax.Array | None = None
    is_fused: bool = False

    def read_value(self, var: Var) -> LaneValue:
        return LaneValue(self.read_array(var), var in self.varying)

    def read_arrays(self, variables: Sequence[Var], targets: Sequence[Var] = ()) -> Carry:
        values = zip(map(self.read_value, variables), targets or variables, strict=True)
        return [
            broadcast_to_lanes(value, self.width) if target in self.varying else value.array
            for value, target in values
        ]

    def copy_array(self, array: jax.Array) -> jax.Array:
        if self.is_fused and self.opaque_zero is not None:
            return xla_hints.copy_vectorized(array, self.opaque_zero)
        return array

    def restrict_mask(self, mask: jax.Array) -> jax.Array:
        return mask if self.active is None else mask & self.active

    def apply_op(self, op: Op) -> Arrays:
        if op.blocks:
            return super().apply_op(op)
        lowering = LOWERINGS.get(op.lowering or op.name, _emit_primitive)
        return lowering(self, op, list(map(self.read_value, op.inputs)))

    def apply_kernel(self, op: Op) -> Arrays:
        def run_body(arrays: Arrays, zero: jax.Array | None, active: jax.Array | None) -> Carry:
            environment = dict(zip(op.free_vars, arrays, strict=True))
            inner = replace(
                self, environment=environment, active=active, opaque_zero=zero, is_fused=True
            )
            return inner.evaluate(op.blocks[0])

        arrays = list(map(self.read_array, op.free_vars))
        return xla_hints.call_as_kernel(run_body, arrays, self.opaque_zero, self.active)

    def apply_cond(self, op: Op) -> Arrays:
        """If the runs may disagree, all take every branch, and each keeps its own result."""
        if op.inputs[0] not in self.varying:
            return super().apply_cond(op)
        results = _create_zeros(op.outputs, self.width)
        for index in range(len(op.blocks)):
            results = self._merge_branch(op, index, results)
        return results

    def _merge_branch(self, op: Op, index: int, results: Carry) -> Carry:
        is_taken = self.read_array(op.inputs[0]) == index
        active = self.restrict_mask(is_taken)

        def evaluate_branch() -> Carry:
            outputs = replace(self, active=active).evaluate(op.blocks[index], targets=op.outputs)
            return select_lanes(is_taken, outputs, results) if index else outputs

        if _should_skip_branch(op, index, self.varying):
            return lax.cond(active.any(), evaluate_branch, lambda: results)
        return evaluate_branch()

    def apply_while(self, op: Op) -> Arrays:
        if op.blocks[1].outputs[0] not in self.varying:
            return super().apply_while(op)
        return self._run_in_lockstep(op)[0]

    def apply_preemptible_while(self, op: Op) -> Arrays:
        results, is_unfinished = self._run_in_lockstep(op)
        return [*results, is_unfinished]

    def _run_in_lockstep(self, op: Op) -> tuple[Carry, jax.Array]:
        (body, condition), count = op.blocks, op.carry_count

        def cond_fn(carry: Carry, active: jax.Array | None) -> jax.Array:
            return replace(self, active=active).evaluate(condition, carry)[0]

        def body_fn(carry: Carry, active: jax.Array) -> Carry:
            return replace(self, active=active).evaluate(body, carry, body.inputs)

        def broadcast_carry(carry: Carry) -> Carry:
            return self.evaluate(Block(body.inputs, [], body.inputs), carry, op.outputs[:count])

        carry = self.read_arrays(op.inputs[:count], body.inputs)
        running, restart_cost = self.restrict_mask(cond_fn(carry, self.active)), None
        if op.name == "preemptible_while":
            may_exit = self.read_array(op.inputs[count])
            restart_cost = jnp.where(may_exit, op.params["restart_cost"], jnp.inf)
        return run_in_lockstep(cond_fn, body_fn, broadcast_carry, carry, running, restart_cost)


def _should_skip_branch(op: Op, index: int, varying: Set[Var]) -> bool:
    """Whether to test that some lane takes a branch, though that `cond` copies the results."""
    result_size = sum(var.size for var in op.outputs)

    def is_expensive(inner: Op) -> bool:
        is_large = any(var.size >= MIN_LONG_ROW_SIZE * result_size for var in inner.outputs)
        is_loop = inner.name in LOOPS or contains_iterative_op(inner)
        return is_large or is_loop or requires_per_lane_execution(inner)

    # Runs that read the same long row tend to agree, so often none needs a later branch.
    shares_row = any(var not in varying and var.size >= MIN_LONG_ROW_SIZE for var in op.free_vars)
    is_unlikely = index > 0 and (shares_row or "is_fallback" in op.params)
    return is_unlikely or any(map(is_expensive, walk_ops(op.blocks[index])))


def _create_zeros(variables: Sequence[Var], *lanes: int) -> Carry:
    return [jnp.zeros((*var.shape, *lanes), var.dtype) for var in variables]


def _emit_primitive(emitter: Emitter, op: Op, inputs: Inputs) -> Arrays:
    """The default lowering: the primitive's lane rule, or else JAX's batching rule."""
    if not any(value.is_varying for value in inputs):
        return bind_op(op, *(value.array for value in inputs))
    traits = get_traits(op)
    if traits.lane_rule and (outputs := traits.lane_rule(op, inputs, emitter.width)) is not None:
        return outputs
    # Some batching rules, such as those of BCOO and ragged_dot, are written for axis 0 alone.
    axis = -1 if traits.batches_on_any_axis else 0
    arrays = [jnp.moveaxis(v.array, -1, axis) if v.is_varying else v.array for v in inputs]
    axes = [axis if value.is_varying else None for value in inputs]
    return jax.vmap(partial(bind_op, op), axes, -1)(*arrays)


def _emit_masked(emitter: Emitter, op: Op, inputs: Inputs) -> Arrays:
    if emitter.active is not None:
        inputs = [fill_inactive_lanes(value, emitter.active) for value in inputs]
    return _emit_primitive(emitter, op, inputs)


def _emit_per_lane(emitter: Emitter, op: Op, inputs: Inputs) -> Arrays:
    """The operation for one active run after another."""

    def apply_to_run(operands: Arrays) -> Arrays:
        pairs = zip(inputs, operands, strict=True)
        return list(bind_unbatched(op, *(a if v.is_varying else v.array for v, a in pairs)))

    def apply_if_active(lane: tuple[jax.Array, Arrays]) -> Arrays:
        return lax.cond(lane[0], apply_to_run, lambda _: _create_zeros(op.outputs), lane[1])

    stacked = [jnp.moveaxis(v.array, -1, 0) if v.is_varying else None for v in inputs]
    active = jnp.broadcast_to(True if emitter.active is None else emitter.active, emitter.width)
    return [jnp.moveaxis(array, 0, -1) for array in lax.map(apply_if_active, (active, stacked))]


def _emit_reduction(emitter: Emitter, op: Op, inputs: Inputs) -> Arrays:
    [operand] = inputs
    reduce = products.reduce_in_lanes if operand.is_varying else xla_hints.reduce_opaquely
    return [reduce(op.name, operand.array, op.params["axes"])]


def _emit_copied_concatenation(emitter: Emitter, op: Op, inputs: Inputs) -> Arrays:
    """Fused into its reader, a concatenation would be a branch for every element."""
    parts = [emitter.copy_array(value.array) for value in inputs]
    axis, start = op.params["dimension"], 0
    result = xla_hints.force_store(jnp.zeros(op.outputs[0].shape, op.outputs[0].dtype))
    for part in parts:
        result = lax.dynamic_update_slice_in_dim(result, part, start, axis)
        start += part.shape[axis]
    return [xla_hints.force_store(result)]


def _emit_store(emitter: Emitter, op: Op, inputs: Inputs) -> Arrays:
    return [xla_hints.force_store(jnp.asarray(inputs[0].array))]


# By the `lowering` of an operation if it has one, and otherwise by its name.
LOWERINGS: dict[str, Callable[[Emitter, Op, Inputs], Arrays]] = {
    "copied_concatenation": _emit_copied_concatenation,
    "masked": _emit_masked,
    "multiply_and_sum": lambda emitter, op, x: [
        products.multiply_and_sum(op, x[0], x[1], emitter.copy_array)
    ],
    "opaque_reduction": _emit_reduction,
    "per_lane": _emit_per_lane,
    "materialize": _emit_store,
    "put": lambda emitter, op, x: [
        rows.emit_put(x[0], x[1], x[2], op.params["combiner"], emitter.width)
    ],
    "store": _emit_store,
    "take": lambda emitter, op, x: [rows.emit_take(x[0], x[1], emitter.width)],
    "threefry_hash": lambda emitter, op, x: [threefry.emit_hash(op, x, emitter.width)],
    "vector_copy": lambda emitter, op, x: [emitter.copy_array(x[0].array)],
}
