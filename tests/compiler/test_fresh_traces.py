"""No cache guesses: every call is traced afresh, and no trace depends on what ran before."""

import gc
import os
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from jax.experimental.ode import odeint
from jax.extend.core import Jaxpr

import jaxnn
from jaxnn import Data, Network, datasets
from jaxnn.compiler import executable, jax_internals
from jaxnn.io import system_resources

VALUE = 1.0
DATA = Data(np.linspace(-1, 1, 8)[:, None], np.linspace(0, 1, 8) ** 2)


class Experiment:
    value = 1.0

    def trial(self, key):
        return jnp.float32(VALUE)


@jax.custom_vjp
def scale_gradient(x):
    return x


scale_gradient.defvjp(lambda x: (x, None), lambda _, g: (g * VALUE,))


@pytest.mark.parametrize(
    "trial",
    [
        Experiment().trial,
        lambda key: jax.grad(scale_gradient)(1.0),
        lambda key: jnp.float32(Experiment.value),
        lambda key: jnp.float32(os.environ["SETTING"]),
        lambda key: jax.jit(lambda: jnp.full(2, 1.0) @ np.full(2, VALUE / 2))(),
    ],
)
@pytest.mark.parametrize("tuned", [True, False])
def test_a_sweep_sees_any_change(monkeypatch, trial, tuned):
    for value in 1.0, 2.0:
        monkeypatch.setitem(globals(), "VALUE", value)
        monkeypatch.setattr(Experiment, "value", value)
        monkeypatch.setenv("SETTING", str(value))
        assert jaxnn.sweep(trial, 2, tuned=tuned).values.tolist() == [value] * 2


def add_value(x, *_):
    return x + VALUE


def scan_body(x, _):
    return x + VALUE, None


def fori_body(index, x):
    return x + VALUE


def is_below_value(x):
    return x < VALUE


def return_value(x, *_):
    return 0 * x + VALUE


def add_one(x):
    return x + 1


CHECKPOINTED, UFUNC = jax.checkpoint(add_value), jnp.frompyfunc(add_value, 1, 1)


def call_module_level_bodies(x):
    """Each result is x + VALUE, for x = 0."""
    return [
        lax.scan(scan_body, x, length=1)[0],
        lax.fori_loop(0, 1, fori_body, x),
        lax.fori_loop(0, 1 + x.astype(int), fori_body, x),
        lax.while_loop(is_below_value, add_one, x),
        lax.cond(x == 0, add_value, add_one, x),
        lax.switch(x.astype(int), [add_value, add_one], x),
        lax.map(add_value, x[None])[0],
        lax.associative_scan(return_value, jnp.stack([x, x]))[1],
        jax.grad(lambda y: y * lax.scan(scan_body, x, length=1)[0])(x),
        jax.closure_convert(add_value, x)[0](x),
        CHECKPOINTED(x),
        x[None].at[0].apply(add_value)[0],
        lax.reduce(jnp.stack([x, x]), x, return_value, (0,)),
        lax.reduce_window(jnp.stack([x, x]), 0.0, return_value, (2,), (1,), "VALID")[0],
        UFUNC(x),
        jnp.piecewise(x, [x == 0], [add_value]),
        jnp.round(odeint(return_value, x, jnp.arange(2.0))[1]),
    ]


def test_module_level_bodies_are_traced_again(key, monkeypatch):
    def run_trial(key):
        return call_module_level_bodies(0 * jax.random.uniform(key))

    def record_bodies(params):
        return jnp.stack(call_module_level_bodies(0 * params[0][0, 0]))

    task = key, Network((1, 1)), jaxnn.descent(optax.sgd(0.1)), DATA
    for value in 1.0, 2.0:
        monkeypatch.setitem(globals(), "VALUE", value)
        assert np.ravel(jaxnn.sweep(run_trial, 1).values).tolist() == [value] * 17
        assert jaxnn.fit(*task, epochs=0, record=record_bodies).history.tolist() == [[value] * 17]


def test_this_jax_has_every_private_name(monkeypatch):
    monkeypatch.delattr(jax, "clear_caches")  # the slow fallback for a missing name
    jax_internals.clear_body_caches()
    assert jax_internals.get_gamma_sampler()
    assert "jax_log_compiles" not in jax_internals.get_trace_option_names()


def test_no_cache_keeps_the_converted_copy_of_an_array():
    scales = np.ones((4, 1))  # float64, which JAX converts, and caches while the copy is alive

    def train(key):
        def sample_data(key):
            return Data(jnp.zeros((4, 1)), (jnp.ones((4, 1)) * scales)[:, 0])

        net = Network((1, 1), initializer=jaxnn.initializers.zeros)
        return jaxnn.fit(key, net, jaxnn.descent(optax.sgd(0.0)), sample_data, epochs=1).loss

    for value in 1.0, 3.0:
        scales[:] = value
        losses = jaxnn.sweep(lambda key: jax.vmap(train)(jax.random.split(key)), 1).values
        assert losses.tolist() == [[value**2] * 2]


def test_repeated_sweeps_accumulate_no_traces():
    def count_jaxprs():
        for _ in range(3):
            jaxnn.sweep(lambda key: lax.scan(scan_body, jax.random.normal(key), length=2)[0], 1)
        gc.collect()
        return sum(type(item) is Jaxpr for item in gc.get_objects())

    assert count_jaxprs() >= count_jaxprs()


def apply_leaky_relu(x):
    return jnp.where(x > 0, x, VALUE * x)


def compute_scaled_loss(outputs, y):
    return VALUE * (outputs - y) ** 2


def record_scaled_sum(params):
    return VALUE * params[0].sum()


