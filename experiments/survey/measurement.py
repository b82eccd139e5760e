"""Run a trial for the first time, and measure its CPU time and the memory of its executable."""

import os
import time
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

import jaxnn
from experiments import PyTree, Trial
from experiments.survey.comparison import Leaves
from experiments.survey.inputs import PERTURBATION_COUNT
from experiments.survey.layouts import isolate_compiler

# A chunk's output buffer has a fixed size for any seed count, so its first bytes are overhead.
OUTPUT_BUFFER_ALLOWANCE = 4 * 2**20


class Measurement(NamedTuple):
    """`raw_bytes` counts temporaries and outputs. `bytes` omits `OUTPUT_BUFFER_ALLOWANCE`."""

    leaves: Leaves
    seconds: float
    bytes: int
    raw_bytes: int


def measure_vmap(trial: Trial, seed_count: int) -> Measurement:
    keys = _make_keys(seed_count)
    start = _start_timer()
    executable = jax.jit(jax.vmap(trial)).lower(keys).compile()
    # JAX converts an int1 array to NumPy as bool, so restore each dtype.
    leaves = [np.asarray(leaf).astype(leaf.dtype, copy=False) for leaf in executable(keys)]
    seconds = time.process_time() - start
    total = sum(_get_buffer_sizes(executable))
    return Measurement(leaves, seconds, total, total)


def measure_sweep(trial: Trial, seed_count: int) -> Measurement:
    executables: list[jax.stages.Compiled] = []
    execute = jax.stages.Compiled.__call__

    def record_call(executable: jax.stages.Compiled, *args: PyTree, **kwargs: PyTree) -> PyTree:
        executables.append(executable)
        return execute(executable, *args, **kwargs)

    with isolate_compiler(), mock.patch.object(jax.stages.Compiled, "__call__", record_call):
        start = _start_timer()
        leaves = jaxnn.sweep(trial, seed_count).values
        seconds = time.process_time() - start
    temporary, output = max(map(_get_buffer_sizes, set(executables)), key=sum)
    concurrency = min(len(executables), (os.process_cpu_count() or 1) + 1)
    raw = concurrency * (temporary + output) + sum(leaf.nbytes for leaf in leaves)
    overhead = concurrency * min(output, OUTPUT_BUFFER_ALLOWANCE)
    return Measurement(leaves, seconds, raw - overhead, raw)


def run_in_lanes(trial: Trial, seed_count: int) -> Leaves:
    with isolate_compiler(force_lanes=True):
        return jaxnn.sweep(trial, seed_count).values


def run_per_seed(trial: Trial, seed_count: int) -> Leaves:
    return _stack_results(list(map(jax.jit(trial), _make_keys(seed_count))))


def run_perturbed(trial: Trial, seed_count: int) -> Leaves:
    """The reference for each perturbation of the inputs, along a new leading axis."""
    run, keys = jax.jit(jax.vmap(trial, (0, None))), _make_keys(seed_count)
    return _stack_results([run(keys, index) for index in range(PERTURBATION_COUNT)])


def _stack_results(results: list[list[jax.Array]]) -> Leaves:
    return [np.stack(leaves) for leaves in zip(*results, strict=True)]


def _make_keys(seed_count: int) -> jax.Array:
    """`jax.random.key(seed)` for each seed below `seed_count`, built without a compilation."""
    words = np.stack([np.zeros(seed_count), np.arange(seed_count)], axis=1)
    return jax.random.wrap_key_data(jax.device_put(words.astype(np.uint32)))


def _start_timer() -> float:
    jax.clear_caches()  # otherwise a measurement would reuse the traces of the previous one
    return time.process_time()


def _get_buffer_sizes(executable: jax.stages.Compiled) -> tuple[int, int]:
    analysis: Any = executable.memory_analysis()
    return analysis.temp_size_in_bytes, analysis.output_size_in_bytes
