"""The CPU's implementation of the `Target` protocol."""

from collections.abc import Sequence
from itertools import compress

from jaxnn.compiler.backends.base import Plan, Program
from jaxnn.compiler.backends.cpu.cost_model import COST_MODEL
from jaxnn.compiler.backends.cpu.lapack import unbatch_lapack_calls
from jaxnn.compiler.backends.cpu.layout_selection import MAX_BATCHED_ARRAY_SIZE
from jaxnn.compiler.backends.cpu.xla_options import select_compiler_options
from jaxnn.compiler.backends.vmap import explain_unbatched
from jaxnn.compiler.ir.analysis import has_unbounded_loop
from jaxnn.compiler.ir.nodes import walk_ops
from jaxnn.compiler.ir.op_traits import get_traits
from jaxnn.compiler.layout import (
    LANE_COUNT,
    PLAIN,
    SMALL_RUN_COUNT,
    Layout,
    floor_to_power_of_two,
    make_vmap_layout,
)
from jaxnn.compiler.passes.pipeline import Pass

CALL_NANOSECONDS = 2**26
# A while loop may end far sooner than the cost model assumes.
CALL_NANOSECONDS_WITH_WHILE_LOOP = 2**31
CALL_TRANSFER_BYTES = 2**22  # of the runs' inputs, and of their outputs
MAX_CHUNK_SIZE = 2**14


class CpuTarget:
    platform = "cpu"
    required_passes: Sequence[Pass] = (Pass(unbatch_lapack_calls),)

    def select_vmap_layout(self, program: Program, run_count: int) -> tuple[Layout, str]:
        if program.max_array_size > MAX_BATCHED_ARRAY_SIZE:
            return PLAIN, explain_unbatched(f"an array of {program.max_array_size:,} elements")
        for op in walk_ops(program.block):
            if get_traits(op).is_lapack_call:
                return PLAIN, explain_unbatched(f"{op.name}, which can deadlock in a batch")
        return make_vmap_layout(
            SMALL_RUN_COUNT
        ), f"On the CPU, jax.vmap takes {SMALL_RUN_COUNT} runs at a time."

    def select_chunk_size(self, plan: Plan, run_count: int) -> int:
        mapped_inputs = compress(plan.block.inputs, plan.program.mapped)
        sizes = (sum(var.size for var in side) for side in (mapped_inputs, plan.block.outputs))
        is_unbounded = has_unbounded_loop(plan.block)
        duration = CALL_NANOSECONDS_WITH_WHILE_LOOP if is_unbounded else CALL_NANOSECONDS
        limit = min(
            duration / (1 + COST_MODEL.estimate_plan(plan)),
            CALL_TRANSFER_BYTES / (1 + 8 * max(sizes)),
            MAX_CHUNK_SIZE if run_count > SMALL_RUN_COUNT else SMALL_RUN_COUNT,
        )
        return max(plan.layout.width, floor_to_power_of_two(limit))

    def round_run_count(self, run_count: int) -> int:
        return 1 if run_count <= SMALL_RUN_COUNT else LANE_COUNT

    def get_compiler_options(self, plan: Plan, use_threads: bool) -> dict[str, object]:
        return select_compiler_options(plan, use_threads)
