"""What does descent learn first, how sharp a minimum does it bear, and which does it pick?

Three results on gradient descent: deep linear networks learn their modes in order of singular
value (Saxe, McClelland and Ganguli, 2014); the sharpness rises to 2/η and stays there (Cohen and
others, 2021); and on the logistic loss, the weights converge in direction to the maximum-margin
classifier (Soudry and others, 2018).
"""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.axes import Axes

import jaxnn
from experiments import PyTree
from experiments.harness import Study, run
from jaxnn import Data, Model, Network, datasets, losses, metrics, plot, separability, stats

SINGULAR_VALUES = np.array([3.0, 1.5, 0.7])
INITIAL_SCALE, TIME_STEP = 1e-4, 1e-3
TOTAL_TIME, STEP_COUNTS = 800, np.array([40_000, 4000, 3200])  # η = 0.02, 0.2 and 0.25
RECORDED_STEPS = 10 ** np.arange(6)


def record_modes(key: jax.Array, start: str) -> jax.Array:
    """The history of the diagonal of W = W₂W₁, or of a single W, trained on ½‖W − diag(s)‖².

    `start` names the initialization. Only "random" depends on `key`.
    """
    diagonal = INITIAL_SCALE**0.5 * jnp.eye(3)
    gaussian = INITIAL_SCALE**0.5 * jax.random.normal(key, (2, 3, 3))
    initial_layers = {
        "balanced": [diagonal, diagonal],
        "random": [*gaussian],
        "one layer": [diagonal @ diagonal],
    }[start]
    net = Model(lambda key: initial_layers, lambda layers, x: reduce(jnp.matmul, layers, x))
    data = Data(jnp.eye(3), jnp.diag(SINGULAR_VALUES))
    rule = jaxnn.descent(optax.sgd(TIME_STEP * 9 / 2))  # the loss is a mean over nine elements
    record = {"modes": lambda layers: jnp.diag(net(layers, data.x))}
    return jaxnn.fit(key, net, rule, data, epochs=10_000, record=record, every=100).history["modes"]


def record_sharpness(key: jax.Array, steps: int) -> jax.Array:
    """The history of the largest Hessian eigenvalue of ½ MSE, as 1-20-1 is fitted to a quartic."""
    net = Network((1, 20, 1))
    data = datasets.sampled(key, lambda x: 8 * x**4 - 8 * x**2 + 1, 20, even=True)

    def compute_sharpness(params: PyTree) -> jax.Array:
        return metrics.compute_sharpness(losses.squared, net, params, data) / 2

    rule = jaxnn.descent(optax.sgd(TOTAL_TIME / steps / 2))
    return jaxnn.fit(
        key, net, rule, data, epochs=steps, record=compute_sharpness, every=steps // 40
    ).history


def record_weights(key: jax.Array) -> dict[str, PyTree]:
    """On 30 separable rows, the weight history of logistic regression, and a trained perceptron."""
    data = datasets.teacher_student(key, 30, 5)
    net = Network((5, 1), bias=False, initializer=jaxnn.initializers.zeros)
    rule = jaxnn.descent(optax.sgd(1.0), losses.logistic)
    fit = jaxnn.fit(key, net, rule, data, epochs=10**5, record="params", at=RECORDED_STEPS)
    (perceptron_weights,) = jaxnn.fit(key, net, jaxnn.perceptron(), data, epochs=10**5).params
    return {"data": data, "path": fit.history[0][:, 0], "perceptron": perceptron_weights}


def main(study: Study, seeds: int = 128) -> None:
    """
    Args:
        seeds: the number of seeds. Each samples the initial weights or, for the margin, the data.
    """
    with study.figure("laws", "Dashes are the laws. Bands hold 80% of the runs.", 3) as axes:
        report_mode_order(study, axes[0], seeds)
        report_edge_of_stability(study, axes[1], seeds)
        with jax.enable_x64():  # the late updates are below float32's precision
            report_implicit_bias(study, axes[2], seeds)


