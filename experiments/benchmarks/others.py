"""`sweep` against `jit(vmap)`, on trials that do not use jaxnn."""

from typing import NamedTuple

import jax
import numpy as np
import tyro
from scipy.stats import ks_2samp

import jaxnn
from experiments import Trial
from experiments.benchmarks.markdown_tables import print_header, print_row, print_summary
from experiments.benchmarks.measurement import measure_min_times, time_call
from experiments.benchmarks.trials import tuned, untuned

TRIAL_SETS = {"tuned": tuned.TRIALS, "untuned": untuned.TRIALS}
MIN_BASELINE_SECONDS = 1.1  # includes a margin, so that the fastest call still takes a second


class Comparison(NamedTuple):
    """The seconds of "plain" and of "sweep", and whether their results match."""

    seed_count: int
    warm_times: dict[str, float]
    cold_times: dict[str, float]
    is_match: bool

    @property
    def ratio(self) -> float:
        return self.warm_times["plain"] / self.warm_times["sweep"]

    def format_cells(self) -> list[object]:
        cold_cell = f"{self.cold_times['sweep']:.1f} / {self.cold_times['plain']:.1f}"
        return [self.seed_count, f"{self.warm_times['plain']:.2f}", f"{self.ratio:.2f}", cold_cell]


def main(halves: tuple[str, ...] = tuple(TRIAL_SETS), only: str = "", rounds: int = 3) -> None:
    """Print a Markdown table for each set of trials. Exits non-zero if the results differ.

    Args:
        halves: which of the trial sets tuned and untuned to run.
        only: run only the trials whose names contain this substring.
        rounds: the number of warm calls of each implementation. The minimum time is reported.
    """
    mismatches = []
    for set_name in halves:
        print_header("Trial", "Seeds", "plain, s", "plain ÷ sweep", "First call, s: sweep / plain")
        ratios = []
        for name, (trial, seed_count) in TRIAL_SETS[set_name].items():
            if only not in name:
                continue
            comparison = compare_with_vmap(trial, trial, seed_count, rounds)
            mismatches += [] if comparison.is_match else [name]
            ratios.append(comparison.ratio)
            print_row(name, *comparison.format_cells())
        if ratios:
            print_summary(set_name, ratios)
    if mismatches:
        raise SystemExit(f"The results differ from plain JAX's: {'; '.join(mismatches)}")


def compare_with_vmap(trial: Trial, baseline: Trial, seed_count: int, rounds: int) -> Comparison:
    """Double `seed_count` until a warm `jit(vmap(baseline))` takes `MIN_BASELINE_SECONDS`."""
    run_seeds = jax.jit(jax.vmap(lambda seed: baseline(jax.random.key(seed))))
    runners = {
        "plain": lambda: np.asarray(run_seeds(np.arange(seed_count))),
        "sweep": lambda: jaxnn.sweep(trial, seed_count).values,
    }
    cold_times = {}
    cold_times["plain"], expected = time_call(runners["plain"])
    if time_call(runners["plain"])[0] < MIN_BASELINE_SECONDS:
        return compare_with_vmap(trial, baseline, 2 * seed_count, rounds)
    cold_times["sweep"], actual = time_call(runners["sweep"])
    warm_times = measure_min_times(runners, rounds)
    if warm_times["plain"] < MIN_BASELINE_SECONDS:
        return compare_with_vmap(trial, baseline, 2 * seed_count, rounds)
    return Comparison(seed_count, warm_times, cold_times, has_matching_results(actual, expected))


def has_matching_results(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Whether most seeds match or, if rounding decorrelates the runs, the distributions do."""
    if not np.isfinite(actual).all():
        return False
    interquartile_range = np.subtract(*np.percentile(expected, [75, 25]))
    if np.median(np.abs(actual - expected)) <= 0.02 * interquartile_range:
        return True
    return bool(ks_2samp(actual, expected).pvalue > 1e-3)


if __name__ == "__main__":
    tyro.cli(main)
