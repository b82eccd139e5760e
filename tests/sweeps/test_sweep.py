import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import Network, Status, datasets

SCALE = 1.0


def fit_students(key, bias=60.0):
    net = Network((2, 1), output=jaxnn.sign, bias=bias)
    fit = jaxnn.fit(key, net, jaxnn.perceptron(), datasets.students(key), epochs=30)
    return {"epochs": fit.epochs, "status": fit.status, "w": fit.params[0]}


def test_a_swept_run_matches_a_single_jitted_call():
    seeds, biases = [3, 2**32 - 1, *range(100, 110)], [1.0, 60.0]
    values = jaxnn.sweep(fit_students, seeds, {"bias": biases}).values
    for i, j in np.ndindex(2, len(seeds)):
        expected = jax.jit(fit_students)(jax.random.key(seeds[j]), biases[i])
        chex.assert_trees_all_close(
            jax.tree.map(lambda a, at=(i, j): a[at], values), expected, atol=1e-2
        )


def test_static_and_traced_axes_keep_their_order():
    def run_trial(key, a, n, f, b):
        return a + 10 * n + f(b) + jax.random.key_data(key)[1].astype(float) / 8

    grid = {
        "a": [0.5, 1],
        "n": np.array([1, 2, 3]),
        "f": [jnp.abs, jnp.negative],
        "b": jnp.array([100.0, 200.0]),
    }
    result = jaxnn.sweep(run_trial, 5, grid)
    a, n, sign, b, seed = np.ix_([0.5, 1], [1, 2, 3], [1, -1], [100, 200], range(5))
    assert isinstance(result.values, np.ndarray)
    np.testing.assert_array_equal(result.values, a + 10 * n + sign * b + seed / 8)


def test_values_are_bitwise_independent_of_other_seeds_and_chunk_size():
    def run_trial(key):
        rule = jaxnn.descent(optax.adam(0.1), batch_size=16)
        return jaxnn.fit(
            key, Network((2, 8, 1)), rule, datasets.moons(key), epochs=40, target=0.1
        ).params

    all_seeds = jaxnn.sweep(run_trial, 300).values
    for seeds, chunk in (np.arange(20)[::-1] * 7, None), (np.arange(300), 100):
        subset = jaxnn.sweep(run_trial, seeds, chunk=chunk).values
        chex.assert_trees_all_equal(subset, jax.tree.map(lambda a, at=seeds: a[at], all_seeds))


def test_new_floats_and_seeds_cost_one_trace_and_no_lowering(compiles):
    traces = []

    def run_trial(key, bias, name):
        traces.append(name)
        return fit_students(key, bias)

    jaxnn.sweep(run_trial, 20, {"bias": [1.0, 2.0], "name": ["a", "b"]})
    compiles.clear()
    traces.clear()
    jaxnn.sweep(run_trial, 500, {"bias": [3.0, 4.0, 5.0], "name": ["a", "b"]})
    assert (traces, compiles) == (["a", "b"], [])


def test_a_mutated_global_or_array_changes_the_result(monkeypatch):
    offset = np.zeros(2)

    def read_offset():
        return SCALE + offset

    def run_trial(key):
        return jnp.sum(read_offset())

    assert jaxnn.sweep(run_trial, 1).values == 2
    offset[0] = 5
    assert jaxnn.sweep(run_trial, 1).values == 7
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert jaxnn.sweep(run_trial, 1).values == 9


@pytest.mark.parametrize("executor", [None, ThreadPoolExecutor(2)])
def test_x64_propagates_to_worker_threads(executor):
    def run_trial(key, tiny):
        return jnp.exp(tiny)

    assert (jaxnn.sweep(run_trial, 20, {"tiny": [1e-12]}, executor=executor).values == 1).all()
    with jax.enable_x64():
        values = jaxnn.sweep(run_trial, 20, {"tiny": [1e-12]}, executor=executor).values
    np.testing.assert_allclose(values - 1, 1e-12, rtol=1e-3)


