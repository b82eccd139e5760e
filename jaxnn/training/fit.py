"""`fit`: validate the arguments, and pass the training loop to the compiler."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxnn import compiler
from jaxnn.data.array_metadata import mark_codes, mark_history
from jaxnn.data.arrays import Array, Flag, convert_to_array, is_traced
from jaxnn.data.batch import (
    Batch,
    Data,
    StepPosition,
    derive_epoch_keys,
    get_compute_dtype,
    is_data,
    map_arrays,
)
from jaxnn.io.pytrees import PyTree
from jaxnn.losses import Loss
from jaxnn.models.model import Model
from jaxnn.models.params import Params, is_wrapped
from jaxnn.models.partitioning import has_modules
from jaxnn.models.protocol import ModelProtocol
from jaxnn.rules.base import Rule, Status, select_status
from jaxnn.rules.data_validation import validate_data
from jaxnn.training import history, loop
from jaxnn.training.budget import (
    Budget,
    create_cursor,
    find_start_count,
    monitor_finished_epoch,
    run_until,
)
from jaxnn.training.history import Record
from jaxnn.training.parameter_edits import Edit, apply_edit, find_edit
from jaxnn.training.result import STATUS_NAMES, Fit, create_result
from jaxnn.training.resume import discard_redundant_epochs, restore_tree, resume_progress
from jaxnn.training.state import MAX_COUNT, Progress, Task

type Dataset = Callable[[jax.Array], Data]

# No training epoch has these indices. They seed the held-out sample and the rule's own sample.
SAMPLE_EPOCHS = np.array([0, 2**32 - 1], np.uint32)


def fit(
    key: jax.Array,
    net: Model,
    rule: Rule,
    data: Data | Dataset,
    *,
    epochs: int | None = None,
    steps: int | None = None,
    params: Params | None = None,
    shuffle: bool = True,
    valid: Data | None = None,
    target: ArrayLike | None = None,
    patience: int | jax.Array | None = None,
    record: Record | None = None,
    every: int | Literal["step"] = 1,
    at: Sequence[float] | Array | None = None,
    resume: Fit | None = None,
    tuned: bool = True,
    backend: str = "auto",
) -> Fit:
    """Train `net` on `data` with `rule`.

    The *monitored loss* is the rule's loss on the validation set `valid`, or on `data` if there is
    none. For `perceptron` and `hebb` it is the error rate. Every loss that `fit` monitors, records
    or returns is computed in evaluation mode.

    **Transformations.** `fit` works eagerly, under `jit` and under nested `vmap`. `jax.grad`
    differentiates it if `epochs` is concrete and at most 2¹⁷, and stores one state per epoch.
    Forward mode has no such limit, and is the only mode that differentiates a line search.

    Every call traces the fit again, which takes some tens of milliseconds, and compiles only a
    program that is new. To skip the trace too, call it inside `jax.jit`.

    **Invalid data.** An invalid traced value cannot raise an error, so the run stops with
    `Status.INVALID_DATA`. That covers `data`, `valid`, a `Data` in `record`, and a traced `active`
    that is not an integer from 1 to its layer's width. The run makes no step, and can be resumed on
    valid data. If a dataset function returns invalid rows, the run stops after that epoch, and
    stays INVALID_DATA when it is resumed.

    **Resuming from edited parameters.** `fit(…, resume=checkpoint, params=edited)` continues from
    `edited`, as does `resume=checkpoint._replace(params=edited)`. The edit may be traced, and is
    differentiable. Parameters that equal the checkpoint's are not an edit. After an edit:

    - `epochs`, `updates`, momentum, Adam's moments and a schedule's step count are kept.
    - The training iterate of `pocket`, `averaged`, lookahead, SAM and schedule-free optimizers is
      set to `edited`.
    - The best parameters of `pocket`, `valid` and `patience`, and the mean of `averaged`, restart
      from `edited`.
    - A line search's cached loss and gradient, and the curvature history of L-BFGS, are cleared.
    - Levenberg–Marquardt's damping is kept, up to its initial value. Rejected steps are counted
      from 0.
    - The initial parameters that COCOB, DoG, DoWG, MADGRAD, Mechanic and Prodigy store are
      translated by the edit.
    - The optimizer state of a DIVERGED or INVALID_DATA checkpoint is initialized again.

    Args:
        key: A PRNG key. It samples the initial parameters, as `net.init(key)` does, and seeds
            all other randomness.
        net: A `Network` or a `Model`.
        rule: The learning rule, such as `perceptron()` or `descent(optax.adam(0.01))`.
        data: The training set: a `Data`, or a dataset function from a key to `Data`, which is
            called with a new key in every epoch. With a function, no rule stops by itself, and
            losses are evaluated on one held-out sample that the rule never sees. Without `valid`,
            that sample is the validation set of `target` and `patience`.
        epochs: The maximum number of epochs, each of which visits every row once. A large value
            costs nothing until it is used. It may be traced if `record` is None.
        steps: In place of `epochs`, the number of optimizer steps. The batches are those of the
            same fit by epochs, and the last epoch may be unfinished. A batch whose weights are
            all 0 is not counted. `every` and `at` then count
            steps. The stopping criteria apply after each epoch and after the last step, and
            `patience` still counts epochs. It may be traced if `record` is None.
        params: The initial parameters. The default is `net.init(key)`. With `resume`, edited
            parameters to continue from, with the checkpoint's optimizer state.
        shuffle: Whether to visit the rows in a new random order in each epoch.
        valid: The validation set. The parameters with the lowest loss on it are returned.
        target: Stop once the monitored loss is at most this value.
        patience: Early stopping: stop after this many epochs without a lower monitored loss, and
            return the best parameters.
        record: What to record in `Fit.history`: "loss", "valid_loss", "params", "updates",
            "memory" (the optimizer state), "aux" (an objective's auxiliary values on `data`), a
            `Data` for the loss on it, a function of the parameters, or a dict of these.
        every: The number of epochs between entries of the history, or "step" for an entry after
            each step.
        at: In place of `every`, the epochs of this call after which to record an entry.
        resume: A checkpoint: an earlier `Fit`, to continue for up to `epochs` more epochs. The
            same `key` continues it exactly. Another key changes the shuffling, `batch.key` and
            the rows of a dataset function. The stopping criteria are evaluated again. After a
            fit that stopped inside an epoch, `steps` continues that epoch and `epochs` starts the
            next.
        tuned: Whether to apply compiler optimization, as in `sweep`. With False the fit is
            compiled as plain JAX.
        backend: As in `sweep`. `"cuda"` compiles the fit to one GPU kernel. Inside a sweep, the
            sweep's backend applies.

    Returns:
        A `Fit`.

    Raises:
        TypeError: If `key`, `net`, `rule`, `data` or `resume` has the wrong type.
        ValueError: For wrong shapes, invalid labels, NaN, infinity, negative sample weights, an
            invalid option, a rule that cannot carry the model's state, or a checkpoint that does
            not match the call.
        MemoryError: If the history would not fit in the free memory. It is raised before the
            history is allocated.

    Examples:
        >>> import jax, jaxnn
        >>> key = jax.random.key(0)
        >>> data = jaxnn.datasets.gate(key, "and")
        >>> run = jaxnn.fit(key, jaxnn.Network((2, 1)), jaxnn.perceptron(), data, epochs=100)
        >>> print(run.status, run.loss)
        CONVERGED 0.0
    """
    _check_types(key, net, rule)
    unit, count = _select_budget(epochs, steps)
    count, patience = _convert_to_number(count), _convert_to_number(patience)
    _check_options(unit, count, patience, record, at)
    _check_resume(resume)
    backend = compiler.resolve_backend(backend, tuned)
    entry_positions = history.select_entry_positions(
        Budget(unit, 0 if record is None else int(count)), every, at
    )
    checkpoint = None if resume is None else resume.progress
    dataset = data if callable(data) else None
    rule_data = None
    if dataset:
        data, rule_data = compiler.jit(_draw_fixed_samples, backend)(dataset, key)

    if params is None and resume is not None and has_modules(resume.params):
        params = resume.params  # its static fields may differ from those that `net.init` gives
    params = None if params is None else net.convert_params(params)
    data, is_valid = validate_data(data, net, params, rule.loss, "data")
    dtype, validity_flags = get_compute_dtype(data), [is_valid]
    params = None if params is None else net.convert_params(params, dtype)
    _check_checkpoint_dtype(checkpoint, dtype)
    edit = None
    if resume is not None:
        edited = params
        if edited is None and resume.params is not None:
            edited = net.convert_params(resume.params, dtype)
        edit = find_edit(resume, edited)

    def validate_argument(argument: object, name: str) -> Data:
        converted, is_valid = validate_data(argument, net, params, rule.loss, name, dtype)
        validity_flags.append(is_valid)
        return converted

    def validate_record_item(item: object) -> object:
        return validate_argument(item, "record") if is_data(item) else item

    rule_data = validate_argument(rule_data, "data") if dataset else None
    valid = None if valid is None else validate_argument(valid, "valid")
    record = jax.tree.map(validate_record_item, record, is_leaf=is_data)
    draw_data = dataset and Partial(_draw_epoch_data, dataset, net, params, rule.loss)
    patience_count = None if patience is None else _convert_count(patience)
    task = Task(net, rule, data, rule_data, draw_data, valid, bool(shuffle), target, patience_count)
    train = compiler.jit(_run_training, backend)
    with jax.default_matmul_precision("highest"):
        run = train(
            key,
            task,
            params,
            checkpoint,
            edit,
            validity_flags,
            unit,
            _convert_count(count),  # not part of the program, so changing it compiles nothing
            None if is_traced(count) else int(count),
            record,
            lambda: entry_positions,
        )
    fields = run._asdict()
    start_count = 0 if checkpoint is None else find_start_count(task, checkpoint, unit == "steps")
    return run._replace(
        params=net.export_arrays(fields["params"]),
        status=mark_codes(run.status, STATUS_NAMES),
        history=mark_history(fields["history"], start_count, entry_positions, unit == "steps"),
    )


def _run_training(
    key: jax.Array,
    task: Task,
    params: Params | None,
    checkpoint: Progress | None,
    edit: Edit | None,
    validity_flags: list[Flag],
    unit: str,
    count: Array,
    static_count: int | None,
    record: Record | None,
    get_entry_positions: Callable[[], np.ndarray | None],  # a function, so that it is not traced
) -> Fit:
    seeds = _derive_seeds(key)
    task, record = _bind_evaluation_key(task, record, StepPosition(*seeds, 0, 0, training=False))
    if (initial_params := params) is None:
        initial_params = task.net.partition_params(task.net.init(key, get_compute_dtype(task.data)))
    first = loop.init_progress(task, initial_params, *seeds)
    first = first._replace(cursor=create_cursor(first.state) if unit == "steps" else None)
    if checkpoint is not None:
        checkpoint = checkpoint if edit is None else apply_edit(task, first, checkpoint, edit)
        first = resume_progress(task, first, checkpoint)
        initial_params = restore_tree(initial_params, checkpoint.start)
    is_invalid = ~jnp.array([*validity_flags, task.net.has_valid_hyperparameters()]).all()
    initial_status = first.status
    status = select_status(is_invalid, Status.INVALID_DATA, initial_status)
    first = monitor_finished_epoch(task, first._replace(status=status))
    if record is None:
        last = run_until(task, first, loop.add_count(first.elapsed_count, count), static_count)
        entries = entry_positions = None
    else:
        assert static_count is not None  # `_check_options` rejects a traced count with `record`
        last, entries, entry_positions = history.record_history(
            task, first, Budget(unit, static_count), record, get_entry_positions()
        )
    if checkpoint is not None:
        first_entry = None if record is None else history.compute_entry(task, record, first.state)
        last, entries = discard_redundant_epochs(checkpoint, first, last, entries, first_entry)
    result = create_result(task, last, initial_params, entries, entry_positions)
    if checkpoint is None:
        return result
    # Data that was rejected before any step leaves the checkpoint resumable.
    status = select_status(is_invalid & (first.elapsed_count > 0), initial_status, last.status)
    return result._replace(progress=result.progress._replace(status=status))


def _convert_count(count: int | jax.Array) -> Array:
    """`count` as an int32 array. A concrete one is clipped to that range."""
    return convert_to_array(count if is_traced(count) else min(count, MAX_COUNT), np.int32)


def _derive_seeds(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two uint32 values, which determine the shuffling and every later key."""
    run_key = jax.random.fold_in(key, 0x5EED)
    return jax.random.bits(run_key, dtype=jnp.uint32), jax.random.key_data(run_key)[-1]


def _bind_evaluation_key(
    task: Task, record: Record | None, position: StepPosition
) -> tuple[Task, Record | None]:
    """Give every `Data` on which a loss is evaluated the run's own `key`."""

    def bind_key(item: PyTree) -> PyTree:
        return Batch.from_arrays(position, item) if is_data(item) else item

    data, valid = bind_key(task.data), bind_key(task.valid)
    task = task._replace(data=data, rule_data=bind_key(task.rule_data), valid=valid)
    return task, jax.tree.map(bind_key, record, is_leaf=is_data)


def _draw_fixed_samples(dataset: Dataset, key: jax.Array) -> tuple[Data, Data]:
    """The held-out sample, and the rule's own. A loop traces and compiles `dataset` only once."""
    seeds = _derive_seeds(key)

    def draw_sample(epoch: jax.Array) -> Data:
        data = dataset(derive_epoch_keys(*seeds, epoch)[0])
        if not isinstance(data, Data):
            raise TypeError(f"data(key) must return jaxnn.Data(x, y); got {type(data).__name__}.")
        return map_arrays(jnp.asarray, Data(*data))

    samples = jax.lax.map(draw_sample, SAMPLE_EPOCHS)
    return jax.tree.map(lambda leaf: leaf[0], samples), jax.tree.map(lambda leaf: leaf[1], samples)


def _draw_epoch_data(
    dataset: Dataset, net: ModelProtocol, params: Params, loss: Loss, key: jax.Array
) -> tuple[Data, jax.Array]:
    data, is_valid = validate_data(dataset(key), net, params, loss, "data")
    return jax.tree.map(jnp.asarray, data), jnp.asarray(is_valid)


def _check_types(key: object, net: object, rule: object) -> None:
    if isinstance(key, Integral):
        raise TypeError(f"key must be a PRNG key, not a seed. Use jax.random.key({key}).")
    if not isinstance(net, Model):
        raise TypeError(
            f"net must be a Network, jaxnn.Model(init, apply), or a module that Model.from_linen, "
            f"from_nnx or from_equinox has adapted; got {type(net).__name__}."
        )
    if not isinstance(rule, Rule):
        raise TypeError(
            f"rule must be a Rule, such as jaxnn.perceptron() or jaxnn.descent(optimizer); "
            f"got {type(rule).__name__}."
        )


def _select_budget(epochs: object, steps: object) -> tuple[str, Any]:
    """The name of the one that is given, and its value."""
    if (epochs is None) == (steps is None):
        raise ValueError(f"Pass either epochs or steps; got epochs={epochs} and steps={steps}.")
    return ("epochs", epochs) if steps is None else ("steps", steps)


def _convert_to_number(value: Any) -> Any:
    """A concrete scalar array as a Python number. Inside a trace, comparing it gives a tracer."""
    is_concrete = isinstance(value, jax.Array) and not is_traced(value) and value.size == 1
    return value.item() if is_concrete else value


def _check_options(unit: str, count: Any, patience: Any, record: object, at: object) -> None:
    for name, value, minimum in (unit, count, 0), ("patience", patience, 1):
        if value is None or (is_traced(value) and (record is None or name != unit)):
            continue
        if is_traced(value) or not (value >= minimum and value % 1 == 0):
            raise ValueError(f"{name} must be an integer of at least {minimum}; got {value}.")
    if at is not None and record is None:
        raise ValueError('at requires record, which is None. Add record="loss", for example.')


def _check_resume(resume: object) -> None:
    if resume is None:
        return
    if not isinstance(resume, Fit):
        raise TypeError(
            f"resume must be a Fit, such as jaxnn.load(path); got {type(resume).__name__}."
        )
    if resume.progress is None:
        raise ValueError(
            "resume.progress is None, so there is no optimizer state to continue from. "
            "Pass params=resume.params in place of resume."
        )


def _check_checkpoint_dtype(checkpoint: Progress | None, dtype: np.dtype) -> None:
    for leaf in jax.tree.leaves(checkpoint.state.params if checkpoint else (), is_wrapped):
        if (
            not is_wrapped(leaf)
            and leaf.dtype != dtype
            and jnp.issubdtype(leaf.dtype, jnp.floating)
        ):
            raise ValueError(
                f"resume has {leaf.dtype} parameters, but data has dtype {dtype}. "
                f"Pass {leaf.dtype} data. For float64, enable jax_enable_x64."
            )
