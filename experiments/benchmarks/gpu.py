"""The `cuda` and `vmap` backends beside plain `jit(vmap)`, on one GPU."""

import os
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from itertools import batched
from math import ceil
from multiprocessing import get_context
from typing import NamedTuple

import jax
import numpy as np
import tyro
lazy from cuda import core

import jaxnn
from experiments.benchmarks import workloads
from experiments.benchmarks.markdown_tables import print_header, print_row, print_summary
from experiments.benchmarks.measurement import measure_min_times, time_call
from experiments.benchmarks.plain import make_plain_jax_runner
from experiments.benchmarks.workloads import Runner
from jaxnn.compiler import BatchedExecutable
from jaxnn.compiler.backends.cuda.memory import ASSUMED_ITERATIONS
from jaxnn.compiler.backends.cuda.sizing import count_operations
from jaxnn.compiler.ir.analysis import estimate_peak_bytes
lazy from experiments.benchmarks import others, speed
lazy from experiments.benchmarks.trials import tuned, untuned

WORKLOAD_COUNT = 12  # those up to 1-32-32-1, after which the layers suit a matrix library
MAX_BASELINE_BYTES = 2**32  # of the arrays of all seeds, for each worker
LANES_PER_MULTIPROCESSOR = {(8, 0): 64}  # of float32 arithmetic. Later cards have 128.


class Case(NamedTuple):
    """`iteration_scale` corrects the assumed trip count of a while loop, and is 0 if unknown."""

    name: str
    trial: Callable[[jax.Array], jax.Array]
    seed_count: int
    make_baseline: Callable[[int], Runner]
    are_matching: Callable[[np.ndarray, np.ndarray], bool]
    iteration_scale: float = 1


class Row(NamedTuple):
    cells: list[object]
    ratio: float | None
    is_correct: bool


def main(
    groups: tuple[str, ...] = ("workloads", "untuned", "tuned"),
    only: str = "",
    seconds: float = 1.0,
    workers: int = 8,
    backend: str = "cuda",
) -> None:
    """Print a Markdown table for each group. Exits non-zero if any results disagree.

    Args:
        groups: which of workloads, untuned and tuned to run.
        only: run only the cases whose names contain this text.
        seconds: the seeds grow until plain JAX takes this long, or its arrays take 4 GiB.
        workers: the processes that compile at once. Their first calls overlap.
        backend: cuda_emulator checks this script without a GPU, and gives meaningless times.
    """
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the workers share the card
    failures = []
    for group in groups:
        names, ratios = [case.name for case in list_cases(group) if only in case.name], []
        print_header(
            *("Case", "Seeds", "plain, s", "plain ÷ vmap backend", "plain ÷ kernel", "Layout"),
            *("Share of peak", "First call, s: kernel / plain"),
        )
        for batch in batched(names, workers):  # noqa: B911 (strict= needs Python 3.13)
            for name, row in measure_cases(group, batch, backend, seconds).items():
                print_row(name, *row.cells)
                ratios += [row.ratio] if row.ratio else []
                failures += [] if row.is_correct else [name]
        if ratios:
            print_summary(group, ratios)
    if failures:
        raise SystemExit(f"These raised, or differ from plain JAX: {failures}")


def measure_cases(group: str, names: Sequence[str], backend: str, seconds: float) -> dict[str, Row]:
    """Each case has its own process. All compile at once, and then they are timed one by one."""
    with ExitStack() as stack:
        pools = {
            n: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for n in names
        }
        rows: dict[str, Row] = {}
        for step, is_timed in SCHEDULE:
            futures = {}
            for name in (name for name in names if name not in rows):
                futures[name] = pools[name].submit(_run_step, step, group, name, backend, seconds)
                wait([futures[name]] if is_timed else [])
            for name, future in futures.items():
                if error := future.exception():
                    rows[name] = Row([repr(error)[:300], *[""] * 6], None, is_correct=False)
                elif row := future.result():
                    rows[name] = row
    return {name: rows[name] for name in names}


def list_cases(group: str) -> list[Case]:
    if group == "workloads":
        return list(map(_convert_workload, workloads.MANY[:WORKLOAD_COUNT]))
    trials = {"tuned": tuned, "untuned": untuned}[group].TRIALS
    return [
        Case(name, trial, seed_count, partial(_make_baseline, trial), others.has_matching_results)
        for name, (trial, seed_count) in trials.items()
    ]


