"""Function approximation: from linear regression on three points to any continuous function."""

from collections.abc import Callable, Mapping
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

import jaxnn
from experiments import PyTree, Trial
from experiments.harness import Study, run
from jaxnn import Data, Network, Rule, Status, datasets, losses, plot, stats
from jaxnn.initializers import spread

TARGETS = {
    "sin 2πx": lambda x: jnp.sin(2 * jnp.pi * x),
    "Runge": lambda x: 1 / (1 + 25 * x**2),
    "|x|": jnp.abs,
    "step": lambda x: jnp.where(x > 0.1, 1.0, 0.0),
}
ACTIVATIONS = {"tanh": jnp.tanh, "sigmoid": jax.nn.sigmoid, "ReLU": jax.nn.relu}
LEVENBERG_MARQUARDT = jaxnn.levenberg_marquardt()
METHODS = {  # (rule, epochs)
    "Levenberg–Marquardt": (LEVENBERG_MARQUARDT, 100),
    "L-BFGS": (jaxnn.descent(optax.lbfgs()), 300),
    "Adam": (jaxnn.descent(optax.adam(optax.cosine_decay_schedule(0.05, 1500))), 1500),
}


def evaluate_surface(x: ArrayLike, y: ArrayLike) -> jax.Array:
    return jnp.sin(jnp.pi * x) * jnp.cos(jnp.pi * y / 2)


def fit_function(
    key: jax.Array,
    net: Network,
    function: Callable[..., jax.Array],
    rule: Rule = LEVENBERG_MARQUARDT,
    epochs: int = 100,
) -> dict[str, jax.Array]:
    """Fit `function` on a regular grid over [−1, 1], and measure the RMSE on random test points."""
    input_count = net.sizes[0]
    train_data = datasets.sampled(key, function, 144, inputs=input_count, even=True)
    test_data = datasets.sampled(jax.random.fold_in(key, 1), function, 1000, inputs=input_count)
    fit = jaxnn.fit(key, net, rule, train_data, epochs=epochs)
    return {
        "rmse": jnp.sqrt(losses.mean(losses.squared, net, fit.params, test_data)),
        "train_rmse": jnp.sqrt(fit.loss),
    }


def fit_curve(
    key: jax.Array,
    target: jax.Array,
    width: jax.Array,
    max_width: int,
    hidden: Callable[[jax.Array], jax.Array] = jnp.tanh,
    method: tuple[Rule, int] = (LEVENBERG_MARQUARDT, 100),
) -> dict[str, jax.Array]:
    """`target` indexes `TARGETS`. It is a float, which `sweep` traces, so one program fits all."""

    def evaluate_target(x: jax.Array) -> jax.Array:
        return jnp.stack([function(x) for function in TARGETS.values()])[jnp.int32(target)]

    net = Network((1, max_width, 1), hidden, initializer=spread(), active=(width,))
    return fit_function(key, net, evaluate_target, *method)


def main(study: Study, seeds: int = 32, widths: tuple[int, ...] = (3, 8, 20)) -> None:
    """How well does one hidden layer fit a function, by its width, activation and optimiser?

    Args:
        seeds: the number of seeds. Each samples the initial weights.
        widths: the widths of the hidden layer, in increasing order.
    """
    with jax.enable_x64():
        report_linear_regression(study, seeds)
        report_error_by_width(study, seeds, list(widths))
        report_polynomial_controls(study, seeds)
    report_decision_regions(study, seeds)


