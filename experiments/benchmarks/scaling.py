"""Scaling of time and memory, and the cost of a diverging seed, a custom rule and a `Model`."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import optax

import jaxnn
from experiments.benchmarks.markdown_tables import print_row
from experiments.benchmarks.measurement import measure_min_times, run_in_subprocess
from experiments.benchmarks.workloads import (
    MANY_BY_NAME,
    make_jaxnn_runner,
    sample_moons,
    sample_sine,
    sample_students,
)
from jaxnn import Network, datasets


def report_time_scaling() -> None:
    print("| Workload | 10× seeds | 10× rows | 10× epochs |\n|---|---|---|---|")
    for name, sample_tenfold_rows in {
        "students, 2 inputs": partial(sample_students, rows=1000),
        "2-8-1": partial(sample_moons, rows=1000),
        "2-8-1 minibatch": partial(sample_moons, rows=1000),
        "1-32-32-1": partial(sample_sine, 2560),
    }.items():
        workload = MANY_BY_NAME[name]
        variants = {
            "baseline": workload,
            "seeds": replace(workload, seeds=10 * workload.seeds),
            "rows": replace(workload, data=sample_tenfold_rows),
            "epochs": replace(workload, epochs=10 * workload.epochs),
        }
        runners = {label: make_jaxnn_runner(variant) for label, variant in variants.items()}
        baseline, *times = measure_min_times(runners, 4).values()
        print_row(name, *(f"{seconds / baseline:.1f}" for seconds in times))


def report_memory_scaling() -> None:
    for seed_count in 10**4, 10**5, 10**6:
        result_mb, peak_mb = run_in_subprocess(measure_result_megabytes, seed_count)
        print(
            f"{seed_count:,} perceptrons: peak {peak_mb:.0f} MB, "
            f"of which {result_mb:.1f} MB is the result"
        )
    for row_count in 10**4, 10**5, 10**6:
        _, peak_mb = run_in_subprocess(fit_levenberg_marquardt, row_count)
        print(
            f"Levenberg–Marquardt on {row_count:,} rows: peak {peak_mb:.0f} MB; "
            f"J alone would be {row_count * 481 * 4 / 1e6:.0f} MB"
        )


def report_overheads() -> None:
    def measure_time_ratio(baseline: Callable[[], object], variant: Callable[[], object]) -> float:
        times = measure_min_times({"baseline": baseline, "variant": variant}, 5)
        return times["variant"] / times["baseline"]

    sweeps = [
        partial(jaxnn.sweep, fit_lbfgs, 64, {"diverging_seed": [seed]}) for seed in (-1.0, 17.0)
    ]
    print(f"L-BFGS with one diverging seed of 64 ÷ with none: {measure_time_ratio(*sweeps):.2f}")
    rules = None, load_documented_rule()
    sweeps = [partial(jaxnn.sweep, partial(fit_students, rule=rule), 8192) for rule in rules]
    print(f"The rule in docs/extending.md ÷ the perceptron: {measure_time_ratio(*sweeps):.2f}")
    nets = Network((2, 8, 1)), build_equivalent_model()
    sweeps = [partial(jaxnn.sweep, partial(fit_moons, net=net), 8192) for net in nets]
    print(f"A Model that writes out 2-8-1 ÷ the Network: {measure_time_ratio(*sweeps):.2f}")


def fit_students(key: jax.Array, rule: jaxnn.Rule | None = None) -> dict[str, jax.Array]:
    net = Network((2, 1), bias=60.0)
    fit = jaxnn.fit(key, net, rule or jaxnn.perceptron(), sample_students(key), epochs=100)
    return {"error": fit.loss, "updates": fit.updates}


def measure_result_megabytes(seed_count: int) -> float:
    values = jaxnn.sweep(fit_students, seed_count).values
    return sum(array.nbytes for array in values.values()) / 1e6


def fit_levenberg_marquardt(row_count: int) -> None:
    key = jax.random.key(0)
    net, data = Network((10, 40, 1)), sample_sine(row_count, key, 10)
    jaxnn.fit(key, net, jaxnn.levenberg_marquardt(), data, epochs=2).loss.block_until_ready()


def fit_lbfgs(key: jax.Array, diverging_seed: float) -> jax.Array:
    """The loss of seed `diverging_seed` overflows."""
    x, y, _ = datasets.moons(key)
    data = jaxnn.Data(x, y * jnp.where(jax.random.key_data(key)[1] == diverging_seed, 3e38, 1))
    return jaxnn.fit(key, Network((2, 8, 1)), jaxnn.descent(optax.lbfgs()), data, epochs=200).status


def load_documented_rule() -> jaxnn.Rule:
    """The rule that the first Python block of docs/extending.md defines."""
    markdown = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
    namespace: dict[str, Any] = {}
    exec(re.findall(r"```python\n(.*?)```", markdown, re.DOTALL)[0], namespace)
    return namespace["passive_aggressive"]()


def build_equivalent_model() -> jaxnn.Model:
    """The 2-8-1 `Network` as a `Model`, with separate arrays for the weights and the biases."""

    def init_params(key: jax.Array) -> dict[str, jax.Array]:
        first, last = Network((2, 8, 1)).init(key)
        return {"w": first[:, :-1].T, "b": first[:, -1], "v": last[:, :-1].T, "c": last[:, -1]}

    def apply_model(params: dict[str, jax.Array], x: jax.Array) -> jax.Array:
        return jnp.tanh(x @ params["w"] + params["b"]) @ params["v"] + params["c"]

    return jaxnn.Model(init_params, apply_model)


def fit_moons(key: jax.Array, net: jaxnn.Model) -> jax.Array:
    return jaxnn.fit(key, net, jaxnn.descent(optax.adam(0.01)), sample_moons(key), epochs=500).loss


def main() -> None:
    report_time_scaling()
    print()
    report_memory_scaling()
    report_overheads()


if __name__ == "__main__":
    main()
