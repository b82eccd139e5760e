"""Which leaves a plain `Model` trains, alone and in a sweep, and what it returns."""

from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

import jaxnn
from jaxnn import Data, Model, masks

X = np.linspace(-1, 1, 8, dtype=np.float32)[:, None]
DATA = Data(X, 3 * X)
RULE = jaxnn.descent(optax.adamw(0.1))


class Scaled(eqx.Module):
    weight: jax.Array
    scale: float
    residual: bool = False
    activation: object = jnp.tanh

    def __call__(self, x):
        return self.scale * self.weight * self.activation(x) + (x if self.residual else 0)


@jax.tree_util.register_dataclass
@dataclass
class Unannotated:
    weight: object
    scale: object

    def __call__(self, x):
        return self.scale * self.weight * x


def fit_module(key, module, **options):
    model = Model(lambda key: module() if isinstance(module, type(fit_module)) else module, apply)
    return jaxnn.fit(key, model, RULE, DATA, epochs=5, **options)


def apply(module, x):
    return module(x)


MODULES = {
    "setting": (lambda s: Scaled(jnp.ones(()), s), False),
    "arithmetic": (lambda s: Scaled(jnp.array(1.0), abs(-2 * s**2 / 3 + 10**s) // 0.5), False),
    "NumPy scalar": (lambda s: Scaled(jnp.ones(()), s / np.sqrt(4)), False),
    "cast": (lambda s: Unannotated(jnp.ones(()), jnp.float32(s)), True),
    "array function": (lambda s: Scaled(jnp.ones(()), jnp.exp(s)), True),
    "array": (lambda s: Unannotated(jnp.array(1.0), jnp.array(s)), True),
    "unannotated": (lambda s: Unannotated(jnp.array(1.0), s), False),
    "initial value": (lambda s: Scaled(jnp.asarray(s), 2.0), False),
}


@pytest.mark.parametrize("is_built_in_init", [True, False])
@pytest.mark.parametrize("name", MODULES)
def test_same_leaves_are_trained_alone_and_in_a_sweep(key, name, is_built_in_init):
    build_module, is_scale_trained = MODULES[name]

    def run_trial(key, s):
        module = (lambda: build_module(s)) if is_built_in_init else build_module(s)
        params = fit_module(key, module).params
        return params.weight, params.scale

    initial, (weight, scale) = build_module(0.5), run_trial(key, 0.5)
    assert weight != initial.weight
    assert (scale != initial.scale) == is_scale_trained
    swept = jaxnn.sweep(run_trial, 1, {"s": [0.5]}).values
    np.testing.assert_allclose(np.ravel(swept), [weight, scale], rtol=1e-5)


def test_element_of_a_numpy_grid_stays_fixed(key):
    assert fit_module(key, Scaled(jnp.ones(()), np.linspace(0, 1, 3)[1])).params.scale == 0.5


def test_returned_module_has_no_wrapper(key):
    def train_module(key):
        return fit_module(key, Scaled(jnp.ones(()), 2.0), record="params")

    run, swept = train_module(key), jaxnn.sweep(train_module, 1).values
    mapped = jax.jit(jax.vmap(train_module))(key[None])
    bare = jaxnn.sweep(lambda key: train_module(key).params, 1).values
    for module in run.params, run.history, swept.params, swept.history, mapped.params, bare:
        assert jax.tree.leaves(module)[1:] == [2.0, False, jnp.tanh]
    np.testing.assert_allclose(np.mean((run.params(X) - DATA.y) ** 2), run.loss, rtol=1e-5)


def test_swept_field_stays_fixed_in_later_fits(key, tmp_path):
    result = jaxnn.sweep(lambda key, s: fit_module(key, Scaled(jnp.ones(()), s)), 1, {"s": [0.5]})
    checkpoint = jax.tree.map(lambda leaf: leaf[0, 0], result.values)
    jaxnn.save(tmp_path / "fit", checkpoint)
    loaded, module = jaxnn.load(tmp_path / "fit"), Scaled(jnp.ones(()), 0.5)
    assert fit_module(key, module, params=checkpoint.params).params.scale == 0.5
    expected = fit_module(key, module, resume=fit_module(key, module)).params
    for resume in checkpoint, loaded:
        params = fit_module(key, module, resume=resume).params
        np.testing.assert_allclose([params.weight, params.scale], [expected.weight, 0.5], 1e-5)

    def resume_module(key, s):
        return fit_module(key, Scaled(jnp.ones(()), s), resume=loaded).params.weight

    swept = jaxnn.sweep(resume_module, 1, {"s": [0.5]}).values
    np.testing.assert_allclose(swept, expected.weight, rtol=1e-5)


def test_python_float_in_array_field_is_ambiguous(key):
    with pytest.raises(TypeError, match=r"params.weight is the Python float 1.0.*jnp.array"):
        fit_module(key, Scaled(1.0, 2.0))


def test_linen_batch_statistics_get_no_update(key):
    module = linen.Sequential([linen.Dense(4), linen.BatchNorm(True), linen.Dense(1)])
    model = Model(lambda key: module.init(key, X), lambda variables, x: module.apply(variables, x))
    stats = jaxnn.fit(key, model, RULE, DATA, epochs=5).params["batch_stats"]["layers_1"]
    assert (stats["mean"].tolist(), stats["var"].tolist()) == ([0] * 4, [1] * 4)


def test_users_own_dict_with_a_params_key_is_trained_whole(key):
    model = Model(
        lambda key: {"params": 1.0, "gain": 1.0}, lambda p, x: p["params"] * p["gain"] * x
    )
    assert jaxnn.fit(key, model, RULE, DATA, epochs=5).params["gain"] > 1


def test_mask_has_the_structure_of_the_module(key):
    model = Model.from_equinox(lambda key: eqx.nn.MLP(1, 1, 4, 1, key=key))
    initial = model.init(key)
    free = masks.largest(initial, 0.5)
    run = jaxnn.fit(key, model, jaxnn.descent(optax.adamw(0.1), free=free), DATA, epochs=3)
    is_changed = run.params.layers[0].weight != initial.layers[0].weight
    np.testing.assert_array_equal(is_changed, free.layers[0].weight)


def test_module_passes_through_selection_tables_and_a_chained_sweep():
    def train_module(key, gain, module=None):
        module = module or Scaled(jnp.ones(()) * gain, 2.0)
        return fit_module(key, module).params

    result = jaxnn.sweep(train_module, 2, {"gain": [0.5, 1.0]})
    assert result.select(gain=1.0).values.activation is jnp.tanh
    assert list(result.columns()) == ["gain", "seed", "weight"]
    assert result.replay(train_module, 0, gain=1.0).residual is False
    chained = jaxnn.sweep(train_module, 2, {"gain": [0.5, 1.0]}, inputs={"module": result}).values
    assert chained.scale == 2.0
    assert (chained.weight > result.values.weight).all()


@pytest.mark.parametrize("name", ["equinox", "nnx"])
def test_sweep_rejects_static_fields_that_differ_between_cells(name):
    def build_module(key, factor, unused):
        if name == "nnx":
            return nnx.Sequential(nnx.Linear(1, 1, rngs=nnx.Rngs(key)), lambda x: factor * x)
        return Scaled(jnp.ones(()), 1.0, activation=lambda x: factor * x)

    jaxnn.sweep(build_module, 1, {"factor": [1], "unused": [1, 2]})
    with pytest.raises(ValueError, match=r"static fields differ.*output\.(activation|layers)"):
        jaxnn.sweep(build_module, 1, {"factor": [1, 2], "unused": [1]})


@pytest.mark.filterwarnings("ignore:A JAX array is being set as static")
def test_sweep_rejects_a_traced_static_field():
    class Static(eqx.Module):
        weight: jax.Array
        scale: float = eqx.field(static=True)

    with pytest.raises(ValueError, match="traced setting in a static field"):
        jaxnn.sweep(lambda key, s: Static(jnp.ones(()), s), 1, {"s": [0.5]})


def test_resume_keeps_the_static_fields_of_the_checkpoint(key):
    module = Scaled(jnp.ones(()), 1.0)
    checkpoint = fit_module(key, module, params=Scaled(jnp.ones(()), 2.0))
    assert fit_module(key, module, resume=checkpoint).params.scale == 2.0