class Measurement:
    """One case, in its own process. `SCHEDULE` orders the calls of its methods."""

    def __init__(self, group: str, name: str, backend: str, seconds: float) -> None:
        self.case = case = next(case for case in list_cases(group) if case.name == name)
        self.backend, self.seconds, self.seed_count = backend, seconds, case.seed_count
        self.executable = BatchedExecutable(case.trial, [jax.random.key(0)], 1, None, backend, True)
        self.baseline = case.make_baseline(self.seed_count)
        self.first_calls, self.is_correct = "", False

    def time_first_calls(self) -> None:
        jax.block_until_ready(jax.numpy.zeros(1) + 1)  # creates the CUDA context
        runners = self.make_sweep(self.executable.backend_name), self.baseline
        self.first_calls = " / ".join(f"{time_call(run)[0]:.1f}" for run in runners)

    def scale_seed_count(self) -> None:
        duration, _ = time_call(self.baseline)
        limit = MAX_BASELINE_BYTES // max(1, estimate_peak_bytes(self.executable.plan.block))
        if duration < self.seconds and self.seed_count < limit:
            self.seed_count = min(self.seed_count * ceil(1.2 * self.seconds / duration), limit)
            self.baseline = self.case.make_baseline(self.seed_count)

    def compile_baseline(self) -> None:
        self.baseline()

    def compare_results(self) -> None:
        expected, *results = (run() for run in self.list_runners().values())
        self.is_correct = all(self.case.are_matching(actual, expected) for actual in results)

    def time_runners(self) -> Row:
        times, backend = measure_min_times(self.list_runners(), rounds=1), self.backend
        cells = [self.seed_count, f"{times['plain']:.2f}", f"{times['plain'] / times['vmap']:.2f}"]
        if backend not in times:
            reason = self.executable.schedule.reason.partition(". ")[0]
            return Row([*cells, "", reason, "", ""], None, self.is_correct)
        run_operations = count_operations(self.executable.plan.block) * self.case.iteration_scale
        rate = run_operations * self.seed_count / times[backend]
        share = f"{rate / get_peak_operations():.1%}" if rate and backend == "cuda" else ""
        layout = jaxnn.explain_sweep(self.case.trial, self.seed_count, backend=backend).layout
        ratio = times["plain"] / times[backend]
        return Row(
            [*cells, f"{ratio:.2f}", layout, share, self.first_calls], ratio, self.is_correct
        )

    def list_runners(self) -> dict[str, Runner]:
        backends = "vmap", self.executable.backend_name
        return {"plain": self.baseline} | {name: self.make_sweep(name) for name in backends}

    def make_sweep(self, backend: str) -> Runner:
        return lambda: jaxnn.sweep(self.case.trial, self.seed_count, backend=backend).values


# Each step, and whether it needs the card to itself. First calls are mostly compilation.
SCHEDULE: list[tuple[Callable[[Measurement], Row | None], bool]] = [
    (Measurement.time_first_calls, False),
    *[(Measurement.scale_seed_count, True), (Measurement.compile_baseline, False)] * 2,
    (Measurement.compare_results, False),
    (Measurement.time_runners, True),
]
_get_measurement = cache(Measurement)


def _run_step(step: Callable[[Measurement], Row | None], *arguments: Hashable) -> Row | None:
    return step(_get_measurement(*arguments))


def get_peak_operations() -> float:
    """The card's float32 operations a second, without tensor cores. A multiply-add is two."""
    device = core.Device(0)
    lane_count = LANES_PER_MULTIPROCESSOR.get(tuple(device.compute_capability), 128)
    properties = device.properties
    return 2 * lane_count * properties.multiprocessor_count * properties.clock_rate * 1e3


def _convert_workload(workload: workloads.Workload) -> Case:
    stops_early = workload.until_solved or workload.patience
    return Case(
        workload.name,
        workloads.make_trial(workload),
        workload.seeds,
        lambda seed_count: make_plain_jax_runner(replace(workload, seeds=seed_count)),
        partial(speed.has_matching_losses, workload),
        0 if stops_early else workload.epochs / ASSUMED_ITERATIONS,
    )


def _make_baseline(trial: Callable[[jax.Array], jax.Array], seed_count: int) -> Runner:
    run_seeds = jax.jit(jax.vmap(lambda seed: trial(jax.random.key(seed))))
    return lambda: np.asarray(run_seeds(np.arange(seed_count)))


if __name__ == "__main__":
    tyro.cli(main)
