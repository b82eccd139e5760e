"""`fit(steps=)`."""

import chex
import jax
import numpy as np
import optax
import pytest
from matplotlib.figure import Figure

import jaxnn
from jaxnn import Data, Network, Status
from jaxnn.data.array_metadata import get_time_unit

NET = Network((1, 4, 1))
X = np.linspace(-1, 1, 14, dtype=np.float32)[:, None]
DATA = Data(X, np.sin(3 * X))
ADAM = jaxnn.descent(optax.adam(0.05), batch_size=4)  # four steps an epoch, the last of two rows


def sample_rows(key):
    x = jax.random.normal(key, (14, 1))
    return Data(x, x**2)


@pytest.mark.parametrize("data", [DATA, sample_rows])
def test_steps_are_those_of_a_fit_by_epochs(key, data):
    expected = jaxnn.fit(key, NET, ADAM, data, epochs=3, record="params", every="step").history
    run = jaxnn.fit(key, NET, ADAM, data, steps=11, record="params", every=3)
    assert (run.updates, run.epochs, run.status) == (11, 2, Status.EXHAUSTED)
    assert run.at.tolist() == run.history[0].epochs.tolist() == [0, 3, 6, 9, 11]
    assert "after 11 steps" in repr(run)
    chex.assert_trees_all_close(run.history, tuple(a[run.at] for a in expected), atol=1e-6)
    chex.assert_trees_all_close(run.params, tuple(a[11] for a in expected), atol=1e-6)


def test_budget_is_equal_across_dataset_and_batch_sizes():
    def run_trial(key, row_count, batch_size, steps):
        rule = jaxnn.descent(optax.adam(0.05), batch_size=batch_size)
        return jaxnn.fit(key, NET, rule, DATA[:row_count], steps=steps)

    grid = {"row_count": [6, 14], "batch_size": [None, 3]}
    result = jaxnn.sweep(run_trial, 2, grid, points={"steps": [0, 1, 7]})
    for steps in 0, 1, 7:
        assert (result.select(steps=steps).values.updates == steps).all()


@pytest.mark.parametrize(
    ("rule", "options"),
    [(jaxnn.pocket(ADAM), {}), (jaxnn.averaged(ADAM), {}), (ADAM, {"patience": 9})],
)
def test_fit_resumes_exactly_inside_an_epoch(key, tmp_path, rule, options):
    def train_model(steps, resume=None):
        return jaxnn.fit(key, NET, rule, DATA, steps=steps, resume=resume, **options)

    jaxnn.save(tmp_path / "fit", train_model(6))
    resumed = train_model(7, train_model(1, jaxnn.load(tmp_path / "fit")))
    chex.assert_trees_all_close(
        *(jax.tree.leaves(r) for r in (resumed, train_model(14))), atol=1e-6
    )


@pytest.mark.parametrize(("rule", "valid"), [(jaxnn.pocket(ADAM), None), (ADAM, DATA)])
def test_unfinished_epoch_competes_for_the_best_params(key, rule, valid):
    run = jaxnn.fit(key, NET, rule, DATA, steps=3, valid=valid)
    plain = jaxnn.fit(key, NET, ADAM, DATA, steps=3, record="loss")
    assert plain.loss < plain.history[0]
    chex.assert_trees_all_close(run.params, plain.params, atol=1e-6)


def test_budgets_of_both_kinds_resume_each_other(key):
    expected = jaxnn.fit(key, NET, ADAM, DATA, epochs=3)
    first = jaxnn.fit(key, NET, ADAM, DATA, epochs=1)
    second = jaxnn.fit(key, NET, ADAM, DATA, steps=4, resume=first, record="loss", every=2)
    third = jaxnn.fit(key, NET, ADAM, DATA, epochs=1, resume=second, record="loss")
    assert (second.history.epochs.tolist(), get_time_unit(second.history)) == ([4, 6, 8], "step")
    assert (third.history.epochs.tolist(), get_time_unit(third.history)) == ([2, 3], "epoch")
    chex.assert_trees_all_close(third.params, expected.params, atol=1e-6)
    unfinished = jaxnn.fit(key, NET, ADAM, DATA, steps=5)
    skipped = jaxnn.fit(key, NET, ADAM, DATA, epochs=1, resume=unfinished)
    assert (skipped.epochs, skipped.updates) == (3, 9)


def test_perceptron_converges_only_after_a_whole_epoch(key):
    arguments = key, Network((2, 1)), jaxnn.perceptron(), jaxnn.datasets.gate(key, "and")
    expected = jaxnn.fit(*arguments, epochs=100)
    run = jaxnn.fit(*arguments, steps=400, record="updates")
    assert (run.status, run.epochs) == (Status.CONVERGED, expected.epochs)
    assert jaxnn.fit(*arguments, steps=4 * int(run.epochs) - 1).status == Status.EXHAUSTED


def test_step_budget_is_differentiable(key, x64):
    def compute_loss(rate):
        rule = jaxnn.descent(optax.sgd(rate), batch_size=4)
        return jaxnn.fit(key, NET, rule, Data(X.astype(float), DATA.y), steps=6).loss

    expected = (compute_loss(0.1 + 1e-6) - compute_loss(0.1 - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.grad(compute_loss)(0.1), expected, rtol=1e-5)


def test_history_is_labelled_in_steps(tmp_path):
    def run_trial(key):
        return jaxnn.fit(key, NET, ADAM, DATA, steps=6, record="loss", every=2).history

    jaxnn.save(tmp_path / "sweep", jaxnn.sweep(run_trial, 8))
    result = jaxnn.load(tmp_path / "sweep")
    assert result.to_xarray()["step"].values.tolist() == [0, 2, 4, 6]
    jaxnn.plot.learning_curve(ax := Figure().subplots(), result.values)
    assert ax.get_xlabel() == "step"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 2, "steps": 3}, "epochs=2 and steps=3"),
        ({}, "epochs=None and steps=None"),
        ({"steps": -1}, "steps must be an integer of at least 0; got -1"),
        ({"steps": 3, "record": "loss", "at": [4]}, "from 0 to steps=3"),
    ],
)
def test_invalid_budget_raises_descriptive_error(key, options, message):
    with pytest.raises(ValueError, match=message):
        jaxnn.fit(key, NET, ADAM, DATA, **options)


def test_concrete_array_is_a_budget_inside_a_trace(key):
    count = jax.numpy.int32(3)
    run = jax.jit(lambda: jaxnn.fit(key, NET, ADAM, DATA, steps=count, patience=count))()
    assert run.updates == 3


def test_batch_of_dropped_rows_is_not_counted():
    def run_trial(key, row_count):
        data = DATA._replace(weight=np.arange(14) < row_count)
        return jaxnn.fit(key, NET, ADAM, data, steps=9, record="updates", every=3).history

    updates = jaxnn.sweep(run_trial, 16, points={"row_count": [1, 3, 14]}).values
    assert (updates == np.array([0, 3, 6, 9])).all()
