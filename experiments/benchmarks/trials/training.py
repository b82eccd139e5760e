"""The training loop that the trials share."""

from collections.abc import Callable

import jax
import optax
from jax import Array

from experiments import PyTree


def minimize_loss(
    compute_loss: Callable[[PyTree, Array], Array],
    params: PyTree,
    optimizer: optax.GradientTransformation,
    key: Array,
    step_count: int,
) -> PyTree:
    """The parameters after `step_count` steps on `compute_loss(params, key)`, each on a new key."""

    def run_step(carry: tuple, key: Array) -> tuple:
        params, opt_state = carry
        updates, opt_state = optimizer.update(
            jax.grad(compute_loss)(params, key), opt_state, params
        )
        return (optax.apply_updates(params, updates), opt_state), None

    initial_carry = (params, optimizer.init(params))
    (params, _), _ = jax.lax.scan(run_step, initial_carry, jax.random.split(key, step_count))
    return params