@pytest.mark.parametrize(
    ("hidden", "loss", "record"),
    [
        (apply_leaky_relu, jaxnn.losses.squared, "loss"),
        (jnp.tanh, compute_scaled_loss, "loss"),
        (jnp.tanh, optax.l2_loss, record_scaled_sum),
    ],
)
def test_a_fit_sees_any_change(key, monkeypatch, tmp_path, hidden, loss, record):
    net, rule = Network((1, 3, 1), hidden), jaxnn.descent(optax.sgd(0.1), loss)

    def run_trial(key):
        return jaxnn.fit(key, net, rule, DATA, epochs=3, record=record).history[-1]

    seen = []
    for value in 1.0, 0.1:
        monkeypatch.setitem(globals(), "VALUE", value)
        with jax.disable_jit():
            seen.append(run_trial(key))
        losses = run_trial(key), jaxnn.sweep(run_trial, 1, resume=tmp_path).values[0]
        np.testing.assert_allclose(losses, seen[-1], rtol=1e-4)
    assert not np.isclose(*seen, rtol=1e-2)


def test_an_array_that_changes_in_place_is_seen_by_a_fit(key):
    scale = np.ones(1)
    net = Network((1, 1), output=lambda z: jax.jit(lambda z: 0 * z + scale[None] + 0 * scale[0])(z))
    rule, zeros = jaxnn.descent(optax.sgd(0.0)), Data(DATA.x, np.zeros(8))
    assert jaxnn.fit(key, net, rule, zeros, epochs=1).loss == 1
    scale[0] = 3
    assert jaxnn.fit(key, net, rule, zeros, epochs=1).loss == 9


@pytest.mark.parametrize("tuned", [True, False])
def test_a_jitted_trial_is_the_same_whether_or_not_it_has_run(key, tmp_path, tuned):
    def make_jitted_trial():
        rule = jaxnn.descent(optax.adam(0.1))
        return jax.jit(lambda k: jaxnn.fit(k, Network((1, 3, 1)), rule, DATA, epochs=20).params[0])

    unused, used = make_jitted_trial(), make_jitted_trial()
    used(key)
    values = [jaxnn.sweep(t, 20, resume=tmp_path, tuned=tuned).values for t in (unused, used)]
    np.testing.assert_array_equal(*values)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_repeated_call_is_not_lowered_again(key, tmp_path, compiles):
    def run_trial(key):  # nothing in it is the same object twice
        net, rule = Network((1, 3, 1), lambda z: z**2), jaxnn.descent(optax.adam(0.1))
        return jaxnn.fit(key, net, rule, DATA, epochs=3).loss

    for _ in range(2):
        compiles.clear()
        run_trial(key), jaxnn.sweep(run_trial, 70, resume=tmp_path).replay(run_trial, 3)
    assert not compiles


def test_runs_that_depend_on_a_callback_are_never_reused(tmp_path, monkeypatch):
    def run_trial(key):
        return jax.pure_callback(lambda _: np.float32(VALUE), jnp.float32(0), jax.random.bits(key))

    for value in 1.0, 2.0:
        monkeypatch.setitem(globals(), "VALUE", value)
        with pytest.warns(UserWarning, match="callback"):
            assert jaxnn.sweep(run_trial, 1, resume=tmp_path).values == value


def test_untuned_is_plain_vmap(monkeypatch):
    def run_trial(key):
        return jaxnn.fit(key, Network((2, 1)), jaxnn.perceptron(), datasets.moons(key), epochs=2)

    tuned = jaxnn.sweep(run_trial, 40).values
    monkeypatch.delattr("jaxnn.compiler.backends.interpreter.Interpreter.evaluate")
    plain = jaxnn.sweep(run_trial, 40, tuned=False).values
    np.testing.assert_allclose(plain.params[0], tuned.params[0], atol=1e-4)


def test_without_jit_a_step_sees_real_values(key):
    seen, hebb = [], jaxnn.hebb()

    def step(net, state, batch):
        seen.append(float(batch.y[0]))
        return hebb.step(net, state, batch)

    def run_trial(key, sign):
        data, rule = Data(DATA.x[:2], sign * jnp.array([1, -1])), hebb._replace(step=step)
        return jaxnn.fit(key, Network((1, 1)), rule, data, epochs=1, shuffle=False).updates

    with jax.disable_jit():
        assert jaxnn.sweep(run_trial, 1, {"sign": [1.0, -1.0]}).values.tolist() == [[2], [2]]
    assert seen == [1, -1, -1, 1]


def test_debug_nans_names_the_operation_and_the_seed(key):
    def run_trial(key, shift):
        return jnp.sqrt(shift - jax.random.key_data(key)[1])

    with jax.debug_nans():
        assert jaxnn.sweep(run_trial, 30, {"shift": [50.0]}).values.min() > 0
        with pytest.raises(FloatingPointError, match=r"(?s)sqrt.*seed 29 at \{'shift': 28.5\}"):
            jaxnn.sweep(run_trial, 30, {"shift": [28.5]})
        rule = jaxnn.descent(optax.sgd(0.1))
        assert jaxnn.fit(key, Network((1, 2, 1)), rule, DATA, epochs=2).epochs == 2
        with pytest.raises(FloatingPointError):
            jaxnn.fit(key, Network((1, 2, 1), jnp.sqrt), rule, DATA, epochs=2)


def test_a_sweep_holds_its_programs_though_the_cache_drops_them(monkeypatch):
    spy = mock.Mock(wraps=executable.get_or_create)
    monkeypatch.setattr(executable, "get_or_create", spy)
    with jax.default_device(jax.devices()[0]):
        jaxnn.sweep(jax.random.bits, 500, chunk=1)
    # One lookup for the decision, one for the token, and one in each thread.
    assert 3 <= spy.call_count <= 3 + system_resources.get_core_count()
