"""The registry of what the compiler knows about each primitive.

One call of `register_op` describes a primitive whole. Those with a decomposition are registered in
`passes/decompositions`, and the others in `ir/primitives.py`. A primitive that is not registered
is left to JAX: it runs through `jax.vmap`, outside any kernel.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import jax

from jaxnn.compiler.ir.lanes import LaneValue
from jaxnn.compiler.ir.nodes import Op

FOREIGN_PREFIX = "foreign "  # before the name of a user's primitive, which may equal one of JAX's

type LaneRule = Callable[[Op, Sequence[LaneValue], int], Sequence[jax.Array] | None]
type Replacement = Callable[..., jax.Array | Sequence[jax.Array]]
type Rewrite = Callable[[Op], Replacement | None]


class Cost(Enum):
    """Selects the formula by which a backend's cost model estimates an operation."""

    OPAQUE = auto()  # no specific estimate
    FREE = auto()  # a change of type or shape
    SIMPLE = auto()
    TRANSCENDENTAL = auto()
    LOG1P = auto()
    ERFC = auto()
    TRIGONOMETRIC = auto()
    ERF_INV = auto()
    LIBM = auto()  # a scalar call for each element
    GAMMA_SAMPLE = auto()
    JOIN = auto()
    TRANSPOSE = auto()
    REDUCTION = auto()
    SEQUENTIAL = auto()
    SORT = auto()
    WINDOW = auto()
    PRODUCT = auto()
    CONVOLUTION = auto()
    FACTORIZATION = auto()
    SPECTRAL = auto()
    GATHER = auto()
    SCATTER = auto()
    DYNAMIC_SLICE = auto()
    DYNAMIC_UPDATE = auto()
    TAKE = auto()
    PUT = auto()
    HASH = auto()


@dataclass(frozen=True)
class Decomposition:
    """How to express an operation in simpler ones.

    Attributes:
        rewrite: takes the `Op`, and returns a JAX function of one run's operands that equals it,
            or None if a precondition fails.
        guard: for a precondition on values. It takes the `Op`, and returns None or a function of
            the operands that is int32 1 where the original operation must run instead.
        first_varying_input: if not None, the rewrite applies only in lanes, and only if an input
            from this index on differs between the runs.
        is_mandatory: apply it for any dtype, and without consulting the cost model.
        is_efficient: whether it can be faster than XLA's own form. A backend that has no such form
            does not ask.
    """

    rewrite: Rewrite
    guard: Rewrite | None = None
    first_varying_input: int | None = None
    is_mandatory: bool = False
    is_efficient: Callable[[Op], bool] = lambda op: True


@dataclass(frozen=True)
class OpTraits:
    """All that the compiler knows about a primitive. Each default is the safe one.

    Attributes:
        cost: its formula in the cost model.
        decomposition: an equivalent in simpler operations.
        lane_rule: applies it with the runs on the last axis. If there is none, or it returns
            None, `jax.vmap` applies it.
        batches_on_any_axis: JAX's batching rule accepts a batch axis other than 0.
        is_fusible: it can be part of a kernel.
        is_elementwise: each result element reads the same index of each operand.
        is_view: it only reindexes its operand, and costs nothing once fused.
        is_join: it copies several arrays into one.
        is_expensive_to_repeat: its result is worth storing, where fusion would recompute it.
        is_iterative: its lowering loops until convergence, so invalid operands may hang it.
        is_lapack_call: on the CPU it calls LAPACK.
        is_callback: it calls Python.
    """

    cost: Cost = Cost.OPAQUE
    decomposition: Decomposition | None = None
    lane_rule: LaneRule | None = None
    batches_on_any_axis: bool = False
    is_fusible: bool = False
    is_elementwise: bool = False
    is_view: bool = False
    is_join: bool = False
    is_expensive_to_repeat: bool = False
    is_iterative: bool = False
    is_lapack_call: bool = False
    is_callback: bool = False


_registry: dict[str, OpTraits] = {}


def register_op(names: str, traits: OpTraits) -> None:
    """Describe the primitives whose `names` are separated by whitespace."""
    for name in names.split():
        if name in _registry:
            raise ValueError(f"The primitive {name!r} is already registered; edit that call.")
        _registry[name] = traits


def get_traits(op: Op) -> OpTraits:
    return _registry.get(op.name) or _DEFAULT_TRAITS[_classify_name(op.name)]


def _classify_name(name: str) -> tuple[bool, bool]:
    return name.startswith(FOREIGN_PREFIX), name.endswith("callback")


_DEFAULT_TRAITS = {
    (is_foreign, is_callback): OpTraits(is_iterative=is_foreign, is_callback=is_callback)
    for is_foreign in (False, True)
    for is_callback in (False, True)
}
