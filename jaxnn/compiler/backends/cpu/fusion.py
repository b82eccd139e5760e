"""Group operations into kernels: functions that run with no dispatch between their operations."""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

from jaxnn.compiler.ir.analysis import get_product_sizes, is_real_product, is_unbounded_loop
from jaxnn.compiler.ir.dtypes import has_numeric_dtype, is_threefry_key
from jaxnn.compiler.ir.nodes import Block, Op, Var
from jaxnn.compiler.ir.op_traits import get_traits
from jaxnn.compiler.ir.rewriting import copy_vars, substitute_vars
from jaxnn.compiler.passes.pipeline import PassContext

MAX_FUSED_ARRAY_SIZE = 2**14  # an operation on more elements gains nothing, and can use threads
MAX_INLINE_PRODUCT = 8192  # multiplications, above which a matrix library is faster


def fuse_kernels(block: Block, context: PassContext) -> Block:
    """Make a kernel of each sequence of operations that XLA can inline."""
    width = context.layout.width

    def should_fuse(op: Op) -> bool:
        always_gains = bool(op.blocks) or op.name in ("threefry_hash", "put") or width > 1
        is_small = all(var.size <= MAX_FUSED_ARRAY_SIZE for var in (*op.inputs, *op.outputs))
        return (always_gains or is_small) and is_fusible(op, width)

    return _group_ops(block, should_fuse)


def fuse_hash_kernels(block: Block, context: PassContext) -> Block:
    return _group_ops(block, lambda op: op.name == "threefry_hash")


def is_fusible(op: Op, width: int) -> bool:
    """Whether XLA can compile the operation, with all inside it, as part of one function."""

    def is_supported(op: Op) -> bool:
        if not all(map(_is_supported_array, (*op.inputs, *op.outputs))):
            return False
        if not is_real_product(op):
            return get_traits(op).is_fusible
        batch, m, n, k = get_product_sizes(op)
        limit = MAX_INLINE_PRODUCT * (4 if 1 in (m, n) else 1)  # a library gains less on a vector
        return width > 1 or batch * m * n * k <= limit or k == 1 or m == n == 1

    return bool(op.outputs) and all(map(is_supported, (op, *op.nested_ops)))


def _is_supported_array(var: Var) -> bool:
    return var.size > 0 and (has_numeric_dtype(var) or is_threefry_key(var))


def _group_ops(block: Block, should_fuse: Callable[[Op], bool]) -> Block:
    last_use = {var: index for index, op in enumerate(block.ops) for var in op.free_vars}
    last_use |= dict.fromkeys(block.outputs, len(block.ops))
    ops, end = list[Op](), 0
    # A while loop gets its own kernel. Otherwise its rounding can depend on the code around it,
    # which differs between a resumed fit and an uninterrupted one.
    for (is_fused, _), group in groupby(
        block.ops, lambda o: (should_fuse(o), is_unbounded_loop(o))
    ):
        members = list(group)
        end += len(members)
        results = [var for op in members for var in op.outputs if last_use.get(var, 0) >= end]
        if not is_fused:
            ops += [
                replace(op, blocks=[_group_ops(inner, should_fuse) for inner in op.blocks])
                for op in members
            ]
        elif all(get_traits(op).is_view for op in members):
            ops += members
        elif results:
            body = substitute_vars(Block([], members, results), copy_vars(results))
            ops.append(Op("kernel", [], results, blocks=[body]))
    return block._replace(ops=ops)
