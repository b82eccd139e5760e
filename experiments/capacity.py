"""The storage capacity of a perceptron for random labels: Cover's and Gardner's results."""

from bisect import bisect_left
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import binom, norm

import jaxnn
from experiments.harness import Study, run
from jaxnn import Data, Network, Status, datasets, plot, separability, stats

LOADS = [1.0, 1.4, 1.6, 1.8, 2.0, 2.2, 2.4, 2.6, 3.0]  # P / N: points per input dimension
# Relative. Covers the sampling error, and the 1/N² terms that the linear extrapolation omits.
GARDNER_TOLERANCE = 0.03


def compute_cover_probability(point_count: np.ndarray, input_count: int | np.ndarray) -> np.ndarray:
    """The probability that P points in N dimensions are separable: 2^(1−P) Σ_{k<N} C(P−1, k)."""
    return binom.cdf(input_count - 1, point_count - 1, 0.5)


def compute_cover_tolerance(probability: np.ndarray) -> np.ndarray:
    """A tolerance that 1,000 seeds can meet, and that rejects the curves for N − 1 and N + 1."""
    return 0.015 + 0.13 * np.sqrt(probability * (1 - probability))


def compute_gardner_capacity(margin: float | np.ndarray) -> np.ndarray:
    """The capacity at margin κ: 1 / [(1 + κ²) Φ(κ) + κ φ(κ)]."""
    return 1 / ((1 + margin**2) * norm.cdf(margin) + margin * norm.pdf(margin))


def main(study: Study, seeds: int = 1000, epochs: int = 1000) -> None:
    """How many randomly labelled points can N inputs separate, with and without a margin?

    Args:
        seeds: the number of seeds. Each samples the points and their labels.
        epochs: the maximum number of epochs for the perceptron.
    """
    report_cover_curve(study, seeds, epochs)
    report_threshold_functions(study)
    report_gardner_capacity(study, min(seeds, 400))


def report_cover_curve(study: Study, seed_count: int, epochs: int) -> None:
    def run_trial(key: jax.Array, load: float, inputs: int) -> dict[str, jax.Array]:
        x, y, _ = datasets.random_labels(key, 3 * inputs, inputs)
        data = Data(x, y, jnp.arange(len(x)) < jnp.round(load * inputs))
        net = Network((inputs, 1), bias=0.0, initializer=jaxnn.initializers.zeros)
        fit = jaxnn.fit(key, net, jaxnn.perceptron(), data, epochs=epochs, shuffle=False)
        return {"solved": fit.status == Status.CONVERGED}

    input_counts = [5, 15, 40]
    result = study.sweep("perceptron", run_trial, seed_count, inputs=input_counts, load=LOADS)
    solved = result.values["solved"]
    point_counts = np.round(np.outer(input_counts, LOADS))
    is_separable = np.array(
        [
            counts[:, None] <= measure_capacity(study, seed_count, input_count, 0.0)
            for input_count, counts in zip(input_counts, point_counts, strict=True)
        ]
    )
    theory = compute_cover_probability(point_counts, np.array(input_counts)[:, None])
    proportion = stats.share(is_separable)
    study.table(
        "cover",
        inputs=np.array(input_counts)[:, None],
        points=point_counts,
        theory=theory,
        exact=proportion.value,
        perceptron=solved.mean(-1),
    )

    caption = "Cover's curve. A perceptron with a cap on its passes undercounts near P = 2N."
    with study.figure("cover", caption, 3, sharey=True) as axes:
        for index, (ax, input_count) in enumerate(zip(axes, input_counts, strict=True)):
            counts = np.arange(input_count, 3 * input_count + 1)
            curve = compute_cover_probability(counts, input_count)
            ax.plot(counts / input_count, curve, color="black", lw=1, label="Cover")
            ax.plot(LOADS, proportion.value[index], "o", label="exact verdict")
            ax.plot(LOADS, solved[index].mean(axis=-1), "x", label=f"perceptron, {epochs} passes")
            ax.set(title=f"N = {input_count}", xlabel="P / N", ylabel="share separable")
            ax.label_outer()
        axes[0].legend()
    for index, input_count in enumerate(input_counts):
        text = f"Cover's share of separable labellings, N = {input_count}"
        tolerance = compute_cover_tolerance(theory[index])
        study.near(text, proportion.at(index), theory[index], tolerance)
    study.near(
        "Inseparable draws that the perceptron reports solved", np.sum(solved & ~is_separable), 0
    )
    study.above("The perceptron's share at P = N", stats.share(solved[:, 0]), 0.95)
    false_negatives = (is_separable & ~solved)[-1, LOADS.index(2.0)]
    study.above(
        "Share that the cap makes it miss at P = 2N = 80", stats.share(false_negatives), 0.001
    )


