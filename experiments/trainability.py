"""Is the border between learning rates that train and rates that diverge a fractal?

The initial weights and a random dataset are fixed, and each of two layers has its own learning
rate (Sohl-Dickstein, 2024). Each zoom selects the subwindow with the most boundary cells. The
control is the same network linearized in its weights, whose stability boundary has a closed form.
Without zoom, both boundaries are nearly smooth.
"""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.axes import Axes
from scipy.stats import rankdata

import jaxnn
from experiments import Trial
from experiments.harness import Study, run
from experiments.harness.box_counting import estimate_dimension, zoom_windows
from jaxnn import Data, Model, metrics, plot, stats

WIDTH, STEP_COUNT, ZOOM_FACTOR, GRID_SIZE = 6, 200, 8, 49
ROW_COUNT = WIDTH * WIDTH + WIDTH  # equal to the number of weights
# A window holds the range of log₁₀(learning rate) for each of the two layers.
FULL_WINDOW = np.array([[-1.0, 6.0], [-1.0, 3.0]])
DETAIL_WINDOW = np.array([[0.5, 2.1], [1.15, 1.6]])  # spans smooth and fragmented boundaries

type Params = dict[str, jax.Array]


def apply_network(params: Params, x: jax.Array) -> jax.Array:
    return jnp.tanh((2 / WIDTH) ** 0.5 * x @ params["first"]) @ params["second"] / WIDTH


def apply_linearized_network(initial_params: Params, params: Params, x: jax.Array) -> jax.Array:
    tangents = optax.tree.sub(params, initial_params)
    return jnp.add(*jax.jvp(partial(apply_network, x=x), [initial_params], [tangents]))


def sample_problem(key: jax.Array, problem_index: jax.Array) -> tuple[Params, Data]:
    """Gaussian initial weights, inputs and targets."""
    key = jax.random.fold_in(key, problem_index)
    samples = jax.random.normal(key, (WIDTH + ROW_COUNT, WIDTH + 1))
    params = {"first": samples[:WIDTH, :WIDTH], "second": samples[:WIDTH, WIDTH:]}
    return params, Data(samples[WIDTH:, :WIDTH], samples[WIDTH:, WIDTH])


def run_trial(
    key: jax.Array, start: jax.Array, first: jax.Array, second: jax.Array, linear: bool = False
) -> jax.Array:
    """A divergence score, which is negative if the final loss is below the initial loss.

    `start` is the problem index. `first` and `second` are log₁₀ of the layers' learning rates.
    """
    params, data = sample_problem(key, start)
    apply = partial(apply_linearized_network, params) if linear else apply_network
    net = Model(lambda key: params, apply)
    optimizers = {"first": optax.sgd(10**first), "second": optax.sgd(10**second)}
    rule = jaxnn.descent(optax.partition(optimizers, {name: name for name in optimizers}))
    loss = jaxnn.fit(key, net, rule, data, epochs=STEP_COUNT, record="loss", every=5).history
    growth = jnp.fmin(loss[1:] / loss[0], 1e300)
    return jnp.where(growth[-1] < 1, -1 / growth.mean(), 1 / (1 / growth).mean())


def compute_scaled_sharpness(
    key: jax.Array, start: jax.Array, first: jax.Array, second: jax.Array
) -> jax.Array:
    """The largest eigenvalue of ηH, for the linearized model's Hessian H = 2JᵀJ / `ROW_COUNT`.

    Scaling each layer's displacement by √η gives a model whose tangent kernel is JηJᵀ, which has
    the eigenvalues of ηJᵀJ.
    """
    params, data = sample_problem(key, start)
    scales = {"first": 10 ** (first / 2), "second": 10 ** (second / 2)}

    def apply_displaced(displacement: Params, x: jax.Array) -> jax.Array:
        return apply_network(
            jax.tree.map(lambda w, s, d: w + s * d, params, scales, displacement), x
        )

    net = Model(lambda key: optax.tree.zeros_like(params), apply_displaced)
    kernel = metrics.compute_ntk(net, net.init(key), data.x)
    return jnp.linalg.eigvalsh(2 * kernel / ROW_COUNT)[-1]


def build_grid_points(windows: np.ndarray, grid_size: int) -> dict[str, np.ndarray]:
    """The `points` of a regular grid on each problem's window, in (start, second, first) order."""
    first, second = np.linspace(windows[..., 0], windows[..., 1], grid_size).T
    start = np.arange(len(windows))[:, None, None]
    columns = map(np.ravel, np.broadcast_arrays(start, first[:, None], second[..., None]))
    return dict(zip(("start", "first", "second"), columns, strict=True))


