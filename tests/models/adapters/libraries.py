"""One network with batch normalization and dropout in each library, and that library's own loop."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen, nnx

from jaxnn import Data, Model

X = np.random.default_rng(0).normal(2, 3, (20, 3)).astype(np.float32)
DATA = Data(X, np.sin(X[:, :1]) + X[:, 1:2] / 3)
# Not Adam, which would amplify the rounding error in the zero gradient of the first bias.
OPTIMIZER = optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.02, momentum=0.9))


class LinenNet(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(not train, momentum=0.8)(linen.Dense(6)(x))
        return linen.Dense(1)(linen.Dropout(0.25, deterministic=not train)(jnp.tanh(x)))


def train_linen(key, batches):
    variables = LinenNet().init(key, X, train=False)

    @jax.jit
    def run_step(params, stats, optimizer_state, x, y, key):
        def compute_loss(params):
            variables, rngs = {"params": params, "batch_stats": stats}, {"dropout": key}
            out, new = LinenNet().apply(variables, x, True, rngs=rngs, mutable=["batch_stats"])
            return jnp.mean((out - y) ** 2), new["batch_stats"]

        grads, stats = jax.grad(compute_loss, has_aux=True)(params)
        updates, optimizer_state = OPTIMIZER.update(grads, optimizer_state, params)
        return optax.apply_updates(params, updates), stats, optimizer_state

    carry = variables["params"], variables["batch_stats"], OPTIMIZER.init(variables["params"])
    for batch in batches:
        carry = run_step(*carry, *batch)
    return {"params": carry[0], "batch_stats": carry[1]}


class NnxNet(nnx.Module):
    def __init__(self, key):
        rngs = nnx.Rngs(key)
        self.first, self.norm = (
            nnx.Linear(3, 6, rngs=rngs),
            nnx.BatchNorm(6, momentum=0.8, rngs=rngs),
        )
        self.dropout, self.last = nnx.Dropout(0.25, rngs=rngs), nnx.Linear(6, 1, rngs=rngs)

    def __call__(self, x):
        return self.last(self.dropout(jnp.tanh(self.norm(self.first(x)))))


def train_nnx(key, batches):
    module = NnxNet(key)
    optimizer = nnx.Optimizer(module, OPTIMIZER, wrt=nnx.Param)

    @nnx.jit
    def run_step(module, optimizer, x, y):
        optimizer.update(module, nnx.grad(lambda module: jnp.mean((module(x) - y) ** 2))(module))

    for x, y, _ in batches:
        run_step(module, optimizer, x, y)
    return module


def predict_nnx(module, x):
    return nnx.view(module, deterministic=True, use_running_average=True)(x)


def build_equinox(key):
    first, last = jax.random.split(key)
    norm = eqx.nn.BatchNorm(6, "rows", momentum=0.8, mode="batch")
    hidden = eqx.nn.Linear(3, 6, key=first), norm, eqx.nn.Lambda(jnp.tanh), eqx.nn.Dropout(0.25)
    return eqx.nn.Sequential([*hidden, eqx.nn.Linear(6, 1, key=last)])


def train_equinox(key, batches):
    module, state = eqx.nn.make_with_state(build_equinox)(key)

    @eqx.filter_jit
    def run_step(module, state, optimizer_state, x, y, key):
        def compute_loss(module):
            call_rows = jax.vmap(
                lambda row, key, state: module(row, state, key=key),
                in_axes=(0, 0, None),
                out_axes=(0, None),
                axis_name="rows",
            )
            out, new_state = call_rows(x, jax.random.split(key, len(x)), state)
            return jnp.mean((out - y) ** 2), new_state

        grads, state = eqx.filter_grad(compute_loss, has_aux=True)(module)
        params = eqx.filter(module, eqx.is_inexact_array)
        updates, optimizer_state = OPTIMIZER.update(grads, optimizer_state, params)
        return eqx.apply_updates(module, updates), state, optimizer_state

    carry = module, state, OPTIMIZER.init(eqx.filter(module, eqx.is_inexact_array))
    for batch in batches:
        carry = run_step(*carry, *batch)
    return carry[:2]


def predict_equinox(params, x):
    module, state = params
    return jax.vmap(lambda row: eqx.nn.inference_mode(module)(row, state)[0])(x)


class Library(NamedTuple):
    model: Model
    train: Callable
    predict: Callable


LIBRARIES = {
    "linen": Library(
        Model.from_linen(LinenNet(), X[:1], {"train": True}, {"train": False}),
        train_linen,
        lambda variables, x: LinenNet().apply(variables, x, train=False),
    ),
    "nnx": Library(Model.from_nnx(NnxNet), train_nnx, predict_nnx),
    "equinox": Library(Model.from_equinox(build_equinox), train_equinox, predict_equinox),
}
