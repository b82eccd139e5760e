"""The CPU backend's implementation of the `Backend` protocol."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp

from jaxnn.compiler.backends.base import Plan, Program, Schedule
from jaxnn.compiler.backends.cpu.emitter import Emitter
from jaxnn.compiler.backends.cpu.layout_selection import select_plan
from jaxnn.compiler.backends.cpu.pipeline import PASSES
from jaxnn.compiler.backends.cpu.preemption import is_preemptible
from jaxnn.compiler.backends.cpu.requeue import run_tiles_from_queue
from jaxnn.compiler.backends.cpu.xla_hints import make_opaque_zero
from jaxnn.compiler.backends.tiling import batch_function, map_tiles, run_tiles_in_order
from jaxnn.compiler.ir.lanes import Arrays, broadcast_to_lanes
from jaxnn.compiler.layout import LayoutKind
from jaxnn.compiler.passes.pipeline import Pass


class CpuBackend:
    """Rewrites a program for XLA:CPU, in the layout that the cost model finds cheapest."""

    name = "cpu"
    platform: str | None = "cpu"
    is_reference = False

    def find_missing_requirement(self) -> str | None:
        return None

    def find_unsupported_feature(self, program: Program) -> str | None:
        if program.target.platform != "cpu":
            return f"the default device's platform, {program.target.platform}"
        return program.mesh_use and f"the device mesh of {program.mesh_use}"

    def select_schedule(self, program: Program, run_count: int) -> Schedule:
        plan, reason = select_plan(program, run_count)
        chunk_size = program.target.select_chunk_size(plan, run_count)
        return Schedule(plan.layout, reason, chunk_size, is_preemptible(plan.block))

    def get_passes(self, program: Program) -> Sequence[Pass]:
        return PASSES

    def emit(self, plan: Plan, inputs: Arrays, run_count: jax.Array | None = None) -> Arrays:
        if plan.layout.kind == LayoutKind.LANES:
            run_tiles = run_tiles_from_queue if is_preemptible(plan.block) else run_tiles_in_order
            return map_tiles(plan, partial(emit_lanes, plan), inputs, run_count, run_tiles)
        if not any(plan.program.mapped):
            return _emit_run(plan, *inputs)
        return map_tiles(plan, batch_function(partial(_emit_run, plan), plan), inputs, run_count)


def _emit_run(plan: Plan, *inputs: jax.Array) -> Arrays:
    zero = make_opaque_zero() if plan.layout.is_rewritten else None
    return Emitter(plan.tile_variables, opaque_zero=zero).evaluate(plan.block, inputs)


def emit_lanes(plan: Plan, inputs: Arrays, active: jax.Array | None) -> Arrays:
    """One tile. The runs move from the first axis to the last, and back."""
    width, varying = plan.layout.width, plan.varying
    emitter = Emitter(width=width, varying=varying, active=active, opaque_zero=make_opaque_zero())
    pairs = zip(plan.block.inputs, inputs, strict=True)
    emitter.evaluate(plan.block, [jnp.moveaxis(a, 0, -1) if v in varying else a for v, a in pairs])
    outputs = map(emitter.read_value, plan.block.outputs)
    return [jnp.moveaxis(broadcast_to_lanes(value, width), -1, 0) for value in outputs]
