"""JAX's elementwise primitives as C++ expressions, with JAX's semantics where C++ differs."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from jax import lax

from jaxnn.compiler.backends.cuda.expressions import (
    C_TYPES,
    Expr,
    create_call,
    create_constant,
    is_constant,
    select_value,
)
from jaxnn.compiler.ir.nodes import Op, Var

# C++ functions of floats. In CUDA and on the host, "f" is the suffix for float32.
_MATH_NAMES = """acos acosh asin asinh atan atan2 atanh cbrt ceil cos cosh erf erfc exp exp2 expm1
floor fma lgamma log log1p log2 nextafter rsqrt sin sinh sqrt tan tanh"""
MATH_FUNCTIONS = {name: name for name in _MATH_NAMES.split()} | {"erf_inv": "erfinv"}
# Function templates of prelude.cuh, under the names of their primitives.
_PRELUDE_NAMES = """abs clz div eq_to is_finite le_to lt_to max min neg population_count rem
shift_left shift_right_arithmetic shift_right_logical sign"""
PRELUDE_FUNCTIONS = frozenset(_PRELUDE_NAMES.split())
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
BITWISE_OPERATORS = {"and": "&", "or": "|", "xor": "^"}
ARITHMETIC_OPERATORS = {"add": "+", "add_any": "+", "sub": "-", "mul": "*"}


def get_c_type(var: Var) -> str:
    return C_TYPES[str(var.dtype)]


def apply_scalar(name: str, *operands: Expr) -> Expr:
    """A primitive that has no parameters, on scalars of one type."""
    c_type = operands[0].c_type
    if name in ("mul", "div") and is_constant(operands[1], 1):
        return operands[0]
    if name == "mul" and is_constant(operands[0], 1):
        return operands[1]
    is_predicate = name in COMPARISONS or name in ("is_finite", "eq_to", "le_to", "lt_to")
    template = format_operation(name, c_type, len(operands))
    return create_call(template, "bool" if is_predicate else c_type, *operands)


def format_operation(name: str, c_type: str, operand_count: int = 2) -> str:
    """The template of an `Expr`. Its result is converted to the expression's type."""
    is_float, operands = c_type.startswith("f"), ", ".join(f"{{{i}}}" for i in range(operand_count))
    if name in MATH_FUNCTIONS:
        return f"{MATH_FUNCTIONS[name]}{'f' if c_type == 'f32' else ''}({operands})"
    if name == "div" and is_float:
        return "{0} / {1}"
    if name in PRELUDE_FUNCTIONS:
        return f"lax::{name}<{c_type}>({operands})"
    if name == "not":
        return "!{0}" if c_type == "bool" else "~{0}"
    if name in ARITHMETIC_OPERATORS and not is_float:  # signed overflow must wrap
        wide = "u64" if c_type.endswith("64") else "u32"
        return f"{wide}({{0}}) {ARITHMETIC_OPERATORS[name]} {wide}({{1}})"
    return f"{{0}} {(COMPARISONS | BITWISE_OPERATORS | ARITHMETIC_OPERATORS)[name]} {{1}}"


def convert_scalar(x: Expr, c_type: str) -> Expr:
    if x.c_type == c_type:
        return x
    if x.c_type.startswith("f") and c_type[0] in "iu":
        return create_call(f"convert_saturating<{c_type}>({{0}})", c_type, x)
    if x.kind == "constant" and x.payload in (0, 1) and not x.template.startswith("(-"):
        return create_constant(x.payload, c_type)
    return create_call(f"{c_type}({{0}})", c_type, x)


def create_identity(combiner: str, var: Var) -> Expr:
    """The value with which a reduction by the primitive `combiner` starts."""
    dtype, value = var.dtype, {"add": 0, "or": 0, "xor": 0, "mul": 1, "and": -1}.get(combiner)
    if value is not None:
        return create_constant(np.array(value).astype(dtype), get_c_type(var))
    if dtype.kind in "iu":
        limits = np.iinfo(dtype).min, np.iinfo(dtype).max
        return create_constant(limits[combiner == "min"], get_c_type(var))
    extremes = (False, True) if dtype.kind == "b" else (-np.inf, np.inf)
    return create_constant(extremes[combiner == "min"], get_c_type(var))


