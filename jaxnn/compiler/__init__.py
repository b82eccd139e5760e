"""Compile a function of one run for many runs.

The unoptimized JAX program defines the semantics. This package changes only time and rounding.
"""

lazy from jaxnn.compiler.annotations import mark_bounded_loop
lazy from jaxnn.compiler.api import is_debugging, jit, round_run_count
lazy from jaxnn.compiler.autodiff import jvp_nonzero_tangents
lazy from jaxnn.compiler.devices import get_local_devices
lazy from jaxnn.compiler.executable import BatchedExecutable
lazy from jaxnn.compiler.interrupts import track_interrupts
lazy from jaxnn.compiler.jax_internals import (
    apply_options,
    create_cpu_devices,
    is_traced_python_number,
    wrap_persistent_cache_reader,
)
lazy from jaxnn.compiler.options import get_thread_options
lazy from jaxnn.compiler.planner import resolve_backend
lazy from jaxnn.compiler.prng_keys import is_prng_key, unwrap_prng_key

__all__ = [
    "BatchedExecutable",
    "apply_options",
    "create_cpu_devices",
    "get_local_devices",
    "get_thread_options",
    "is_debugging",
    "is_prng_key",
    "is_traced_python_number",
    "jit",
    "jvp_nonzero_tangents",
    "mark_bounded_loop",
    "resolve_backend",
    "round_run_count",
    "track_interrupts",
    "unwrap_prng_key",
    "wrap_persistent_cache_reader",
]
