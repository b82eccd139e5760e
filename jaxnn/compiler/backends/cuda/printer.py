"""A kernel's statements as CUDA C++."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from math import ceil
from typing import cast

from jaxnn.compiler.backends.cuda.expressions import Expr
from jaxnn.compiler.backends.cuda.lowering import Kernel
from jaxnn.compiler.backends.cuda.memory import MemoryPlan, count_accesses
from jaxnn.compiler.backends.cuda.rules.scalars import format_operation
from jaxnn.compiler.backends.cuda.statements import (
    Accumulation,
    Body,
    Branch,
    Break,
    Buffer,
    Loop,
    Reduce,
    Space,
    Stage,
    Store,
    get_extent,
    get_version,
)
from jaxnn.compiler.backends.cuda.tiling import Limits

MAX_FLOAT32_TERMS = 512  # a thread adds more terms than this in float64, which keeps the accuracy
MAX_UNROLL_FACTOR = 8


@dataclass
class _Scope:
    """`variable` is set for the loop of a stage or a reduction, from which code is hoisted."""

    variable: Expr | None = None
    lines: list[str] = field(default_factory=list)
    names: dict[Expr, str] = field(default_factory=dict)
    declarations: list[str] = field(default_factory=list)


def print_kernel(kernel: Kernel, mapped: Sequence[bool], memory: MemoryPlan, limits: Limits) -> str:
    """The kernel `run_trial`, which needs prelude.cuh."""
    printer, parameters, offsets = _Printer(memory, limits), "", []
    flags = [*mapped, *(True for _ in kernel.outputs)]
    for index, buffer in enumerate(kernel.inputs + kernel.outputs):
        name = printer.buffer_names[buffer] = f"array{index}"
        qualifier = "const " if buffer.space == Space.INPUT else ""
        parameters += f", {qualifier}{buffer.c_type}* __restrict__ {name}"
        offsets += [f"  {name} += u64(run) * {buffer.size};"] if flags[index] else []
    lines = [
        f"KERNEL void run_trial(const i32* run_count, u32* all_scratch{parameters}) {{",
        "  BEGIN_RUN(*run_count, all_scratch);",
        *offsets,
        *printer.print_body(kernel.body),
        "}",
    ]
    return "\n".join(lines) + "\n"


class _Printer:
    def __init__(self, memory: MemoryPlan, limits: Limits) -> None:
        self.memory, self.limits, self.group_size = memory, limits, limits.group_size
        self.buffer_names: dict[Buffer, str] = {}
        self.scopes: list[_Scope] = []
        self.body_scopes: dict[Body, _Scope] = {}
        self.serials = count()

    def print_body(self, body: Body) -> list[str]:
        self.scopes.append(scope := _Scope())
        self.body_scopes[body] = scope
        for statement in body.statements:
            if isinstance(statement, Stage):
                self._print_stage(statement)
            elif isinstance(statement, Break):
                self._add_line(f"if (!{self._print_expr(statement.condition)}) break;")
            elif isinstance(statement, Loop):
                self._print_loop(statement)
            else:
                self._print_branch(statement)
        self.scopes.pop()
        return _indent_lines(scope.declarations + scope.lines)

    def _add_line(self, *lines: str) -> None:
        self.scopes[-1].lines += lines

    def _print_loop(self, loop: Loop) -> None:
        lines = self.print_body(loop.body)
        if loop.variable:
            self._add_line(*self._format_loop(loop.variable, lines))
        else:
            self._add_line("#pragma unroll 1", "while (true) {", *lines, "}")

    def _print_branch(self, branch: Branch) -> None:
        index = self._print_expr(branch.index)
        for number, body in enumerate(branch.bodies):
            test = "" if body is branch.bodies[-1] else f"if ({index} == {number}) "
            self._add_line(f"{'else ' if number else ''}{test}{{", *self.print_body(body), "}")

    def _format_loop(self, variable: Expr, lines: list[str], group_size: int = 1) -> list[str]:
        name, extent = variable.template, get_extent(variable)
        start = "thread" if group_size > 1 else "0"
        if group_size > 1 and extent <= group_size:
            return [f"if (const i32 {name} = thread; {name} < {extent}) {{", *lines, "}"]
        has_loop = any("#pragma unroll" in line for line in lines)
        factor = (
            1
            if has_loop
            else min(MAX_UNROLL_FACTOR, self.limits.max_unrolled_lines // max(1, len(lines)))
        )
        header = f"for (i32 {name} = {start}; {name} < {extent}; {name} += {group_size}) {{"
        return [f"#pragma unroll {max(1, factor)}", header, *lines, "}"]

    @contextmanager
    def _open_loop(self, variable: Expr, group_size: int = 1) -> Iterator[None]:
        """The loop is added when it is complete, so code that is hoisted from it precedes it."""
        self.scopes.append(scope := _Scope(variable))
        yield
        self.scopes.pop()
        self._add_line(*self._format_loop(variable, _indent_lines(scope.lines), group_size))

    def _print_stage(self, stage: Stage) -> None:
        accesses = count_accesses(stage)
        stores = [member for member in stage.members if isinstance(member, Store)]
        if not (stage.variable and stage.members):
            self._print_stores(stores, stage)
        elif stage.serial_variable:
            with (
                self._open_loop(stage.variable, self.group_size),
                self._open_loop(stage.serial_variable),
            ):
                self._print_stores(stores, stage)
        else:
            self._print_parallel_loop(stage, stage.variable, stores)
        if self.group_size > 1 and any(buffer.space == Space.MEMORY for buffer in accesses):
            self._add_line("SYNC_GROUP();")

    def _print_parallel_loop(self, stage: Stage, variable: Expr, stores: list[Store]) -> None:
        accumulations = [member for member in stage.members if isinstance(member, Accumulation)]
        trip_count = ceil(stage.extent / self.group_size)
        totals = [
            self._declare_totals(a.combiner, a.identity, a.terms, trip_count) for a in accumulations
        ]
        with self._open_loop(variable, self.group_size):
            for accumulation, (name, c_type) in zip(accumulations, totals, strict=True):
                self._accumulate_terms(name, c_type, accumulation.combiner, accumulation.terms)
            self._print_stores(stores, stage)
        for (buffer, combiner, _, terms), (name, c_type) in zip(accumulations, totals, strict=True):
            combine = format_operation(combiner, c_type).format("a", "b")
            for index in range(len(terms)):
                total = f"{name}[{index}]"
                if self.group_size > 1:
                    total = f"REDUCE_GROUP({c_type}, {total}, ({combine}))"
                self._add_line(f"{self._get_buffer_name(buffer)}[{index}] = {total};")

    def _declare_totals(
        self, combiner: str, identity: Expr, terms: Sequence[Expr], trip_count: int
    ) -> tuple[str, str]:
        is_long_sum = combiner == "add" and trip_count > MAX_FLOAT32_TERMS
        c_type = "f64" if is_long_sum and identity.c_type == "f32" else identity.c_type
        name, values = f"totals{next(self.serials)}", ", ".join([identity.template] * len(terms))
        self._add_line(f"{c_type} {name}[] = {{{values}}};")
        return name, c_type

    def _accumulate_terms(
        self, name: str, c_type: str, combiner: str, terms: Sequence[Expr]
    ) -> None:
        for index, term in enumerate(terms):
            total = format_operation(combiner, c_type).format(
                f"{name}[{index}]", self._print_expr(term)
            )
            self._add_line(f"{name}[{index}] = {total};")

    def _print_stores(self, stores: list[Store], stage: Stage) -> None:
        """A store to a buffer that the stage reads waits until every value has been computed."""
        deferred: list[str] = []
        for store in stores:
            offset, value = self._print_expr(store.offset), self._print_expr(store.value)
            if store.combiner:
                old = self._format_load(store.buffer, offset)
                value = format_operation(store.combiner, store.buffer.c_type).format(old, value)
            guard = f"if ({self._print_expr(store.condition)}) " if store.condition else ""
            line = guard + self._format_store(store.buffer, offset, value)
            (deferred if store.buffer in stage.reads else self.scopes[-1].lines).append(line)
        self._add_line(*deferred)

    def _get_buffer_name(self, buffer: Buffer) -> str:
        if buffer not in self.buffer_names:
            assert buffer.body is not None
            name = self.buffer_names[buffer] = f"private{next(self.serials)}"
            declaration = f"{buffer.c_type} {name}[{max(1, buffer.size)}];"
            self.body_scopes[buffer.body].declarations.append(declaration)
        return self.buffer_names[buffer]

    def _format_load(self, buffer: Buffer, offset: str) -> str:
        if buffer.space != Space.MEMORY:
            return f"{self._get_buffer_name(buffer)}[{offset}]"
        arena, start = self.memory.placements[buffer]
        return f"load<{buffer.c_type}>({arena}, {start}, {offset})"

    def _format_store(self, buffer: Buffer, offset: str, value: str) -> str:
        if buffer.space != Space.MEMORY:
            return f"{self._get_buffer_name(buffer)}[{offset}] = {value};"
        arena, start = self.memory.placements[buffer]
        return f"store<{buffer.c_type}>({arena}, {start}, {offset}, {value});"

    def _print_expr(self, root: Expr) -> str:
        """Declare what it needs and is not yet declared, operands first, and return its name."""
        level = len(self.scopes) - 1
        stack = [(root, self._select_level(root, level), False)]
        while stack:
            expr, expr_level, has_operands = stack.pop()
            if self._find_name(expr, expr_level):
                continue
            if expr.kind == "loop":
                self._print_reduction(expr, expr_level)
            elif has_operands:
                self._declare_expr(expr, expr_level)
            else:
                stack.append((expr, expr_level, True))
                stack += [
                    (a, self._select_level(a, expr_level), False) for a in reversed(expr.args)
                ]
        return self._find_name(root, level)

    def _select_level(self, expr: Expr, level: int) -> int:
        """The outermost scope for it. A load stays with its reader, to save registers."""
        while expr.kind != "load" and (variable := self.scopes[level].variable):
            if variable in expr.variables:
                break
            level -= 1
        return level

    def _find_name(self, expr: Expr, level: int) -> str:
        if expr.kind in ("constant", "variable"):
            return expr.template
        return next((s.names[expr] for s in self.scopes[level::-1] if expr in s.names), "")

    def _declare_expr(self, expr: Expr, level: int) -> None:
        operands = [self._find_name(arg, level) for arg in expr.args]
        if expr.kind == "load":
            text = self._format_load(get_version(expr).buffer, operands[0])
        else:
            text = expr.template.format(*operands)
        name = self.scopes[level].names[expr] = f"v{next(self.serials)}"
        self.scopes[level].lines.append(f"const {expr.c_type} {name} = {text};")

    def _print_reduction(self, expr: Expr, level: int) -> None:
        variable, combiner, identity = cast(Reduce, expr.payload)
        self.scopes, inner_scopes = self.scopes[: level + 1], self.scopes[level + 1 :]
        name, c_type = self._declare_totals(combiner, identity, expr.args, get_extent(variable))
        with self._open_loop(variable):
            self._accumulate_terms(name, c_type, combiner, expr.args)
        self.scopes[level].names[expr] = name
        self.scopes += inner_scopes


def _indent_lines(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
