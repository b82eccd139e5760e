"""JAX code that steers XLA:CPU and LLVM, and changes no value."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxnn.compiler.prng_keys import is_prng_key

UNROLLED_TERMS = 32  # XLA sums a longer axis in parts of this size
WORD_DTYPES = np.float32, np.int32, np.uint32

REDUCTIONS = {
    "reduce_sum": (lax.add, 0),
    "reduce_max": (lax.max, -np.inf),
    "reduce_min": (lax.min, np.inf),
}


def reduce_opaquely(name: str, x: jax.Array, axes: Sequence[int]) -> jax.Array:
    """One of `REDUCTIONS`, in a form that XLA cannot recognize and so cannot hand to YNNPACK.

    A kernel cannot call that library, and it is ten times slower at some sizes.
    """
    x = jnp.asarray(x)
    if not (axes and jnp.issubdtype(x.dtype, jnp.floating)):
        return getattr(lax, name)(x, tuple(axes))
    combine, identity = REDUCTIONS[name]
    info = jnp.finfo(x.dtype)

    def combine_opaquely(a: jax.Array, b: jax.Array) -> jax.Array:
        return lax.reduce_precision(combine(a, b), info.nexp, info.nmant)

    return lax.reduce(x, np.array(identity, x.dtype), combine_opaquely, tuple(axes))


def make_opaque_zero() -> jax.Array:
    """An int32 0 that is computed at run time."""
    return lax.optimization_barrier(np.int32(1)) >> np.int32(1)


def copy_vectorized(x: jax.Array, opaque_zero: jax.Array) -> jax.Array:
    """The same bits, through an exclusive or. LLVM unrolls a short plain copy into scalar moves."""
    if x.dtype not in WORD_DTYPES:
        return x
    return lax.bitcast_convert_type(lax.bitcast_convert_type(x, np.int32) ^ opaque_zero, x.dtype)


def force_store(x: jax.Array) -> jax.Array:
    """The array, which XLA must now write to memory."""
    return x if is_prng_key(x) else lax.optimization_barrier(x)


def call_as_kernel[T](function: Callable[..., T], *args: object) -> T:
    """`function(*args)`, compiled as one function. Its arguments and result are pytrees.

    XLA aborts the process if a parameter of such a call ends up unused. So each parameter is
    read into an output, and barriers stop XLA from folding it away or JAX from dropping it.
    """
    leaves, treedef = jax.tree.flatten(args)
    operands = {i: _unwrap_key(a) for i, a in enumerate(leaves) if isinstance(a, jax.core.Tracer)}

    @jax.jit
    def run_kernel(operands: dict[int, Any]) -> tuple[Any, list[jax.Array]]:
        inputs = [_wrap_keys(operands[i]) if i in operands else a for i, a in enumerate(leaves)]
        outputs = jax.tree.map(_unwrap_key, function(*jax.tree.unflatten(treedef, inputs)))
        elements = [array[(0,) * array.ndim] for array in jax.tree.leaves(operands)]
        # The metadata goes on a value's producer, so the copies make this call produce them all.
        return jax.tree.map(jnp.copy, (outputs, elements))

    results = run_kernel(lax.optimization_barrier(operands))
    results = set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")
    return _wrap_keys(lax.optimization_barrier(results)[0])


class _KeyData(NamedTuple):
    """Threefry keys as integers, which can cross the boundary of a kernel."""

    words: jax.Array


def _unwrap_key(x: jax.Array) -> jax.Array | _KeyData:
    return _KeyData(jax.random.key_data(x)) if is_prng_key(x) else x


def _wrap_keys[T](tree: T) -> T:
    def wrap_key(x: jax.Array | _KeyData) -> jax.Array:
        return jax.random.wrap_key_data(*x, impl="threefry2x32") if isinstance(x, _KeyData) else x

    return jax.tree.map(wrap_key, tree, is_leaf=lambda x: isinstance(x, _KeyData))
