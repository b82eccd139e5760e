"""Helpers with which passes build a new block from an old one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from jaxnn.compiler.ir.nodes import Block, Op, Var


def map_ops(function: Callable[[Op], Iterable[Op]], block: Block) -> Block:
    """Replace each operation by the operations `function(op)`, innermost first."""

    def map_op(op: Op) -> Iterable[Op]:
        if op.blocks:
            op = replace(op, blocks=[map_ops(function, inner) for inner in op.blocks])
        return function(op)

    return block._replace(ops=[new for op in block.ops for new in map_op(op)])


def substitute_vars(block: Block, substitutions: Mapping[Var, Var]) -> Block:
    """The block with each definition and use of a key of `substitutions` replaced by its value."""

    def substitute_all(variables: list[Var]) -> list[Var]:
        return [substitutions.get(var, var) for var in variables]

    def substitute_op(op: Op) -> Op:
        blocks = [substitute_vars(inner, substitutions) for inner in op.blocks]
        return replace(
            op, inputs=substitute_all(op.inputs), outputs=substitute_all(op.outputs), blocks=blocks
        )

    ops = list(map(substitute_op, block.ops))
    return Block(substitute_all(block.inputs), ops, substitute_all(block.outputs))


def copy_vars(variables: Iterable[Var]) -> dict[Var, Var]:
    """A new variable of the same type for each one."""
    return {var: Var(var.aval) for var in variables}
