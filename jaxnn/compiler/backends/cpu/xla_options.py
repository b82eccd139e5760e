"""The options with which XLA:CPU compiles a plan."""

from functools import cache

import jax

from jaxnn.compiler.backends.base import Plan
from jaxnn.compiler.ir.analysis import get_product_sizes, has_loop
from jaxnn.compiler.ir.nodes import Block, Op, walk_ops
from jaxnn.compiler.ir.op_traits import get_traits

MAX_SEQUENTIAL_SUM_LENGTH = 8192  # a longer sum needs the accuracy of a tree reduction


def select_compiler_options(plan: Plan, use_threads: bool) -> dict[str, object]:
    """Without `use_threads`, the program keeps to one core."""
    layout = plan.layout
    disabled = [] if use_threads else ["cpu-parallel-task-assigner"]
    # We mark the loops that suit one kernel. XLA's own choice can take in large products, or the
    # loop over tiles.
    if layout.is_rewritten or not has_loop(plan.program.block):
        disabled.append("small-while-loop-hoisting")
    if not layout.is_rewritten:
        return {"xla_disable_hlo_passes": ",".join(disabled)}
    longest_sum = max(map(_count_summed_terms, walk_ops(plan.block)), default=1)
    if layout.width == 1 and longest_sum <= MAX_SEQUENTIAL_SUM_LENGTH:
        disabled.append("tree_reduction_rewriter")
    options: dict[str, int | str] = {
        "xla_cpu_prefer_vector_width": 512,
        # YNNPACK is fast only at products.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        "xla_disable_hlo_passes": ",".join(disabled),
    }
    if layout.width == 1 and _has_short_rows(plan.block):
        options["xla_backend_optimization_level"] = 2  # level 3 unrolls such a row into scalars
    return {name: value for name, value in options.items() if is_supported_option(name, value)}


@cache
def is_supported_option(name: str, value: int | str) -> bool:
    """Options come and go between versions of JAX, and an unknown one is an error."""
    try:
        jax.jit(lambda: (), compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _count_summed_terms(op: Op) -> int:
    if op.name == "dot_general":
        return get_product_sizes(op).k
    is_sum = op.name in ("reduce_sum", "reduce_prod", "reduce")
    return op.inputs[0].size // max(1, op.outputs[0].size) if is_sum else 1


def _has_short_rows(block: Block) -> bool:
    """Whether it computes elementwise on a large array whose rows fill only a vector or two."""
    results = (op.outputs[0] for op in walk_ops(block) if get_traits(op).is_elementwise)
    return any(var.size >= 1024 and 8 < var.shape[-1] <= 32 for var in results)
