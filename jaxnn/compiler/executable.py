"""A function of one run, compiled for chunks of many."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import astuple
from functools import cached_property, partial

import jax
import numpy as np
from jax.stages import Compiled, Lowered

from jaxnn.compiler.api import disable_optimization
from jaxnn.compiler.backends.base import Plan, Program
from jaxnn.compiler.cache import compute_cache_key, get_or_create, serialize_cache_key
from jaxnn.compiler.constants import compute_digest, intern_constant
from jaxnn.compiler.devices import get_default_platform, get_local_devices
from jaxnn.compiler.ir.analysis import collect_dtypes, estimate_peak_bytes
from jaxnn.compiler.ir.lanes import Arrays
from jaxnn.compiler.ir.nodes import walk_ops
from jaxnn.compiler.ir.op_traits import get_traits
from jaxnn.compiler.jaxpr_import import import_jaxpr
from jaxnn.compiler.options import apply_emission_options
from jaxnn.compiler.planner import (
    Decision,
    check_requirements,
    get_target,
    is_reference_backend,
    select_backend,
)
from jaxnn.compiler.refs import snapshot_refs
from jaxnn.compiler.tracing import trace_user_code

# XLA runs a program of under 1000 operations in the caller's thread, counting each loop once. To
# stay out of that thread, a program takes its run count as the maximum of an array of this shape.
# A reduction over axes of up to 32 elements compiles to a single kernel.
RUN_COUNT_SHAPE = 16, 16, 8


class ProgramId:
    """The identity of a compiled program."""

    def __init__(self, key: Hashable) -> None:
        self._key = key

    @cached_property
    def digest(self) -> str:
        """A hash of the operations, options and layout, without data. It needs no lowering."""
        return compute_digest(serialize_cache_key(self._key))


class BatchedExecutable:
    """`function(*example)` for many runs, between which all its arguments differ.

    It is traced now, and compiled on first use unless an equal program has been. Use it under the
    JAX options that it was created under.

    Args:
        function: a pure JAX function of one run.
        example: arguments with the shapes and dtypes of one run's.
        run_count: the number of runs for which to select the layout.
        chunk_size: the number of runs in a call, or None for the backend's choice.
        backend: the name of a backend, or "auto".
        may_fall_back: if the named backend does not support the function, use `vmap` and not raise.

    Attributes:
        output_types: the shapes and dtypes of one run's result.
        backend_name: the backend that was selected.
        schedule: its layout and chunk size, and the reason for them.
        program_id: an object that two executables share if they share their compiled code.
        uses_mesh: whether JAX places the program on a device mesh.
    """

    def __init__(
        self,
        function: Callable[..., object],
        example: Sequence[object],
        run_count: int,
        chunk_size: int | None = None,
        backend: str = "auto",
        may_fall_back: bool = False,
    ) -> None:
        platform = get_default_platform()
        with disable_optimization(is_reference_backend(backend)):
            traced, closed_over, self.output_types = trace_user_code(function, *example)
        mesh_use = traced.find_mesh_use()
        self.uses_mesh = mesh_use is not None
        self._mesh = jax.sharding.get_mesh() if mesh_use else None
        is_reference = is_reference_backend(backend) or self.uses_mesh
        block, embedded = import_jaxpr(traced.jaxpr, platform, keep_custom_vmap=is_reference)
        block, arrays = snapshot_refs(block, embedded + closed_over, platform)
        self._constants = list(map(intern_constant, arrays))
        self._dtypes, embedded_count = collect_dtypes(block), len(embedded)
        self._program = Program(
            block,
            (False,) * len(arrays) + (True,) * len(example),
            get_target(platform),
            mesh_use,
            (lambda *inputs: traced(*inputs[embedded_count:])) if is_reference else None,
        )
        # The original jaxpr has its embedded arrays compiled into it.
        digests = tuple(c.digest for c in self._constants[: embedded_count if is_reference else 0])
        placement = mesh_use and (self._mesh, *(getattr(a, "sharding", 0) for a in arrays))
        key = compute_cache_key(block, platform, len(example), is_reference, digests, placement)
        self._decision = get_or_create(
            (key, run_count, backend, may_fall_back),
            partial(self._select_backend, run_count, backend, may_fall_back),
        )
        self.backend_name, self.schedule = self._decision.backend.name, self._decision.schedule
        if chunk_size and not self.uses_mesh:
            self.schedule = self.schedule._replace(chunk_size=chunk_size)
        layout = self.schedule.layout
        self._key = key, self.backend_name, *astuple(layout), self.schedule.chunk_size
        self.program_id = get_or_create(self._key, partial(ProgramId, self._key))
        self._lowered: dict[jax.Device | None, Lowered] = {}
        self._compiled: dict[jax.Device | None, Compiled] = {}

    def _select_backend(self, run_count: int, name: str, may_fall_back: bool) -> Decision:
        with apply_emission_options(self._dtypes):
            return select_backend(self._program, run_count, name, may_fall_back)

    @cached_property
    def plan(self) -> Plan:
        """The program after its backend's passes. A cached executable does not need it."""
        return self._decision.create_plan(self._program)

    @property
    def output_labels(self) -> list[str]:
        """The name that `checkpoint_name` has given to each leaf of the result, if any."""
        return [var.label for var in self._program.block.outputs]

    @property
    def has_callback_results(self) -> bool:
        """Whether a callback supplies values, so that the program alone does not fix its result."""
        return any(
            get_traits(op).is_callback and op.outputs for op in walk_ops(self._program.block)
        )

    def estimate_working_bytes(self, call_count: int) -> int:
        """The closed-over data, and for each call a tile's arrays and a chunk's outputs."""
        program, outputs = self._program, jax.tree.leaves(self.output_types)
        output_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in outputs)
        tile_bytes = estimate_peak_bytes(program.block, program.varying, self.schedule.layout.width)
        call_bytes = tile_bytes + output_bytes * self.schedule.chunk_size
        return sum(constant.array.nbytes for constant in self._constants) + call_count * call_bytes

    @cached_property
    def fingerprint(self) -> str:
        """The same in every process, unless the arithmetic or the data that it reads changes."""

        def hash_program() -> str:
            # The lowered code adds what the key cannot serialize: a function among the
            # parameters, a user's own lowering rule, and this version's rewrites.
            device = get_local_devices()[0]
            with self._enter_context(device):
                code, options = self.lower(device).as_text(), self._get_compiler_options()
            return compute_digest(f"{self.program_id.digest} {options} {code}")

        digests = [constant.digest for constant in self._constants]
        program_digest = get_or_create((self.program_id, "code"), hash_program)
        return compute_digest(f"{jax.__version__} {program_digest} {digests}")

    def launch(self, arguments: Sequence[np.ndarray], device: jax.Device) -> list[jax.Array]:
        """Start up to a chunk of runs. The first rows of the arrays will be their results."""
        # Every call has one shape. The program skips the tiles that hold only padding.
        count, size = len(arguments[0]), self.schedule.chunk_size
        padded = [np.concatenate([a, np.repeat(a[:1], size - count, 0)]) for a in arguments]
        run_count = np.full(RUN_COUNT_SHAPE, count, np.int32)
        placement = None if self.uses_mesh else device
        with self._enter_context(placement):
            if placement not in self._compiled:  # held here too: a sweep may outlast the cache
                self._compiled[placement] = get_or_create(
                    (self.program_id, placement), lambda: self.lower(placement).compile()
                )
            arrays = [c.array if self.uses_mesh else c.copy_to(device) for c in self._constants]
            return self._compiled[placement]([*arrays, *padded], run_count)

    def lower(self, device: jax.Device | None) -> Lowered:
        def run_chunk(inputs: Arrays, run_count: jax.Array) -> Arrays:
            return self._decision.backend.emit(self.plan, inputs, run_count.max())

        if device not in self._lowered:
            with self._enter_context(device):
                check_requirements(self.backend_name)
                jitted = jax.jit(run_chunk, compiler_options=self._get_compiler_options())
                run_count = np.zeros(RUN_COUNT_SHAPE, np.int32)
                self._lowered[device] = jitted.lower(self._get_input_types(), run_count)
        return self._lowered[device]

    def _get_input_types(self) -> list[object]:
        size, program = self.schedule.chunk_size, self._program
        types: list[object] = [
            jax.ShapeDtypeStruct((size, *var.shape) if is_mapped else var.shape, var.dtype)
            for var, is_mapped in zip(program.block.inputs, program.mapped, strict=True)
        ]
        if self.uses_mesh:  # the arrays carry their shardings
            types[: len(self._constants)] = [constant.array for constant in self._constants]
        return types

    def _get_compiler_options(self) -> dict[str, object]:
        return self._program.target.get_compiler_options(self.plan, use_threads=False)

    @contextmanager
    def _enter_context(self, device: jax.Device | None) -> Iterator[None]:
        with (
            jax.set_mesh(self._mesh) if self.uses_mesh else nullcontext(),
            jax.default_device(None if self.uses_mesh else device),
            apply_emission_options(self._dtypes),
        ):
            yield
