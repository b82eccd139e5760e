"""Levenberg–Marquardt: nonlinear least squares for small models."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_factor, cho_solve
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxnn import losses, masks
from jaxnn.data.batch import Data, count_rows, get_sample_weights, sum_over_blocks
from jaxnn.data.validation import reshape_targets
from jaxnn.models.model import get_function_name
from jaxnn.models.params import Params, replace_trainable, select_trainable
from jaxnn.models.protocol import ModelProtocol
from jaxnn.rules.base import Rule, State, Status, create_state, select_status
from jaxnn.rules.differentiability import check_differentiable

MAX_PARAM_COUNT = 5000
MAX_BLOCK_ROWS = 256
MAX_BLOCK_ELEMENTS = 2**18  # of the Jacobian, that forward mode computes at a time
DAMPING_LEVEL_COUNT = 12  # consecutive values that are tried, of λI and then of diag(JᵀJ)

# From the flat parameter vector θ and some rows, to their flat weighted residuals r.
type ResidualFunction = Callable[[jax.Array, Data], jax.Array]


class Damping(NamedTuple):  # Saved files contain these names.
    """The damping factor λ, and the number of consecutive rejected steps."""

    strength: jax.Array
    refusals: jax.Array


def levenberg_marquardt(
    damping: ArrayLike = 1e-3, free: Params | None = None, residuals: losses.Loss | None = None
) -> Rule:
    """The Levenberg–Marquardt method for nonlinear least squares, with geodesic acceleration.

    Each epoch is one trial step on the full batch. It solves (JᵀJ + λI) v = −Jᵀr, corrects v for
    the curvature of the residuals r with a second solve, and accepts the step if it lowers the
    squared error. λ decreases after an accepted step and increases after a rejected one.

    After 12 consecutive rejections it replaces λI with 12 multiples of diag(JᵀJ), which are
    invariant to the scale of each parameter. After those 24 rejections, as at a minimum, the run
    ends as STALLED.

    It needs float32 or float64 data, and at most 5,000 parameters. With `residuals` or with a
    `Model`, the whole Jacobian is held in memory. Otherwise it is computed in blocks of rows. It
    does not take a model with state, such as batch statistics.

    Args:
        damping: The initial λ per row, or per unit of sample weight. It may be traced.
        free: The trainable mask, as in `descent`. A parameter with 0 is frozen.
        residuals: `residuals(net, params, batch)` returns an array of shape `(rows,)` or
            `(rows, k)`, and the loss is its mean square. The default is output − y.

    Returns:
        A `Rule`.

    Raises:
        ValueError: If `damping` is negative.

    Examples:
        >>> import jaxnn
        >>> jaxnn.levenberg_marquardt(damping=1e-2)
        Rule(levenberg_marquardt, batch_size=None, loss=squared)
    """
    if isinstance(damping, int | float) and not damping >= 0:
        raise ValueError(f"damping must be non-negative; got {damping}.")
    loss = losses.squared if residuals is None else losses.objective(_MeanSquare(residuals))
    init = Partial(_init_levenberg_marquardt, damping, loss)
    step = Partial(_step_levenberg_marquardt, free, residuals)
    return Rule(init, step, None, loss, _review_levenberg_marquardt)


@dataclass(frozen=True)
class _MeanSquare:
    func: losses.Loss  # named as in `partial`, so that `get_function_name` finds it

    def __call__(self, net: ModelProtocol, params: Params, batch: Data) -> jax.Array:
        return jnp.mean(_compute_residuals(self.func, net, params, batch) ** 2, axis=1)


def _compute_residuals(
    function: losses.Loss | None, net: ModelProtocol, params: Params, data: Data
) -> jax.Array:
    """The residuals of the user's `function`, as (rows, k), or else output − y."""
    if function is None:
        outputs = net.bind_mode(data)(params, data.x)
        return outputs - reshape_targets(data.y, outputs.shape[1:])
    row_count = count_rows(data)

    def call_function(rows: Data) -> jax.Array:
        return net.call_in_mode(lambda *model: function(*model, rows), params, data)[0]

    residuals = call_function(data)
    if (shape := getattr(residuals, "shape", ()))[:1] != (row_count,) or len(shape) > 2:
        raise ValueError(
            f"residuals must return shape (rows,) or (rows, k), but for {row_count} rows "
            f"{get_function_name(function)} returned {shape}. Put each further residual in its "
            "own column."
        )
    if shape == (row_count, row_count) and row_count > 1:
        single_row = jax.eval_shape(call_function, data.take([0]))
        if single_row.shape == (1, 1):
            raise ValueError(
                f"residuals={get_function_name(function)} returned shape {shape}, which broadcasts "
                "every row against every other. The outputs have shape (rows, 1), so write "
                "net(params, batch.x)[:, 0] - batch.y."
            )
    if jnp.ndim(get_sample_weights(data)) > 1:
        raise ValueError(
            f"residuals={get_function_name(function)} takes one weight for each row, but "
            f"data.weight has shape {data.weight.shape}. Apply token weights inside it."
        )
    return residuals.reshape(row_count, -1)


