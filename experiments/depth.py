"""The expressivity of width and depth: explicit constructions, compared with trained networks."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxnn
from experiments.harness import Study, run
from jaxnn import Data, Network, datasets, plot, stats
from jaxnn.initializers import spread

# Contains every breakpoint of the constructions, and every point of maximum error.
X_GRID = np.linspace(0, 1, 2**12 + 1)[:, None]
LEVENBERG_MARQUARDT = jaxnn.levenberg_marquardt()
CONFIDENCE_LEVEL = 0.999

type Matrices = list[np.ndarray]


def build_interpolant(interval_count: int) -> Matrices:
    """The piecewise linear interpolant of x² on equal intervals, with one ReLU per breakpoint."""
    hidden = np.column_stack([np.ones(interval_count), -np.arange(interval_count) / interval_count])
    output = np.array([[1 / interval_count, *[2 / interval_count] * (interval_count - 1), 0]])
    return [hidden, output]


def build_telgarsky_network(depth: int) -> Matrices:
    """The `depth`-fold composition of the tent map T(x) = 2 relu(x) − 4 relu(x − ½)."""
    tent_layer = np.array([[2, -4, 0], [2, -4, -0.5]])
    return [np.array([[1, 0], [1, -0.5]]), *[tent_layer] * (depth - 1), tent_layer[:1]]


def build_yarotsky_network(depth: int) -> Matrices:
    """x − Σ T^s(x) / 4^s. In each layer, two units apply T and a third accumulates the sum."""
    layers = [
        np.array([[2, -4, 0, 0], [2, -4, 0, -0.5], [-2 / 4**s, 4 / 4**s, 1, 0]])
        for s in range(1, depth + 1)
    ]
    return [np.array([[1, 0], [1, -0.5], [1, 0]]), *layers[:-1], layers[-1][2:]]


def evaluate_network(matrices: Matrices) -> np.ndarray:
    """The outputs on `X_GRID` of the ReLU network with these weights."""
    net = Network((1, *map(len, matrices)), jax.nn.relu)
    return np.asarray(jax.jit(net)(tuple(matrices), X_GRID))[:, 0]


def compute_max_error(outputs: np.ndarray) -> np.ndarray:
    """The maximum absolute difference from x² on `X_GRID`."""
    return np.abs(outputs - X_GRID[:, 0] ** 2).max(axis=-1)


def count_linear_pieces(outputs: np.ndarray) -> np.ndarray:
    """Adjacent slope changes count once: a breakpoint between two grid points affects both."""
    slope_changes = np.abs(np.diff(outputs, 2)) > 1e-10
    return 1 + np.sum(np.diff(slope_changes.astype(int), prepend=0) == 1, axis=-1)


def fit_function(
    key: jax.Array, net: Network, function: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    """The outputs on `X_GRID` of `net`, trained on `function`."""
    data = datasets.sampled(key, function, 257, low=0.0, even=True)
    return net(jaxnn.fit(key, net, LEVENBERG_MARQUARDT, data, epochs=200).params, X_GRID)[:, 0]


def main(study: Study, seeds: int = 64) -> None:
    """Depth buys exponentially what width buys quadratically. Does training find it?

    Args:
        seeds: the number of seeds. Each samples the initial weights.
    """
    with jax.enable_x64():
        report_square_fit(study, seeds)
        report_sawtooth_fit(study, seeds)
        report_two_stage_fit(study, seeds)


def report_square_fit(study: Study, seed_count: int) -> None:
    """Compare the errors on x² of constructed and trained networks."""
    widths, depths = np.array([2, 4, 8, 16, 32]), np.arange(1, 9)
    built_wide, built_deep = (
        np.array([compute_max_error(evaluate_network(build(size))) for size in sizes.tolist()])
        for build, sizes in ((build_interpolant, widths), (build_yarotsky_network, depths))
    )
    wide_nets = {
        width: Network((1, width, 1), jax.nn.relu, initializer=spread(0, 1))
        for width in widths.tolist()
    }
    deep_nets = {depth: Network((1, *[3] * depth, 1), jax.nn.relu) for depth in (2, 4, 6)}
    trial = partial(fit_function, function=jnp.square)
    trained_wide, trained_deep = (
        compute_max_error(study.sweep("square", trial, seed_count, net=nets).values)
        for nets in (wide_nets, deep_nets)
    )
    study.table("width", units=widths[:, None], built=built_wide[:, None], trained=trained_wide)
    study.table(
        "depth",
        layers=np.array([*deep_nets])[:, None],
        built=built_deep[1:6:2, None],
        trained=trained_deep,
    )

    caption = "The largest error on x². Trained networks: the median, with 80% of runs."
    with study.figure("square", caption) as ax:
        ax.plot(widths, built_wide, "o-", label="one layer, built: 1 / 4N²")
        ax.plot(3 * depths, built_deep, "s-", label="Yarotsky's layers of 3, built")
        plot.curve(ax, widths, stats.band(trained_wide), "one layer, trained", marker="o", ls="--")
        plot.curve(
            ax,
            [3 * depth for depth in deep_nets],
            stats.band(trained_deep),
            "layers of 3, trained",
            marker="s",
            ls="--",
        )
        ax.set(yscale="log", xlabel="ReLU units", ylabel="largest error", xlim=(0, 40))
        ax.legend(loc="upper right", fontsize="x-small")
    study.near("N equal cells: the error on x², times 4N²", built_wide * 4 * widths**2, 1, 1e-9)
    study.near(
        "Yarotsky's m layers: the error, times 2^(2m+2)", built_deep * 4.0 ** (depths + 1), 1, 1e-9
    )
    # The minimax error of a linear approximation of x² on an interval of length h is h²/8.
    lower_bound = 1 / (8 * (widths + 1) ** 2)
    best_wide, best_deep = trained_wide.min(axis=1), trained_deep[-1].min()
    study.above("No trained layer beats the best of N + 1 pieces", best_wide / lower_bound, 1)
    study.below("The best trained layer ÷ the built one", best_wide / built_wide, 4)
    study.above("The best of 6 trained layers ÷ Yarotsky's", best_deep / built_deep[5], 4)


def report_sawtooth_fit(study: Study, seed_count: int) -> None:
    def evaluate_sawtooth(x: jax.Array | np.ndarray) -> jax.Array:
        return 1 - jnp.abs(2 * (8 * x % 1) - 1)

    depths = np.arange(1, 9)
    built = [evaluate_network(build_telgarsky_network(depth)) for depth in depths.tolist()]
    nets = {
        "1-8-1": Network((1, 8, 1), jax.nn.relu, initializer=spread(0, 1)),
        "1-2-2-2-2-1": Network((1, 2, 2, 2, 2, 1), jax.nn.relu),
    }
    trial = partial(fit_function, function=evaluate_sawtooth)
    trained = study.sweep("sawtooth", trial, seed_count, net=nets).values
    errors = np.sqrt(np.mean((trained - built[3]) ** 2, axis=-1))
    piece_counts = count_linear_pieces(trained)
    study.table("sawtooth", net=np.array([*nets])[:, None], rmse=errors, pieces=piece_counts)
    caption = "Eight ReLUs: four built layers draw T⁴ exactly. Training finds it in neither shape."
    with study.figure("sawtooth", caption, 2, sharey=True) as axes:
        for ax, name, outputs, rmse in zip(axes, nets, trained, errors, strict=True):
            ax.plot(X_GRID, built[3], color="0.7", label="T⁴, built")
            ax.plot(X_GRID, outputs[np.argmin(rmse)], label=f"the best of {seed_count} runs")
            ax.set(title=name, xlabel="x", ylabel="output", ylim=(-0.1, 1.35))
            ax.legend(ncols=2, loc="upper center")
    study.near(
        "Telgarsky's k layers: pieces ÷ 2^k", count_linear_pieces(np.array(built)) / 2.0**depths, 1
    )
    study.near(
        "Four of them against the sawtooth, largest error",
        np.abs(built[3] - evaluate_sawtooth(X_GRID[:, 0])).max(),
        0,
        1e-12,
    )
    study.below("Pieces of a trained layer of 8, at most", piece_counts[0].max(), 9)
    study.below(
        "Share of trained deep runs that find T⁴",
        stats.share(errors[1] < 0.05, CONFIDENCE_LEVEL),
        0.25,
    )


def report_two_stage_fit(study: Study, seed_count: int) -> None:
    """Fit a second network to the residual of the first, to approach float64's precision."""
    # A wider first network leaves a residual whose frequency is too high for the second to fit.
    first_net = Network((1, 5, 1), initializer=spread(0, 1))
    second_net = Network((1, 40, 1), initializer=spread(0, 1, steepness=0.5))
    expected = np.sin(2 * np.pi * X_GRID[:, 0])

    def fit_two_stages(key: jax.Array) -> dict[str, jax.Array]:
        x, y, _ = data = datasets.sampled(
            key, lambda x: jnp.sin(2 * jnp.pi * x), 400, low=0.0, even=True
        )
        first_fit = jaxnn.fit(key, first_net, LEVENBERG_MARQUARDT, data, epochs=300)
        scale = jnp.sqrt(first_fit.loss)
        residuals = Data(x, (y - first_net(first_fit.params, x)[:, 0]) / scale)
        # Some initializations stall, so select the lowest training loss of three restarts.
        fit_residuals = partial(
            jaxnn.fit, net=second_net, rule=LEVENBERG_MARQUARDT, data=residuals, epochs=500
        )
        restarts = jax.lax.map(fit_residuals, jax.random.split(key, 3))
        params = jax.tree.map(lambda matrix: matrix[jnp.argmin(restarts.loss)], restarts.params)
        error = first_net(first_fit.params, X_GRID)[:, 0] - expected
        return {"first": error, "both": error + scale * second_net(params, X_GRID)[:, 0]}

    errors = study.sweep("limit", fit_two_stages, seed_count).values
    rmse = {name: np.sqrt(np.mean(error**2, axis=-1)) for name, error in errors.items()}
    study.table("limit", **rmse)
    with study.figure(
        "limit", "sin 2πx: a second network, fitted to the first one's residual."
    ) as ax:
        median_index = np.argsort(rmse["both"])[seed_count // 2]
        for name, label in ("first", "5 tanh units"), ("both", "with 40 more on the residual"):
            ax.semilogy(X_GRID, np.abs(errors[name][median_index]), lw=0.8, label=label)
        ax.axhline(np.finfo(float).eps, color="black", lw=1, ls="--", label="float64's rounding")
        ax.set(xlabel="x", ylabel="|error|", ylim=(1e-17, 1))
        ax.legend()
    final_rmse = stats.interquartile_mean(rmse["both"], CONFIDENCE_LEVEL)
    rmse_ratio = stats.interquartile_mean(rmse["both"] / rmse["first"], CONFIDENCE_LEVEL)
    study.below("RMSE of two stages on sin 2πx", final_rmse, 1e-10)
    study.below("Two stages ÷ one", rmse_ratio, 1e-3)


if __name__ == "__main__":
    run(main)
