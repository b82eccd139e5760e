"""Sequences, several inputs, and an objective's auxiliary values."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import Data, Model, Network, Status, losses, metrics

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 5, 2)), RNG.integers(0, 3, (6, 5))
WEIGHT = RNG.uniform(size=(6, 5)) * (np.arange(5) < np.array([5, 3, 0, 1, 4, 2])[:, None])
NET = Network((2, 4, 3))
TOKENWISE = Model(NET.init, NET.scores)


@losses.objective
def compute_token_losses(net, params, batch):
    return losses.softmax(net(params, batch.x), batch.y)


@pytest.mark.parametrize("weight", [None, WEIGHT, WEIGHT[:, 0]], ids=["none", "tokens", "rows"])
@pytest.mark.parametrize(
    ("rule", "y"),
    [
        (jaxnn.descent(optax.sgd(0.3), losses.softmax), Y),
        (jaxnn.descent(optax.sgd(0.3), compute_token_losses), Y),
        (jaxnn.descent(optax.sgd(0.3), losses.hinge), np.eye(3)[Y]),
        (jaxnn.descent(optax.sgd(0.3), optax.losses.huber_loss), np.eye(3)[Y]),
        (jaxnn.levenberg_marquardt(0.0), np.eye(3)[Y]),
    ],
    ids=["softmax", "objective", "hinge", "huber", "least squares"],
)
def test_tokens_train_like_rows(key, x64, rule, y, weight):
    flat_weight = None if weight is None else np.broadcast_to(weight.T, (5, 6)).T.ravel()
    flat = Data(X.reshape(30, 2), y.reshape(30, *y.shape[2:]), flat_weight)
    actual = jaxnn.fit(key, TOKENWISE, rule, Data(X, y, weight), epochs=3)
    expected = jaxnn.fit(key, NET, rule, flat, epochs=3)
    chex.assert_trees_all_close(actual.params, expected.params, atol=1e-7)
    np.testing.assert_allclose(actual.loss, expected.loss)


@pytest.mark.parametrize("padding", [-100, np.nan])
def test_token_of_weight_zero_drops_its_target_and_keeps_its_input(key, padding):
    model = Model(NET.init, lambda params, x: NET(params, x[:, ::-1]))
    rule = jaxnn.descent(optax.sgd(0.3), losses.softmax, batch_size=1)
    padded = Data(X, np.where(WEIGHT > 0, Y, padding), WEIGHT)
    run = jaxnn.fit(key, model, rule, padded, epochs=2)
    assert (run.status, run.updates) == (Status.EXHAUSTED, 10)
    logits = np.asarray(model(run.params, X))
    token_losses = optax.softmax_cross_entropy_with_integer_labels(logits, Y)
    np.testing.assert_allclose(run.loss, np.average(token_losses, weights=WEIGHT), rtol=1e-5)
    accuracy = np.average(logits.argmax(axis=-1) == Y, weights=WEIGHT)
    np.testing.assert_allclose(metrics.compute_accuracy(model, run.params, padded), accuracy, 1e-5)


def test_sequence_with_one_output_takes_signs():
    scores, y = X[..., :1], np.sign(X[..., 1])
    np.testing.assert_allclose(losses.logistic(scores, y), np.logaddexp(0, -y * X[..., 0]), 1e-5)


@pytest.mark.parametrize(
    "pack", [lambda a, b: {"a": a, "b": b}, lambda a, b: (a, (b,))], ids=["dict", "tuple"]
)
def test_pytree_of_inputs_trains_like_one_array(key, pack):
    def apply_model(params, x):
        real, integer = jax.tree.leaves(x)
        assert jnp.issubdtype(integer.dtype, jnp.integer)
        return NET(params, jnp.column_stack([real, integer]))

    rule = jaxnn.descent(optax.adam(0.1), losses.softmax, batch_size=4)
    real, integer, targets = X[:, 0, 0], Y[:, 1], (Y[:, 0], WEIGHT[:, 0])
    data = Data(pack(real, integer), *targets)
    joined = Data(np.column_stack([real, integer]), *targets)
    actual = jaxnn.fit(key, Model(NET.init, apply_model), rule, data, epochs=3, valid=data[:2])
    expected = jaxnn.fit(key, NET, rule, joined, epochs=3, valid=joined[:2])
    chex.assert_trees_all_close(actual.params, expected.params, atol=1e-5)
    assert repr(data[:2]).startswith("Data(2 rows: x[")


def test_auxiliary_values_are_recorded(key):
    @losses.objective
    def compute_penalized_loss(net, params, batch):
        errors, penalty = losses.per_row(losses.softmax, net, params, batch), params[0].var()
        return errors + penalty, {"error": errors.mean(), "penalty": penalty}

    rule = jaxnn.descent(optax.sgd(0.1), compute_penalized_loss)
    record = {"parts": "aux", "total": "loss"}
    history = jaxnn.fit(key, NET, rule, Data(X[:, 0], Y[:, 0]), epochs=4, record=record).history
    np.testing.assert_allclose(sum(history["parts"].values()), history["total"], rtol=1e-5)
    assert history["total"][-1] < history["total"][0]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (Data({"a": X, "b": X[:4]}, Y), {}, r"data.x.*x\['a'\] has 6, x\['b'\] has 4"),
        (Data({"a": X, "b": X * np.nan}, Y), {}, r"x\['b'\] holds NaN or infinity in row 0"),
        (Data(X, Y[:, :4]), {}, r"y has shape \(6, 4\).*\(rows, 5, 3\)"),
        (Data(X, Y[:, 0]), {}, r"y has shape \(6,\).*\(rows, 5, 3\)"),
        (Data(X, Y, WEIGHT[:, :4]), {}, r"weight has shape \(6, 4\); expected \(6,\) or \(6, 5\)"),
        (Data(X, np.where(np.arange(6)[:, None] == 4, 3, Y)), {}, "class index.*row 4"),
        (Data(X, Y), {"record": "aux"}, "softmax, which returns no auxiliary values"),
    ],
)
def test_invalid_data_raises_descriptive_error(key, data, options, message):
    model = Model(NET.init, lambda params, x: NET(params, jax.tree.leaves(x)[0]))
    with pytest.raises(ValueError, match=message):
        jaxnn.fit(
            key, model, jaxnn.descent(optax.sgd(1), losses.softmax), data, epochs=1, **options
        )


def test_next_token_objective_trains_with_padding_labels_and_a_line_search(key):
    @losses.objective
    def compute_next_token_losses(net, params, batch):
        logits = net(params, batch.x[:, :-1].clip(0))
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch.x[:, 1:])

    model = Model(lambda key: jnp.zeros((3, 3)), lambda table, x: table[x])
    rule = jaxnn.descent(optax.lbfgs(), compute_next_token_losses)
    tokens = (np.arange(6)[:, None] + np.arange(5)) % 3
    padded = np.where(WEIGHT > 0, tokens, -100)
    for data in Data(tokens), Data(padded, weight=padded[:, 1:] >= 0):
        assert jaxnn.fit(key, model, rule, data, epochs=10).loss < 0.05
