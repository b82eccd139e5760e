"""The CUDA backend through `sweep`, `fit` and `explain_sweep`."""

import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import random

import jaxnn
from experiments.benchmarks import workloads
from jaxnn import Network, compiler, datasets, losses
from jaxnn.compiler.backends.cuda import backend, driver, emulator
from jaxnn.compiler.backends.cuda.binaries import KernelError, get_binary
from jaxnn.compiler.backends.cuda.codegen import generate_source

OPTIMIZER_NAMES = """adabelief adadelta adafactor adagrad adam adamax adamw adan amsgrad fromage
lamb lars lion nadam noisy_sgd novograd radam rmsprop rprop sgd sign_sgd sm3 yogi"""


def train_network(key, rate):
    """With minibatches, recording, early stopping and a traced hyperparameter."""
    rule = jaxnn.descent(optax.adam(rate), losses.logistic, batch_size=8)
    data, valid = (datasets.moons(each, 20) for each in random.split(key))
    record = {"loss": "valid_loss", "params": "params"}
    run = jaxnn.fit(
        key, Network((2, 3, 1)), rule, data, epochs=9, valid=valid, patience=2, record=record
    )
    return run[:6]


def train_on_fresh_rows(key, rate):
    rule = jaxnn.averaged(jaxnn.pocket(jaxnn.perceptron(rate)))
    return jaxnn.fit(key, Network((2, 1)), rule, lambda key: datasets.moons(key, 12), epochs=4)[:5]


def train_ensemble(key, rate):
    def train_member(key):
        data = datasets.gate(key, "or", noise=0.1)
        return jaxnn.fit(key, Network((2, 1)), jaxnn.descent(optax.sgd(rate)), data, epochs=3).loss

    return jax.vmap(train_member)(random.split(key))


def fit_least_squares(key, rate):
    data = datasets.sampled(key, jnp.sin, 30)
    return jaxnn.fit(key, Network((1, 7, 1)), jaxnn.levenberg_marquardt(rate), data, epochs=3).loss


@pytest.mark.parametrize(
    "trial", [train_network, train_on_fresh_rows, train_ensemble, fit_least_squares]
)
def test_a_sweep_of_fits_equals_the_vmap_backend(x64, kernel_backend, trial):
    actual, expected = (
        jaxnn.sweep(trial, 3, {"rate": [0.05, 0.5]}, backend=name).values
        for name in (kernel_backend, "vmap")
    )
    chex.assert_trees_all_close(actual, expected, rtol=1e-4, atol=1e-5)


def test_every_first_order_optimizer_equals_the_vmap_backend(kernel_backend):
    def train_with_each(key):
        data, results = datasets.gate(key, "xor", noise=0.1), {}
        for name in OPTIMIZER_NAMES.split():
            options = {"key": 0} if name == "noisy_sgd" else {}
            rule = jaxnn.descent(getattr(optax, name)(0.1, **options))
            results[name] = jaxnn.fit(key, Network((2, 1)), rule, data, epochs=3).loss
        return results

    results = (jaxnn.sweep(train_with_each, 1, backend=b).values for b in (kernel_backend, "vmap"))
    chex.assert_trees_all_close(*results, rtol=1e-4)


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
def test_a_single_fit_runs_as_a_kernel(key, kernel_backend, monkeypatch, transform):
    def train_model(key, backend):
        rule, data = jaxnn.descent(optax.adam(0.1)), datasets.moons(key, 40)
        return jaxnn.fit(key, Network((2, 4, 1)), rule, data, epochs=5, backend=backend)[:5]

    expected = train_model(key, "vmap")
    for name in "cpu.backend.CpuBackend", "vmap.VmapBackend":
        monkeypatch.delattr(f"jaxnn.compiler.backends.{name}.emit")
    actual = transform(lambda key: train_model(key, kernel_backend))(key)
    chex.assert_trees_all_close(actual, expected, rtol=1e-4, atol=1e-5)


def sum_sines(key):
    return jnp.sin(random.normal(key, (300,))).sum()


