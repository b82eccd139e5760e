"""The compilation key and the resume key cover all that changes a result."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxnn
from jaxnn import compiler
from jaxnn.compiler import constants, options

TABLES = {"low": np.zeros(9, "float32"), "high": np.full(9, 5, "float32")}


def test_programs_that_read_different_arrays_keep_separate_checkpoints(tmp_path):
    def run_trial(key, name):
        return {name: jnp.sum(table) for name, table in TABLES.items()}[name]

    for _ in range(2):
        values = jaxnn.sweep(run_trial, 3, {"name": list(TABLES)}, resume=tmp_path).values
        assert values.tolist() == [[0] * 3, [45] * 3]


def test_programs_that_read_different_settings_keep_separate_checkpoints(tmp_path):
    grid = {"a": [1.0], "b": [2.0]}
    assert jaxnn.sweep(lambda key, a, b: 3 * a, 1, grid, resume=tmp_path).values == 3
    assert jaxnn.sweep(lambda key, a, b: 3 * b, 1, grid, resume=tmp_path).values == 6


@pytest.mark.parametrize(
    ("name", "value"), [("jax_random_normal_mode", "high"), ("jax_threefry_partitionable", False)]
)
def test_a_thread_local_option_reaches_the_lowering_and_both_keys(tmp_path, name, value):
    def run_trial(key):
        return jax.random.gamma(key, 2.5)

    if name not in jax.config.values:
        pytest.skip(f"this JAX has no option {name}")
    before = jaxnn.sweep(run_trial, 3, resume=tmp_path).values
    with compiler.apply_options({name: value}):
        expected = [jax.jit(run_trial)(jax.random.key(seed)) for seed in range(3)]
        actual = jaxnn.sweep(run_trial, 3, resume=tmp_path).values
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert not np.allclose(actual, before)


def test_the_named_options_exist():
    named = options.COMPILER_OPTIONS | options.CALL_OPTIONS | options.HOST_OPTIONS
    assert named <= set(jax.config.values)
    assert "jax_compilation_cache_dir" not in options.get_thread_options()


def test_the_resume_key_is_the_same_in_a_process_with_other_imports_and_hashes(tmp_path):
    script = """
import sys, jax, numpy as np, optax, jaxnn
exec(sys.argv[2])
def trial(key):
    rule, data = jaxnn.descent(optax.adam(0.1), batch_size=9), jaxnn.datasets.moons(key)
    loss = jaxnn.fit(key, jaxnn.Network((2, 3, 1)), rule, data, epochs=2).loss
    jax.debug.callback(lambda loss: None, loss)
    return jax.numpy.sort(loss * np.arange(5.0))
jaxnn.sweep(trial, 1, resume=sys.argv[1])
"""
    for setup in (
        "pass",
        "import flax.nnx, jax.experimental.pallas; jaxnn.sweep(jax.random.bits, 1)",
    ):
        subprocess.run([sys.executable, "-c", script, tmp_path, setup], check=True)
    assert len(list(tmp_path.iterdir())) == 1


def test_closed_over_data_is_held_once():
    data, held = np.arange(50_000, dtype="float32"), []

    def run_trial(key, index):
        held.append([c for c in constants._pool.values() if c.array.shape == data.shape])
        return lax.dynamic_index_in_dim(jnp.asarray(data), index, keepdims=False)

    assert jaxnn.sweep(run_trial, 1, {"index": [1, 2, 3]}).values.tolist() == [[1], [2], [3]]
    assert list(map(len, held)) == [0, 1, 1]
    [constant] = held[-1]
    on_device = constant.copy_to(jax.devices("cpu")[0])
    assert on_device.unsafe_buffer_pointer() == constant.array.ctypes.data


def test_cells_that_fill_one_buffer_keep_their_own_values():
    buffer = np.zeros(50_000, "float32")

    def run_trial(key, value):
        buffer[12_345] = value
        return jnp.sum(buffer)

    assert jaxnn.sweep(run_trial, 1, {"value": [1, 2, 1]}).values.tolist() == [[1], [2], [1]]
