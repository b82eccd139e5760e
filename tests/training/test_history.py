"""Recording with `record`, `every` and `at`."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import Data, Network, datasets, losses
from jaxnn.training import history

LINEAR, MLP = Network((2, 1)), Network((2, 8, 1))
ADAM = jaxnn.descent(optax.adam(0.05))
DATA = Data(np.array([[0.0, 1.0], [1.0, 0.0]]), np.array([-1.0, 1.0]))


def test_recording_custom_function_does_not_change_training(key):
    data = datasets.moons(key)
    unrecorded = jaxnn.fit(key, MLP, ADAM, data, epochs=25)
    record = {"size": lambda params: jnp.abs(params[0]).sum(), "updates": "updates"}
    fit = jaxnn.fit(key, MLP, ADAM, data, epochs=25, record=record, every=10)
    assert unrecorded.history is None
    assert fit.history["updates"].tolist() == [0, 10, 20, 25]
    np.testing.assert_allclose(
        fit.history["size"][-1], np.abs(unrecorded.params[0]).sum(), rtol=1e-5
    )


def test_every_step_records_each_update(key):
    data = datasets.gate(key, "and")
    net = Network((2, 1), initializer=jaxnn.initializers.zeros)
    fit = jaxnn.fit(key, net, jaxnn.perceptron(), data, epochs=20, record="params", every="step")
    assert fit.history[0].shape == (81, 1, 3)
    assert np.diff(fit.history[0], axis=0).any(axis=(1, 2)).sum() == fit.updates > 0
    assert fit.epochs < 20


def test_at_selects_epochs_and_record_evaluates_extra_data(key):
    data, test = datasets.moons(key), datasets.moons(jax.random.key(1), 30)
    full = jaxnn.fit(key, MLP, ADAM, data, epochs=25, record="params")
    record, at = {"test": test, "memory": "memory"}, [0, 1, 1, 20, 10]
    selected = jaxnn.fit(key, MLP, ADAM, data, epochs=25, record=record, at=at)
    expected = [losses.mean(losses.squared, MLP, [m[i] for m in full.history], test) for i in at]
    np.testing.assert_allclose(selected.history["test"], expected, rtol=1e-4)
    assert selected.at.tolist() == selected.history["memory"][0][0].count.tolist() == at
    chex.assert_trees_all_close(selected[:5], full[:5], atol=1e-5)


def test_fit_at_holds_epoch_of_each_entry(key):
    def record_updates(rule=ADAM, **options):
        return jaxnn.fit(key, LINEAR, rule, DATA, record="updates", **options)

    first = record_updates(epochs=250, every=100)
    assert first.at.tolist() == first.history.tolist() == [0, 100, 200, 250]
    assert record_updates(epochs=5, at=[0, 5], resume=first).at.tolist() == [250, 255]
    assert record_updates(jaxnn.hebb(), epochs=2, every="step").at.tolist() == [0, 0.5, 1, 1.5, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": [0, 11]}, "0 to epochs=10. Increase"),
        ({"at": [-1]}, "ranges from -1"),
        ({"at": [1.5]}, "integer epochs"),
        ({"at": 3}, "list"),
        ({"at": [1], "every": 2}, "not both"),
        ({"at": [1], "record": None}, "at requires record"),
        ({"record": Data(np.ones((2, 3)), np.ones(2))}, "2 input"),
    ],
)
def test_invalid_recording_option_raises_descriptive_error(key, options, message):
    with pytest.raises(ValueError, match=message):
        jaxnn.fit(key, LINEAR, ADAM, DATA, epochs=10, **{"record": "loss", **options})


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 2**40, "record": "loss"},
        {"epochs": 2**40, "record": "loss", "every": "step"},
        {"epochs": 2**40, "record": "loss", "at": range(2**40)},
        {"epochs": 1000, "record": lambda params: jnp.zeros(10**6)},
        {"epochs": 1000, "record": lambda params: jnp.zeros(10**6), "every": "step"},
    ],
)
def test_oversized_history_raises_memory_error(key, monkeypatch, options):
    monkeypatch.setattr(history, "get_free_memory", lambda: 10**9)
    with pytest.raises(MemoryError, match=rf"epochs={options['epochs']}.*every="):
        jaxnn.fit(key, LINEAR, jaxnn.perceptron(), DATA, **options)
