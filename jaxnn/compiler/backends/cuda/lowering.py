"""Lower a block of the IR to a kernel's statements: control flow, and updates in place."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxnn.compiler.backends.cuda.expressions import Expr, create_constant, create_variable
from jaxnn.compiler.backends.cuda.indexing import (
    Index,
    Indices,
    clamp_index,
    is_in_range,
    shift_index,
    unravel_index,
)
from jaxnn.compiler.backends.cuda.operations import (
    copy_to_memory,
    list_elements,
    lower_op,
    write_array,
)
from jaxnn.compiler.backends.cuda.rules.common import add_indices, get_start_indices
from jaxnn.compiler.backends.cuda.rules.maps import get_put_combiner
from jaxnn.compiler.backends.cuda.rules.scalars import get_c_type
from jaxnn.compiler.backends.cuda.scheduler import Scheduler
from jaxnn.compiler.backends.cuda.statements import (
    Array,
    Body,
    Branch,
    Break,
    Buffer,
    Loop,
    Space,
    Stage,
    Store,
)
from jaxnn.compiler.backends.cuda.tiling import Limits
from jaxnn.compiler.ir.nodes import Block, Op, Var


class Kernel(NamedTuple):
    body: Body
    inputs: list[Buffer]
    outputs: list[Buffer]


def lower_block(block: Block, limits: Limits) -> Kernel:
    """Call it inside `open_graph`."""
    lowering = _BodyLowering(Body(0), limits, {})
    inputs = [Buffer(var.shape, get_c_type(var), Space.INPUT, None) for var in block.inputs]
    outputs = [Buffer(var.shape, get_c_type(var), Space.OUTPUT, None) for var in block.outputs]
    results = lowering.lower_ops(block, list(map(lowering.read_input, inputs)))
    for buffer, array in zip(outputs, results, strict=True):
        write_array(lowering.scheduler, buffer, array)
    lowering.scheduler.end_segment()
    return Kernel(lowering.scheduler.body, inputs, outputs)


class _BodyLowering:
    """Lowers blocks into one `Body`.

    Attributes:
        arrays: the value of each variable in scope.
        donated: the buffers of enclosing bodies that this one may overwrite.
        live: the variables that the present operation or a later one reads.
        live_after: those that a later one reads.
    """

    def __init__(self, body: Body, limits: Limits, arrays: Mapping[Var, Array]) -> None:
        self.scheduler, self.limits, self.arrays = Scheduler(body, limits), limits, dict(arrays)
        self.donated: Set[Buffer] = frozenset()
        self.live: list[Var] = []
        self.live_after: list[Var] = []

    def read_input(self, buffer: Buffer) -> Array:
        array = self.scheduler.read_buffer(buffer)
        if array.size != 1:
            return array
        return self.scheduler.wrap_elements(array.shape, array.c_type, list_elements(array))

    def read_var(self, var: Var) -> Array:
        if var.value is None:
            return self.arrays[var]
        elements = [create_constant(value, get_c_type(var)) for value in np.ravel(var.value)]
        return self.scheduler.wrap_elements(var.shape, get_c_type(var), elements)

    def lower_ops(self, block: Block, inputs: Sequence[Array]) -> list[Array]:
        self.arrays.update(zip(block.inputs, inputs, strict=True))
        last_use = {var: index for index, op in enumerate(block.ops) for var in op.free_vars}
        last_use |= {var: len(block.ops) for var in block.outputs if var.value is None}
        for index, op in enumerate(block.ops):
            if op.blocks or self._should_update_in_place(op):
                self.live = [
                    v for v, last in last_use.items() if last >= index and v in self.arrays
                ]
                self.live_after = [var for var in self.live if last_use[var] > index]
                self._pin_live_arrays()
                outputs = getattr(self, f"_lower_{op.name}")(op)
            else:
                outputs = lower_op(self.scheduler, op, list(map(self.read_var, op.inputs)))
            self.arrays.update(zip(op.outputs, outputs, strict=True))
        return list(map(self.read_var, block.outputs))

    def assign_buffers(self, targets: Sequence[Buffer], values: Sequence[Array]) -> None:
        """Write all values at once, though they may read the targets."""
        pairs = [
            (t, value) for t, value in zip(targets, values, strict=True) if value.buffer is not t
        ]
        overwritten = {target for target, _ in pairs}
        private = [pair for pair in pairs if pair[0].space == Space.PRIVATE]
        in_memory = [pair for pair in pairs if pair[0].space != Space.PRIVATE]
        private_values = [value for _, value in private]
        private_values = self._pin_arrays(private_values) if in_memory else private_values
        copies = [
            value
            if overwritten.isdisjoint(value.sources)
            else copy_to_memory(self.scheduler, value)
            for _, value in in_memory
        ]
        for (target, _), value in zip(in_memory, copies, strict=True):
            write_array(self.scheduler, target, value)
        assignments = zip((t for t, _ in private), map(list_elements, private_values), strict=True)
        self.scheduler.add_private_stores(assignments, is_last=True)

    def _pin_live_arrays(self) -> None:
        """Evaluate small arrays now, so that no loop repeats them and no write can change them."""
        small = [var for var in self.live if self._should_pin(self.arrays[var])]
        self.arrays.update(
            zip(small, self._pin_arrays([self.arrays[v] for v in small]), strict=True)
        )

    def _should_pin(self, array: Array) -> bool:
        is_stored = array.buffer and array.buffer.space in (Space.PRIVATE, Space.INPUT)
        if is_stored or array.size > self.limits.max_private_size:
            return False
        return any(element.kind != "constant" for element in list_elements(array))

    def _pin_arrays(self, arrays: Sequence[Array]) -> list[Array]:
        buffers = [self.scheduler.create_buffer(a.shape, a.c_type, Space.PRIVATE) for a in arrays]
        assignments = zip(buffers, map(list_elements, arrays), strict=True)
        stage = self.scheduler.add_private_stores(assignments)
        return [self.scheduler.read_buffer(buffer, stage) for buffer in buffers]

    def _create_result_buffer(self, var: Var) -> Buffer:
        space = Space.PRIVATE if var.size <= self.limits.max_private_size else Space.MEMORY
        return self.scheduler.create_buffer(var.shape, get_c_type(var), space)

    def _find_reusable_buffer(self, var: Var, readers: Iterable[Var]) -> Buffer | None:
        """The buffer of `var`, if this body may overwrite it and none of `readers` needs it."""
        buffer = self.read_var(var).buffer
        if not buffer or buffer.space != Space.MEMORY:
            return None
        is_owned = buffer.body is self.scheduler.body or buffer in self.donated
        is_needed = any(buffer in self.read_var(reader).sources for reader in readers)
        return buffer if is_owned and not is_needed else None

    def _open_body(self, donated: Iterable[Buffer] = ()) -> _BodyLowering:
        inner = _BodyLowering(Body(self.scheduler.body.depth + 1), self.limits, self.arrays)
        inner.donated = frozenset(donated)
        return inner

    def _read_buffers(self, buffers: Iterable[Buffer]) -> list[Array]:
        return list(map(self.scheduler.read_buffer, buffers))

    def _initialize_carries(self, op: Op) -> list[Buffer]:
        """A buffer for each carry of a loop: that of its initial value, where that is free."""
        captured = replace(op, inputs=[]).free_vars
        buffers = []
        for index, var in enumerate(op.inputs[: op.carry_count]):
            readers = [*self.live_after, *captured, *op.inputs[:index], *op.inputs[index + 1 :]]
            buffers.append(
                self._find_reusable_buffer(var, readers) or self._create_result_buffer(var)
            )
        self.assign_buffers(buffers, list(map(self.read_var, op.inputs[: op.carry_count])))
        return buffers

    def _lower_scan(self, op: Op) -> list[Array]:
        [block], count, length = op.blocks, op.carry_count, op.params["length"]
        carries = self._initialize_carries(op)
        stacked = [self.scheduler.create_buffer(v.shape, get_c_type(v)) for v in op.outputs[count:]]
        inner, variable = self._open_body(carries), create_variable(length)
        if length:
            step = shift_index(variable, length - 1, -1) if op.params["reverse"] else variable
            rows = [_select_row(self.read_var(var), step) for var in op.inputs[count:]]
            outputs = inner.lower_ops(block, inner._read_buffers(carries) + rows)
            for buffer, array in zip(stacked, outputs[count:], strict=True):
                write_array(inner.scheduler, buffer, array, lambda indices: (step, *indices))
            inner.assign_buffers(carries, outputs[:count])
            inner.scheduler.end_segment()
        self.scheduler.end_segment(Loop(variable, inner.scheduler.body))
        return self._read_buffers(carries + stacked)

    def _lower_while(self, op: Op) -> list[Array]:
        (block, condition), carries = op.blocks, self._initialize_carries(op)
        inner = self._open_body()
        [predicate] = inner._pin_arrays(inner.lower_ops(condition, inner._read_buffers(carries)))
        inner.scheduler.end_segment(Break(predicate.load(())))
        inner.donated = frozenset(carries)
        inner.assign_buffers(carries, inner.lower_ops(block, inner._read_buffers(carries)))
        inner.scheduler.end_segment()
        self.scheduler.end_segment(Loop(None, inner.scheduler.body))
        return self._read_buffers(carries)

    def _lower_cond(self, op: Op) -> list[Array]:
        results: list[Buffer] = []
        for position, var in enumerate(op.outputs):
            # A branch that returns an operand unchanged then costs nothing.
            returned = (block.outputs[position] for block in op.blocks)
            operands = (operand for operand in returned if operand in op.free_vars)
            reusable = (self._find_reusable_buffer(each, self.live_after) for each in operands)
            buffer = next((b for b in reusable if b and b not in results), None)
            results.append(buffer or self._create_result_buffer(var))
        bodies = []
        for block in op.blocks:
            inner = self._open_body(results)
            inner.assign_buffers(results, inner.lower_ops(block, []))
            inner.scheduler.end_segment()
            bodies.append(inner.scheduler.body)
        self.scheduler.end_segment(Branch(self.read_var(op.inputs[0]).load(()), bodies))
        return self._read_buffers(results)

    def _should_update_in_place(self, op: Op) -> bool:
        """Otherwise every element of the result selects between the old value and the updates."""
        if op.name not in ("dynamic_update_slice", "put"):
            return False
        size, update_count = op.outputs[0].size, op.inputs[1].size if op.name == "put" else 1
        return (
            size > self.limits.max_private_size
            or size * update_count > self.limits.max_term_count // 4
        )

    def _get_writable_array(self, op: Op) -> tuple[Buffer, Array]:
        """The first operand, in a buffer that the operation may overwrite."""
        array = self.read_var(op.inputs[0])
        if not self._find_reusable_buffer(op.inputs[0], [*self.live_after, *op.inputs[1:]]):
            array = copy_to_memory(self.scheduler, array)
        assert array.buffer is not None
        return array.buffer, array

    def _lower_dynamic_update_slice(self, op: Op) -> list[Array]:
        buffer, array = self._get_writable_array(op)
        update, *starts = map(self.read_var, op.inputs[1:])
        if not update.size:
            return [array]
        origin = get_start_indices(starts, buffer.shape, update.shape)
        return [write_array(self.scheduler, buffer, update, partial(add_indices, starts=origin))]

    def _lower_put(self, op: Op) -> list[Array]:
        """A thread takes a column through all the updates, so repeated rows keep their order."""
        buffer, _ = self._get_writable_array(op)
        rows, updates = map(self.read_var, op.inputs[1:])
        column = create_variable(updates.size // rows.size)
        position, row_count = create_variable(rows.size), buffer.shape[0]
        indices = unravel_index(column, buffer.shape[1:])
        row = clamp_index(rows.load((position,)), row_count)
        offset = buffer.compute_offset((clamp_index(row, row_count - 1), *indices))
        value = updates.load((position, *indices))
        store = Store(buffer, offset, value, get_put_combiner(op), is_in_range(row, row_count))
        stage = Stage(column, serial_variable=position)
        self.scheduler.insert_stage(stage, [store], len(self.scheduler.stages))
        return [self.scheduler.read_buffer(buffer, stage)]


def _select_row(array: Array, index: Index) -> Array:
    def load_element(indices: Indices) -> Expr:
        return array.load((index, *indices))

    return replace(array, shape=array.shape[1:], load=load_element, buffer=None, stage=None)
