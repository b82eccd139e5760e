"""Cold-start latency: a sweep over hidden-layer widths, as the first call in a new process."""

from dataclasses import replace

import jax
import numpy as np
import optax
import tyro

import jaxnn
from experiments.benchmarks.markdown_tables import print_header, print_row
from experiments.benchmarks.measurement import run_in_subprocess, time_call
from experiments.benchmarks.plain import make_plain_jax_runner
from experiments.benchmarks.workloads import LEARNING_RATE, Workload, sample_moons

WIDTHS = 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24
WORKLOAD = Workload("moons", (2, 1, 1), sample_moons, "adam", seeds=64, epochs=500)


def main(rounds: int = 3) -> None:
    """Print a Markdown table. Exits non-zero if the losses differ.

    Args:
        rounds: the number of processes for each implementation. The minimum time is reported.
    """
    results = [
        {name: run_in_subprocess(_time_first_call, name)[0] for name in RUNNERS}
        for _ in range(rounds)
    ]
    min_times = {name: min(result[name][0] for result in results) for name in RUNNERS}
    print_header(f"{len(WIDTHS)} widths × {WORKLOAD.seeds} seeds", "Seconds", "plain ÷ this")
    for name, seconds in min_times.items():
        print_row(name, f"{seconds:.1f}", f"{min_times['plain JAX'] / seconds:.2f}")
    medians = {name: np.median(losses, axis=1) for name, (_, losses) in results[0].items()}
    if not all(np.allclose(actual, medians["plain JAX"], rtol=0.2) for actual in medians.values()):
        raise SystemExit(f"The median losses differ: {medians}")


def _run_plain_jax() -> np.ndarray:
    workloads = (replace(WORKLOAD, sizes=(2, width, 1)) for width in WIDTHS)
    return np.array([make_plain_jax_runner(workload)() for workload in workloads])


def _train_network(key: jax.Array, net: jaxnn.Network) -> jax.Array:
    data_key, _, init_key = jax.random.split(key, 3)
    rule = jaxnn.descent(optax.adam(LEARNING_RATE))
    return jaxnn.fit(init_key, net, rule, WORKLOAD.data(data_key), epochs=WORKLOAD.epochs).loss


def _sweep_static_widths() -> np.ndarray:
    def run_trial(key: jax.Array, width: int) -> jax.Array:
        return _train_network(key, jaxnn.Network((2, width, 1)))

    return jaxnn.sweep(run_trial, WORKLOAD.seeds, {"width": WIDTHS}).values


def _sweep_traced_widths() -> np.ndarray:
    def run_trial(key: jax.Array, width: jax.Array) -> jax.Array:
        return _train_network(key, jaxnn.Network((2, max(WIDTHS), 1), active=(width,)))

    return jaxnn.sweep(run_trial, WORKLOAD.seeds, points={"width": np.array(WIDTHS)}).values


RUNNERS = {
    "plain JAX": _run_plain_jax,
    "a grid of widths": _sweep_static_widths,
    "traced widths": _sweep_traced_widths,
}


def _time_first_call(name: str) -> tuple[float, np.ndarray]:
    jax.block_until_ready(jax.numpy.zeros(1) + 1)  # initialize JAX before the timer starts
    return time_call(RUNNERS[name])


if __name__ == "__main__":
    tyro.cli(main)
