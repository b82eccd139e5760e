"""The perceptron and its variants on two classes of students that are not linearly separable."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import ndtr

import jaxnn
from experiments import PyTree, Trial
from experiments.harness import Study, run
from jaxnn import Network, Rule, Status, datasets, losses, plot, stats

INPUT_NAMES = "maths mark", "English mark"
NET = Network((2, 1), output=jaxnn.sign, bias=64.0)
RULES = {
    "last pass": jaxnn.perceptron(),
    "pocket": jaxnn.pocket(jaxnn.perceptron()),
    "averaged": jaxnn.averaged(jaxnn.perceptron()),
    "logistic": jaxnn.descent(optax.lbfgs(), losses.logistic),
}


def sample_students(key: jax.Array, spread: float, row_count: int = 100) -> jaxnn.Data:
    return datasets.students(key, row_count, spread=spread, separable=False)


def run_trial(
    key: jax.Array, rule: Rule, spread: float, epochs: int, **fit_options: Any
) -> dict[str, PyTree]:
    train_data = sample_students(key, spread)
    test_data = sample_students(jax.random.fold_in(key, 1), spread, 1000)
    fit_key = jax.random.fold_in(key, 2)
    params = (NET.init(fit_key)[0] / 100,)
    fit = jaxnn.fit(
        fit_key, NET, rule, train_data, epochs=epochs, params=params, shuffle=False, **fit_options
    )
    return {
        "train": losses.mean(losses.error, NET, fit.params, train_data),
        "test": losses.mean(losses.error, NET, fit.params, test_data),
        "converged": fit.status == Status.CONVERGED,
        "params": fit.params,
        "history": fit.history,
    }


def compute_bayes_error(spread: float) -> float:
    """For two isotropic Gaussians of standard deviation `spread`, with priors 0.6 and 0.4."""
    separation = np.linalg.norm(np.subtract(*datasets.STUDENT_MEANS)[:2]) / spread
    shift = np.log(0.6 / 0.4) / separation
    return float(0.6 * ndtr(-separation / 2 - shift) + 0.4 * ndtr(-separation / 2 + shift))


def main(study: Study, seeds: int = 2000, epochs: int = 100, spread: float = 12.0) -> None:
    """When no line separates the groups, which weights should we keep, and can we trust them?

    Args:
        seeds: the number of seeds. Each samples 100 training rows and 1000 test rows.
        epochs: the maximum number of epochs.
        spread: the standard deviation of the marks.
    """
    trial = partial(run_trial, spread=spread, epochs=epochs)
    result = study.sweep("rules", trial, seeds, rule=RULES)
    plot_example_runs(study, result, spread)
    report_nonconvergence(study, partial(trial, rule=RULES["last pass"]), min(seeds, 2000), epochs)
    compare_rules(study, result, spread)
    if spread == 12:  # the reference values are for this spread
        report_training_errors(study, trial, max(seeds, 20_000))
    report_calibration(study, result, spread)


def plot_example_runs(study: Study, result: jaxnn.Result, spread: float) -> None:
    (weights,) = result.select(rule="last pass").values["params"]
    caption = "Four draws, each with the line of its last pass: ○ English course, × maths course."
    with study.figure("examples", caption, 4, sharex=True, sharey=True) as axes:
        for ax, seed, matrix, error in zip(
            axes, result.seeds, weights, result.values["train"][0], strict=False
        ):
            data = sample_students(jax.random.key(seed), spread)
            plot.boundaries(ax, NET, (matrix,), data, inputs=INPUT_NAMES)
            ax.set(title=f"seed {seed}: {error:.0%} wrong", xlim=(10, 100), ylim=(15, 125))
            ax.label_outer()


def report_nonconvergence(study: Study, trial: Trial, seed_count: int, epochs: int) -> None:
    """The perceptron's training error keeps fluctuating, and its weight norm stays bounded."""
    record = {"error": "loss", "length": lambda params: jnp.linalg.norm(params[0])}
    long_trial = partial(trial, epochs=10 * epochs, record=record)
    history = study.sweep("long", long_trial, seed_count).values["history"]
    errors, norms = history["error"], history["length"]
    study.table(
        "wandering",
        epoch=range(errors.shape[1]),
        error=np.median(errors, 0),
        length=np.median(norms, 0),
    )
    with study.figure(
        "wandering", "The error wanders for ever, while the weights stay bounded.", 2
    ) as axes:
        plot.learning_curve(
            axes[0], errors[:, : epochs + 1], "median, with 80% of runs", measure="training error"
        )
        axes[0].plot(errors[0, : epochs + 1], lw=1, label="one run")
        axes[0].set(xlabel="pass", ylim=(0, 0.45))
        axes[0].legend()
        plot.learning_curve(axes[1], norms, measure="length of the weights")
        axes[1].set(xlabel="pass")
    has_increase = np.diff(errors[:, epochs // 2 : epochs + 1]).max(axis=1) > 0
    growth = norms[:, -2 * epochs :].max(axis=1) / norms[:, 3 * epochs : 5 * epochs].max(axis=1)
    study.above("Runs whose error still rises in the later passes", stats.share(has_increase), 0.9)
    study.below("Growth of the weights as the passes double", stats.interquartile_mean(growth), 1.1)


def compare_rules(study: Study, result: jaxnn.Result, spread: float) -> None:
    train_errors, test_errors = result.values["train"], result.values["test"]
    bayes_error = compute_bayes_error(spread)
    series = (-0.1, train_errors, "training"), (0.1, test_errors, "fresh students")
    with study.figure("rules", "Error on the training students and on fresh ones, by rule.") as ax:
        for offset, errors, label in series:
            median, low, high = stats.band(100 * errors)
            ax.errorbar(
                np.arange(4) + offset, median, (median - low, high - median), fmt="o", label=label
            )
        ax.axhline(100 * bayes_error, color="black", lw=1, ls="--", label="Bayes error")
        ax.set_xticks(range(4), list(RULES))
        ax.set(xlabel="rule", ylabel="error, % (median, with 80% of runs)", ylim=(0, None))
        ax.legend()
    study.below("Runs that converge", stats.share(result.values["converged"][0]), 0.02)
    study.near(
        "Runs whose pocket is worse than their last pass",
        np.sum(train_errors[1] > train_errors[0]),
        0,
    )
    for name, errors in zip(list(RULES)[1:], test_errors[1:], strict=True):
        study.above(
            f"Test error saved by {name} over the last pass",
            stats.paired(test_errors[0], errors).difference,
            0.01,
        )
    study.above("No rule beats the Bayes error", stats.mean(test_errors), bayes_error)
    study.below(
        "Logistic descent comes within a point of it",
        stats.mean(test_errors[3]),
        bayes_error + 0.01,
    )


def report_training_errors(study: Study, trial: Trial, seed_count: int) -> None:
    """The last epoch's error has high variance, so a tolerance of 0.01 needs many seeds."""
    rules = {name: RULES[name] for name in ("last pass", "pocket")}
    result = study.sweep(
        "errors", lambda key, rule: trial(key, rule)["train"], seed_count, rule=rules
    )
    last_error, best_error = map(stats.mean, result.values)
    study.near("Training error of the last pass", last_error, 0.136, 0.01)
    study.near("Training error of the best pass", best_error, 0.084, 0.01)


def report_calibration(study: Study, result: jaxnn.Result, spread: float) -> None:
    """Compare the confidence (1 + |tanh(score)|) / 2 of a prediction with the accuracy."""
    data = sample_students(jax.random.key(result.seeds[0]), spread)
    (weights,) = result.values["params"]
    weights = weights[:, :2000]
    cases = {
        "perceptron": weights[0],
        "the same, weights ÷ 50,000": weights[0] / 50_000,
        "logistic": weights[3] / 2,  # 2 · sigmoid(s) − 1 = tanh(s / 2)
    }
    test_data = sample_students(jax.random.fold_in(study.key, 3), spread, 4000)
    signed_inputs = np.asarray(test_data.y[:, None] * NET.augment(test_data.x))
    caption = "The strength |tanh(score)| of a recommendation (colour), and how often it is right."
    overconfidence = {}
    with study.figure("strength", caption, 4) as axes:
        for ax, (name, matrices) in zip(axes, cases.items(), strict=False):
            plot.regions(ax, NET, (matrices[0],), data, inputs=INPUT_NAMES)
            ax.set_title(name)
            margins = matrices[:, 0] @ signed_inputs.T
            confidence, is_correct = (1 + np.tanh(np.abs(margins))) / 2, margins > 0
            overconfidence[name] = stats.mean(confidence.mean(axis=1) - is_correct.mean(axis=1))
            bin_confidence, bin_accuracy = compute_reliability_curve(confidence, is_correct)
            axes[3].plot(bin_confidence, bin_accuracy, "o-", label=name)
            study.table(
                f"calibration_{len(overconfidence)}",
                case=name,
                promised=bin_confidence,
                right=bin_accuracy,
            )
        axes[3].axline((0.5, 0.5), slope=1, color="black", lw=1, ls="--")
        axes[3].set(
            xlabel="promised chance of being right", ylabel="share right", title="calibration"
        )
        axes[3].set_ylim(0.25, 1.03)
        axes[3].legend(loc="lower right")
    perceptron, rescaled, logistic = overconfidence.values()
    study.above("The perceptron promises more than it delivers, by", perceptron, 0.05)
    study.below("With its weights scaled down, it promises less", rescaled, 0)
    study.near("The logistic fit keeps its promise", logistic, 0, 0.03)


def compute_reliability_curve(
    confidence: np.ndarray, is_correct: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Mean confidence and accuracy in 10 bins over [0.5, 1]. Omits bins with ≤ 0.2% of the rows."""
    bin_indices = np.minimum(20 * confidence - 10, 9).astype(int).ravel()
    counts, confidence_sums, correct_counts = (
        np.bincount(bin_indices, weights)
        for weights in (None, confidence.ravel(), is_correct.ravel())
    )
    mask = counts > 0.002 * len(bin_indices)
    return confidence_sums[mask] / counts[mask], correct_counts[mask] / counts[mask]


if __name__ == "__main__":
    run(main)