def _select_case(op: Op, index: Expr, *cases: Expr) -> Expr:
    if index.c_type == "bool":
        return select_value(index, cases[-1], cases[0])
    result = cases[0]
    for number, case in enumerate(cases[1:], 1):
        is_reached = apply_scalar("ge", index, create_constant(number, index.c_type))
        result = select_value(is_reached, case, result)
    return result


def _raise_to_integer_power(op: Op, x: Expr) -> Expr:
    exponent, one = abs(op.params["y"]), create_constant(1, x.c_type)
    result = one
    while exponent:
        result = apply_scalar("mul", result, x) if exponent & 1 else result
        exponent >>= 1
        x = apply_scalar("mul", x, x) if exponent else x
    return apply_scalar("div", one, result) if op.params["y"] < 0 else result


def _raise_to_power(op: Op, x: Expr, y: Expr) -> Expr:
    function = "powf" if x.c_type == "f32" else "pow"
    return create_call(f"{function}({{0}}, {{1}})", x.c_type, x, convert_scalar(y, x.c_type))


def _round_to_integer(op: Op, x: Expr) -> Expr:
    is_even = op.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
    function = ("rint" if is_even else "round") + ("f" if x.c_type == "f32" else "")
    return create_call(f"{function}({{0}})", x.c_type, x)


def _compute_logistic(op: Op, x: Expr) -> Expr:
    one = create_constant(1, x.c_type)
    denominator = apply_scalar("add", one, apply_scalar("exp", apply_scalar("neg", x)))
    return apply_scalar("div", one, denominator)


def _compute_one_minus_square(op: Op, x: Expr) -> Expr:
    one = create_constant(1, x.c_type)
    return apply_scalar("mul", apply_scalar("add", one, x), apply_scalar("sub", one, x))


def _multiply_and_add(op: Op, a: Expr, b: Expr, c: Expr) -> Expr:
    return apply_scalar("add", apply_scalar("mul", a, b), c)


def _evaluate_polynomial(op: Op, x: Expr, *coefficients: Expr) -> Expr:
    return reduce(lambda total, c: _multiply_and_add(op, total, x, c), reversed(coefficients))


def _multiply_scalars(op: Op, a: Expr, b: Expr) -> Expr:
    """`lax.mul` can ask for a wider result."""
    return apply_scalar("mul", *(convert_scalar(x, get_c_type(op.outputs[0])) for x in (a, b)))


def _cast_bits(op: Op, x: Expr) -> Expr:
    c_type = get_c_type(op.outputs[0])
    return create_call(f"bit_cast<{c_type}>({{0}})", c_type, x)


def _seed_key(op: Op, seed: Expr) -> Expr:
    template = "make_key(u64({0}) >> 32, {0})" if seed.c_type.endswith("64") else "make_key(0, {0})"
    return create_call(template, "u64", seed)


def _apply_named(op: Op, *operands: Expr) -> Expr:
    return apply_scalar(op.name, *operands)


# Each takes the operation and one element of each operand.
SCALAR_RULES: dict[str, Callable[..., Expr]] = dict.fromkeys(
    [*MATH_FUNCTIONS, *PRELUDE_FUNCTIONS, *COMPARISONS, *BITWISE_OPERATORS, *ARITHMETIC_OPERATORS],
    _apply_named,
) | {
    "bitcast_convert_type": _cast_bits,
    "clamp": lambda op, low, x, high: apply_scalar("min", apply_scalar("max", x, low), high),
    "convert_element_type": lambda op, x: convert_scalar(x, get_c_type(op.outputs[0])),
    "fmuladd": _multiply_and_add,
    "integer_pow": _raise_to_integer_power,
    "logistic": _compute_logistic,
    "mul": _multiply_scalars,
    "not": _apply_named,
    "one_minus_square": _compute_one_minus_square,
    "polynomial": _evaluate_polynomial,
    "pow": _raise_to_power,
    "random_fold_in": lambda op, key, n: create_call("threefry({0}, {1})", "u64", key, n),
    "random_seed": _seed_key,
    "round": _round_to_integer,
    "select_n": _select_case,
    "square": lambda op, x: apply_scalar("mul", x, x),
}