def measure_capacity(study: Study, seed_count: int, input_count: int, margin: float) -> np.ndarray:
    """For each seed, the length of the longest prefix of rows whose margin exceeds `margin`."""
    row_count = 3 * input_count if margin == 0 else 2 * input_count
    sample_data = partial(datasets.random_labels, rows=row_count, inputs=input_count)
    samples = study.sweep("draws", sample_data, seed_count).values

    def count_separable_rows(data: Data) -> int:
        def violates_margin(length: int) -> bool:
            return separability.largest_margin(data.take(slice(length)), bias=0).margin <= margin

        return bisect_left(range(1, row_count + 1), True, key=violates_margin)

    return np.array([count_separable_rows(samples.take(index)) for index in range(seed_count)])


def report_threshold_functions(study: Study) -> None:
    """Count the linearly separable Boolean functions of 1 to 4 inputs."""
    for bit_count, expected in enumerate((4, 14, 104, 1882), 1):
        x = np.asarray(datasets.corners(bit_count))
        # A function is separable if and only if its negation is, so fix the first label at +1.
        y = np.array([(1, *rest) for rest in product((-1, 1), repeat=len(x) - 1)])
        is_separable = separability.separable(Data(np.broadcast_to(x, (len(y), *x.shape)), y))
        study.near(f"Threshold functions of {bit_count} input(s)", 2 * is_separable.sum(), expected)


def report_gardner_capacity(study: Study, seed_count: int) -> None:
    input_counts, margins = np.array([16, 32, 64, 128]), np.array([0.25, 0.5, 0.75, 1.0])
    loads = np.array(
        [
            [measure_capacity(study, seed_count, int(count), margin) / count for margin in margins]
            for count in input_counts
        ]
    )
    # Extrapolate each seed linearly in 1/N to 1/N = 0.
    _, intercepts = np.polyfit(
        1 / input_counts, loads.reshape(len(input_counts), -1), 1, w=np.sqrt(input_counts)
    )
    capacity, limit = stats.mean(loads), stats.mean(intercepts.reshape(len(margins), -1))
    study.table(
        "gardner",
        inputs=input_counts[:, None],
        margin=margins,
        capacity=capacity.value,
        limit=limit.value,
        theory=compute_gardner_capacity(margins),
    )

    with study.figure(
        "gardner",
        "Capacity against margin, and its trend with size. Stars are Gardner's values.",
        2,
    ) as axes:
        grid = np.linspace(0, 1.1, 100)
        axes[0].plot(grid, compute_gardner_capacity(grid), color="black", lw=1, label="Gardner")
        for input_count, values in zip(input_counts, capacity.value, strict=True):
            axes[0].plot(margins, values, "o", ms=4, label=f"N = {input_count}")
        axes[0].set(xlabel="margin κ", ylabel="capacity P / N")
        axes[0].legend()
        for index, margin in enumerate(margins):
            by_size = capacity.at(slice(None), index)
            plot.curve(axes[1], 1 / input_counts, by_size, f"κ = {margin:g}", marker="o")
        axes[1].plot(0 * margins, compute_gardner_capacity(margins), "k*")
        axes[1].set(xlabel="1 / N", ylabel="capacity P / N", ylim=(0.3, 2))
    for index, margin in enumerate(margins):
        theory = compute_gardner_capacity(margin)
        text = f"Gardner's capacity at κ = {margin:g}, as N → ∞"
        study.near(text, limit.at(index), theory, GARDNER_TOLERANCE * theory)


if __name__ == "__main__":
    run(main)
