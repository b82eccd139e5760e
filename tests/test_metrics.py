import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen
from jax.flatten_util import ravel_pytree

import jaxnn
from jaxnn import Data, Model, Network, losses, metrics

RNG = np.random.default_rng(0)
X, Y, WEIGHT = RNG.normal(size=(12, 3)), RNG.normal(size=(12, 2)), RNG.uniform(size=12)
NET = Network((3, 10, 2))


def flatten_loss(params, data):
    theta, unravel = ravel_pytree(params)
    return lambda theta: losses.mean(losses.squared, NET, unravel(theta), data), theta


def test_sharpness_and_gradient_norm_match_dense_derivatives(key, x64):
    params = NET.init(key)
    compute_loss, theta = flatten_loss(params, Data(X[1:], Y[1:], WEIGHT[1:]))
    is_first = np.arange(12) == 0
    data = Data(np.where(is_first[:, None], np.nan, X), Y, WEIGHT * ~is_first)
    arguments = losses.squared, NET, params, data
    expected = np.linalg.eigvalsh(jax.jit(jax.hessian(compute_loss))(theta))[-1]
    np.testing.assert_allclose(metrics.compute_sharpness(*arguments), expected, rtol=1e-10)
    expected = np.linalg.norm(jax.jit(jax.grad(compute_loss))(theta))
    np.testing.assert_allclose(metrics.compute_gradient_norm(*arguments), expected, rtol=1e-10)


def compute_quadratic_sharpness(eigenvalues):
    model = Model(lambda key: jnp.zeros(len(eigenvalues)), lambda params, x: x)
    loss = losses.objective(lambda net, params, batch: (eigenvalues @ params**2 / 2)[None])
    return metrics.compute_sharpness(loss, model, jnp.ones(len(eigenvalues)), Data(X[:1]))


def test_sharpness_is_the_largest_eigenvalue_of_hard_spectra():
    spectra = np.stack(
        [
            np.linspace(-100, 1, 200),  # the largest magnitude is negative
            np.linspace(0, 1, 200),  # no gap
            np.repeat([-3.0, -2.0], 100),  # negative, with a small invariant subspace
            np.zeros(200),
            np.append(np.ones(199), 1.01),
            1e-12 * np.geomspace(1e-3, 1, 200),
        ]
    )
    actual = jax.vmap(compute_quadratic_sharpness)(spectra)
    np.testing.assert_allclose(actual, spectra.max(axis=1), rtol=1e-3)


def test_sharpness_is_differentiable():
    gradient = jax.grad(compute_quadratic_sharpness)(jnp.array([1.0, 3.0, 2.0]))
    np.testing.assert_allclose(gradient, [0, 1, 0], atol=1e-5)


def test_sharpness_never_forms_the_hessian():
    eigenvalues = np.append(np.ones(300_000), 2)  # its Hessian would take 360 GB
    np.testing.assert_allclose(compute_quadratic_sharpness(eigenvalues), 2, rtol=1e-3)


@pytest.mark.parametrize("block_elements", [500, 2**22])
def test_ntk_matches_the_jacobian(key, x64, monkeypatch, block_elements):
    monkeypatch.setattr(metrics, "NTK_BLOCK_ELEMENTS", block_elements)
    theta, unravel = ravel_pytree(params := NET.init(key))
    jacobian = jax.jit(jax.jacobian(lambda theta: NET(unravel(theta), X).ravel()))(theta)
    np.testing.assert_allclose(metrics.compute_ntk(NET, params, X), jacobian @ jacobian.T, 0, 1e-12)


def test_derivatives_exclude_a_models_state(key):
    modes = {"use_running_average": False}, {"use_running_average": True}
    model = Model.from_linen(linen.BatchNorm(epsilon=0), X[:, :1], *modes)
    x = X[:, :1].astype(np.float32)
    with jax.numpy_rank_promotion("allow"):
        kernel = metrics.compute_ntk(model, model.init(key), x)
        norm = metrics.compute_gradient_norm(losses.squared, model, model.init(key), Data(x, x - 1))
    np.testing.assert_allclose(kernel, x @ x.T + 1, atol=1e-5)
    np.testing.assert_allclose(norm, 2 * np.hypot(x.mean(), 1), rtol=1e-5)


def test_metrics_are_recorded_in_a_sweep():
    data = Data(X, Y.argmax(axis=1))

    def measure_params(params):
        sharpness = metrics.compute_sharpness(losses.softmax, NET, params, data)
        return sharpness, metrics.compute_accuracy(NET, params, data)

    def run_trial(key):
        rule = jaxnn.descent(optax.sgd(0.3), losses.softmax)
        return jaxnn.fit(key, NET, rule, data, epochs=4, record=measure_params, at=[4])

    run = jax.tree.map(lambda leaf: leaf[-1], jaxnn.sweep(run_trial, 16).values)
    np.testing.assert_allclose(np.ravel(run.history), measure_params(run.params), rtol=1e-4)
    assert run.history[1].item() == pytest.approx(
        np.mean(NET(run.params, X).argmax(axis=1) == data.y)
    )


def test_metrics_reject_invalid_labels(key):
    with pytest.raises(ValueError, match="class index from 0 to 1"):
        metrics.compute_sharpness(losses.softmax, NET, NET.init(key), Data(X, np.full(12, 2)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Data(X, np.zeros(12), np.ones((12, 1))), r"weight has shape \(12, 1\)"),
        (Data(X, np.zeros(1)), r"12 rows, but y has shape \(1,\)"),
        (Data({"a": X, "b": X[:1]}, np.zeros(12)), "unequal row counts"),
    ],
)
def test_metrics_reject_mismatched_shapes(key, data, message):
    with pytest.raises(ValueError, match=message):
        metrics.compute_accuracy(NET, NET.init(key), data)
    with pytest.raises(ValueError, match=message):
        metrics.compute_gradient_norm(losses.softmax, NET, NET.init(key), data)
