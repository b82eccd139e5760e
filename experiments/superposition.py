"""When does a network keep more features than it has dimensions, and how does it arrange them?

An autoencoder projects five sparse features to two dimensions, and reconstructs them as
ReLU(WᵀWx + b) (Elhage and others, 2022). Each feature is uniform on [0, 1] with probability d, the
density, and 0 otherwise.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.axes import Axes

import jaxnn
from experiments.harness import Study, run
from jaxnn import Data, Model, losses, plot, stats

FEATURE_COUNT, STEP_COUNT = 5, 1500
DENSITIES = [1.0, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.03]
NEGATIVE_SLOPES = {"ReLU": 0.0, "linear": 1.0}

type Params = dict[str, jax.Array]


def run_trial(
    key: jax.Array, density: float, leak: float = 0.0, fading: float = 1.0
) -> dict[str, jax.Array]:
    """Feature i has importance `fading`^i. `leak` is the negative slope of the leaky ReLU."""

    def sample_features(key: jax.Array, row_count: int = 256) -> Data:
        x = jax.random.uniform(key, (row_count, FEATURE_COUNT)) / density
        return Data(jnp.where(x < 1, x, 0))

    def init_params(key: jax.Array) -> Params:
        return {
            "w": jax.random.normal(key, (2, FEATURE_COUNT)) / FEATURE_COUNT,
            "b": jnp.zeros((1, FEATURE_COUNT)),
        }

    def reconstruct_features(params: Params, x: jax.Array) -> jax.Array:
        return jax.nn.leaky_relu(x @ params["w"].T @ params["w"] + params["b"], leak)

    @losses.objective
    def compute_loss(net: Model, params: Params, batch: Data) -> jax.Array:
        return (net(params, batch.x) - batch.x) ** 2 @ fading ** jnp.arange(FEATURE_COUNT)

    net = Model(init_params, reconstruct_features)
    rule = jaxnn.descent(optax.adam(optax.cosine_decay_schedule(0.03, STEP_COUNT)), compute_loss)
    params = jaxnn.fit(key, net, rule, sample_features, epochs=STEP_COUNT).params
    loss = losses.mean(compute_loss, net, params, sample_features(jax.random.fold_in(key, 1), 4096))
    squared_norms = jnp.sum(params["w"] ** 2, axis=0)
    return {
        "w": params["w"],
        "norm": squared_norms.sum(),
        "kept": jnp.sum(squared_norms > 0.5),
        "lost": loss / (density / 3 - density**2 / 4),  # relative to the variance of one feature
    }


def compute_pentagon_deviation(weights: np.ndarray) -> np.ndarray:
    """The maximum deviation from 72°, in degrees, of the angles between adjacent columns."""
    angles = np.sort(np.degrees(np.arctan2(weights[..., 1, :], weights[..., 0, :])))
    return np.abs(np.diff(angles, append=angles[..., :1] + 360) - 72).max(axis=-1)


def main(study: Study, seeds: int = 128) -> None:
    """
    Args:
        seeds: the number of seeds. Each samples the initial weights and the batches. Each cell of
            the phase diagram uses 1/8 as many.
    """
    result = study.sweep(
        "runs", run_trial, seeds, fading=[1.0], leak=NEGATIVE_SLOPES, density=DENSITIES
    )
    relu, linear = (result.select(fading=1.0, leak=name).values for name in NEGATIVE_SLOPES)
    importance_ratios, densities = np.linspace(0.3, 1, 11), np.geomspace(0.02, 1, 14)
    phases = study.sweep(
        "phases", run_trial, seeds // 8, fading=importance_ratios, leak=[0.0], density=densities
    )
    feature_counts = phases.values["kept"][:, 0]

    caption = "The columns of W in the run of median loss. Grey: all other runs, turned to match."
    with study.figure("shapes", caption, 4, sharex=True, sharey=True, cover=1) as axes:
        for ax, density in zip(axes, (0.03, 0.1, 0.3, 1.0), strict=True):
            plot_feature_vectors(ax, result.select(fading=1.0, leak="ReLU", density=density).values)
            ax.set_title(f"density {density:g}")

    caption = "Sparser features are kept in greater number. Bands hold 80% of the runs."
    with study.figure("phases", caption, 3) as (phase_ax, norm_ax, loss_ax):
        axis_values: dict[str, Any] = {
            "importance ÷ the previous feature's": importance_ratios,
            "density": densities,
        }
        mean_counts = feature_counts.mean(axis=-1)
        plot.heat_map(phase_ax, mean_counts, axis_values, "features kept, mean", vmin=2, vmax=5)
        for ax, name in (norm_ax, "norm"), (loss_ax, "lost"):
            for runs, label, marker in zip((relu, linear), NEGATIVE_SLOPES, "os", strict=True):
                plot.curve(ax, DENSITIES, stats.band(runs[name]), label, marker=marker, ms=4)
        norm_ax.set(xscale="log", xlabel="density", ylabel="‖W‖²")
        loss_ax.set(xscale="log", xlabel="density", ylabel="loss ÷ one feature's variance")

    study.near("Dense features: ‖W‖² is the two dimensions", stats.mean(relu["norm"][0]), 2, 0.03)
    study.near("Three features' variance is lost", stats.mean(relu["lost"][0]), 3, 0.03)
    has_four_features = relu["kept"][DENSITIES.index(0.3)] == 4
    study.above("Density 0.3: runs that keep four", stats.share(has_four_features), 0.6)
    is_pentagon = compute_pentagon_deviation(relu["w"][DENSITIES.index(0.1) :]) < 5
    study.above(
        "Density 0.1 and less: runs that form a pentagon, within 5°", stats.share(is_pentagon), 0.75
    )
    gain = stats.paired(feature_counts[:, 0], feature_counts[:, -1]).difference
    study.above("Further features kept at density 0.02, however importance fades", gain, 1)
    study.near("Control, no ReLU: ‖W‖² at every density", stats.mean(linear["norm"]), 2, 0.03)
    study.near("It always loses three features' variance", stats.mean(linear["lost"]), 3, 0.1)


def plot_feature_vectors(ax: Axes, runs: dict[str, np.ndarray]) -> None:
    """Plot the columns of W, with each run rotated so that its longest column points up."""
    vectors = runs["w"][:, 0] + 1j * runs["w"][:, 1]
    longest = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=1)[:, None], axis=1)
    vectors /= np.sign(longest) / 1j
    ax.plot(vectors.real, vectors.imag, ".", color="0.7", ms=3)
    for vector in vectors[np.argsort(runs["lost"])[len(vectors) // 2]]:
        ax.plot([0, vector.real], [0, vector.imag], "o-", markevery=[1], lw=2)
    ax.set(aspect="equal", xlim=(-1.3, 1.3), ylim=(-1.3, 1.3), xticks=[-1, 0, 1], yticks=[-1, 0, 1])


if __name__ == "__main__":
    run(main)
