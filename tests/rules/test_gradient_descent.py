import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import Data, Network, Status, datasets, losses

THREE_POINTS = Data(np.array([[2.2], [3.1], [3.9]]), np.array([5.0, 7.0, 9.0]))


@pytest.mark.parametrize(
    ("rule", "epochs"),
    [
        (jaxnn.descent(optax.sgd(0.092)), 50_000),
        (jaxnn.descent(optax.lbfgs()), 100),
        (jaxnn.levenberg_marquardt(), 100),
    ],
)
def test_rule_reaches_least_squares_solution(key, x64, rule, epochs):
    fit = jaxnn.fit(key, Network((1, 1)), rule, THREE_POINTS, epochs=epochs)
    np.testing.assert_allclose(fit.params[0][0], [510 / 217, -45 / 217], atol=1e-7)
    np.testing.assert_allclose(3 * fit.loss, 2 / 217, rtol=1e-10)


def test_unstable_learning_rate_reports_diverged(key):
    fit = jaxnn.fit(
        key, Network((1, 1)), jaxnn.descent(optax.sgd(0.093)), THREE_POINTS, epochs=10**6
    )
    assert fit.status == Status.DIVERGED
    assert fit.epochs < 10**5


def test_descent_matches_optax_loop_with_partial_last_batch(key, x64):
    net, (x, y, _) = Network((2, 4, 1)), datasets.moons(key, 10)
    optimizer = optax.chain(
        optax.clip_by_global_norm(0.5), optax.adamw(optax.linear_schedule(0.1, 0, 12))
    )
    params = net.init(key)
    state = optimizer.init(params)
    compute_gradient = jax.jit(jax.grad(lambda p, x, y: jnp.mean((net(p, x)[:, 0] - y) ** 2)))
    for rows in [slice(0, 4), slice(4, 8), slice(8, 10)] * 3:
        updates, state = optimizer.update(compute_gradient(params, x[rows], y[rows]), state, params)
        params = optax.apply_updates(params, updates)
    fit = jaxnn.fit(
        key, net, jaxnn.descent(optimizer, batch_size=4), Data(x, y), epochs=3, shuffle=False
    )
    assert fit.updates == 9
    for actual, expected in zip(fit.params, params, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("rule", [jaxnn.descent(optax.sgd(0.1)), jaxnn.levenberg_marquardt()])
def test_integer_sample_weight_equals_repeated_rows(key, x64, rule):
    net, data, weight = Network((2, 3, 1)), datasets.moons(key, 12), np.arange(12) % 3
    repeated = data.take(np.repeat(np.arange(12), weight))
    a, b = (
        jaxnn.fit(key, net, rule, d, epochs=5) for d in (data._replace(weight=weight), repeated)
    )
    np.testing.assert_allclose(a.params[0], b.params[0], atol=1e-8)


def test_momentum_skips_dropped_rows(key):
    net, data, is_kept = Network((2, 1)), datasets.moons(key, 12), np.arange(12) % 3 > 0
    rule = jaxnn.descent(optax.adam(0.1), batch_size=1)
    variants = data._replace(weight=is_kept), data.take(is_kept)
    a, b = (jaxnn.fit(key, net, rule, d, epochs=3, shuffle=False) for d in variants)
    np.testing.assert_allclose(a.params[0], b.params[0], atol=1e-5)
    assert a.updates == b.updates == 24


def test_lbfgs_stalls_at_the_minimum(key, x64):
    fit = jaxnn.fit(key, Network((1, 1)), jaxnn.descent(optax.lbfgs()), THREE_POINTS, epochs=10**6)
    assert fit.status == Status.STALLED
    assert fit.epochs < 100


def test_classification_loss_trains_network_with_sign_output(key):
    net, data = Network((2, 1), output=jaxnn.sign), datasets.gate(key, "and")
    fit = jaxnn.fit(key, net, jaxnn.descent(optax.adam(0.1), losses.logistic), data, epochs=200)
    assert (net(fit.params, data.x)[:, 0] == data.y).all()


@pytest.mark.parametrize(
    ("net", "loss", "message"),
    [
        (Network((2, 1), output=jaxnn.sign), losses.squared, "output activation"),
        (Network((2, 2, 1), jaxnn.sign), losses.logistic, "hidden activation"),
        (Network((2, 2, 1), lambda z: jnp.where(z > 0, 1.0, 0.0)), losses.squared, "hidden"),
        (Network((2, 1)), losses.error, "differentiable loss"),
    ],
)
def test_zero_gradient_activation_or_loss_raises(key, net, loss, message):
    with pytest.raises(ValueError, match=message):
        jaxnn.fit(key, net, jaxnn.descent(optax.sgd(0.1), loss), datasets.gate(key, "or"), epochs=1)


def test_optimizer_factory_raises_type_error():
    with pytest.raises(TypeError, match="constructed Optax transformation"):
        jaxnn.descent(optax.adam)
