"""The cost model: about how many nanoseconds one run takes in each layout."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from math import log2, prod

from jaxnn.compiler.backends.base import Plan
from jaxnn.compiler.backends.cpu import rows
from jaxnn.compiler.backends.cpu.cost_parameters import CostParameters
from jaxnn.compiler.backends.cpu.fusion import is_fusible
from jaxnn.compiler.backends.cpu.lapack import requires_per_lane_execution
from jaxnn.compiler.ir.analysis import get_product_sizes
from jaxnn.compiler.ir.nodes import LOOPS, WHILE_LOOPS, Block, Op, Var, walk_ops
from jaxnn.compiler.ir.op_traits import Cost, get_traits
from jaxnn.compiler.layout import LayoutKind
from jaxnn.compiler.prng_keys import is_prng_key

VECTOR_WIDTH = 8  # elements in a register
CACHE_ELEMENTS = 80_000
# The assumed trip count of a while loop, and of one inside another loop.
OUTER_ITERATIONS, INNER_ITERATIONS = 100, 3
LOCKSTEP_OVERHEAD = 1.25  # a tile's trip count, relative to its average run's
MAX_LANE_STOPS = 16  # iterations at which some lane's results are copied out
FUSION_GAIN = 2000.0  # what it is worth, for each run, to keep a loop inside one kernel

# The parameter for an element of each vectorized function. These are bound by arithmetic.
VECTOR_FUNCTIONS = {
    Cost.TRANSCENDENTAL: "transcendental",
    Cost.LOG1P: "log1p",
    Cost.ERFC: "erfc",
    Cost.TRIGONOMETRIC: "trigonometric",
    Cost.ERF_INV: "erf_inv",
}
SCALAR_FUNCTIONS = {Cost.LIBM: "libm", Cost.GAMMA_SAMPLE: "gamma_sample", Cost.JOIN: "join"}


@dataclass(frozen=True)
class CostModel:
    parameters: CostParameters

    def estimate_plan(self, plan: Plan) -> float:
        block, width = plan.block, plan.layout.width
        if plan.layout.kind == LayoutKind.SEQUENTIAL:
            return self._estimate_sequential(block)
        if plan.layout.kind != LayoutKind.LANES:
            return self._estimate_vmapped(block, plan.tile_variables, width)
        transposed_size = sum(var.size for var in block.outputs if var in plan.varying)
        cost = self._estimate_in_lanes(block, plan.varying, width)
        return cost + transposed_size * self.parameters.indexed

    def is_profitable(self, op: Op, replacement: Block) -> bool:
        """Whether a decomposition is about as cheap as the operation for one run, or cheaper."""
        return (
            self._estimate_sequential(replacement) <= self._compute_plain_op_cost(op) + FUSION_GAIN
        )

    def estimate_restart_cost(self, loop: Op, block: Block, varying: Set[Var], width: int) -> float:
        """What all but the loop costs in lanes, in iterations of the loop."""
        rest = block._replace(ops=[op for op in block.ops if op is not loop])
        iteration = sum(self._estimate_in_lanes(inner, varying, width) for inner in loop.blocks)
        return 1 + self._estimate_in_lanes(rest, varying, width) / (
            self.parameters.fused_op + iteration
        )

    def _estimate_in_lanes(self, block: Block, varying: Set[Var], width: int) -> float:
        working_set = width * _estimate_working_set(block, varying)
        cache_penalty = min(3, max(1, working_set / CACHE_ELEMENTS) ** 0.16)

        def compute_op_cost(op: Op) -> float:
            if varying.isdisjoint(op.outputs):
                return self._compute_sequential_op_cost(op) / width
            if requires_per_lane_execution(op):
                transfer = self.parameters.indexed * sum(_get_array_sizes(op))
                return self._compute_sequential_op_cost(op) + self.parameters.dispatch + transfer
            is_compute_bound = get_traits(op).cost in (Cost.HASH, *VECTOR_FUNCTIONS)
            return self._compute_lane_op_cost(op, varying) * (
                1 if is_compute_bound else cache_penalty
            )

        return self._sum_costs(block, compute_op_cost, varying)

    def _estimate_sequential(self, block: Block) -> float:
        return self._sum_costs(block, self._compute_sequential_op_cost, frozenset())

    def _estimate_vmapped(self, block: Block, varying: Set[Var], width: int) -> float:
        """A run's own axes stay innermost, as when it is alone, but runs share each dispatch."""

        def compute_op_cost(op: Op) -> float:
            if width > 1 and varying.isdisjoint(op.outputs):
                return (
                    self._compute_dispatch_cost(op) + self._compute_sequential_op_cost(op)
                ) / width
            return self._compute_plain_op_cost(op, width)

        return self._sum_costs(block, compute_op_cost, varying)

    def _sum_costs(
        self,
        block: Block,
        compute_op_cost: Callable[[Op], float],
        varying: Set[Var],
        depth: int = 0,
    ) -> float:
        """Runs in one tile wait for each other's loops, and take each other's branches."""

        def estimate_op(op: Op) -> float:
            inner_depth = depth + 1 if op.name in LOOPS else depth
            parts = [
                self._sum_costs(inner, compute_op_cost, varying, inner_depth) for inner in op.blocks
            ]
            copy = self.parameters.copy * sum(var.size for var in op.outputs)
            if op.name == "scan":
                return op.params["length"] * (self.parameters.fused_op + sum(parts))
            if op.name in WHILE_LOOPS:
                assumed = INNER_ITERATIONS if depth else OUTER_ITERATIONS
                count = op.params.get("max_iterations", assumed)
                iteration = self.parameters.fused_op + sum(parts)
                if op.blocks[1].outputs[0] not in varying:
                    return count * iteration
                stop_count = 2 + min(count, MAX_LANE_STOPS)
                return count * LOCKSTEP_OVERHEAD * iteration + stop_count * copy
            if "is_fallback" in op.params:
                return copy
            if op.name == "cond" and op.inputs[0] in varying:
                return sum(parts) + copy
            if parts:
                return sum(parts) / len(parts)
            return compute_op_cost(op) + sum(map(self._estimate_sequential, op.opaque_blocks))

        return sum(map(estimate_op, block.ops))

    def _compute_dispatch_cost(self, op: Op) -> float:
        return self.parameters.dispatch / (
            2 if get_traits(op).is_elementwise else 1
        )  # many are fused

    def _compute_plain_op_cost(self, op: Op, width: int = 1) -> float:
        """One run's share of the operation as XLA runs it, alone or under `vmap`."""
        parameters, cost = self.parameters, get_traits(op).cost
        if cost == Cost.PRODUCT:
            calls = get_product_sizes(op).batch * parameters.library_call / width
            return calls + self._compute_library_product_cost(op)
        if cost == Cost.CONVOLUTION:
            term_count = op.outputs[0].size * op.inputs[1].size
            if width > 1:
                return term_count * parameters.simple * parameters.scalar_penalty
            filter_count = op.inputs[1].shape[op.params["dimension_numbers"].rhs_spec[0]]
            terms = term_count / max(1, filter_count) * self._compute_penalty(filter_count)
            return parameters.library_call + terms * parameters.inline_term
        penalty = self._compute_penalty(_get_innermost_length(op) or width)
        return self._compute_dispatch_cost(op) / width + self._compute_arithmetic_cost(op, penalty)

    def _compute_lane_op_cost(self, op: Op, varying: Set[Var]) -> float:
        parameters, cost = self.parameters, get_traits(op).cost
        if cost == Cost.PRODUCT:
            return prod(get_product_sizes(op)) * parameters.lane_term
        if cost not in (Cost.TAKE, Cost.PUT):
            return self._compute_arithmetic_cost(op, 1)
        table, indices = op.inputs[:2]
        row_count, moved = table.shape[0], indices.size * prod(table.shape[1:])
        if indices not in varying:
            return moved * parameters.copy
        if cost == Cost.TAKE:
            is_selected = row_count <= rows.MAX_SELECTED_ROWS
            return moved * (
                2 * row_count * parameters.simple if is_selected else parameters.indexed
            )
        if rows.is_written_by_select(table.shape):
            return moved * row_count * parameters.copy
        return (2 * indices.size + moved) * parameters.indexed

    def _compute_sequential_op_cost(self, op: Op) -> float:
        parameters, traits, is_fused = self.parameters, get_traits(op), is_fusible(op, 1)
        if traits.cost == Cost.PRODUCT and is_fused:
            sizes = get_product_sizes(op)
            penalty = self._compute_penalty(max(sizes[1:]))
            return parameters.fused_op + prod(sizes) * parameters.inline_term * penalty
        if traits.cost == Cost.PRODUCT:
            return parameters.library_call + self._compute_library_product_cost(op)
        if traits.cost == Cost.PUT:
            return 2 * op.inputs[1].size * parameters.indexed + op.inputs[2].size * parameters.copy
        overhead = (
            (0 if traits.is_view else parameters.fused_op) if is_fused else parameters.dispatch
        )
        if traits.cost == Cost.HASH:
            overhead += op.outputs[0].size % VECTOR_WIDTH * parameters.scalar_hash
        penalty = self._compute_penalty(_get_innermost_length(op))
        return overhead + self._compute_arithmetic_cost(op, penalty)

    def _compute_library_product_cost(self, op: Op) -> float:
        """A matrix library wastes some of its work on short sides."""
        sizes = get_product_sizes(op)
        waste = prod(max(1, 2 * VECTOR_WIDTH / max(side, 1)) ** 0.4 for side in sizes[1:])
        return prod(sizes) * waste * self.parameters.library_term

    def _compute_arithmetic_cost(self, op: Op, penalty: float) -> float:
        """`penalty` is the factor by which an element costs more than in a full vector."""
        parameters, cost, sizes = self.parameters, get_traits(op).cost, _get_array_sizes(op)
        size, result_size = max(sizes, default=0), sum(var.size for var in op.outputs)
        match cost:
            case _ if cost in SCALAR_FUNCTIONS:
                return size * getattr(parameters, SCALAR_FUNCTIONS[cost])
            case _ if cost in VECTOR_FUNCTIONS:
                return size * getattr(parameters, VECTOR_FUNCTIONS[cost]) * penalty
            case Cost.HASH:  # a key takes two, and a draw is hashed flat whatever its shape
                hash_count = result_size * (2 if is_prng_key(op.outputs[0].aval) else 1)
                return (
                    hash_count * parameters.hash * (1 if result_size >= VECTOR_WIDTH else penalty)
                )
            case Cost.SORT:
                length = op.inputs[0].shape[op.params["dimension"]]
                return sum(sizes) * log2(2 + length) * parameters.comparison
            case Cost.WINDOW:  # the smaller of its arrays has an element for each window
                return min(sizes) * prod(op.params["window_dimensions"]) * parameters.indexed
            case Cost.SCATTER:
                table, indices, updates = sizes[:3]
                return (
                    table * parameters.copy
                    + indices * parameters.scatter_index
                    + updates * parameters.indexed
                )
            case Cost.FACTORIZATION:
                *batch, _, order = op.inputs[0].shape
                calls = prod(batch) * parameters.library_call
                return calls + size * (parameters.opaque + order * parameters.inline_term)
            case Cost.SPECTRAL:
                return size * min(op.inputs[0].shape[-2:]) * parameters.spectral
            case Cost.SEQUENTIAL:
                return size * parameters.sequential
            case Cost.GATHER:
                is_contiguous = prod(op.params["slice_sizes"]) >= VECTOR_WIDTH
                return result_size * (parameters.copy if is_contiguous else parameters.indexed)
            case Cost.DYNAMIC_SLICE:
                return result_size * parameters.simple
            case Cost.DYNAMIC_UPDATE:
                return op.inputs[1].size * parameters.copy
            case Cost.TRANSPOSE if penalty > 1:
                return size * 2 * parameters.simple
            case Cost.FREE | Cost.TRANSPOSE:
                return 0
            case Cost.REDUCTION if penalty > 1:  # it ends with a sum across a vector
                return size * parameters.simple * penalty + 2 * parameters.fused_op * result_size
            case Cost.SIMPLE | Cost.REDUCTION | Cost.TAKE | Cost.PUT:
                return size * parameters.simple * penalty
        return size * parameters.opaque

    def _compute_penalty(self, length: int) -> float:
        """For a loop over `length` elements, whose last few fill no vector."""
        scalar = self.parameters.scalar_penalty
        return 1 + (length % VECTOR_WIDTH * (scalar - 1) + 1.5) / length if length > 1 else scalar


