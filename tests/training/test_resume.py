"""Resuming a fit with another key, or from edited parameters."""

import itertools
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import pytest
from optax import contrib

import jaxnn
from jaxnn import Data, Network, Rule, State, Status, losses

KEY = jax.random.key(0)
LINEAR, MLP = Network((2, 1)), Network((2, 2, 1))
X = np.random.default_rng(0).normal(size=(12, 2)).astype(np.float32)
DATA = Data(X, np.sign(X[:, 0] - X[:, 1]))
EDITED = (np.array([[-1.5, 0.25, 2.0]], np.float32),)
SGD = jaxnn.descent(optax.sgd(0.1))


def fit_linear(rule, epochs, **options):
    return jaxnn.fit(KEY, LINEAR, rule, DATA, epochs=epochs, shuffle=False, **options)


def stack_trees(*trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def make_latent_rule():
    """A user's rule that trains its own copy of the parameters, and counts its steps."""

    def step(net, state, batch):
        latent, count = state.memory
        gradient = jax.grad(lambda w: losses.mean(losses.squared, net, w, batch))(latent)
        latent = jax.tree.map(lambda w, g: w - 0.1 * g, latent, gradient)
        return State(latent, state.updates + 1, (latent, count + 1))

    def init(net, params, data):
        return State(params, 0, (params, 0 * params[0].sum()))

    return Rule(init, step, None, losses.squared)


def test_resume_with_different_keys_gives_different_runs():
    task = LINEAR, jaxnn.descent(optax.adam(0.05), batch_size=2), DATA
    checkpoint = jaxnn.fit(KEY, *task, epochs=3)
    result = jaxnn.sweep(lambda key: jaxnn.fit(key, *task, epochs=3, resume=checkpoint).loss, 8)
    assert len(set(result.values.tolist())) == 8
    np.testing.assert_allclose(result.values[0], jaxnn.fit(KEY, *task, epochs=6).loss, rtol=1e-5)


def test_stored_checkpoint_keeps_its_seed_and_accepts_edit():
    stored = jaxnn.load(Path(__file__).parent.parent / "files" / "v1-fit.npz")
    rule = jaxnn.descent(optax.adam(0.1), batch_size=2)
    task = KEY, LINEAR, rule, Data([[0.0, 1], [1, 0], [2, 2]], [1, -1, 1])
    run = jaxnn.fit(*task, epochs=0, patience=50, resume=stored, params=EDITED)
    assert run.progress.seed == stored.progress.seed
    chex.assert_trees_all_equal(run.params, EDITED)
    memories = (jax.tree.leaves(fit.progress.state.memory) for fit in (run, stored))
    chex.assert_trees_all_equal(*memories)


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (jaxnn.pocket(jaxnn.averaged(jaxnn.perceptron())), {}),
        (jaxnn.descent(optax.lookahead(optax.sgd(0.1), 2, 0.5)), {}),
        (jaxnn.descent(contrib.sam(optax.sgd(0.1), optax.sgd(0.01))), {}),
        (make_latent_rule(), {"valid": DATA[:5], "patience": 2}),
    ],
)
def test_edit_reinitializes_state_derived_from_params(rule, options):
    """These rules have no other state after 20 steps, so they must match a new fit."""
    checkpoint = fit_linear(rule, 20, **options)
    edits = stack_trees(EDITED, checkpoint.params)
    runs = jax.vmap(lambda p: fit_linear(rule, 2, resume=checkpoint, params=p, **options))(edits)
    edited, unedited = (jax.tree.map(lambda a, i=i: a[i], runs[:5]) for i in (0, 1))

    expected = fit_linear(rule, 2, params=EDITED, **options)
    chex.assert_trees_all_close(edited[:2], expected[:2], atol=1e-5)
    assert edited[2:4] == (checkpoint.epochs + 2, checkpoint.updates + expected.updates)
    expected = fit_linear(rule, 2, resume=checkpoint, **options)
    chex.assert_trees_all_close(unedited, expected[:5], atol=1e-6)


def test_edit_keeps_optimizer_state():
    rule = jaxnn.descent(optax.adam(0.1))
    checkpoint = fit_linear(rule, 3)
    gradient = jax.grad(lambda w: losses.mean(losses.squared, LINEAR, w, DATA))(EDITED)
    update, _ = optax.adam(0.1).update(gradient, checkpoint.progress.state.memory[0])
    for options in (
        {"resume": checkpoint, "params": EDITED},
        {"resume": checkpoint._replace(params=EDITED)},
    ):
        actual = fit_linear(rule, 1, **options).params
        chex.assert_trees_all_close(actual, optax.apply_updates(EDITED, update), atol=1e-6)

    expected = fit_linear(rule, 5)
    chex.assert_trees_all_equal(
        fit_linear(rule, 2, resume=checkpoint, params=checkpoint.params), expected
    )
    chex.assert_trees_all_equal(
        jax.jit(lambda c: fit_linear(rule, 2, resume=c))(checkpoint), expected
    )

    rule = make_latent_rule()
    run = fit_linear(rule, 0, resume=fit_linear(rule, 20), params=EDITED)
    assert run.progress.state.memory[1] == 20