@pytest.mark.parametrize(
    "optimizer", [optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.1)), optax.lbfgs()]
)
def test_one_diverging_seed_leaves_the_others_unchanged(optimizer):
    def run_trial(key, diverging_seed):
        x, y, _ = datasets.moons(key)
        data = jaxnn.Data(x, y * jnp.where(jax.random.key_data(key)[1] == diverging_seed, 3e38, 1))
        fit = jaxnn.fit(key, Network((2, 4, 1)), jaxnn.descent(optimizer), data, epochs=30)
        return fit.status, fit.params[0]

    status, w = jaxnn.sweep(run_trial, 64, {"diverging_seed": [-1.0, 17.0]}).values
    assert np.argwhere(status == Status.DIVERGED).tolist() == [[1, 17]]
    np.testing.assert_array_equal(*np.delete(w, 17, axis=1))


def test_a_side_effect_happens_once_for_each_run():
    recorded_seeds = []

    def run_trial(key):
        jax.debug.callback(
            lambda seed: recorded_seeds.append(int(seed)), jax.random.key_data(key)[1]
        )
        return 0

    jaxnn.sweep(run_trial, 70)
    jax.effects_barrier()
    assert sorted(recorded_seeds) == list(range(70))


def test_a_trial_may_vmap_its_own_fits():
    def fit_ensemble(key):
        return jax.vmap(partial(fit_students, key))(jnp.linspace(1.0, 60.0, 20))["epochs"]

    flat = jaxnn.sweep(fit_students, 12, {"bias": np.linspace(1.0, 60.0, 20)}).values["epochs"]
    assert (jaxnn.sweep(fit_ensemble, 12).values == flat.T).mean() > 0.95


@pytest.mark.parametrize("devices", [1, 3])
def test_batched_linear_algebra_does_not_deadlock_and_uses_every_device(devices):
    script = f"""
import jax, jax.numpy as jnp, numpy as np, jaxnn
from jaxnn.compiler import BatchedExecutable

def trial(key):
    a = jax.random.normal(key, (2, 48, 40, 40)) + 40 * jnp.eye(40)
    x, y = (jnp.linalg.solve(m, m[..., :1]) for m in a)
    return (x + y).sum() + 0 * jnp.linalg.eigvalsh(a[0]).sum()

used, start = set(), BatchedExecutable.launch
def record_devices(*args):
    leaves = start(*args)
    used.update(leaves[0].devices())
    return leaves
BatchedExecutable.launch = record_devices

for seeds, chunk, tuned in (256, 64, True), (24, 1, True), (48, 24, False):
    values = jaxnn.sweep(trial, seeds, chunk=chunk, tuned=tuned).values
    np.testing.assert_allclose(values, 96, rtol=1e-4)
assert len(used) == {devices}

used.clear()
with jax.default_device(last := jax.devices()[-1]):
    jaxnn.sweep(jax.random.normal, 500)
    data = jaxnn.datasets.gate(key := jax.random.key(0), "or")
    run = jaxnn.fit(key, jaxnn.Network((2, 1)), jaxnn.perceptron(), data, epochs=9)
assert used == run.params[0].devices() == {{last}}
"""
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=200)


@pytest.mark.parametrize(
    ("trial", "seeds", "grid", "error", "message"),
    [
        (fit_students, 0, None, ValueError, "no seeds"),
        (fit_students, [], None, ValueError, "no seeds"),
        (fit_students, [-1], None, ValueError, "from 0"),
        (fit_students, 2.5, None, ValueError, "count"),
        (fit_students, 4, {"bias": []}, ValueError, r"grid\['bias'\] is empty"),
        (fit_students, 4, {"bias": 1.0}, TypeError, "list of values"),
        (fit_students, 4, {"bais": [1.0]}, TypeError, "bais"),
        (lambda key, rate: rate, 4, None, TypeError, "rate"),
        (
            lambda key, rate: 1 if rate > 0 else 0,
            4,
            {"rate": [0.1]},
            TypeError,
            r"rate.*jnp\.where",
        ),
        (lambda key, n: jnp.ones(n), 4, {"n": [1, 2]}, ValueError, "one shape"),
        (lambda key: jnp.ones(10**8), 10**6, None, MemoryError, "Return less"),
        (fit_students, 10**12, None, MemoryError, "fewer seeds"),
    ],
)
def test_invalid_arguments_raise_before_compilation(compiles, trial, seeds, grid, error, message):
    with pytest.raises(error, match=message):
        jaxnn.sweep(trial, seeds, grid)
    assert not compiles
