"""Check the invariants of the IR."""

from collections.abc import Sequence

import numpy as np
from jax.extend import core

from jaxnn.compiler.ir.nodes import WHILE_LOOPS, ArrayType, Block, Op, Var, get_array_types
from jaxnn.compiler.ir.printer import format_block

FLAG_TYPE: ArrayType = (), np.dtype(bool)


class VerificationError(Exception):
    """A block breaks an invariant of the IR, so a pass has a bug."""


def verify_block(block: Block) -> None:
    """Raise `VerificationError` unless the block is in SSA form and well typed."""
    try:
        _verify_scope(block, visible=set(), defined=set())
    except VerificationError as error:
        error.add_note(format_block(block))
        raise


def _verify_scope(block: Block, visible: set[Var], defined: set[Var]) -> None:
    """`visible` are the variables of enclosing blocks, and `defined` all that were seen so far."""
    visible = visible | set(block.inputs)
    _record_definitions(block.inputs, defined, "a block's inputs")
    for op in block.ops:
        _verify_uses(op.inputs, visible, op.name)
        for inner in op.blocks:
            if op.name in WHILE_LOOPS:  # the body and the condition share their inputs
                defined.difference_update(inner.inputs if inner is op.blocks[1] else ())
            _verify_scope(inner, visible, defined)
        _verify_signature(op)
        _record_definitions(op.outputs, defined, op.name)
        visible.update(op.outputs)
    _verify_uses(block.outputs, visible, "a block's outputs")


def _record_definitions(variables: Sequence[Var], defined: set[Var], owner: str) -> None:
    for var in variables:
        if var in defined or var.value is not None:
            raise VerificationError(f"{owner}: a variable of type {var.aval} is defined twice.")
        defined.add(var)


def _verify_uses(variables: Sequence[Var], visible: set[Var], owner: str) -> None:
    for var in variables:
        if var.value is None and var not in visible:
            raise VerificationError(f"{owner}: a variable of type {var.aval} is not in scope.")


def _verify_signature(op: Op) -> None:
    inputs, outputs = get_array_types(op.inputs), get_array_types(op.outputs)

    def require_equal(part: str, actual: object, expected: object) -> None:
        if actual != expected:
            raise VerificationError(f"{op.name}: {part} are {actual}; expected {expected}.")

    if op.name == "scan":
        [body], count, length = op.blocks, op.carry_count, op.params["length"]
        require_equal("inputs", inputs, _stack_types(get_array_types(body.inputs), count, length))
        require_equal(
            "outputs", outputs, _stack_types(get_array_types(body.outputs), count, length)
        )
        require_equal("output carries", outputs[:count], inputs[:count])
    elif op.name in WHILE_LOOPS:
        body, condition = op.blocks
        carries = get_array_types(body.inputs)
        flags = [FLAG_TYPE] if op.name == "preemptible_while" else []
        require_equal("inputs and outputs", (inputs, outputs), (carries + flags, carries + flags))
        require_equal("the body's outputs", get_array_types(body.outputs), carries)
        require_equal("the condition's inputs", condition.inputs, body.inputs)
        require_equal("the condition's outputs", get_array_types(condition.outputs), [FLAG_TYPE])
    elif op.blocks:
        require_equal("inputs", inputs, [((), np.dtype(np.int32))] if op.name == "cond" else [])
        for inner in op.blocks:
            require_equal("a block's inputs", inner.inputs, [])
            require_equal("a block's outputs", get_array_types(inner.outputs), outputs)
    elif op.primitive and not (op.opaque_blocks or op.has_effects):
        require_equal("outputs", outputs, _infer_output_types(op, op.primitive))


def _infer_output_types(op: Op, primitive: core.Primitive) -> list[ArrayType]:
    with op.context.manager:
        avals, _ = primitive.abstract_eval(*(var.aval for var in op.inputs), **op.params)
    return get_array_types(list(map(Var, avals if primitive.multiple_results else [avals])))


def _stack_types(types: list[ArrayType], carry_count: int, length: int) -> list[ArrayType]:
    """The types of a scan body's variables as they are outside the loop."""
    stacked = [((length, *shape), dtype) for shape, dtype in types[carry_count:]]
    return types[:carry_count] + stacked
