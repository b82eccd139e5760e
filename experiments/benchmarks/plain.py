"""The plain JAX baseline: a `jit(vmap(scan))` training loop for each method, with Optax."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_factor, cho_solve

from experiments import PyTree
from experiments.benchmarks.workloads import LEARNING_RATE, Matrices, Runner, Workload
from jaxnn import Data

type Layers = list[tuple[Array, Array]]  # the weights and the biases of each layer
type Dataset = tuple[Array, Array]  # inputs and targets
type TrainState = tuple[Layers, optax.OptState]


def make_plain_jax_runner(workload: Workload) -> Runner:
    trainers = {"adam": _train_adam, "lbfgs": _train_lbfgs, "marquardt": _train_levenberg_marquardt}
    trainer = trainers.get(workload.method, _train_perceptron)

    def train_network(key: Array, params: Matrices, data: Data, validation: Data | None) -> Array:
        validation_set = None if validation is None else (validation.x, validation.y)
        return trainer(workload, key, split_biases(params), (data.x, data.y), validation_set)

    if workload.seeds == 1:
        key = jax.random.key(0)
        inputs, run_seed = (
            jax.block_until_ready(workload.sample_inputs(key)),
            jax.jit(train_network),
        )
        return lambda: np.asarray(run_seed(key, *inputs))[None]

    def run_trial(seed: Array) -> Array:
        key = jax.random.key(seed)
        return train_network(key, *workload.sample_inputs(key))

    run_seeds = jax.jit(jax.vmap(run_trial))
    return lambda: np.asarray(run_seeds(np.arange(workload.seeds)))


def split_biases(matrices: Matrices) -> Layers:
    """Convert a `Network`'s [W|b] matrices to (Wᵀ, b) pairs."""
    return [(matrix[:, :-1].T, matrix[:, -1]) for matrix in matrices]


def apply_layers(layers: Layers, x: Array) -> Array:
    for w, b in layers[:-1]:
        x = jnp.tanh(x @ w + b)
    w, b = layers[-1]
    return x @ w + b


def _compute_loss(layers: Layers, x: Array, y: Array) -> Array:
    outputs = apply_layers(layers, x)
    if outputs.shape[1] == 1:
        return jnp.mean((outputs[:, 0] - y) ** 2)
    return optax.softmax_cross_entropy_with_integer_labels(outputs, y).mean()


def _run_loop(body_fn: Callable[[PyTree, Array], PyTree], carry: PyTree, count: int) -> PyTree:
    """Apply `body_fn(carry, index)` `count` times in a `scan`."""
    return lax.scan(lambda carry, index: (body_fn(carry, index), None), carry, jnp.arange(count))[0]


def _train_perceptron(
    workload: Workload, key: Array, layers: Layers, data: Dataset, validation: Dataset | None
) -> Array:
    [(w, b)], (x, y) = layers, data
    w = jnp.append(w, b)
    signed_rows = y[:, None] * jnp.column_stack([x, jnp.ones_like(y)])

    def compute_error(w: Array) -> Array:
        return jnp.mean(signed_rows @ w <= 0)

    def run_epoch(w: Array, epoch: Array) -> Array:
        rows = signed_rows
        if workload.shuffle:
            rows = jax.random.permutation(jax.random.fold_in(key, epoch), rows)
        return lax.scan(lambda w, row: (jnp.where(row @ w <= 0, w + row, w), None), w, rows)[0]

    def run_pocket_epoch(carry: tuple, epoch: Array) -> tuple:
        w, best_w, best_error = carry
        error = compute_error(w := run_epoch(w, epoch))
        return w, jnp.where(error <= best_error, w, best_w), jnp.minimum(error, best_error)

    def cond_fn(carry: tuple) -> Array:
        _, epoch, has_changed = carry
        return has_changed & (epoch < workload.epochs)

    def body_fn(carry: tuple) -> tuple:
        w, epoch, _ = carry
        new_w = run_epoch(w, epoch)
        return new_w, epoch + 1, jnp.any(new_w != w)

    if workload.until_solved:
        w, _, _ = lax.while_loop(cond_fn, body_fn, (w, 0, jnp.array(True)))
    elif workload.method == "pocket":
        _, w, _ = _run_loop(run_pocket_epoch, (w, w, compute_error(w)), workload.epochs)
    else:
        w = _run_loop(run_epoch, w, workload.epochs)
    return compute_error(w)


