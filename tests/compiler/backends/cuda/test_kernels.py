"""Kernels against `jit`, for each size of group, with arrays in registers and in memory."""

import subprocess
from dataclasses import replace
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from jax import lax, random

import jaxnn
from experiments.benchmarks import workloads
from experiments.survey.layouts import force_group_size
from jaxnn import compiler
from jaxnn.compiler.backends.cuda import emulator
from jaxnn.compiler.backends.cuda.codegen import generate_source
from tests.compiler import test_composed_programs as composed
from tests.compiler import test_random_programs as mixed
from tests.compiler.passes import test_decompositions as decompositions

# A group size and an unroll level. At level 2, any array of over 4 elements is in memory.
SIZES = [(1, 0), (1, 2), (8, 2), (32, 0), (64, 2)]
SEEDS = np.arange(37, dtype="uint32")  # more than one block, whose last one is not full
KERNEL_DTYPES = ["bool", "int8", "uint16", "int32", "uint64", "float32", "float32", "float64"]


def run_trial_in_kernel(run_in_kernel, size, trial):
    seeds = SEEDS if size[0] < 32 else SEEDS[:5]
    actual = run_in_kernel(size, lambda seed: trial(random.key(seed)), seeds)
    options = {"xla_backend_optimization_level": 0}
    plain = jax.jit(lambda seed: jax.tree.leaves(trial(random.key(seed))), compiler_options=options)
    with jax.default_matmul_precision("highest"):
        return actual, list(map(np.stack, zip(*map(plain, seeds), strict=True)))


def is_supported(trial):
    return jaxnn.explain_sweep(trial, 1, backend="cuda").backend == "cuda"


@pytest.mark.parametrize("size", SIZES)
@given(program=mixed.programs, data=st.data())
def test_a_random_program_equals_plain_runs(run_in_kernel, size, program, data):
    dtype, shape = (data.draw(st.sampled_from(values)) for values in (KERNEL_DTYPES, mixed.SHAPES))
    with jax.enable_x64(dtype.endswith("64")):
        trial = mixed.make_trial(program, dtype, shape)
        assume(is_supported(trial))
        chex.assert_trees_all_equal(*run_trial_in_kernel(run_in_kernel, size, trial), strict=True)


@given(composed.draw_programs(3), st.sampled_from(composed.SHAPES), st.sampled_from(SIZES))
def test_a_composed_program_equals_plain_runs(run_in_kernel, program, shape, size):
    with jax.enable_x64():
        trial = composed.make_trial(program, "float64", shape)
        chex.assert_trees_all_equal(*run_trial_in_kernel(run_in_kernel, size, trial), strict=True)


def update_arrays_in_place(key):
    """Each update must leave intact an older value that is still needed."""
    x, y = random.randint(key, (2, 6, 7), 0, 5)

    def body_fn(carry, index):
        a, b, c = carry
        old_row, old_total = a[index], a.sum()
        a = a.at[index].add(b[5 - index]).at[old_row[:3] % 6, 0].max(old_total % 7)
        kept, c = lax.cond(a[0, 0] % 2, lambda: (b, c[::-1] + 1), lambda: (b.at[1].set(2), b))
        return (kept, a % 5, (c + c.T.reshape(6, 7)) % 5), old_row

    swapped = lax.fori_loop(0, 3, lambda _, pair: (pair[1], pair[0] + x), (x + 1, y + 1))
    shared = x * y
    doubled = lax.while_loop(lambda v: v.sum() < 999, lambda v: v + shared + 1, shared)
    return lax.scan(body_fn, (x + y, y * 2, x - y), jnp.arange(6), reverse=True), swapped, doubled


def rearrange_arrays(key):
    x = random.randint(key, (4, 6, 5), -9, 9)
    return (
        lax.pad(x, 7, [(1, -2, 0), (0, 1, 1), (-1, 3, 2)]),
        lax.reshape(x, (10, 12), (2, 0, 1))[::3, ::-2],
        jnp.concatenate([x[:, :0], x, -x[:, :2]], 1).max((0, 2)),
        jnp.einsum("abc,adc->cbd", x, x[:, :3]),
        [x.prod(0), jnp.bitwise_xor.reduce(x, 1), (x > 0).any(2), x[:0].sum(0), jnp.diagonal(x)],
        lax.conv_general_dilated(x * 1.0, x[:2, :, :2] * 1.0, (2,), "SAME", batch_group_count=2),
    )


def sort_and_search(key):
    x = decompositions.draw_special_values(key, 3, 12)
    values, indices = lax.top_k(x, 5)
    bits = map(decompositions.view_bits, (jnp.sort(x), values))
    return *bits, indices, x.argmax(1), random.permutation(key, 50), jnp.nonzero(x > 0, size=9)


def handle_unusual_shapes(key):
    x = peeled = random.randint(key, (1300,), 0, 99)
    for _ in range(1200):
        peeled = peeled[1:]
    pooled = lax.reduce_window(x[:0] * 1.0, 0.0, lax.add, (2,), (1,), [(2, 2)])
    empty = random.normal(key, (0, 3)).cumsum(0).sum(0)
    return peeled, pooled, empty, jnp.median(x[:9]), jnp.sort(x[:600])


EXACT_TRIALS = [update_arrays_in_place, rearrange_arrays, sort_and_search, handle_unusual_shapes]
EXACT_TRIALS += [decompositions.run_convolutions, decompositions.run_cumulative_ops]
EXACT_TRIALS += [partial(decompositions.run_gathers, rows=9)]


