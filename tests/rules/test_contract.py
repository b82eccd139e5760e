import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import Data, Network, datasets, losses

SINGLE_LAYER, MLP = Network((3, 1)), Network((3, 4, 1))
ADAM = jaxnn.descent(optax.adam(0.05), losses.logistic, batch_size=3)
RULES = {
    "perceptron": (jaxnn.perceptron(), SINGLE_LAYER),
    "multi-class": (jaxnn.perceptron(0.5, margin=1.0), Network((3, 3))),
    "hebb": (jaxnn.hebb(), SINGLE_LAYER),
    "adam": (ADAM, MLP),
    "lbfgs": (jaxnn.descent(optax.lbfgs()), MLP),
    "marquardt": (jaxnn.levenberg_marquardt(1.0), MLP),
    "pocket": (jaxnn.pocket(jaxnn.perceptron()), SINGLE_LAYER),
    "averaged": (jaxnn.averaged(ADAM), MLP),
}


@pytest.mark.parametrize("name", RULES)
def test_builtin_rule_satisfies_contract(name):
    jaxnn.check_rule(*RULES[name])


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fit_matches_under_nested_vmap_and_sweep(x64, name, dtype):
    rule, net = RULES[name]
    x, y, _ = datasets.random_labels(jax.random.key(1), 20, 3)
    data = Data(x.astype(dtype), y if net.sizes[-1] == 1 else np.arange(20) % 3)

    def train_model(key):
        return jaxnn.fit(key, net, rule, data, epochs=3).params[0]

    keys = jax.vmap(jax.random.key)(jnp.arange(18))
    expected = np.array([train_model(key) for key in keys])
    nested = jax.jit(jax.vmap(jax.vmap(train_model)))(keys.reshape(3, 6)).reshape(expected.shape)
    for mapped in nested, jaxnn.sweep(train_model, 18).values:
        assert mapped.dtype == expected.dtype == dtype
        np.testing.assert_allclose(mapped, expected, atol=2e-3 if dtype == "float32" else 1e-9)


def make_invalid_rule(wrap_step):
    rule = jaxnn.hebb()
    return rule._replace(step=lambda net, state, batch: wrap_step(rule.step, net, state, batch))


CALL_COUNTER = itertools.count()


@pytest.mark.parametrize(
    ("wrap_step", "clause"),
    [
        (lambda step, net, state, batch: state, "steps change params"),
        (
            lambda step, net, state, batch: step(net, state, batch._replace(weight=None)),
            r"weight 0.*params\[0\] is .* after changing them, and .* before.*batch.weight",
        ),
        (lambda step, *args: step(*args)._replace(updates=0), "counted.*In 4 of 4 runs of 8 steps"),
        (
            lambda step, *args: step(*args)._replace(memory=1.0),
            r"structure.*state.memory is absent after init, and float32\[\] after step",
        ),
        (
            lambda step, net, s, b: step(net, s, b._replace(x=b.x + float(next(CALL_COUNTER)))),
            r"pure.*params\[0\] is .* under jit, and .* eagerly.*State.memory",
        ),
    ],
)
def test_check_rule_names_violated_clause(wrap_step, clause):
    with pytest.raises(AssertionError, match=clause):
        jaxnn.check_rule(make_invalid_rule(wrap_step))
