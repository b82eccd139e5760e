"""The certified values and their data are from NIST's Statistical Reference Datasets."""

from importlib.resources import files

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from statsmodels.datasets import longley

import jaxnn
from jaxnn import Data, Network, Status, datasets, initializers, losses

RULE = jaxnn.levenberg_marquardt()


def test_matches_certified_nist_norris_values(key, x64):
    path = files("scipy") / "stats/tests/data/nist_linregress/Norris.dat"
    y, x = np.loadtxt(str(path), skiprows=60).T
    fit = jaxnn.fit(key, Network((1, 1)), RULE, Data(x[:, None], y), epochs=1000)
    np.testing.assert_allclose(fit.params[0][0], [1.00211681802045, -0.262323073774029], rtol=1e-7)
    assert fit.status == Status.STALLED


def test_matches_certified_nist_longley_values(key, x64):
    table = longley.load()
    fit = jaxnn.fit(key, Network((6, 1)), RULE, Data(table.exog, table.endog), epochs=1000)
    np.testing.assert_allclose(fit.params[0][0, -1], -3482258.63459582, rtol=1e-6)
    np.testing.assert_allclose(16 * fit.loss, 836424.055505915, rtol=1e-9)


def test_matches_certified_nist_rat42_values(key, x64):
    days = np.array([9.0, 14, 21, 28, 42, 57, 63, 70, 79])
    growth = np.array([8.93, 10.8, 18.59, 22.33, 39.35, 56.11, 61.73, 64.62, 67.08])
    initial_params = np.array([[0.1, -1.0]]), np.array([[100.0, 0.0]])
    rule = jaxnn.levenberg_marquardt(free=(np.ones((1, 2)), np.array([[1, 0]])))
    net = Network((1, 1, 1), jax.nn.sigmoid)
    fit = jaxnn.fit(key, net, rule, Data(days[:, None], growth), epochs=1000, params=initial_params)
    np.testing.assert_allclose(9 * fit.loss, 8.0565229338, rtol=1e-10)
    assert fit.params[1][0, 1] == 0


@pytest.mark.parametrize(
    "function", [lambda x: jnp.sin(2 * jnp.pi * x), lambda x: 1 / (1 + 25 * x**2)]
)
def test_median_rmse_on_smooth_function_is_below_1e_minus_7(x64, function):
    net = Network((1, 30, 1), initializer=initializers.spread())

    def run_trial(key):
        fit = jaxnn.fit(
            key, net, RULE, datasets.sampled(key, function, 200, even=True), epochs=2000
        )
        return losses.mean(losses.squared, net, fit.params, datasets.sampled(key, function, 1000))

    assert np.sqrt(np.median(jaxnn.sweep(run_trial, 5).values)) < 1e-7


def test_blockwise_multi_output_step_matches_lstsq(key, x64):
    x, y = np.split(np.random.default_rng(0).normal(size=(1001, 5)), [3], axis=1)
    rule = jaxnn.levenberg_marquardt(damping=1e-14)
    fit = jaxnn.fit(key, Network((3, 2)), rule, Data(x, y), epochs=1)
    expected = np.linalg.lstsq(np.column_stack([x, np.ones(1001)]), y)[0].T
    np.testing.assert_allclose(fit.params[0], expected, atol=1e-11)


def test_full_jacobian_is_not_materialized(key):
    net, row_count = Network((10, 40, 1)), 500_000
    data = Data(
        jax.ShapeDtypeStruct((row_count, 10), "float32"),
        jax.ShapeDtypeStruct((row_count,), "float32"),
    )
    train = jax.jit(lambda data: jaxnn.fit(key, net, RULE, data, epochs=3).params)
    temp_bytes = train.lower(data).compile().memory_analysis().temp_size_in_bytes
    assert temp_bytes < 0.05 * row_count * 481 * 4


def test_param_count_above_limit_raises(key):
    with pytest.raises(ValueError, match=r"too large.*lbfgs"):
        jaxnn.fit(key, Network((2, 100, 100, 1)), RULE, datasets.moons(key), epochs=1)
