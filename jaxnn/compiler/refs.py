"""Refs that a trial closes over."""

from collections.abc import Sequence
from dataclasses import replace

import jax

from jaxnn.compiler.ir.nodes import Block, Op, Var, walk_ops
from jaxnn.compiler.jaxpr_import import trace_block


def snapshot_refs(
    block: Block, arrays: Sequence[jax.Array], platform: str
) -> tuple[Block, list[jax.Array]]:
    """Replace each closed-over ref by its present value, of which every run makes its own ref."""
    inputs, values, creations = list(block.inputs), list(arrays), []
    for index, (var, ref) in enumerate(zip(block.inputs, arrays, strict=False)):
        if not isinstance(ref, jax.Ref):
            continue
        if _may_write_ref(block, var):
            raise ValueError(
                f"The trial may write to the {var.aval} that it closes over, so one run would "
                "affect the next. Only read it with ref[...], or create the ref inside the trial."
            )
        values[index] = ref[...]
        inputs[index] = Var(jax.typeof(values[index]))
        creation = trace_block(lambda x: jax.new_ref(x)[...], [inputs[index]], platform).ops[0]
        creations.append(replace(creation, inputs=[inputs[index]], outputs=[var]))
    return Block(inputs, creations + block.ops, block.outputs), values


def _may_write_ref(block: Block, ref: Var) -> bool:
    def may_write_operand(op: Op, index: int) -> bool:
        if op.name == "scan":  # its body gets a view of each row
            return _may_write_ref(op.blocks[0], op.blocks[0].inputs[index])
        return op.name != "get"

    uses = ((op, i) for op in walk_ops(block) for i, var in enumerate(op.inputs) if var is ref)
    return any(may_write_operand(op, index) for op, index in uses)
