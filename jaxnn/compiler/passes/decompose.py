"""Apply the registered decompositions: each one where it is valid, bounded and profitable."""

from collections.abc import Callable
from dataclasses import replace

from jaxnn.compiler.ir.analysis import collect_variables, find_dependent_variables
from jaxnn.compiler.ir.dtypes import has_numeric_dtype
from jaxnn.compiler.ir.nodes import Block, Op, Var, get_array_types
from jaxnn.compiler.ir.op_traits import Decomposition, Replacement, Rewrite, get_traits
from jaxnn.compiler.jaxpr_import import trace_block
from jaxnn.compiler.passes.pipeline import PassContext

# An intermediate array may be this many times the size of the operands and results together,
MAX_GROWTH = 2
# or else have this many elements in all lanes together.
MAX_TILE_ELEMENTS = 2**23
MAX_NESTING = 8  # of a primitive inside its own decomposition


def decompose_ops(
    block: Block, context: PassContext, is_profitable: Callable[[Op, Block], bool]
) -> Block:
    """`is_profitable(op, replacement)` is the backend's judgement for an op outside the lanes."""
    varying = context.find_tile_variables(block)
    return _Decomposer(context, varying, is_profitable).rewrite_block(block)


def expand_ops(block: Block, context: PassContext, find_replacement: Rewrite) -> Block:
    """Replace every operation for which `find_replacement` gives a function, whatever it costs."""
    return _Expander(context, set(), find_replacement).rewrite_block(block)


class _Expander:
    """`varying` is updated with the new variables that differ between the runs of a tile."""

    def __init__(self, context: PassContext, varying: set[Var], find_replacement: Rewrite) -> None:
        self.context, self.varying, self.find_replacement = context, varying, find_replacement
        self.substitutions: dict[Var, Var] = {}
        self.expanding: list[str] = []

    def rewrite_block(self, block: Block) -> Block:
        ops = [new for op in block.ops for new in self._rewrite_op(op)]
        return Block(block.inputs, ops, self._substitute_vars(block.outputs))

    def expand_op(self, op: Op) -> Block | None:
        """The block that replaces it, which is checked so that a faulty one cannot go unnoticed."""
        if not (function := self.find_replacement(op)):
            return None
        if self.expanding.count(op.name) > MAX_NESTING:
            raise RecursionError(f"The decomposition of {op.name} emits {op.name} without end.")
        self.expanding.append(op.name)
        replacement = self.inline_function(function, op.inputs)
        self.expanding.pop()
        actual, expected = map(get_array_types, (replacement.outputs, op.outputs))
        if actual != expected:
            raise TypeError(
                f"The decomposition of {op.name} returns {actual}; expected {expected}."
            )
        return replacement

    def inline_function(self, function: Callable[..., object], operands: list[Var]) -> Block:
        """The function's operations, themselves expanded, reading `operands`."""
        block = trace_block(function, operands, self.context.platform)
        pairs = list(zip(block.inputs, operands, strict=True))
        sources = [parameter for parameter, operand in pairs if operand in self.varying]
        self.varying.update(find_dependent_variables(block, sources))
        self.substitutions.update(pairs)
        return self.rewrite_block(block)

    def _substitute_vars(self, variables: list[Var]) -> list[Var]:
        return [self.substitutions.get(var, var) for var in variables]

    def _rewrite_op(self, op: Op) -> list[Op]:
        blocks = list(map(self.rewrite_block, op.blocks))
        original, op = op, replace(op, inputs=self._substitute_vars(op.inputs), blocks=blocks)
        if not (replacement := self.select_replacement(op, original)):
            return [op]
        self.substitutions.update(zip(op.outputs, replacement.outputs, strict=True))
        return replacement.ops

    def select_replacement(self, op: Op, original: Op) -> Block | None:
        """`original` is the operation before its operands were substituted."""
        return self.expand_op(op)


class _Decomposer(_Expander):
    def __init__(
        self, context: PassContext, varying: set[Var], is_profitable: Callable[[Op, Block], bool]
    ) -> None:
        super().__init__(context, varying, _get_replacement)
        self.is_profitable = is_profitable

    def select_replacement(self, op: Op, original: Op) -> Block | None:
        decomposition = get_traits(op).decomposition
        is_varying = [var in self.varying for var in original.inputs]
        if not (decomposition and is_applicable(decomposition, op, is_varying)):
            return None
        replacement = self.expand_op(op) if decomposition.is_efficient(op) else None
        if not (
            replacement and (decomposition.is_mandatory or self._should_decompose(op, replacement))
        ):
            return None
        if guard := decomposition.guard and decomposition.guard(op):
            return self._add_fallback(op, replacement, self.inline_function(guard, op.inputs))
        return replacement

    def _should_decompose(self, op: Op, replacement: Block) -> bool:
        lane_count = 1 if self.varying.isdisjoint(op.inputs) else self.context.layout.width
        operand_size = sum(var.size for var in (*op.inputs, *op.outputs))
        size_limit = max(MAX_GROWTH * operand_size, MAX_TILE_ELEMENTS // lane_count)
        if any(var.size > size_limit for var in collect_variables(replacement)):
            return False
        # In lanes, `op` would leave them. Layout selection then compares whole programs.
        return lane_count > 1 or self.is_profitable(op, replacement)

    def _add_fallback(self, op: Op, replacement: Block, guard: Block) -> Block:
        """`replacement`, and then `op` itself for the runs whose `guard` is 1."""
        outputs = [Var(var.aval) for var in op.outputs]
        branches = [Block([], [], replacement.outputs), Block([], [op], op.outputs)]
        choice = Op("cond", guard.outputs, outputs, {"is_fallback": True}, blocks=branches)
        pairs = zip(outputs, op.outputs, strict=True)
        self.varying.update([new for new, old in pairs if old in self.varying])
        return Block([], [*replacement.ops, *guard.ops, choice], outputs)


def _get_replacement(op: Op) -> Replacement | None:
    decomposition = get_traits(op).decomposition
    return decomposition.rewrite(op) if decomposition else None


def is_applicable(decomposition: Decomposition, op: Op, is_varying: list[bool]) -> bool:
    if decomposition.is_mandatory:
        return True
    first = decomposition.first_varying_input
    is_numeric = all(var.size and has_numeric_dtype(var) for var in (*op.inputs, *op.outputs))
    return is_numeric and (first is None or any(is_varying[first:]))
