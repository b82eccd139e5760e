from functools import partial
from typing import get_protocol_members

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen

import jaxnn
from jaxnn import Data, Model, Network, Status, datasets, losses
from jaxnn.models.protocol import ModelProtocol

NET = Network((2, 8, 1))
ADAM = jaxnn.descent(optax.adam(0.05), batch_size=8)
X = np.random.default_rng(0).uniform(-1, 1, (24, 2))
DATA = Data(X, X[:, 0] * X[:, 1])


def init_explicit_mlp(key):
    first, last = NET.init(key)
    return {
        "w": first[:, :-1].T,
        "b": first[:, -1:].T,
        "out": {"v": last[:, :-1].T, "c": last[0, -1]},
    }


def apply_explicit_mlp(p, x):
    return jnp.tanh(x @ p["w"] + p["b"]) @ p["out"]["v"] + p["out"]["c"]


EXPLICIT_MLP = Model(init_explicit_mlp, apply_explicit_mlp)
FLAX_MLP = linen.Sequential([linen.Dense(3), jnp.tanh, linen.Dense(1)])
LIBRARY_MODELS = {
    "flax": Model(lambda key: FLAX_MLP.init(key, X[:1]), FLAX_MLP.apply),
    "equinox": Model(lambda key: eqx.nn.MLP(2, 1, 3, 1, key=key), lambda m, x: jax.vmap(m)(x)),
}


@pytest.mark.parametrize(
    "rule", [jaxnn.pocket(ADAM), jaxnn.averaged(ADAM), jaxnn.levenberg_marquardt()]
)
def test_equivalent_model_trains_like_network(key, x64, rule):
    actual, expected = (jaxnn.fit(key, net, rule, DATA, epochs=6) for net in (EXPLICIT_MLP, NET))
    np.testing.assert_allclose(EXPLICIT_MLP(actual.params, X), NET(expected.params, X), atol=1e-8)
    assert actual.updates == expected.updates > 0


def test_check_rule_accepts_model_with_explicit_data():
    jaxnn.check_rule(jaxnn.averaged(ADAM), EXPLICIT_MLP, DATA)
    with pytest.raises(TypeError, match="data is required"):
        jaxnn.check_rule(ADAM, EXPLICIT_MLP)


@pytest.mark.parametrize("name", LIBRARY_MODELS)
def test_library_module_supports_sweep_save_and_resume(key, tmp_path, name):
    model = LIBRARY_MODELS[name]

    def train_model(key, epochs=6, resume=None):
        return jaxnn.fit(key, model, ADAM, DATA, epochs=epochs, patience=9, resume=resume)

    jaxnn.save(tmp_path / "checkpoint", checkpoint := train_model(key, 3))
    loaded, uninterrupted = jaxnn.load(tmp_path / "checkpoint"), train_model(key)
    np.testing.assert_array_equal(model(loaded.params, X), model(checkpoint.params, X))
    chex.assert_trees_all_equal(
        *(jax.tree.leaves(r) for r in (train_model(key, 3, loaded), uninterrupted))
    )
    assert uninterrupted.loss < losses.mean(losses.squared, model, model.init(key), DATA)
    swept = jax.tree.map(lambda a: a[0], jaxnn.sweep(train_model, 1).values).params
    np.testing.assert_allclose(model(swept, X), model(uninterrupted.params, X), atol=1e-4)


@pytest.mark.parametrize(
    "rule", [jaxnn.averaged(jaxnn.descent(optax.adamw(0.5))), jaxnn.levenberg_marquardt()]
)
def test_integer_inputs_and_params_keep_their_dtype(key, rule):
    def init(key):
        return {"table": jnp.zeros((3, 1)), "order": jnp.array([2, 0, 1])}

    model = Model(init, lambda p, x: p["table"][p["order"][x]].sum(axis=(1, 2)))
    tokens = np.random.default_rng(0).integers(0, 3, (30, 2, 2))
    data = Data(tokens, np.array([1.0, 2.0, 3.0])[tokens].sum(axis=(1, 2)))
    params = jaxnn.fit(key, model, rule, data, epochs=2000).params
    assert params["order"].tolist() == [2, 0, 1]
    np.testing.assert_allclose(params["table"][:, 0], [2, 3, 1], atol=0.02)


