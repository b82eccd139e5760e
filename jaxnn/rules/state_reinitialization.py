"""Reinitialize the parts of any rule's state that derive from edited parameters.

`init` shows which leaves of a state derive from the parameters: those that differ between two
calls. They are initialized again from the edited parameters. The rest is optimizer state, and is
kept. So a user's rule needs no hook for this.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from optax import contrib

from jaxnn.io.pytrees import PyTree
from jaxnn.models.params import Params, is_trainable, replace_trainable, select_trainable
from jaxnn.rules.base import State, get_innermost_state, has_changed
from jaxnn.rules.levenberg_marquardt import Damping
from jaxnn.rules.optimizers import LINE_SEARCH_STATES
from jaxnn.rules.wrappers import RunningMean

# These hold a gradient, a loss or a curvature that is valid only near the old parameters.
LOCAL_STATES = (*LINE_SEARCH_STATES, optax.ScaleByLBFGSState)
# These compute each iterate from its displacement from the initial parameters, which they store.
ANCHORED_STATES = (
    contrib.COCOBState,
    contrib.DoGState,
    contrib.DoWGState,
    contrib.MadgradState,
    contrib.MechanicState,
    contrib.ProdigyState,
)
SPECIAL_NODES = (State, RunningMean, Damping, *LOCAL_STATES, *ANCHORED_STATES)


class _Versions(NamedTuple):
    """One subtree of the stored state, and of what `init` returns for three sets of parameters."""

    stored: PyTree
    at_edited: PyTree
    at_probe: PyTree  # parameters that differ from the edited ones in every element
    at_iterate: PyTree  # the training iterate before the edit


def reinitialize_state(
    init: Callable[[Params], State], state: State, params: Params, reset_optimizer: jax.Array
) -> State:
    """The state that continues from `params`. With `reset_optimizer`, only `updates` is kept."""
    probe = jax.tree.map(_make_distinct_values, select_trainable(params))
    iterate = get_innermost_state(state).params
    if jax.tree.map(jnp.shape, iterate) != jax.tree.map(jnp.shape, params):
        iterate = state.params  # a user's rule may nest the state of another model
    versions = _Versions(state, init(params), init(replace_trainable(params, probe)), init(iterate))
    return _merge_tree(versions, reset_optimizer)._replace(params=params)


def _make_distinct_values(values: jax.Array) -> jax.Array:
    """Finite values that differ from `values` in both sign and magnitude."""
    magnitude = jnp.where(jnp.abs(values) == 1, 2, 1)
    return jnp.where(values.real > 0, -magnitude, magnitude).astype(values.dtype)


def _merge_tree(versions: _Versions, reset: jax.Array) -> PyTree:
    return jax.tree.map(
        lambda *nodes: _merge_node(_Versions(*nodes), reset),
        *versions,
        is_leaf=lambda node: isinstance(node, SPECIAL_NODES),
    )


def _merge_node(versions: _Versions, reset: jax.Array) -> PyTree:
    stored, initial = versions.stored, versions.at_edited

    def merge_field(name: str) -> PyTree:
        return _merge_tree(_Versions(*(getattr(node, name) for node in versions)), reset)

    if isinstance(stored, State):
        is_derived = has_changed(initial.params, versions.at_probe.params)
        params = optax.tree.where(reset | is_derived, initial.params, stored.params)
        return State(params, stored.updates, merge_field("memory"))
    if isinstance(stored, RunningMean):  # the mean excludes the steps before the edit
        return initial._replace(inner=merge_field("inner"))
    if isinstance(stored, Damping):  # rejected steps have raised it for the old parameters
        return initial._replace(strength=jnp.fmin(stored.strength, initial.strength))
    if isinstance(stored, LOCAL_STATES):
        return initial
    if isinstance(stored, ANCHORED_STATES):
        translated = jax.tree.map(_translate_leaf, stored, versions.at_iterate, initial)
        return optax.tree.where(reset, initial, translated)
    return jnp.where(reset | has_changed(initial, versions.at_probe), initial, stored)


def _translate_leaf(leaf: ArrayLike, source: ArrayLike, destination: ArrayLike) -> jax.Array:
    """`leaf + (destination − source)` for floats, bit for bit `leaf` where the two are equal."""
    leaf = jnp.asarray(leaf)
    if not is_trainable(leaf):
        return leaf
    offset = jnp.subtract(source, destination)
    return leaf - jnp.where(jnp.isfinite(offset), offset, 0)
