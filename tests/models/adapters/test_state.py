"""A model's state and training mode, through rules, wrappers and objectives."""

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

import jaxnn
from jaxnn import Data, Model, Status, losses
from jaxnn.models import library_state
from tests.models.adapters.libraries import DATA, LIBRARIES, LinenNet, NnxNet, X, build_equinox

LINEN = LIBRARIES["linen"].model
MODES = {"train": True}, {"train": False}
SGD = jaxnn.descent(optax.sgd(0.05), batch_size=5)


class Counter(linen.Module):
    """Its state counts the calls in training mode, and copies the weight that the last one saw."""

    @linen.compact
    def __call__(self, x, train):
        weight = self.param("weight", linen.initializers.ones, ())
        calls = self.variable("counters", "calls", jnp.zeros, ())
        seen = self.variable("counters", "seen", jnp.ones, ())
        if train:
            calls.value, seen.value = calls.value + 1, weight
        return weight * x[:, :1]


COUNTER = Model.from_linen(Counter(), X, *MODES)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adamw(0.1, weight_decay=1.0),
        optax.lbfgs(),
        optax.contrib.sam(optax.sgd(0.01), optax.sgd(0.01), opaque_mode=True),
    ],
)
def test_state_advances_once_per_step(key, optimizer):
    run = jaxnn.fit(key, COUNTER, jaxnn.descent(optimizer), DATA, epochs=20, record="loss")
    assert run.params["counters"]["calls"] == run.epochs > 2


@pytest.mark.parametrize("selection", ["valid", "pocket"])
def test_selected_params_come_with_their_state(key, selection):
    rule = jaxnn.descent(optax.sgd(0.01, momentum=0.95))  # it overshoots
    rule, valid = (rule, DATA) if selection == "valid" else (jaxnn.pocket(rule), None)
    losses_by_epoch = jaxnn.fit(key, COUNTER, rule, DATA, epochs=12, record="loss").history
    run = jaxnn.fit(key, COUNTER, rule, DATA, epochs=12, valid=valid)
    assert 0 < run.params["counters"]["calls"] == losses_by_epoch.argmin() < 12


def test_averaged_params_get_their_own_state(key):
    params = jaxnn.fit(key, COUNTER, jaxnn.averaged(SGD), DATA, epochs=2).params
    last = jaxnn.fit(key, COUNTER, SGD, DATA, epochs=2).params
    assert params["counters"]["calls"] == 8
    assert params["counters"]["seen"] == params["params"]["weight"] != last["params"]["weight"]


def test_edited_checkpoint_keeps_state(key):
    checkpoint = jaxnn.fit(key, COUNTER, SGD, DATA, epochs=1)
    edited = checkpoint.params | {"params": {"weight": jnp.float32(7)}}
    run = jaxnn.fit(key, COUNTER, SGD, DATA, steps=1, resume=checkpoint, params=edited)
    assert run.params["counters"] == {"calls": 5, "seen": 7}


def test_each_call_in_an_objective_has_a_new_key_and_advances_state(key):
    @losses.objective
    def compute_disagreement(net, params, batch):
        return (net(params, batch.x) - net(params, batch.x))[:, 0] ** 2

    rule = jaxnn.descent(optax.sgd(0.1), compute_disagreement)
    run = jaxnn.fit(key, LIBRARIES["nnx"].model, rule, DATA, epochs=3)
    assert (run.params.dropout.rngs.count[...], run.updates, run.loss) == (6, 3, 0)
    assert jaxnn.fit(key, LINEN, rule, DATA, epochs=3).updates == 3


def test_state_advances_in_a_loss_that_an_objective_calls(key):
    @losses.objective
    def compute_augmented_loss(net, params, batch):
        return losses.per_row(losses.squared, net, params, Data(2 * batch.x, batch.y))

    rule = jaxnn.descent(optax.sgd(0.01), compute_augmented_loss)
    assert jaxnn.fit(key, COUNTER, rule, DATA, epochs=3).params["counters"]["calls"] == 3


def test_step_advances_state_outside_fit(key):
    rule = jaxnn.averaged(jaxnn.descent(optax.adamw(0.1, weight_decay=1.0)))
    state, step = rule.init(COUNTER, COUNTER.init(key), DATA), jax.jit(rule.step)
    state = step(COUNTER, step(COUNTER, state, DATA), DATA)
    assert COUNTER.restore(state.params)["counters"]["calls"] == 2