def test_edit_sets_all_schedule_free_iterates():
    rule = jaxnn.descent(contrib.schedule_free_sgd(0.1))
    run = fit_linear(rule, 0, resume=fit_linear(rule, 5), params=EDITED)
    optimizer_state, _, training_point = run.progress.state.memory
    chex.assert_trees_all_equal(run.params, training_point, optimizer_state.z, EDITED)
    assert optimizer_state.step_count == 6


def test_edit_translates_stored_initial_params():
    """The gradient is constant, so an edit must translate the whole trajectory."""
    linear_loss = losses.objective(lambda net, params, batch: net(params, batch.x)[:, 0])
    rule = jaxnn.descent(contrib.cocob(), linear_loss)
    checkpoint = fit_linear(rule, 20)
    step = fit_linear(rule, 21).params[0] - checkpoint.params[0]
    actual = fit_linear(rule, 1, resume=checkpoint, params=EDITED).params[0]
    np.testing.assert_allclose(actual, EDITED[0] + step, atol=1e-5)


def test_loss_preserving_edit_clears_lbfgs_cached_gradient():
    task = KEY, MLP, jaxnn.descent(optax.lbfgs()), DATA
    checkpoint = jaxnn.fit(*task, epochs=3)
    first, second = checkpoint.params
    mirrored = -first, second * np.array([[-1, -1, 1]], np.float32)  # tanh is odd
    actual = jaxnn.fit(*task, epochs=2, resume=checkpoint, params=mirrored)
    expected = jaxnn.fit(*task, epochs=2, params=mirrored)
    chex.assert_trees_all_close(actual.params, expected.params, atol=1e-5)


def test_stalled_levenberg_marquardt_recovers_from_edit_in_one_step():
    rule = jaxnn.levenberg_marquardt()
    checkpoint = fit_linear(rule, 200)
    assert checkpoint.status == Status.STALLED
    run = fit_linear(rule, 1, resume=checkpoint, params=EDITED)
    assert (run.status, run.updates) == (Status.EXHAUSTED, checkpoint.updates + 1)
    np.testing.assert_allclose(run.loss, checkpoint.loss, rtol=1e-3)


def test_diverged_checkpoint_resumes_only_from_edited_params():
    def fit_with_momentum(rate, epochs, **options):
        return fit_linear(jaxnn.descent(optax.sgd(rate, 0.9)), epochs, **options)

    checkpoint = fit_with_momentum(1e30, 5)
    assert not np.isfinite(checkpoint.params[0]).all()
    edits = stack_trees(EDITED, checkpoint.params)
    runs = jax.vmap(lambda params: fit_with_momentum(0.1, 5, resume=checkpoint, params=params))(
        edits
    )
    assert runs.status.tolist() == [Status.EXHAUSTED, Status.DIVERGED]
    np.testing.assert_allclose(
        runs.loss[0], fit_with_momentum(0.1, 5, params=EDITED).loss, rtol=1e-5
    )


def test_gradients_reach_edited_and_unedited_parameters():
    rule = jaxnn.pocket(SGD)
    checkpoint = fit_linear(rule, 2)

    def compute_gradients(**options):
        gradient = jax.grad(lambda params: fit_linear(rule, 2, params=params, **options).loss)
        return jax.jit(jax.vmap(gradient))(stack_trees(EDITED, checkpoint.params))

    expected = compute_gradients()
    assert (expected[0] != 0).all()
    chex.assert_trees_all_close(compute_gradients(resume=checkpoint), expected, atol=1e-6)


def test_checkpoint_without_progress_raises():
    with pytest.raises(ValueError, match=r"resume\.progress is None"):
        fit_linear(SGD, 1, resume=fit_linear(SGD, 1)._replace(progress=None))


def test_traced_resume_without_an_edit_keeps_derived_state_exactly(key):
    call_counter = itertools.count()

    def init(net, params, data):
        # Each evaluation rounds differently, as two compiled copies of one expression may.
        rounding = jax.pure_callback(
            lambda _: np.float32(next(call_counter)), np.float32(0), params
        )
        return jaxnn.State(params, memory=params[0].sum() + 1e-6 * rounding)

    rule = jaxnn.Rule(init, lambda net, state, batch: state, None, jaxnn.losses.squared)
    arguments = key, Network((1, 1)), rule, jaxnn.Data([[1.0]], [1.0])
    checkpoint = jaxnn.fit(*arguments, epochs=1)
    resumed = jax.jit(lambda run: jaxnn.fit(*arguments, epochs=1, resume=run))(checkpoint)
    assert resumed.progress.state.memory == checkpoint.progress.state.memory
