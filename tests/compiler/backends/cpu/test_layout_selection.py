"""The cost model's choice, for programs on which one layout is several times the faster."""

import jax
import jax.numpy as jnp
import optax
import pytest
from jax import lax, random

import jaxnn
from jaxnn import compiler
from jaxnn.compiler.layout import LANES, PLAIN, SEQUENTIAL, make_vmap_layout

VMAP = make_vmap_layout(16)
ADAM = jaxnn.descent(optax.adam(0.1))


def select_layout(trial, run_count=1000):
    return compiler.BatchedExecutable(trial, [random.key(0)], run_count).schedule.layout


def make_fit_trial(sizes, rows, rule):
    def run_trial(key):
        data = jaxnn.datasets.teacher_student(key, rows, sizes[0])
        return jaxnn.fit(key, jaxnn.Network(sizes), rule, data, epochs=10).params

    return run_trial


def train_embedding(key):
    rows = random.randint(key, (200,), 0, 34)
    step = jax.grad(lambda table: (table[rows] ** 2).sum())
    return lax.fori_loop(0, 100, lambda i, t: t - 0.01 * step(t), random.normal(key, (34, 48)))


def run_random_walk(key):
    return lax.scan(lambda x, k: (x + random.normal(k), None), 0.0, random.split(key, 100))[0]


def sample_beta_chain(key):
    return lax.scan(
        lambda a, k: (1 + random.beta(k, a, a), None), jnp.ones(8), random.split(key, 99)
    )


@pytest.mark.parametrize(
    ("trial", "expected"),
    [
        (make_fit_trial((2, 1), 100, jaxnn.perceptron()), LANES),
        (make_fit_trial((2, 8, 1), 100, ADAM), LANES),
        (run_random_walk, LANES),
        (sample_beta_chain, LANES),
        (make_fit_trial((500, 1), 400, jaxnn.perceptron()), SEQUENTIAL),
        (make_fit_trial((64, 128, 1), 1000, ADAM), SEQUENTIAL),
        (make_fit_trial((2, 20, 1), 200, jaxnn.descent(optax.lbfgs())), SEQUENTIAL),
        (make_fit_trial((2, 20, 1), 200, jaxnn.levenberg_marquardt()), SEQUENTIAL),
        (train_embedding, SEQUENTIAL),
        (lambda key: jnp.fft.rfft(random.normal(key, (64,))), VMAP),
        (lambda key: jnp.sort(random.normal(key, (5000,))), VMAP),
    ],
)
def test_the_layout_suits_the_program(trial, expected):
    assert select_layout(trial) == expected


def unroll_solves(key):
    x = random.normal(key, (4,))
    for _ in range(30):
        x = jnp.linalg.solve(jnp.eye(4) + jnp.outer(x, x), x)
    return x


def test_rewrites_must_pay_for_their_compilation():
    def compute_maximum(key):
        return random.normal(key, (20,)).max()

    assert select_layout(compute_maximum) == LANES
    assert select_layout(compute_maximum, run_count=4) == PLAIN
    assert select_layout(unroll_solves) != LANES


def test_few_runs_execute_sequentially():
    assert select_layout(make_fit_trial((2, 8, 1), 100, ADAM), run_count=4) == SEQUENTIAL
