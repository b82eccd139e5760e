"""Fit the constants of the compiler's cost model to the times of programs on this processor.

It uses only the workloads and trials that the compiler is tuned on, so the others stay held out.
"""

from collections.abc import Callable, Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

import jax
import numpy as np
import tyro
from scipy.optimize import least_squares

from experiments.benchmarks import workloads
from experiments.benchmarks.markdown_tables import print_header, print_row
from experiments.benchmarks.measurement import measure_min_times
from experiments.survey.layouts import force_layout
from jaxnn.compiler import BatchedExecutable
from jaxnn.compiler.backends.base import Plan
from jaxnn.compiler.backends.cpu.cost_model import CostModel
from jaxnn.compiler.backends.cpu.cost_parameters import CostParameters
from jaxnn.compiler.backends.cpu.lapack import contains_lapack_call
from jaxnn.compiler.backends.cpu.layout_selection import create_candidate_plan
from jaxnn.compiler.layout import (
    LANE_COUNT,
    LANES,
    PLAIN,
    SEQUENTIAL,
    SMALL_RUN_COUNT,
    make_vmap_layout,
)
lazy from experiments.benchmarks.trials import tuned

LAYOUTS = PLAIN, SEQUENTIAL, LANES, make_vmap_layout(SMALL_RUN_COUNT)
# The weight of a constant's log ratio to its present value. It holds those that no program tests.
PRIOR_WEIGHT = 0.3

type Trial = Callable[[jax.Array], object]


class Measurement(NamedTuple):
    """One program's plans in several layouts, and the nanoseconds of a run in each."""

    plans: Sequence[Plan]
    nanoseconds: np.ndarray


def main(only: str = "", rounds: int = 3) -> None:
    """Print the times, the fitted constants, and how well old and new constants rank the layouts.

    To adopt the constants, copy them into jaxnn/compiler/backends/cpu/cost_parameters.py.

    Args:
        only: use only the programs whose names contain this text.
        rounds: each layout keeps its minimum over this many warm calls.
    """
    measurements = []
    print_header("Program", "µs a run")
    for name, trial, uses_x64 in _list_programs():
        if only in name:
            with jax.enable_x64(uses_x64):
                measurements.append(measure_layouts(trial, rounds))
            pairs = zip(*measurements[-1], strict=True)
            print_row(name, "; ".join(f"{plan.layout}: {time / 1e3:,.0f}" for plan, time in pairs))
    present, fitted = CostParameters(), fit_parameters(measurements)
    print_header("Constant", "Present", "Fitted")
    for name, old, new in zip(CostParameters._fields, present, fitted, strict=True):
        print_row(name, f"{old:g}", f"{new:.3g}")
    print_header("Constants", "RMS error, as a factor", "Cheapest estimate's time ÷ fastest")
    for name, parameters in {"present": present, "fitted": fitted}.items():
        error = np.sqrt(np.mean(compute_residuals(parameters, measurements) ** 2))
        print_row(name, f"{np.exp(error):.2f}", f"{compute_regret(parameters, measurements):.2f}")


def measure_layouts(trial: Trial, rounds: int) -> Measurement:
    """Time one tile of runs on one core, in each layout that the program allows."""
    seeds, device = np.arange(LANE_COUNT, dtype=np.uint32), jax.devices("cpu")[0]
    plans: list[Plan] = []
    runners: dict[str, Callable[[], object]] = {}

    def make_runner(executable: BatchedExecutable) -> Callable[[], object]:
        return lambda: jax.block_until_ready(executable.launch([seeds], device))

    for layout in LAYOUTS:
        with force_layout(layout):
            executable = BatchedExecutable(
                lambda seed: trial(jax.random.key(seed)), [seeds[0]], len(seeds), len(seeds)
            )
            program = executable.plan.program
            may_deadlock = layout == LAYOUTS[-1] and any(
                map(contains_lapack_call, program.block.ops)
            )
            if executable.schedule.layout == layout and not may_deadlock:
                plans.append(create_candidate_plan(program, layout))
                runners[str(layout)] = make_runner(executable)
                runners[str(layout)]()  # compiles
    seconds = np.array(list(measure_min_times(runners, rounds).values()))
    return Measurement(plans, seconds * 1e9 / len(seeds))


def fit_parameters(measurements: Sequence[Measurement]) -> CostParameters:
    present = np.array(CostParameters())

    def compute_loss_terms(log_ratios: np.ndarray) -> np.ndarray:
        parameters = CostParameters(*(present * np.exp(log_ratios)).tolist())
        return np.append(compute_residuals(parameters, measurements), PRIOR_WEIGHT * log_ratios)

    log_ratios = least_squares(compute_loss_terms, np.zeros(len(present)), ftol=1e-3).x
    return CostParameters(*(present * np.exp(log_ratios)).tolist())


def compute_residuals(
    parameters: CostParameters, measurements: Sequence[Measurement]
) -> np.ndarray:
    """Log errors, less each program's mean: the model does not know a while loop's trip count."""
    errors = [np.log(_estimate_times(parameters, m) / m.nanoseconds) for m in measurements]
    return np.concatenate([error - error.mean() for error in errors])


def compute_regret(parameters: CostParameters, measurements: Sequence[Measurement]) -> float:
    return geometric_mean(
        m.nanoseconds[_estimate_times(parameters, m).argmin()] / m.nanoseconds.min()
        for m in measurements
    )


def _estimate_times(parameters: CostParameters, measurement: Measurement) -> np.ndarray:
    return np.array(list(map(CostModel(parameters).estimate_plan, measurement.plans)))


def _list_programs() -> Iterator[tuple[str, Trial, bool]]:
    for workload in workloads.MANY:
        yield workload.name, workloads.make_trial(workload), workload.float64
    for name, (trial, _) in tuned.TRIALS.items():
        yield name, trial, False


if __name__ == "__main__":
    tyro.cli(main)
