"""XOR: a perceptron cannot learn it, and a hidden layer learns it with some probability."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxnn
from experiments import PyTree, Trial
from experiments.harness import Study, run
from jaxnn import Network, Status, datasets, losses, plot, separability, stats

CONFIDENCE_LEVEL = 0.999
ACTIVATIONS = {"tanh": jnp.tanh, "sigmoid": jax.nn.sigmoid, "ReLU": jax.nn.relu}
LEARNING_RATES = [0.003, 0.03, 0.3, 1.0, 3.0, 10.0, 100.0]
WIDTHS = np.array([1, 2, 3, 4, 8])


def run_trial(
    key: jax.Array,
    hidden: Callable[[jax.Array], jax.Array],
    width: jax.Array,
    rate: float,
    epochs: int,
    record: dict[str, str] | None = None,
) -> dict[str, PyTree]:
    data = datasets.gate(key, "xor")
    net = Network((2, int(WIDTHS.max()), 1), hidden, jaxnn.sign, active=(width,))
    rule = jaxnn.descent(optax.sgd(rate), losses.logistic)
    fit = jaxnn.fit(key, net, rule, data, epochs=epochs, record=record, every=10)
    solved = losses.mean(losses.error, net, fit.params, data) == 0
    return {"solved": solved, "loss": fit.loss, "history": fit.history}


def main(study: Study, seeds: int = 2000, epochs: int = 2000) -> None:
    """No perceptron learns XOR. How often does a hidden layer, and what happens when it does not?

    Args:
        seeds: the number of seeds in each grid cell. Each samples the initial weights.
        epochs: the number of steps of full-batch gradient descent.
    """
    report_perceptron_gates(study, seeds)
    trial = partial(run_trial, epochs=epochs)
    result = study.sweep(
        "map", trial, seeds, {"width": WIDTHS}, hidden=ACTIVATIONS, rate=LEARNING_RATES
    )
    report_success_rates(study, result)
    report_stalled_runs(study, trial, result)
    report_spirals(study)


def report_perceptron_gates(study: Study, seed_count: int) -> None:
    def fit_perceptron(key: jax.Array, gate: str) -> dict[str, PyTree]:
        net = Network((2, 1), output=jaxnn.sign)
        fit = jaxnn.fit(key, net, jaxnn.perceptron(), datasets.gate(key, gate), epochs=1000)
        return {"solved": fit.status == Status.CONVERGED, "params": fit.params}

    gates = ["and", "or", "xor"]
    result = study.sweep("perceptron", fit_perceptron, seed_count, gate=gates)
    with study.figure("gates", "The final lines of 60 perceptrons on each gate.", 3) as axes:
        for ax, gate in zip(axes, gates, strict=True):
            values = result.select(gate=gate).values
            plot.boundaries(
                ax, Network((2, 1)), (values["params"][0][:60],), datasets.gate(study.key, gate)
            )
            ax.set_title(f"{gate.upper()}: {values['solved'].mean():.0%} solved")
    study.near("Share of perceptrons that learn AND and OR", result.values["solved"][:2].mean(), 1)
    study.near("Share that learn XOR", result.values["solved"][2].mean(), 0)
    study.near(
        "XOR is separable (1) or not (0)",
        separability.separable(datasets.gate(study.key, "xor")),
        0,
    )


def report_success_rates(study: Study, result: jaxnn.Result) -> None:
    solved = result.values["solved"].swapaxes(1, 2)  # (activation, width, learning rate, seed)
    axis_values: dict[str, Any] = {"hidden units": WIDTHS, "learning rate": LEARNING_RATES}
    with study.figure("map", "The share of seeds that learn XOR by gradient descent.", 3) as axes:
        for ax, name, runs in zip(axes, ACTIVATIONS, solved, strict=True):
            label = "share solved" if ax is axes[-1] else None
            plot.heat_map(ax, runs.mean(axis=-1).round(2), axis_values, label, vmin=0, vmax=1)
            ax.set_title(name)

    def estimate_gain(candidate: np.ndarray, baseline: np.ndarray) -> stats.Estimate:
        return stats.paired(candidate, baseline, CONFIDENCE_LEVEL).difference

    rate_index = LEARNING_RATES.index(1.0)
    two_units, four_units, eight_units = (solved[:, index, rate_index] for index in (1, 3, 4))
    study.near("Share that one hidden unit solves", solved[:, 0].mean(), 0)
    study.above("Gain from 2 to 4 units, each activation", estimate_gain(four_units, two_units), 0)
    study.above("Gain from 2 to 8 units", estimate_gain(eight_units, two_units), 0.1)
    study.above(
        "Gain of rate 1 over both ends, 4 units",
        estimate_gain(solved[:, 3, [rate_index] * 2], solved[:, 3, [0, -1]]),
        0,
    )


def report_stalled_runs(study: Study, trial: Trial, result: jaxnn.Result) -> None:
    """A stalled run classifies two of the four inputs, and predicts probability ½ for the rest."""
    cell: dict[str, Any] = {"hidden": "tanh", "width": 2, "rate": 1.0}
    final_losses = result.select(**cell).values["loss"]
    net = Network((2, int(WIDTHS.max()), 1), active=(2,))
    is_stalled = final_losses > 0.1
    example_indices = {"solved": np.argmin(final_losses), "stuck": np.argmax(is_stalled)}
    caption = (
        "Two tanh units. A stuck run is sure of two corners and sits on the fence for the others."
    )
    with study.figure("stuck", caption, 4) as axes:
        for ax, (name, index) in zip(axes, example_indices.items(), strict=False):
            record = {"params": "params", "loss": "loss"}
            history = result.replay(trial, result.seeds[index], record=record, **cell)["history"]
            final_params = tuple(matrices[-1] for matrices in history["params"])
            plot.regions(ax, net, final_params, datasets.gate(study.key, "xor"))
            ax.set_title(f"seed {result.seeds[index]}: {name}")
            plot.learning_curve(axes[2], history["loss"], name, every=10)
        axes[3].hist(final_losses, 40)
        axes[3].set(xlabel="final loss", ylabel="runs")
    study.above(
        "Two tanh units: share of runs that are stuck",
        stats.share(is_stalled, CONFIDENCE_LEVEL),
        0.05,
    )
    plateau = (
        stats.interquartile_mean(final_losses[is_stalled], CONFIDENCE_LEVEL)
        if is_stalled.any()
        else np.nan
    )
    study.near("Their loss is that of two undecided corners, ½ ln 2", plateau, np.log(2) / 2, 0.005)


def report_spirals(study: Study) -> None:
    nets = {
        "2-1": Network((2, 1)),
        "2-4-1": Network((2, 4, 1)),
        "2-16-16-1": Network((2, 16, 16, 1)),
    }
    rule = jaxnn.descent(optax.adam(0.02), losses.logistic)

    def fit_classifier(key: jax.Array, net: Network) -> dict[str, PyTree]:
        params = jaxnn.fit(key, net, rule, datasets.spirals(key, 300), epochs=2000).params
        test_data = datasets.spirals(jax.random.fold_in(key, 1), 1000)
        return {"error": losses.mean(losses.error, net, params, test_data), "params": params}

    errors = {}
    with study.figure(
        "spirals", "The two spirals: each network's median run of 64.", 3, cover=2
    ) as axes:
        for ax, (name, net) in zip(axes, nets.items(), strict=True):
            result = study.sweep(f"spirals_{name}", partial(fit_classifier, net=net), 64)
            median_index = np.argsort(result.values["error"])[32]
            median_run = jax.tree.map(partial(np.take, indices=median_index, axis=0), result.values)
            data = datasets.spirals(jax.random.key(result.seeds[median_index]), 300)
            plot.regions(ax, net, median_run["params"], data)
            ax.set_title(f"{name}: {median_run['error']:.0%} wrong")
            errors[name] = stats.interquartile_mean(result.values["error"], CONFIDENCE_LEVEL)
    study.above("Spirals: test error of one layer", errors["2-1"], 0.25)
    study.below("Spirals: test error of two hidden layers", errors["2-16-16-1"], 0.03)


if __name__ == "__main__":
    run(main)
