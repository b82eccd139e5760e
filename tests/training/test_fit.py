import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import Data, Network, Rule, State, Status, datasets, losses

LINEAR, MLP = Network((2, 1), output=jaxnn.sign, bias=60.0), Network((2, 8, 1))
ADAM = jaxnn.descent(optax.adam(0.05))
X, Y = np.array([[0.0, 1.0], [1.0, 0.0], [2.0, 2.0]]), np.array([1.0, -1.0, 1.0])


@pytest.mark.parametrize("shuffle", [False, True])
def test_every_row_is_visited_once_per_epoch(key, shuffle):
    def step(net, state, batch):
        rows, count = batch.x[:, 0].astype(int), len(batch.x)
        log = jax.lax.dynamic_update_slice(state.memory, rows, (state.updates,))
        return State(state.params, state.updates + count, log)

    rule = Rule(lambda net, params, data: State(params, 0, jnp.full(33, -1)), step, batch_size=4)
    data = Data(np.arange(11.0)[:, None], np.ones(11))
    fit = jaxnn.fit(key, Network((1, 1)), rule, data, epochs=3, shuffle=shuffle)
    visits = np.reshape(fit.progress.state.memory, (3, 11))
    assert (np.sort(visits) == np.arange(11)).all()
    assert len(np.unique(visits, axis=0)) == (3 if shuffle else 1)


def test_fit_stops_at_target_loss(key):
    data = datasets.moons(key)
    fit = jaxnn.fit(key, MLP, ADAM, data, epochs=500, target=0.1, record="loss")
    assert fit.status == Status.CONVERGED
    assert fit.history[fit.epochs] <= 0.1 < fit.history[: fit.epochs].min()
    assert (fit.history[fit.epochs :] == fit.history[-1]).all()
    assert jaxnn.fit(key, MLP, ADAM, data, epochs=5, target=0.1).status == Status.EXHAUSTED
    assert jaxnn.fit(key, MLP, ADAM, data, epochs=5, target=100.0).epochs == 0


def test_early_stopping_returns_best_params(key):
    data, valid = datasets.moons(key, 20, noise=0.5), datasets.moons(jax.random.key(1), noise=0.5)
    record = {"valid": "valid_loss", "params": "params"}
    fit = jaxnn.fit(key, MLP, ADAM, data, epochs=500, valid=valid, patience=7, record=record)
    best = np.argmin(fit.history["valid"])
    assert (fit.status, fit.epochs) == (Status.STALLED, best + 7)
    np.testing.assert_allclose(fit.loss, fit.history["valid"][best], rtol=1e-6)
    np.testing.assert_array_equal(fit.params[0], fit.history["params"][0][best])


def test_unused_epoch_budget_allocates_no_memory(key):
    def train_model(key):
        return jaxnn.fit(key, LINEAR, jaxnn.perceptron(), datasets.students(key), epochs=10**12)

    keys = jax.random.split(key, 20)
    compiled = jax.jit(jax.vmap(train_model)).lower(keys).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 10**7
    assert (compiled(keys).status == Status.CONVERGED).all()


def test_vmapped_runs_stop_independently(key):
    data = datasets.moons(key)

    def train_model(target):
        return jaxnn.fit(key, MLP, ADAM, data, epochs=60, target=target)

    targets = jnp.linspace(0.0, 0.6, 20)
    batched = jax.vmap(train_model)(targets)
    assert len(set(batched.epochs.tolist())) > 3
    for i, target in enumerate(targets):
        chex.assert_trees_all_close(
            jax.tree.map(lambda a, i=i: a[i], batched), train_model(target), atol=1e-3
        )


def test_second_call_does_not_recompile(key, compiles):
    data, other = jax.tree.map(np.asarray, (datasets.moons(key), datasets.circles(key)))
    for rule in ADAM, jaxnn.pocket(jaxnn.perceptron()):
        jaxnn.fit(key, Network((2, 1)), rule, data, epochs=3)
    assert compiles
    compiles.clear()
    for rule in ADAM, jaxnn.pocket(jaxnn.perceptron(rate=0.5)):
        jaxnn.fit(key, Network((2, 1), bias=3.0), rule, other, epochs=7)
    assert not compiles


