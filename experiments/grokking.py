"""Why does a network generalise long after it has memorised, and what has it found by then?

One hidden layer with a quadratic activation learns a + b mod p from a fraction of all pairs (Power
and others, 2022; Gromov, 2023). The generalization delay depends on the weight decay and on that
fraction. If both are too small, the delay exceeds the length of the run.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxnn
from experiments.harness import Study, run
from jaxnn import Data, Model, metrics, plot, stats

MODULUS, WIDTH = 23, 96
PAIRS = np.indices((MODULUS, MODULUS)).reshape(2, -1).T
WEIGHT_DECAYS, TRAIN_FRACTIONS = [0.0, 0.3, 1.0], [0.6, 0.65, 0.7, 0.8]
RECORDED_STEPS = np.r_[0:200:10, 200:801:25]

type Params = dict[str, jax.Array]
type Runs = dict[str, np.ndarray]  # the outputs of `run_trial`, with a leading seed axis


def init_params(key: jax.Array) -> Params:
    a, b, out = jax.random.normal(key, (3, MODULUS, WIDTH))
    input_scale = (2 * MODULUS) ** 0.5
    return {"a": a / input_scale, "b": b / input_scale, "out": out / WIDTH**0.5}


def apply_network(params: Params, pairs: jax.Array) -> jax.Array:
    """The two inputs are one-hot, so the first layer is a sum of two embedding lookups."""
    return (params["a"][pairs[:, 0]] + params["b"][pairs[:, 1]]) ** 2 @ params["out"].T


def run_trial(
    key: jax.Array, decay: jax.Array, share: jax.Array, scrambled: jax.Array | float = 0.0
) -> dict[str, jax.Array]:
    """`share` is the training fraction. A nonzero `scrambled` permutes the labels, as a control."""
    split_key, label_key, fit_key = jax.random.split(key, 3)
    sums = PAIRS.sum(axis=1) % MODULUS
    y = jax.nn.one_hot(jnp.where(scrambled, jax.random.permutation(label_key, sums), sums), MODULUS)
    is_train = jax.random.permutation(split_key, len(PAIRS)) < share * MODULUS * MODULUS
    net = Model(init_params, apply_network)
    train, test = Data(PAIRS, y, is_train), Data(PAIRS, y, ~is_train)

    rule = jaxnn.descent(optax.adamw(3e-3, b2=0.98, weight_decay=decay))
    record = {
        "train": partial(metrics.compute_accuracy, net, data=train),
        "test": partial(metrics.compute_accuracy, net, data=test),
    }
    fit = jaxnn.fit(
        fit_key, net, rule, train, epochs=RECORDED_STEPS[-1], record=record, at=RECORDED_STEPS
    )
    return fit.history | {"first": net.init(fit_key)["a"], "last": fit.params["a"]}


def find_convergence_step(accuracy: np.ndarray) -> np.ndarray:
    """The first recorded step with `accuracy` ≥ 0.99, or ∞ if there is none."""
    return np.where(accuracy >= 0.99, RECORDED_STEPS, np.inf).min(axis=-1)


def compute_power_spectrum(weights: np.ndarray) -> np.ndarray:
    """Each unit's normalized power at the frequencies 1 to (p − 1)/2, along the input a."""
    power = np.abs(np.fft.rfft(weights, axis=-2)[..., 1:, :]) ** 2
    return power / power.sum(axis=-2, keepdims=True)


