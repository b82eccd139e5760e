"""One calling convention for every Optax optimizer.

The classes in an optimizer's state determine which extra arguments it needs, and which
parameters it is evaluated at.
"""

import logging
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from optax import contrib

from jaxnn.data.arrays import format_array_type
from jaxnn.io.pytrees import PyTree
from jaxnn.models.params import Params

type Objective = Callable[[Params], tuple[jax.Array, PyTree]]  # the loss, and the model's state
type Optimizer = optax.GradientTransformationExtraArgs

LINE_SEARCH_STATES = optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState
# These take gradients at a training iterate that differs from their evaluation parameters.
SEPARATE_ITERATE_STATES = optax.LookaheadState, contrib.SAMState, contrib.ScheduleFreeState


def init_optimizer(optimizer: Optimizer, params: Params) -> tuple[optax.OptState, list[Params]]:
    """The optimizer state, and a list with the training iterate if that is separate."""
    logger = logging.getLogger("absl")

    def is_relevant(record: logging.LogRecord) -> bool:
        """Lookahead warns about plain parameters, and then accepts them."""
        return "`fast`" not in record.getMessage()

    logger.addFilter(is_relevant)
    try:
        state = optimizer.init(params)
    finally:
        logger.removeFilter(is_relevant)
    if _find_nodes(state, contrib.DifferentiallyPrivateAggregateState):
        raise ValueError(
            "optimizer needs per-example gradients, and descent passes only their mean. "
            "Write a Rule whose step computes them with jax.vmap."
        )
    if not (nodes := _find_nodes(state, SEPARATE_ITERATE_STATES)):
        return state, []
    copies = [getattr(nodes[0], name, None) for name in ("z", "cache")]
    covers_all_params = all(copy is None or _has_same_shapes(copy, params) for copy in copies)
    is_nested = _find_nodes(tuple(nodes[0]), SEPARATE_ITERATE_STATES)
    if len(nodes) > 1 or is_nested or not covers_all_params:
        raise ValueError(
            "Lookahead, SAM and schedule-free optimizers each define their own evaluation "
            "parameters, so optimizer may contain at most one of them, and it must act on all the "
            "parameters. Use one, as the outermost transformation."
        )
    return state, [params]


def step_optimizer(
    optimizer: Optimizer,
    objective: Objective,
    state: optax.OptState,
    iterate: Params,
    eval_params: Params,
) -> tuple[optax.OptState, Params, Params, tuple[jax.Array, PyTree]]:
    """The next state, training iterate and evaluation parameters, and `objective(iterate)`."""

    def compute_loss(params: Params) -> jax.Array:
        """For the optimizer's own evaluations, which must not advance the model's state."""
        return objective(params)[0]

    result, grad = _compute_value_and_grad(objective, state, iterate)
    grad = optax.tree.conj(grad)  # for complex parameters, the steepest ascent is the conjugate
    extra_args: dict[str, object] = {"value": result[0], "grad": grad, "value_fn": compute_loss}
    if _find_nodes(state, contrib.HutchinsonState):
        extra_args["obj_fn"] = compute_loss
    if _find_nodes(state, contrib.SAMState):
        extra_args = {"grad_fn": lambda params, _: optax.tree.conj(jax.grad(compute_loss)(params))}
    is_lookahead = bool(_find_nodes(state, optax.LookaheadState))
    params = optax.LookaheadParams(iterate, eval_params) if is_lookahead else iterate
    try:
        updates, new_state = optimizer.update(grad, state, params, **extra_args)
    except (TypeError, AttributeError) as error:
        raise ValueError(
            f"descent cannot call optimizer.update ({error}). It passes the gradient, the loss "
            "and the loss function, but lookahead and SAM forward only the gradient to their "
            "inner optimizer. For any other argument, write a Rule."
        ) from error
    if not _has_same_shapes(updates, params):
        raise ValueError(
            f"optimizer returned the updates {jax.tree.map(format_array_type, updates)}; expected "
            f"the structure and shapes of params, {jax.tree.map(format_array_type, params)}."
        )
    params = optax.apply_updates(params, updates)
    new_state = jax.tree.map(_cast_like, new_state, state)
    if is_lookahead:
        return new_state, params.fast, params.slow, result
    return new_state, params, _get_eval_params(new_state, params), result


def get_line_search_value(state: optax.OptState) -> PyTree:
    """The loss that the line search reached, or None unless a failed search implies convergence.

    It does for steepest descent and L-BFGS. With momentum or a schedule, a later step may succeed.
    """
    searches = _find_nodes(state, LINE_SEARCH_STATES)
    allowed_types = (*LINE_SEARCH_STATES, optax.ScaleByLBFGSState)
    leaves = jax.tree.leaves(state, lambda node: isinstance(node, allowed_types))
    has_no_other_state = all(isinstance(leaf, tuple) for leaf in leaves)
    return searches[0].value if len(searches) == 1 and has_no_other_state else None


def replace_line_search_value(state: optax.OptState, value: jax.Array) -> optax.OptState:
    def replace_value(node: PyTree) -> PyTree:
        is_search = isinstance(node, LINE_SEARCH_STATES)
        return node._replace(value=_cast_like(value, node.value)) if is_search else node

    return jax.tree.map(
        replace_value, state, is_leaf=lambda node: isinstance(node, LINE_SEARCH_STATES)
    )


def _compute_value_and_grad(
    objective: Objective, state: optax.OptState, iterate: Params
) -> tuple[tuple[jax.Array, PyTree], Params]:
    searches = _find_nodes(state, LINE_SEARCH_STATES)
    if len(searches) != 1 or not _has_same_shapes(searches[0].grad, iterate):
        return jax.value_and_grad(objective, has_aux=True)(iterate)
    # The last line search cached a gradient. It is stale if a later transformation has changed the
    # iterate or the batch has changed, and in both cases the loss has changed too.
    [search] = searches
    result = objective(iterate)
    compute_grad = jax.grad(lambda params: objective(params)[0])
    grad = jax.lax.cond(result[0] == search.value, lambda _: search.grad, compute_grad, iterate)
    return result, grad


def _get_eval_params(state: optax.OptState, iterate: Params) -> Params:
    for node in _find_nodes(state, contrib.ScheduleFreeState):
        return optax.tree.cast_like(contrib.schedule_free_eval_params(node, iterate), iterate)
    for node in _find_nodes(state, contrib.SAMState):
        if node.cache is not None:  # between its full steps, SAM's iterate is adversarial
            return optax.tree.where(node.steps_since_sync == 0, iterate, node.cache)
    return iterate


def _cast_like(new: ArrayLike, old: ArrayLike) -> ArrayLike:
    dtype = old.dtype if hasattr(old, "dtype") else jnp.result_type(old)
    return new if getattr(new, "dtype", None) == dtype else jnp.asarray(new, dtype)


def _has_same_shapes(a: PyTree, b: PyTree) -> bool:
    """Whether two pytrees have the same structure and the same leaf shapes."""
    first, second = (
        (jax.tree.structure(tree), list(map(jnp.shape, jax.tree.leaves(tree)))) for tree in (a, b)
    )
    return first == second


def _find_nodes(state: PyTree, types: type | tuple[type, ...]) -> list[PyTree]:
    """The outermost nodes of `state` that are instances of `types`."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, types))
    return [node for node in nodes if isinstance(node, types)]
