"""The printer, the verifier and the registry of primitives."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend import core

from jaxnn.compiler.ir.nodes import Op, Var
from jaxnn.compiler.ir.op_traits import OpTraits, get_traits, register_op
from jaxnn.compiler.ir.printer import format_block
from jaxnn.compiler.ir.verifier import VerificationError, verify_block
from jaxnn.compiler.jaxpr_import import trace_block

VECTOR = Var(jax.core.ShapedArray((3,), np.float32))


def square_until_large(x):
    return jnp.sin(lax.while_loop(lambda v: v.sum() < 9, lambda v: v * x, x))


@pytest.fixture
def block():
    return trace_block(square_until_large, [VECTOR], "cpu")


def test_the_printer_shows_types_literals_and_nested_blocks(block):
    assert format_block(block).splitlines() == [
        "block(%0: float32[3]):",
        "  %1: float32[3] = while(%0)",
        "    block(%2: float32[3]):",
        "      %3: float32[3] = mul(%2, %0)",
        "      return %3",
        "    block(%2: float32[3]):",
        "      %4: float32[] = reduce_sum[axes=(0,)](%2)",
        "      %5: bool[] = lt(%4, 9.0)",
        "      return %5",
        "  %6: float32[3] = sin(%1)",
        "  return %6",
    ]


def define_twice(block):
    return block._replace(ops=[*block.ops, block.ops[-1]])


def use_before_definition(block):
    return block._replace(ops=block.ops[::-1])


def use_variable_of_inner_block(block):
    return block._replace(outputs=block.ops[0].blocks[0].outputs)


def add_loop_input(block):
    loop, *rest = block.ops
    return block._replace(ops=[replace(loop, inputs=loop.inputs * 2), *rest])


def change_output_type(block):
    outputs = [Var(jax.core.ShapedArray((4,), np.float32))]
    return block._replace(
        ops=[block.ops[0], replace(block.ops[1], outputs=outputs)], outputs=outputs
    )


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (define_twice, "sin: .* defined twice"),
        (use_before_definition, "sin: .* not in scope"),
        (use_variable_of_inner_block, "outputs: .* not in scope"),
        (add_loop_input, "while: inputs and outputs"),
        (change_output_type, r"sin: outputs are \[\(\(4,\)"),
    ],
)
def test_the_verifier_rejects_a_broken_invariant(block, corrupt, message):
    verify_block(block)
    with pytest.raises(VerificationError, match=message):
        verify_block(corrupt(block))


def test_a_primitive_is_registered_only_once():
    with pytest.raises(ValueError, match="'sort' is already registered"):
        register_op("sort", OpTraits())


def test_every_linear_algebra_primitive_is_registered_as_a_lapack_call():
    """One that is missing could deadlock on the CPU."""
    names = {p.name for p in vars(lax.linalg).values() if isinstance(p, core.Primitive)}
    assert "lu" in names
    assert {name for name in names if not get_traits(Op(name, [], [])).is_lapack_call} == set()