def report_linear_regression(study: Study, seed_count: int) -> None:
    data = Data(np.array([[2.2], [3.1], [3.9]]), np.array([5.0, 7.0, 9.0]))

    def fit_line(key: jax.Array, step: float) -> dict[str, jax.Array]:
        """`step` is the learning rate."""
        fit = jaxnn.fit(key, Network((1, 1)), jaxnn.descent(optax.sgd(step)), data, epochs=50_000)
        (slope, intercept), diverged = fit.params[0][0], fit.status == Status.DIVERGED
        return {"slope": slope, "intercept": intercept, "error": 3 * fit.loss, "diverged": diverged}

    result = study.sweep("three_points", fit_line, seed_count, step=[0.01, 0.05, 0.092, 0.093, 0.1])
    stable = jax.tree.map(lambda leaf: leaf[:3], result.values)
    slope, intercept, x = stable["slope"][0, 0], stable["intercept"][0, 0], np.array([2.0, 4.1])
    with study.figure(
        "three_points", "The smallest case: one neuron finds the least-squares line."
    ) as ax:
        ax.plot(x, slope * x + intercept, label=f"network: {slope:.3f} x {intercept:+.3f}")
        ax.plot(x, 2 * x + 1, "--", label="by eye: 2 x + 1")
        ax.plot(data.x, data.y, "ko", label="data")
        ax.set(xlabel="X", ylabel="Y")
        ax.legend()
    study.near("Three points: the slope is 510/217", stable["slope"], 510 / 217, 1e-9)
    study.near("The intercept is −45/217", stable["intercept"], -45 / 217, 1e-9)
    study.near("The squared error is 2/217, against 0.24 by eye", stable["error"], 2 / 217, 1e-9)
    study.near(
        "Share that diverges with a step above 0.0922", result.values["diverged"][3:].mean(), 1
    )


def report_error_by_width(study: Study, seed_count: int, widths: list[int]) -> None:
    def measure_errors(name: str, trial: Trial, **grid: Mapping[str, object]) -> np.ndarray:
        points = {"width": np.array(widths)}
        return study.sweep(name, trial, seed_count, points, **grid).values["rmse"]

    def fit_surface(key: jax.Array, width: jax.Array) -> dict[str, jax.Array]:
        net = Network((2, max(widths), 1), initializer=spread(), active=(width,))
        return fit_function(key, net, evaluate_surface)

    curve_trial = partial(fit_curve, max_width=max(widths))
    targets = {name: float(index) for index, name in enumerate(TARGETS)}
    gradient_methods = dict(list(METHODS.items())[1:])
    # Both have the axes (activation or method, target, width, seed).
    by_activation = measure_errors("activations", curve_trial, hidden=ACTIVATIONS, target=targets)
    by_method = measure_errors("optimisers", curve_trial, method=gradient_methods, target=targets)
    by_method = np.concatenate([by_activation[:1], by_method])
    surface_errors = measure_errors("surface", fit_surface)
    plot_error_by_width(study, widths, by_activation, by_method)
    plot_example_fits(study, widths, surface_errors)

    width_ratios = by_activation[:, :3, -1] / by_activation[:, :3, 0]
    study.below(
        "Widest ÷ narrowest error, continuous targets, tanh and sigmoid",
        stats.interquartile_mean(width_ratios[:2]),
        0.5,
    )
    study.below(
        "The same for ReLU on the smooth targets",
        stats.interquartile_mean(width_ratios[2, :2]),
        0.5,
    )
    study.below(
        "The same on the 2-D surface",
        stats.interquartile_mean(surface_errors[-1] / surface_errors[0]),
        0.05,
    )
    study.below(
        "RMSE of the widest tanh net on the smooth targets",
        stats.interquartile_mean(by_activation[0, :2, -1]),
        1e-4,
    )
    study.below("ReLU draws the kink of |x| exactly", np.median(by_activation[2, 2, -1]), 1e-8)
    study.above(
        "The step, being discontinuous, resists them all",
        stats.interquartile_mean(by_activation[:, 3, -1]),
        1e-3,
    )
    study.below(
        "Levenberg–Marquardt's error ÷ the others', smooth targets",
        stats.interquartile_mean(by_method[0, :2, -1] / by_method[1:, :2, -1]),
        0.1,
    )


def plot_error_by_width(
    study: Study, widths: list[int], by_activation: np.ndarray, by_method: np.ndarray
) -> None:
    caption = (
        "Test error against width (median, with 80% of runs). Above: activations, by "
        "Levenberg–Marquardt; ReLU draws |x| exactly. Below: optimisers, with tanh."
    )
    with study.figure("width", caption, 4, 2, sharex=True, sharey=True) as axes:
        for row, names, errors in zip(
            axes, (list(ACTIVATIONS), list(METHODS)), (by_activation, by_method), strict=True
        ):
            for column, (ax, target) in enumerate(zip(row, TARGETS, strict=True)):
                for name, error, marker in zip(names, errors[:, column], "os^", strict=True):
                    label = name if column == 3 else None
                    plot.curve(ax, widths, stats.band(error), label, marker=marker)
                ax.set(
                    title=target,
                    yscale="log",
                    xlabel="hidden units",
                    ylabel="test RMSE",
                    xticks=widths,
                )
                ax.set_ylim(1e-9, 2)
                ax.label_outer()


