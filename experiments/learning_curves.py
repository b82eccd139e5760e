"""Teacher-student learning curves of a perceptron, against statistical mechanics' predictions."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import quad, solve_ivp
from scipy.optimize import brentq, minimize_scalar
from scipy.special import ndtr

import jaxnn
from experiments.harness import Study, run
from jaxnn import Data, Network, datasets, plot, separability, stats

TOLERANCE = 0.5  # divided by N. The finite-size corrections to the theory reach half of it.
LOADS = [0.5, 1.0, 2.0, 5.0, 10.0]  # α: examples per input dimension
RULES = {"Hebb": jaxnn.hebb(), "one-pass perceptron": jaxnn.perceptron()}


def compute_hebb_overlap(load: float) -> float:
    return np.sqrt(2 * load / (2 * load + np.pi))


def compute_perceptron_overlap(load: float) -> float:
    """Integrate the order parameters R = w · teacher and Q = |w|² from α = 0 to `load`."""

    def compute_derivatives(_: float, state: np.ndarray) -> list[float]:
        r, q = state
        r_derivative = (1 - r / np.sqrt(q)) / np.sqrt(2 * np.pi)
        return [r_derivative, np.arccos(r / np.sqrt(q)) / np.pi - 2 * np.sqrt(q) * r_derivative]

    r, q = solve_ivp(compute_derivatives, (0, load), [0, 1e-10], rtol=1e-8, atol=1e-14).y[:, -1]
    return r / np.sqrt(q)


def compute_max_margin_overlap(load: float) -> float:
    """The overlap R that maximizes κ in 1 − R² = 2α ∫ Dt Φ(Rt/√(1−R²)) (κ − t)₊²."""

    def solve_margin(r: float) -> float:
        def compute_residual(margin: float) -> float:
            def evaluate_integrand(t: float) -> float:
                return np.exp(-t * t / 2) * ndtr(r * t / np.sqrt(1 - r * r)) * (margin - t) ** 2

            integral = quad(evaluate_integrand, -8, margin)[0]
            return 2 * load * integral / np.sqrt(2 * np.pi) - (1 - r * r)

        return brentq(compute_residual, -3, 10)

    options = {"xatol": 1e-7}
    return minimize_scalar(lambda r: -solve_margin(r), bounds=(0, 0.999), options=options).x


OVERLAP_FUNCTIONS = dict(
    zip(
        [*RULES, "largest margin"],
        (compute_hebb_overlap, compute_perceptron_overlap, compute_max_margin_overlap),
        strict=True,
    )
)


def compute_generalization_error(student: np.ndarray, teacher: np.ndarray) -> np.ndarray:
    """The angle between the weights of `student` and the unit vector `teacher`, divided by π."""
    return np.arccos(np.sum(student * teacher, axis=-1) / np.linalg.norm(student, axis=-1)) / np.pi


def main(study: Study, seeds: int = 1000, inputs: int = 100) -> None:
    """How does the error on fresh inputs fall with the number of examples for each weight?

    Args:
        seeds: the number of seeds. Each samples the teacher and the examples. The maximum-margin
            classifier uses at most 1000 / α seeds.
        inputs: the input dimension N. The theory is exact as N → ∞, with corrections of order 1/N.
    """

    def sample_examples(key: jax.Array, load: float = max(LOADS)) -> Data:
        return datasets.teacher_student(key, round(load * inputs), inputs)

    def run_trial(key: jax.Array, rule: jaxnn.Rule, load: float) -> dict[str, jax.Array]:
        x, y, _ = sample_examples(key)
        data = Data(x, y, jnp.arange(len(x)) < jnp.round(load * inputs))
        net = Network((inputs, 1), bias=0.0, initializer=jaxnn.initializers.zeros)
        (weights,) = jaxnn.fit(key, net, rule, data, epochs=1, shuffle=False).params
        return {"student": weights[0, :-1], "teacher": datasets.teacher(key, inputs)}

    values = study.sweep("students", run_trial, seeds, rule=RULES, load=LOADS).values
    errors = list(compute_generalization_error(values["student"], values["teacher"]))

    def measure_max_margin_error(load: float) -> np.ndarray:
        """A small `load` has lower cost and higher variance, so it gets more seeds."""
        seed_count = min(seeds, round(1000 / load))
        data = study.sweep("examples", partial(sample_examples, load=load), seed_count).values
        weights = separability.largest_margin(data, bias=0).weights
        return compute_generalization_error(
            weights[:, 0, :-1], values["teacher"][0, 0, :seed_count]
        )

    errors.append(list(map(measure_max_margin_error, LOADS)))

    load_grid = np.geomspace(0.4, 12, 20)
    caption = "Lines are the theory for large N. Points are means over seeds, with their intervals."
    with study.figure("curves", caption) as ax:
        for (name, compute_overlap), measured, color, marker in zip(
            OVERLAP_FUNCTIONS.items(), errors, plot.COLOURS, "os^", strict=False
        ):
            mean = stats.Estimate(*np.transpose([stats.mean(runs) for runs in measured]))
            theory, curve = (
                np.arccos(list(map(compute_overlap, loads))) / np.pi for loads in (LOADS, load_grid)
            )
            ax.plot(load_grid, curve, color=color, lw=1)
            half_width = mean.high - mean.value
            ax.errorbar(LOADS, mean.value, half_width, fmt=marker, color=color, label=name)
            study.table(name.replace(" ", "_").lower(), load=LOADS, theory=theory, **mean._asdict())
            for index in map(LOADS.index, (1.0, 5.0, 10.0)):
                text = f"{name}, α = {LOADS[index]:g}"
                study.near(text, mean.at(index), theory[index], TOLERANCE / inputs)
        ax.set(
            xscale="log", xlabel="α = examples / N", ylabel="error on fresh inputs", ylim=(0, None)
        )
        ax.set_xticks(LOADS, [f"{load:g}" for load in LOADS])
        ax.legend()


if __name__ == "__main__":
    run(main)
