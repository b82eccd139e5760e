"""Decide which arrays inside a kernel go to memory, and insert the hints that make XLA do so."""

from collections import defaultdict
from collections.abc import Set
from dataclasses import replace

from jaxnn.compiler.backends.cpu.cost_model import VECTOR_WIDTH
from jaxnn.compiler.backends.cpu.products import MAX_UNROLLED_SUM
from jaxnn.compiler.backends.cpu.xla_hints import REDUCTIONS, UNROLLED_TERMS
from jaxnn.compiler.ir.analysis import collect_variables, get_product_sizes
from jaxnn.compiler.ir.nodes import LOOPS, Block, Op, Var, walk_ops
from jaxnn.compiler.ir.op_traits import get_traits
from jaxnn.compiler.layout import Layout
from jaxnn.compiler.passes.pipeline import PassContext

# XLA recomputes a chain of cheap operations for every reader, however long the chain is.
LONG_CHAIN = 16  # operations that are not to be repeated for a second reader
SHORT_CHAIN = 3  # nor for each term of a product, nor to lengthen the latency of an erf_inv
MAX_UNROLLED_OPS = 64  # in a sum that LLVM still unrolls, and so vectorizes across lanes

RESHAPES = {"reshape", "squeeze"}
READS_FROM_MEMORY = LOOPS | {"dynamic_update_slice", "put", "take"}

type Readers = dict[Var, list[Op | None]]


def insert_memory_hints(block: Block, context: PassContext) -> Block:
    """Inside kernels, follow chosen definitions by a "vector_copy", a "store", or both."""
    wide = find_wide_variables(block, context.find_tile_variables(block), context.layout)
    hints = {"vector_copy": _find_copied_variables(block) & wide}
    hints["store"] = find_stored_variables(block, wide)
    substitutions: dict[Var, Var] = {}

    def create_hints(variables: list[Var]) -> list[Op]:
        """Each hinted variable keeps its uses, and is now defined by its last hint."""
        ops = []
        for var in variables:
            if names := [name for name, hinted in hints.items() if var in hinted]:
                chain = [*(Var(var.aval) for _ in names), var]
                substitutions[var] = chain[0]
                ops += [Op(name, [chain[i]], [chain[i + 1]]) for i, name in enumerate(names)]
        return ops

    def rename_definitions(variables: list[Var]) -> list[Var]:
        return [substitutions.get(var, var) for var in variables]

    def rewrite_block(block: Block, is_fused: bool) -> Block:
        ops = create_hints(block.inputs) if is_fused else []
        for op in block.ops:
            blocks = [rewrite_block(inner, is_fused or op.name == "kernel") for inner in op.blocks]
            added = create_hints(op.outputs) if is_fused else []
            if blocks or added:
                op = replace(op, outputs=rename_definitions(op.outputs), blocks=blocks)
            ops += [op, *added]
        return Block(rename_definitions(block.inputs), ops, block.outputs)

    return rewrite_block(block, is_fused=False)


def find_wide_variables(block: Block, tile_variables: set[Var], layout: Layout) -> set[Var]:
    """The arrays that fill a vector register."""
    if layout.width > 1:
        return tile_variables
    return {var for var in collect_variables(block) if var.size >= VECTOR_WIDTH}


def find_stored_variables(block: Block, wide: Set[Var]) -> set[Var]:
    """Those of the `wide` variables at which a chain of fused operations should end."""
    readers = _find_readers(block)
    chains: dict[Var, frozenset[Op]] = {}  # the operations that a reader would fuse
    stored: set[Var] = set()

    def should_store(var: Var, reader: Op) -> bool:
        length = sum(map(_get_chain_length, chains.get(var, ())))
        is_pointwise = _is_pointwise(reader)
        is_broadcast = is_pointwise and sum(output.size for output in reader.outputs) > var.size
        if reader.name in ("dot_general", "erf_inv") or is_broadcast:
            return length >= SHORT_CHAIN
        if reader.name in REDUCTIONS:
            term_count = min(var.size // max(1, reader.outputs[0].size), UNROLLED_TERMS)
            return length >= LONG_CHAIN or length * term_count > MAX_UNROLLED_OPS
        return length >= LONG_CHAIN and not (is_pointwise and len(readers[var]) == 1)

    for op in block.ops:
        stored = stored.union(*(find_stored_variables(inner, wide) for inner in op.blocks))
        for var in op.free_vars:
            if should_store(var, op):
                stored.add(var)
                del chains[var]
        if _get_chain_length(op) or _is_pointwise(op):
            chain = frozenset([op]).union(*(chains.get(var, ()) for var in op.inputs))
            chains |= dict.fromkeys((var for var in op.outputs if var in wide), chain)
    return stored


def _find_copied_variables(block: Block) -> set[Var]:
    """The variables that go to memory with no arithmetic, as they were read or rearranged."""
    copied = _find_copies_in_block(block, set())
    for op in walk_ops(block):
        scanned = set(op.blocks[0].inputs[op.carry_count :]) if op.name == "scan" else set()
        copied = copied.union(*(_find_copies_in_block(inner, scanned) for inner in op.blocks))
    return copied


def _find_copies_in_block(block: Block, scanned: set[Var]) -> set[Var]:
    readers, moved, copied = _find_readers(block), set(scanned), set[Var]()
    for op in block.ops:
        traits = get_traits(op)
        is_move = traits.is_view or traits.is_join or op.name == "dynamic_slice"
        if op.inputs[0] in moved if op.name in RESHAPES else is_move:
            moved.update(op.outputs)
        if traits.is_join and len(readers[op.outputs[0]]) > 1:
            copied.update(op.outputs)
    return copied | {var for var in moved if any(map(_reads_from_memory, readers[var]))}


def _find_readers(block: Block) -> Readers:
    """The operations that read each variable. None stands for the block's outputs."""
    readers: Readers = defaultdict(list)
    for op in (*block.ops, None):
        for var in op.free_vars if op else block.outputs:
            readers[var].append(op)
    return readers


def _reads_from_memory(reader: Op | None) -> bool:
    if reader is None or reader.name in READS_FROM_MEMORY:
        return True
    return reader.name == "dot_general" and get_product_sizes(reader).k > MAX_UNROLLED_SUM


def _get_chain_length(op: Op) -> int:
    """How many cheap operations it adds to a chain."""
    if op.name == "dot_general":
        term_count = get_product_sizes(op).k
        return 2 * term_count if term_count <= MAX_UNROLLED_SUM else 0
    traits = get_traits(op)
    return LONG_CHAIN if traits.is_expensive_to_repeat else int(traits.is_elementwise)


def _is_pointwise(op: Op) -> bool:
    """Whether each element of the result reads one element of each operand."""
    traits = get_traits(op)
    return traits.is_elementwise or traits.is_view
