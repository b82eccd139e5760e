"""Each decomposition equals the primitive that it replaces, in edge cases too."""

from functools import partial

import chex
import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random
from jax.lax import linalg

from experiments.survey.layouts import force_layout
from jaxnn import compiler
from jaxnn.compiler.ir import op_traits
from jaxnn.compiler.ir.nodes import walk_ops
from jaxnn.compiler.layout import LANES

RUN_COUNT = 67
SPECIAL_VALUES = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, 1, -2, 3], "float32")


def draw_integers(key, *shape):
    return random.randint(key, shape, -4, 5).astype("float32")


def draw_special_values(key, *shape):
    return jnp.asarray(SPECIAL_VALUES)[random.randint(key, shape, 0, len(SPECIAL_VALUES))]


def view_bits(x):
    return lax.bitcast_convert_type(x, "int32")


def run_gathers(key, rows):
    x, i = draw_integers(key, rows, 3, 4), random.randint(key, (2, 5), -2 * rows, 2 * rows)
    batched = jax.vmap(lambda row, at: lax.dynamic_slice(row, (at, 1), (2, 2)))
    return (
        [x.at[i].get(mode=mode) for mode in ("clip", "fill")],
        x.at[i[0], :, i[1] % 5].get(mode="fill", fill_value=7),
        x[:, i % 3, 1:3],
        jnp.arange(rows)[i.astype("int8")],
        x[i.astype("uint32")],
        jnp.take_along_axis(x, i[:1, :3, None], axis=0),
        lax.dynamic_slice(x, (i[0, 0], 1, i[0, 1]), (2, 3, 2)),
        batched(x, jnp.resize(i, rows)),
    )


def run_scatters(key, rows):
    x, i = draw_integers(key, rows, 3), random.randint(key, (7,), -2 * rows, 2 * rows)
    new = draw_integers(random.fold_in(key, 1), 7, 3)
    methods = "set", "add", "subtract", "multiply", "min", "max"
    batched = jax.vmap(lambda row, at: lax.dynamic_update_slice(row, new[0, :2], (at,)))
    return (
        [getattr(x.at[i], method)(new) for method in methods],
        x.at[i].add(new, mode="clip"),
        x.at[i, i % 4].add(new[:, 0]),
        x.at[np.array([1, 0, 1]), 1:].add(new[:3, 1:]),
        jnp.zeros(rows, bool).at[i].set(True),
        x.at[i].apply(jnp.negative),
        lax.dynamic_update_slice(x, new[:2, :2], (i[0], i[1])),
        batched(x, jnp.resize(i, rows)),
    )


def run_sorts(key):
    x = draw_special_values(key, 3, 12)
    integers = random.randint(key, (40,), 0, 9)
    values, indices = lax.top_k(x, 5)
    return (
        [view_bits(jnp.sort(x, axis)) for axis in (0, 1)],
        [x.argsort(descending=True), x.argmax(1), x.argmin(0), view_bits(values), indices],
        [integers.argsort(), (integers > 3).argsort(), integers.astype("uint8").argmax()],
        [
            lax.top_k(integers, 3),
            lax.top_k(integers.astype("uint32"), 3),
            jnp.lexsort((integers, -integers)),
        ],
        random.permutation(key, 100),
        [jnp.searchsorted(jnp.sort(x[0]), x[1], side) for side in ("left", "right")],
        jnp.nonzero(integers > 3, size=9),
    )


def run_cumulative_ops(key):
    x = draw_integers(key, 3, 9)
    methods = lax.cumsum, lax.cumprod, lax.cummax, lax.cummin
    return [method(x, axis, axis == 1) for method in methods for axis in (0, 1)], jnp.tile(
        x, (2, 1, 3)
    )


def compute_value_and_vjp(function, *arrays):
    result, pullback = jax.vjp(function, *arrays)
    return result, pullback(jnp.arange(result.size, dtype=result.dtype).reshape(result.shape) % 3)


