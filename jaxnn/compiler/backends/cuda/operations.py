"""Lower one operation without control flow: to a view, to scalars, or to a stage."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from math import prod

import numpy as np

from jaxnn.compiler.backends.cuda.expressions import (
    Expr,
    create_call,
    create_expr,
    create_variable,
)
from jaxnn.compiler.backends.cuda.indexing import Indices, unravel_index
from jaxnn.compiler.backends.cuda.rules.common import Inputs
from jaxnn.compiler.backends.cuda.rules.maps import MAP_RULES
from jaxnn.compiler.backends.cuda.rules.reductions import REDUCTION_RULES, Reduction
from jaxnn.compiler.backends.cuda.rules.scalars import (
    SCALAR_RULES,
    apply_scalar,
    create_identity,
    get_c_type,
)
from jaxnn.compiler.backends.cuda.rules.views import IDENTITIES, VIEW_RULES
from jaxnn.compiler.backends.cuda.scheduler import Scheduler
from jaxnn.compiler.backends.cuda.statements import (
    Accumulation,
    Array,
    Buffer,
    Loader,
    Reduce,
    Space,
    Store,
)
from jaxnn.compiler.backends.cuda.tiling import Shape, select_register_tile, select_row_factors
from jaxnn.compiler.ir.nodes import Op, Var
from jaxnn.compiler.ir.op_traits import Cost, get_traits

MAX_PROCEDURAL_COST = 8  # of a large array that is recomputed wherever it is read
MAX_RECOMPUTED_COST = 24  # of a small array that is recomputed where its index is not constant
MAX_REDUNDANT_TERMS = 4  # of a sum over memory that every thread computes for itself
MAX_VIEW_DEPTH = 50  # each view adds a Python call to every load
EXACT_FLOAT_OPS = {"bitcast_convert_type", "convert_element_type", "select_n"}
CHEAP_COSTS = Cost.SIMPLE, Cost.FREE, Cost.JOIN, Cost.TAKE

type TileFunction = Callable[[list[Indices]], list[Expr]]


def lower_op(scheduler: Scheduler, op: Op, inputs: Inputs) -> list[Array]:
    if op.name in IDENTITIES:
        return list(inputs)
    if op.name in VIEW_RULES:
        if inputs[0].view_depth >= MAX_VIEW_DEPTH:
            inputs = [copy_to_memory(scheduler, inputs[0]), *inputs[1:]]
        return [_lower_view(op, inputs, output) for output in range(len(op.outputs))]
    if op.name in REDUCTION_RULES:
        return [
            _lower_reduction(scheduler, op.outputs[0], inputs, REDUCTION_RULES[op.name](op, inputs))
        ]
    return [_lower_map(scheduler, op, inputs)]


def write_array(
    scheduler: Scheduler,
    target: Buffer,
    array: Array,
    locate: Callable[[Indices], Indices] = lambda indices: indices,
) -> Array:
    """Write each element to `target` at `locate(its indices)`, and return the new contents.

    `array` must not read from `target`.
    """
    if not array.size:
        return scheduler.read_buffer(target)

    def build_stores(tile: list[Indices]) -> list[Store]:
        return [Store(target, target.compute_offset(locate(i)), array.load(i)) for i in tile]

    is_private = (
        array.cost > MAX_RECOMPUTED_COST and array.size <= scheduler.limits.max_private_size
    )
    factors = array.shape if is_private else (1,) * len(array.shape)
    stage = scheduler.join_producer(array.shape, [array], build_stores, target)
    stage = stage or scheduler.add_stage(array.shape, factors, build_stores, target)
    return scheduler.read_buffer(target, stage)


def copy_to_memory(scheduler: Scheduler, array: Array) -> Array:
    return write_array(scheduler, scheduler.create_buffer(array.shape, array.c_type), array)


def list_elements(array: Array) -> list[Expr]:
    return [array.load(indices) for indices in np.ndindex(array.shape)]


def _merge_sources(inputs: Inputs) -> frozenset[Buffer]:
    return frozenset[Buffer]().union(*(x.sources for x in inputs))


def _lower_view(op: Op, inputs: Inputs, output: int) -> Array:
    x, shape, map_indices = inputs[0], op.outputs[output].shape, VIEW_RULES[op.name]
    if op.name == "reshape" and shape == x.shape and op.params["dimensions"] is None:
        return x
    if op.name == "transpose" and list(op.params["permutation"]) == list(range(len(shape))):
        return x

    def load_element(indices: Indices) -> Expr:
        return x.load(map_indices(op, inputs, output, indices))

    view = replace(x, shape=shape, load=load_element, buffer=None, view_depth=x.view_depth + 1)
    return replace(view, sources=_merge_sources(inputs))


def _lower_map(scheduler: Scheduler, op: Op, inputs: Inputs) -> Array:
    [var], load_element = op.outputs, partial(MAP_RULES[op.name], op, inputs)
    if op.name in SCALAR_RULES and var.size and not any(x.cost for x in inputs):
        value = load_element((0,) * len(var.shape))  # every element is the same
        sources = _merge_sources(inputs)
        return Array(var.shape, value.c_type, lambda _: value, sources, cost=0, is_procedural=True)
    cost = sum(x.cost for x in inputs) + (1 if _is_recomputable(op) else MAX_RECOMPUTED_COST + 1)
    lazy = Array(var.shape, get_c_type(var), load_element, _merge_sources(inputs), cost=cost)
    if all(x.is_procedural for x in inputs) and cost <= MAX_PROCEDURAL_COST and var.size > 1:
        return replace(lazy, is_procedural=True)

    def compute_tile(tile: list[Indices]) -> list[Expr]:
        return list(map(load_element, tile))

    is_small = var.size <= scheduler.limits.max_private_size
    factors = None if is_small else (1,) * len(var.shape)
    if staged := _stage_result(scheduler, var, inputs, compute_tile, factors):
        return staged
    array = _wrap_result(scheduler, var, inputs, list_elements(lazy))
    if cost > MAX_RECOMPUTED_COST or var.size <= 1:
        return array
    return replace(array, load=_select_loader(array.load, load_element), cost=cost)


def _is_recomputable(op: Op) -> bool:
    """Float arithmetic is not: each copy could be contracted to other multiply-adds."""
    is_float = get_c_type(op.outputs[0]).startswith("f")
    may_round = is_float and op.name in SCALAR_RULES and op.name not in EXACT_FLOAT_OPS
    is_cheap = get_traits(op).cost in CHEAP_COSTS and not op.name.startswith("random_")
    return is_cheap and not may_round


def _select_loader(load_constant: Loader, load_dynamic: Loader) -> Loader:
    def load_element(indices: Indices) -> Expr:
        is_constant = all(isinstance(index, int) for index in indices)
        return load_constant(indices) if is_constant else load_dynamic(indices)

    return load_element


def _wrap_result(scheduler: Scheduler, var: Var, inputs: Inputs, elements: list[Expr]) -> Array:
    array = scheduler.wrap_elements(var.shape, get_c_type(var), elements)
    return replace(array, sources=_merge_sources(inputs))


def _stage_result(
    scheduler: Scheduler,
    var: Var,
    inputs: Inputs,
    compute_tile: TileFunction,
    factors: Shape | None,
) -> Array | None:
    """Compute it in the stage of its operands, or else with these unroll factors if given."""
    buffer = scheduler.create_buffer(var.shape, get_c_type(var))

    def build_stores(tile: list[Indices]) -> list[Store]:
        pairs = zip(tile, compute_tile(tile), strict=True)
        return [Store(buffer, buffer.compute_offset(indices), value) for indices, value in pairs]

    stage = scheduler.join_producer(var.shape, inputs, build_stores) if var.size else None
    if not stage and factors is not None:
        stage = scheduler.add_stage(var.shape, factors, build_stores)
    return scheduler.read_buffer(buffer, stage) if stage else None


def _lower_reduction(scheduler: Scheduler, var: Var, inputs: Inputs, reduction: Reduction) -> Array:
    limits, term_count = scheduler.limits, prod(reduction.reduced_shape)
    identity, results = create_identity(reduction.combiner, var), list(np.ndindex(var.shape))

    def combine_terms(indices: Indices, reduced: Sequence[Indices]) -> Expr:
        terms = [reduction.load_term(indices, position) for position in reduced]
        return reduce(partial(apply_scalar, reduction.combiner), terms) if terms else identity

    def compute_unrolled(tile: list[Indices]) -> list[Expr]:
        reduced = list(np.ndindex(reduction.reduced_shape))
        return [combine_terms(indices, reduced) for indices in tile]

    def compute_tile(tile: list[Indices]) -> list[Expr]:
        if term_count <= limits.max_tile_size and len(tile) * term_count <= limits.max_term_count:
            return compute_unrolled(tile)
        variable = create_variable(term_count)
        position = unravel_index(variable, reduction.reduced_shape)
        terms = [reduction.load_term(indices, position) for indices in tile]
        return _create_loop(Reduce(variable, reduction.combiner, identity), terms)

    if var.size > limits.max_private_size:
        is_short = term_count <= limits.max_tile_size
        factors = select_row_factors(var.shape, term_count, limits) if is_short else None
        factors = factors or select_register_tile(var.shape, limits)
        staged = _stage_result(scheduler, var, inputs, compute_tile, factors)
        assert staged is not None
        return staged
    if staged := _stage_result(scheduler, var, inputs, compute_tile, None):
        return staged
    totals = scheduler.create_buffer(var.shape, get_c_type(var), Space.PRIVATE)

    def build_accumulation(tile: list[Indices]) -> list[Accumulation]:
        terms = [combine_terms(indices, tile) for indices in results]
        return [Accumulation(totals, reduction.combiner, identity, terms)]

    shape = reduction.reduced_shape
    has_terms = var.size * term_count > 0
    stage = scheduler.join_producer(shape, inputs, build_accumulation) if has_terms else None
    if not stage and (not has_terms or _should_unroll(scheduler, var, inputs, term_count)):
        return _wrap_result(scheduler, var, inputs, compute_unrolled(results))
    stage = stage or scheduler.add_stage(shape, (1,) * len(shape), build_accumulation)
    return scheduler.read_buffer(totals, stage)


def _should_unroll(scheduler: Scheduler, var: Var, inputs: Inputs, term_count: int) -> bool:
    """Whether every thread should compute all of a small result, with no loop."""
    limits = scheduler.limits
    max_terms = limits.max_tile_size if limits.group_size == 1 else MAX_REDUNDANT_TERMS
    is_private = all(x.size <= limits.max_private_size for x in inputs)
    return (
        is_private or term_count <= max_terms
    ) and var.size * term_count <= limits.max_term_count


def _create_loop(payload: Reduce, terms: list[Expr]) -> list[Expr]:
    """The reductions of `terms`, in one loop, so that they share their loads."""
    loop = create_expr("loop", "", terms[0].c_type, terms, payload)
    loop.variables -= {payload.variable}
    return [create_call(f"{{0}}[{position}]", loop.c_type, loop) for position in range(len(terms))]
