"""Property tests on random `fit` calls: optimized versus plain, resumed versus uninterrupted."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxnn
from jaxnn import Data, Network, Status, losses

RULES = {
    "perceptron": lambda config: jaxnn.perceptron(0.7),
    "hebb": lambda config: jaxnn.hebb(0.3),
    "sgd": lambda config: jaxnn.descent(optax.sgd(0.05, 0.9), losses.hinge, config["batch"]),
    "adam": lambda config: jaxnn.descent(
        optax.adam(0.05, eps=1e-3), losses.logistic, config["batch"]
    ),
    "lbfgs": lambda config: jaxnn.descent(optax.lbfgs(), losses.logistic),
    "marquardt": lambda config: jaxnn.levenberg_marquardt(1.0),
}
WRAPPERS = {"none": lambda rule: rule, "pocket": jaxnn.pocket, "averaged": jaxnn.averaged}

reduce_examples = settings(max_examples=settings().max_examples // 3)  # a fit is slow to compile
FIT_CONFIGS = st.fixed_dictionaries(
    {
        "rule": st.sampled_from(sorted(RULES)),
        "wrapper": st.sampled_from(["none", *WRAPPERS]),
        "inputs": st.sampled_from([1, 2, 11]),
        "hidden": st.sampled_from([(), (3,), (9, 2)]),
        "outputs": st.sampled_from([1, 1, 3]),
        "bias": st.sampled_from([1.0, 2.5, False]),
        "rows": st.sampled_from([7, 24, 41]),
        "batch": st.sampled_from([None, 1, 5]),
        "source": st.sampled_from(["per_seed", "shared", "function"]),
        "weighted": st.booleans(),
        "shuffle": st.booleans(),
        "valid": st.booleans(),
        "target": st.sampled_from([None, 0.437]),
        "patience": st.sampled_from([None, 2]),
        "record": st.sampled_from([{}, {}, {"every": 2}, {"every": "step"}, {"at": [0]}]),
    }
)


def train_model(config, key, epochs, resume=None):
    def sample_data(key):
        x = jax.random.normal(key, (config["rows"], config["inputs"]))
        y = jnp.sign(x[:, :1] + jnp.sin(5 * x[:, -1:]))
        if config["outputs"] > 1:
            y = jax.nn.one_hot((x[:, 0] > 0) * 1 + (x[:, -1] > 0.5), 3)
        return Data(x, y, jnp.arange(len(x)) % 3 if config["weighted"] else None)

    hidden = () if config["rule"] in ("perceptron", "hebb") else config["hidden"]
    net = Network((config["inputs"], *hidden, config["outputs"]), bias=config["bias"])
    train_key, valid_key = jax.random.split(key)
    data = {
        "per_seed": sample_data(train_key),
        "shared": sample_data(jax.random.key(9)),
        "function": sample_data,
    }[config["source"]]
    return jaxnn.fit(
        key,
        net,
        WRAPPERS[config["wrapper"]](RULES[config["rule"]](config)),
        data,
        epochs=epochs,
        valid=sample_data(valid_key) if config["valid"] else None,
        record={"loss": "loss"} if config["record"] else None,
        resume=resume,
        **{name: config[name] for name in ("shuffle", "target", "patience")},
        **config["record"],
    )


@reduce_examples
@given(FIT_CONFIGS, st.integers(1, 200), st.integers(0, 4))
def test_optimized_sweep_matches_unoptimized_sweep(config, seed_count, epochs):
    def run_trial(key):
        return train_model(config, key, epochs)[:6]

    with jax.enable_x64():
        optimized, plain = (
            jaxnn.sweep(run_trial, seed_count, tuned=flag).values for flag in (True, False)
        )
    chex.assert_trees_all_close(optimized, plain, rtol=1e-6, atol=1e-6)


@reduce_examples
@given(FIT_CONFIGS, st.integers(1, 3))
def test_resumed_fit_matches_uninterrupted_fit(config, first_epochs):
    def run_trial(key):
        return train_model(config, key, 4)[:5], train_model(
            config, key, 4 - first_epochs, train_model(config, key, first_epochs)
        )[:5]

    with jax.enable_x64():
        uninterrupted, resumed = jaxnn.sweep(run_trial, 16).values
    chex.assert_trees_all_close(resumed, uninterrupted, rtol=1e-6, atol=1e-6)
    assert not np.any(uninterrupted[1] == Status.DIVERGED)
