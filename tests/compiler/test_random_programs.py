"""The compiler changes only rounding: random programs, against one plain run after another."""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from jax import lax, random

import jaxnn

# Every value is a small integer, so sums are exact in every dtype and every order. A
# difference is then a fault, and no tolerance can hide it.
DTYPES = "bool int4 int8 uint8 int16 uint16 int32 uint32 int64 uint64 float8_e4m3fn float8_e5m2"
DTYPES = [*DTYPES.split(), "bfloat16", "float16", "float32", "float64", "complex64", "complex128"]
SHAPES = [(1, 1), (1, 5), (3, 1), (2, 3), (4, 4), (3, 11), (9, 2), (2, 40)]


def to_int32(x):
    return (x.real if jnp.iscomplexobj(x) else x).astype("int32")


def cast_like(x, values):
    return (to_int32(values) % 3).astype(x.dtype)


def to_summable(x):
    """The array in a dtype in which JAX can sum a row of these exactly."""
    return x.astype("float32") if "float8" in x.dtype.name or x.dtype.name == "int4" else x


def make_pattern(x):
    return (np.arange(x.size).reshape(x.shape) % 3).astype(x.dtype)


def derive_key(x, impl="threefry2x32"):
    return random.fold_in(random.key(1, impl=impl), to_int32(x).sum())


def write_through_ref(x):
    ref = jax.new_ref(to_int32(x))
    ref[0] += 1
    return ref[...]


def apply_max_pooling(x):
    return lax.reduce_window(x, -np.inf, lax.max, (2, 2), (1, 2), "SAME")


def draw_bits(key, x):
    return (random.bits(key, x.shape, "uint32") >> 8).astype("int32")