def main(study: Study, seeds: int = 32) -> None:
    """
    Args:
        seeds: the number of seeds in each cell. Each samples the training set and initial weights.
    """
    cells = [(decay, fraction, 0.0) for decay in WEIGHT_DECAYS for fraction in TRAIN_FRACTIONS]
    cells.append((1.0, 0.65, 1.0))  # the control
    points = dict(zip(("decay", "share", "scrambled"), np.transpose(cells), strict=True))
    result = study.sweep("runs", run_trial, seeds, at_points=points)
    baseline, control = (
        result.select(point=cells.index((1, 0.65, scrambled))).values for scrambled in (0, 1)
    )
    train_step, test_step = (
        find_convergence_step(result.values[split][:-1]) for split in ("train", "test")
    )
    delays = (test_step - train_step).reshape(len(WEIGHT_DECAYS), len(TRAIN_FRACTIONS), seeds)
    peak_powers = [
        compute_power_spectrum(weights).max(axis=-2)
        for weights in (baseline["first"], baseline["last"], control["last"])
    ]
    plot_delays(study, baseline, control, delays)
    plot_spectra(study, baseline["last"][0], peak_powers)

    columns = {name: column[:-1, None] for name, column in points.items()}
    study.table("delay", **columns, seed=result.seeds, memorised=train_step, generalised=test_step)
    train_accuracy, test_accuracy = baseline["train"], baseline["test"]
    early_accuracy = test_accuracy[np.arange(seeds), np.argmax(train_accuracy >= 0.99, axis=1)]
    study.below(
        "Test accuracy when training accuracy reaches 99%", stats.mean(early_accuracy), 0.25
    )
    study.above("Share of runs that go on to 99%", stats.share(test_accuracy[:, -1] >= 0.99), 0.8)
    step_ratios = find_convergence_step(test_accuracy) / find_convergence_step(train_accuracy)
    study.above(
        "The steps that takes ÷ the steps to memorise", stats.interquartile_mean(step_ratios), 2
    )
    study.above("Seeds that decay 1 speeds up", stats.paired(delays[2, 1], delays[0, 1]).wins, 0.7)
    study.above("Seeds that more pairs speed up", stats.paired(*delays[2, [-1, 0]]).wins, 0.7)
    initial_power, final_power, control_power = (
        stats.mean(powers.mean(axis=1)) for powers in peak_powers
    )
    study.near(
        "A unit's power in its main frequency: at the start",
        initial_power,
        np.mean(1 / np.arange(1, 12)),
        0.01,
    )
    study.above("The same after grokking", final_power, 0.8)
    study.above(
        "Control, a scrambled table: training accuracy", stats.mean(control["train"][:, -1]), 0.99
    )
    study.near(
        "Its test accuracy is chance", stats.mean(control["test"][:, -1]), 1 / MODULUS, 0.025
    )
    study.below("Its units stay mixed", control_power, 0.35)


def plot_delays(study: Study, baseline: Runs, control: Runs, delays: np.ndarray) -> None:
    caption = (
        "Left: every run with decay 1 and 65% of the pairs. Middle: the same on a scrambled table. "
        "Right: medians, with 80% of the runs. The top holds those that "
        f"had not generalised by step {RECORDED_STEPS[-1]}."
    )
    with study.figure("delay", caption, 3) as (baseline_ax, control_ax, delay_ax):
        for ax, runs, title in (
            (baseline_ax, baseline, "a + b"),
            (control_ax, control, "the control"),
        ):
            for split, color in zip(("train", "test"), plot.COLOURS, strict=False):
                ax.plot(RECORDED_STEPS[1:], runs[split][:, 1:].T, color=color, lw=0.7, alpha=0.5)
                ax.plot([], color=color, label=split)
            ax.set(title=title, xscale="log", xlabel="steps", ylabel="accuracy")
            ax.legend()
        for decay, delay, marker in zip(WEIGHT_DECAYS, delays.clip(max=1000), "os^", strict=True):
            label = f"decay {decay:g}"
            plot.curve(delay_ax, TRAIN_FRACTIONS, stats.band(delay), label, marker=marker)
        delay_ax.set(
            xlabel="share of the pairs",
            ylabel="delay, in steps",
            yscale="log",
            xticks=TRAIN_FRACTIONS,
        )
        delay_ax.set_yticks([50, 100, 200, 400, 1000], [50, 100, 200, 400, "not yet"])
        delay_ax.minorticks_off()


def plot_spectra(study: Study, weights: np.ndarray, peak_powers: list[np.ndarray]) -> None:
    """`weights` are from one run. `peak_powers` has the initial, final and control values."""
    caption = "Each unit becomes one wave: four of the purest, a whole run, and all runs."
    with study.figure("waves", caption, 3) as (weights_ax, spectrum_ax, histogram_ax):
        weights = weights[:, np.argsort(compute_power_spectrum(weights).argmax(axis=0))]
        spectrum = compute_power_spectrum(weights)
        waves = weights[:, spectrum[:4].argmax(axis=1)]
        weights_ax.plot(0.4 * waves / np.abs(waves).max(axis=0) + np.arange(1, 5), ".-")
        weights_ax.set(xlabel="a", ylabel="a unit's weights, by its frequency", yticks=range(1, 5))
        frequencies = range(1, MODULUS // 2 + 1)
        mesh = spectrum_ax.pcolormesh(range(WIDTH), frequencies, spectrum, cmap="cividis")
        spectrum_ax.figure.colorbar(mesh, label="share of power")
        spectrum_ax.set(xlabel="unit", ylabel="frequency")
        bin_edges = np.linspace(0, 1, 51)
        for powers, label in zip(peak_powers, ("start", "grokked", "control"), strict=True):
            histogram_ax.hist(powers.ravel(), bin_edges, histtype="step", lw=1.5, label=label)
        histogram_ax.set(xlabel="power in a unit's main frequency", ylabel="units")
        histogram_ax.legend(loc="upper left")


if __name__ == "__main__":
    run(main)
