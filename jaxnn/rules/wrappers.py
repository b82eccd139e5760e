"""Rules that wrap another rule. The inner rule trains unchanged; the wrapper selects the result."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from jaxnn import losses
from jaxnn.data.batch import Data, get_sample_weights
from jaxnn.models.params import (
    Params,
    get_buffers,
    replace_buffers,
    replace_trainable,
    select_trainable,
)
from jaxnn.models.protocol import ModelProtocol
from jaxnn.rules.base import (
    Rule,
    State,
    Status,
    bind_training_mode,
    is_finite,
    replace_unless_close,
    review_epoch,
    select_status,
)

MAX_STEP_COUNT = np.uint32(2**32 - 1)


class RunningMean(NamedTuple):  # Saved files contain these names.
    """The optimizer state of `averaged`. `compensation` is the error term of Kahan summation."""

    inner: State
    step_count: jax.Array
    compensation: Params


def pocket(rule: Rule) -> Rule:
    """The pocket algorithm: return the parameters with the lowest training loss of any epoch.

    The loss is the rule's own, evaluated at the end of each epoch: for the perceptron, the error
    rate. With a dataset function it is evaluated on a sample that is independent of the one on
    which `fit` reports losses. The run stops when the inner rule does.

    Args:
        rule: The inner rule, which trains as it would alone.

    Returns:
        A `Rule`, whose `memory` is the inner rule's `State` and the lowest loss.

    Examples:
        >>> import jaxnn
        >>> jaxnn.pocket(jaxnn.perceptron())
        Rule(pocket(perceptron), batch_size=1, loss=error)
    """
    return rule._replace(
        init=Partial(_init_pocket, rule),
        step=Partial(_step_pocket, rule),
        review=Partial(_review_pocket, rule),
        adapt=Partial(_adapt_pocket, rule),
    )


def _init_pocket(rule: Rule, net: ModelProtocol, params: Params, data: Data) -> State:
    params = net.partition_params(params)
    inner = rule.init(net, params, data)
    return State(params, inner.updates, (inner, losses.mean(rule.loss, net, params, data)))


def _step_pocket(rule: Rule, net: ModelProtocol, state: State, batch: Data) -> State:
    inner, best_loss = state.memory
    inner = rule.step(net, inner, batch)
    return State(state.params, inner.updates, (inner, best_loss))


def _review_pocket(
    rule: Rule, net: ModelProtocol, state: State, data: Data, updated: jax.Array
) -> tuple[State, jax.Array]:
    inner, best_loss = state.memory
    inner, status = review_epoch(rule, net, inner, data, updated)
    loss = losses.mean(rule.loss, net, inner.params, data)
    is_best = (loss <= best_loss) & is_finite(inner.params)
    params, best_loss = optax.tree.where(is_best, (inner.params, loss), (state.params, best_loss))
    return State(params, inner.updates, (inner, best_loss)), status


def _adapt_pocket(rule: Rule, net: ModelProtocol, state: State, data: Data) -> State:
    inner, best_loss = state.memory
    best_loss = replace_unless_close(best_loss, losses.mean(rule.loss, net, state.params, data))
    return state._replace(memory=(rule.adapt(net, inner, data), best_loss))


def averaged(rule: Rule) -> Rule:
    """Iterate averaging: return the mean of the parameters after every step so far.

    The run stops when the inner rule does, but it has converged only once the mean's training loss
    is also as low as the inner rule's. The step count saturates at 2³² − 1, so each later step
    enters the mean with weight 2⁻³².

    The inner rule's batch statistics do not describe the mean. So a model with state makes a second
    forward pass in each step, with the mean parameters, and the result has the state of those.

    Args:
        rule: The inner rule, which trains as it would alone.

    Returns:
        A `Rule`.

    Examples:
        >>> import jaxnn
        >>> jaxnn.averaged(jaxnn.perceptron())
        Rule(averaged(perceptron), batch_size=1, loss=error)
    """
    return rule._replace(
        init=Partial(_init_averaged, rule),
        step=Partial(_step_averaged, rule),
        review=Partial(_review_averaged, rule),
        adapt=Partial(_adapt_averaged, rule),
    )


def _init_averaged(rule: Rule, net: ModelProtocol, params: Params, data: Data) -> State:
    params = net.partition_params(params)
    inner = rule.init(net, params, data)
    compensation = optax.tree.zeros_like(select_trainable(params))
    return State(params, inner.updates, RunningMean(inner, jnp.zeros((), jnp.uint32), compensation))


def _step_averaged(rule: Rule, net: ModelProtocol, state: State, batch: Data) -> State:
    inner, step_count, compensation = state.memory
    inner = rule.step(net, inner, batch)
    has_rows = get_sample_weights(batch).any()
    step_count += (has_rows & (step_count != MAX_STEP_COUNT)).astype(step_count.dtype)
    step_weight = jnp.where(has_rows, 1 / step_count.astype(float), 0)
    old_mean, iterate = select_trainable(state.params), select_trainable(inner.params)
    # Kahan summation: after millions of steps, a float32 mean would round each increment to 0.
    increment = jax.tree.map(
        lambda mean, value, error: step_weight.astype(mean.dtype) * (value - mean) + error,
        old_mean,
        iterate,
        compensation,
    )
    mean = optax.tree.add(old_mean, increment)
    compensation = jax.tree.map(
        lambda exact, new, old: exact - (new - old), increment, mean, old_mean
    )
    memory = RunningMean(inner, step_count, compensation)
    params = replace_trainable(inner.params, mean)
    if buffers := get_buffers(state.params):
        net = bind_training_mode(net, state, batch)
        evaluation = losses.evaluate_loss(rule.loss, net, replace_buffers(params, buffers), batch)
        params = replace_buffers(
            params, optax.tree.where(has_rows, get_buffers(evaluation.params), buffers)
        )
    return State(params, inner.updates, memory)


def _review_averaged(
    rule: Rule, net: ModelProtocol, state: State, data: Data, updated: jax.Array
) -> tuple[State, jax.Array]:
    inner, *rest = state.memory
    inner, status = review_epoch(rule, net, inner, data, updated)
    averaged_loss = losses.mean(rule.loss, net, state.params, data)
    inner_loss = losses.mean(rule.loss, net, inner.params, data)
    is_lagging = (status == Status.CONVERGED.value) & (averaged_loss > inner_loss)
    return state._replace(memory=RunningMean(inner, *rest)), select_status(~is_lagging, status)


def _adapt_averaged(rule: Rule, net: ModelProtocol, state: State, data: Data) -> State:
    inner, *rest = state.memory
    return state._replace(memory=RunningMean(rule.adapt(net, inner, data), *rest))