def run_convolutions(key):
    x, kernel = draw_integers(key, 2, 6, 5, 4), draw_integers(key, 3, 2, 4, 4)
    conv = partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NCHW"))
    dilations = {"lhs_dilation": (2, 1), "rhs_dilation": (1, 2)}
    return [
        compute_value_and_vjp(lambda x, k: conv(x, k, (2, 1), "SAME"), x, kernel),
        compute_value_and_vjp(
            lambda x, k: conv(x, k, (1, 1), [(2, -1), (0, 1)], **dilations), x, kernel
        ),
        compute_value_and_vjp(
            lambda x, k: conv(x, k, (1, 2), "VALID", feature_group_count=2), x, kernel[:, :, :2]
        ),
        jnp.convolve(x.ravel()[:20], kernel.ravel()[:3]),
    ]


def run_pooling(key):
    x = draw_integers(key, 2, 7, 6)

    def make_pooling(start, combine, *window):
        return lambda x: lax.reduce_window(x, start, combine, *window)

    return [
        compute_value_and_vjp(make_pooling(-np.inf, lax.max, (1, 3, 2), (1, 2, 2), "SAME"), x),
        compute_value_and_vjp(make_pooling(np.inf, lax.min, (1, 2, 2), (1, 1, 2), "VALID"), x),
        compute_value_and_vjp(make_pooling(0.0, lax.add, (1, 2, 3), (1, 2, 1), "SAME"), x),
        make_pooling(0.0, lax.add, (1, 2, 2), (1, 1, 1), "VALID", (1, 2, 1), (1, 1, 2))(x),
        make_pooling(-np.inf, lax.max, (2,), (2,), "VALID")(draw_special_values(key, 8)),
    ]


def run_factorizations(key):
    a, b = random.normal(key, (2, 2, 4, 4))
    definite, dominant = a @ a.mT + jnp.eye(4)[None], a + 6 * jnp.eye(4)[None]
    flags = "left_side", "lower", "transpose_a", "unit_diagonal"
    options = [dict(zip(flags, map(bool, on), strict=True)) for on in np.ndindex(2, 2, 2, 2)]
    return (
        [linalg.cholesky(m, symmetrize_input=False) for m in (definite, dominant, a[0])],
        [linalg.triangular_solve(dominant, b, **option) for option in options[::3]],
        [linalg.lu(a), linalg.lu(a[0].at[:, 1].set(0)), jnp.linalg.solve(definite, b)],
        jnp.linalg.slogdet(a),
    )


def draw_random_bits(key):
    keys = random.split(key, (2, 3))
    return (
        [random.bits(key, (3, 5), f"uint{n}") for n in (8, 16, 32)],
        random.key_data(jax.vmap(random.split)(keys[0])),
        random.key_data(jax.vmap(random.fold_in, (None, 0))(key, jnp.arange(3))),
        random.key_data(jax.vmap(random.fold_in, (0, None))(keys[1], 7)),
        random.bits(random.fold_in(random.PRNGKey(5), random.bits(key))),
        [random.randint(key, (9,), 0, 1000), random.uniform(key), random.poisson(key, 3.0)],
    )


def sample_distributions(key):
    shapes = jnp.array([0.3, 1.0, 7.0])
    return random.normal(key, (50,)), random.gamma(key, shapes), random.beta(key, shapes, 2.0)


def solve_pendulum(key):
    term = diffrax.ODETerm(lambda t, y, _: jnp.array([y[1], -jnp.sin(y[0])]))
    options = {"saveat": diffrax.SaveAt(ts=jnp.linspace(0, 2, 5))}
    options["stepsize_controller"] = diffrax.PIDController(1e-6, 1e-6)
    return diffrax.diffeqsolve(
        term, diffrax.Tsit5(), 0.0, 2.0, 0.1, random.normal(key, (2,)), **options
    ).ys


EXACT = [run_sorts, run_cumulative_ops, run_convolutions, run_pooling, draw_random_bits]
EXACT += [partial(f, rows=rows) for f in (run_gathers, run_scatters) for rows in (3, 30)]


