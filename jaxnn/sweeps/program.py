"""Trace a trial with its static settings, and compute chunks of its runs."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxnn import compiler
from jaxnn.data.array_metadata import flatten_with_names
from jaxnn.io.pytrees import PyTree, wrap_static_fields
from jaxnn.sweeps.grid import Columns, Settings, Trial, get_traced_dtype
from jaxnn.sweeps.inputs import build_inputs
from jaxnn.sweeps.shutdown import block_shutdown
from jaxnn.sweeps.static_fields import check_untraced

MIN_POLL_INTERVAL_SECONDS = 5e-4
MAX_POLL_INTERVAL_SECONDS = 0.01

type Leaves = list[np.ndarray]
# A result holds a PRNG key as uint32 words. This names the generator of each such leaf.
type KeyGenerators = dict[str, str]


class RunArguments(NamedTuple):
    """The arguments of a program for some runs, which are on the first axis of each array."""

    seeds: np.ndarray
    traced_settings: Columns
    input_leaves: Leaves


class ProgramSpec(NamedTuple):
    """Everything that another process needs to build the same program.

    Attributes:
        trial: the function of a key and the settings.
        static_settings: the settings that are passed to `trial` as Python values.
        example_settings: one row of the traced settings, for their shapes and dtypes.
        input_types: for each input, a pytree of `InputType`.
        layout_run_count: the run count for which the compiler chooses a layout.
        chunk_size: the `chunk=` argument of `sweep`.
        backend: the name of the compiler's backend, or "auto".
        jax_options: JAX's options. They are thread-local, so they are sent with the work.
        may_fall_back: whether to use `vmap` if the named backend does not support the trial.
    """

    trial: Trial
    static_settings: Settings
    example_settings: Columns
    input_types: Mapping[str, PyTree]
    layout_run_count: int
    chunk_size: int | None
    backend: str
    jax_options: Mapping[str, object]
    may_fall_back: bool = False


class Program:
    """A traced trial, which computes the outputs of a chunk of runs."""

    def __init__(self, spec: ProgramSpec) -> None:
        self.spec = spec
        with compiler.apply_options(spec.jax_options):
            self.executable, self.key_generators = _trace_trial(spec)
        self.output_types = self.executable.output_types
        # `debugging.check_finite` checks for NaN and infinity instead, and skips the padding.
        self._options = {**spec.jax_options, "jax_debug_nans": False, "jax_debug_infs": False}

    def __call__(self, runs: RunArguments, device: jax.Device) -> Leaves:
        """Compute up to one chunk of runs. Each output leaf has the runs on its first axis."""
        seeds, traced_settings, input_leaves = runs
        with compiler.apply_options(self._options), block_shutdown():
            columns = [c.astype(get_traced_dtype(c)) for c in traced_settings.values()]
            leaves = self.executable.launch([seeds, *columns, *input_leaves], device)
        # A thread that waits inside XLA aborts the process if it wakes while Python exits.
        _poll_until(lambda: all(leaf.is_ready() for leaf in leaves))  # type: ignore[attr-defined]
        with block_shutdown():
            return [np.asarray(leaves.pop(0))[: len(seeds)].copy() for _ in range(len(leaves))]

    @property
    def fingerprint(self) -> str:
        """A hash of the trial's operations, its closed-over data and the precision."""
        with compiler.apply_options(self._options):
            return self.executable.fingerprint


def call_trial_eagerly(
    trial: Trial,
    static_settings: Settings,
    input_types: Mapping[str, PyTree],
    runs: RunArguments,
    index: int = 0,
) -> tuple[PyTree, KeyGenerators]:
    """Compute the run at `index` in `runs` with a Python call."""
    traced = {n: jnp.asarray(_to_weak_type(c[index])) for n, c in runs.traced_settings.items()}
    inputs = build_inputs(input_types, [jnp.asarray(leaf[index]) for leaf in runs.input_leaves])
    output = trial(jax.random.key(runs.seeds[index]), **static_settings, **traced, **inputs)
    return _convert_output(output)


def _convert_output(output: PyTree) -> tuple[PyTree, KeyGenerators]:
    """The trial's output as a pytree of plain arrays, and the generator of each key in it."""
    check_untraced(output := wrap_static_fields(output))
    generators = {
        name: str(jax.random.key_impl(leaf))
        for name, leaf in flatten_with_names(output).items()
        if compiler.is_prng_key(leaf)
    }
    return jax.tree.map(compiler.unwrap_prng_key, output), generators


def _poll_until(is_done: Callable[[], bool]) -> None:
    start_time = time.perf_counter()
    while not is_done():
        interval = (time.perf_counter() - start_time) / 8
        time.sleep(min(max(interval, MIN_POLL_INTERVAL_SECONDS), MAX_POLL_INTERVAL_SECONDS))


def _to_weak_type(value: np.ndarray) -> ArrayLike:
    """Convert a scalar to a Python number, which JAX promotes to the other operand's dtype."""
    has_python_type = value.ndim == 0 and value.dtype.kind != "u"
    return value.item() if has_python_type else value.astype(get_traced_dtype(value))


def _trace_trial(spec: ProgramSpec) -> tuple[compiler.BatchedExecutable, KeyGenerators]:
    key_generators: KeyGenerators = {}
    setting_count = len(spec.example_settings)

    def run_trial(seed: jax.Array, *arrays: jax.Array) -> PyTree:
        traced = dict(zip(spec.example_settings, arrays[:setting_count], strict=True))
        inputs = build_inputs(spec.input_types, arrays[setting_count:])
        output = spec.trial(jax.random.key(seed), **{**spec.static_settings, **traced, **inputs})
        output, generators = _convert_output(output)
        key_generators.update(generators)
        return output

    example = (
        np.uint32(0),
        *(_to_weak_type(column[0]) for column in spec.example_settings.values()),
        *(jax.ShapeDtypeStruct(t.shape, t.dtype) for t in jax.tree.leaves(spec.input_types)),
    )
    try:
        executable = compiler.BatchedExecutable(
            run_trial,
            example,
            spec.layout_run_count,
            spec.chunk_size,
            spec.backend,
            spec.may_fall_back,
        )
    except (
        jax.errors.ConcretizationTypeError,
        jax.errors.TracerArrayConversionError,
        jax.errors.TracerIntegerConversionError,
    ) as error:
        names = [*spec.example_settings, *spec.input_types]
        raise TypeError(
            "The trial uses a traced value where Python needs a concrete one, as in `if`, `int()` "
            f"or a NumPy call. The key and the arguments {names} are traced. "
            "Use jnp.where and jax.numpy, or put that setting in the grid as integers or strings."
        ) from error
    return executable, key_generators
