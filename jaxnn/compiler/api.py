"""`compiler.jit`: compile a function of one run, optimized both alone and under `vmap`.

The function's jaxpr becomes the parameter of one primitive. So its trace is the same wherever it
is made, and it is rewritten only when it is compiled.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jaxnn.compiler.autodiff import jvp_nonzero_tangents
from jaxnn.compiler.backends.base import Plan, Program
from jaxnn.compiler.backends.tiling import vmap_function
from jaxnn.compiler.cache import compute_cache_key, get_or_create
from jaxnn.compiler.devices import get_default_platform
from jaxnn.compiler.ir.analysis import collect_dtypes
from jaxnn.compiler.ir.lanes import Arrays
from jaxnn.compiler.ir.nodes import Block
from jaxnn.compiler.jaxpr_import import JIT_PRIMITIVE_NAME, import_jaxpr
from jaxnn.compiler.options import apply_emission_options
from jaxnn.compiler.planner import (
    BACKENDS,
    check_requirements,
    get_target,
    is_reference_backend,
    select_backend,
)
from jaxnn.compiler.tracing import TracedFunction, trace_user_code

type Mapped = tuple[bool, ...] | None  # which operands have a first axis of runs, if any do

# While this is set, `jit` does nothing. JAX keeps the traces made under it apart from others.
disable_optimization = jax.make_user_context(False)


def is_debugging() -> bool:
    """Whether the user has asked JAX for each operation's values, or for the origin of a NaN."""
    return bool(
        jax.config.values["jax_disable_jit"] or jax.debug_nans.value or jax.debug_infs.value
    )


def round_run_count(run_count: int, backend: str = "auto") -> int:
    """One count for all those that give the same layout as `run_count`."""
    platform = BACKENDS[backend].platform if backend in BACKENDS else None
    return get_target(platform or get_default_platform()).round_run_count(run_count)


def jit[**P, R](function: Callable[P, R], backend: str = "auto") -> Callable[P, R]:
    """Trace the function at every call, and compile it once for each distinct program.

    Arrays and floats among its arguments are traced, and all else is part of the program. Inside a
    program that this package compiles, that program's backend applies instead of `backend`.
    """
    is_reference = is_reference_backend(backend)

    def call_compiled(*args: P.args, **kwargs: P.kwargs) -> R:
        leaves, treedef = jax.tree.flatten((args, kwargs))
        dynamic = {index: leaf for index, leaf in enumerate(leaves) if _is_dynamic(leaf)}

        def call_function(*arrays: jax.Array) -> R:
            values = dict(enumerate(leaves)) | dict(zip(dynamic, arrays, strict=True))
            args, kwargs = jax.tree.unflatten(treedef, values.values())
            return function(*args, **kwargs)

        if disable_optimization.value or is_debugging():
            return call_function(*map(jnp.asarray, dynamic.values()))
        with disable_optimization(is_reference):
            traced, closed_over, result = trace_user_code(call_function, *dynamic.values())
        arrays = *closed_over, *dynamic.values()
        is_staged = any(isinstance(array, jax.core.Tracer) for array in arrays)
        outputs: Arrays
        feature = "a side effect" if traced.jaxpr.effects else traced.find_mesh_use()
        if feature and not (backend == "auto" or is_reference):
            raise ValueError(f"The {backend} backend cannot compile a function with {feature}.")
        if feature or (is_staged and is_reference):
            outputs = traced(*arrays)
        elif is_reference:
            # Python floats become arrays under the caller's precision, not that of the emission.
            operands = map(jnp.asarray, arrays)
            outputs = _execute_call(*operands, traced=traced, mapped=None, backend=backend)
        else:
            outputs = jit_p.bind(*arrays, traced=traced, mapped=None, backend=backend)
        return jax.tree.unflatten(jax.tree.structure(result), outputs)

    return call_compiled


def _is_dynamic(leaf: object) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic | float)


def _count_runs(arrays: Sequence[jax.Array | jax.core.ShapedArray], mapped: Mapped) -> int:
    if mapped is None:
        return 1
    return next(a.shape[0] for a, is_mapped in zip(arrays, mapped, strict=True) if is_mapped)


def _plan_call(
    block: Block, platform: str, mapped: Mapped, run_count: int, backend: str
) -> tuple[Callable[..., Arrays], Plan]:
    """The block as a JAX function of all its inputs, and its plan."""
    mapped = mapped or ()
    program = Program(
        block, (False,) * (len(block.inputs) - len(mapped)) + mapped, get_target(platform)
    )
    decision = select_backend(program, run_count, backend)
    check_requirements(decision.backend.name)
    plan = decision.create_plan(program)
    return lambda *inputs: decision.backend.emit(plan, inputs), plan


