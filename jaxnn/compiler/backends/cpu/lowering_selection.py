"""Choose how to emit each operation. `emitter.LOWERINGS` implements the choices."""

from collections.abc import Set
from dataclasses import replace
from math import prod

from jaxnn.compiler.backends.cpu.lapack import requires_per_lane_execution
from jaxnn.compiler.backends.cpu.xla_hints import REDUCTIONS
from jaxnn.compiler.ir.analysis import contains_iterative_op, is_real_product
from jaxnn.compiler.ir.dtypes import has_numeric_dtype
from jaxnn.compiler.ir.nodes import Block, Op, Var
from jaxnn.compiler.passes.pipeline import PassContext

MIN_COPIED_ROW_LENGTH = 8


def select_lowerings(block: Block, context: PassContext) -> Block:
    return _annotate_block(block, context.find_tile_variables(block), is_fused=False)


def _annotate_block(block: Block, varying: Set[Var], is_fused: bool) -> Block:
    def annotate_op(op: Op) -> Op:
        if op.blocks:
            is_inner_fused = is_fused or op.name == "kernel"
            blocks = [_annotate_block(inner, varying, is_inner_fused) for inner in op.blocks]
            return replace(op, blocks=blocks)
        lowering = _select_lowering(op, not varying.isdisjoint(op.inputs), is_fused)
        return replace(op, lowering=lowering) if lowering else op

    return block._replace(ops=list(map(annotate_op, block.ops)))


def _select_lowering(op: Op, is_varying: bool, is_fused: bool) -> str:
    if is_varying and requires_per_lane_execution(op):
        return "per_lane"
    if (is_varying or is_fused) and is_real_product(op):
        return "multiply_and_sum"
    if op.name in REDUCTIONS:
        return "opaque_reduction"
    if is_varying:
        return "masked" if contains_iterative_op(op) else ""
    return "copied_concatenation" if is_fused and _joins_long_rows(op) else ""


def _joins_long_rows(op: Op) -> bool:
    """Whether it is a concatenation along the axis that would otherwise be vectorized."""
    if op.name != "concatenate" or not has_numeric_dtype(op.outputs[0]):
        return False
    length, *inner_shape = op.outputs[0].shape[op.params["dimension"] :]
    return length >= MIN_COPIED_ROW_LENGTH * len(op.inputs) and prod(inner_shape) == 1