@pytest.mark.parametrize(
    "rule",
    [
        jaxnn.descent(optax.adam(optax.cosine_decay_schedule(0.05, 100)), batch_size=16),
        jaxnn.descent(optax.chain(optax.add_noise(1e-3, 0.5, 0), optax.sgd(0.1))),
        jaxnn.pocket(jaxnn.descent(optax.lbfgs())),
        jaxnn.levenberg_marquardt(),
    ],
)
def test_saved_and_resumed_fit_equals_uninterrupted_fit(key, tmp_path, rule):
    data, options = datasets.moons(key, noise=0.4), {"valid": datasets.moons(jax.random.key(5))}
    uninterrupted = jaxnn.fit(key, MLP, rule, data, epochs=100, **options)
    jaxnn.save(tmp_path / "checkpoint", jaxnn.fit(key, MLP, rule, data, epochs=50, **options))
    resumed = jaxnn.fit(
        key, MLP, rule, data, epochs=50, resume=jaxnn.load(tmp_path / "checkpoint"), **options
    )
    assert resumed.epochs > 50
    chex.assert_trees_all_equal(
        (resumed[:5], resumed.progress.state.params),
        (uninterrupted[:5], uninterrupted.progress.state.params),
    )


def test_resume_with_different_rule_raises(key):
    data = datasets.moons(key)
    checkpoint = jaxnn.fit(key, MLP, ADAM, data, epochs=1)
    with pytest.raises(ValueError, match="resume does not match"):
        jaxnn.fit(key, MLP, jaxnn.descent(optax.sgd(0.1)), data, epochs=1, resume=checkpoint)


def test_jvp_of_fit_matches_finite_difference(key, x64):
    def compute_final_loss(rate):
        return jaxnn.fit(
            key, MLP, jaxnn.descent(optax.sgd(rate)), datasets.moons(key), epochs=10
        ).loss

    slope = jax.jvp(compute_final_loss, (0.05,), (1.0,))[1]
    np.testing.assert_allclose(
        slope, (compute_final_loss(0.05 + 1e-6) - compute_final_loss(0.05 - 1e-6)) / 2e-6, rtol=1e-5
    )


INVALID_VALUES = [
    (Data(X, (Y + 1) / 2), r"-1 or \+1.*row 1.*2 \* y - 1"),
    (Data(np.where(X == 2, np.nan, X), Y), "x holds NaN or infinity in row 2"),
    (Data(X, Y * np.inf), "y holds NaN or infinity"),
    (Data(X, Y, np.array([1, -1, 1.0])), "negative"),
    (Data(X, Y, np.zeros(3)), "no rows"),
]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        *INVALID_VALUES,
        (Data(X[:0], Y[:0]), "no rows"),
        (Data(X.T, Y), r"\(rows, 2\)"),
        (Data(X, Y[:2]), "3 rows"),
        (Data(X, X), "1 output"),
        (Data(X, Y, np.ones(2)), "weight has shape"),
        (Data(X, ["a", "b", "a"]), "must be numeric"),
        (Data(X * 1e300, Y), "infinity"),
    ],
)
def test_invalid_data_raises_descriptive_error(key, data, message):
    with pytest.raises(ValueError, match=message):
        jaxnn.fit(key, LINEAR, jaxnn.perceptron(), data, epochs=5)


@pytest.mark.parametrize(("data", "_"), INVALID_VALUES)
def test_invalid_traced_data_reports_invalid_data(key, data, _):
    fit = jax.jit(lambda d: jaxnn.fit(key, LINEAR, jaxnn.perceptron(), d, epochs=5, target=1.0))(
        data
    )
    assert (fit.status, fit.epochs) == (Status.INVALID_DATA, 0)


def test_out_of_range_class_index_raises(key):
    with pytest.raises(ValueError, match="0 to 2"):
        jaxnn.fit(key, Network((2, 3)), jaxnn.perceptron(), Data(X, [1, 2, 3]), epochs=1)


def test_values_of_dropped_row_have_no_effect(key):
    padded = Data(np.vstack([X, [np.nan, 0]]), np.append(Y, 0), np.array([1, 1, 1, 0]))
    rule = jaxnn.descent(optax.sgd(0.1), losses.logistic)
    a, b = (jaxnn.fit(key, MLP, rule, data, epochs=5) for data in (padded, Data(X, Y)))
    chex.assert_trees_all_close(a[:5], b[:5], atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [{"epochs": -1}, {"epochs": 1.5}, {"patience": 0}, {"every": 0}, {"record": "weights"}],
)
def test_invalid_option_raises_error_with_its_name(key, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        jaxnn.fit(key, LINEAR, jaxnn.perceptron(), Data(X, Y), **{"epochs": 1, **options})