def test_objective_may_call_an_nnx_module_directly(key):
    model = LIBRARIES["nnx"].model
    objective = losses.objective(lambda net, module, b: (module(b.x) - b.y)[:, 0] ** 2)
    actual, expected = (
        jaxnn.fit(key, model, jaxnn.descent(optax.sgd(0.05), loss), DATA, epochs=3)
        for loss in (objective, losses.squared)
    )
    chex.assert_trees_all_close(model(actual.params, X), model(expected.params, X), atol=1e-5)
    np.testing.assert_allclose(actual.loss, expected.loss, rtol=1e-5)


def test_objective_cannot_advance_state_inside_a_transformation(key):
    objective = losses.objective(lambda net, p, b: jax.vmap(lambda x: net(p, x[None])[0, 0])(b.x))
    with pytest.raises(ValueError, match="inside a JAX transformation"):
        jaxnn.fit(key, COUNTER, jaxnn.descent(optax.sgd(0.1), objective), DATA, epochs=1)


def test_dropped_rows_do_not_skew_batch_statistics(key):
    modes = {"use_running_average": False}, {"use_running_average": True}
    model = Model.from_linen(linen.BatchNorm(momentum=0.0), X[:, :1], *modes)
    x = np.append(np.arange(10.0), np.full(20, np.nan))[:, None]
    run = jaxnn.fit(key, model, jaxnn.descent(optax.sgd(0)), Data(x, x, x[:, 0] < 10), epochs=1)
    chex.assert_trees_all_close(run.params["batch_stats"], {"mean": 4.5, "var": 8.25})


def test_custom_rule_gets_the_model_in_training_mode(key):
    class Dropout(linen.Module):
        @linen.compact
        def __call__(self, x, train):
            return linen.Dropout(0.5, deterministic=not train)(linen.Dense(1)(x))

    rule = jaxnn.Rule(
        lambda net, params, data: jaxnn.State(params, memory=net(params, data.x)),
        lambda net, state, batch: jaxnn.State(
            state.params, state.updates + 1, net(state.params, X)
        ),
        None,
        losses.squared,
    )
    model = Model.from_linen(Dropout(), X, *MODES)
    masks = jaxnn.fit(key, model, rule, DATA, epochs=2, record="memory").history != 0
    assert masks[0].all()
    assert not masks[1].all()
    assert (masks[1] != masks[2]).any()


@pytest.mark.parametrize("library", LIBRARIES)
def test_check_rule_accepts_model_with_state(library):
    jaxnn.check_rule(SGD, LIBRARIES[library].model, DATA)


class Tied(nnx.Module):
    def __init__(self, key):
        self.first = self.second = nnx.Param(jnp.float32(1))
        self.mask = jnp.array([0, -jnp.inf])

    def __call__(self, x):
        return (self.first[...] + 3 * self.second[...]) * x[:, :1] + self.mask[0]


def test_shared_nnx_variable_stays_shared(key, tmp_path):
    model, data = Model.from_nnx(Tied), Data(X, 2 * X[:, 0])

    def train_model(key, resume=None):
        return jaxnn.fit(key, model, jaxnn.descent(optax.sgd(2e-3)), data, epochs=20, resume=resume)

    jaxnn.save(tmp_path / "fit", train_model(key))
    swept = jax.tree.map(lambda leaf: leaf[0], jaxnn.sweep(train_model, 1).values)
    for checkpoint in None, swept, jaxnn.load(tmp_path / "fit"):
        run = train_model(key, checkpoint)
        assert run.params.first is run.params.second
        assert (run.params.first[...], run.status) == (pytest.approx(0.5), Status.EXHAUSTED)


def test_nnx_module_without_streams_is_passed_rngs(key):
    def build_module(key):
        return nnx.Sequential(nnx.Linear(3, 1, rngs=nnx.Rngs(key)), nnx.Dropout(1 - 1e-7))

    run = jaxnn.fit(key, Model.from_nnx(build_module), SGD, DATA, epochs=1)
    assert run.updates == 0  # dropout removed every gradient


def test_equinox_factory_may_return_its_state(key):
    def build_module(key):
        layers = eqx.nn.BatchNorm(3, "batch", mode="ema"), eqx.nn.Linear(3, 1, key=key)
        return eqx.nn.Sequential(layers)

    model = Model.from_equinox(eqx.nn.make_with_state(build_module))
    run = jaxnn.fit(key, model, jaxnn.descent(optax.sgd(0.1)), DATA, epochs=3, valid=DATA)
    module, state = run.params
    expected = X.mean(axis=0), X.var(axis=0)
    chex.assert_trees_all_close(state.get(module[0].ema_state_index), expected, rtol=1e-5)