def plot_example_fits(study: Study, widths: list[int], surface_errors: np.ndarray) -> None:
    net, x = Network((1, widths[-1], 1), initializer=spread()), np.linspace(-1, 1, 400)
    with study.figure(
        "fits", f"One fit of each target by {widths[-1]} tanh units.", 4, height=4.6, cover=1
    ) as axes:
        for ax, (name, function) in zip(axes, TARGETS.items(), strict=True):
            data = datasets.sampled(study.key, function, 144, even=True)
            fit = jaxnn.fit(study.key, net, LEVENBERG_MARQUARDT, data, epochs=100)
            plot.fit_with_residual(ax, x, function(x), net(fit.params, x[:, None]))
            ax.set_title(name)
    with study.figure(
        "surface", "A surface of two inputs, and the error on it against width.", 2
    ) as axes:
        contours = axes[0].contourf(x, x, evaluate_surface(*np.meshgrid(x, x)), 12, cmap="cividis")
        axes[0].figure.colorbar(contours, label="sin πx · cos πy/2")
        axes[0].set(xlabel="x", ylabel="y")
        plot.curve(axes[1], widths, stats.band(surface_errors), marker="o")
        axes[1].set(yscale="log", xlabel="hidden units", ylabel="test RMSE", xticks=widths)


def report_polynomial_controls(study: Study, seed_count: int) -> None:
    """With polynomial activations, a network cannot beat the least-squares polynomial."""
    nets = {
        "identity 1-4-4-4-1": Network((1, 4, 4, 4, 1), jaxnn.identity),
        "cubes 1-8-1": Network((1, 8, 1), lambda x: x**3),
    }
    function = TARGETS["sin 2πx"]
    result = study.sweep("controls", partial(fit_function, function=function), seed_count, net=nets)
    x = np.linspace(-1, 1, 144)
    for name, degree, errors in zip(nets, (1, 3), result.values["train_rmse"], strict=True):
        residuals = np.polyval(np.polyfit(x, function(x), degree), x) - function(x)
        study.near(
            f"Control, {name}: at best a polynomial of degree {degree}",
            errors.min(),
            np.sqrt(np.mean(residuals**2)),
            1e-9,
        )


def report_decision_regions(study: Study, seed_count: int) -> None:
    def sample_data(key: jax.Array) -> Data:
        """Three classes: a central disc, and the right and left halves of the rest."""
        x = jax.random.uniform(key, (600, 2), minval=-1, maxval=1)
        return Data(x, jnp.where(jnp.linalg.norm(x, axis=1) < 0.6, 0, jnp.where(x[:, 0] > 0, 1, 2)))

    nets = {"2-3": Network((2, 3)), "2-3-3-3": Network((2, 3, 3, 3))}
    rule = jaxnn.descent(optax.adam(0.03), losses.softmax)

    def fit_classifier(key: jax.Array, net: Network) -> dict[str, PyTree]:
        params = jaxnn.fit(key, net, rule, sample_data(key), epochs=1500).params
        test_data = sample_data(jax.random.fold_in(key, 1))
        return {"error": losses.mean(losses.error, net, params, test_data), "params": params}

    results = [
        study.sweep(f"regions_{name}", partial(fit_classifier, net=net), seed_count)
        for name, net in nets.items()
    ]
    caption = "From (x, y) to scores (p, q, r): one layer cuts straight, stacked layers curve."
    with study.figure("regions", caption, 3) as axes:
        for ax, (name, net), result in zip(axes, nets.items(), results, strict=False):
            median_index = np.argsort(result.values["error"])[seed_count // 2]
            params = tuple(matrix[median_index] for matrix in result.values["params"])
            data = sample_data(jax.random.key(result.seeds[median_index])).take(slice(200))
            plot.regions(ax, net, params, data, inputs="xy", classes="pqr")
            ax.set_title(f"{name}: {result.values['error'][median_index]:.0%} wrong")
        plot.weights(axes[2], params, "xy")
    linear_error, deep_error = (
        stats.interquartile_mean(result.values["error"]) for result in results
    )
    study.above("Test error of one layer on a curved region", linear_error, 0.15)
    study.below("Test error of the 2-3-3-3 network", deep_error, 0.1)


if __name__ == "__main__":
    run(main)