COST_MODEL = CostModel(CostParameters())


def _get_array_sizes(op: Op) -> list[int]:
    return [var.size for var in (*op.inputs, *op.outputs)]


def _get_innermost_length(op: Op) -> int:
    """The length of the last long axis of its largest array, or 0 if that is one element."""
    shape = max((var.shape for var in (*op.inputs, *op.outputs)), key=prod, default=())
    return next((length for length in reversed(shape) if length > 1), 0)


def _estimate_working_set(block: Block, varying: Set[Var]) -> int:
    """The elements that one run's loops keep reading: roughly, their four largest arrays."""
    ops = list(walk_ops(block))
    kernels = (op for op in ops if op.name == "kernel")
    # A kernel's result is one array, with one name inside the kernel and another outside.
    aliases = {
        a: b for op in kernels for a, b in zip(op.blocks[0].outputs, op.outputs, strict=True)
    }
    ops = [inner for op in ops if op.name in LOOPS for inner in op.nested_ops] or ops
    written = {var for op in ops for var in op.outputs if not get_traits(op).is_view}
    sliced = {op.inputs[0] for op in ops if op.name == "dynamic_slice"}
    arrays = {aliases.get(var, var) for var in written | sliced if var in varying}
    return sum(sorted(var.size for var in arrays)[-4:])
