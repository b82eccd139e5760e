"""The protocols of backends and targets, and the values that they exchange."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import jax

from jaxnn.compiler.ir.analysis import find_varying_variables
from jaxnn.compiler.ir.lanes import Arrays
from jaxnn.compiler.ir.nodes import Block, Var
from jaxnn.compiler.layout import Layout
from jaxnn.compiler.passes.pipeline import Pass, PassContext, run_passes


@dataclass(frozen=True)
class Program:
    """What to compile, and for which platform.

    Attributes:
        block: the IR of one run, as it was imported.
        mapped: for each input, whether it differs between runs. If none does, there is one run.
        target: the platform.
        mesh_use: what ties the program to a device mesh, if anything does.
        reference: if given, a function of the inputs that evaluates the original jaxpr.
    """

    block: Block
    mapped: tuple[bool, ...]
    target: Target
    mesh_use: str | None = None
    reference: Callable[..., Arrays] | None = None

    @cached_property
    def varying(self) -> set[Var]:
        return find_varying_variables(self.block, self.mapped)

    @cached_property
    def max_array_size(self) -> int:
        """The element count of the largest array that differs between runs."""
        return max([1, *(var.size for var in self.varying)])


@dataclass(frozen=True)
class Plan:
    """A program, and its `block` after the passes for one layout."""

    program: Program
    layout: Layout
    block: Block

    @cached_property
    def varying(self) -> set[Var]:
        return find_varying_variables(self.block, self.program.mapped)

    @property
    def tile_variables(self) -> set[Var]:
        """The variables that differ between the runs of one tile."""
        return self.varying if self.layout.width > 1 else set()


class Schedule(NamedTuple):
    """How a backend runs a program. It holds no array, so it can be cached.

    Attributes:
        layout: how the runs of a tile are arranged.
        reason: why that layout, as a sentence for the user.
        chunk_size: the maximum number of runs in one call.
        requeues_runs: whether slow runs are regrouped into tiles within a call.
    """

    layout: Layout
    reason: str
    chunk_size: int
    requeues_runs: bool = False


class Backend(Protocol):
    """One way to compile a program. Its result must equal `VmapBackend`'s, up to rounding.

    Attributes:
        name: its value for `sweep(backend=)`.
        platform: the one for which it plans, or None for the default device's.
        is_reference: if so, naming it also turns off the optimization of every nested `fit`, and
            keeps the batching rules of `custom_vmap` functions.
    """

    name: str
    platform: str | None
    is_reference: bool

    def find_missing_requirement(self) -> str | None:
        """What this machine lacks to run the backend's code, as a noun phrase, or None."""

    def find_unsupported_feature(self, program: Program) -> str | None:
        """What keeps this backend from the program, as a noun phrase, or None."""

    def select_schedule(self, program: Program, run_count: int) -> Schedule:
        """Decide from the program alone. A timing or a core count would change the rounding."""

    def get_passes(self, program: Program) -> Sequence[Pass]:
        """The passes to run before `emit`, in order."""

    def emit(self, plan: Plan, inputs: Arrays, run_count: jax.Array | None = None) -> Arrays:
        """Compute the outputs under `jax.jit`.

        Mapped inputs and all outputs have the runs on their first axis, if any input is mapped.
        Only the first `run_count` runs need be computed.
        """


class Target(Protocol):
    """The limits and workarounds of a platform, which hold for every backend on it."""

    platform: str
    required_passes: Sequence[Pass]

    def select_vmap_layout(self, program: Program, run_count: int) -> tuple[Layout, str]:
        """The layout for plain `jax.vmap` if runs may share a tile, and the reason for it."""

    def select_chunk_size(self, plan: Plan, run_count: int) -> int:
        """Enough runs to hide the overhead of a call, and few enough for it to end soon."""

    def round_run_count(self, run_count: int) -> int:
        """One count for all those that give the same layout as `run_count`."""

    def get_compiler_options(self, plan: Plan, use_threads: bool) -> dict[str, object]:
        """XLA's options for a top-level program."""


def create_plan(program: Program, layout: Layout, passes: Sequence[Pass]) -> Plan:
    context = PassContext(program.mapped, layout, program.target.platform)
    return Plan(program, layout, run_passes(passes, program.block, context))