OPERATIONS = {
    "add": lambda x: to_summable(x) + to_summable(make_pattern(x)),
    "square": lambda x: to_summable(x) * to_summable(x),
    "shift": lambda x: to_int32(x) + jnp.arange(x.shape[1], dtype="int32")[None],
    "sum": lambda x: to_int32(x) + to_int32(to_summable(x).sum(axis=1, keepdims=True)),
    "max": lambda x: to_int32(x) + to_int32(x.max(axis=0, keepdims=True)),
    "min": lambda x: to_int32(x) - to_int32(x.min()),
    "all": lambda x: to_int32(x) + to_int32(x).all(axis=0)[None],
    "argmax": lambda x: to_int32(x) + to_int32(x).argmax(axis=1)[:, None],
    "cumsum": lambda x: to_summable(x).cumsum(axis=1),
    "gram": lambda x: to_summable(cast_like(x, to_summable(x) @ to_summable(x).T)) @ to_summable(x),
    "shared product": lambda x: (
        to_int32(x) + to_int32(to_summable(x) @ to_summable(make_pattern(x)).T)[:, :1]
    ),
    "dot": lambda x: to_int32(x) + to_int32(to_summable(x).ravel() @ to_summable(x).ravel()),
    "rows dot": lambda x: (
        to_int32(x) + to_int32(jnp.einsum("ij,ij->i", *[to_summable(x)] * 2))[:, None]
    ),
    "wider product": lambda x: (
        to_int32(x)
        + to_int32(jnp.dot(y := to_int32(x).astype("int8"), y[0], preferred_element_type="f"))[0]
    ),
    "gradient": lambda x: jax.grad(lambda w: ((w @ w.T) * 1.0).sum())(to_int32(x).astype("f")),
    "transpose": lambda x: x.T.reshape(x.shape),
    "reverse": lambda x: x[::-1, ::-1],
    "roll": lambda x: jnp.roll(x, to_int32(x).sum(), axis=1),
    "pad": lambda x: jnp.pad(x, 1)[: len(x), 2:],
    "stack": lambda x: jnp.concatenate([make_pattern(x), x])[1 : len(x) + 1],
    "sort": lambda x: jnp.sort(to_int32(x), axis=1),
    "top": lambda x: to_int32(x) + lax.top_k(to_int32(x), 1)[0],
    "gather": lambda x: x[to_int32(x)[:, 0] % len(x)],
    "gather shared": lambda x: jnp.asarray(make_pattern(x))[:, to_int32(x)[0] % x.shape[1]],
    "gather out of bounds": lambda x: (
        to_int32(x).at[to_int32(x)[:, 0] * 3 - 2].get(mode="fill", fill_value=1)
    ),
    "along": lambda x: jnp.take_along_axis(x, to_int32(x) % x.shape[1], axis=1),
    "scatter": lambda x: to_int32(x).astype("f").at[to_int32(x)[:, 0]].add(1.0),
    "set": lambda x: x.at[to_int32(x).sum() % len(x)].set(make_pattern(x)[0]),
    "window": lambda x: lax.dynamic_update_slice(
        x, x[:1, :1], (to_int32(x)[0, 0], to_int32(x.T)[-1, 0])
    ),
    "slice": lambda x: (
        to_int32(x) + to_int32(lax.dynamic_slice_in_dim(x, to_int32(x).sum() - 2, 1))
    ),
    "convolve": lambda x: (
        to_int32(x) + to_int32(jnp.convolve(*[to_int32(x[0]).astype("f")] * 2))[0]
    ),
    "pool": lambda x: jax.grad(lambda y: apply_max_pooling(y).sum())(to_int32(x).astype("f")),
    "argsort": lambda x: to_int32(x).astype("f").argsort(axis=0),
    "segments": lambda x: jax.ops.segment_max(to_int32(x.T), to_int32(x)[0] * 7, x.shape[1]).T,
    "cholesky": lambda x: (
        jnp.linalg.cholesky(jnp.diag((to_int32(x)[:, 0] + 1.0) ** 2)) @ to_int32(x)
    ),
    "where": lambda x: jnp.where(to_int32(x) > 1, make_pattern(x), x),
    "barrier": lambda x: lax.optimization_barrier((x, make_pattern(x)))[0],
    "checkpoint": lambda x: jax.checkpoint(jax.jit(jax.nn.relu))(to_int32(x) - 1),
    "solve": lambda x: jnp.round(
        jnp.linalg.solve(jnp.eye(len(x), dtype="f") / 2, to_int32(x) * 1.0)
    ),
    "bits": lambda x: draw_bits(derive_key(x), x),
    "split": lambda x: draw_bits(random.split(derive_key(x), 3)[to_int32(x)[0, 0]], x),
    "keys": lambda x: jax.vmap(draw_bits)(random.split(derive_key(x), len(x)), x),
    "key data": lambda x: to_int32(x) + to_int32(random.key_data(derive_key(x))[1] >> 8),
    "randint": lambda x: random.randint(derive_key(x), x.shape, 0, 3),
    "bernoulli": lambda x: random.bernoulli(derive_key(x), 0.5, x.shape),
    "shuffle": lambda x: random.permutation(derive_key(x), x, axis=1),
    "rbg": lambda x: draw_bits(derive_key(x, "rbg"), x),
    "ref": write_through_ref,
    "callback": lambda x: jax.pure_callback(
        np.negative, to_int32(x), to_int32(x), vmap_method="sequential"
    ),
    "constant": make_pattern,
}


def run_counted_while(body, x):
    def body_fn(carry):
        return carry[0] + 1, body(carry[1])

    return lax.while_loop(lambda carry: carry[0] < to_int32(x).sum() % 4, body_fn, (0, x))[1]


def scan_over_rows(body, x):
    def body_fn(carry, row):
        return (new := body(cast_like(x, to_int32(carry) + to_int32(row)[None]))), to_int32(
            new
        ).sum()

    carry, sums = lax.scan(body_fn, make_pattern(x), x, reverse=True)
    return to_int32(carry) + sums[:, None]


