"""Remove dead stores, and place each remaining buffer in shared or global memory."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from jaxnn.compiler.backends.cuda.expressions import Expr, collect_nodes
from jaxnn.compiler.backends.cuda.statements import (
    Body,
    Branch,
    Break,
    Buffer,
    Loop,
    Space,
    Stage,
    get_bodies,
    get_extent,
    get_version,
    walk_statements,
)

ASSUMED_ITERATIONS = 100  # of a while loop


class Placement(NamedTuple):
    """`arena` is "shared" or "scratch", and `offset` counts 32-bit words."""

    arena: str
    offset: int


class MemoryPlan(NamedTuple):
    """The placement of each buffer, and how many words of each arena one run takes."""

    placements: dict[Buffer, Placement]
    shared_words: int
    scratch_words: int


def remove_dead_stores(body: Body) -> None:
    """Keep only the members of stages on which an output or the control flow depends."""
    stages, writes = [], defaultdict[Buffer, list[Expr]](list)
    roots: list[Expr] = []
    for statement in walk_statements(body):
        if isinstance(statement, Stage):
            stages.append(statement)
            for member in statement.members:
                is_output = member.buffer.space == Space.OUTPUT
                (roots if is_output else writes[member.buffer]).extend(member.roots)
        elif isinstance(statement, Branch | Break):
            roots.append(statement.index if isinstance(statement, Branch) else statement.condition)
    live_nodes: set[Expr] = set()
    while roots:
        nodes = collect_nodes(roots, live_nodes)
        live_nodes |= nodes
        roots = [root for buffer in _count_loads(nodes) for root in writes.pop(buffer, ())]
    for stage in stages:
        stage.members = [member for member in stage.members if member.buffer not in writes]


def count_accesses(stage: Stage) -> Counter[Buffer]:
    """How many loads and stores of each buffer the stage's code has."""
    nodes = collect_nodes(root for member in stage.members for root in member.roots)
    return Counter(member.buffer for member in stage.members) + _count_loads(nodes)


def _count_loads(nodes: Iterable[Expr]) -> Counter[Buffer]:
    loads = sorted((node for node in nodes if node.kind == "load"), key=lambda node: node.serial)
    return Counter(get_version(load).buffer for load in loads)


@dataclass
class _Usage:
    """The first and last stage that need a buffer, and how often it is accessed."""

    start: float = inf
    end: float = -inf
    access_count: float = 0
    is_in_loop: bool = False

    def overlaps(self, other: _Usage) -> bool:
        return self.start <= other.end and other.start <= self.end


@dataclass
class _UsageAnalysis:
    usages: dict[Buffer, _Usage] = field(default_factory=lambda: defaultdict(_Usage))
    stage_count: int = 0

    def visit_body(self, body: Body, trip_count: float) -> set[Buffer]:
        """Record each access in it, and return the buffers that it accesses."""
        accessed: set[Buffer] = set()
        for statement in body.statements:
            start, buffers = self.stage_count, set[Buffer]()
            if isinstance(statement, Stage):
                buffers = self._visit_stage(statement, trip_count)
            for inner in get_bodies(statement):
                buffers |= self.visit_body(inner, trip_count * _count_trips(statement))
            # A buffer that outlives a loop or a branch is live throughout it.
            for buffer in (b for b in buffers if b.body and b.body.depth <= body.depth):
                usage = self.usages[buffer]
                usage.start, usage.end = min(usage.start, start), self.stage_count - 1
                accessed.add(buffer)
        return accessed

    def _visit_stage(self, stage: Stage, trip_count: float) -> set[Buffer]:
        self.stage_count += 1
        counts = {b: n for b, n in count_accesses(stage).items() if b.space == Space.MEMORY}
        for buffer, count in counts.items():
            self.usages[buffer].access_count += count * max(1, stage.extent) * trip_count
            self.usages[buffer].is_in_loop |= trip_count > 1
        return set(counts)


def _count_trips(statement: object) -> float:
    if not isinstance(statement, Loop):
        return 1
    return get_extent(statement.variable) if statement.variable else ASSUMED_ITERATIONS


def plan_memory(body: Body, max_shared_words: int) -> MemoryPlan:
    """Buffers whose lifetimes are disjoint share words. The most used get shared memory."""
    analysis = _UsageAnalysis()
    analysis.visit_body(body, 1)
    usages, placements = analysis.usages, dict[Buffer, Placement]()
    has_loop = any(usage.is_in_loop for usage in usages.values())
    sizes = {"shared": 0, "scratch": 0}

    def find_offset(buffer: Buffer, arena: str) -> int:
        occupied = sorted(
            (placement.offset, placement.offset + count_words(other))
            for other, placement in placements.items()
            if placement.arena == arena and usages[other].overlaps(usages[buffer])
        )
        offset = 0
        for start, end in occupied:
            if start - offset >= count_words(buffer):
                break
            offset = max(offset, end)
        return offset

    for buffer in sorted(usages, key=lambda b: -usages[b].access_count / max(1, count_words(b))):
        arena, offset = "shared", find_offset(buffer, "shared")
        # Shared memory limits how many runs are resident, so rarely used buffers stay out of it.
        is_cold = has_loop and not usages[buffer].is_in_loop
        if is_cold or offset + count_words(buffer) > max_shared_words:
            arena, offset = "scratch", find_offset(buffer, "scratch")
        placements[buffer] = Placement(arena, offset)
        sizes[arena] = max(sizes[arena], offset + count_words(buffer))
    return MemoryPlan(placements, sizes["shared"], sizes["scratch"])


def count_words(buffer: Buffer) -> int:
    return buffer.size * (2 if buffer.c_type.endswith("64") else 1)