def report_mode_order(study: Study, ax: Axes, seed_count: int) -> None:
    initializations = ["balanced", "random", "one layer"]
    result = study.sweep("modes", record_modes, seed_count, start=initializations)
    balanced, random, shallow = result.values
    s, t = SINGULAR_VALUES, TIME_STEP * np.arange(0, 10_001, 100)[:, None]
    sigmoids = s / (1 + (s / INITIAL_SCALE - 1) * np.exp(-2 * s * t))
    exponentials = s - (s - INITIAL_SCALE) * np.exp(-t)
    ax.plot(t, balanced[0], lw=3, label=[f"s = {value}" for value in s])
    for mode in range(3):
        _, low, high = stats.band(random[..., mode], axis=0)
        ax.fill_between(t[:, 0], low, high, alpha=0.2, lw=0)
    ax.plot(t, sigmoids, "k--", t, shallow[0], "0.7", lw=1)
    ax.lines[-1].set_label("one layer")
    ax.set(title="a deep linear network", xlabel="η · steps", ylabel="strength learned")
    ax.legend(loc="center right", bbox_to_anchor=(1, 0.72))
    study.table("modes", time=t, strength=s, theory=sigmoids, measured=balanced[0])
    study.near("Two balanced layers: each mode follows its sigmoid", balanced[0], sigmoids, 0.02)
    is_ordered = (np.diff(np.sum(random < s / 2, axis=1)) > 0).all(axis=1)
    study.above("Random starts that learn the strongest first", stats.share(is_ordered), 0.75)
    study.near(
        "Control, one layer: all rise at once, as 1 − exp(−t)", shallow[0], exponentials, 0.002
    )


def report_edge_of_stability(study: Study, ax: Axes, seed_count: int) -> None:
    sharpness = study.sweep("sharpness", record_sharpness, seed_count, steps=STEP_COUNTS).values
    rates = TOTAL_TIME / STEP_COUNTS
    for rate, runs in zip(rates, sharpness, strict=True):
        plot.curve(ax, np.linspace(0, TOTAL_TIME, 41), stats.band(runs, axis=0), f"η = {rate}")
    ax.hlines(2 / rates[1:], 0, TOTAL_TIME, "k", "--", lw=1)
    ax.set(title="the edge of stability, 2/η", xlabel="η · steps", ylabel="top Hessian eigenvalue")
    study.table("edge", rate=rates[:, None], first=sharpness[..., 0], last=sharpness[..., -1])
    late_ratios = rates[1:, None, None] / 2 * sharpness[1:, :, [-10, -1]]
    late_ratio = stats.interquartile_mean(late_ratios, axis=1)
    initial, final = (stats.interquartile_mean(sharpness[0, :, index]) for index in (0, -1))
    study.below("Sharpness at the start", initial, 8)
    study.near("Late sharpness ÷ (2/η), for η = 0.2 and 0.25", late_ratio, 1, 0.03)
    study.above("Control, η = 0.02 for as long: sharpness goes on past 10", final, 11)


def report_implicit_bias(study: Study, ax: Axes, seed_count: int) -> None:
    runs = study.sweep("direction", record_weights, seed_count).values
    margin, max_margin_weights = separability.largest_margin(runs["data"], bias=0)

    def compute_angle(weights: np.ndarray) -> np.ndarray:
        cosine = np.sum(weights * max_margin_weights, axis=-1) / np.linalg.norm(weights, axis=-1)
        return np.degrees(np.arccos(cosine.clip(-1, 1)))

    angles, perceptron_angles = compute_angle(runs["path"]), compute_angle(runs["perceptron"])
    perceptron_band = stats.band(perceptron_angles.repeat(len(RECORDED_STEPS), 1), axis=0)
    plot.curve(ax, RECORDED_STEPS, stats.band(angles, axis=0), "logistic descent", marker="o")
    plot.curve(ax, RECORDED_STEPS, perceptron_band, "the perceptron, at its end")
    ax.set(title="the largest margin", xlabel="steps", ylabel="angle to it, in degrees")
    ax.set(xscale="log", yscale="log")
    ax.set_yticks([1, 3, 10, 30], ["1", "3", "10", "30"])
    growth = margin[:, None] * np.diff(np.linalg.norm(runs["path"], axis=-1)) / np.log(10)
    study.table("margin", steps=RECORDED_STEPS[1:], angle=angles[:, 1:], growth=growth)
    angle_ratio = stats.interquartile_mean(angles[:, 1:] / angles[:, :-1], axis=0)
    study.below("The angle after ten times the steps ÷ before", angle_ratio, 0.95)
    final_growth = stats.interquartile_mean(growth[:, -1])
    study.near("γ Δ‖w‖ / Δ ln t over the last decade", final_growth, 1, 0.15)
    perceptron_ratio = stats.interquartile_mean(perceptron_angles[:, 0] / angles[:, -1])
    study.above("Control: the perceptron's angle ÷ descent's last", perceptron_ratio, 2)


if __name__ == "__main__":
    run(main)
