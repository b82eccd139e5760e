"""How early in training is it settled which basin of the loss a network will end in?

A parent network trains on two spirals for some epochs, and then branches into copies that differ
only in the order of their minibatches. The barrier is the largest rise of the loss along the
straight line between two trained copies (Frankle and others, 2020). Every copy trains equally long
after the branch, so a late branch does not simply leave less time to drift apart.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib import colormaps
from matplotlib.axes import Axes

import jaxnn
from experiments import PyTree
from experiments.harness import Study, run
from jaxnn import Fit, Network, datasets, losses, plot, reducers, stats

BRANCH_EPOCHS = np.array([0, 1, 2, 4, 8, 16, 32, 64, 128])
EPOCHS_AFTER_BRANCH, ROW_COUNT = 200, 128
FRACTIONS = np.linspace(0, 1, 21)  # of the way from one copy to the other
PAIR_LABELS = {"siblings": "same parent", "control": "control: different parents"}
NET = Network((2, 16, 16, 1), jax.nn.relu)


def train(key: jax.Array, stream: jax.Array, epochs: Any, resume: Fit | None) -> Fit:
    """The seed determines the data. `stream` selects the initialization and the shuffling."""
    rule = jaxnn.descent(optax.adam(0.02), losses.logistic, batch_size=16)
    fit_key, data = jax.random.fold_in(key, stream.astype(int)), datasets.spirals(key, ROW_COUNT)
    return jaxnn.fit(fit_key, NET, rule, data, epochs=epochs, resume=resume)


def train_parent(key: jax.Array, parent: jax.Array, epoch: jax.Array) -> Fit:
    return train(key, 10 + parent, epoch, None)


def train_copy(key: jax.Array, copy: jax.Array, epoch: jax.Array, parents: Fit) -> PyTree:
    """Copies 0 and 1 continue the first parent, and copy 2 continues the second."""
    parent = jax.tree.map(lambda leaf: jnp.where(copy < 2, leaf[0], leaf[1]), parents)
    return train(key, 20 + copy, EPOCHS_AFTER_BRANCH, parent).params


def compute_path_losses(key: jax.Array, epoch: jax.Array, copies: PyTree) -> dict[str, jax.Array]:
    """The training loss along the line from copy 0 to its sibling, and to the unrelated copy."""
    data = datasets.spirals(key, ROW_COUNT)

    def compute_loss(other: int, fraction: jax.Array) -> jax.Array:
        params = jax.tree.map(lambda w: (1 - fraction) * w[0] + fraction * w[other], copies)
        return losses.mean(losses.logistic, NET, params, data)

    compute_losses, fractions = jax.vmap(compute_loss, (None, 0)), jnp.asarray(FRACTIONS)
    return {"siblings": compute_losses(1, fractions), "control": compute_losses(2, fractions)}


def compute_barrier(path_losses: jax.Array) -> jax.Array:
    """The largest excess of the loss over the linear interpolation of its two end values."""
    return jnp.max(path_losses - (1 - FRACTIONS) * path_losses[0] - FRACTIONS * path_losses[-1])


def measure_barriers(key: jax.Array, epoch: jax.Array, copies: PyTree) -> dict[str, jax.Array]:
    paths = compute_path_losses(key, epoch, copies)
    final_loss = {"final_loss": paths["siblings"][0]}
    return {name: compute_barrier(path) for name, path in paths.items()} | final_loss


def main(study: Study, seeds: int = 256) -> None:
    """
    Args:
        seeds: the number of seeds. Each samples a dataset, two parents and their minibatches.
    """
    points = {"epoch": BRANCH_EPOCHS}
    parents = study.sweep("parents", train_parent, seeds, points, parent=[0.0, 1.0])
    copies = study.sweep(
        "copies", train_copy, seeds, points, {"parents": parents}, copy=[0.0, 1, 2]
    )
    barriers = study.sweep("barriers", measure_barriers, seeds, points, {"copies": copies}).values
    paths = study.sweep(
        "paths", compute_path_losses, seeds, points, {"copies": copies}, reducers.Mean()
    ).values
    parent_losses = parents.select(parent=0).values.loss

    caption = (
        "Left: the mean loss between two copies of one parent, with 95% intervals. Middle: the "
        "median barrier. Right: the parent's loss when it branches. Their bands hold 80% of runs."
    )
    with study.figure("barrier", caption, 3, cover=1) as (path_ax, barrier_ax, parent_ax):
        plot_paths(path_ax, paths["siblings"])
        for (name, label), marker in zip(PAIR_LABELS.items(), "os", strict=True):
            plot.curve(barrier_ax, BRANCH_EPOCHS, stats.band(barriers[name]), label, marker=marker)
        barrier_ax.set_yscale("symlog", linthresh=1e-3, linscale=0.5)
        barrier_ax.set(ylabel="loss barrier", ylim=(-3e-4, 300))
        barrier_ax.legend(loc="upper left")
        plot.curve(parent_ax, BRANCH_EPOCHS, stats.band(parent_losses), marker="o")
        parent_ax.set(ylabel="parent's loss", ylim=(-0.03, None))
        for ax in barrier_ax, parent_ax:
            ax.set_xscale("symlog", linthresh=1, linscale=0.3)
            ax.set_xticks(ticks := [0, 2, 8, 32, 128], map(str, ticks))
            ax.set_xticks([], minor=True)
            ax.set(xlabel="epoch of the branch", xlim=(-0.4, 180))

    def estimate_median(values: np.ndarray) -> stats.Estimate:
        return stats.bootstrap_statistic(lambda runs: np.median(runs, axis=-1), values)

    siblings, control = barriers["siblings"], barriers["control"]
    study.below("Median final loss, at every branch", estimate_median(barriers["final_loss"]), 0.02)
    study.above("Branch at epoch 0: median barrier", estimate_median(siblings[0]), 0.3)
    study.above(
        "Seeds whose barrier falls when the branch comes 4 times later",
        stats.paired(siblings[3:], siblings[1:-2]).wins,
        0.5,
    )
    late = BRANCH_EPOCHS >= 16
    study.below(
        "Branch at epoch 16 or later: median barrier", estimate_median(siblings[late]), 0.03
    )
    study.above(
        "The parent's median loss at epoch 16", estimate_median(parent_losses[late][0]), 0.2
    )
    study.above("Control, different parents: median barrier", estimate_median(control), 1)


def plot_paths(ax: Axes, path_losses: stats.Estimate) -> None:
    indices = np.flatnonzero(np.isin(BRANCH_EPOCHS, [0, 1, 4, 16, 128]))
    colours = colormaps["viridis"](np.linspace(0, 0.85, len(indices)))
    for index, colour in zip(indices, colours, strict=True):
        label = f"epoch {BRANCH_EPOCHS[index]}"
        plot.curve(ax, FRACTIONS, path_losses.at(index), label, color=colour)
    ax.set(xlabel="position between the copies", ylabel="training loss")
    ax.set_ylim(top=1.4 * np.max(path_losses.value) + 0.2)
    ax.legend(loc="upper center", ncols=2, handlelength=1, columnspacing=1, borderaxespad=0)


if __name__ == "__main__":
    run(main)