def _emit_call(
    platform: str, *arrays: jax.Array, traced: TracedFunction, mapped: Mapped, backend: str
) -> Arrays:
    """The lowering of the primitive inside someone else's `jax.jit`."""
    block, embedded = import_jaxpr(traced.jaxpr, platform)
    with apply_emission_options(collect_dtypes(block)):
        function, _ = _plan_call(block, platform, mapped, _count_runs(arrays, mapped), backend)
        return function(*embedded, *arrays)


def _execute_call(
    *arrays: jax.Array, traced: TracedFunction, mapped: Mapped, backend: str
) -> Arrays:
    """Only here, outside every transformation, does JAX accept compiler options."""
    platform, run_count = get_default_platform(), _count_runs(arrays, mapped)
    is_reference = is_reference_backend(backend)
    block, embedded = import_jaxpr(traced.jaxpr, platform, keep_custom_vmap=is_reference)

    def create_jitted() -> Callable[..., Arrays]:
        function, plan = _plan_call(block, platform, mapped, run_count, backend)
        options = plan.program.target.get_compiler_options(plan, use_threads=True)
        return jax.jit(function, compiler_options=None if is_reference else options)

    key = compute_cache_key(block, platform, mapped, run_count, backend)
    with apply_emission_options(collect_dtypes(block)):
        return get_or_create(key, create_jitted)(*embedded, *arrays)


def _infer_output_types(
    *avals: jax.core.ShapedArray, traced: TracedFunction, mapped: Mapped, backend: str
) -> list[jax.core.ShapedArray]:
    outputs = traced.jaxpr.out_avals
    if mapped is None:
        return outputs
    run_count = _count_runs(avals, mapped)
    return [jax.core.ShapedArray((run_count, *a.shape), a.dtype, a.weak_type) for a in outputs]


def _batch_call(
    arrays: Arrays,
    axes: Sequence[int | None],
    *,
    traced: TracedFunction,
    mapped: Mapped,
    backend: str,
) -> tuple[Arrays, list[int]]:
    """The first `vmap` gives the runs. A further one merges its axis with theirs."""
    outer = tuple(axis is not None for axis in axes)
    arrays = [a if i is None else jnp.moveaxis(a, i, 0) for a, i in zip(arrays, axes, strict=True)]
    if mapped is None:
        outputs = jit_p.bind(*arrays, traced=traced, mapped=outer, backend=backend)
        return outputs, [0] * len(outputs)
    group_count = _count_runs(arrays, outer)
    run_count = next(a.shape[o] for a, o, m in zip(arrays, outer, mapped, strict=True) if m)

    def merge_axes(array: jax.Array, has_outer: bool, has_inner: bool) -> jax.Array:
        if not (has_outer or has_inner):
            return array
        array = array if has_outer else array[None]
        array = array if has_inner else array[:, None]
        shape = array.shape[2:]
        array = jnp.broadcast_to(array, (group_count, run_count, *shape))
        return array.reshape(group_count * run_count, *shape)

    merged = tuple(a or b for a, b in zip(outer, mapped, strict=True))
    outputs = jit_p.bind(
        *map(merge_axes, arrays, outer, mapped), traced=traced, mapped=merged, backend=backend
    )
    return [a.reshape(group_count, run_count, *a.shape[1:]) for a in outputs], [0] * len(outputs)


def _differentiate_call(
    primals: Arrays,
    tangents: Sequence[Any],
    *,
    traced: TracedFunction,
    mapped: Mapped,
    backend: str,
) -> tuple[Arrays, Arrays]:
    """Derivatives come from the program as it was written, not from its rewritten form."""

    def evaluate_original(*arrays: jax.Array) -> Arrays:
        return traced(*arrays) if mapped is None else vmap_function(traced, mapped, arrays)

    return jvp_nonzero_tangents(evaluate_original, primals, tangents)


jit_p = core.Primitive(JIT_PRIMITIVE_NAME)
jit_p.multiple_results = True
jit_p.def_impl(_execute_call)
jit_p.def_abstract_eval(_infer_output_types)
batching.primitive_batchers[jit_p] = _batch_call
ad.primitive_jvps[jit_p] = _differentiate_call
mlir.register_lowering(jit_p, mlir.lower_fun(partial(_emit_call, "accelerator")))
mlir.register_lowering(jit_p, mlir.lower_fun(partial(_emit_call, "cpu")), platform="cpu")
