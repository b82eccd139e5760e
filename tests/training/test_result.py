"""`Fit.status` describes the returned parameters, also after a resume."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import Data, Network, Status, datasets, losses

LINEAR, NEURON, MLP = Network((1, 1)), Network((2, 1)), Network((1, 8, 1))
X = np.random.default_rng(0).uniform(-1, 1, (100, 1))
SINE = Data(X, np.sin(3 * X[:, 0]))


def test_perceptron_with_validation_set_converges_only_without_mistakes():
    def run_trial(key):
        data, net = datasets.teacher_student(key, 120, 5), Network((5, 1))
        run = jaxnn.fit(key, net, jaxnn.perceptron(), data[:100], valid=data[100:], epochs=3000)
        return run.status, losses.mean(losses.error, net, run.params, data[:100]), run.epochs

    status, error, epochs = jaxnn.sweep(run_trial, 256).values
    has_stopped = epochs < 3000
    assert 0.5 < np.mean(error[has_stopped] == 0) < 0.9
    np.testing.assert_array_equal(
        status[has_stopped], np.where(error[has_stopped], Status.STALLED, 0)
    )


@pytest.mark.parametrize("rule", [jaxnn.perceptron(margin=-5.0), jaxnn.perceptron(rate=0.0)])
def test_epoch_without_updates_on_xor_reports_stalled(key, rule):
    run = jaxnn.fit(key, NEURON, rule, datasets.gate(key, "xor"), epochs=20)
    assert (run.status, run.updates) == (Status.STALLED, 0)


def test_zero_steps_are_not_counted_as_updates(key):
    delayed_sgd = jaxnn.descent(optax.sgd(lambda step: 0.1 * (step >= 7)))
    run = jaxnn.fit(key, LINEAR, delayed_sgd, SINE, epochs=10)
    assert (run.status, run.epochs, run.updates) == (Status.EXHAUSTED, 10, 3)


@pytest.mark.parametrize("wrap", [lambda rule: rule, jaxnn.pocket])
@pytest.mark.parametrize(("rate", "options"), [(1.2, {}), (1e3, {"patience": 3})])
def test_finite_exploded_loss_reports_diverged(key, wrap, rate, options):
    run = jaxnn.fit(key, LINEAR, wrap(jaxnn.descent(optax.sgd(rate))), SINE, epochs=50, **options)
    assert np.isfinite(run.loss)
    assert run.status == Status.DIVERGED


def test_transient_loss_spike_is_not_divergence(key):
    rule = jaxnn.descent(optax.sgd(lambda step: jnp.where(step < 5, 10.0, 0.5)))
    run = jaxnn.fit(key, LINEAR, rule, SINE, epochs=200, record="loss")
    assert run.history.max() > 1e9 * run.history[0]
    assert run.status == Status.EXHAUSTED
    checkpoint = jaxnn.fit(key, LINEAR, rule, SINE, epochs=5)
    assert checkpoint.status == Status.DIVERGED
    assert (
        jaxnn.fit(key, LINEAR, rule, SINE, epochs=195, resume=checkpoint).status == Status.EXHAUSTED
    )


@pytest.mark.parametrize("slope", [0.0, 3.0])
def test_loss_increase_from_exact_fit_is_not_divergence(key, slope):
    rule = jaxnn.descent(optax.chain(optax.sgd(0.1), optax.add_noise(1e-5, 0.0, 0)))
    initial_params = (np.array([[slope, 0]]),)
    run = jaxnn.fit(
        key, LINEAR, rule, Data(X, slope * X), epochs=20, params=initial_params, record="loss"
    )
    assert run.loss > 1e6 * run.history[0]
    assert run.status == Status.EXHAUSTED


def test_resumed_fit_keeps_initial_loss_as_divergence_baseline(key):
    task = key, LINEAR, jaxnn.descent(optax.sgd(0.01)), SINE
    first = jaxnn.fit(*task, epochs=5, params=(np.full((1, 2), 300.0),))
    assert jaxnn.fit(*task, epochs=5, resume=first).status == Status.EXHAUSTED


def test_stalled_lbfgs_resumes_with_new_data_or_mask(key):
    def train_model(slope, free, resume=None):
        rule = jaxnn.descent(optax.lbfgs(), free=(np.array([free]),))
        return jaxnn.fit(key, LINEAR, rule, Data(X, slope * X + 1), epochs=100, resume=resume)

    run = train_model(2, [0, 1])
    assert (run.status, run.loss > 0.1) == (Status.STALLED, True)
    for slope in 2, 5, -3, 0.5:
        run = train_model(slope, [1, 1], run)
        assert (run.status, run.loss < 1e-9) == (Status.STALLED, True)


def test_lbfgs_stalls_at_minimum_from_every_initialization():
    rule = jaxnn.descent(optax.lbfgs(), free=(np.array([[0, 1]]),))
    runs = jaxnn.sweep(lambda key: jaxnn.fit(key, LINEAR, rule, SINE, epochs=50).status, 500)
    assert (runs.values == Status.STALLED).all()


def test_resume_with_lower_target_continues_training(key):
    def train_model(target, resume=None):
        rule = jaxnn.levenberg_marquardt()
        return jaxnn.fit(key, MLP, rule, SINE, epochs=100, target=target, resume=resume)

    coarse = train_model(1e-2)
    fine = train_model(1e-6, coarse)
    assert fine.loss <= 1e-6 < coarse.loss
    chex.assert_trees_all_equal(fine[:5], train_model(1e-6)[:5])
    chex.assert_trees_all_equal(train_model(1e-2, coarse)[:5], coarse[:5])


def test_resume_with_larger_patience_continues_training(key):
    data, rule = datasets.students(key, spread=15.0, separable=False), jaxnn.perceptron()

    def train_model(patience, resume=None):
        return jaxnn.fit(key, NEURON, rule, data, epochs=999, patience=patience, resume=resume)

    chex.assert_trees_all_equal(train_model(30, train_model(2))[:5], train_model(30)[:5])


@pytest.mark.parametrize("wrap", [lambda rule: rule, jaxnn.pocket, jaxnn.averaged])
def test_converged_fit_resumes_only_on_different_data(key, wrap):
    def train_model(gate, resume=None):
        data = datasets.gate(key, gate)
        return jaxnn.fit(key, NEURON, wrap(jaxnn.perceptron()), data, epochs=100, resume=resume)

    first = train_model("and")
    chex.assert_trees_all_equal(train_model("and", first)[:5], first[:5])
    assert train_model("xor", first).status == Status.EXHAUSTED
    other = train_model("nor", first)
    assert (other.status, other.loss) == (Status.CONVERGED, 0)


@pytest.mark.parametrize("rule", [jaxnn.levenberg_marquardt(), jaxnn.descent(optax.lbfgs())])
@pytest.mark.parametrize("patience", [None, 100])
def test_stalled_fit_resumes_only_on_different_data(key, rule, patience):
    def train_model(data, resume=None):
        return jaxnn.fit(key, LINEAR, rule, data, epochs=500, patience=patience, resume=resume)

    first = train_model(SINE)
    assert first.status == Status.STALLED
    chex.assert_trees_all_equal(train_model(SINE, first)[:5], first[:5])
    resumed = train_model(Data(X, 5 * SINE.y + 7), first)
    np.testing.assert_allclose(
        resumed.params[0], 5 * first.params[0] + np.array([[0, 7]]), rtol=1e-2
    )


@pytest.mark.parametrize("scale", [1e-3, 1e-5, 1e-6, 1e-12, 1e6])
@pytest.mark.parametrize("damping", [1e-3, 0.0])
def test_levenberg_marquardt_fits_line_at_any_input_scale(key, scale, damping):
    rule = jaxnn.levenberg_marquardt(damping)
    assert jaxnn.fit(key, LINEAR, rule, Data(X * scale, 3 * X), epochs=200).loss < 1e-10


def test_levenberg_marquardt_converges_with_zero_initial_damping(key):
    assert jaxnn.fit(key, MLP, jaxnn.levenberg_marquardt(0.0), SINE, epochs=300).loss < 1e-5


def test_status_formats_as_name_and_supports_arithmetic(key):
    run = jaxnn.fit(key, NEURON, jaxnn.perceptron(), datasets.gate(key, "or"), epochs=20)
    assert f"{run.status}" == str(run.status) == f"{Status(run.status)}" == "CONVERGED"
    assert (run.status + 1, int(run.status), jax.jit(jnp.negative)(run.status)) == (1, 0, 0)
    assert str(run.status == Status.CONVERGED) == "True"


def test_invalid_traced_data_is_reported_and_leaves_a_checkpoint_resumable(key):
    rule = jaxnn.pocket(jaxnn.levenberg_marquardt())

    @jax.jit
    def train_scaled(scales, resume=None):
        data, valid, recorded = (Data(X, SINE.y, scale * np.ones(100)) for scale in scales)
        options = {"valid": valid, "record": recorded, "target": 0.0, "resume": resume}
        return jaxnn.fit(key, LINEAR, rule, data, epochs=1, **options)

    valid_scales = np.ones(3)
    checkpoint = train_scaled(valid_scales)
    for invalid_scales in np.where(np.eye(3), np.nan, 1):
        rejected = train_scaled(invalid_scales)
        assert (rejected.status, rejected.epochs) == (Status.INVALID_DATA, 0)
        assert "weights finite, non-negative" in repr(rejected)
        chex.assert_trees_all_close(
            train_scaled(valid_scales, rejected)[:5], checkpoint[:5], rtol=1e-5
        )

        rejected = train_scaled(invalid_scales, checkpoint)
        assert (rejected.status, rejected.epochs) == (Status.INVALID_DATA, 1)
        run = train_scaled(valid_scales, rejected)
        assert (run.status, run.epochs) == (Status.EXHAUSTED, 2)
