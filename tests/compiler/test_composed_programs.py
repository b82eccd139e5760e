"""Random compositions of transformations and control flow, against one plain run after another.

Values and derivatives are small integers, so they are exact in any order of summation.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import assume, example, given
from hypothesis import strategies as st
from jax import lax, random

import jaxnn
from jaxnn import compiler

MODULUS = 5
SHAPES = [(1, 1), (2, 2), (3, 3), (3, 3), (2, 3), (3, 2), (1, 4), (4, 1), (2, 9)]
TABLES = np.random.default_rng(0).integers(0, MODULUS, (2, 4, 9)).astype("float32")


def reduce_modulo(x):
    """x modulo MODULUS, with derivative 1."""
    return x - lax.stop_gradient(x - jnp.mod(x, MODULUS))


def compute_index(x, count):
    return jnp.asarray(x).sum().astype("int32") % count


def make_pattern(x):
    return (np.arange(x.size).reshape(x.shape) % 3).astype(x.dtype)


def read_table(index, x):
    """Every table enters the program, and one of them is read."""
    return [x + table[: len(x), : x.shape[1]] for table in TABLES][index]


def convolve_rows(x):
    kernel = x[:1, None, :2]
    padding = [(kernel.shape[2] - 1, 1)]
    return lax.conv_general_dilated(x[:, None], kernel, (2,), padding, (2,))[:, 0, : x.shape[1]]


def draw_integers(x):
    key = random.fold_in(random.key(1), compute_index(x, 1000))
    return x + (random.bits(key, x.shape, "uint32") >> 30).astype(x.dtype)


@jax.custom_jvp
def reverse_tangent(x):
    return x


reverse_tangent.defjvp(lambda primals, tangents: (primals[0], tangents[0][::-1]))

OPERATIONS = {
    "increment": lambda x: x + 1,
    "square": lambda x: x * (x + 1),
    "table 0": partial(read_table, 0),
    "table 1": partial(read_table, 1),
    "row sums": lambda x: x + x.sum(axis=1, keepdims=True),
    "column sums": lambda x: x + x.sum(axis=0, keepdims=True),
    "product": lambda x: reduce_modulo(x @ x.T) @ make_pattern(x),
    "transpose": lambda x: x.T.reshape(x.shape),
    "cumsum": lambda x: x.cumsum(axis=1),
    "sort": lambda x: jnp.sort(x, axis=1),
    "argmax": lambda x: x + jnp.take_along_axis(x, x.argmax(axis=0, keepdims=True), axis=0),
    "gather": lambda x: x[x[:, 0].astype("int32") % len(x)] + make_pattern(x),
    "scatter": lambda x: x.at[x[:, -1].astype("int32")].add(x),
    "update": lambda x: lax.dynamic_update_slice(x, x[:1, :1] + 1, (compute_index(x, 3),) * 2),
    "roll": lambda x: jnp.roll(x, compute_index(x, 7), axis=1),
    "relu": lambda x: jax.nn.relu(x - 2) + make_pattern(x),
    "pool": lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 2), (1, 1), "SAME"),
    "convolve": convolve_rows,
    "random": draw_integers,
    "custom jvp": reverse_tangent,
    "constant": lambda x: jnp.asarray(make_pattern(x)),
}


def run_counted_while(body, x):
    def body_fn(carry):
        return carry[0] + 1, body(carry[1])

    return lax.while_loop(lambda carry: carry[0] < compute_index(x, 3), body_fn, (0, x))[1]


def run_vector_while(body, x):
    """The predicate reads the carried array itself, whose first element only grows."""

    def body_fn(carry):
        return body(reduce_modulo(carry)).at[0, 0].set(carry[0, 0] + 2)

    return lax.while_loop(lambda carry: carry[0, 0] < 4, body_fn, x)


def run_scan(body, x):
    def body_fn(carry, row):
        return (new := body(reduce_modulo(carry + row[None]))), new[0]

    carry, rows = lax.scan(body_fn, jnp.asarray(make_pattern(x)), x[:2], reverse=True)
    return carry.at[:2].add(rows)


def make_variants(x, count):
    return jnp.stack([reduce_modulo(x * (i + 1) + i * make_pattern(x)) for i in range(count)])


CONTROL_FLOW = {
    "while": run_counted_while,
    "vector while": run_vector_while,
    "traced fori": lambda body, x: lax.fori_loop(0, compute_index(x, 3), lambda i, c: body(c), x),
    "fori": lambda body, x: lax.fori_loop(0, 2, lambda i, c: reduce_modulo(body(c) + x), x),
    "scan": run_scan,
    "map": lambda body, x: lax.map(body, make_variants(x, 2)).sum(axis=0),
    "cond": lambda body, x: lax.cond(compute_index(x, 2) == 0, body, lambda c: c + x[::-1], x),
    "switch": lambda body, x: lax.switch(
        compute_index(x, 4) - 1, [jnp.negative, body, jnp.square], x
    ),
}
FORWARD_ONLY = {"while", "vector while", "traced fori"}


def map_variants(axis, body, x):
    """The batch is as long as an axis of x, so that a confusion of the two keeps every shape."""
    count = min(x.shape[axis > 0], 3)
    batch = jnp.moveaxis(make_variants(x, count), 0, axis)
    weights = np.arange(1, count + 1, dtype=x.dtype)[:, None, None]
    return (weights * jax.vmap(body, axis)(batch)).sum(axis=0)


def add_tangent(body, x):
    return sum(jax.jvp(body, (x,), (reduce_modulo(x + make_pattern(x)),)))


TRANSFORMATIONS = {
    "vmap": partial(map_variants, 0),
    "vmap last": partial(map_variants, 2),
    "vmap rows": lambda body, x: jax.vmap(lambda row: body(row[None])[0])(x),
    "vmap shared": lambda body, x: jax.vmap(lambda s: body(reduce_modulo(x + s)))(
        np.arange(2.0)
    ).sum(0),
    "grad": lambda body, x: x + jax.grad(lambda y: (body(y) * (make_pattern(x) + 1)).sum())(x),
    "jvp": add_tangent,
    "checkpoint": lambda body, x: jax.checkpoint(body)(x),
}
WRAPPERS = CONTROL_FLOW | TRANSFORMATIONS


def evaluate_program(program, x):
    """A program is an operation's name, a list of programs, or (a wrapper's name, a program)."""
    if isinstance(program, str):
        return reduce_modulo(OPERATIONS[program](x)).astype(x.dtype)
    if isinstance(program, list):
        return evaluate_program(program[1], evaluate_program(program[0], x))
    name, inner = program
    if name == "grad" and FORWARD_ONLY & set(jax.tree.leaves(inner)):
        name = "jvp"
    return reduce_modulo(
        WRAPPERS[name](lambda y: evaluate_program(inner, y.astype(x.dtype)), x)
    ).astype(x.dtype)


def make_trial(program, dtype, shape):
    def run_trial(key):
        offsets = np.arange(np.prod(shape), dtype="uint32").reshape(shape) * 7919 + 41
        hashed = (random.key_data(key)[1] + 1) * offsets % 101
        return evaluate_program(program, (hashed % MODULUS).astype(dtype))

    return run_trial


def compute_expected(trial, seed_count):
    options = {"xla_backend_optimization_level": 0}
    plain = jax.jit(lambda seed: trial(random.key(seed)), compiler_options=options)
    return np.stack([plain(np.uint32(seed)) for seed in range(seed_count)])


@st.composite
def draw_programs(draw, depth):
    """Up to `depth` wrappers, nested, with operations between them."""
    operations = st.sampled_from(sorted(OPERATIONS))
    program = draw(operations)
    for _ in range(draw(st.integers(min(2, depth), depth))):
        names = draw(st.sampled_from([sorted(CONTROL_FLOW), sorted(TRANSFORMATIONS)]))
        program = draw(st.sampled_from(names)), program
        if draw(st.integers(0, 3)) == 0:
            program = draw(st.permutations([program, draw(operations)]))
    return program


@given(
    draw_programs(4),
    st.sampled_from(["float32", "float32", "float64"]),
    st.sampled_from(SHAPES),
    st.sampled_from(["lanes", "lanes", "lanes", "sequential", "vmap", "default"]),
)
@example(("map", ("vmap", ("vector while", "square"))), "float32", (3, 3), "lanes")
@example(("vmap last", ("vmap rows", ("while", "cumsum"))), "float32", (2, 3), "sequential")
@example(("grad", ("checkpoint", ("scan", ("cond", "scatter")))), "float32", (3, 2), "lanes")
def test_a_composed_program_equals_plain_runs(run_in_layout, program, dtype, shape, layout):
    seeds = np.arange(70, dtype="uint32")
    with jax.enable_x64(dtype == "float64"):
        trial = make_trial(program, dtype, shape)
        expected = compute_expected(trial, len(seeds))
        if layout == "default":
            actual = jaxnn.sweep(trial, seeds).values
        else:
            [actual] = run_in_layout(layout, lambda seed: trial(random.key(seed)), seeds)
    if dtype == "float32" and not np.array_equal(actual, expected):
        with jax.enable_x64():  # past 2**24, a derivative is not exact in float32
            assume((compute_expected(make_trial(program, "f8", shape), 70) == expected).all())
    np.testing.assert_array_equal(actual, expected, strict=True)


@st.composite
def draw_similar_programs(draw):
    """Two programs that differ in at most one name, since unrelated ones never come close."""
    names, structure = jax.tree.flatten(program := draw(draw_programs(2)))
    index = draw(st.integers(0, len(names) - 1))
    choices = sorted(OPERATIONS if names[index] in OPERATIONS else WRAPPERS)
    prefix = draw(st.sampled_from(["", names[index][:4]]))
    names[index] = draw(st.sampled_from([name for name in choices if name.startswith(prefix)]))
    return program, jax.tree.unflatten(structure, names)


@given(draw_similar_programs(), st.sampled_from(SHAPES), st.sampled_from([1, 70]))
@example((("scan", "table 0"), ("scan", "table 1")), (2, 3), 70)
@example((("jvp", "custom jvp"), ("checkpoint", "custom jvp")), (2, 3), 1)
def test_programs_with_different_results_never_share_a_key(programs, shape, run_count):
    trials = [make_trial(program, "float32", shape) for program in programs]
    first, second = (
        compiler.BatchedExecutable(trial, [random.key(0)], run_count) for trial in trials
    )
    digests = [[constant.digest for constant in each._constants] for each in (first, second)]
    shares_executable = first.program_id is second.program_id and digests[0] == digests[1]
    shares_checkpoints = first.fingerprint == second.fingerprint
    if programs[0] == programs[1]:
        assert shares_executable
        assert shares_checkpoints
    elif shares_executable or shares_checkpoints:
        np.testing.assert_array_equal(*(compute_expected(trial, 20) for trial in trials))