def _train_adam(
    workload: Workload, key: Array, layers: Layers, data: Dataset, validation: Dataset | None
) -> Array:
    optimizer = optax.adam(LEARNING_RATE)
    x, y = map(jnp.asarray, data)

    def run_step(state: TrainState, x: Array, y: Array) -> TrainState:
        layers, opt_state = state
        updates, opt_state = optimizer.update(jax.grad(_compute_loss)(layers, x, y), opt_state)
        return optax.apply_updates(layers, updates), opt_state

    def run_epoch(state: TrainState, epoch: Array) -> TrainState:
        if (batch_size := workload.batch_size) is None:
            return run_step(state, x, y)
        order = jax.random.permutation(jax.random.fold_in(key, epoch), len(x))
        full_batches, remainder = jnp.split(order, [len(x) - len(x) % batch_size])
        state, _ = lax.scan(
            lambda state, rows: (run_step(state, x[rows], y[rows]), None),
            state,
            full_batches.reshape(-1, batch_size),
        )
        return run_step(state, x[remainder], y[remainder]) if len(remainder) else state

    initial_state = layers, optimizer.init(layers)
    if validation is None:
        return _compute_loss(_run_loop(run_epoch, initial_state, workload.epochs)[0], x, y)

    def cond_fn(carry: tuple) -> Array:
        _, epoch, _, _, epochs_since_best = carry
        return (epoch < workload.epochs) & (epochs_since_best < workload.patience)

    def body_fn(carry: tuple) -> tuple:
        state, epoch, best_layers, best_loss, epochs_since_best = carry
        state = run_epoch(state, epoch)
        loss = _compute_loss(state[0], *validation)
        best = optax.tree.where(
            loss < best_loss, (state[0], loss, 0), (best_layers, best_loss, epochs_since_best + 1)
        )
        return state, epoch + 1, *best

    carry = initial_state, 0, layers, _compute_loss(layers, *validation), 0
    _, _, best_layers, _, _ = lax.while_loop(cond_fn, body_fn, carry)
    return _compute_loss(best_layers, *validation)


def _train_lbfgs(
    workload: Workload, key: Array, layers: Layers, data: Dataset, validation: Dataset | None
) -> Array:
    optimizer = optax.lbfgs()

    def compute_loss(layers: Layers) -> Array:
        return _compute_loss(layers, *data)

    def run_step(state: TrainState, _: Array) -> TrainState:
        layers, opt_state = state
        value, grad = optax.value_and_grad_from_state(compute_loss)(layers, state=opt_state)
        updates, opt_state = optimizer.update(
            grad, opt_state, layers, value=value, grad=grad, value_fn=compute_loss
        )
        return optax.apply_updates(layers, updates), opt_state

    return compute_loss(_run_loop(run_step, (layers, optimizer.init(layers)), workload.epochs)[0])


def _train_levenberg_marquardt(
    workload: Workload, key: Array, layers: Layers, data: Dataset, validation: Dataset | None
) -> Array:
    """The same algorithm as jaxnn's, including geodesic acceleration."""
    theta, unravel = ravel_pytree(layers)
    x, y = data

    def compute_residuals(theta: Array) -> Array:
        return apply_layers(unravel(theta), x)[:, 0] - y

    def run_step(carry: tuple, _: Array) -> tuple:
        theta, damping, damping_factor = carry
        jacobian = jax.vmap(lambda x: jax.grad(lambda t: apply_layers(unravel(t), x)[0])(theta))(x)
        residuals = compute_residuals(theta)
        cholesky = cho_factor(jacobian.T @ jacobian + damping * jnp.eye(len(theta)))
        velocity = -cho_solve(cholesky, jacobian.T @ residuals)
        _, second_derivative = jax.jvp(
            lambda t: jax.jvp(compute_residuals, (t,), (velocity,))[1], (theta,), (velocity,)
        )
        acceleration = -cho_solve(cholesky, jacobian.T @ second_derivative)
        candidate = theta + velocity + acceleration / 2
        is_bounded = acceleration @ acceleration < 1.5**2 * (velocity @ velocity)
        has_lower_loss = jnp.sum(compute_residuals(candidate) ** 2) < residuals @ residuals
        return optax.tree.where(
            is_bounded & has_lower_loss,
            (candidate, damping / 3, 2.0),
            (theta, damping * damping_factor, 2 * damping_factor),
        )

    theta, _, _ = _run_loop(run_step, (theta, 1e-3 * len(x), 2.0), workload.epochs)
    return jnp.mean(compute_residuals(theta) ** 2)