def test_checkpoints_replay_and_workers_keep_the_bits(tmp_path, kernel_backend, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    options = {"backend": kernel_backend, "chunk": 4}
    result = jaxnn.sweep(sum_sines, 10, **options)
    jaxnn.save(tmp_path / "result.npz", result)
    replayed = [jaxnn.load(tmp_path / "result.npz").replay(sum_sines, seed) for seed in range(10)]
    np.testing.assert_array_equal(replayed, result.values)
    assert (result.values != jaxnn.sweep(sum_sines, 10, backend="vmap").values).any()
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        jaxnn.sweep(sum_sines, 10, executor=pool, resume=tmp_path / "runs", **options)
    monkeypatch.delattr(compiler.BatchedExecutable, "launch")
    resumed = jaxnn.sweep(sum_sines, 10, resume=tmp_path / "runs", **options)
    np.testing.assert_array_equal(resumed.values, result.values)


def test_the_resume_key_covers_the_generated_code(kernel_backend, monkeypatch):
    def compute_fingerprint():
        monkeypatch.setattr("jaxnn.compiler.cache._entries", {})
        return compiler.BatchedExecutable(
            sum_sines, [np.uint32([0, 0])], 1, 1, kernel_backend
        ).fingerprint

    def add_comment(*args):
        source = generate_source(*args)
        return source._replace(code=f"{source.code}// another version\n")

    assert (fingerprint := compute_fingerprint()) == compute_fingerprint()
    monkeypatch.setattr(backend, "generate_source", add_comment)
    assert compute_fingerprint() != fingerprint


def test_other_data_compiles_nothing(kernel_backend, monkeypatch):
    def sum_table(table):
        return jaxnn.sweep(lambda key: jnp.sum(table), 1, backend=kernel_backend).values[0]

    assert sum_table(np.arange(50, dtype="float32")) == 1225
    monkeypatch.delattr(backend, "generate_source")
    assert sum_table(np.ones(50, "float32")) == 50


@pytest.mark.parametrize(
    ("trial", "cause"),
    [
        (lambda key: jnp.linalg.eigvalsh(random.normal(key, (3, 3))), "the operation eigh"),
        (lambda key: random.normal(key, (3,), "bfloat16"), "bfloat16"),
        (lambda key: (x := random.normal(key, (200, 200))) @ x, "dot_general .* too large"),
        (lambda key: jax.debug.print("{}", random.bits(key)) or 0, "the operation debug_print"),
    ],
)
def test_an_unsupported_trial_is_explained_and_refused(trial, cause):
    explanation = jaxnn.explain_sweep(trial, 100, backend="cuda")
    assert explanation.backend == "vmap"
    assert re.search(f"cuda backend does not support .*{cause}", explanation.reason)
    with pytest.raises(ValueError, match=cause):
        jaxnn.sweep(trial, 100, backend="cuda")


def test_the_group_size_follows_the_arrays_and_the_run_count():
    def get_layout(name, seed_count):
        trial = workloads.make_trial(workloads.MANY_BY_NAME[name])
        return jaxnn.explain_sweep(trial, seed_count, backend="cuda").layout

    assert get_layout("XOR 2-4-1", 1) == "kernel, 1 thread(s) a run"
    assert get_layout("2-8-1", 10**5) == "kernel, 1 thread(s) a run"
    assert get_layout("2-8-1", 1) == "kernel, 32 thread(s) a run"
    assert get_layout("1-32-32-1", 10**5) == "kernel, 256 thread(s) a run"


def test_a_run_with_much_memory_has_a_block_to_itself():
    def record_walk(key):
        return jax.lax.scan(lambda x, _: (x + 1, x), random.normal(key, (8,)), length=10**7)[
            1
        ].sum()

    executable = compiler.BatchedExecutable(record_walk, [random.key(0)], 1000, None, "cuda")
    assert executable.schedule.layout.group_size >= 32
    assert executable.schedule.chunk_size * 8 * 10**7 * 4 <= 2**31


def test_no_runs_give_empty_results(key, kernel_backend):
    def train_model(key):
        data = datasets.gate(key, "or")
        return jaxnn.fit(
            key, Network((2, 1)), jaxnn.hebb(), data, epochs=1, backend=kernel_backend
        ).loss

    assert jax.vmap(train_model)(random.split(key, 0)).shape == (0,)


def test_a_corrupt_cached_binary_is_compiled_again(tmp_path, monkeypatch):
    def read_binary(compiled):
        monkeypatch.setattr("jaxnn.compiler.cache._entries", {})
        with compiler.apply_options({"jax_compilation_cache_dir": str(tmp_path)}):
            return get_binary("source", lambda: compiled)

    assert read_binary(b"first") == read_binary(b"second") == b"first"
    [entry] = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert read_binary(b"third") == read_binary(b"fourth") == b"third"


def test_auto_does_not_select_a_kernel():
    assert jaxnn.explain_sweep(sum_sines, 100).backend in ("cpu", "vmap")


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="this machine has an accelerator")
def test_a_missing_requirement_is_named(monkeypatch):
    with pytest.raises(RuntimeError, match='backend="cuda" needs an NVIDIA GPU'):
        jaxnn.sweep(random.bits, 3, backend="cuda")
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(RuntimeError, match=r"needs a C\+\+ compiler"):
        jaxnn.sweep(lambda key: random.bits(key) + 12345, 3, backend="cuda_emulator")


def test_a_kernel_that_does_not_compile_raises(kernel_backend, monkeypatch):
    monkeypatch.setattr(
        backend, "generate_source", lambda *a: generate_source(*a)._replace(code="?")
    )
    with pytest.raises(KernelError, match="could not compile the kernel"):
        jaxnn.sweep(lambda key: random.bits(key) + 54321, 3, backend=kernel_backend)


def test_a_failed_launch_raises(kernel_backend, monkeypatch):
    def fail_to_launch(*_):
        raise OSError("the launch failed")

    for runtime in driver.DeviceRuntime, emulator.EmulatedRuntime:
        monkeypatch.setattr(runtime, "load_kernel", lambda *_: fail_to_launch)
    with pytest.raises(Exception, match="the launch failed"):
        jaxnn.sweep(lambda key: random.bits(key) + 999, 3, backend=kernel_backend)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("workload", workloads.MANY[:12], ids=lambda workload: workload.name)
def test_a_workload_compiles_for_a_gpu(workload, architecture):
    trial = workloads.make_trial(workload)
    plan = compiler.BatchedExecutable(trial, [random.key(0)], 2**16, None, "cuda").plan
    source = generate_source(plan.block, plan.program.mapped, plan.layout.group_size)
    cubin, report = driver.compile_cubin(source.format_program(), architecture)
    assert cubin.startswith(b"\x7fELF")
    if workload.is_perceptron:
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}
