"""Successive halving against a full search, and the cost of `inputs=` and `reduce=`."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro

import jaxnn
from experiments.benchmarks.markdown_tables import print_header, print_row
from experiments.benchmarks.measurement import measure_min_times, run_in_subprocess, time_call
from jaxnn import reducers

POINT_COUNT, SEED_COUNT = 256, 8
HISTOGRAM = reducers.Histogram(np.linspace(-5, 5, 101))
REDUCERS = {"plain": None, "Histogram": HISTOGRAM, "Mean": reducers.Mean()}

type Part = Literal["halving", "reduce", "inputs"]


def train(
    key: jax.Array, budget: int, checkpoint: jaxnn.Fit | None, rate: float, decay: float
) -> jaxnn.Fit:
    data = jaxnn.datasets.sampled(key, lambda x: jnp.sin(6 * x), 64)
    rule = jaxnn.descent(optax.adamw(rate, weight_decay=decay))
    return jaxnn.fit(key, jaxnn.Network((1, 16, 1)), rule, data, epochs=budget, resume=checkpoint)


def compare_halving(epochs: int, draw_count: int) -> None:
    """Each draw has its own points. Only the first one compiles."""
    budgets = [epochs // divisor for divisor in (32, 16, 8, 4, 2, 1)]
    print_header("Draw", "Full search, s", "Halving, s", "Ratio", f"Rank of {POINT_COUNT}")
    for draw in range(draw_count):
        rng = np.random.default_rng(draw)
        points = {name: 10 ** rng.uniform(-4, 0, POINT_COUNT) for name in ("rate", "decay")}
        train_fully = partial(train, budget=epochs, checkpoint=None)
        full_seconds, full = time_call(partial(jaxnn.sweep, train_fully, SEED_COUNT, points=points))
        seconds, search = time_call(
            partial(jaxnn.run_successive_halving, train, SEED_COUNT, points, budgets=budgets)
        )
        scores = full.values.loss.mean(axis=-1)
        rank = 1 + np.count_nonzero(scores < scores[search.best_index])
        print_row(
            draw, *(f"{x:.2f}" for x in (full_seconds, seconds, seconds / full_seconds)), rank
        )


def time_draws(reducer_name: str, run_count: int) -> float:
    """The seconds for a sweep of one normal draw a run, after compilation."""
    sweep = partial(jaxnn.sweep, jax.random.normal, reduce=REDUCERS[reducer_name])
    sweep(100)
    return min(time_call(partial(sweep, run_count))[0] for _ in range(1 if run_count > 1e7 else 3))


def compare_reducers() -> None:
    print_header("Runs", *REDUCERS)
    for run_count in 10**3, 10**6:
        times = (time_draws(name, run_count) for name in REDUCERS)
        print_row(f"{run_count:,}", *(f"{1e3 * seconds:.0f} ms" for seconds in times))
    measurements = (run_in_subprocess(time_draws, name, 10**8) for name in REDUCERS)
    print_row(f"{10**8:,}", *(f"{seconds:.1f} s, {peak:.0f} MB" for seconds, peak in measurements))


def compare_inputs() -> None:
    """A sweep that reads an array for each run, beside the sweep that returned those arrays."""
    print_header("Runs", "Floats a run", "Return them, ms", "Read them, ms")
    for run_count, size in (100, 10), (10**6, 10), (10**3, 10**5):
        produce = partial(jaxnn.sweep, partial(fill_array, size=size), run_count)
        inputs = {"array": produce()}
        consume = partial(jaxnn.sweep, lambda key, array: array.sum(), run_count, inputs=inputs)
        times = measure_min_times({"produce": produce, "consume": consume})
        print_row(f"{run_count:,}", f"{size:,}", *(f"{1e3 * t:.0f}" for t in times.values()))


def fill_array(key: jax.Array, size: int) -> jax.Array:
    return jnp.full(size, jax.random.normal(key))


def main(
    parts: tuple[Part, ...] = ("halving", "reduce", "inputs"), epochs: int = 6400, draws: int = 5
) -> None:
    """Time the selected parts. `epochs` is the full budget of a run in the search."""
    benchmarks: dict[Part, Callable[[], None]] = {
        "halving": partial(compare_halving, epochs, draws),
        "reduce": compare_reducers,
        "inputs": compare_inputs,
    }
    for part in parts:
        benchmarks[part]()


if __name__ == "__main__":
    tyro.cli(main)
