"""Programs that break an assumption of some rewrite. Each must give what plain runs give."""

import os
import subprocess
import sys
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax, random
from jax.experimental import sparse
from jax.extend import core
from jax.interpreters import mlir
from jax.scipy import special

import jaxnn
from jaxnn import compiler
from jaxnn.compiler.ir.analysis import collect_variables
from jaxnn.compiler.ir.nodes import walk_ops

SEEDS = np.arange(70, dtype="uint32")
DATA = jaxnn.Data(np.linspace(0.1, 1, 12).reshape(4, 3), np.arange(4.0))


def compute_expected(trial):
    plain = jax.jit(lambda seed: trial(random.key(seed)))
    return list(map(np.stack, zip(*(jax.tree.leaves(plain(s)) for s in SEEDS), strict=True)))


def assert_sweep_is_plain(trial, **options):
    actual = jax.tree.leaves(jaxnn.sweep(trial, SEEDS, **options).values)
    expected = compute_expected(trial)
    chex.assert_trees_all_equal_shapes_and_dtypes(actual, expected)
    chex.assert_trees_all_close(actual, expected, rtol=1e-4, atol=1e-5)


@jax.vmap
def grow_rows(row):
    return lax.while_loop(lambda v: v.sum() < 9, lambda v: v + jnp.roll(v, 1) + 0.125, row)


def run_batched_loops(key):
    def body_fn(carry):
        return carry[0] - 1, random.fold_in(carry[1], carry[0])

    def fold_key(count, key):
        return random.key_data(lax.while_loop(lambda c: c[0] > 0, body_fn, (count, key))[1])

    x = random.randint(key, (2, 3, 3), 0, 5)
    return (
        lax.map(grow_rows, x / 2),
        jax.vmap(grow_rows)(x[:, :2] / 2),
        jax.vmap(fold_key)(x[0, 0], random.split(key, 3)),
        special.hyp1f1(1.5, 2.5, x[0, 0] / 4),
    )


def multiply_sparse_and_ragged(key):
    values, indices = random.normal(key, (3,)), jnp.array([[0, 1], [2, 2], [1, 0]])
    x, sizes = random.normal(key, (5, 2)), jnp.array([2, 3]) + random.randint(key, (), 0, 1)
    return (
        sparse.BCOO((values, indices), shape=(3, 4)) @ jnp.arange(4.0),
        lax.ragged_dot(x, random.normal(key, (2, 2, 3)), sizes),
    )


def enable_x64_inside(key):
    x = random.randint(key, (3, 10), 0, 9)
    with jax.enable_x64():
        wide = x.astype("float64") + 2.0**40
        total = lax.fori_loop(0, 3, lambda i, total: total + wide[i], jnp.zeros(10))
        return wide.sum() % 2**20, total % 2**20, jnp.sort(x.astype("int64") << 35).cumsum() >> 35


def convolve_with_infinite_weights(key):
    x = 1 + random.uniform(key, (1, 1, 5))
    weights = jnp.where(random.bernoulli(key, 0.2, (1, 1, 2)), jnp.inf, 1.0)
    convolve = partial(lax.conv_general_dilated, x, window_strides=(1,))
    return (
        convolve(jnp.array([[[jnp.inf, 2.0]]]), padding=[(0, 0)], lhs_dilation=(3,)),
        convolve(weights, padding=[(1, 1)], lhs_dilation=(2,)),
        convolve(weights, padding=[(1, 1)]),
    )


def sum_gamma_until_large(key):
    """In a lane that has stopped, `shape` grows to where `gammainc` would never converge."""
    factor = random.uniform(key, minval=1.03, maxval=3)

    def body_fn(carry):
        shape, total = carry
        return shape * factor, total + special.gammainc(shape, shape)

    return lax.while_loop(lambda carry: carry[0] < 50, body_fn, (1.0, 0.0))[1]


def factor_matrix_with_nan(key):
    return lax.linalg.lu(random.normal(key, (4, 4)).at[2, 1].set(jnp.nan))[1]


