"""Index arithmetic in a normal form, so that equal indices are recognized as equal.

An index is never negative where it is divided or used to read.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import prod
from typing import cast

from jaxnn.compiler.backends.cuda.expressions import (
    INDEX_TYPE,
    Expr,
    create_call,
    create_constant,
    create_expr,
)

type Index = int | Expr
type Indices = tuple[Index, ...]
type Terms = dict[Expr, int]


def to_expr(index: Index) -> Expr:
    return index if isinstance(index, Expr) else create_constant(index, INDEX_TYPE)


def get_bounds(index: Index) -> tuple[int, int]:
    if not isinstance(index, Expr):
        return index, index
    assert index.bounds is not None
    return index.bounds


def sum_indices(weighted: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
    """`offset` plus the sum of each index times its coefficient."""
    terms: Terms = defaultdict(int)
    for index, coefficient in weighted:
        index_terms, index_offset = _get_terms(index)
        offset += int(coefficient) * index_offset
        for atom, weight in index_terms.items():
            terms[atom] += int(coefficient) * weight
    terms = {atom: weight for atom, weight in terms.items() if weight}
    return _merge_quotient_and_remainder(terms, int(offset))


def shift_index(index: Index, offset: int, stride: int = 1) -> Index:
    return sum_indices([(index, stride)], offset)


def divide_index(index: Index, divisor: int) -> tuple[Index, Index]:
    """The quotient and the remainder."""
    if not isinstance(index, Expr):
        return divmod(index, divisor)
    terms, offset = _get_terms(index)
    multiples = [(atom, n // divisor) for atom, n in terms.items() if n % divisor == 0]
    whole = sum_indices(multiples, offset // divisor)
    rest = sum_indices([(index, 1), (whole, -divisor)])
    if get_bounds(rest)[0] < 0:
        whole, rest = 0, index
    low, high = max(0, get_bounds(rest)[0]), get_bounds(rest)[1]
    if not isinstance(rest, Expr) or (high < divisor and get_bounds(rest)[0] >= 0):
        return whole, rest
    template = f"i32(u32({{0}}) %s {divisor}u)"
    bounds = low // divisor, high // divisor
    quotient = create_expr("quotient", template % "/", INDEX_TYPE, [rest], divisor, bounds)
    remainder = create_expr(
        "remainder", template % "%", INDEX_TYPE, [rest], divisor, (0, divisor - 1)
    )
    return sum_indices([(whole, 1), (quotient, 1)]), remainder


def clamp_index(value: Index, maximum: int) -> Index:
    """An integer of any type, clamped to the range from 0 to `maximum`."""
    if isinstance(value, Expr) and value.kind == "constant":
        value = cast(int, value.payload)
    if not isinstance(value, Expr) or not maximum:
        return min(max(value, 0), maximum) if isinstance(value, int) else 0
    if value.bounds and value.bounds[0] >= 0 and value.bounds[1] <= maximum:
        return value
    template = f"clamp_index({{0}}, {maximum})"
    return create_expr("call", template, INDEX_TYPE, [value], bounds=(0, maximum))


def is_in_range(index: Index, length: int) -> Expr:
    """Whether 0 <= index < length."""
    low, high = get_bounds(index)
    if high < 0 or low >= length or (low >= 0 and high < length):
        return create_constant(0 <= low < length, "bool")
    return create_call(f"u32({{0}}) < {length}u", "bool", to_expr(index))


def ravel_indices(indices: Indices, shape: Sequence[int]) -> Index:
    return sum_indices((index, prod(shape[axis + 1 :])) for axis, index in enumerate(indices))


def unravel_index(flat: Index, shape: Sequence[int]) -> Indices:
    indices: list[Index] = []
    for axis in reversed(range(len(shape))):
        if prod(shape[:axis]) == 1:  # what remains is in range without a division
            indices.append(flat if shape[axis] > 1 else 0)
            flat = 0
        else:
            flat, index = divide_index(flat, shape[axis])
            indices.append(index)
    return tuple(reversed(indices))


def _get_terms(index: Index) -> tuple[Terms, int]:
    if not isinstance(index, Expr):
        return {}, index
    if index.kind != "affine":
        return {index: 1}, 0
    *weights, offset = cast(tuple[int, ...], index.payload)
    return dict(zip(index.args, weights, strict=True)), offset


def _merge_quotient_and_remainder(terms: Terms, offset: int) -> Index:
    """Replace d · (x / d) + x % d by x, which undoes `unravel_index`."""
    for remainder in (atom for atom in terms if atom.kind == "remainder"):
        for quotient in (atom for atom in terms if atom.kind == "quotient"):
            is_pair = (quotient.args, quotient.payload) == (remainder.args, remainder.payload)
            if is_pair and terms[quotient] == terms[remainder] * cast(int, quotient.payload):
                others = [item for item in terms.items() if item[0] not in (quotient, remainder)]
                return sum_indices([*others, (remainder.args[0], terms[remainder])], offset)
    return _create_affine(terms, offset)


def _create_affine(terms: Terms, offset: int) -> Index:
    atoms = sorted(terms, key=lambda atom: atom.serial)
    weights = [terms[atom] for atom in atoms]
    if not atoms or (weights == [1] and not offset):
        return atoms[0] if atoms else offset
    extremes = [sorted(terms[atom] * bound for bound in get_bounds(atom)) for atom in atoms]
    bounds = offset + sum(e[0] for e in extremes), offset + sum(e[1] for e in extremes)
    parts = [f"{{{i}}}" if n == 1 else f"{n} * {{{i}}}" for i, n in enumerate(weights)]
    template = " + ".join([*parts, str(offset)] if offset else parts)
    return create_expr("affine", template, INDEX_TYPE, atoms, (*weights, offset), bounds)
