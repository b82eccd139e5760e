"""jaxnn's Levenberg–Marquardt against SciPy's and Optimistix's: time per seed to a target RMSE."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import tyro
from scipy.optimize import least_squares

import jaxnn
from experiments.benchmarks.markdown_tables import print_row
from experiments.benchmarks.measurement import measure_min_times
from jaxnn import Data, Network
from jaxnn.initializers import spread

TARGETS = {"sin 2πx": lambda x: np.sin(2 * np.pi * x), "Runge": lambda x: 1 / (1 + 25 * x**2)}
X_TRAIN, X_TEST = np.linspace(-1, 1, 200), np.random.default_rng(0).uniform(-1, 1, 2000)
STEP_LIMITS = (25, 50, 100, 200, 400, 800, 1600)
TARGET_RMSE = 1e-5

type Solver = Callable[[], np.ndarray]  # returns each seed's fitted parameter vector


def build_network(width: int) -> Network:
    return Network((1, width, 1), initializer=spread())


def flatten_params(params: tuple[jax.Array, ...]) -> jax.Array:
    return jnp.concatenate([params[0].T.ravel(), params[1].ravel()])


def sample_initial_params(width: int, seed_count: int) -> np.ndarray:
    net = build_network(width)
    return np.array([flatten_params(net.init(jax.random.key(seed))) for seed in range(seed_count)])


def apply_network[T: (np.ndarray, jax.Array)](theta: T, x: np.ndarray, tanh: Callable[[T], T]) -> T:
    """`theta` holds the input weights, hidden biases, output weights and output bias."""
    w, b, v = theta[:-1].reshape(3, -1)
    return tanh(x[:, None] * w + b) @ v + theta[-1]


def make_jaxnn_solver(y: np.ndarray, width: int, max_steps: int, seed_count: int) -> Solver:
    def run_trial(key: jax.Array) -> jax.Array:
        rule, data = jaxnn.levenberg_marquardt(), Data(X_TRAIN[:, None], y)
        fit = jaxnn.fit(key, build_network(width), rule, data, epochs=max_steps)
        return flatten_params(fit.params)

    return lambda: jaxnn.sweep(run_trial, seed_count).values


def make_scipy_solver(y: np.ndarray, width: int, max_steps: int, seed_count: int) -> Solver:
    """MINPACK, with an analytic Jacobian in NumPy."""

    def compute_jacobian(theta: np.ndarray) -> np.ndarray:
        w, b, v = theta[:-1].reshape(3, -1)
        hidden = np.tanh(X_TRAIN[:, None] * w + b)
        bias_gradient = (1 - hidden**2) * v
        weight_gradient = bias_gradient * X_TRAIN[:, None]
        return np.column_stack([weight_gradient, bias_gradient, hidden, np.ones_like(X_TRAIN)])

    solve = partial(
        least_squares,
        lambda theta: apply_network(theta, X_TRAIN, np.tanh) - y,
        jac=compute_jacobian,
        method="lm",
        max_nfev=max_steps,
        x_scale=1.0,
        ftol=1e-15,
        xtol=1e-15,
        gtol=1e-15,
    )
    initial_params = sample_initial_params(width, seed_count)
    return lambda: np.array([solve(theta).x for theta in initial_params])


def make_optimistix_solver(y: np.ndarray, width: int, max_steps: int, seed_count: int) -> Solver:
    @jax.jit
    def solve_least_squares(theta: jax.Array) -> jax.Array:
        solver: Any = optimistix.LevenbergMarquardt(rtol=1e-15, atol=1e-15)
        return optimistix.least_squares(
            lambda theta, _: apply_network(theta, X_TRAIN, jnp.tanh) - y,
            solver,
            theta,
            max_steps=max_steps,
            throw=False,
        ).value

    initial_params = sample_initial_params(width, seed_count)
    return lambda: np.array([solve_least_squares(theta) for theta in initial_params])


def compute_median_rmse(thetas: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> float:
    residuals = [apply_network(theta, X_TEST, np.tanh) - function(X_TEST) for theta in thetas]
    return float(np.median([np.sqrt(np.mean(residual**2)) for residual in residuals]))


def main(seeds: int = 16) -> None:
    """Time each solver from the same initial weights, at the lowest sufficient step limit."""
    factories = {
        "jaxnn": make_jaxnn_solver,
        "SciPy": make_scipy_solver,
        "Optimistix": make_optimistix_solver,
    }
    print("| Target | Solver | Units | Steps | Median test RMSE | ms a seed | ÷ jaxnn |")
    print("|---" * 7 + "|")
    with jax.enable_x64():
        for target, function in TARGETS.items():
            solvers, results = {}, {}
            for name, make_solver in factories.items():
                for max_steps in STEP_LIMITS:
                    solvers[name] = make_solver(function(X_TRAIN), 20, max_steps, seeds)
                    rmse = compute_median_rmse(solvers[name](), function)
                    results[name] = 20, max_steps, rmse
                    if rmse <= TARGET_RMSE:
                        break
            name = "jaxnn, longer"
            solvers[name] = make_jaxnn_solver(function(X_TRAIN), 30, 2000, seeds)
            results[name] = 30, 2000, compute_median_rmse(solvers[name](), function)
            times = measure_min_times(solvers)
            for name, (width, max_steps, rmse) in results.items():
                milliseconds, ratio = 1000 * times[name] / seeds, times[name] / times["jaxnn"]
                print_row(
                    target,
                    name,
                    width,
                    max_steps,
                    f"{rmse:.1e}",
                    f"{milliseconds:.1f}",
                    f"{ratio:.1f}",
                )


if __name__ == "__main__":
    tyro.cli(main)