def test_stopped_lanes_do_not_feed_an_iterative_operation(run_in_layout):
    [actual] = run_in_layout("lanes", lambda seed: sum_gamma_until_large(random.key(seed)), SEEDS)
    np.testing.assert_allclose(actual, compute_expected(sum_gamma_until_large)[0], rtol=1e-4)


def test_an_operand_that_vmap_cannot_batch_is_taken_run_by_run():
    def run_trial(key):
        return lax.reduce(jnp.arange(3.0), random.normal(key), lambda a, b: lax.max(a, b), (0,))

    assert_sweep_is_plain(run_trial)


def define_primitive(name):
    """A primitive that adds 1, with no batching rule."""
    primitive = core.Primitive(name)
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(lambda x: x + 1, multiple_results=False))
    return primitive


@pytest.mark.parametrize(
    "trial",
    [
        run_batched_loops,
        multiply_sparse_and_ragged,
        enable_x64_inside,
        convolve_with_infinite_weights,
        factor_matrix_with_nan,
    ],
)
def test_every_layout_equals_plain_runs(run_in_layout, layout, trial):
    actual = run_in_layout(layout, lambda seed: trial(random.key(seed)), SEEDS)
    expected = compute_expected(trial)
    chex.assert_trees_all_equal_shapes_and_dtypes(actual, expected)
    chex.assert_trees_all_close(actual, expected, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("tuned", [True, False])
def test_a_primitive_is_not_recognized_by_its_name(tuned):
    primitives = list(
        map(define_primitive, ["threefry_hash", "take", "scan", "cumsum", "neg", "jit"])
    )
    assert_sweep_is_plain(
        lambda key: [p.bind(random.normal(key, (3,))) for p in primitives], tuned=tuned
    )


@pytest.mark.parametrize("tuned", [True, False])
def test_a_closed_over_ref_is_read_at_each_call(tuned):
    offsets = jax.new_ref(jnp.arange(3.0))

    def run_trial(key):
        total = lax.scan(lambda total, row: (total + row[...], None), 0.0, offsets)[0]
        return total + offsets[...] + jax.jit(lambda: offsets[1])() + random.normal(key)

    assert_sweep_is_plain(run_trial, tuned=tuned)
    offsets[1] = 7.0
    assert_sweep_is_plain(run_trial, tuned=tuned)


def test_writing_to_a_closed_over_ref_is_refused():
    total = jax.new_ref(jnp.zeros(2))

    def run_trial(key):
        total[...] += 1
        return total[...]

    with pytest.raises(ValueError, match=r"write to.*closes over"):
        jaxnn.sweep(run_trial, 3)
    assert total[...].tolist() == [0, 0]


def apply_unusual_model(weights, x):
    with jax.enable_x64():
        shifted = ((x.astype("float64") + 2.0**30) - 2.0**30).astype("float32")
    return grow_rows(shifted) @ weights


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
def test_a_fit_takes_batched_loops_and_x64(key, transform):
    model = jaxnn.Model(lambda key: jnp.ones((3, 1)), apply_unusual_model)

    def train(key):
        return jaxnn.fit(key, model, jaxnn.descent(optax.sgd(1e-3)), DATA, epochs=3).params

    with jax.disable_jit():
        expected = np.ones((3, 1), "float32")
        features = np.asarray(grow_rows(jnp.asarray(DATA.x)))
    for _ in range(3):
        expected = expected - 1e-3 * 2 * features.T @ (features @ expected - DATA.y[:, None]) / 4
    np.testing.assert_allclose(transform(train)(key), expected, rtol=1e-4)


def test_leak_checking_finds_only_the_leaks_of_the_trial():
    leaked = []

    def leak_tracer(key):
        leaked.append(random.normal(key))
        return leaked[-1]

    with jax.checking_leaks():
        assert_sweep_is_plain(lambda key: lax.map(grow_rows, random.uniform(key, (2, 2, 2))))
        with pytest.raises(Exception, match="Leaked"):
            jaxnn.sweep(leak_tracer, 3)


def test_a_sweep_and_a_fit_run_under_a_mesh():
    script = """
from concurrent.futures import ThreadPoolExecutor
import jax, jax.numpy as jnp, numpy as np, optax, pytest, jaxnn
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

def train(key):
    rule, data = jaxnn.descent(optax.sgd(0.1)), jaxnn.datasets.gate(key, "or")
    return jaxnn.fit(key, jaxnn.Network((2, 1)), rule, data, epochs=3).loss

def check_trial(trial):
    expected = np.stack([jax.jit(trial)(jax.random.key(seed)) for seed in range(20)])
    np.testing.assert_allclose(jaxnn.sweep(trial, 20, chunk=18).values, expected, rtol=1e-4)

expected_loss = train(jax.random.key(0))
for axis_type in AxisType.Explicit, AxisType.Auto:
    mesh = jax.make_mesh((2,), ("x",), (axis_type,))
    rows = jax.device_put(np.arange(4.0), NamedSharding(mesh, P("x")))
    with jax.set_mesh(mesh):
        total = jax.shard_map(lambda x: jax.lax.psum(x, "x"), in_specs=P("x"), out_specs=P())
        check_trial(lambda key: total(rows * jax.random.normal(key)))
        check_trial(lambda key: rows + jax.random.normal(key))
        check_trial(train)
        np.testing.assert_allclose(train(jax.random.key(0)), expected_loss, rtol=1e-5)
        with pytest.raises(ValueError, match="mesh"):
            jaxnn.sweep(jax.random.normal, 3, executor=ThreadPoolExecutor(1))
        with pytest.raises(ValueError, match="cpu backend does not support .* jax.set_mesh"):
            jaxnn.sweep(jax.random.normal, 3, backend="cpu")
check_trial(lambda key: rows + jax.random.normal(key))
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=300)


def compile_chunk(trial, run_count):
    executable = compiler.BatchedExecutable(
        lambda seed: trial(random.key(seed)), [SEEDS[0]], run_count, 64
    )
    return executable.lower(jax.devices()[0]).compile()


@pytest.mark.parametrize("run_count", [1, 64])
def test_the_memory_of_a_sort_is_linear_in_its_length(run_count):
    def run_trial(key):
        return jnp.sort(random.uniform(key, (40, 300)))[:, 7].sum()

    lane_count = compiler.BatchedExecutable(
        run_trial, [random.key(0)], run_count
    ).schedule.layout.width
    temporary_bytes = compile_chunk(run_trial, run_count).memory_analysis().temp_size_in_bytes
    assert temporary_bytes < 10 * lane_count * 40 * 300 * 4


def test_a_rewrite_with_large_intermediates_is_not_applied():
    def run_trial(key):
        x = random.normal(key, (700, 700))
        return lax.reduce_window(x, 0.0, lax.add, (20, 20), (1, 1), "VALID").sum()

    plan = compiler.BatchedExecutable(run_trial, [random.key(0)], 1).plan
    assert "reduce_window_sum" in {op.name for op in walk_ops(plan.block)}
    assert max(var.size for var in collect_variables(plan.block)) == 700 * 700


def test_the_code_of_unrolled_scatters_is_linear_in_their_number():
    def count_instructions(scatter_count):
        def run_trial(key):
            x = random.randint(key, (6,), 0, 50)
            for index in range(scatter_count):
                x = x.at[x[index % 6] & 3].add(x[0] >> 2)
            return x

        return compile_chunk(run_trial, 64).as_text().count("\n")

    assert count_instructions(24) < 2.2 * count_instructions(12)


def test_unrolled_conds_do_not_compile_exponentially(run_in_layout):
    def run_trial(key):
        x = random.randint(key, (5,), 0, 9)
        for _ in range(30):
            x = lax.cond(x[0] & 1, lambda x: x[::-1] // 2, lambda x: x + 3, x)
        return x

    actual = run_in_layout("lanes", lambda seed: run_trial(random.key(seed)), SEEDS)
    chex.assert_trees_all_equal(actual, compute_expected(run_trial))
