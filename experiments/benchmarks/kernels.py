"""What can be measured of the CUDA backend without a GPU: compile times, and emulated results."""

import re

import jax
import numpy as np
import tyro

import jaxnn
from experiments.benchmarks.gpu import Case, list_cases
from experiments.benchmarks.markdown_tables import print_header, print_row
from experiments.benchmarks.measurement import time_call
from experiments.survey.layouts import force_group_size
from jaxnn.compiler import BatchedExecutable
from jaxnn.compiler.backends.cuda.codegen import generate_source
from jaxnn.compiler.backends.cuda.driver import compile_cubin

PLANNED_RUN_COUNT = 2**16  # enough to fill a card, so that the array sizes decide the group size


def main(
    groups: tuple[str, ...] = ("workloads", "untuned", "tuned"), only: str = "", seeds: int = 3
) -> None:
    """Print a Markdown table for each group.

    Args:
        groups: which of workloads, untuned and tuned to run.
        only: run only the cases whose names contain this text.
        seeds: how many to emulate and compare with `jit`. With 0, only compile.
    """
    for group in groups:
        print_header(
            *("Case", "Threads a run", "Generate, s", "NVRTC, s"),
            *("Registers", "Spilled bytes", "Largest error", "Largest result"),
        )
        for case in list_cases(group):
            if only in case.name:
                print_row(case.name, *measure_kernel(case, seeds))


def measure_kernel(case: Case, seed_count: int) -> list[object]:
    example = [jax.random.key(0)]
    executable = BatchedExecutable(case.trial, example, PLANNED_RUN_COUNT, None, "cuda", True)
    if executable.backend_name != "cuda":
        return [executable.schedule.reason.partition(". ")[0], *[""] * 6]
    plan, group_size = executable.plan, executable.schedule.layout.group_size
    generation_seconds, source = time_call(
        lambda: generate_source(plan.block, plan.program.mapped, group_size)
    )
    nvrtc_seconds, (_, report) = time_call(lambda: compile_cubin(source.format_program(), "sm_90"))
    register_count = re.findall(r"Used (\d+) registers", report)[0]
    spilled_bytes = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
    errors = measure_error(case, group_size, seed_count) if seed_count else ["", ""]
    durations = f"{generation_seconds:.1f}", f"{nvrtc_seconds:.1f}"
    return [group_size, *durations, register_count, spilled_bytes, *errors]


def measure_error(case: Case, group_size: int, seed_count: int) -> list[str]:
    """The largest difference from `jit` for one seed, and the largest result, in magnitude."""
    with force_group_size(group_size):
        actual = jaxnn.sweep(case.trial, seed_count, backend="cuda_emulator").values
    run_seed = jax.jit(case.trial)
    expected = np.array([run_seed(jax.random.key(seed)) for seed in range(seed_count)])
    return [f"{np.abs(values).max():.0e}" for values in (actual - expected, expected)]


if __name__ == "__main__":
    tyro.cli(main)