def _init_levenberg_marquardt(
    damping: ArrayLike, loss: losses.Loss, net: ModelProtocol, params: Params, data: Data
) -> State:
    params = net.partition_params(params)
    check_differentiable(net, loss, params, data)
    theta, _ = ravel_pytree(select_trainable(params))
    if (count := len(theta)) > MAX_PARAM_COUNT:
        raise ValueError(
            f"levenberg_marquardt solves a {count} × {count} system at every step for {net}, "
            f"which is too large: the limit is {MAX_PARAM_COUNT} parameters. "
            "Use a smaller model, or descent(optax.lbfgs())."
        )
    if theta.dtype not in (jnp.float32, jnp.float64):
        raise ValueError(f"levenberg_marquardt needs float32 or float64 data; got {theta.dtype}.")
    strength = _clip_damping(jnp.asarray(damping * get_sample_weights(data).sum(), theta.dtype))
    return create_state(params)._replace(memory=Damping(strength, jnp.zeros((), jnp.int32)))


def _step_levenberg_marquardt(
    free: Params | None, function: losses.Loss | None, net: ModelProtocol, state: State, data: Data
) -> State:
    theta, unravel = ravel_pytree(select_trainable(state.params))
    mask, _ = ravel_pytree(masks.broadcast_mask(True if free is None else free, state.params))
    strength, rejection_count = state.memory
    is_rowwise = net.has_independent_rows and function is None

    def compute_weighted_residuals(theta: jax.Array, block: Data) -> jax.Array:
        params = replace_trainable(state.params, unravel(theta))
        residuals = _compute_residuals(function, net, params, block)
        scale = jnp.sqrt(get_sample_weights(block))
        return jnp.ravel(residuals * jnp.expand_dims(scale, range(scale.ndim, residuals.ndim)))

    def sum_term[T](term: Callable[..., T], *args: object) -> T:
        """Sum over blocks of independent rows, so that their Jacobian is never materialized."""
        block_size = MAX_BLOCK_ROWS if is_rowwise else count_rows(data)
        return sum_over_blocks(partial(term, compute_weighted_residuals, *args), data, block_size)

    curvature, gradient = sum_term(_compute_normal_equations, theta, is_rowwise)
    curvature = jnp.where(mask[:, None] & mask[None], curvature, 0)
    damping = _compute_damping_diagonal(state.memory, jnp.diag(curvature))
    cholesky = cho_factor(curvature + jnp.diag(damping), lower=True)
    velocity = -cho_solve(cholesky, jnp.where(mask, gradient, 0))
    geodesic_term = sum_term(_compute_geodesic_term, theta, velocity)
    acceleration = -cho_solve(cholesky, jnp.where(mask, geodesic_term, 0))
    candidate = theta + velocity + acceleration / 2
    is_acceleration_small = jnp.linalg.norm(acceleration) < 1.5 * jnp.linalg.norm(velocity)
    is_lower = sum_term(_sum_squares, candidate) < sum_term(_sum_squares, theta)
    is_accepted = is_acceleration_small & is_lower

    decreased = Damping(_clip_damping(damping.min() / 3), 0 * rejection_count)
    growth = jnp.where(rejection_count < DAMPING_LEVEL_COUNT, 2 ** (rejection_count + 1), 1)
    growth = growth.astype(theta.dtype)
    params = replace_trainable(state.params, unravel(candidate))
    accepted = State(params, state.updates + 1, decreased)
    rejected = state._replace(memory=Damping(strength * growth, rejection_count + 1))
    return optax.tree.where(is_accepted, accepted, rejected)


