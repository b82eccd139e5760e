"""Reverse-mode differentiation through the training loop."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import Data, Network

NET = Network((3, 4, 1))
X, Y = np.split(np.random.default_rng(0).normal(size=(300, 4)), [3], axis=1)
DATA = Data(X, Y)


def run_reference_sgd(rate, params, steps):
    def compute_loss(params):
        return jnp.mean((NET(params, X) - Y) ** 2)

    def run_step(params, _):
        return optax.tree.add_scale(params, -rate, jax.grad(compute_loss)(params)), None

    return compute_loss(jax.lax.scan(run_step, params, length=steps)[0])


@pytest.mark.parametrize("options", [{}, {"record": "loss", "at": [1, 5]}, {"target": 1.2}])
def test_grad_of_fit_matches_reference_loop(key, x64, options):
    def train_model(rate, params):
        rule = jaxnn.descent(optax.sgd(rate))
        run = jaxnn.fit(key, NET, rule, DATA, epochs=12, params=params, **options)
        return run.loss, run.epochs

    actual, epochs = jax.grad(train_model, (0, 1), has_aux=True)(0.05, NET.init(key))
    assert 1 < epochs < 12 if "target" in options else epochs == 12
    expected = jax.grad(run_reference_sgd, (0, 1))(0.05, NET.init(key), int(epochs))
    chex.assert_trees_all_close(actual, expected, rtol=1e-7, atol=1e-10)


def test_inactive_params_keep_adam_hypergradient_finite(key, x64):
    def compute_final_loss(rate):
        net, rule = Network((3, 3, 1), bias=False, active=(2,)), jaxnn.descent(optax.adam(rate))
        return jaxnn.fit(key, net, rule, DATA, epochs=3).loss

    slope = (compute_final_loss(0.01 + 1e-6) - compute_final_loss(0.01 - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.grad(compute_final_loss)(0.01), slope, rtol=1e-5)


def test_grad_of_fit_works_inside_sweep_and_around_vmap(x64):
    def compute_final_loss(key, rate):
        return jaxnn.fit(key, NET, jaxnn.descent(optax.sgd(rate)), DATA, epochs=4).loss

    keys = jax.vmap(jax.random.key)(jnp.arange(20))
    expected = jax.vmap(lambda key: jax.grad(run_reference_sgd)(0.05, NET.init(key), 4))(keys)
    for tuned in True, False:
        swept = jaxnn.sweep(
            lambda key: jax.grad(compute_final_loss, 1)(key, 0.05), 20, tuned=tuned
        ).values
        np.testing.assert_allclose(swept, expected, rtol=1e-7)
    total = jax.grad(lambda rate: jax.vmap(compute_final_loss, (0, None))(keys, rate).sum())(0.05)
    np.testing.assert_allclose(total, expected.sum(), rtol=1e-7)
