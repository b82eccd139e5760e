"""The structure of a kernel: buffers, the stages that write them, and control flow."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from math import prod
from typing import NamedTuple, cast

from jaxnn.compiler.backends.cuda.expressions import Expr, create_expr
from jaxnn.compiler.backends.cuda.indexing import Indices, ravel_indices, to_expr


class Space(Enum):
    PRIVATE = auto()  # a C++ array in every thread, which stays in registers if it can
    MEMORY = auto()  # one copy for a run, in shared or in global memory
    INPUT = auto()
    OUTPUT = auto()


@dataclass(eq=False)
class Buffer:
    """Storage for one run's array. `body` is the scope in which it exists."""

    shape: tuple[int, ...]
    c_type: str
    space: Space
    body: Body | None = field(repr=False)
    row_padding: int = 0

    @property
    def size(self) -> int:
        return prod(self._padded_shape)

    @property
    def _padded_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-1], self.shape[-1] + self.row_padding) if self.shape else ()

    def compute_offset(self, indices: Indices) -> Expr:
        return to_expr(ravel_indices(indices, self._padded_shape))


@dataclass(eq=False)
class Version:
    """A buffer's contents between two writes. `writer` is None if control flow wrote them."""

    buffer: Buffer
    writer: Stage | None = None

    def load_element(self, indices: Indices) -> Expr:
        offset = self.buffer.compute_offset(indices)
        return create_expr("load", "", self.buffer.c_type, [offset], self)


def get_version(load: Expr) -> Version:
    return cast(Version, load.payload)


class Store(NamedTuple):
    """A write of `value`, combined with the old element by the primitive `combiner` if given."""

    buffer: Buffer
    offset: Expr
    value: Expr
    combiner: str = ""
    condition: Expr | None = None

    @property
    def roots(self) -> list[Expr]:
        return [self.offset, self.value, *([self.condition] if self.condition else [])]


class Accumulation(NamedTuple):
    """Element i of a private buffer is the reduction of `terms[i]` over a stage's iterations."""

    buffer: Buffer
    combiner: str
    identity: Expr
    terms: list[Expr]

    @property
    def roots(self) -> list[Expr]:
        return self.terms


class Reduce(NamedTuple):
    """The payload of a "loop" expression, which reduces each of its args over `variable`."""

    variable: Expr
    combiner: str
    identity: Expr


@dataclass(eq=False)
class Stage:
    """A loop whose iterations are spread over a run's threads, and then a barrier.

    Without a `variable` it is no loop: every thread executes it, and it writes private buffers.

    Attributes:
        factors: by how much the first of its arrays is unrolled along each axis.
        members: what an iteration writes.
        serial_variable: that of an inner loop around the members, which one thread runs in order.
        nodes: every expression that the members need.
        reads: the offsets that they load from each buffer.
    """

    variable: Expr | None = None
    factors: tuple[int, ...] = ()
    members: list[Store | Accumulation] = field(default_factory=list)
    serial_variable: Expr | None = None
    nodes: set[Expr] = field(default_factory=set, repr=False)
    reads: dict[Buffer, set[Expr]] = field(default_factory=dict, repr=False)

    @property
    def extent(self) -> int:
        return get_extent(self.variable) if self.variable else 0


def get_extent(variable: Expr) -> int:
    assert variable.bounds is not None
    return variable.bounds[1] + 1


@dataclass(eq=False)
class Body:
    """A C++ scope, `depth` levels of control flow inside the kernel's."""

    depth: int
    statements: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class Loop:
    """A counted loop, or without a `variable` one that ends at a `Break`."""

    variable: Expr | None
    body: Body


@dataclass(eq=False)
class Branch:
    index: Expr
    bodies: list[Body]


@dataclass(eq=False)
class Break:
    """Leaves the enclosing loop unless `condition` holds."""

    condition: Expr


type Statement = Stage | Loop | Branch | Break


def get_bodies(statement: Statement) -> list[Body]:
    if isinstance(statement, Loop):
        return [statement.body]
    return statement.bodies if isinstance(statement, Branch) else []


def walk_statements(body: Body) -> Iterator[Statement]:
    for statement in body.statements:
        yield statement
        for inner in get_bodies(statement):
            yield from walk_statements(inner)


type Loader = Callable[[Indices], Expr]
INFINITE_COST = 2**20


@dataclass(eq=False)
class Array:
    """An array of the IR, as a function from indices to expressions.

    Attributes:
        sources: the buffers from which `load` may read.
        buffer: the buffer that holds exactly this array, if one does.
        stage: the stage that computes its elements, if any does.
        cost: the number of operations that `load` takes at indices that are not constant. It is 0
            only if all elements are one scalar.
        is_procedural: whether it is computed from its indices and scalars alone.
        view_depth: the number of views through which `load` reads.
    """

    shape: tuple[int, ...]
    c_type: str
    load: Loader = field(repr=False)
    sources: frozenset[Buffer] = frozenset()
    buffer: Buffer | None = None
    stage: Stage | None = None
    cost: int = 1
    is_procedural: bool = False
    view_depth: int = 0

    @property
    def size(self) -> int:
        return prod(self.shape)
