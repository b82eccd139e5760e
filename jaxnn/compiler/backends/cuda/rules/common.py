"""Helpers of the rules."""

from collections.abc import Sequence

from jaxnn.compiler.backends.cuda.expressions import (
    Expr,
    combine_conditions,
    create_constant,
)
from jaxnn.compiler.backends.cuda.indexing import (
    Index,
    Indices,
    clamp_index,
    divide_index,
    is_in_range,
    shift_index,
    sum_indices,
)
from jaxnn.compiler.backends.cuda.statements import Array

type Inputs = Sequence[Array]


def get_start_indices(starts: Inputs, shape: Sequence[int], sizes: Sequence[int]) -> Indices:
    """The starts of a dynamic slice, clamped as JAX clamps them."""
    triples = zip(starts, shape, sizes, strict=True)
    return tuple(clamp_index(start.load(()), length - size) for start, length, size in triples)


def add_indices(indices: Indices, starts: Indices, sign: int = 1) -> Indices:
    return tuple(sum_indices([(i, 1), (s, sign)]) for i, s in zip(indices, starts, strict=True))


def replace_index(indices: Indices, axis: int, *replacement: Index) -> Indices:
    return *indices[:axis], *replacement, *indices[axis + 1 :]


def broadcast_indices(indices: Indices, shape: Sequence[int]) -> Indices:
    return tuple(index if length > 1 else 0 for index, length in zip(indices, shape, strict=False))


def load_if_in_bounds(x: Array, indices: Indices) -> tuple[Expr, Expr]:
    """Whether the indices are in bounds, and the element at the nearest ones that are."""
    pairs = list(zip(indices, x.shape, strict=True))
    nearest = tuple(clamp_index(index, length - 1) for index, length in pairs)
    return combine_conditions(is_in_range(*pair) for pair in pairs), x.load(nearest)


def load_padded(
    x: Array, positions: Indices, lows: Sequence[int], dilations: Sequence[int]
) -> tuple[Expr, Expr]:
    """`load_if_in_bounds`, for positions in `x` after its dilation and then its padding."""
    if not x.size:
        return create_constant(False, "bool"), create_constant(0, x.c_type)
    indices, conditions = list[Index](), list[Expr]()
    for position, length, low, dilation in zip(positions, x.shape, lows, dilations, strict=True):
        shifted, dilated_length = shift_index(position, -low), (length - 1) * dilation + 1
        index, remainder = divide_index(clamp_index(shifted, dilated_length - 1), dilation)
        indices.append(index)
        conditions += is_in_range(shifted, dilated_length), is_in_range(remainder, 1)
    return combine_conditions(conditions), x.load(tuple(indices))
