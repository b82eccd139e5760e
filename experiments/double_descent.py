"""Why does the test error peak where a model can just fit its rows, and then fall again?

The test error of least squares on the first p of 60 inputs has a closed form (Belkin, Hsu and Xu,
2020). A trained hidden layer has the same peak as a function of its width. Weight decay removes it.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxnn
from experiments.harness import Study, run
from jaxnn import Data, Model, Network, losses, plot, stats

ROW_COUNT, INPUT_COUNT, NOISE_STD = 20, 60, 0.2
TRUE_WEIGHTS = np.full(INPUT_COUNT, INPUT_COUNT**-0.5)
WIDTHS = np.array([1, 2, 3, 4, 5, 6, 8, 10, 13, 17, 24, 32])
WEIGHT_DECAYS = [0.0, 0.02]


def sample_linear_data(key: jax.Array) -> Data:
    samples = jax.random.normal(key, (ROW_COUNT, INPUT_COUNT + 1))
    return Data(samples[:, 1:], samples[:, 1:] @ TRUE_WEIGHTS + NOISE_STD * samples[:, 0])


def fit_linear_model(key: jax.Array, p: jax.Array) -> dict[str, jax.Array]:
    """Gradient descent from zero on the first `p` inputs. It is slowest near `p = ROW_COUNT`."""
    x, y, _ = sample_linear_data(key)
    net = Model(lambda key: jnp.zeros((INPUT_COUNT, 1)), lambda weights, x: x @ weights)
    rule = jaxnn.descent(optax.sgd(0.04, momentum=0.9))
    masked_data = Data(jnp.where(jnp.arange(INPUT_COUNT)[None] < p, x, 0), y)
    weights = jaxnn.fit(key, net, rule, masked_data, epochs=1000).params[:, 0]
    return {"test": jnp.sum((weights - TRUE_WEIGHTS) ** 2) + NOISE_STD**2, "weights": weights}


def fit_relu_network(key: jax.Array, width: jax.Array, decay: float) -> dict[str, jax.Array]:
    """Train one hidden layer on 40 rows, whose target is the first of six inputs plus noise."""

    def sample_data(key: jax.Array, row_count: int) -> Data:
        samples = jax.random.normal(key, (row_count, 7))
        return Data(samples[:, 1:], samples[:, 1] + 0.5 * samples[:, 0])

    train_key, test_key, fit_key = jax.random.split(key, 3)
    net = Network((6, int(WIDTHS.max()), 1), jax.nn.relu, active=(width,))
    adam = optax.adam(optax.cosine_decay_schedule(0.03, 2000))
    rule = jaxnn.descent(optax.chain(optax.add_decayed_weights(decay), adam))
    fit = jaxnn.fit(fit_key, net, rule, sample_data(train_key, 40), epochs=2000)
    test_loss = losses.mean(losses.squared, net, fit.params, sample_data(test_key, 500))
    return {"train": fit.loss, "test": test_loss}


def compute_expected_error(p: np.ndarray) -> np.ndarray:
    """The test error of minimum-norm least squares. Infinite where |p − `ROW_COUNT`| ≤ 1."""
    signal_variance = p / INPUT_COUNT
    residual_variance = NOISE_STD**2 + 1 - signal_variance
    with np.errstate(divide="ignore"):
        inflation = 1 + np.minimum(p, ROW_COUNT) / np.maximum(abs(p - ROW_COUNT) - 1, 0)
    return signal_variance * np.maximum(1 - ROW_COUNT / p, 0) + residual_variance * inflation


def main(study: Study, seeds: int = 3000) -> None:
    """
    Args:
        seeds: the number of datasets for each p. The hidden layer uses 1/24 as many.
    """
    # Closer to ROW_COUNT, the errors are too heavy-tailed for the sample mean to converge.
    p = np.array([1, 3, 5, 8, 10, 12, 28, 31, 35, 40, 46, 53, 60])
    linear_fits = study.sweep("linear", fit_linear_model, seeds, at_points={"p": p}).values
    network_fits = study.sweep(
        "hidden", fit_relu_network, seeds // 24, at_points={"width": WIDTHS}, decay=WEIGHT_DECAYS
    ).values
    mean, theory = stats.mean(linear_fits["test"]), compute_expected_error(p)
    train_errors, test_errors = network_fits["train"], network_fits["test"]

    caption = "Left: means, with their intervals. Then medians, in bands that hold half the runs."
    with study.figure("peak", caption, 3, cover=1) as (linear_ax, test_ax, train_ax):
        p_grid = np.arange(1, INPUT_COUNT + 1)
        linear_ax.plot(p_grid, compute_expected_error(p_grid), "k", lw=1, label="exact")
        linear_ax.errorbar(p, mean.value, mean.high - mean.value, fmt="o", ms=4, label="descent")
        linear_ax.axvline(ROW_COUNT, color="0.7", ls=":")
        linear_ax.set(xlabel="inputs used, p", ylabel="test error", ylim=(0, 4))
        linear_ax.set_title(f"least squares on {ROW_COUNT} rows")
        linear_ax.legend()
        for ax, errors, name in (
            (test_ax, test_errors, "test"),
            (train_ax, train_errors, "training"),
        ):
            for runs, decay, marker in zip(errors, WEIGHT_DECAYS, "os", strict=True):
                plot.curve(
                    ax, WIDTHS, stats.band(runs, 0.5), f"decay {decay:g}", marker=marker, ms=4
                )
            ax.set(xscale="log", xlabel="hidden units", ylabel=f"{name} error")
            ax.set(title="a hidden layer on 40 rows", ylim=(0, None))
            ax.set_xticks(2 ** np.arange(6), 2 ** np.arange(6))
            ax.minorticks_off()

    study.table("least_squares", p=p, theory=theory, **mean._asdict())
    ratio = stats.mean(linear_fits["test"] / theory[:, None])
    study.near("Least squares: test error ÷ the exact mean", ratio, 1, 0.06)
    x, y, _ = study.sweep("rows", sample_linear_data, min(seeds, 200)).values

    def compute_min_norm_distance(input_count: int, weights: np.ndarray) -> np.ndarray:
        min_norm_weights = np.einsum("spr,sr->sp", np.linalg.pinv(x[..., :input_count]), y)
        return np.abs(weights[: len(x), :input_count] - min_norm_weights).max(axis=1)

    distances = np.array(list(map(compute_min_norm_distance, p.tolist(), linear_fits["weights"])))
    study.above("Runs within 0.001 of the least norm", stats.share(distances < 1e-3), 0.95)

    def estimate_error_ratio(errors: np.ndarray, width: int, other_width: int) -> stats.Estimate:
        index, other_index = map(WIDTHS.tolist().index, (width, other_width))
        return stats.interquartile_mean(errors[index] / errors[other_index])

    unregularized, regularized = test_errors
    study.above(
        "Hidden layer: test error of 8 units ÷ that of 2",
        estimate_error_ratio(unregularized, 8, 2),
        2,
    )
    study.above("The same ÷ that of 32", estimate_error_ratio(unregularized, 8, 32), 1.4)
    study.below(
        "Training error from 10 units on", stats.interquartile_mean(train_errors[0, 7:]), 0.001
    )
    study.below(
        "Control, with decay: no peak, 8 units ÷ 32", estimate_error_ratio(regularized, 8, 32), 1.1
    )


if __name__ == "__main__":
    run(main)
