"""Dataset functions, and the PRNG keys of steps and evaluations."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import Data, Network, Rule, State, Status, datasets, losses

LINEAR, MLP = Network((2, 1)), Network((2, 4, 1))
ADAM = jaxnn.descent(optax.adam(0.05))


def sample_halfspace(key, rows=3):
    x = jax.random.normal(key, (rows, 2))
    return Data(x, jnp.sign(x[:, 0] - x[:, 1]))


def add_batch_logging(observe_batch, rule):
    """`rule`, with `observe_batch` of the latest batch as its `memory`."""

    def init(net, params, data):
        return State(params, 0, observe_batch(data[:1]))

    def step(net, state, batch):
        return rule.step(net, state, batch)._replace(memory=observe_batch(batch))

    return rule._replace(init=init, step=step)


def test_each_epoch_draws_new_rows_and_rule_never_converges(key, x64):
    rule = add_batch_logging(lambda batch: batch.x[0], jaxnn.perceptron())
    run = jaxnn.fit(key, LINEAR, rule, sample_halfspace, epochs=50, record="memory", every="step")
    assert (run.status, run.epochs) == (Status.EXHAUSTED, 50)
    assert len(np.unique(run.history, axis=0)) == 151
    w = np.asarray(LINEAR.init(key)[0][0])
    for x in np.asarray(run.history[1:]):
        z = np.sign(x[0] - x[1]) * np.append(x, 1)
        w = w + z * (w @ z <= 0)
    np.testing.assert_allclose(run.params[0][0], w)


def test_dataset_function_uses_constant_memory(key):
    def measure_temp_bytes(epochs):
        train = jax.jit(
            lambda key: jaxnn.fit(key, MLP, ADAM, sample_halfspace, epochs=epochs).params
        )
        return train.lower(key).compile().memory_analysis().temp_size_in_bytes

    assert measure_temp_bytes(10**7) < 10**5


@losses.objective
def compute_noisy_loss(net, params, batch):
    x = batch.x + jax.random.normal(batch.key, batch.x.shape) * batch.training
    return (net(params, x)[:, 0] - batch.y) ** 2


def test_resume_from_file_reproduces_samples_and_noise(key, tmp_path):
    def train_model(key, epochs, resume=None):
        rule = jaxnn.descent(optax.adam(0.05), compute_noisy_loss, 2)
        return jaxnn.fit(key, MLP, rule, sample_halfspace, epochs=epochs, resume=resume)

    jaxnn.save(tmp_path / "checkpoint", train_model(key, 10))
    resumed = train_model(key, 10, jaxnn.load(tmp_path / "checkpoint"))
    chex.assert_trees_all_equal(resumed[:5], train_model(key, 20)[:5])
    other = train_model(jax.random.key(99), 10, jaxnn.load(tmp_path / "checkpoint"))
    assert (other.params[0] != resumed.params[0]).all()


def test_batch_key_is_unique_per_step_and_seed():
    def run_trial(key):
        rule = add_batch_logging(lambda batch: jax.random.key_data(batch.key), jaxnn.hebb())
        return jaxnn.fit(
            key, LINEAR, rule, sample_halfspace(key), epochs=5, record="memory", every="step"
        ).history

    keys = jaxnn.sweep(run_trial, 20).values[:, 1:]
    assert len(np.unique(keys.reshape(-1, 2), axis=0)) == 20 * 15
    np.testing.assert_array_equal(run_trial(jax.random.key(7))[1:], keys[7])


def test_langevin_dynamics_reaches_stationary_variance():
    def step(net, state, batch):
        (w,) = state.params
        noise = jax.random.normal(batch.key, w.shape)
        return State((0.8 * w + 0.6 * noise,), state.updates + 1)

    rule = Rule(lambda net, params, data: State(params), step, None)

    def run_trial(key):
        return jaxnn.fit(key, LINEAR, rule, sample_halfspace(key), epochs=30).params[0]

    np.testing.assert_allclose(jaxnn.sweep(run_trial, 4000).values.var(axis=0), 1, rtol=0.1)


def test_loss_is_evaluated_with_training_false(key):
    data = sample_halfspace(key, 20)
    run = jaxnn.fit(key, MLP, jaxnn.descent(optax.sgd(0.1), compute_noisy_loss), data, epochs=3)
    np.testing.assert_allclose(run.loss, losses.mean(losses.squared, MLP, run.params, data), 1e-5)


def test_invalid_dataset_function_raises_or_reports_invalid_data(key):
    with pytest.raises(ValueError, match=r"-1 or \+1"):
        jaxnn.fit(
            key,
            LINEAR,
            jaxnn.perceptron(),
            lambda k: Data(sample_halfspace(k).x, jnp.zeros(3)),
            epochs=1,
        )
    with pytest.raises(TypeError, match="must return"):
        jaxnn.fit(key, LINEAR, jaxnn.perceptron(), lambda k: tuple(sample_halfspace(k)), epochs=1)

    def sample_with_rare_invalid_label(key):
        x, y, _ = sample_halfspace(key)
        return Data(x, jnp.where(x[:, 0] > 2.5, 0, y))

    run = jaxnn.fit(key, LINEAR, jaxnn.perceptron(), sample_with_rare_invalid_label, epochs=10**5)
    assert run.status == Status.INVALID_DATA
    assert 1 < run.epochs < 1000


def test_run_trained_on_invalid_rows_stays_invalid_after_resume(key):
    def sample_with_nans(key):
        x, y, _ = sample_halfspace(key)
        return Data(jnp.where(x > 2.5, jnp.nan, x), y)

    task = key, LINEAR, jaxnn.pocket(ADAM), sample_with_nans
    run = jaxnn.fit(*task, epochs=1000, patience=1000)
    assert (run.status, run.epochs > 0) == (Status.INVALID_DATA, True)
    chex.assert_trees_all_equal(jaxnn.fit(*task, epochs=5, patience=1000, resume=run)[:5], run[:5])


def test_pocket_loss_is_unbiased_on_random_labels():
    def run_trial(key):
        rule = jaxnn.pocket(jaxnn.perceptron())
        return jaxnn.fit(
            key, LINEAR, rule, lambda k: datasets.random_labels(k, 8, 2), epochs=30
        ).loss

    assert jaxnn.sweep(run_trial, 512).values.mean() == pytest.approx(0.5, abs=0.03)


def test_evaluation_key_is_constant_in_run_and_differs_between_seeds():
    @losses.objective
    def add_noise(net, params, batch):
        return net(params, batch.x)[:, 0] + jax.random.normal(batch.key, batch.y.shape)

    def run_trial(key):
        data, rule = Data(np.ones((1, 2)), np.ones(1)), jaxnn.descent(optax.sgd(0.0), add_noise)
        record = {"train": "loss", "valid": "valid_loss", "test": data}
        options = {"params": (np.zeros((1, 3)),), "valid": data, "record": record}
        run = jaxnn.fit(key, LINEAR, jaxnn.pocket(rule), data, epochs=2, **options)
        pocket_loss = run.progress.state.memory[1]
        return jnp.hstack([run.loss, pocket_loss, *run.history.values()])

    values = jaxnn.sweep(run_trial, 256).values
    assert np.ptp(values, axis=1).max() < 1e-5
    assert values[:, 0].std() == pytest.approx(1, abs=0.15)


def test_rule_may_store_data_in_its_state(key):
    rule = jaxnn.hebb()._replace(init=lambda net, params, data: State(params, 0, data))
    data = sample_halfspace(key)
    run = jaxnn.fit(key, LINEAR, rule, data, epochs=1)
    chex.assert_trees_all_equal(run.progress.state.memory, data)


def test_an_untuned_fit_skips_the_compiler_and_gives_the_same_result(key, monkeypatch):
    expected = jaxnn.fit(key, LINEAR, ADAM, sample_halfspace, epochs=3)
    monkeypatch.delattr("jaxnn.compiler.backends.cpu.backend.CpuBackend.emit")
    actual = jaxnn.fit(key, LINEAR, ADAM, sample_halfspace, epochs=3, tuned=False)
    chex.assert_trees_all_close(actual[:5], expected[:5], atol=1e-5)


def test_training_loop_leaks_no_tracer(key):
    rule = jaxnn.descent(optax.sgd(0.1), compute_noisy_loss, 2)
    with jax.checking_leaks():
        run = jaxnn.fit(key, LINEAR, rule, sample_halfspace, epochs=2)
    assert run.updates == 4
