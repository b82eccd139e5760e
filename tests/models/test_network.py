import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnn
from jaxnn import Network, initializers


@pytest.mark.parametrize(
    ("hidden", "formula"),
    [
        (jnp.tanh, np.tanh),
        (jax.nn.relu, lambda z: np.maximum(z, 0)),
        (jax.nn.sigmoid, lambda z: 1 / (1 + np.exp(-z))),
        (jaxnn.sign, np.sign),
        (lambda z: z**3, lambda z: z**3),
    ],
)
def test_forward_pass_matches_numpy_reference(key, x64, hidden, formula):
    net = Network((3, 5, 4, 2), hidden, output=jnp.sin, bias=7.0)
    params = net.init(key)
    x = np.random.default_rng(0).normal(size=(2, 6, 3))

    def compute_expected_row(row):
        h = np.asarray(params[0]) @ np.append(row, 7.0)
        for matrix in params[1:]:
            h = np.asarray(matrix) @ np.append(formula(h), 1.0)
        return np.sin(h)

    np.testing.assert_allclose(
        net(params, x), np.apply_along_axis(compute_expected_row, -1, x), atol=1e-8
    )
    assert net(params, x[0, 0]).shape == (2,)


def test_sign_maps_zero_to_zero():
    assert jaxnn.sign(jnp.array([-2.0, 0.0, 0.1])).tolist() == [-1, 0, 1]


def test_augment_keeps_fractional_bias_for_integer_inputs():
    assert Network((1, 1), bias=0.5).augment(jnp.array([3])).tolist() == [3, 0.5]


def test_bias_may_be_traced():
    def compute_output(bias):
        return Network((1, 1), bias=bias)((jnp.array([[2.0, 3.0]]),), jnp.ones(1))[0]

    assert jax.vmap(compute_output)(jnp.array([0.0, 10.0])).tolist() == [2, 32]


@pytest.mark.parametrize("hidden", [jnp.tanh, jax.nn.relu, jax.nn.sigmoid, jaxnn.identity])
def test_default_initializer_keeps_score_variance_near_one(key, hidden):
    net = Network((200, 200, 200, 200, 200, 200), hidden)
    scores = net(net.init(key), jax.random.normal(jax.random.key(1), (100, 200)))
    assert 0.6 < jnp.sqrt(jnp.mean(scores**2)) < 1.6


def test_spread_places_one_unit_in_each_subinterval(key):
    w, b = Network((1, 10, 1), bias=4.0, initializer=initializers.spread(20, 30)).init(key)[0].T
    assert np.floor(-4 * b / w).tolist() == list(range(20, 30))


def test_zeros_initializer_returns_zero_matrices(key):
    assert not Network((2, 3), initializer=initializers.zeros).init(key)[0].any()


@pytest.mark.parametrize("sizes", [(2,), (2, 0), (2, 1.5)])
def test_invalid_sizes_raise(sizes):
    with pytest.raises(ValueError, match="positive integers"):
        Network(sizes)


def test_mismatched_input_or_param_shapes_raise(key):
    net = Network((2, 1))
    with pytest.raises(ValueError, match="2 input"):
        net(net.init(key), jnp.ones((4, 3)))
    with pytest.raises(ValueError, match=r"\(1, 3\)"):
        net((jnp.ones((1, 2)),), jnp.ones((4, 2)))


def test_import_loads_no_optional_dependency_and_has_no_side_effect():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxnn
jaxnn.fit, jaxnn.sweep, jaxnn.save, jaxnn.datasets, jaxnn.stats, jaxnn.levenberg_marquardt
assert not {"matplotlib", "pandas", "sklearn"} & set(sys.modules)
assert before.items() <= jax.config.values.items()
assert not jax.live_arrays()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