def scan_with_keys(body, x):
    def body_fn(carry, key):
        subkey, next_key = random.split(carry[1])
        return (
            body(cast_like(x, to_int32(carry[0]) + draw_bits(key, x) + draw_bits(subkey, x))),
            next_key,
        ), None

    return lax.scan(body_fn, (x, derive_key(x)), random.split(derive_key(make_pattern(x)), 2))[0][0]


def branch_on_iteration(body, x):
    return lax.fori_loop(0, 3, lambda i, x: lax.cond(i == 1, body, lambda x: x[::-1], x), x)


CONTROL = {
    "fori": lambda body, x: lax.fori_loop(0, 3, lambda i, x: body(x), x),
    "while": run_counted_while,
    "scan": scan_over_rows,
    "keyed scan": scan_with_keys,
    "cond": lambda body, x: lax.cond(to_int32(x).sum() % 2 == 0, body, lambda x: x, x),
    "switch": lambda body, x: lax.switch(
        to_int32(x)[0, 0], [make_pattern, body, lambda x: x[::-1]], x
    ),
    "shared cond": branch_on_iteration,
    "jit": lambda body, x: jax.jit(lambda x: body(x))(x),
    "checkpoint": lambda body, x: jax.checkpoint(lambda x: body(x))(x),
    "vmap": lambda body, x: to_int32(jax.vmap(body)(jnp.stack([x, x[::-1], make_pattern(x)]))).sum(
        axis=0
    ),
    "unused carry": lambda body, x: lax.fori_loop(0, 2, lambda i, c: (c[1], body(c[0])), (x, x))[0],
}

programs = st.recursive(
    st.sampled_from(sorted(OPERATIONS)),
    lambda inner: (
        st.lists(inner, min_size=2, max_size=3) | st.tuples(st.sampled_from(sorted(CONTROL)), inner)
    ),
    max_leaves=6,
)


def evaluate_program(program, x):
    x = jnp.asarray(x)
    if isinstance(program, str):
        return cast_like(x, jnp.asarray(OPERATIONS[program](x)))
    if isinstance(program, tuple):
        return cast_like(x, CONTROL[program[0]](lambda x: evaluate_program(program[1], x), x))
    for part in program:
        x = evaluate_program(part, x)
    return x


def make_trial(program, dtype, shape):
    def run_trial(key):
        seed = random.key_data(key)[1]
        mixed = (seed + 1) * (np.arange(np.prod(shape), dtype="uint32").reshape(shape) * 7919 + 41)
        return evaluate_program(program, (mixed % 101 % 3).astype(dtype))

    return run_trial


def run_separately(trial, seeds):
    options = {"xla_backend_optimization_level": 0}
    plain = jax.jit(lambda seed: trial(random.key(seed)), compiler_options=options)
    return np.stack([plain(np.uint32(seed)) for seed in range(seeds)])


dtypes = st.sampled_from(["float32", "float64", "int32"]) | st.sampled_from(DTYPES)
cases = programs, dtypes, st.sampled_from(SHAPES), st.integers(1, 200)


@given(*cases, st.sampled_from([True, True, True, False]))
def test_a_sweep_equals_plain_runs(program, dtype, shape, seeds, tuned):
    with jax.enable_x64(dtype.endswith(("int64", "float64", "128"))):
        trial = make_trial(program, dtype, shape)
        actual = jaxnn.sweep(trial, seeds, tuned=tuned).values
        np.testing.assert_array_equal(actual, run_separately(trial, seeds), strict=True)


@given(*cases, st.sampled_from(["lanes", "lanes", "sequential", "vmap"]))
def test_every_layout_equals_plain_runs(run_in_layout, program, dtype, shape, seeds, layout):
    with jax.enable_x64(dtype.endswith(("int64", "float64", "128"))):
        trial = make_trial(program, dtype, shape)
        seed_array = np.arange(seeds, dtype="uint32")
        [actual] = run_in_layout(layout, lambda seed: trial(random.key(seed)), seed_array)
        np.testing.assert_array_equal(actual, run_separately(trial, seeds), strict=True)
