"""jaxnn against plain JAX and other libraries: warm time, cold time and peak memory."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np
import tyro

from experiments.benchmarks.markdown_tables import print_header, print_row, print_summary
from experiments.benchmarks.measurement import measure_min_times, run_in_subprocess, time_call
from experiments.benchmarks.peers import make_numba_runner, make_sklearn_runner, make_torch_runner
from experiments.benchmarks.plain import make_plain_jax_runner
from experiments.benchmarks.workloads import GROUPS, Runner, Workload, make_jaxnn_runner

type RunnerFactory = Callable[[Workload], Runner | None]  # None: the workload is unsupported

JAX_FACTORIES: dict[str, Callable[[Workload], Runner]] = {
    "jaxnn": make_jaxnn_runner,
    "plain": make_plain_jax_runner,
}
PEER_FACTORIES = {
    "scikit-learn": make_sklearn_runner,
    "PyTorch": make_torch_runner,
    "Numba": make_numba_runner,
}


def main(
    groups: tuple[str, ...] = tuple(GROUPS),
    only: str = "",
    peers: bool = True,
    cold: bool = True,
    scale: int = 3,
    rounds: int = 3,
) -> None:
    """Print a Markdown table for each group of workloads. Exits non-zero if the losses differ.

    Args:
        groups: which of many, untuned, eight and single to run.
        only: run only the workloads whose names contain this substring.
        peers: also run scikit-learn, PyTorch and Numba, from the extra `bench`.
        cold: also time the first call in a new process, and report its peak memory.
        scale: multiplies the size of a warm call's workload, to amortize its tracing time.
        rounds: the number of warm calls of each implementation. The minimum time is reported.
    """
    factories: dict[str, RunnerFactory] = {**JAX_FACTORIES, **(PEER_FACTORIES if peers else {})}
    baselines = list(factories)[1:]
    header = ["Workload", "Seeds", "jaxnn, s", *(f"{name} ÷ jaxnn" for name in baselines)]
    if peers:
        header.append("Numba ÷ jaxnn, both drawn before")
    if cold:
        header += ["Cold s, jaxnn / plain", "Peak MB, jaxnn / plain"]
    mismatches = []
    for group in groups:
        print_header(*header)
        ratios = []
        for index, workload in enumerate(workload.scale(scale) for workload in GROUPS[group]):
            if only not in workload.name:
                continue
            times, losses = measure_warm_calls(workload, factories, rounds)
            mismatches += [
                f"{name} on {workload.name}"
                for name, expected in losses.items()
                if not has_matching_losses(workload, losses["jaxnn"][: len(expected)], expected)
            ]
            seed_times = {name: seconds / len(losses[name]) for name, seconds in times.items()}
            ratios.append(seed_times["plain"] / seed_times["jaxnn"])
            row = [workload.name, str(workload.seeds), f"{times['jaxnn']:.3f}"]
            row += [format_ratio(seed_times, name, "jaxnn") for name in baselines]
            if peers:
                row.append(format_ratio(seed_times, "Numba", "presampled"))
            if cold:
                row += measure_cold_calls(group, index)
            print_row(*row)
        if ratios:
            print_summary(group, ratios)
    if mismatches:
        raise SystemExit(f"The final losses differ from jaxnn's: {'; '.join(mismatches)}")


def format_ratio(times: dict[str, float], numerator: str, denominator: str) -> str:
    """An empty string if either implementation did not run."""
    if numerator not in times or denominator not in times:
        return ""
    return f"{times[numerator] / times[denominator]:.2f}"


def measure_warm_calls(
    workload: Workload, factories: dict[str, RunnerFactory], rounds: int
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """The seconds and the final losses of each implementation that supports `workload`."""
    with jax.enable_x64(workload.float64):
        runners = {name: runner for name, make in factories.items() if (runner := make(workload))}
        if "Numba" in runners and workload.seeds > 1:
            runners["presampled"] = make_jaxnn_runner(workload, presample=True)
        losses = {name: runner() for name, runner in runners.items()}
        times = measure_min_times(runners, rounds)
        if workload.seeds == 1 and workload.method == "adam":
            losses = {name: compute_min_late_loss(factories[name], workload) for name in losses}
    return times, losses


def compute_min_late_loss(make_runner: RunnerFactory, workload: Workload) -> np.ndarray:
    """The minimum loss after 96% to 100% of the epochs. Adam's last loss may be a spike."""
    epoch_counts = (workload.epochs * percent // 100 for percent in range(96, 101))
    runners = (make_runner(replace(workload, epochs=epochs)) for epochs in epoch_counts)
    return np.min([runner() for runner in runners if runner], axis=0)


def measure_cold_calls(group: str, index: int) -> list[str]:
    """The table cells for the first call's seconds and peak memory, each in a new process."""
    (jaxnn_seconds, jaxnn_mb), (plain_seconds, plain_mb) = (
        run_in_subprocess(time_first_call, name, group, index) for name in JAX_FACTORIES
    )
    return [f"{jaxnn_seconds:.1f} / {plain_seconds:.1f}", f"{jaxnn_mb:.0f} / {plain_mb:.0f}"]


def time_first_call(name: str, group: str, index: int) -> float:
    workload = GROUPS[group][index]
    with jax.enable_x64(workload.float64):
        # Initialize JAX and load the data before the timer starts.
        jax.block_until_ready(workload.sample_inputs(jax.random.key(0)))
        return time_call(JAX_FACTORIES[name](workload))[0]


def has_matching_losses(workload: Workload, actual: np.ndarray, expected: np.ndarray) -> bool:
    """Whether two implementations reached the same final losses.

    With a fixed row order and a numerically stable method, the losses must match seed by seed.
    Otherwise rounding or the row order decorrelates the runs, so they need only pass a sign test
    and have medians within a factor of 10.
    """
    if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
        return False
    if np.median(np.abs(actual - expected)) <= 0.02 * np.median(expected) + 1e-9:
        return True
    is_chaotic = (
        workload.shuffle or workload.float64 or workload.is_perceptron or workload.epochs >= 3000
    )
    passes_sign_test = abs(np.sum(np.sign(actual - expected))) <= 4 * np.sqrt(len(actual))
    return bool(
        is_chaotic and passes_sign_test and 0.1 < np.median(actual) / np.median(expected) < 10
    )


if __name__ == "__main__":
    tyro.cli(main)