def test_mode_argument_with_a_default_follows_the_mode(key):
    class LinenDefault(Counter):
        def __call__(self, x, train=False):
            return super().__call__(self.perturb("input", x), train)

    class EquinoxDefault(eqx.Module):
        weight: jax.Array

        def __call__(self, x, inference=False):
            return self.weight * (1 if inference else -1)

    run = jaxnn.fit(key, Model.from_linen(LinenDefault(), X), SGD, DATA, epochs=1)
    assert run.params["counters"]["calls"] == 4
    model = Model.from_equinox(lambda key: EquinoxDefault(jnp.zeros(())))
    run = jaxnn.fit(key, model, jaxnn.descent(optax.sgd(0.5)), Data(X, np.ones(20)), epochs=1)
    assert (run.params.weight, run.loss) == (pytest.approx(-1), pytest.approx(4))


def test_params_without_their_state_are_rejected(key):
    equinox = LIBRARIES["equinox"].model
    with pytest.raises(ValueError, match=r"Pass the pair \(module, state\)"):
        jaxnn.fit(key, equinox, SGD, DATA, epochs=1, params=equinox.init(key)[0])
    with pytest.raises(ValueError, match=r"variables dict.*got \['weight'\]"):
        jaxnn.fit(key, COUNTER, SGD, DATA, epochs=1, params=COUNTER.init(key)["params"])


class TwoArguments(eqx.Module):
    weight: jax.Array

    def __call__(self, x, mask):
        return self.weight * x[:1] * mask


def init_linen(key):
    return LinenNet().init(key, X, False)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (Model.from_linen(LinenNet(), X), TypeError, r"eval_kwargs=\{\}.*'train'"),
        (Model.from_linen(LinenNet(), X, None, MODES[1]), TypeError, r"train_kwargs=\{\}.*'train'"),
        (Model.from_linen(Counter(), X, MODES[0], MODES[0]), TypeError, "eval_kwargs={'train': T"),
        (Model.from_linen(linen.BatchNorm(), X), TypeError, "eval_kwargs.*use_running_average"),
        (Model.from_equinox(lambda key: TwoArguments(jnp.ones(()))), TypeError, "kwargs.*'mask'"),
        (Model.from_equinox(NnxNet), TypeError, "factory must return an eqx.Module.*NnxNet"),
        (Model.from_nnx(build_equinox), TypeError, "factory must return an nnx.Module"),
        (Model(NnxNet, lambda module, x: module(x)), ValueError, r"nnx.Rng.*Model.from_nnx"),
        (
            Model(
                init_linen, lambda p, x: LinenNet().apply(p, x, False, mutable=["batch_stats"])[0]
            ),
            ValueError,
            "discard.*from_linen",
        ),
        (Model(Tied, lambda module, x: module(x)), ValueError, r"shared.*Model.from_nnx"),
        (Model(build_equinox, lambda module, x: x), ValueError, r"StateIndex.*Model.from_equinox"),
        (Model(lambda key: eqx.nn.Dropout(), lambda m, x: m(x)), ValueError, "Model.from_equinox"),
        (Model(init_linen, lambda p, x: LinenNet().apply(p, x, True)), ValueError, "from_linen"),
        (
            Model(init_linen, lambda p, x: LinenNet().apply(p, x, False, mutable=True)),
            ValueError,
            "from_linen",
        ),
    ],
)
def test_unusable_module_raises_descriptive_error(key, model, error, message):
    with pytest.raises(error, match=message):
        jaxnn.fit(key, model, SGD, DATA, epochs=1)


def test_rule_that_cannot_carry_state_is_rejected(key):
    with pytest.raises(
        ValueError, match=r"rule=Rule\(pocket\(levenberg.*\['counters'\]\['calls'\]"
    ):
        jaxnn.fit(key, COUNTER, jaxnn.pocket(jaxnn.levenberg_marquardt()), DATA, epochs=1)


def test_adapter_rejects_wrong_argument_and_missing_library(key, monkeypatch):
    with pytest.raises(TypeError, match=r"factory must be a function.*instance of Tied"):
        Model.from_nnx(Tied(key))
    with pytest.raises(TypeError, match=r"module must be an instance.*LinenNet"):
        Model.from_linen(LinenNet, X)
    with pytest.raises(TypeError, match=r"factory=Streams takes rngs"):
        Model.from_nnx(type("Streams", (nnx.Module,), {"__init__": lambda self, rngs: None}))
    monkeypatch.setattr(library_state, "find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=r"from_equinox\(factory=.*pip install equinox"):
        Model.from_equinox(build_equinox)
