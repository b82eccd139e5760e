"""Objectives, residual functions and the trainable mask."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import Data, Model, Network, Status, losses, masks

LINEAR, NET = Network((3, 1)), Network((3, 4, 1))
X, Y = np.split(np.random.default_rng(0).normal(size=(300, 4)), [3], axis=1)
DATA, Z = Data(X, Y), np.column_stack([X, np.ones(300)])


@losses.objective
def compute_ridge_loss(net, params, batch):
    return (net(params, batch.x) - batch.y)[:, 0] ** 2 + 0.5 * jnp.sum(params[0] ** 2)


def test_penalty_objective_gives_ridge_solution_and_is_monitored(key, x64):
    w = np.linalg.solve(Z.T @ Z / 300 + 0.5 * np.eye(4), Z.T @ Y / 300)
    min_loss = np.mean((Z @ w - Y) ** 2) + 0.5 * np.sum(w**2)
    rule = jaxnn.pocket(jaxnn.descent(optax.sgd(0.2), compute_ridge_loss))
    run = jaxnn.fit(key, LINEAR, rule, DATA, epochs=500, target=min_loss + 1e-12, patience=9)
    assert run.status == Status.CONVERGED
    np.testing.assert_allclose(run.params[0], w.T, atol=1e-5)
    np.testing.assert_allclose(run.loss, min_loss, rtol=1e-10)


def test_residuals_may_couple_the_rows_and_need_no_targets(key, x64):
    def compute_centered_residuals(net, params, batch):
        error = net(params, batch.x)[:, 0] - jnp.sin(batch.x[:, 0])
        return jnp.column_stack([error - error.mean(), jnp.full(len(error), params[0][0, -1] - 7)])

    run = jaxnn.fit(
        key,
        LINEAR,
        jaxnn.levenberg_marquardt(1e-14, residuals=compute_centered_residuals),
        Data(X),
        epochs=1,
    )
    w, squares = np.linalg.lstsq(Z, np.sin(X[:, 0]))[:2]
    np.testing.assert_allclose(run.params[0][0], [*w[:3], 7], atol=1e-10)
    np.testing.assert_allclose(run.loss, squares[0] / 600)


def test_objective_receives_integer_labels(key):
    @losses.objective
    def compute_cross_entropy(net, params, batch):
        return optax.softmax_cross_entropy_with_integer_labels(net(params, batch.x), batch.y)

    data, net = Data(X, X.argmax(axis=1)), Network((3, 3))
    rules = (
        jaxnn.descent(optax.sgd(0.5), loss, 50) for loss in (compute_cross_entropy, losses.softmax)
    )
    chex.assert_trees_all_close(
        *(jaxnn.fit(key, net, r, data, epochs=2)[:5] for r in rules), atol=1e-5
    )


@pytest.mark.parametrize(
    ("rule", "data", "message"),
    [
        (jaxnn.descent(optax.sgd(0.1)), Data(X), "no targets.*objective"),
        (
            jaxnn.descent(optax.sgd(0.1), losses.objective(lambda n, p, b: n(p, b.x).mean())),
            DATA,
            r"one value for each.*shape \(\).*Do not average",
        ),
        (
            jaxnn.descent(optax.sgd(0.1), losses.objective(lambda n, p, b: n(p, b.x) - b.y.T)),
            DATA,
            r"shape \(300, 300\)",
        ),
        (jaxnn.levenberg_marquardt(residuals=lambda n, p, b: p[0][0]), DATA, r"\(rows, k\)"),
        (jaxnn.descent(optax.sgd(0.1), free=(np.ones((4, 4)),)), DATA, "mask has shapes"),
        (
            jaxnn.levenberg_marquardt(residuals=lambda n, p, b: n(p, b.x) - b.y),
            Data(X, Y[:, 0]),
            "every row against every other",
        ),
        (jaxnn.descent(optax.sgd(0.1), free={"a": True}), DATA, "mask has shapes"),
        (jaxnn.levenberg_marquardt(free=(np.ones((4, 4)), np.ones((5, 1)))), DATA, "mask has"),
    ],
)
@jax.numpy_rank_promotion("allow")
def test_invalid_objective_or_mask_raises_descriptive_error(key, rule, data, message):
    with pytest.raises(ValueError, match=message):
        jaxnn.fit(key, NET, rule, data, epochs=1)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.chain(optax.clip_by_global_norm(0.1), optax.adamw(0.1, weight_decay=0.5)),
        optax.lbfgs(),
        optax.contrib.schedule_free_adamw(0.1, weight_decay=0.1),
    ],
)
def test_frozen_params_behave_like_constants(key, x64, optimizer):
    first, last = NET.init(key)
    rule = jaxnn.descent(optimizer, free=masks.layers(NET, 0))
    actual = jaxnn.fit(key, NET, rule, DATA, epochs=8, params=(first, last)).params
    model = Model(lambda key: first, lambda w, x: NET((w, last), x))
    expected = jaxnn.fit(key, model, jaxnn.descent(optimizer), DATA, epochs=8).params
    np.testing.assert_array_equal(actual[1], last)
    np.testing.assert_allclose(actual[0], expected, atol=1e-8)


def test_objective_may_vmap_over_its_batch(key):
    @losses.objective
    def compute_rowwise_loss(net, params, batch):
        return jax.vmap(lambda row: jnp.sum((net(params, row.x) - row.y) ** 2))(batch)

    rules = (jaxnn.descent(optax.sgd(0.1), loss) for loss in (compute_rowwise_loss, losses.squared))
    np.testing.assert_allclose(
        *(jaxnn.fit(key, LINEAR, r, DATA, epochs=2).loss for r in rules), 1e-5
    )
    with pytest.raises(TypeError, match="objective"):
        jaxnn.descent(optax.sgd(0.1), compute_rowwise_loss.function)
