"""A classifier with batch normalization and dropout in each library: with `fit`, and by hand."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from flax import linen, nnx
from jax import Array

import jaxnn
from jaxnn import Data, Model
from jaxnn.io.pytrees import PyTree

OPTIMIZER = optax.adam(0.02)


class Size(NamedTuple):
    width: int
    row_count: int
    batch_size: int
    epochs: int


class PlainModel(NamedTuple):
    """`apply(params, state, x, key)` returns the logits and the state. No key means evaluation."""

    params: PyTree
    state: PyTree
    apply: Callable[[PyTree, PyTree, Array, Array | None], tuple[Array, PyTree]]


class LinenClassifier(linen.Module):
    width: int

    @linen.compact
    def __call__(self, x: Array, train: bool) -> Array:
        x = linen.BatchNorm(not train, momentum=0.9)(linen.Dense(self.width)(x))
        return linen.Dense(1)(linen.Dropout(0.1, deterministic=not train)(linen.relu(x)))


class NnxClassifier(nnx.Module):
    def __init__(self, width: int, key: Array) -> None:
        rngs = nnx.Rngs(key)
        self.first, self.last = nnx.Linear(2, width, rngs=rngs), nnx.Linear(width, 1, rngs=rngs)
        self.norm = nnx.BatchNorm(width, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        return self.last(self.dropout(nnx.relu(self.norm(self.first(x)))))


def build_equinox_classifier(width: int, key: Array) -> eqx.nn.Sequential:
    first_key, last_key = jax.random.split(key)
    norm = eqx.nn.BatchNorm(width, axis_name="batch", momentum=0.9, mode="batch")
    hidden = eqx.nn.Linear(2, width, key=first_key), norm, eqx.nn.Lambda(jax.nn.relu)
    return eqx.nn.Sequential([*hidden, eqx.nn.Dropout(0.1), eqx.nn.Linear(width, 1, key=last_key)])


def init_linen(width: int, key: Array) -> PlainModel:
    module = LinenClassifier(width)

    def apply(params: PyTree, state: PyTree, x: Array, key: Array | None) -> Any:
        rngs = {} if key is None else {"dropout": key}
        variables = {"params": params, **state}
        return module.apply(variables, x, key is not None, rngs=rngs, mutable=["batch_stats"])

    variables = dict(module.init(key, jnp.zeros((1, 2)), train=False))
    return PlainModel(variables.pop("params"), variables, apply)


def init_nnx(width: int, key: Array) -> PlainModel:
    graph, params, *state = nnx.split(NnxClassifier(width, key), nnx.Param, ...)

    def apply(params: PyTree, state: PyTree, x: Array, key: Array | None) -> Any:
        module = nnx.merge(graph, params, *state, copy=True)
        (module.eval if key is None else module.train)()
        return module(x), list(nnx.split(module, nnx.Param, ...)[2:])

    return PlainModel(params, state, apply)


def init_equinox(width: int, key: Array) -> PlainModel:
    module, state = eqx.nn.make_with_state(partial(build_equinox_classifier, width))(key)
    params, static = eqx.partition(module, eqx.is_inexact_array)

    def apply(params: PyTree, state: PyTree, x: Array, key: Array | None) -> Any:
        module = eqx.nn.inference_mode(eqx.combine(params, static), key is None)
        keys = None if key is None else jax.random.split(key, len(x))
        call_on_rows = jax.vmap(
            lambda row, key, state: module(row, state, key=key),
            in_axes=(0, 0, None),
            out_axes=(0, None),
            axis_name="batch",
        )
        return call_on_rows(x, keys, state)

    return PlainModel(params, state, apply)


# For each library: its jaxnn model of a width, and the same for a plain loop.
LIBRARIES: dict[str, tuple[Callable[[int], Model], Callable[[int, Array], PlainModel]]] = {
    "Linen": (
        lambda n: Model.from_linen(
            LinenClassifier(n), jnp.zeros((1, 2)), {"train": True}, {"train": False}
        ),
        init_linen,
    ),
    "NNX": (lambda n: Model.from_nnx(partial(NnxClassifier, n)), init_nnx),
    "Equinox": (lambda n: Model.from_equinox(partial(build_equinox_classifier, n)), init_equinox),
}


def train_with_fit(model: Model, size: Size, data: Data, key: Array) -> Array:
    rule = jaxnn.descent(OPTIMIZER, jaxnn.losses.logistic, size.batch_size)
    return jaxnn.fit(key, model, rule, data, epochs=size.epochs).loss


def train_by_hand(
    init: Callable[[int, Array], PlainModel], size: Size, data: Data, key: Array
) -> Array:
    """The same training in two scans, with a reshuffle in each epoch."""
    init_key, train_key = jax.random.split(key)
    params, state, apply = init(size.width, init_key)
    x, y = jnp.asarray(data.x), jnp.asarray(data.y)

    def compute_loss(params: PyTree, state: PyTree, x: Array, y: Array, key: Array | None) -> Any:
        logits, state = apply(params, state, x, key)
        return jax.nn.softplus(-y * logits[:, 0]).mean(), state

    def run_step(carry: PyTree, batch: tuple[Array, Array]) -> tuple[PyTree, None]:
        (params, state, optimizer_state), (rows, key) = carry, batch
        grads, state = jax.grad(compute_loss, has_aux=True)(params, state, x[rows], y[rows], key)
        updates, optimizer_state = OPTIMIZER.update(grads, optimizer_state)
        return (optax.apply_updates(params, updates), state, optimizer_state), None

    def run_epoch(carry: PyTree, key: Array) -> tuple[PyTree, None]:
        order_key, steps_key = jax.random.split(key)
        batches = jax.random.permutation(order_key, len(x)).reshape(-1, size.batch_size)
        return jax.lax.scan(run_step, carry, (batches, jax.random.split(steps_key, len(batches))))

    initial = params, state, OPTIMIZER.init(params)
    (params, state, _), _ = jax.lax.scan(
        run_epoch, initial, jax.random.split(train_key, size.epochs)
    )
    return compute_loss(params, state, x, y, None)[0]
