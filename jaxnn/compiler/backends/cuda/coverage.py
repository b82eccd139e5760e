"""What a kernel can compute, and the pass that reduces other operations to that."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxnn.compiler.backends.cuda.expressions import C_TYPES
from jaxnn.compiler.backends.cuda.rules.maps import MAP_RULES
from jaxnn.compiler.backends.cuda.rules.reductions import REDUCTION_RULES
from jaxnn.compiler.backends.cuda.rules.views import IDENTITIES, VIEW_RULES
from jaxnn.compiler.backends.tiling import vmap_function
from jaxnn.compiler.ir.analysis import HASHES, is_partitionable_threefry
from jaxnn.compiler.ir.extensions import COMBINERS
from jaxnn.compiler.ir.nodes import Block, Op, walk_ops
from jaxnn.compiler.ir.op_traits import FOREIGN_PREFIX, Replacement, get_traits
from jaxnn.compiler.jaxpr_import import JIT_PRIMITIVE_NAME
from jaxnn.compiler.passes.decompose import expand_ops, is_applicable
from jaxnn.compiler.passes.pipeline import PassContext

CONTROL_FLOW = {"cond", "scan", "while"}
NATIVE_OPS = {*CONTROL_FLOW, *IDENTITIES, *VIEW_RULES, *MAP_RULES, *REDUCTION_RULES}
CUMULATIVE_OPS = {"cummax", "cummin", "cumprod", "cumsum"}
MAX_ARGUMENT_COUNT = 500  # a kernel's parameters may take 4 KiB


def decompose_to_native_ops(block: Block, context: PassContext) -> Block:
    return expand_ops(block, context, _find_replacement)


def find_unsupported_op(block: Block) -> str | None:
    """For a block after `decompose_to_native_ops`, what no kernel can compute, or None."""
    for op in walk_ops(block):
        if op.name not in NATIVE_OPS:
            return f"the operation {op.name.removeprefix(FOREIGN_PREFIX)}"
        for var in *op.inputs, *op.outputs:
            if str(var.dtype) not in C_TYPES or not isinstance(var.aval, jax.core.ShapedArray):
                return f"the operation {op.name} on {var.aval}"
        if not _has_supported_params(op):
            return f"the operation {op.name} with the parameters {op.params}"
    for var in *block.inputs, *block.outputs:
        if str(var.dtype) not in C_TYPES:
            return f"an input or output of type {var.aval}"
    if (count := len(block.inputs) + len(block.outputs)) > MAX_ARGUMENT_COUNT:
        return f"{count} input and output arrays, over the limit of {MAX_ARGUMENT_COUNT}"
    return None


def _has_supported_params(op: Op) -> bool:
    if op.name in HASHES:
        return is_partitionable_threefry(op)
    if op.name == "bitcast_convert_type":
        return op.inputs[0].shape == op.outputs[0].shape
    if op.name in ("dot_general", "conv_general_dilated"):
        has_plain_precision = isinstance(op.params["precision"], tuple | None)
        kinds = {var.dtype.kind for var in op.inputs}
        return has_plain_precision and op.outputs[0].dtype.kind in ("f", *kinds)
    return True


def _find_replacement(op: Op) -> Replacement | None:
    if op.name in ("empty", "empty2", "random_bits", *CUMULATIVE_OPS) and _has_no_values(op):
        return lambda *_: jnp.zeros(op.outputs[0].shape, op.outputs[0].dtype)
    if op.name in NATIVE_OPS:
        return None
    if op.name == JIT_PRIMITIVE_NAME:  # a fit under the trial's own vmap
        return lambda *inputs: vmap_function(op.params["traced"], op.params["mapped"], inputs)
    if op.name == "platform_cond":
        return partial(_call_cuda_branch, op)
    if op.name in CUMULATIVE_OPS and op.inputs[0].shape[op.params["axis"]] == 1:
        return lambda x: x
    # The decompositions of gathers and scatters also take indices with no coordinates.
    is_indexing = op.name == "gather" or op.name in COMBINERS
    checked = replace(op, inputs=op.inputs[::2]) if is_indexing else op
    decomposition = get_traits(op).decomposition
    if decomposition and is_applicable(decomposition, checked, [True] * len(op.inputs)):
        return decomposition.rewrite(op)
    return None


def _has_no_values(op: Op) -> bool:
    return op.name.startswith("empty") or not op.outputs[0].size


def _call_cuda_branch(op: Op, index: jax.Array, *operands: jax.Array) -> list[jax.Array]:
    pairs = zip(op.params["branches_platforms"], op.params["branches"], strict=True)
    branch = next(branch for names, branch in pairs if not names or "cuda" in names)
    return core.jaxpr_as_fun(branch)(*operands)
