"""The CUDA backend's implementation of the `Backend` protocol."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import Buffer, ExecutionContext, buffer_callback

from jaxnn.compiler.backends.base import Plan, Program, Schedule, create_plan
from jaxnn.compiler.backends.cuda import sizing
from jaxnn.compiler.backends.cuda.binaries import Launcher
from jaxnn.compiler.backends.cuda.codegen import KernelSource, generate_source
from jaxnn.compiler.backends.cuda.coverage import decompose_to_native_ops, find_unsupported_op
from jaxnn.compiler.backends.tiling import map_tiles
from jaxnn.compiler.constants import compute_digest
from jaxnn.compiler.ir.lanes import Arrays
from jaxnn.compiler.ir.nodes import Block, Var
from jaxnn.compiler.layout import Layout, LayoutKind, floor_to_power_of_two
from jaxnn.compiler.passes.dead_code import eliminate_dead_code
from jaxnn.compiler.passes.pipeline import Pass
from jaxnn.compiler.prng_keys import is_prng_key, unwrap_prng_key

PASSES = Pass(decompose_to_native_ops), Pass(eliminate_dead_code)


class Runtime(Protocol):
    """Where kernels run."""

    def find_missing_requirement(self) -> str | None:
        """What this machine lacks, as a noun phrase, or None."""

    def load_kernel(self, source: KernelSource, block_count: int) -> Launcher:
        """Compile the kernel, or raise `KernelError`."""


@dataclass
class CudaBackend:
    """Compiles a whole run to one kernel, in which a group of threads takes each run."""

    name: str
    runtime: Runtime
    platform: str | None = "gpu"
    is_reference: bool = False

    def find_missing_requirement(self) -> str | None:
        return self.runtime.find_missing_requirement()

    def find_unsupported_feature(self, program: Program) -> str | None:
        if program.mesh_use:
            return f"the device mesh of {program.mesh_use}"
        block = _decompose_program(program)
        return find_unsupported_op(block) or sizing.find_oversized_op(block)

    def select_schedule(self, program: Program, run_count: int) -> Schedule:
        block = _decompose_program(program)
        group_size = sizing.select_group_size(block, run_count)
        width = sizing.select_launch_size(block, group_size)
        width = min(width, floor_to_power_of_two(max(1, 2 * run_count - 1)))
        reason = (
            f"The array sizes and the run count give a run {group_size} thread(s). A launch takes "
            f"up to {width:,} runs."
        )
        return Schedule(Layout(LayoutKind.KERNEL, width, group_size), reason, width)

    def get_passes(self, program: Program) -> Sequence[Pass]:
        return PASSES

    def emit(self, plan: Plan, inputs: Arrays, run_count: jax.Array | None = None) -> Arrays:
        mapped, width = plan.program.mapped, plan.layout.width
        source = generate_source(plan.block, mapped, plan.layout.group_size)
        block_count = ceil(width / source.runs_per_block)
        launch = self.runtime.load_kernel(source, block_count)
        scratch_size = max(1, block_count * source.runs_per_block * source.scratch_words)
        result_types = [jax.ShapeDtypeStruct((scratch_size,), np.uint32)]
        result_types += [_get_stored_type(var, width) for var in plan.block.outputs]

        def run_kernel(context: ExecutionContext, results: list[Buffer], *operands: Buffer) -> None:
            launch(context, [operands[0], results[0], *operands[1:], *results[1:]])

        def compute_tile(inputs: Arrays, active: jax.Array) -> Arrays:
            operands = active.sum(dtype=np.int32), *map(unwrap_prng_key, inputs)
            _, *outputs = buffer_callback(run_kernel, result_types)(*operands)
            return list(map(_restore_keys, plan.block.outputs, outputs))

        # The resume key hashes the lowered code, in which only this name stands for the source.
        compute_tile.__name__ = f"kernel_{compute_digest(source.format_program())}"
        if not any(mapped):
            return [output[0] for output in jax.jit(compute_tile)(inputs, jnp.ones(1, bool))]
        return map_tiles(plan, jax.jit(compute_tile), inputs, run_count)


def _decompose_program(program: Program) -> Block:
    return create_plan(program, Layout(LayoutKind.KERNEL), PASSES).block


def _get_stored_type(var: Var, width: int) -> jax.ShapeDtypeStruct:
    if is_prng_key(var.aval):
        return jax.ShapeDtypeStruct((width, *var.shape, 2), np.uint32)
    return jax.ShapeDtypeStruct((width, *var.shape), var.dtype)


def _restore_keys(var: Var, array: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(array, impl="threefry2x32") if is_prng_key(var.aval) else array
