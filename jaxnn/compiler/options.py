"""The JAX options that belong to a program."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import jax
import numpy as np

from jaxnn.compiler import jax_internals

# XLA reads these as it compiles, so they are not among those on which JAX keys a trace.
COMPILER_OPTIONS = {
    "jax_disable_most_optimizations",
    "jax_memory_fitting_level",
    "jax_optimization_level",
}
# These only decide whether a trace raises.
STRICTNESS_OPTIONS = {"jax_numpy_dtype_promotion", "jax_numpy_rank_promotion"}
# These differ between the machines of a cluster, and change no value.
HOST_OPTIONS = {"jax_default_device", "jax_hlo_source_file_canonicalization_regex"}
# These shape a trace, or the check of its result, but not what a given program computes.
CALL_OPTIONS = {"jax_debug_infs", "jax_debug_nans", "jax_default_prng_impl"} | STRICTNESS_OPTIONS
X64_DTYPES = frozenset(map(np.dtype, ["complex128", "float64", "int64", "uint64"]))


def get_result_options() -> dict[str, object]:
    """The current value of every JAX option that can change what a traced program computes."""
    names = jax_internals.get_trace_option_names() | COMPILER_OPTIONS
    names -= STRICTNESS_OPTIONS | HOST_OPTIONS
    return {name: value for name, value in sorted(jax.config.values.items()) if name in names}


def get_thread_options() -> dict[str, object]:
    """The options that another thread or process needs, to trace and run as this one would."""
    values = jax.config.values
    return get_result_options() | {name: values[name] for name in CALL_OPTIONS}


@contextmanager
def apply_emission_options(dtypes: Iterable[np.dtype]) -> Iterator[None]:
    """The JAX options under which to emit, compile and run a program with values of `dtypes`.

    The user's code has passed any strict checks, and its rewritten form is not held to them. A
    trial may enable x64 inside itself, and JAX would then narrow the 64-bit values that we emit.
    """
    with (
        jax.enable_x64(jax.enable_x64.value or not X64_DTYPES.isdisjoint(dtypes)),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.check_tracer_leaks(False),
        jax.debug_key_reuse(False),
    ):
        yield
