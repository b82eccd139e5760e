"""Select a layout by the cost model."""

from typing import NamedTuple

from jaxnn.compiler.backends.base import Plan, Program, create_plan
from jaxnn.compiler.backends.cpu.cost_model import COST_MODEL
from jaxnn.compiler.backends.cpu.lapack import requires_per_lane_execution
from jaxnn.compiler.backends.cpu.materialization import find_stored_variables, find_wide_variables
from jaxnn.compiler.backends.cpu.pipeline import PASSES
from jaxnn.compiler.backends.vmap import (
    explain_unbatched,
    find_unbatchable_reason,
    select_plain_layout,
)
from jaxnn.compiler.ir.analysis import collect_variables, has_loop, has_unbounded_loop
from jaxnn.compiler.ir.dtypes import has_numeric_dtype
from jaxnn.compiler.ir.nodes import Block, walk_ops
from jaxnn.compiler.layout import (
    LANES,
    PLAIN,
    SEQUENTIAL,
    SMALL_RUN_COUNT,
    Layout,
    make_vmap_layout,
)
from jaxnn.compiler.prng_keys import is_prng_key

MAX_BATCHED_ARRAY_SIZE = 2**20  # elements in any one array of one run
MIN_SPEEDUP = 1.1  # by which the cost model must favour a layout over a safer one
# Without a loop that reuses them, larger arrays are bound by memory traffic. The cost model does
# not price that, so rewrites then need a larger gain.
MAX_CACHED_ARRAY_SIZE, MIN_STREAMED_SPEEDUP = 512, 2.5

KERNEL_COMPILE_NANOSECONDS = 2e7
KERNELS_PER_OP = {"kernel": 2, "materialize": 1, "put": 3, "scan": 3}


class CompileBudget(NamedTuple):
    """Rewrites add kernels to compile. Beyond the exempt ones, runs must amortize them."""

    exempt_kernel_count: int
    amortization_run_count: int


FEW_RUNS_BUDGET, MANY_RUNS_BUDGET = CompileBudget(0, 2**10), CompileBudget(8, 2**16)


def select_plan(program: Program, run_count: int) -> tuple[Plan, str]:
    """The candidate plan of the best layout, and the reason for that layout."""
    if dtype := find_unsafe_dtype(program.block):
        layout, reason = select_plain_layout(program, run_count)
        return create_candidate_plan(program, layout), f"No rewrite is safe on {dtype}. {reason}"
    selector = _Selector(
        program, FEW_RUNS_BUDGET if run_count <= SMALL_RUN_COUNT else MANY_RUNS_BUDGET
    )
    # In a close case, only a while loop is worth rewriting.
    plain, sequential = selector.add_candidate(PLAIN), selector.add_candidate(SEQUENTIAL)
    ranking = (sequential, plain) if has_unbounded_loop(sequential.block) else (plain, sequential)
    best = selector.select_cheaper(*ranking, MIN_SPEEDUP)
    if cause := _find_sequential_reason(program, run_count):
        return best, f"{explain_unbatched(cause)} {selector.explain_choice(best, MIN_SPEEDUP)}"
    # Lanes compile more slowly, and spread over the cores only in whole tiles.
    is_streamed = program.max_array_size > MAX_CACHED_ARRAY_SIZE and not has_loop(program.block)
    min_speedup = MIN_STREAMED_SPEEDUP if is_streamed else MIN_SPEEDUP
    best = selector.select_cheaper(best, selector.add_candidate(LANES), min_speedup)
    if not any(map(requires_per_lane_execution, walk_ops(program.block))):
        vmapped = selector.add_candidate(make_vmap_layout(SMALL_RUN_COUNT))
        best = selector.select_cheaper(vmapped, best, min_speedup)
    return best, selector.explain_choice(best, min_speedup)


def create_candidate_plan(program: Program, layout: Layout) -> Plan:
    return create_plan(program, layout, [step for step in PASSES if step.affects_cost])


class _Selector:
    """Estimates the cost of a run in each candidate layout, with its share of compilation."""

    def __init__(self, program: Program, budget: CompileBudget) -> None:
        self.program, self.budget = program, budget
        self.costs: dict[Layout, float] = {}

    def add_candidate(self, layout: Layout) -> Plan:
        plan = create_candidate_plan(self.program, layout)
        kernel_count = max(0, _count_added_kernels(plan) - self.budget.exempt_kernel_count)
        compile_cost = (
            kernel_count * KERNEL_COMPILE_NANOSECONDS / self.budget.amortization_run_count
        )
        self.costs[layout] = COST_MODEL.estimate_plan(plan) + compile_cost
        return plan

    def select_cheaper(self, baseline: Plan, candidate: Plan, min_speedup: float) -> Plan:
        is_cheaper = min_speedup * self.costs[candidate.layout] < self.costs[baseline.layout]
        return candidate if is_cheaper else baseline

    def explain_choice(self, best: Plan, min_speedup: float) -> str:
        ranked = sorted(self.costs, key=self.costs.__getitem__)
        estimates = "; ".join(f"{_format_duration(self.costs[each])} for {each}" for each in ranked)
        text = f"The estimated cost of a run, with its share of compilation, is {estimates}."
        if best.layout == ranked[0]:
            return text
        return f"{text} That gain is under the {min_speedup}× that {ranked[0]} would need."


def _format_duration(nanoseconds: float) -> str:
    rounded = float(f"{nanoseconds:.3g}")
    return f"{rounded / 1e3:,.10g} µs"


def find_unsafe_dtype(block: Block) -> str | None:
    variables = collect_variables(block)
    unsafe = (var for var in variables if not (has_numeric_dtype(var) or is_prng_key(var.aval)))
    return min((str(var.dtype or var.aval) for var in unsafe), default=None)


def _find_sequential_reason(program: Program, run_count: int) -> str | None:
    if run_count <= SMALL_RUN_COUNT:
        return f"seeds and chunk, which allow {SMALL_RUN_COUNT} runs or fewer in a call"
    if program.max_array_size > MAX_BATCHED_ARRAY_SIZE:
        return f"an array of {program.max_array_size:,} elements"
    return find_unbatchable_reason(program)


def _count_added_kernels(plan: Plan) -> int:
    """About how many more kernels XLA compiles than for the plain program.

    None count beside a while loop, which may run for far longer than the cost model assumes.
    """
    if not plan.layout.is_rewritten or has_unbounded_loop(plan.block):
        return 0
    wide = find_wide_variables(plan.block, plan.tile_variables, plan.layout)
    op_kernel_count = sum(KERNELS_PER_OP.get(op.name, 0) for op in walk_ops(plan.block))
    return len(find_stored_variables(plan.block, wide)) + op_kernel_count
