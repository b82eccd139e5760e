"""Why does online learning stall on a plateau, and what ends it?

Student and teacher are soft committee machines: each is a sum of two units g(w · x). Every step
samples a new x. As the input dimension N → ∞, the overlaps of their weights follow a closed
system of ODEs (Saad and Solla, 1995).
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.integrate import solve_ivp

import jaxnn
from experiments.harness import Study, run
from jaxnn import Data, Model, plot, stats

LEARNING_RATE = 1.0  # η
INITIAL_NORM = 0.5  # |w| of a student unit
INITIAL_OVERLAP = 0.05  # of a student unit with its teacher unit
ESCAPE_THRESHOLD = 0.01  # half the error on the plateau


def apply_committee(weights: jax.Array, x: jax.Array) -> jax.Array:
    return jax.lax.erf(x @ weights.T / 2**0.5).sum(axis=1, keepdims=True)


def run_trial(
    key: jax.Array,
    inputs: int,
    max_time: int,
    unit_count: int = 2,
    initial_overlap: float | None = None,
) -> jax.Array:
    """The overlap matrix C of the student's and then the teacher's units, at each α = steps / N.

    Without `initial_overlap`, the student's initial weights are random.
    """
    teacher, orthogonal = jnp.eye(unit_count, inputs), jnp.eye(unit_count, inputs, unit_count)

    def init_student(key: jax.Array) -> jax.Array:
        if initial_overlap is None:
            return INITIAL_NORM * jax.random.normal(key, (unit_count, inputs)) / inputs**0.5
        orthogonal_norm = (INITIAL_NORM**2 - initial_overlap**2) ** 0.5
        return initial_overlap * teacher + orthogonal_norm * orthogonal

    def sample_examples(key: jax.Array) -> Data:
        x = jax.random.normal(key, (inputs, inputs))
        return Data(x, apply_committee(teacher, x))

    def compute_overlaps(student: jax.Array) -> jax.Array:
        weights = jnp.vstack([student, teacher])
        return weights @ weights.T

    rule = jaxnn.descent(optax.sgd(LEARNING_RATE / inputs / 2), batch_size=1)
    net = Model(init_student, apply_committee)
    return jaxnn.fit(
        key, net, rule, sample_examples, epochs=max_time, shuffle=False, record=compute_overlaps
    ).history


def compute_generalization_error(overlaps: np.ndarray) -> np.ndarray:
    """The expectation of ½ (student − teacher)² over Gaussian inputs."""
    sign = np.repeat([-1, 1], overlaps.shape[-1] // 2) / np.sqrt(np.pi)
    scale = np.sqrt(1 + np.diagonal(overlaps, axis1=-2, axis2=-1))
    return np.arcsin(overlaps / scale[..., None] / scale[..., None, :]) @ sign @ sign


def compute_overlap_derivatives(_: float, flat_overlaps: np.ndarray) -> np.ndarray:
    """dC/dα, from the Gaussian integrals I3 and I4 over the unit indices u, v, p and q."""
    c, sign = flat_overlaps.reshape(4, 4), np.array([-1, -1, 1, 1])
    u, v, p, q = np.indices((4,) * 4)
    cu, cv = 1 + c[u, u], 1 + c[v, v]
    determinant = cu * cv - c[u, v] ** 2

    def compute_minor(p: np.ndarray, q: np.ndarray) -> np.ndarray:
        cross = c[u, v] * (c[u, p] * c[v, q] + c[u, q] * c[v, p])
        return determinant * c[p, q] - c[v, p] * c[v, q] * cu - c[u, p] * c[u, q] * cv + cross

    i3 = (c[v, p] * cu - c[u, v] * c[u, p]) / cu / np.sqrt(cu * (1 + c[p, p]) - c[u, p] ** 2)
    scale = np.sqrt((determinant + compute_minor(p, p)) * (determinant + compute_minor(q, q)))
    i4 = np.arcsin(compute_minor(p, q) / scale) / np.sqrt(determinant)
    rates = np.where(sign < 0, 2 / np.pi * LEARNING_RATE, 0.0)  # the teacher is not trained
    drift = rates[:, None] * (i3[..., 0] @ sign)
    return (drift + drift.T + np.outer(rates, rates) * (i4 @ sign @ sign)).ravel()


def integrate_overlaps(initial_overlap: float, max_time: int) -> np.ndarray:
    """The theoretical overlap matrix C at α = 0, 1, …, `max_time`."""
    initial = np.kron([[INITIAL_NORM**2, initial_overlap], [initial_overlap, 1]], np.eye(2))
    solution = solve_ivp(
        compute_overlap_derivatives,
        (0, max_time),
        initial.ravel(),
        t_eval=range(max_time + 1),
        rtol=1e-8,
        atol=1e-10,
    )
    return solution.y.T.reshape(-1, 4, 4)


def compute_escape_time(overlaps: np.ndarray) -> np.ndarray:
    """The time α spent above `ESCAPE_THRESHOLD`: the whole run if the error never falls below."""
    return np.sum(compute_generalization_error(overlaps) > ESCAPE_THRESHOLD, axis=-1)


def main(study: Study, seeds: int = 384, inputs: int = 400) -> None:
    """
    Args:
        seeds: the number of randomly initialized runs at each N. The comparison with the ODEs
            uses a quarter as many.
        inputs: N for the comparison with the ODEs. Randomly initialized runs use 0.1 N to 0.8 N.
    """
    trial = partial(run_trial, inputs=inputs, max_time=100, initial_overlap=INITIAL_OVERLAP)
    overlaps = study.sweep("overlaps", trial, seeds // 4).values
    theory_overlaps = integrate_overlaps(INITIAL_OVERLAP, 100)
    errors, theory_errors = map(compute_generalization_error, (overlaps, theory_overlaps))
    sizes = [inputs * tenths // 10 for tenths in (1, 2, 4, 8)]
    random_result = study.sweep("random", partial(run_trial, max_time=160), seeds, inputs=sizes)
    control_trial = partial(run_trial, max_time=20, unit_count=1)
    control_result = study.sweep("one", control_trial, seeds // 4, inputs=sizes[::3])
    escape_times = compute_escape_time(random_result.values)
    control_times = compute_escape_time(control_result.values)

    alpha = np.arange(101)
    mean_time, mean_control_time = stats.mean(escape_times), stats.mean(control_times)
    # A random initialization has overlaps of order 1/√N, which grow exponentially on the plateau.
    late, early = (compute_escape_time(integrate_overlaps(start, 400)) for start in (1e-5, 1e-3))
    theory_slope = (late - early) / np.log(1e4)
    caption = (
        "Dashes are the equations. Bands hold 80% of the runs. Right: means, from random starts."
    )
    with study.figure("plateau", caption, 3) as (error_ax, overlap_ax, escape_ax):
        error_ax.plot(alpha, errors[:24].T, color=plot.COLOURS[0], lw=0.5, alpha=0.3)
        plot.curve(error_ax, alpha, stats.band(errors, axis=0), f"N = {inputs}")
        error_ax.plot(alpha, theory_errors, "k--")
        error_ax.set(yscale="log", xlabel="α = steps / N", ylabel="error on fresh inputs")
        for unit, label in (2, "its own teacher unit"), (3, "the other"):
            plot.curve(overlap_ax, alpha, stats.band(overlaps[..., 0, unit], axis=0), label)
            overlap_ax.plot(alpha, theory_overlaps[:, 0, unit], "k--")
        overlap_ax.set(xlabel="α", ylabel="a student unit's overlap with")
        for x, mean, label in (
            (sizes, mean_time, "two units"),
            (sizes[::3], mean_control_time, "one: the control"),
        ):
            escape_ax.errorbar(x, mean.value, mean.high - mean.value, fmt="o", label=label)
        line = theory_slope * np.log(sizes)
        intercept = np.mean(mean_time.value - line)
        escape_ax.plot(sizes, line + intercept, "k--", label="slope of the equations")
        escape_ax.set(xscale="log", xlabel="N", ylabel="α to leave the plateau")
        escape_ax.set_xticks(sizes, sizes)
        escape_ax.minorticks_off()
        escape_ax.legend()

    study.table("error", alpha=alpha, theory=theory_errors, **stats.mean(errors, axis=0)._asdict())
    study.table("escape", inputs=sizes, **mean_time._asdict())
    log_ratio = stats.mean(np.log(errors / theory_errors), axis=0)
    study.near("ln(error ÷ theory), up to α = 30", log_ratio.at(slice(31)), 0, 0.1)
    study.near("ln(error ÷ theory), as it falls to α = 100", log_ratio.at(slice(31, None)), 0, 0.2)
    study.near(
        "The α at which the error falls below 0.01",
        stats.mean(compute_escape_time(overlaps)),
        compute_escape_time(theory_overlaps),
        4,
    )
    final_overlaps = stats.mean(overlaps[:, -1], axis=0)
    study.near("Overlaps at α = 100", final_overlaps, theory_overlaps[-1], 0.02)
    slope = stats.mean(np.polyfit(np.log(sizes), escape_times, 1)[0])
    study.near("The wait grows by this for each ln N", slope, theory_slope, theory_slope / 3)
    control_slope = stats.mean(np.diff(control_times, axis=0)[0] / np.log(sizes[-1] / sizes[0]))
    study.below(
        "One unit has no plateau: the α at which it falls below 0.01", mean_control_time, 10
    )
    study.near("Control, one unit: the wait does not grow", control_slope, 0, theory_slope / 20)


if __name__ == "__main__":
    run(main)
