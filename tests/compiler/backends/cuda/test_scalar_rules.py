"""Every elementwise primitive has JAX's semantics in a kernel, on the edges of each dtype."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxnn.compiler.backends.cuda.rules.scalars import SCALAR_RULES
from jaxnn.compiler.ir.nodes import walk_ops
from jaxnn.compiler.jaxpr_import import import_jaxpr

FLOATS = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 0.999, 3, 40, -40, 300, 3e9, -3e9, 1e20]
FLOATS += [np.inf, -np.inf, np.nan]
INTEGER_DTYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
COMMON_NAMES = "add sub mul div rem max min eq ne lt le gt ge"
UNARY_FLOAT_NAMES = """abs acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erf_inv erfc exp
exp2 expm1 floor is_finite lgamma log log1p log2 logistic neg one_minus_square round rsqrt sign sin
sinh sqrt square tan tanh"""
BITWISE_NAMES = """bitwise_and bitwise_or bitwise_xor shift_left shift_right_arithmetic
shift_right_logical"""


def apply_common_ops(a, b):
    results = {name: getattr(lax, name)(a, b) for name in COMMON_NAMES.split()}
    results |= {f"to {dtype}": a.astype(dtype) for dtype in ["bool", "float32", *INTEGER_DTYPES]}
    results |= {"clamp": lax.clamp(b, a, b + b), "cube": a**3}
    return results | {"select": lax.select_n((a > b).astype("int32") + (a > 0), a, b, a + b)}


def apply_float_ops(a, b):
    results = {name: getattr(lax, name)(a) for name in UNARY_FLOAT_NAMES.split()}
    results |= {name: getattr(lax, name)(a, b) for name in ("atan2", "pow", "nextafter")}
    results |= {name: getattr(lax, name)(a, b, a) for name in ("fma", "fmuladd")}
    results |= {name: getattr(lax, f"{name}_p").bind(a, b) for name in ("eq_to", "le_to", "lt_to")}
    results |= {"round even": jnp.round(a), "reciprocal square": a**-2}
    results |= {"polynomial": lax.polynomial(a, [b, a, b])}
    bits = lax.bitcast_convert_type(lax.select(a == a, a, b * 0), f"int{8 * a.dtype.itemsize}")
    return apply_common_ops(a, b) | results | {"bits": bits * (b * 0 == 0)}


def apply_integer_ops(a, b):
    results = {name: getattr(lax, name)(a, b) for name in BITWISE_NAMES.split()}
    results |= {name: getattr(lax, name)(a) for name in ("bitwise_not", "clz", "population_count")}
    results |= {"neg": -a, "sign": jnp.sign(a), "abs": abs(a)}
    key = jax.random.fold_in(jax.random.key(a), b.astype("uint32"))
    return apply_common_ops(a, b) | results | {"key": jax.random.key_data(key)}


def list_edge_values(dtype):
    if dtype.startswith("float"):
        return np.array(FLOATS, dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 7, limits.bits - 1, limits.bits, 100, limits.max - 1, limits.max, limits.min]
    return np.array([*values, *([-1, -3, limits.min + 1] if limits.min else [])], dtype)


def apply_to_pair(apply_ops, pair):
    return apply_ops(pair[0], pair[1])


@pytest.mark.parametrize("dtype", ["float32", "float64", *INTEGER_DTYPES])
def test_results_equal_jax_on_edge_values(x64, run_in_kernel, dtype):
    values = list_edge_values(dtype)
    pairs = np.stack(np.meshgrid(values, values), -1).reshape(-1, 2)
    function = partial(apply_to_pair, apply_float_ops if "float" in dtype else apply_integer_ops)
    expected = jax.jit(jax.vmap(function))(pairs)
    results = zip(sorted(expected), run_in_kernel((1,), function, pairs), strict=True)
    for name, actual in results:
        if actual.dtype.kind == "f":
            precision = np.finfo(actual.dtype)
            tolerances = {"rtol": 100 * precision.eps, "atol": 10 * precision.tiny}
            np.testing.assert_allclose(actual, expected[name], err_msg=name, **tolerances)
        else:
            np.testing.assert_array_equal(actual, expected[name], name, strict=True)


def test_the_test_above_covers_every_rule(x64):
    names = {"add_any"}  # which only differentiation creates
    for apply_ops, zero in (apply_float_ops, np.float32(0)), (apply_integer_ops, np.int32(0)):
        block, _ = import_jaxpr(jax.make_jaxpr(apply_ops)(zero, zero), "cpu")
        names |= {op.name for op in walk_ops(block)}
    assert set(SCALAR_RULES) - names == set()