def main(study: Study, seeds: int = 12, zooms: int = 3, pixels: int = 540) -> None:
    """
    Args:
        seeds: the number of problems. Each has its own initial weights, dataset and zoom windows.
        zooms: the number of successive zooms, each by a factor of 8.
        pixels: the side length of the large image.
    """

    def sweep_windows(
        name: str, trial: Trial, windows: np.ndarray, grid_size: int = GRID_SIZE
    ) -> np.ndarray:
        with jax.enable_x64():
            result = study.sweep(name, trial, 1, at_points=build_grid_points(windows, grid_size))
        return result.values.reshape(-1, grid_size, grid_size)

    def sweep_zoom_levels(name: str, linear: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the windows and the divergence scores of each zoom level."""
        windows = np.array([FULL_WINDOW] * seeds)
        for level in range(zooms + 1):
            scores = sweep_windows(f"{name}_{level}", partial(run_trial, linear=linear), windows)
            yield windows, scores
            windows = zoom_windows(windows, scores, ZOOM_FACTOR)

    levels = {name: list(sweep_zoom_levels(name, name == "linear")) for name in ("tanh", "linear")}
    dimensions = {
        name: np.array([estimate_dimension(scores) for _, scores in levels[name]])
        for name in levels
    }
    magnifications = ZOOM_FACTOR ** np.arange(zooms + 1)
    caption = "The first start. Green and blue train, and red diverges: the paler, the faster."
    with study.figure("fractal", caption, height=7.5) as ax:
        (detail_scores,) = sweep_windows("picture", run_trial, DETAIL_WINDOW[None], pixels)
        plot_scores(ax, DETAIL_WINDOW, detail_scores)
    caption = "The first start, zoomed eightfold at each step. Below, the control."
    with study.figure("zooms", caption, zooms + 1, 2) as axes:
        for row, (name, dimension) in zip(axes, dimensions.items(), strict=True):
            for level, (ax, (windows, scores)) in enumerate(zip(row, levels[name], strict=True)):
                plot_scores(ax, windows[0], scores[0])
                ax.set(
                    title=f"{name}, ×{ZOOM_FACTOR**level}: dimension {dimension[level, 0]:.2f}",
                    xticks=[],
                    yticks=[],
                    xlabel="",
                    ylabel="",
                )
    with study.figure("dimension", "Each start's box-counting dimension, and their mean.") as ax:
        for (name, dimension), color in zip(dimensions.items(), plot.COLOURS, strict=False):
            ax.plot(magnifications, dimension, ".", color=color)
            plot.curve(ax, magnifications, stats.mean(dimension), name, color=color)
        ax.set(xscale="log", xlabel="zoom", ylabel="dimension of the border")

    study.table("dimension", zoom=magnifications[:, None], start=range(seeds), **dimensions)
    tanh_dimension, linear_dimension = (stats.mean(values[1:]) for values in dimensions.values())
    study.above("The border's dimension, at every zoom from ×8 on", tanh_dimension, 1.25)
    study.near("Control, a linear model: a smooth border", linear_dimension, 1, 0.1)
    windows, scores = levels["linear"][0]
    is_stable = sweep_windows("exact", compute_scaled_sharpness, windows) < 2
    agreement = np.mean((scores < 0) == is_stable, axis=(1, 2))
    study.above("It trains where λ(ηH) < 2: share of the rates", stats.mean(agreement), 0.99)


def plot_scores(ax: Axes, window: np.ndarray, scores: np.ndarray) -> None:
    """Color the negative and the non-negative `scores` by rank, to use the whole colormap."""
    signed_ranks = np.zeros(scores.shape)
    for sign, mask in (-1, scores < 0), (1, scores >= 0):
        signed_ranks[mask] = sign * (1 - rankdata(np.abs(scores[mask])) / (1 + mask.sum()))
    left, right, bottom, top = window.ravel()
    ax.imshow(
        -signed_ranks,
        "Spectral",
        vmin=-1,
        vmax=1,
        origin="lower",
        extent=(left, right, bottom, top),
        aspect="auto",
        interpolation="nearest",
    )
    ax.set(xlabel="log₁₀ of the first layer's rate", ylabel="log₁₀ of the second's")


if __name__ == "__main__":
    run(main)
