"""Dataflow analyses, and questions about operations and blocks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from math import prod
from typing import NamedTuple

import jax
import numpy as np

from jaxnn.compiler.ir.dtypes import FULL_PRECISION_FLOATS, is_threefry_key
from jaxnn.compiler.ir.nodes import LOOPS, WHILE_LOOPS, Block, Op, Var, walk_ops
from jaxnn.compiler.ir.op_traits import get_traits

HASHES = frozenset({"random_bits", "random_fold_in", "random_split"})

type Edges = Iterable[tuple[Sequence[Var], Sequence[Var]]]


class ProductSizes(NamedTuple):
    """A `dot_general` as `batch` products of an m × k and a k × n matrix."""

    batch: int
    m: int
    n: int
    k: int


def find_dependent_variables(block: Block, sources: Iterable[Var]) -> set[Var]:
    """The `sources`, and the variables that depend on them."""
    return _find_reachable(_iterate_edges(block), sources)


def find_live_variables(block: Block, results: Iterable[Var]) -> set[Var]:
    """The `results`, and the variables on which they depend."""
    return _find_reachable(((b, a) for a, b in _iterate_edges(block)), results)


def find_varying_variables(block: Block, mapped: Sequence[bool]) -> set[Var]:
    """The variables that differ between runs, if the leading inputs flagged in `mapped` do."""
    pairs = zip(block.inputs, mapped, strict=False)
    return find_dependent_variables(block, (var for var, is_mapped in pairs if is_mapped))


def collect_variables(block: Block) -> set[Var]:
    """Every variable that the block reads or defines, at any depth."""
    used = {var for op in walk_ops(block) for var in (*op.inputs, *op.outputs)}
    return used.union(block.outputs)


def collect_dtypes(block: Block) -> set[np.dtype]:
    return {var.dtype for var in collect_variables(block)}


def has_loop(block: Block) -> bool:
    return any(op.name in LOOPS for op in walk_ops(block))


def has_unbounded_loop(block: Block) -> bool:
    return any(map(is_unbounded_loop, walk_ops(block)))


def has_callback(block: Block) -> bool:
    return any(get_traits(op).is_callback for op in walk_ops(block))


def is_unbounded_loop(op: Op) -> bool:
    """Whether it is a while loop that `mark_bounded_loop` has not marked."""
    return op.name in WHILE_LOOPS and "max_iterations" not in op.params


def contains_iterative_op(op: Op) -> bool:
    return any(get_traits(inner).is_iterative for inner in (op, *op.nested_ops))


def is_real_product(op: Op) -> bool:
    """Whether it is a `dot_general` that equals multiply-and-sum in one dtype, up to rounding."""
    if op.name != "dot_general" or not isinstance(op.params["precision"], tuple | None):
        return False
    dtypes = {var.dtype for var in (*op.inputs, *op.outputs)}
    is_real = len(dtypes) == 1 and dtypes <= FULL_PRECISION_FLOATS
    return is_real and all(var.size for var in op.inputs)


def is_partitionable_threefry(op: Op) -> bool:
    """Whether it is one of `HASHES` that hashes a 32-bit counter under each threefry key."""
    if op.name not in HASHES:
        return False
    has_defaults = op.params.get("num_streams", 1) == 1 and op.params.get("order") is None
    with op.context.manager:
        is_supported = is_threefry_key(op.inputs[0]) and jax.threefry_partitionable.value
    return has_defaults and is_supported and 0 < op.outputs[0].size < 2**32


def get_product_sizes(op: Op) -> ProductSizes:
    (contracted_axes, _), (batch_axes, _) = op.params["dimension_numbers"]
    left, right = (var.shape for var in op.inputs)
    batch, k = prod(left[i] for i in batch_axes), prod(left[i] for i in contracted_axes)
    divisor = max(1, batch * k)
    return ProductSizes(batch, prod(left) // divisor, prod(right) // divisor, k)


def estimate_peak_bytes(
    block: Block, varying: Set[Var] = frozenset(), width: int = 1, min_itemsize: int = 0
) -> int:
    """The most memory that live intermediates take for `width` runs, if none is fused away."""

    def count_bytes(var: Var) -> int:
        itemsize = max(min_itemsize, getattr(var.dtype, "itemsize", 0))
        return var.size * itemsize * (width if var in varying else 1)

    last_use = {var: index for index, op in enumerate(block.ops) for var in op.free_vars}
    last_use |= dict.fromkeys(block.outputs, len(block.ops))
    for op in reversed(block.ops):  # a view keeps its operand alive
        if get_traits(op).is_view:
            indices = [last_use.get(var, 0) for var in (op.inputs[0], *op.outputs)]
            last_use[op.inputs[0]] = max(indices)
    released_after: dict[int, int] = defaultdict(int)
    live_bytes = peak_bytes = 0
    for index, op in enumerate(block.ops):
        for var in () if get_traits(op).is_view else op.outputs:
            live_bytes += count_bytes(var)
            released_after[last_use.get(var, index)] += count_bytes(var)
        nested = (estimate_peak_bytes(inner, varying, width, min_itemsize) for inner in op.blocks)
        peak_bytes = max(peak_bytes, live_bytes + max(nested, default=0))
        live_bytes -= released_after[index]
    return peak_bytes


def _iterate_edges(block: Block) -> Iterator[tuple[Sequence[Var], Sequence[Var]]]:
    """Pairs of (sources, targets) in which each target depends on each source."""
    for op in block.ops:
        for inner in op.blocks:
            yield from _iterate_edges(inner)
        if op.name in LOOPS:
            yield from _iterate_loop_edges(op)
            continue
        yield op.inputs, op.outputs
        for inner in op.blocks:
            yield from _pair_variables(inner.outputs, op.outputs)


def _iterate_loop_edges(loop: Op) -> Edges:
    body, carry_count = loop.blocks[0], loop.carry_count
    yield from _pair_variables(loop.inputs, body.inputs)
    yield from _pair_variables(body.outputs[:carry_count], body.inputs)
    yield from _pair_variables(body.inputs[:carry_count] + body.outputs[carry_count:], loop.outputs)
    if loop.name in WHILE_LOOPS:
        yield loop.blocks[1].outputs, loop.outputs


def _pair_variables(sources: Sequence[Var], targets: Sequence[Var]) -> Edges:
    return (([source], [target]) for source, target in zip(sources, targets, strict=False))


def _find_reachable(edges: Edges, start: Iterable[Var]) -> set[Var]:
    successors: dict[Var, list[Var]] = defaultdict(list)
    for sources, targets in edges:
        for source in sources:
            successors[source].extend(targets)
    reached, frontier = set(), list(start)
    while frontier:
        if (var := frontier.pop()) not in reached:
            reached.add(var)
            frontier.extend(successors.get(var, ()))
    return reached