class Power(eqx.Module):
    weight: jax.Array
    scale: float = 2.0
    power: int = 2
    dropout: eqx.nn.Dropout = eqx.nn.Dropout(0.5, inference=True)

    def __call__(self, x):
        return self.scale * self.dropout(x[:, :1] ** self.power) * self.weight


@pytest.mark.parametrize(
    "loss", [losses.squared, losses.objective(lambda net, m, b: (m(b.x)[:, 0] - b.y) ** 2)]
)
def test_python_scalars_in_module_are_static(key, loss):
    model = Model(lambda key: Power(jnp.zeros(())), Power.__call__)
    rule = jaxnn.descent(optax.sgd(0.5), loss)
    run = jaxnn.fit(key, model, rule, Data(X, 6 * X[:, 0] ** 2), epochs=50)
    assert jax.tree.leaves(run.params) == [pytest.approx(3), 2.0, 2, 0.5, True]


def test_descent_trains_complex_params(key):
    model = Model(lambda key: {"z": 0j}, lambda p, x: p["z"] * x)
    loss = losses.objective(lambda net, p, b: abs(net(p, b.x)[:, 0] - b.y) ** 2)
    data = Data(np.ones((1, 1)), np.array([1 + 1j]))
    run = jaxnn.fit(key, model, jaxnn.descent(optax.sgd(0.25), loss), data, epochs=40)
    np.testing.assert_allclose(run.params["z"], 1 + 1j, rtol=1e-5)


def test_model_never_receives_values_of_dropped_row(key, x64):
    model = Model(lambda key: {"a": 1.0}, lambda p, x: p["a"] * jnp.log(x))
    data = Data([[0.0], [2.0], [3.0]], [np.nan, 5 * np.log(2), 5 * np.log(3)], [0, 1, 1])
    run = jaxnn.fit(key, model, jaxnn.levenberg_marquardt(), data, epochs=20)
    np.testing.assert_allclose(run.params["a"], 5)


@pytest.mark.parametrize(
    ("model", "rule", "error", "message"),
    [
        (Model(NET.init, lambda p, x: NET(p, x)[:, 0]), ADAM, ValueError, r"\(rows, out\).*None"),
        (Model(NET.init, lambda p, x: NET(p, x).T), ADAM, ValueError, r"\(rows, out\)"),
        (Model(NET.init, lambda p, x: NET(p, x) * x), ADAM, ValueError, "2 output"),
        (Model(NET.init, lambda p, x: jnp.sign(NET(p, x))), ADAM, ValueError, "gradient 0"),
        (Model(lambda key: {"power": 2}, NET), ADAM, TypeError, r"params\['power'\].*Write 2.0"),
        (EXPLICIT_MLP, jaxnn.perceptron()._replace(loss=losses.squared), ValueError, "one layer"),
        (FLAX_MLP, ADAM, TypeError, r"Model\(init, apply\)"),
    ],
)
def test_invalid_model_raises_descriptive_error(key, model, rule, error, message):
    with pytest.raises(error, match=message):
        jaxnn.fit(key, model, rule, DATA, epochs=1)


@pytest.mark.parametrize("rule", [ADAM, jaxnn.levenberg_marquardt()])
def test_disabled_bias_stays_zero(key, rule):
    net = Network((2, 4, 4, 1), bias=False)
    params = jaxnn.fit(key, net, rule, Data(X, np.full(24, 5.0)), epochs=20).params
    assert not any(matrix[:, -1].any() for matrix in params)
    ones = jax.tree.map(jnp.ones_like, params)
    assert net(ones, np.zeros(2)) == jax.jit(Network.__call__)(net, ones, np.zeros(2)) == 0


