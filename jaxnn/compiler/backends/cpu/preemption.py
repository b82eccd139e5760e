"""Let a tile leave its main loop early, so that `requeue` can regroup the slowest runs."""

from collections.abc import Sequence, Set
from dataclasses import replace

import jax

from jaxnn.compiler.backends.cpu.cost_model import COST_MODEL
from jaxnn.compiler.backends.cpu.lapack import requires_per_lane_execution
from jaxnn.compiler.ir.analysis import (
    contains_iterative_op,
    find_live_variables,
    has_callback,
    is_unbounded_loop,
)
from jaxnn.compiler.ir.nodes import Block, Op, Var, walk_ops
from jaxnn.compiler.passes.pipeline import PassContext


def make_main_loop_preemptible(block: Block, context: PassContext) -> Block:
    """Add an input and an output: whether the loop may exit early, and whether the run did."""
    varying = context.find_tile_variables(block)
    if not (loop := _find_main_loop(block, varying)):
        return block
    may_exit, is_unfinished = (Var(jax.core.ShapedArray((), bool)) for _ in range(2))
    restart_cost = COST_MODEL.estimate_restart_cost(loop, block, varying, context.layout.width)
    preemptible = replace(
        loop,
        name="preemptible_while",
        inputs=[*loop.inputs, may_exit],
        outputs=[*loop.outputs, is_unfinished],
        params={"restart_cost": restart_cost},
    )
    ops = [preemptible if op is loop else op for op in block.ops]
    return Block([*block.inputs, may_exit], ops, [*block.outputs, is_unfinished])


def is_preemptible(block: Block) -> bool:
    """Whether `make_main_loop_preemptible` changed it, before or after fusion."""
    return any(op.name == "preemptible_while" for op in walk_ops(block))


def _find_main_loop(block: Block, varying: Set[Var]) -> Op | None:
    """The last while loop, if runs may end it far apart and it is safe to preempt.

    A preempted run goes through the rest of the program with a state that it should never have.
    """
    if has_callback(block):
        return None
    for op in reversed(block.ops):
        if is_unbounded_loop(op):
            return op if _has_varying_trip_count(op, varying) else None
        checks = is_unbounded_loop, contains_iterative_op, requires_per_lane_execution
        if any(check(inner) for check in checks for inner in (op, *op.nested_ops)):
            return None
    return None


def _has_varying_trip_count(loop: Op, varying: Set[Var]) -> bool:
    """Whether its condition depends on the run, other than through a check for finite values."""
    body, condition = loop.blocks

    def find_dependencies(block: Block, results: Sequence[Var]) -> set[Var]:
        ops = [op for op in block.ops if op.name != "is_finite"]
        return find_live_variables(block._replace(ops=ops), results)

    tested = find_dependencies(condition, condition.outputs)
    carries = zip(body.inputs, body.outputs, strict=True)
    updated = find_dependencies(body, [new for old, new in carries if old in tested])
    captured = set(loop.free_vars)
    return not varying.isdisjoint(tested & captured | updated & {*captured, *body.inputs})
