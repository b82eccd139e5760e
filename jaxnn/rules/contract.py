"""The contract that lets `fit`, the wrappers and `sweep` drive any rule."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import keystr
from jax.typing import ArrayLike

from jaxnn.compiler import unwrap_prng_key
from jaxnn.data.arrays import format_array_type
from jaxnn.data.batch import Batch, Data, StepPosition, count_rows
from jaxnn.data.inputs import Inputs
from jaxnn.data.validation import overwrite_dropped_rows
from jaxnn.models.network import Network
from jaxnn.models.params import Params, select_trainable
from jaxnn.models.protocol import ModelProtocol
from jaxnn.rules.base import Rule, State, Status, check_state_support, has_changed, review_epoch
from jaxnn.rules.data_validation import validate_data

RUN_COUNT, STEP_COUNT = 4, 8
# Each clause, and the usual cause of its violation.
HINTS = {
    "step preserves the state's structure, shapes and dtypes": (
        "Create in init every array that step returns, with its final shape and dtype."
    ),
    "params keeps the dtype of the data": "Cast constants and random numbers to that dtype.",
    "step is pure, with and without jit": (
        "Keep counters in State.memory, and draw random numbers from batch.key, not from NumPy."
    ),
    "vmap matches separate runs": (
        "Remove global state and NumPy's random numbers. If there are none, the rule amplifies "
        "rounding errors: try a smaller step size."
    ),
    "nested vmap matches separate runs": "Check any custom batching rule or callback.",
    "params stays finite": "Look for a division by 0, or lower the step size.",
    "steps change params": "Return the new parameters from step, in State.params.",
    "a step that changes params is counted in updates": (
        "Return state.updates + 1 from such a step. Otherwise fit takes the run to have converged."
    ),
    "rows of weight 0 have no effect": (
        "Multiply each row's contribution by batch.weight, unless that is None."
    ),
}


class _Outcome(NamedTuple):
    """What `fit` would return. The optimizer state is not compared."""

    params: Params
    updates: Any
    status: Any = None


def check_rule(rule: Rule, net: ModelProtocol | None = None, data: Data | None = None) -> None:
    """Verify that a rule satisfies the contract on which `fit` and `sweep` rely.

    In both float32 and float64, a rule must:

    - preserve the structure, shapes and dtypes of its state;
    - be pure, and give the same result eagerly, under `jit`, `vmap` and nested `vmap`;
    - change the parameters, keep them finite, and count those steps in `updates`;
    - ignore rows of weight 0.

    Args:
        rule: The rule to check.
        net: The model to train. The default is `Network((3, 1))`.
        data: The training set. The default, for a `Network` only, is 8 random rows with class
            labels: ±1 for one output.

    Raises:
        AssertionError: If the rule violates the contract. The message names the clause, what
            was observed, and the usual cause.
        TypeError: If `data` is None and `net` is not a `Network`.

    Examples:
        >>> import jaxnn
        >>> rule = jaxnn.Rule(
        ...     init=lambda net, params, data: jaxnn.State(params),
        ...     step=lambda net, state, batch: state._replace(memory=1.0),
        ... )
        >>> net = jaxnn.Network((1, 1), initializer=jaxnn.initializers.zeros)
        >>> jaxnn.check_rule(rule, net, jaxnn.Data([[1.0]], [1.0]))  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        AssertionError: ... step preserves the state's structure, shapes and dtypes. ...
    """
    net = net or Network((3, 1))
    for dtype in np.dtype("float32"), np.dtype("float64"):
        with jax.enable_x64(dtype == np.float64):
            example = data or _make_example_data(net)
            example, _ = validate_data(example, net, None, rule.loss, "data", dtype)
            _check_clauses(rule, net, jax.tree.map(jnp.asarray, example), dtype)


def _make_example_data(net: ModelProtocol) -> Data:
    if not (sizes := getattr(net, "dense_layer_sizes", ())):
        raise TypeError(f"data is required for {net}. Call check_rule(rule, model, data).")
    x = jax.random.normal(jax.random.key(0), (8, sizes[0]))
    y = jnp.arange(8) % max(2, sizes[-1])
    return Data(x, 2 * y - 1 if sizes[-1] == 1 else y)


def _check_clauses(rule: Rule, net: ModelProtocol, data: Data, dtype: np.dtype) -> None:
    row_count = count_rows(data)
    batch_size = min(rule.batch_size or row_count, row_count)

    def init_params(key: jax.Array) -> Params:
        return net.partition_params(net.init(key, dtype))

    def init_state(key: jax.Array, data: Data = data) -> State:
        check_state_support(rule, params := init_params(key))
        return rule.init(net, params, data)

    def run_step(index: ArrayLike, state: State, data: Data = data) -> State:
        rows = data.take((index * batch_size + jnp.arange(batch_size)) % row_count)
        batch = Batch.from_arrays(StepPosition(np.uint32(0), np.uint32(0), 0, index), rows)
        return rule.step(net.bind_mode(batch), state, batch)

    def run_epoch(key: jax.Array, data: Data = data) -> _Outcome:
        initial = init_state(key, data)
        state = jax.lax.fori_loop(0, STEP_COUNT, partial(run_step, data=data), initial)
        state, status = review_epoch(rule, net, state, data, jnp.asarray(state.updates) > 0)
        return _Outcome(state.params, state.updates, status)

    keys = jax.random.split(jax.random.key(1), RUN_COUNT)
    initial = jax.jit(init_state)(keys[0])
    eager = run_step(0, initial)
    _assert_clause(
        "step preserves the state's structure, shapes and dtypes",
        _describe_type_change(initial, eager),
    )
    dtypes = {leaf.dtype.name for leaf in jax.tree.leaves(select_trainable(eager.params))}
    _assert_clause(
        "params keeps the dtype of the data",
        dtypes != {dtype.name} and f"With {dtype} data, params has {', '.join(sorted(dtypes))}",
    )
    jitted = jax.jit(run_step)(0, initial)
    _assert_clause(
        "step is pure, with and without jit",
        _describe_difference(dtype, under_jit=_Outcome(*jitted[:2]), eagerly=_Outcome(*eager[:2])),
    )

    expected = jax.tree.map(lambda *runs: jnp.stack(runs), *map(jax.jit(run_epoch), keys))
    mapped = jax.jit(jax.vmap(run_epoch))(keys)
    _assert_clause(
        "vmap matches separate runs", _describe_difference(dtype, under_vmap=mapped, alone=expected)
    )
    nested = jax.jit(jax.vmap(jax.vmap(run_epoch)))(keys.reshape(2, -1))
    nested = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), nested)
    _assert_clause(
        "nested vmap matches separate runs",
        _describe_difference(dtype, under_nested_vmap=nested, alone=expected),
    )

    runs = f"of {RUN_COUNT} runs of {STEP_COUNT} steps"
    count = int((expected.status == Status.DIVERGED).sum())
    _assert_clause("params stays finite", count and f"It has NaN or infinity in {count} {runs}")
    is_changed = jax.vmap(has_changed)(jax.vmap(init_params)(keys), expected.params)
    _assert_clause("steps change params", not is_changed.any() and f"It changes in none {runs}")
    count = int((expected.updates[is_changed] <= 0).sum())
    _assert_clause(
        "a step that changes params is counted in updates",
        count and f"In {count} {runs}, params changes and updates stays 0",
    )

    weight = (jnp.arange(row_count) % 2).astype(dtype)

    def alter_dropped_rows(x: jax.Array) -> jax.Array:
        other_x = 1 - 3 * x if net.accepts_any_real_input else jnp.roll(x, 1, axis=0)
        return x.at[::2].set(other_x[::2])

    @jax.jit
    def run_weighted(x: Inputs) -> _Outcome:
        weighted = Data(x, data.y, weight)
        if net.has_training_mode:  # the rows share their statistics, so `fit` replaces dropped ones
            weighted = overwrite_dropped_rows(weighted, use_zeros=False, spread_copies=True)
        return jax.vmap(lambda key: run_epoch(key, weighted))(keys)

    altered = run_weighted(jax.tree.map(alter_dropped_rows, data.x))
    _assert_clause(
        "rows of weight 0 have no effect",
        _describe_difference(dtype, after_changing_them=altered, before=run_weighted(data.x)),
    )


def _assert_clause(clause: str, observation: object) -> None:
    """`observation` describes the violation, and is falsy if there is none."""
    if observation:
        raise AssertionError(
            f"The rule violates this clause of the contract: {clause}. {observation}. "
            + HINTS[clause]
        )


def _describe_type_change(old: State, new: object) -> str | None:
    """`updates` is exempt, since `fit` casts it."""
    if not isinstance(new, State):
        return f"step returns a {type(new).__name__}, not a State"
    old, new = old._replace(updates=0), new._replace(updates=0)
    old_types, new_types = (
        {keystr(path): _format_leaf_type(leaf) for path, leaf in jax.tree.leaves_with_path(state)}
        for state in (old, new)
    )
    for path in old_types | new_types:
        before, after = (types.get(path, "absent") for types in (old_types, new_types))
        if before != after:
            return f"state{path} is {before} after init, and {after} after step"
    structures: list[object] = [jax.tree.structure(state) for state in (old, new)]
    if structures[0] != structures[1]:
        return "The containers are {} after init, and {} after step".format(*structures)
    return None


def _format_leaf_type(leaf: ArrayLike) -> str:
    return format_array_type(jax.typeof(leaf))


def _describe_difference(dtype: np.dtype, **outcomes: _Outcome) -> str | None:
    """The first leaf in which two outcomes differ by more than rounding. Their names are labels."""
    tolerance = 10 * float(jnp.finfo(dtype).eps) ** 0.5
    (label, actual), (expected_label, expected) = outcomes.items()
    pairs = zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True)
    for (path, leaf), expected_leaf in pairs:
        a, b = (np.asarray(unwrap_prng_key(x)) for x in (leaf, expected_leaf))
        is_close = np.isclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=True)
        if not is_close.all():
            index = np.argmin(is_close)
            return (
                f"In {dtype}, an element of {keystr(path).removeprefix('.')} is "
                f"{a.flat[index]:.6g} {label.replace('_', ' ')}, and {b.flat[index]:.6g} "
                f"{expected_label}"
            )
    return None
