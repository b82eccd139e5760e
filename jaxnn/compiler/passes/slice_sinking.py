"""Repeat slices inside the branches that read them. As operands of a `cond` they are copied."""

from dataclasses import replace

from jaxnn.compiler.ir.nodes import Block, Op
from jaxnn.compiler.ir.op_traits import get_traits
from jaxnn.compiler.ir.rewriting import copy_vars, substitute_vars
from jaxnn.compiler.passes.dead_code import eliminate_dead_code
from jaxnn.compiler.passes.pipeline import PassContext


def sink_slices_into_branches(block: Block, context: PassContext) -> Block:
    ops: list[Op] = []
    slices: list[Op] = []
    for op in block.ops:
        blocks = [sink_slices_into_branches(inner, context) for inner in op.blocks]
        if op.name == "cond":
            blocks = [_prepend_slices(slices, branch) for branch in blocks]
        ops.append(replace(op, blocks=blocks) if blocks else op)
        if get_traits(op).is_view or op.name == "dynamic_slice":
            slices.append(op)
    return block._replace(ops=ops)


def _prepend_slices(slices: list[Op], branch: Block) -> Block:
    """The branch with its own copy of each slice that it reads."""
    extended = eliminate_dead_code(branch._replace(ops=slices + branch.ops))
    return substitute_vars(extended, copy_vars(var for op in slices for var in op.outputs))
