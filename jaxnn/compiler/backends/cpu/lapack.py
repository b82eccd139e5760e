"""On the CPU, a batched LAPACK call waits for the thread pool that it occupies, and can deadlock.

So every call gets one matrix at a time.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxnn.compiler.ir.analysis import is_unbounded_loop
from jaxnn.compiler.ir.lanes import Arrays
from jaxnn.compiler.ir.nodes import Block, Op, bind_op, walk_ops
from jaxnn.compiler.ir.op_traits import get_traits
from jaxnn.compiler.ir.rewriting import map_ops, substitute_vars
from jaxnn.compiler.jaxpr_import import trace_block
from jaxnn.compiler.passes.pipeline import PassContext


def contains_lapack_call(op: Op) -> bool:
    return any(get_traits(inner).is_lapack_call for inner in (op, *op.nested_ops))


def requires_per_lane_execution(op: Op) -> bool:
    """Whether lanes must apply this operation one after another."""

    def is_sequential(inner: Op) -> bool:
        traits = get_traits(inner)
        return traits.is_lapack_call or traits.is_callback or is_unbounded_loop(inner)

    return not op.blocks and any(map(is_sequential, (op, *op.nested_ops)))


def unbatch_lapack_calls(block: Block, context: PassContext) -> Block:
    """Replace each call on a batch of matrices by a loop. A "per_lane" call makes its own."""

    def is_batched_call(op: Op) -> bool:
        rank = max((len(var.shape) for var in op.inputs), default=0)
        return get_traits(op).is_lapack_call and not op.lowering and rank > _get_operand_rank(op)

    def unbatch_call(op: Op) -> list[Op]:
        if not is_batched_call(op):
            return [op]
        loop = trace_block(partial(bind_unbatched, op), op.inputs, context.platform)
        pairs = zip(loop.inputs + loop.outputs, op.inputs + op.outputs, strict=True)
        return substitute_vars(loop, dict(pairs)).ops

    return map_ops(unbatch_call, block) if any(map(is_batched_call, walk_ops(block))) else block


def bind_unbatched(op: Op, *operands: jax.Array) -> Arrays:
    """`bind_op`, with a loop over each batch axis of a LAPACK call."""
    if get_traits(op).is_lapack_call and max(map(jnp.ndim, operands)) > _get_operand_rank(op):
        return lax.map(lambda operands: bind_unbatched(op, *operands), operands)
    return bind_op(op, *operands)


def _get_operand_rank(op: Op) -> int:
    return 1 if op.name == "lu_pivots_to_permutation" else 2
