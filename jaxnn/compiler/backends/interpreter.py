"""Evaluate the IR of one run as JAX operations, with no rewrite."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from functools import partial

import jax
from jax import lax

from jaxnn.compiler.ir.analysis import is_unbounded_loop
from jaxnn.compiler.ir.lanes import Arrays
from jaxnn.compiler.ir.nodes import Block, Op, Var, bind_op

type Carry = list[jax.Array]


@dataclass(frozen=True)
class Interpreter:
    """Evaluates blocks. A backend extends it with its own operations and lowerings.

    Attributes:
        vmapped: the variables that differ between the runs of a `jax.vmap` around the evaluation.
        environment: the array of each variable that has been computed.
    """

    vmapped: Set[Var] = frozenset()
    environment: dict[Var, jax.Array] = field(default_factory=dict)

    def evaluate(self, block: Block, inputs: Arrays = (), targets: Sequence[Var] = ()) -> Carry:
        """The block's outputs, in the form that the variables `targets` need, if given."""
        self.environment.update(zip(block.inputs, inputs, strict=True))
        for op in block.ops:
            self.environment.update(zip(op.outputs, self.apply_op(op), strict=True))
        return self.read_arrays(block.outputs, targets)

    def read_array(self, var: Var) -> jax.Array:
        return self.environment[var] if var.value is None else var.value

    def read_arrays(self, variables: Sequence[Var], targets: Sequence[Var] = ()) -> Carry:
        return list(map(self.read_array, variables))

    def apply_op(self, op: Op) -> Arrays:
        if op.blocks:
            return getattr(self, f"apply_{op.name}")(op)
        return bind_op(op, *map(self.read_array, op.inputs))

    def apply_cond(self, op: Op) -> Arrays:
        index = self.read_array(op.inputs[0])
        if op.inputs[0] in self.vmapped and not any(map(is_unbounded_loop, op.nested_ops)):
            # `vmap` would select too, but first give each run a copy of all that the runs share.
            results = zip(*map(self.evaluate, op.blocks), strict=True)
            return [lax.select_n(index, *cases) for cases in results]
        return lax.switch(index, [partial(self.evaluate, b, targets=op.outputs) for b in op.blocks])

    def apply_scan(self, op: Op) -> Arrays:
        [body], count = op.blocks, op.carry_count

        def body_fn(carry: Carry, rows: Carry) -> tuple[Carry, Carry]:
            outputs = self.evaluate(body, carry + rows, op.outputs)
            return outputs[:count], outputs[count:]

        inputs = self.read_arrays(op.inputs, body.inputs)
        options = {name: value for name, value in op.params.items() if name != "carry_count"}
        carry, stacked = lax.scan(body_fn, inputs[:count], inputs[count:], **options)
        return carry + stacked

    def apply_while(self, op: Op) -> Arrays:
        body, condition = op.blocks
        return lax.while_loop(
            lambda carry: self.evaluate(condition, carry)[0],
            lambda carry: self.evaluate(body, carry, body.inputs),
            self.read_arrays(op.inputs, body.inputs),
        )
