"""The nodes of the IR.

A `Block` is a list of operations in SSA form. The blocks of a loop or a branch read the variables
of the enclosing blocks directly, so a variable has one definition in the whole program.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

WHILE_LOOPS = frozenset({"while", "preemptible_while"})
LOOPS = WHILE_LOOPS | {"scan"}

type ArrayType = tuple[tuple[int, ...], np.dtype]


@dataclass(eq=False, slots=True)
class Var:
    """An array. A literal has a `value`, and `label` is the name that `checkpoint_name` gave it."""

    aval: jax.core.AbstractValue
    value: Any = None
    label: str = ""

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.aval, "shape", ())

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        """None for a value that is no array, such as a token."""
        return getattr(self.aval, "dtype", None)  # type: ignore[return-value]


class Block(NamedTuple):
    inputs: list[Var]
    ops: list[Op]
    outputs: list[Var]


@dataclass(eq=False)
class Op:
    """A JAX primitive, or one of these control-flow operations, which have `blocks`:

    | name | inputs | blocks |
    |---|---|---|
    | `scan` | `params["carry_count"]` carries, then scanned arrays | the body |
    | `while` | the carries | the body and the condition, which share their inputs |
    | `preemptible_while` | the carries, then whether it may exit early | as for `while` |
    | `cond` | the branch index | the branches, without inputs |
    | `kernel` | none | one block without inputs, compiled as one function |

    A `preemptible_while` has one further output: whether the run was left unfinished.

    Attributes:
        opaque_blocks: the programs among the parameters of any other primitive. They are
            analyzed, but never rewritten.
        opaque_digests: digests of the arrays inside those programs.
        lowering: the backend's choice of how to emit the operation, or "" for the default.
    """

    name: str
    inputs: list[Var]
    outputs: list[Var]
    params: dict[str, Any] = field(default_factory=dict)
    primitive: core.Primitive | None = None
    context: Any = None  # JAX's private JaxprEqnContext
    blocks: Sequence[Block] = ()
    opaque_blocks: Sequence[Block] = ()
    opaque_digests: tuple[str, ...] = ()
    has_effects: bool = False
    lowering: str = ""

    @cached_property
    def free_vars(self) -> list[Var]:
        """Its inputs, and the variables that its blocks capture, without literals."""
        free = dict.fromkeys(self.inputs)
        for inputs, ops, outputs in self.blocks:
            bound = {*inputs, *(var for op in ops for var in op.outputs)}
            used = (*(var for op in ops for var in op.free_vars), *outputs)
            free.update(dict.fromkeys(var for var in used if var not in bound))
        return [var for var in free if var.value is None]

    @cached_property
    def nested_ops(self) -> list[Op]:
        """Every operation inside it, at any depth."""
        return [op for block in (*self.blocks, *self.opaque_blocks) for op in walk_ops(block)]

    @property
    def carry_count(self) -> int:
        """The number of a loop's carries, which lead its inputs and outputs."""
        return self.params["carry_count"] if self.name == "scan" else len(self.blocks[0].inputs)


def get_array_types(variables: Sequence[Var]) -> list[ArrayType]:
    return [(var.shape, var.dtype) for var in variables]


def walk_ops(block: Block) -> Iterator[Op]:
    """Every operation of a block, at any depth."""
    for op in block.ops:
        yield op
        if op.blocks or op.opaque_blocks:
            yield from op.nested_ops


def bind_op(op: Op, *operands: Any) -> Sequence[jax.Array]:
    """Apply the operation's primitive, with its parameters and context, to `operands`."""
    assert op.primitive is not None, op.name
    with op.context.manager:
        outputs = op.primitive.bind(*operands, **op.primitive.get_bind_params(op.params))
    return outputs if op.primitive.multiple_results else [outputs]
