import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import Data, Network, Status, datasets, losses

NET = Network((2, 1), bias=60.0)


@pytest.mark.parametrize(
    "rule", [jaxnn.perceptron(), jaxnn.descent(optax.sgd(1e-3), losses.hinge, 16)]
)
def test_pocket_loss_is_running_minimum_of_inner_loss(rule):
    def run_trial(key):
        data = datasets.students(key, spread=12.0, separable=False)
        rules = rule, jaxnn.pocket(rule)
        return [jaxnn.fit(key, NET, r, data, epochs=30, record="loss").history for r in rules]

    inner, pocket = jaxnn.sweep(run_trial, 128).values
    assert (np.diff(inner) > 0).any()
    assert (np.diff(pocket) <= 0).all()
    np.testing.assert_allclose(pocket, np.minimum.accumulate(inner, axis=1), rtol=1e-5)


def test_pocket_returns_best_params_after_divergence(key):
    rule = jaxnn.pocket(jaxnn.descent(optax.sgd(10.0)))
    fit = jaxnn.fit(key, NET, rule, datasets.students(key), epochs=1000)
    assert fit.status == Status.DIVERGED
    np.testing.assert_allclose(fit.params[0], NET.init(key)[0], rtol=1e-6)


def test_averaged_is_the_mean_over_steps(key, x64):
    data, rule = datasets.students(key, spread=20.0, separable=False), jaxnn.perceptron()
    (steps,) = jaxnn.fit(key, NET, rule, data, epochs=3, record="params", every="step").history
    (mean,) = jaxnn.fit(key, NET, jaxnn.averaged(rule), data, epochs=3).params
    np.testing.assert_allclose(mean, steps[1:].mean(axis=0), rtol=1e-10)


def test_float32_mean_is_accurate_after_millions_of_steps(key):
    data = Data(jnp.ones((4096, 1)), jnp.ones(4096))
    rule = jaxnn.averaged(jaxnn.hebb())
    fit = jaxnn.fit(key, Network((1, 1)), rule, data, epochs=4000, params=(jnp.zeros((1, 2)),))
    np.testing.assert_allclose(fit.params[0], 4096 * 2000, rtol=1e-5)


def test_averaged_converges_only_when_the_mean_separates():
    def run_trial(key):
        fit = jaxnn.fit(
            key, NET, jaxnn.averaged(jaxnn.perceptron()), datasets.students(key), epochs=50
        )
        return fit.status == Status.CONVERGED, fit.loss

    converged, error = jaxnn.sweep(run_trial, 256).values
    assert converged.mean() > 0.8
    assert not error[converged].any()


def test_nested_wrappers_converge(key):
    rule = jaxnn.pocket(jaxnn.averaged(jaxnn.perceptron()))
    fit = jax.jit(lambda key: jaxnn.fit(key, NET, rule, datasets.students(key), epochs=500))(key)
    assert (fit.status, fit.loss) == (Status.CONVERGED, 0)