def test_active_units_match_smaller_network_without_recompiling(key, x64, compiles):
    def train_model(n, m):
        net = Network((2, 8, 8, 1), active=(n, m))
        return net, jaxnn.fit(key, net, ADAM, DATA, epochs=5)

    (net, run), small = train_model(3, 5), Network((2, 3, 5, 1))
    initial_params = tuple(
        np.delete(matrix[:rows], np.s_[columns - 1 : -1], axis=1)
        for matrix, (rows, columns) in zip(net.init(key), small.shapes, strict=True)
    )
    expected = jaxnn.fit(key, small, ADAM, DATA, epochs=5, params=initial_params)
    np.testing.assert_allclose(net(run.params, X), small(expected.params, X), atol=1e-10)
    compiles.clear()
    train_model(8, 1)
    assert not compiles


def test_initialization_scales_with_active_unit_count(key):
    def compute_variance(n):
        return jnp.sum(Network((5, 400, 300), jaxnn.identity, active=(n,)).init(key)[1] ** 2) / 300

    np.testing.assert_allclose(jax.vmap(compute_variance)(jnp.array([9, 400])), 1, rtol=0.1)


def test_out_of_range_active_raises_or_reports_invalid_data():
    def run_trial(key, n):
        return jaxnn.fit(key, Network((2, 4, 1), active=(n,)), ADAM, DATA, epochs=1).status

    for n in 5, 0, 1.5:
        with pytest.raises(ValueError, match="active must be"):
            run_trial(None, n)
    statuses = jaxnn.sweep(run_trial, 1, points={"n": [4, 5, 0, 1.5]}).values
    assert statuses.ravel().tolist() == [Status.EXHAUSTED, *[Status.INVALID_DATA] * 3]


def test_repr_summarizes_model_rule_data_and_fit(key):
    net, data = Network((2, 3, 1), jax.nn.relu, bias=False), datasets.moons(key)
    rule = jaxnn.pocket(ADAM)
    run = jaxnn.fit(key, net, rule, data, epochs=3, record="loss")
    assert repr(net) == "Network((2, 3, 1), hidden=relu, bias=False)"
    assert repr(rule) == "Rule(pocket(descent), batch_size=8, loss=squared)"
    assert repr(EXPLICIT_MLP) == "Model(init_explicit_mlp, apply_explicit_mlp)"
    assert repr(data[:10]) == "Data(10 rows: x float32[10, 2], y float32[10])"
    assert repr(run).splitlines() == [
        f"Fit: EXHAUSTED after 3 epochs and 39 updates, loss {run.loss:.4g}",
        "  params: float32[3, 3], float32[1, 4]",
        "  history: float32[4]",
    ]
    stacked = jax.tree.map(lambda a: np.stack([a, a]), run)
    assert repr(stacked).startswith("Fit of 2 runs: EXHAUSTED 100.0%")


@pytest.mark.parametrize("model", [EXPLICIT_MLP, NET])
def test_model_implements_protocol(model):
    assert isinstance(model, Model)
    assert [name for name in get_protocol_members(ModelProtocol) if not hasattr(model, name)] == []
    assert model.infer_output_shape(None, X) == (1,)
    assert model.has_valid_hyperparameters()


def test_subclass_that_declares_independent_rows_is_evaluated_in_blocks(monkeypatch):
    class RowwiseModel(Model):
        has_independent_rows = True

    def apply_model(params, x):
        row_counts.add(len(x))
        return params * x[:, :1]

    monkeypatch.setattr(losses, "MAX_BLOCK_ELEMENTS", 8)
    for model_class, expected_row_count in (Model, 24), (RowwiseModel, 8):
        row_counts, model = set(), model_class(lambda key: 1.0, apply_model)
        jax.eval_shape(partial(losses.mean, losses.squared, model), 1.0, DATA)
        assert row_counts == {expected_row_count}
