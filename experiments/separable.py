"""A perceptron learns which course to recommend, from linearly separable exam marks."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import jaxnn
from experiments import PyTree, Trial
from experiments.harness import Study, run
from jaxnn import Data, Network, Status, datasets, plot, separability, stats

CLASS_NAMES: Sequence[str] = "English course", "maths course"
INPUT_NAMES: Sequence[str] = "maths mark", "English mark"
ENGLISH_MEAN, MATHS_MEAN = np.array(datasets.STUDENT_MEANS)[:, :2]
# The unit normal, and the distance from the origin, of the line midway between the class means.
UNIT_NORMAL = (ENGLISH_MEAN - MATHS_MEAN) / np.linalg.norm(ENGLISH_MEAN - MATHS_MEAN)
DEFAULT_DISTANCE = round(float(UNIT_NORMAL @ (ENGLISH_MEAN + MATHS_MEAN) / 2), 1)
MEAN_MARK = 64.0


def run_trial(
    key: jax.Array,
    epochs: int,
    bias: float,
    distance: float = DEFAULT_DISTANCE,
    record: Literal["params"] | None = None,
    every: int | Literal["step"] = 1,
    **dataset_options: Any,
) -> dict[str, PyTree]:
    """Train a perceptron on data translated so that the boundary is `distance` from the origin."""
    data_key, fit_key = jax.random.split(key)
    x, y, _ = datasets.students(data_key, **dataset_options)
    data = Data(x.at[:, :2].add((distance - DEFAULT_DISTANCE) * jnp.asarray(UNIT_NORMAL)[None]), y)
    net = Network((x.shape[1], 1), output=jaxnn.sign, bias=bias)
    fit = jaxnn.fit(
        fit_key,
        net,
        jaxnn.perceptron(),
        data,
        epochs=epochs,
        shuffle=False,
        record=record,
        every=every,
    )
    metrics = {"solved": fit.status == Status.CONVERGED, "passes": fit.epochs, "error": fit.loss}
    return metrics | ({"data": data, "fit": fit} if record else {})


def main(study: Study, seeds: int = 2000, epochs: int = 100) -> None:
    """How quickly does a perceptron find a line, and what has its bias input c to do with it?

    Args:
        seeds: the number of seeds. Each samples 100 students and the initial weights.
        epochs: the maximum number of epochs.
    """
    trial = partial(run_trial, epochs=epochs)
    biases = [1.0, 3.0, 10.0, 30.0, MEAN_MARK, 200.0]
    distances = [0.0, 12.0, 25.0, DEFAULT_DISTANCE, 100.0]
    result = study.sweep("bias", trial, seeds, bias=biases, distance=distances)
    report_example_run(study, trial, result)
    report_bias_effect(study, result)
    report_gaussian_classes(study, trial, seeds)
    report_three_inputs(study, trial, seeds)
    report_novikoff_bound(study, seeds)


def report_example_run(study: Study, trial: Trial, result: jaxnn.Result) -> None:
    """Replay, step by step, the converged run whose epoch count is closest to 8."""
    cell = {"bias": MEAN_MARK, "distance": DEFAULT_DISTANCE}
    values = result.select(**cell).values
    index = np.argmin(np.where(values["solved"], np.abs(values["passes"] - 8), np.inf))
    example = result.replay(trial, result.seeds[index], record="params", every="step", **cell)
    net, data, (history,) = Network((2, 1), bias=MEAN_MARK), example["data"], example["fit"].history
    row_count = len(data.x)
    step_weights = history[: example["passes"] * row_count + 1, 0]
    margins = step_weights @ (data.y[:, None] * np.asarray(net.augment(data.x))).T
    weights, errors = step_weights[::row_count], np.sum(margins <= 0, axis=1)[::row_count]
    study.table(
        "run", epoch=range(len(errors)), errors=errors, **dict(zip("abc", weights.T, strict=True))
    )
    with study.figure(
        "run", "One run: the final line, and the weights and errors pass by pass.", 3
    ) as axes:
        plot.boundaries(
            axes[0], net, (weights[-1:],), data, classes=CLASS_NAMES, inputs=INPUT_NAMES
        )
        axes[1].plot(weights, marker="o", label=["maths", "English", "bias"])
        axes[1].set(xlabel="pass", ylabel="weight")
        axes[1].legend()
        axes[2].plot(errors, marker="o")
        axes[2].set(xlabel="pass", ylabel="students on the wrong side")
    save_animation(study, net, example["fit"], data)

    solved = result.values["solved"]
    study.near(
        "Converged runs that still make a mistake", np.sum(result.values["error"][solved] > 0), 0
    )
    study.above("The line's slope is positive", -weights[-1, 0] / weights[-1, 1], 0)


def save_animation(study: Study, net: Network, fit: jaxnn.Fit, data: Data) -> None:
    figure = Figure((5, 4.2))
    ax = figure.subplots()
    ax.set(xlim=(-30, 110), ylim=(-30, 110))  # the early boundaries pass near the origin
    (marker,) = ax.plot([], [], "ko", ms=14, mfc="none", zorder=3)

    def mark_misclassified_row(history_index: int) -> None:
        row_indices = [(history_index - 1) % len(data.x)] if history_index else []
        marker.set_data(*data.x[row_indices].T)

    animation = plot.animate(
        ax,
        net,
        fit,
        data,
        frames=150,
        fps=4,
        on_frame=mark_misclassified_row,
        classes=CLASS_NAMES,
        inputs=INPUT_NAMES,
    )
    ax.legend(loc="upper left")
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # compute the layout once, not for each frame
    caption = "The line after each update. The ring marks the student who caused it."
    animation.save(study.register_image("updates.gif", caption), "pillow", dpi=90)


def report_bias_effect(study: Study, result: jaxnn.Result) -> None:
    def select_values(**cell: float) -> dict[str, np.ndarray]:
        return result.select(**cell).values

    def estimate_epochs_saved(distance: float) -> stats.Estimate:
        small_bias, large_bias = (
            select_values(bias=bias, distance=distance)["passes"] for bias in (1.0, MEAN_MARK)
        )
        return stats.paired(small_bias, large_bias).difference

    caption = "A bias input the size of the marks helps just when the line is far from the origin."
    with study.figure("bias", caption, 3) as axes:
        for distance in 0.0, DEFAULT_DISTANCE, 100.0:
            epochs = stats.mean(select_values(distance=distance)["passes"])
            plot.curve(axes[0], result.grid["bias"], epochs, f"distance {distance:g}", marker="o")
        for bias in 1.0, MEAN_MARK:
            epochs = stats.mean(select_values(bias=bias)["passes"])
            values = select_values(bias=bias, distance=DEFAULT_DISTANCE)
            plot.curve(axes[1], result.grid["distance"], epochs, f"c = {bias:g}", marker="o")
            plot.solved_by_epoch(axes[2], values["passes"], values["solved"], f"c = {bias:g}")
        axes[0].set(
            xscale="log", yscale="log", xlabel="bias input c", ylabel="mean passes, up to the cap"
        )
        axes[1].set(
            yscale="log",
            xlabel="the line's distance from the origin",
            ylabel="mean passes, up to the cap",
        )
        axes[0].legend(loc="upper left", bbox_to_anchor=(0, 0.88))
        axes[2].set(xlabel="pass", title=f"distance {DEFAULT_DISTANCE:g}")
    study.above(
        "Passes saved by c = 64 over c = 1, far from the origin",
        estimate_epochs_saved(DEFAULT_DISTANCE),
        5,
    )
    study.below(
        "Passes saved when the line passes through the origin", estimate_epochs_saved(0.0), 1
    )


def report_gaussian_classes(study: Study, trial: Trial, seed_count: int) -> None:
    """Gaussian classes without an enforced margin, which are not always separable."""

    def sample_datasets(key: jax.Array) -> tuple[Data, Data]:
        data_key, _ = jax.random.split(key)  # as in `run_trial`
        return datasets.students(data_key, separable=False), datasets.students(data_key)

    gaussian_trial = partial(trial, separable=False, epochs=100)
    large_seed_count = max(seed_count, 50_000)  # narrows the intervals to the tolerance below
    result = study.sweep("gaussian", gaussian_trial, large_seed_count, bias=[1.0, MEAN_MARK])
    solved = result.values["solved"]
    samples = study.sweep("draws", sample_datasets, min(seed_count, 10_000)).values
    is_separable, is_separable_with_margin = map(separability.separable, samples)
    study.near(
        "Plain Gaussian clouds solved in 100 passes, c = 1", stats.share(solved[0]), 0.87, 0.02
    )
    study.near("The same at c = 64", stats.share(solved[1]), 0.98, 0.02)
    study.below("Plain Gaussian clouds are not always separable", stats.share(is_separable), 0.9999)
    study.near("Draws with a margin that fail certification", np.sum(~is_separable_with_margin), 0)
    false_positives = solved[:, : len(is_separable)] & ~is_separable
    study.near("Inseparable draws reported as solved", np.sum(false_positives), 0)


def report_three_inputs(study: Study, trial: Trial, seed_count: int) -> None:
    trial = partial(trial, scores=3)
    result = study.sweep("three_marks", trial, seed_count, bias=[1.0, MEAN_MARK])
    index = np.argmax(result.values["solved"][1])
    example = result.replay(trial, result.seeds[index], bias=MEAN_MARK, record="params")
    (x, y, _), (a, b, c, d) = example["data"], example["fit"].history[0][-1, 0]
    with study.figure(
        "plane", "With three marks, the line becomes a plane.", subplot_kw={"projection": "3d"}
    ) as ax:
        for label, marker, name in zip((1, -1), "ox", CLASS_NAMES, strict=True):
            ax.plot(*x[y == label].T, marker, mfc="none", label=name)
        maths, history = np.meshgrid(*np.linspace(x.min(axis=0), x.max(axis=0), 2).T[::2])
        english = -(a * maths + c * history + d * MEAN_MARK) / b
        ax.plot_surface(maths, english, history, color="0.5", alpha=0.3)
        ax.set(xlabel="maths mark", ylabel="English mark", zlabel="history mark")
        ax.view_init(18, 15)
        ax.locator_params(nbins=4)
        ax.set_box_aspect(None, zoom=0.9)
        ax.legend()
    study.above(
        "Three marks: share solved at c = 64", stats.share(result.values["solved"][1]), 0.98
    )
    study.above(
        "Three marks: passes saved by c = 64", stats.paired(*result.values["passes"]).difference, 0
    )


def report_novikoff_bound(study: Study, seed_count: int) -> None:
    def fit_from_zeros(key: jax.Array, data: Data, bias: float) -> jaxnn.Fit:
        net = Network((data.x.shape[1], 1), bias=bias, initializer=jaxnn.initializers.zeros)
        return jaxnn.fit(key, net, jaxnn.perceptron(), data, epochs=10**5, shuffle=False)

    def count_mistakes(key: jax.Array) -> dict[str, PyTree]:
        data = datasets.students(key)
        return {"mistakes": fit_from_zeros(key, data, MEAN_MARK).updates, "data": data}

    values = study.sweep("mistakes", count_mistakes, seed_count).values
    mistakes, bound = values["mistakes"], separability.mistake_bound(values["data"], MEAN_MARK)
    basis = Data(np.eye(20), np.resize([1, -1], 20))
    basis_mistakes = int(fit_from_zeros(study.key, basis, 0.0).updates)
    basis_bound = separability.mistake_bound(basis, 0.0)
    study.table("novikoff", mistakes=mistakes, bound=bound)
    with study.figure("novikoff", "Mistakes from zero weights never pass Novikoff's bound.") as ax:
        ax.loglog(bound[:5000], mistakes[:5000], ".", ms=3, alpha=0.4, label="draws of students")
        ax.loglog(basis_bound, basis_mistakes, "s", label="20 orthonormal points")
        ax.axline((10, 10), (100, 100), color="black", lw=1, label="the bound")
        ax.set(xlabel="(R/γ)²", ylabel="mistakes")
        ax.legend()
    study.below("Mistakes ÷ (R/γ)², the largest of all seeds", np.max(mistakes / bound), 1)
    study.near("The bound is tight on 20 orthonormal points", basis_mistakes, basis_bound, 1e-6)


if __name__ == "__main__":
    run(main)
