"""Assign the operations of straight-line code to stages, fusing those that can share a loop.

An operation joins the stage of its operands if it reads only what the same iteration computed.
It then gets those values from registers, and stores that nobody reads are removed later.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from math import prod

import numpy as np

from jaxnn.compiler.backends.cuda.expressions import (
    Expr,
    collect_nodes,
    create_variable,
    select_value,
)
from jaxnn.compiler.backends.cuda.indexing import (
    Indices,
    is_in_range,
    ravel_indices,
    to_expr,
)
from jaxnn.compiler.backends.cuda.statements import (
    INFINITE_COST,
    Accumulation,
    Array,
    Body,
    Buffer,
    Space,
    Stage,
    Statement,
    Store,
    Version,
    get_version,
)
from jaxnn.compiler.backends.cuda.tiling import (
    Limits,
    Shape,
    count_iterations,
    list_matching_factors,
    list_tile_indices,
)

MAX_SELECTED_ELEMENTS = 4  # a longer private array is indexed in local memory
BANK_ALIGNED_LENGTH = 16  # threads that read a column of such rows would share a few banks

type Member = Store | Accumulation
# Builds what one iteration writes, from the indices of its elements.
type MemberBuilder = Callable[[list[Indices]], Sequence[Member]]


class Scheduler:
    """The stages of one `Body` since its last control flow. Any of them can still be joined."""

    def __init__(self, body: Body, limits: Limits) -> None:
        self.body, self.limits = body, limits
        self.stages: list[Stage] = []

    def end_segment(self, *statements: Statement) -> None:
        self.body.statements += [*self.stages, *statements]
        self.stages = []

    def create_buffer(self, shape: Shape, c_type: str, space: Space = Space.MEMORY) -> Buffer:
        has_conflicts = prod(shape[:-1]) > 1 and shape[-1] % BANK_ALIGNED_LENGTH == 0
        is_padded = has_conflicts and space == Space.MEMORY and self.limits.group_size > 1
        return Buffer(shape, c_type, space, self.body, row_padding=int(is_padded))

    def read_buffer(self, buffer: Buffer, writer: Stage | None = None) -> Array:
        """The buffer's present contents."""
        version = Version(buffer, writer)
        if buffer.space == Space.PRIVATE:
            elements = [version.load_element(indices) for indices in np.ndindex(buffer.shape)]
            return replace(self.wrap_elements(buffer.shape, buffer.c_type, elements), buffer=buffer)
        members = writer.members if writer and writer.extent > 1 else []
        stores = (m for m in members if isinstance(m, Store) and m.buffer is buffer)
        computed = {s.offset: s.value for s in stores if not (s.combiner or s.condition)}

        def load_element(indices: Indices) -> Expr:
            return computed.get(buffer.compute_offset(indices)) or version.load_element(indices)

        sources = frozenset([] if buffer.space == Space.INPUT else [buffer])
        return Array(buffer.shape, buffer.c_type, load_element, sources, buffer, writer)

    def wrap_elements(self, shape: Shape, c_type: str, elements: list[Expr]) -> Array:
        """The array of these scalars."""

        @cache
        def create_table() -> Version:
            # A separate copy, since an array that is indexed at run time cannot stay in registers.
            table = self.create_buffer(shape, c_type, Space.PRIVATE)
            return Version(table, self.add_private_stores([(table, elements)]))

        def load_element(indices: Indices) -> Expr:
            flat = ravel_indices(indices, shape)
            if isinstance(flat, int):
                return elements[flat]
            if len(elements) > MAX_SELECTED_ELEMENTS and len(set(elements)) > 1:
                return create_table().load_element(indices)
            result = elements[-1]
            for position in reversed(range(len(elements) - 1)):
                result = select_value(is_in_range(flat, position + 1), elements[position], result)
            return result

        is_scalar = len(elements) == 1
        cost = 0 if is_scalar else INFINITE_COST
        return Array(shape, c_type, load_element, cost=cost, is_procedural=is_scalar)

    def add_private_stores(
        self, assignments: Iterable[tuple[Buffer, list[Expr]]], is_last: bool = False
    ) -> Stage:
        """A stage that evaluates all the values, and then writes them to private buffers."""
        stores = [
            Store(buffer, to_expr(offset), value)
            for buffer, values in assignments
            for offset, value in enumerate(values)
        ]
        return self.insert_stage(Stage(), stores, len(self.stages) if is_last else 0)

    def join_producer(
        self,
        shape: Shape,
        inputs: Iterable[Array],
        build: MemberBuilder,
        target: Buffer | None = None,
    ) -> Stage | None:
        """Add to the latest stage that computes one of `inputs`, if that is possible.

        `target` is a buffer with earlier contents, which the members overwrite.
        """
        producers = [x.stage for x in inputs if x.stage in self.stages and x.stage]
        if stage := max(producers, key=self.stages.index, default=None):
            for factors in list_matching_factors(shape, stage, self.limits):
                if self._try_join(stage, shape, factors, build, target):
                    return stage
        return None

    def add_stage(
        self, shape: Shape, factors: Shape, build: MemberBuilder, target: Buffer | None = None
    ) -> Stage:
        """Add to the first stage with the same iteration count that allows it, or to a new one."""
        extent = count_iterations(shape, factors)
        for stage in list(self.stages):
            if stage.extent == extent and self._try_join(stage, shape, factors, build, target):
                return stage
        variable = create_variable(extent)
        members = build(list_tile_indices(shape, factors, variable))
        earliest = max(self._find_accessors(target), default=-1) + 1
        return self.insert_stage(Stage(variable, factors), members, earliest)

    def insert_stage(self, stage: Stage, members: Sequence[Member], earliest: int) -> Stage:
        """Insert it as early as its operands allow, so that later operations can join any stage."""
        nodes = collect_nodes(root for member in members for root in member.roots)
        self.stages.insert(max(earliest, self._find_last_writer(nodes) + 1), stage)
        self._add_members(stage, members, nodes)
        return stage

    def _try_join(
        self,
        stage: Stage,
        shape: Shape,
        factors: Shape,
        build: MemberBuilder,
        target: Buffer | None,
    ) -> bool:
        if stage.variable is None or stage.serial_variable:
            return False
        members = build(list_tile_indices(shape, factors, stage.variable))
        nodes = collect_nodes((root for member in members for root in member.roots), stage.nodes)
        position = self.stages.index(stage)
        if self._find_last_writer(nodes) >= position:
            return False
        if target:
            # Another iteration, or a later stage, must not need what this one overwrites.
            offsets = {member.offset for member in members if isinstance(member, Store)}
            is_written = any(member.buffer is target for member in stage.members)
            is_needed_later = max(self._find_accessors(target), default=-1) > position
            if is_written or is_needed_later or not stage.reads.get(target, set()) <= offsets:
                return False
        self._add_members(stage, members, nodes)
        return True

    def _add_members(self, stage: Stage, members: Sequence[Member], nodes: set[Expr]) -> None:
        stage.members += members
        stage.nodes |= nodes
        for load in (node for node in nodes if node.kind == "load"):
            stage.reads.setdefault(get_version(load).buffer, set()).add(load.args[0])

    def _find_last_writer(self, nodes: Iterable[Expr]) -> int:
        writers = {get_version(node).writer for node in nodes if node.kind == "load"}
        return max((i for i, stage in enumerate(self.stages) if stage in writers), default=-1)

    def _find_accessors(self, buffer: Buffer | None) -> Iterator[int]:
        """The positions of the stages that read or write it."""
        for position, stage in enumerate(self.stages if buffer else ()):
            if buffer in stage.reads or any(member.buffer is buffer for member in stage.members):
                yield position
