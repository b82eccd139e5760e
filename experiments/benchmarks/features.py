"""Time each feature on a small and a large input: the first call, and a second one."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from matplotlib.figure import Figure

import jaxnn
from experiments.benchmarks.measurement import run_in_subprocess, time_call
from jaxnn import Network, datasets, plot, separability, stats, tabular

type Call = Callable[[], object]


class Case(NamedTuple):
    """`make_call(size)` does the untimed setup. A case without an input size has sizes of 0."""

    label: str
    make_call: Callable[[int], Call]
    small_size: int = 0
    large_size: int = 0


def make_key() -> jax.Array:
    return jax.random.key(0)


def generate_training_cases() -> Iterator[Case]:
    adam = optax.adam(0.01)
    rules = {
        "perceptron": (jaxnn.perceptron(), ()),
        "Hebb": (jaxnn.hebb(), ()),
        "pocket": (jaxnn.pocket(jaxnn.perceptron()), ()),
        "averaged": (jaxnn.averaged(jaxnn.perceptron()), ()),
        "Adam, 9-13-1": (jaxnn.descent(adam), (13,)),
        "Adam, batches of 50": (jaxnn.descent(adam, batch_size=50), (13,)),
        "L-BFGS": (jaxnn.descent(optax.lbfgs()), (13,)),
        "Levenberg–Marquardt": (jaxnn.levenberg_marquardt(), (13,)),
    }

    def make_fit_call(rule: jaxnn.Rule, hidden_sizes: tuple[int, ...], row_count: int) -> Call:
        data = datasets.random_labels(make_key(), row_count, 9)
        return partial(jaxnn.fit, make_key(), Network((9, *hidden_sizes, 1)), rule, data, epochs=20)

    for name, (rule, hidden_sizes) in rules.items():
        make_call = partial(make_fit_call, rule, hidden_sizes)
        yield Case(f"`fit` for 20 epochs, {name}; rows", make_call, 70, 70_000)


def generate_data_cases() -> Iterator[Case]:
    def make_dataset_call(name: str, size: int) -> Call:
        arguments = (jnp.sin, size) if name == "sampled" else (size,)
        return partial(getattr(datasets, name), make_key(), *arguments)

    def make_separability_call(name: str, row_count: int) -> Call:
        data = datasets.teacher_student(make_key(), row_count, 30)
        return partial(getattr(separability, name), data)

    for name in "students", "teacher_student", "moons", "circles", "spirals", "sampled":
        yield Case(f"`datasets.{name}`; rows", partial(make_dataset_call, name), 70, 10**6)
    yield Case("`datasets.parity`; bits", partial(make_dataset_call, "parity"), 3, 18)
    for name in "separable", "largest_margin":
        yield Case(f"`{name}`, 30 inputs; rows", partial(make_separability_call, name), 70, 70_000)


def generate_result_cases(directory: Path) -> Iterator[Case]:
    def make_statistic_call(statistic: Callable[[np.ndarray], object], run_count: int) -> Call:
        return partial(statistic, np.random.default_rng(0).exponential(30, run_count))

    def make_result_call(operation: Callable[[jaxnn.Result], object], run_count: int) -> Call:
        result = jaxnn.sweep(lambda key: dict(enumerate(jax.random.normal(key, (3,)))), run_count)
        return partial(operation, result)

    def round_trip_result(result: jaxnn.Result) -> None:
        jaxnn.save(directory / "result", result)
        jaxnn.load(directory / "result")

    statistics: dict[str, Callable[[np.ndarray], object]] = {
        "share": lambda values: stats.share(values < 9),
        "band": stats.band,
        "interquartile_mean": stats.interquartile_mean,
        "paired": lambda values: stats.paired(values, values[::-1]),
        "solved_by": lambda values: stats.solved_by(values, values < 90, range(100)),
    }
    for name, statistic in statistics.items():
        yield Case(f"`stats.{name}`; runs", partial(make_statistic_call, statistic), 70, 10**6)
    operations: dict[str, Callable[[jaxnn.Result], object]] = {
        "`save` and `load`": round_trip_result,
        "`Result.to_csv`": lambda result: result.to_csv(directory / "r.csv"),
        "printing a `Result`": str,
    }
    for name, operation in operations.items():
        yield Case(f"{name}; runs", partial(make_result_call, operation), 70, 10**6)


def generate_plot_cases(directory: Path) -> Iterator[Case]:
    net, rng = Network((2, 7, 1)), np.random.default_rng(0)
    # For each plot function: the unit of its size, both sizes, and its arguments at size n.
    specs: dict[str, tuple[str, int, int, Callable[[int], Iterable[object]]]] = {
        "regions": (
            "rows",
            70,
            70_000,
            lambda n: (net, net.init(make_key()), datasets.moons(make_key(), n)),
        ),
        "boundaries": (
            "seeds",
            7,
            70_000,
            lambda n: (
                net,
                jax.vmap(net.init)(jax.random.split(make_key(), n)),
                datasets.moons(make_key()),
            ),
        ),
        "learning_curve": ("seeds × 300 epochs", 7, 70_000, lambda n: [rng.random((n, 300))]),
        "solved_by_epoch": (
            "runs",
            70,
            10**6,
            lambda n: (rng.integers(1, 999, n), rng.random(n) < 0.9),
        ),
        "heat_map": (
            "cells a side",
            7,
            700,
            lambda n: (rng.random((n, n)), {"a": range(n), "b": range(n)}),
        ),
        "fit_with_residual": ("rows", 70, 70_000, lambda n: np.sort(rng.random((3, n)))),
        "weights": ("units a layer", 7, 120, lambda n: [Network((n, n, n, 1)).init(make_key())]),
    }

    def make_plot_call(name: str, size: int) -> Call:
        arguments = specs[name][-1](size)

        def save_plot() -> None:
            with plot.style():
                figure = Figure()
                getattr(plot, name)(figure.subplots(), *arguments)
                figure.savefig(directory / "figure.png")

        return save_plot

    for name, (unit, small_size, large_size, _) in specs.items():
        label = f"`plot.{name}`, saved; {unit}"
        yield Case(label, partial(make_plot_call, name), small_size, large_size)


def generate_table(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(row_count, 11)).round(4)).add_prefix("x")
    frame["kind"] = rng.choice(list("abcde"), row_count)
    return frame.assign(y=np.sin(frame.x0 * frame.x1) + frame.x2 * (frame.kind == "a"))


def generate_command_cases(directory: Path) -> Iterator[Case]:
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(directory / "compiled")}

    def make_python_call(source: str, *arguments: str | Path) -> Call:
        command = [sys.executable, "-c", source, *map(str, arguments)]
        return partial(subprocess.run, command, env=environment, check=True, capture_output=True)

    def make_cli_call(*arguments: str | Path) -> Call:
        return make_python_call("from jaxnn.cli import main; main()", *arguments)

    def make_fit_call(row_count: int) -> Call:
        table_path, model_path = directory / f"{row_count}.csv", directory / f"{row_count}.npz"
        generate_table(row_count).to_csv(table_path, index=False)
        return make_cli_call("fit", table_path, "--target", "y", "--out", model_path)

    # These two read the files that the `fit` case writes.
    def make_predict_call(row_count: int) -> Call:
        return make_cli_call(
            "predict", directory / f"{row_count}.npz", directory / f"{row_count}.csv"
        )

    def make_single_row_call(row_count: int) -> Call:
        model = tabular.load(directory / f"{row_count}.npz")
        return partial(model.predict, generate_table(1).drop(columns="y"))

    yield Case("`import jaxnn`", lambda _: make_python_call("import jaxnn"))
    yield Case(
        "`from jaxnn import fit, sweep`", lambda _: make_python_call("from jaxnn import fit, sweep")
    )
    yield Case("`jaxnn --help`", lambda _: make_cli_call("--help"))
    yield Case("`jaxnn fit`, 12 columns; rows", make_fit_call, 170, 100_000)
    yield Case("`jaxnn predict`; rows", make_predict_call, 170, 100_000)
    yield Case("`predict` of one row; rows trained on", make_single_row_call, 170, 100_000)


def time_regressor_fit(row_count: int) -> float:
    frame = generate_table(row_count)
    return time_call(lambda: tabular.Regressor().fit(frame.drop(columns="y"), frame.y))[0]


def time_two_calls(call: Call) -> str:
    """The seconds of the first and the second call, as a table cell."""
    times = [time_call(lambda: jax.block_until_ready(call()))[0] for _ in range(2)]
    return " / ".join(f"{seconds:.3f}" for seconds in times)


def main() -> None:
    print("| Feature | Small | First / again, s | Large | First / again, s |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for label, make_call, small_size, large_size in (
            *generate_training_cases(),
            *generate_data_cases(),
            *generate_result_cases(directory),
            *generate_plot_cases(directory),
            *generate_command_cases(directory),
        ):
            if large_size:
                sizes = small_size, large_size
                cells = [f"{size:,} | {time_two_calls(make_call(size))}" for size in sizes]
            else:
                cells = [f"| {time_two_calls(make_call(0))} | |"]
            print(f"| {label} | {' | '.join(cells)} |", flush=True)
    seconds, peak_mb = run_in_subprocess(time_regressor_fit, 100_000)
    print(f"\n`Regressor.fit` on 100,000 rows: {seconds:.0f} s, and a peak of {peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
