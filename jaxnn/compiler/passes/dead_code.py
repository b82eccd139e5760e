"""Dead-code elimination."""

from dataclasses import replace
from itertools import compress

from jaxnn.compiler.ir.analysis import find_live_variables
from jaxnn.compiler.ir.nodes import Block, Op, Var, walk_ops
from jaxnn.compiler.passes.pipeline import PassContext


def eliminate_dead_code(block: Block, context: PassContext | None = None) -> Block:
    """Remove the operations and loop carries that no output needs, unless any has an effect."""
    if any(op.has_effects for op in walk_ops(block)):
        return block
    return _keep_live_ops(block, find_live_variables(block, block.outputs))


def _keep_live_ops(block: Block, live: set[Var]) -> Block:
    live_ops = (op for op in block.ops if not live.isdisjoint(op.outputs))
    return block._replace(ops=[_keep_live_results(op, live) for op in live_ops])


def _keep_live_results(op: Op, live: set[Var]) -> Op:
    if not op.blocks:
        return op
    blocks = [_keep_live_ops(block, live) for block in op.blocks]
    output_mask = [var in live for var in op.outputs]
    if op.name == "cond":
        blocks = [
            block._replace(outputs=_filter_vars(block.outputs, output_mask)) for block in blocks
        ]
        return replace(op, outputs=_filter_vars(op.outputs, output_mask), blocks=blocks)
    (body, *conditions), count = blocks, op.carry_count
    input_mask = [var in live for var in body.inputs]
    output_mask[:count] = input_mask[:count]
    body = Block(
        _filter_vars(body.inputs, input_mask), body.ops, _filter_vars(body.outputs, output_mask)
    )
    counts = {"carry_count": sum(input_mask[:count])} if op.name == "scan" else {}
    return replace(
        op,
        inputs=_filter_vars(op.inputs, input_mask),
        outputs=_filter_vars(op.outputs, output_mask),
        params=op.params | counts,
        blocks=[body, *(block._replace(inputs=body.inputs) for block in conditions)],
    )


def _filter_vars(variables: list[Var], mask: list[bool]) -> list[Var]:
    return list(compress(variables, mask))
