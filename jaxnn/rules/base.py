"""The `Rule` interface that `fit` drives, its `State`, and the `Status` of a run."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxnn import losses
from jaxnn.data.arrays import Flag
from jaxnn.data.batch import Batch, Data, StepPosition
from jaxnn.io.pytrees import PyTree
from jaxnn.models.params import Params, get_buffers, select_trainable
from jaxnn.models.protocol import ModelProtocol


class Status(IntEnum):
    """Why a run stopped. It prints by name, and `Status(run.status)` accepts a scalar array.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import Status
        >>> print(Status(np.array(3)))
        DIVERGED
        >>> (np.array([0, 2]) == Status.CONVERGED).tolist()
        [True, False]
    """

    CONVERGED = 0
    """The returned parameters meet `target`, or classify every training row correctly."""
    STALLED = 1
    """Early stopping (`patience`) ended the run, or the rule cannot improve further.

    A perceptron that has separated its training set is also STALLED if earlier parameters, which
    make mistakes, did better on the validation set.
    """
    EXHAUSTED = 2
    """The run used all its epochs or steps, and can be resumed."""
    DIVERGED = 3
    """The parameters or the loss are not finite, or the loss has exploded.

    It has exploded if the final training loss is over 1,000 times that of the initial parameters,
    that of zero parameters, and that of the initial parameters plus 0.01.
    """
    INVALID_DATA = 4
    """Traced data or a traced `active` failed validation. `print(fit)` lists the checks."""

    def __str__(self) -> str:
        return self.name

    def __format__(self, spec: str) -> str:
        return format(self.value if spec.endswith("d") else self.name, spec)

    @classmethod
    def _missing_(cls, value: object) -> Status | None:
        """Let `Status(run.status)` take an array."""
        return cls(value.item()) if hasattr(value, "item") else None


# The status inside the loop. A run is reported as EXHAUSTED if it is still running at the end.
RUNNING = Status.EXHAUSTED.value
MAX_UPDATES = 2**31 - 1  # where `State.updates` saturates


class State(NamedTuple):
    """The state of a rule, which `init` creates and `step` updates.

    Attributes:
        params: The parameters that the rule currently returns.
        updates: The number of steps that have changed the parameters. `fit` saturates it at
            2³¹ − 1 after each epoch, so a rule that needs a larger step count keeps its own.
        memory: The optimizer state: any pytree of arrays.

    Examples:
        >>> import jaxnn
        >>> jaxnn.State({"w": 1.0})
        State(params={'w': 1.0}, updates=0, memory=())
    """

    params: Params
    updates: Any = 0
    memory: PyTree = ()


def create_state(params: Params) -> State:
    """A state with an int32 update count of 0, and no optimizer state."""
    return State(params, jnp.zeros((), jnp.int32))


def is_state(node: object) -> bool:
    return isinstance(node, State)


def get_innermost_state(state: State) -> State:
    """The state of the rule that trains, inside any wrappers that only select its parameters."""
    inner_states = filter(is_state, jax.tree.leaves(state.memory, is_leaf=is_state))
    return next(map(get_innermost_state, inner_states), state)


def saturate_updates[T](tree: T) -> T:
    """Replace each `State.updates` that has overflowed, nested ones too, with `MAX_UPDATES`.

    The loop calls this once per epoch, after it has compared the counts. So it adds no cost to a
    step, and an update still changes a saturated count.
    """

    def saturate_node(node: object) -> object:
        if not isinstance(node, State):
            return node
        count = node.updates
        if isinstance(count, jax.Array) and count.dtype == jnp.int32:
            count = jnp.where(count < 0, MAX_UPDATES, count)
        return node._replace(updates=count, memory=saturate_updates(node.memory))

    return jax.tree.map(saturate_node, tree, is_leaf=is_state)


def converge_without_updates(
    net: ModelProtocol, state: State, data: Data, updated: jax.Array
) -> tuple[State, jax.Array]:
    """The default `review`: a mistake-driven rule has converged once an epoch makes no update."""
    return state, select_status(~updated, Status.CONVERGED)


def keep_state(net: ModelProtocol, state: State, data: Data) -> State:
    """The default `adapt`, for a state that does not depend on the data."""
    return state


class Rule(NamedTuple):
    """A learning rule: a pair of pure functions, `init` and `step`, written for one run.

    `fit` drives any rule, and `check_rule` verifies the contract. A step also works alone, and
    under `jit` and `vmap`. Under `jax.disable_jit()` it receives concrete values.

    With a dataset function, `init`, `review` and `adapt` receive a fixed sample, independent of the
    one on which `fit` reports losses. In those three, `data.key` is constant within a run.

    When a fit is resumed from edited parameters, every array of the state that `init` derives from
    `params` is initialized again, and the others are kept.

    Attributes:
        init: `init(net, params, data)` returns the initial `State`.
        step: `step(net, state, batch)` returns the next `State`. `batch` is a `Data`, and
            `batch.key` is a new PRNG key.
        batch_size: The number of rows per step, or None for the full batch. The last batch of an
            epoch may be smaller.
        loss: The loss that `target`, `patience` and `pocket` monitor. It also determines how the
            labels are validated. The default is `losses.error`.
        review: `review(net, state, data, updated)` is called after each epoch, and returns the
            state and an int32 status. `updated` is whether the epoch made an update. EXHAUSTED
            continues the run. The default returns CONVERGED after an epoch without an update.
        adapt: `adapt(net, state, data)` is called when a fit is resumed, possibly on other data or
            from edited parameters, and returns the state. The default leaves it unchanged.
        carries_state: Whether `step` advances a model's non-trainable state, such as batch
            statistics, and keeps it from the optimizer. `descent` does, so set this in a rule that
            delegates to its `step`. `fit` rejects a model with state for any other rule.

    Examples:
        >>> import jaxnn, numpy as np
        >>> def halve():
        ...     def init(net, params, data):
        ...         return jaxnn.State(params)
        ...     def step(net, state, batch):
        ...         return jaxnn.State((state.params[0] / 2,), state.updates + 1)
        ...     return jaxnn.Rule(init, step)
        >>> rule, net, data = halve(), jaxnn.Network((1, 1)), jaxnn.Data([[1.0]], [1.0])
        >>> rule.step(net, rule.init(net, (np.ones((1, 2)),), data), data)
        State(params=(array([[0.5, 0.5]]),), updates=1, memory=())
    """

    # The model is `Any`, since a rule may require a subclass such as `Network`.
    init: Callable[[Any, Params, Data], State]
    step: Callable[[Any, State, Data], State]
    batch_size: int | None = 1
    loss: losses.Loss = losses.error
    review: Callable[[Any, State, Data, jax.Array], tuple[State, jax.Array]] = (
        converge_without_updates
    )
    adapt: Callable[[Any, State, Data], State] = keep_state
    carries_state: bool = False

    def __repr__(self) -> str:
        return (
            f"Rule({_get_rule_name(self)}, batch_size={self.batch_size}, "
            f"loss={losses.get_loss_name(self.loss)})"
        )


def _get_rule_name(rule: Rule) -> str:
    """The name of the step function or of its enclosing function, and of any wrapped rule.

    The step function of a built-in rule is named `_step_<rule>`.
    """
    step = getattr(rule.step, "func", rule.step)
    name = getattr(step, "__qualname__", type(step).__name__).split(".<locals>.")[-2:][0]
    name = name.removeprefix("_step_").strip("_").removesuffix("_step")
    inner_rules = [arg for arg in getattr(rule.step, "args", ()) if isinstance(arg, Rule)]
    return name + "".join(f"({_get_rule_name(inner)})" for inner in inner_rules)


def check_state_support(rule: Rule, params: Params) -> None:
    """Raise ValueError if the partitioned `params` hold state that `rule` cannot carry."""
    if not rule.carries_state and (buffers := get_buffers(params)):
        raise ValueError(
            f"rule={rule} cannot carry a model's state, and this model has some, such as "
            f"params{next(iter(buffers))}. Use jaxnn.descent, which takes "
            "any Optax optimizer, such as optax.lbfgs()."
        )


def bind_training_mode(net: ModelProtocol, state: State, batch: Data) -> ModelProtocol:
    """`net` in training mode, also outside `fit`, where the update count stands in for a key."""
    position = StepPosition(np.uint32(0), np.uint32(0), 0, state.updates)
    return net.bind_mode(batch if batch.training else Batch.from_arrays(position, batch))


def select_status(condition: Flag, status: ArrayLike, otherwise: ArrayLike = RUNNING) -> jax.Array:
    """`status` where `condition` holds, else `otherwise`, as an int32."""
    return jnp.where(condition, jnp.asarray(status, jnp.int32), jnp.asarray(otherwise, jnp.int32))


def has_failed(status: jax.Array) -> jax.Array:
    """Whether the status is DIVERGED or INVALID_DATA."""
    return status >= Status.DIVERGED.value


def mark_diverged(condition: jax.Array, status: jax.Array) -> jax.Array:
    """DIVERGED where `condition` holds, unless the cause is INVALID_DATA. Else `status`."""
    return select_status(condition & (status != Status.INVALID_DATA.value), Status.DIVERGED, status)


def is_finite(params: Params) -> jax.Array:
    """Whether no trainable parameter is NaN or infinite."""
    # 0 · w is NaN exactly where w is not finite, and unlike the sum of w it cannot overflow.
    return jnp.isfinite(sum(jnp.sum(0 * w) for w in jax.tree.leaves(select_trainable(params))))


def has_changed(old: Params, new: Params) -> jax.Array:
    """Whether any element differs. NaN differs from itself."""
    pairs = zip(jax.tree.leaves(old), jax.tree.leaves(new), strict=True)
    return jnp.any(jnp.stack([jnp.any(a != b) for a, b in pairs]))


def replace_unless_close(old: jax.Array, new: jax.Array) -> jax.Array:
    """`new`, or `old` if they differ only by rounding, so that a resumed fit is bit-identical."""
    return jnp.where(jnp.abs(new - old) <= 64 * jnp.finfo(new.dtype).eps * jnp.abs(new), old, new)


def review_epoch(
    rule: Rule, net: ModelProtocol, state: State, data: Data, updated: jax.Array
) -> tuple[State, jax.Array]:
    """Call `rule.review`, and override its status with DIVERGED if a parameter is not finite."""
    state, status = rule.review(net, state, data, updated)
    return state, select_status(~is_finite(state.params), Status.DIVERGED, status)
