import jax
import numpy as np
import optax
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import Perceptron

import jaxnn
from jaxnn import Data, Network, Status, datasets, initializers, losses, separability


def make_zero_network(inputs, outputs=1, bias=1.0):
    return Network((inputs, outputs), output=jaxnn.sign, bias=bias, initializer=initializers.zeros)


@pytest.mark.parametrize(("rate", "margin", "bias"), [(1.0, 0.0, 1.0), (0.3, 2.0, 5.0)])
def test_perceptron_matches_numpy_loop(key, x64, rate, margin, bias):
    data = datasets.random_labels(key, 30, 4)
    w, updates = np.zeros(5), 0
    for _ in range(20):
        for x, t in zip(np.asarray(data.x), np.asarray(data.y), strict=True):
            if t * (w @ np.append(x, bias)) <= margin:
                w, updates = w + rate * t * np.append(x, bias), updates + 1
    rule = jaxnn.perceptron(rate, margin)
    fit = jaxnn.fit(key, make_zero_network(4, bias=bias), rule, data, epochs=20, shuffle=False)
    np.testing.assert_allclose(fit.params[0][0], w, atol=1e-11)
    assert (fit.updates, fit.epochs, fit.status) == (updates, 20, Status.EXHAUSTED)


@pytest.mark.parametrize("weighted", [False, True])
def test_perceptron_matches_scikit_learn(key, x64, weighted):
    x, y, _ = jax.tree.map(np.asarray, datasets.students(key, spread=12.0, separable=False))
    weight = np.arange(100) % 3 if weighted else None
    expected = Perceptron(shuffle=False, tol=None, max_iter=30).fit(x, y, sample_weight=weight)
    actual = jaxnn.fit(
        key, make_zero_network(2), jaxnn.perceptron(), Data(x, y, weight), epochs=30, shuffle=False
    )
    np.testing.assert_allclose(
        actual.params[0][0], np.append(expected.coef_, expected.intercept_), rtol=1e-12
    )


def test_multiclass_perceptron_matches_numpy_loop(key, x64):
    x, y = load_iris(return_X_y=True)
    x = x + np.random.default_rng(0).normal(0, 1e-3, x.shape)  # so that no scores tie
    w = np.zeros((3, 5))
    for _ in range(10):
        for row, label in zip(np.column_stack([x, np.ones(150)]), y, strict=True):
            competitor = np.argmax(np.where(np.arange(3) == label, -np.inf, w @ row))
            if w[label] @ row <= w[competitor] @ row:
                w[label], w[competitor] = w[label] + row, w[competitor] - row
    fit = jaxnn.fit(
        key, make_zero_network(4, 3), jaxnn.perceptron(), Data(x, y), epochs=10, shuffle=False
    )
    np.testing.assert_allclose(fit.params[0], w, atol=1e-10)


@pytest.mark.parametrize("outputs", [1, 3])
def test_perceptron_matches_sgd_on_perceptron_loss(key, x64, outputs):
    data = datasets.random_labels(key, 40, 3)
    data = data if outputs == 1 else Data(data.x, np.arange(40) % 3)
    rules = jaxnn.perceptron(), jaxnn.descent(optax.sgd(1.0), losses.perceptron, batch_size=1)
    a, b = (
        jaxnn.fit(key, make_zero_network(3, outputs), rule, data, epochs=10).params[0]
        for rule in rules
    )
    assert a.any()
    np.testing.assert_allclose(a, b, atol=1e-12)


def test_perceptron_converges_on_iris_with_known_counts(key, x64):
    x, y = load_iris(return_X_y=True)
    data = Data(x[:100, :2], 2 * y[:100] - 1)
    fit = jaxnn.fit(
        key, make_zero_network(2), jaxnn.perceptron(), data, epochs=10**6, shuffle=False
    )
    assert (fit.status, fit.epochs, fit.updates) == (Status.CONVERGED, 721, 1562)


def test_mistake_count_never_exceeds_novikoff_bound():
    def run_trial(key):
        data = datasets.teacher_student(key, 30, 5)
        fit = jaxnn.fit(key, make_zero_network(5), jaxnn.perceptron(), data, epochs=10**6)
        return data, fit.updates, fit.status, fit.loss

    data, updates, status, error = jaxnn.sweep(run_trial, 300).values
    assert (status == Status.CONVERGED).all()
    assert not error.any()
    assert (updates <= separability.mistake_bound(data)).all()


def test_hebb_sums_the_labelled_rows(key):
    data = datasets.random_labels(key, 20, 3)
    fit = jaxnn.fit(key, make_zero_network(3), jaxnn.hebb(0.5), data, epochs=1)
    expected = 0.5 * data.y @ np.column_stack([data.x, np.ones(20)])
    np.testing.assert_allclose(fit.params[0][0], expected, atol=1e-5)


def test_network_with_hidden_layer_raises(key):
    with pytest.raises(ValueError, match=r"one layer.*descent"):
        jaxnn.fit(key, Network((2, 3, 1)), jaxnn.perceptron(), datasets.gate(key, "or"), epochs=1)
