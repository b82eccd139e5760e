"""Plain `jax.vmap`: the reference for every other backend, and the fallback."""

from collections.abc import Sequence, Set
from functools import partial

import jax
import jax.numpy as jnp

from jaxnn.compiler.backends.base import Plan, Program, Schedule, create_plan
from jaxnn.compiler.backends.interpreter import Interpreter
from jaxnn.compiler.backends.tiling import batch_function, map_tiles
from jaxnn.compiler.ir.analysis import collect_variables
from jaxnn.compiler.ir.dtypes import is_threefry_key
from jaxnn.compiler.ir.lanes import Arrays
from jaxnn.compiler.ir.nodes import Op, Var, bind_op, walk_ops
from jaxnn.compiler.ir.op_traits import get_traits
from jaxnn.compiler.layout import PLAIN, Layout
from jaxnn.compiler.passes.pipeline import Pass
from jaxnn.compiler.prng_keys import is_prng_key


class VmapBackend:
    """Takes any program on any platform, and changes none of its arithmetic."""

    name = "vmap"
    platform: str | None = None
    is_reference = True

    def find_missing_requirement(self) -> str | None:
        return None

    def find_unsupported_feature(self, program: Program) -> str | None:
        return None

    def select_schedule(self, program: Program, run_count: int) -> Schedule:
        layout, reason = select_plain_layout(program, run_count)
        size = program.target.select_chunk_size(create_plan(program, layout, ()), run_count)
        # A loop over tiles would reshard the results, so on a mesh a call is one tile.
        return Schedule(layout, reason, layout.width if program.mesh_use else size)

    def get_passes(self, program: Program) -> Sequence[Pass]:
        return program.target.required_passes

    def emit(self, plan: Plan, inputs: Arrays, run_count: jax.Array | None = None) -> Arrays:
        program = plan.program

        def evaluate_run(*inputs: jax.Array) -> Arrays:
            if program.reference and plan.layout.width > 1:
                return program.reference(*inputs)
            return Interpreter(plan.tile_variables).evaluate(plan.block, inputs)

        if not any(program.mapped):
            return evaluate_run(*inputs)
        compute_tile = batch_function(evaluate_run, plan)
        if program.mesh_use:
            return compute_tile(inputs, jnp.bool(True))
        return map_tiles(plan, compute_tile, inputs, run_count)


def select_plain_layout(program: Program, run_count: int) -> tuple[Layout, str]:
    """The layout of a program that is not rewritten, and the reason for it."""
    if not any(program.mapped):
        return PLAIN, "There is one run."
    callbacks = (op.name for op in walk_ops(program.block) if get_traits(op).is_callback)
    if name := next(callbacks, None):
        return PLAIN, explain_unbatched(f"the callback {name}")
    if cause := find_unbatchable_reason(program):
        return PLAIN, explain_unbatched(cause)
    return program.target.select_vmap_layout(program, run_count)


def explain_unbatched(cause: str) -> str:
    return f"Runs execute one at a time, because of {cause}."


def find_unbatchable_reason(program: Program) -> str | None:
    """What keeps runs from sharing a tile, as a noun phrase, or None."""
    ops = list(walk_ops(program.block))
    for op in reversed(ops):  # the innermost operation first, which names the cause
        if op.has_effects:  # a padding lane would repeat it
            return f"the side effect of {op.name}"
        if op.name == "rng_bit_generator":
            return f"{op.name}, which under vmap reads only the first run's key"
    for var in collect_variables(program.block):
        if is_prng_key(var.aval) and not is_threefry_key(var):
            return f"a {var.dtype}, for which vmap reads only the first run's key"
    for op in ops:
        if not (get_traits(op).is_callback or has_batching_rule(op, program.varying)):
            return f"{op.name}, which has no batching rule"
    return None


def has_batching_rule(op: Op, varying: Set[Var]) -> bool:
    """Whether `jax.vmap` can apply the operation with its `varying` inputs batched."""
    if op.blocks or get_traits(op).batches_on_any_axis or varying.isdisjoint(op.inputs):
        return True
    shapes = [
        jax.ShapeDtypeStruct((2, *var.shape) if var in varying else var.shape, var.dtype)
        for var in op.inputs
    ]
    axes = [0 if var in varying else None for var in op.inputs]
    try:
        jax.eval_shape(jax.vmap(partial(bind_op, op), axes), *shapes)
    except Exception:  # a rule may reject its operands with any error
        return False
    return True