@pytest.mark.parametrize("size", [(1, 0), (8, 2)])
@pytest.mark.parametrize("trial", EXACT_TRIALS)
def test_integer_valued_results_are_exact(run_in_kernel, size, trial):
    results = run_trial_in_kernel(run_in_kernel, size, trial)
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    "trial", [decompositions.run_factorizations, decompositions.sample_distributions]
)
def test_real_results_differ_only_by_rounding(run_in_kernel, trial):
    results = run_trial_in_kernel(run_in_kernel, (8, 1), trial)
    chex.assert_trees_all_close(*results, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("workload", workloads.MANY[:12], ids=lambda workload: workload.name)
def test_a_benchmark_workload_equals_jit(kernel_backend, workload):
    trial, seed_count = workloads.make_trial(replace(workload, epochs=3)), 2**16
    group_size = compiler.BatchedExecutable(
        trial, [random.key(0)], seed_count, None, "cuda"
    ).schedule.layout.group_size
    with force_group_size(group_size):
        actual = jaxnn.sweep(trial, 3, backend=kernel_backend).values
    np.testing.assert_allclose(actual, jaxnn.sweep(trial, 3, backend="vmap").values, rtol=1e-4)


@pytest.mark.parametrize("size", [(1, 0), (64, 0)])
def test_a_long_sum_keeps_its_accuracy(run_in_kernel, size):
    tenths = np.full((17, 2**15), 0.1, "float32")
    ones = np.ones(1, "float32")
    total, rows = run_in_kernel(
        size, lambda x: ((x * tenths).sum(), tenths @ (x * tenths[0])), ones
    )
    np.testing.assert_allclose(total, 0.1 * tenths.size, rtol=1e-6)
    np.testing.assert_allclose(rows, 0.01 * tenths.shape[1], rtol=1e-5)


@pytest.mark.parametrize("size", [(1, 0), (8, 0)])
def test_contraction_keeps_an_array_equal_to_itself(run_in_kernel, monkeypatch, size):
    """A GPU contracts to multiply-adds, which by default the emulator does not."""
    flags = *emulator.COMPILER_FLAGS, "-O2", "-march=native", "-ffp-contract=fast"
    monkeypatch.setattr(emulator, "COMPILER_FLAGS", flags)

    def find_maxima(offset):
        table = (jnp.arange(8) * 0.3 + offset)[None] - jnp.arange(40.0)[:, None]
        return table.argmax(0), (table == table.max(0)[None]).sum(0)

    offsets = np.random.default_rng(0).normal(size=100).astype("float32")
    indices, counts = run_in_kernel(size, find_maxima, offsets)
    assert not indices.any()
    assert (counts == 1).all()


def run_under_sanitizer(directory, sanitizer, source, arrays):
    """Run three seeds in a program of its own, in which every buffer has its exact size."""
    sizes = [4, 4 * max(1, 3 * source.runs_per_block * source.scratch_words), *arrays]
    main = f"""
int main() {{
  std::vector<void*> arguments;
  for (size_t size : {{{", ".join(map(str, sizes))}}}) arguments.push_back(calloc(size, 1));
  *(int*)arguments[0] = 3;
  for (int seed = 0; seed < 3; seed++) ((unsigned*)arguments[2])[seed] = seed;
  launch(arguments.data(), 4);
  for (void* argument : arguments) free(argument);
}}"""
    flags = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-O0"]
    binary = directory / "kernel"
    binary.write_bytes(emulator.compile_for_host(source.format_program(True) + main, flags))
    binary.chmod(0o700)
    return subprocess.run([binary], capture_output=True, text=True, timeout=200)


def run_sanitized_trial(seed):
    key = random.key(seed)
    x = random.normal(key, (40, 9))
    gradient = jax.grad(lambda w: jnp.tanh(x @ w).sum())
    weights = lax.fori_loop(0, 2, lambda _, w: w - gradient(w) / (x**2).sum(), x[:9])
    return (
        weights,
        update_arrays_in_place(key),
        rearrange_arrays(key)[:4],
        random.permutation(key, 50),
    )


@pytest.mark.skipif(not emulator.find_host_compiler(), reason="there is no C++ compiler")
@pytest.mark.parametrize("group_size", [8, 64])
@pytest.mark.parametrize(
    ("sanitizer", "report"),
    [("thread", "data race"), ("address,undefined", "heap-buffer-overflow")],
)
def test_a_kernel_passes_the_sanitizers(tmp_path, sanitizer, report, group_size):
    plan = compiler.BatchedExecutable(run_sanitized_trial, [SEEDS[0]], 1, None, "cuda").plan
    with force_group_size(group_size, 1):
        source = generate_source(plan.block, plan.program.mapped, group_size)
    assert len(plan.block.inputs) == 1
    arrays = [
        3 * var.size * var.dtype.itemsize for var in (*plan.block.inputs, *plan.block.outputs)
    ]
    result = run_under_sanitizer(tmp_path, sanitizer, source, arrays)
    if "unexpected memory mapping" in result.stderr:
        pytest.skip("this ThreadSanitizer does not support the kernel's address space layout")
    assert result.returncode == 0, result.stderr
    if group_size == 8:  # each sanitizer must find an injected fault
        unsynchronized = source._replace(code=source.code.replace("SYNC_GROUP();", ""))
        faulty = (unsynchronized, arrays) if sanitizer == "thread" else (source, [*arrays[:-1], 4])
        assert report in run_under_sanitizer(tmp_path, sanitizer, *faulty).stderr
