"""Examination of a run after every epoch, so that its record does not depend on the frame rate.

The exported script contains the source of these functions, so they define no class.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

import jaxnn
from jaxnn import Data, Fit, Network, Rule, State
from jaxnn.models.params import Params
from jaxnn.training.result import EXPLOSION_FACTOR

type Log = dict[str, Any]
type LogFunction = Callable[..., Log]


def fit_with_log(
    key: jax.Array, net: Network, rule: Rule, data: Data, loss_threshold: Any, **options: Any
) -> Fit:
    """`fit`, which also logs the first epoch that solves the task, and stops an exploding loss."""

    def update_log(log: Log, params: Params, data: Data) -> Log:
        loss, epoch = jaxnn.losses.mean(rule.loss, net, params, data), log["epoch"] + 1
        if loss_threshold is None:  # classification
            log = log | {"error_rate": jaxnn.losses.mean(jaxnn.losses.error, net, params, data)}
        is_solved = log["error_rate"] == 0 if loss_threshold is None else loss <= loss_threshold
        first = jnp.where(is_solved & (log["solved_epoch"] < 0), epoch, log["solved_epoch"])
        return log | {"loss": loss, "epoch": epoch, "is_solved": is_solved, "solved_epoch": first}

    def create_log(params: Params, data: Data) -> Log:
        if options.get("resume"):  # the checkpoint's log continues, so this is only a template
            return get_log(options["resume"])
        log = update_log({"epoch": jnp.int32(-1), "solved_epoch": -1}, params, data)
        zero_loss = jaxnn.losses.mean(rule.loss, net, optax.tree.zeros_like(params), data)
        return log | {"max_loss": EXPLOSION_FACTOR * jnp.fmax(abs(log["loss"]), abs(zero_loss))}

    logged_rule = wrap_rule(rule, create_log, update_log)
    return jaxnn.fit(key, net, logged_rule, data, shuffle=False, **options)


def wrap_rule(rule: Rule, create_log: LogFunction, update_log: LogFunction) -> Rule:
    def wrap_state(inner: State, log: Log) -> State:
        return jaxnn.State(inner.params, inner.updates, (inner, log))

    def init(net: Network, params: Params, data: Data) -> State:
        return wrap_state(rule.init(net, params, data), create_log(params, data))

    def step(net: Network, state: State, batch: Data) -> State:
        return wrap_state(rule.step(net, state.memory[0], batch), state.memory[1])

    def review(net: Network, state: State, data: Data, updated: jax.Array) -> tuple[State, Any]:
        inner, status = rule.review(net, state.memory[0], data, updated)
        log = update_log(state.memory[1], inner.params, data)
        status = jnp.where(log["loss"] <= log["max_loss"], status, jaxnn.Status.DIVERGED.value)
        return wrap_state(inner, log), status

    return jaxnn.Rule(init, step, batch_size=rule.batch_size, loss=rule.loss, review=review)


def get_log(fit: Fit) -> Log:
    """Its `solved_epoch` is -1 for a run that was never solved."""
    return fit.progress.state.memory[1]


def keep_stopped_run(run: Fit, resumed_run: Fit) -> Fit:
    """Return `run` if it had stopped, since `fit` gives a resumed run another chance."""
    return optax.tree.where(run.status == jaxnn.Status.EXHAUSTED.value, resumed_run, run)