def _review_levenberg_marquardt(
    net: ModelProtocol, state: State, data: Data, updated: jax.Array
) -> tuple[State, jax.Array]:
    count = state.memory.refusals
    has_stalled = (count > DAMPING_LEVEL_COUNT) & (count % DAMPING_LEVEL_COUNT == 0)
    return state, select_status(has_stalled, Status.STALLED)


def _compute_damping_diagonal(damping: Damping, curvatures: jax.Array) -> jax.Array:
    """What to add to `curvatures`, the diagonal of JᵀJ."""
    level = (damping.refusals % DAMPING_LEVEL_COUNT).astype(curvatures.dtype)
    multiple = jnp.finfo(curvatures.dtype).eps ** (1 - level / 8)
    scaled = multiple * jnp.where(curvatures > 0, curvatures, 1)
    return jnp.where(damping.refusals < DAMPING_LEVEL_COUNT, damping.strength, scaled)


def _clip_damping(strength: jax.Array) -> jax.Array:
    """Keep λ positive, so that multiplying it can increase it."""
    return jnp.maximum(strength, jnp.finfo(strength.dtype).eps ** 2)


def _sum_squares(residual_fn: ResidualFunction, theta: jax.Array, data: Data) -> jax.Array:
    """rᵀr."""
    return jnp.sum(residual_fn(theta, data) ** 2)


def _compute_normal_equations(
    residual_fn: ResidualFunction, theta: jax.Array, is_rowwise: bool, data: Data
) -> tuple[jax.Array, jax.Array]:
    """JᵀJ and Jᵀr."""
    compute_jacobian = _compute_jacobian_by_rows if is_rowwise else _compute_jacobian_by_columns
    jacobian_t, residuals = compute_jacobian(residual_fn, theta, data)
    matmul = partial(jnp.matmul, precision="highest")
    return matmul(jacobian_t, jacobian_t.T), matmul(jacobian_t, residuals)


def _compute_jacobian_by_rows(
    residual_fn: ResidualFunction, theta: jax.Array, data: Data
) -> tuple[jax.Array, jax.Array]:
    """Jᵀ and r, by reverse mode on each row of `data` alone."""

    def differentiate_row(row: Data) -> tuple[jax.Array, jax.Array]:
        return jax.jacrev(lambda theta: (residual_fn(theta, row.take(None)),) * 2, has_aux=True)(
            theta
        )

    jacobian, residuals = jax.vmap(differentiate_row, out_axes=-1)(Data(*data))
    return jnp.swapaxes(jacobian, 0, 1).reshape(len(theta), -1), residuals.ravel()


def _compute_jacobian_by_columns(
    residual_fn: ResidualFunction, theta: jax.Array, data: Data
) -> tuple[jax.Array, jax.Array]:
    """Jᵀ and r, by forward mode with one tangent per parameter."""
    residuals, jvp_fn = jax.linearize(lambda theta: residual_fn(theta, data), theta)
    batch_size = min(len(theta), max(1, MAX_BLOCK_ELEMENTS // len(residuals)))
    tangents = jnp.eye(len(theta), dtype=theta.dtype)
    return jax.lax.map(jvp_fn, tangents, batch_size=batch_size), residuals


def _compute_geodesic_term(
    residual_fn: ResidualFunction, theta: jax.Array, velocity: jax.Array, data: Data
) -> jax.Array:
    """Jᵀ · d²/dt² r(θ + t · velocity) at t = 0."""

    def evaluate_residuals(theta: jax.Array) -> jax.Array:
        return residual_fn(theta, data)

    def compute_first_derivative(theta: jax.Array) -> jax.Array:
        return jax.jvp(evaluate_residuals, (theta,), (velocity,))[1]

    _, second_derivative = jax.jvp(compute_first_derivative, (theta,), (velocity,))
    return jax.vjp(evaluate_residuals, theta)[1](second_derivative)[0]
