"""The primitives that have no decomposition. The others are in `passes/decompositions`."""

from dataclasses import replace

from jaxnn.compiler.ir import lanes
from jaxnn.compiler.ir.op_traits import Cost, OpTraits, register_op

FUSIBLE = OpTraits(Cost.SIMPLE, is_fusible=True, batches_on_any_axis=True)
ELEMENTWISE = replace(FUSIBLE, is_elementwise=True, lane_rule=lanes.batch_elementwise)
OVER_NAMED_AXES = replace(FUSIBLE, lane_rule=lanes.batch_over_trailing_axis)
VIEW = replace(FUSIBLE, cost=Cost.FREE, is_view=True)
JOIN = replace(FUSIBLE, cost=Cost.JOIN, is_join=True)
LAPACK_CALL = OpTraits(is_lapack_call=True)

register_op("scan while preemptible_while", FUSIBLE)
# In lanes it becomes a select, which XLA fuses like an elementwise operation.
register_op("cond", replace(FUSIBLE, is_expensive_to_repeat=True))

register_op(
    """abs acos acosh add add_any and asin asinh atan atanh ceil clamp clz convert_element_type copy
    cosh eq exp2 floor fma fmuladd ge gt integer_pow is_finite le le_to log2 lt lt_to max min mul ne
    neg nextafter not one_minus_square or population_count rem round select_n shift_left
    shift_right_arithmetic shift_right_logical sign sinh square stop_gradient sub tan xor""",
    ELEMENTWISE,
)
register_op(
    "div erf exp log logistic rsqrt sqrt tanh", replace(ELEMENTWISE, cost=Cost.TRANSCENDENTAL)
)
register_op("expm1 log1p", replace(ELEMENTWISE, cost=Cost.LOG1P))
register_op("cos sin", replace(ELEMENTWISE, cost=Cost.TRIGONOMETRIC))
register_op("atan2 cbrt pow", replace(ELEMENTWISE, cost=Cost.LIBM))
register_op("erfc", replace(ELEMENTWISE, cost=Cost.ERFC, is_expensive_to_repeat=True))
register_op("erf_inv", replace(ELEMENTWISE, cost=Cost.ERF_INV, is_expensive_to_repeat=True))
register_op("polynomial", replace(ELEMENTWISE, is_expensive_to_repeat=True))
register_op("lgamma", OpTraits(Cost.LIBM, batches_on_any_axis=True))
register_op("bessel_i0e bessel_i1e digamma threefry2x32", OpTraits(batches_on_any_axis=True))

register_op("iota reduce_precision", FUSIBLE)
register_op("bitcast_convert_type", replace(FUSIBLE, lane_rule=lanes.batch_bitcast))
register_op("optimization_barrier", OpTraits(lane_rule=lanes.batch_over_trailing_axis))

register_op("slice", VIEW)
register_op("rev split squeeze unstack", replace(VIEW, lane_rule=lanes.batch_over_trailing_axis))
register_op("broadcast_in_dim", replace(VIEW, lane_rule=lanes.batch_broadcast))
register_op("reshape", replace(VIEW, lane_rule=lanes.batch_reshape))
register_op("transpose", replace(VIEW, cost=Cost.TRANSPOSE, lane_rule=lanes.batch_transpose))
register_op("pad", JOIN)
register_op("concatenate stack", replace(JOIN, lane_rule=lanes.batch_over_trailing_axis))

register_op(
    "reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum",
    replace(OVER_NAMED_AXES, cost=Cost.REDUCTION),
)
# Whether a product is fusible depends on its dtypes and sizes.
register_op("dot_general", OpTraits(Cost.PRODUCT, batches_on_any_axis=True))

register_op("eig eigh schur svd", replace(LAPACK_CALL, cost=Cost.SPECTRAL))
register_op(
    """cholesky_update geqp3 geqrf hessenberg householder_product lu_pivots_to_permutation ormqr qr
    symmetric_product tridiagonal tridiagonal_solve""",
    LAPACK_CALL,
)

register_op("random_clone random_seed random_unwrap random_wrap", replace(FUSIBLE, cost=Cost.FREE))
register_op(
    "random_bits random_fold_in random_split", OpTraits(Cost.FREE, batches_on_any_axis=True)
)
register_op("random_gamma_grad random_poisson", OpTraits(Cost.FREE, is_iterative=True))
register_op(
    """call_exported call_hi_primitive ffi_call igamma igamma_grad_a igammac
    regularized_incomplete_beta""",
    OpTraits(is_iterative=True),
)
register_op("debug_callback debug_print io_callback pure_callback", OpTraits(is_callback=True))