def compute_actual_and_expected(run_in_layout, layout, trial):
    def run_seed(seed):
        return trial(random.key(seed))

    seeds = np.arange(RUN_COUNT, dtype="uint32")
    plain = jax.jit(run_seed, compiler_options={"xla_backend_optimization_level": 0})
    columns = zip(*(jax.tree.leaves(plain(seed)) for seed in seeds), strict=True)
    return run_in_layout(layout, run_seed, seeds), list(map(np.stack, columns))


@pytest.mark.parametrize("layout", ["lanes", "sequential"])
@pytest.mark.parametrize("trial", EXACT)
def test_integer_valued_results_are_exact(run_in_layout, layout, trial):
    for actual, expected in zip(
        *compute_actual_and_expected(run_in_layout, layout, trial), strict=True
    ):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("trial", [run_factorizations, sample_distributions, solve_pendulum])
def test_real_results_differ_only_by_rounding(run_in_layout, trial):
    chex.assert_trees_all_close(
        *compute_actual_and_expected(run_in_layout, "lanes", trial), rtol=1e-3, atol=1e-4
    )


def test_64_bit_random_bits_are_exact(x64, run_in_layout, layout):
    np.testing.assert_array_equal(
        *compute_actual_and_expected(run_in_layout, layout, lambda key: random.bits(key, (5,)))
    )


def test_non_partitionable_threefry_is_exact(run_in_layout):
    with jax.threefry_partitionable(False):
        chex.assert_trees_all_equal(
            *compute_actual_and_expected(run_in_layout, "lanes", draw_random_bits)
        )


@pytest.mark.parametrize(
    ("trial", "primitive"),
    [
        (partial(run_gathers, rows=30), "gather"),
        (partial(run_scatters, rows=30), "scatter-add"),
        (run_sorts, "top_k"),
        (run_convolutions, "conv_general_dilated"),
        (run_pooling, "select_and_scatter_add"),
        (run_factorizations, "lu"),
        (draw_random_bits, "random_bits"),
        (sample_distributions, "random_gamma"),
        (solve_pendulum, "unvmap_any"),
    ],
)
def test_the_trials_above_exercise_the_decompositions(trial, primitive):
    with force_layout(LANES):
        plan = compiler.BatchedExecutable(trial, [random.key(0)], RUN_COUNT).plan
    assert primitive in {op.name for op in walk_ops(plan.program.block)}
    fallbacks = {
        inner
        for op in walk_ops(plan.block)
        if "is_fallback" in op.params
        for inner in op.nested_ops
    }
    remaining = set(walk_ops(plan.block)) - fallbacks
    assert primitive not in {op.name for op in remaining if op.outputs[0] in plan.varying}


def test_an_error_is_raised_only_for_a_run_that_reaches_it(run_in_layout):
    def count_down(n):
        return lax.while_loop(lambda n: n > 0, lambda n: eqx.error_if(n, n <= 0, "past") - 1, n)

    def reject_five(n):
        return eqx.error_if(n, n == 5, "five")

    assert not run_in_layout("lanes", count_down, np.arange(RUN_COUNT, dtype="int32"))[0].any()
    with pytest.raises(Exception, match="five"):
        run_in_layout("lanes", reject_five, np.arange(RUN_COUNT, dtype="int32"))


@pytest.mark.parametrize(
    ("replacement", "error", "message"),
    [
        (lambda x: x[:1], TypeError, r"returns \[\(\(1,\)"),
        (lambda x: x.astype("int32"), TypeError, "returns .*int32"),
        (lax.cumlogsumexp, RecursionError, "emits cumlogsumexp without end"),
    ],
)
def test_a_faulty_decomposition_is_reported(monkeypatch, replacement, error, message):
    traits = op_traits.OpTraits(decomposition=op_traits.Decomposition(lambda op: replacement))
    monkeypatch.setitem(op_traits._registry, "cumlogsumexp", traits)
    with force_layout(LANES), pytest.raises(error, match=f"of cumlogsumexp {message}"):
        compiler.BatchedExecutable(lax.cumlogsumexp, [np.ones(3, "float32")], RUN_COUNT)
