"""Select the number of threads for a run, and the number of runs in a launch."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from jaxnn.compiler.backends.cuda.codegen import BLOCK_SHARED_WORDS, WARP_SIZE
from jaxnn.compiler.backends.cuda.memory import ASSUMED_ITERATIONS
from jaxnn.compiler.backends.cuda.rules.views import IDENTITIES, VIEW_RULES
from jaxnn.compiler.ir.analysis import estimate_peak_bytes, get_product_sizes, has_unbounded_loop
from jaxnn.compiler.ir.nodes import LOOPS, Block, Op, walk_ops
from jaxnn.compiler.layout import floor_to_power_of_two

MAX_GROUP_SIZE = 256
# One thread takes a run whose loops carry and compute arrays of at most these sizes.
MAX_THREAD_STATE, MAX_THREAD_ARRAY = 160, 1024
ELEMENTS_PER_THREAD, MIN_ELEMENTS_PER_THREAD = 4, 2  # of an array of the mean size
SHARED_WORDS_PER_THREAD = 90  # which leaves about 16 warps resident on a multiprocessor
MAX_INTERLEAVED_BYTES = 2**21  # of a run that shares a block, whose memory is allocated whole
MIN_GROUP_SIZE = 8  # a smaller group needs barriers too, and gains little
ASSUMED_INNER_ITERATIONS = 3  # of a while loop inside another loop

# Beyond these, a matrix library that spreads one operation over the whole card is faster.
MAX_ARRAY_SIZE, MAX_PRODUCT_TERMS = 2**20, 2**22
LAUNCH_OPERATIONS = 2**41  # about a second on a large card
LAUNCH_OPERATIONS_WITH_WHILE_LOOP = 2**37  # which may run far longer than is assumed
LAUNCH_BYTES = 2**31
MAX_LAUNCH_RUNS = 2**18
MIN_LAUNCH_THREADS = 2**15  # fewer would not end sooner, since they leave the card idle


def find_oversized_op(block: Block) -> str | None:
    for op in walk_ops(block):
        if _is_computed(op):
            term_count = prod(get_product_sizes(op)) if op.name == "dot_general" else 0
            if op.outputs[0].size > MAX_ARRAY_SIZE or term_count > MAX_PRODUCT_TERMS:
                return (
                    f"the operation {op.name} with the result {op.outputs[0].aval}: it is too large"
                )
        if max((var.size for var in (*op.inputs, *op.outputs)), default=0) >= 2**30:
            return f"the operation {op.name}: its arrays are too large for 32-bit indices"
    if (run_bytes := estimate_run_bytes(block)) > LAUNCH_BYTES:
        return f"a run whose arrays take {run_bytes / 1e9:.1f} GB: it is too large"
    return None


def select_group_size(block: Block, run_count: int) -> int:
    profile = _profile_block(block)
    # Few runs cannot fill the card, so they need parallelism within a run.
    size = min(profile.mean_size / MIN_ELEMENTS_PER_THREAD, MIN_LAUNCH_THREADS / max(1, run_count))
    if profile.state_size > MAX_THREAD_STATE or profile.max_size > MAX_THREAD_ARRAY:
        # Shared memory limits the resident runs, so a run that takes much of it needs more threads.
        shared_words = min(profile.state_size + profile.loop_words, BLOCK_SHARED_WORDS)
        by_memory = min(shared_words / SHARED_WORDS_PER_THREAD, profile.mean_size)
        size = max(size, profile.mean_size / ELEMENTS_PER_THREAD, by_memory, MIN_GROUP_SIZE)
    if estimate_run_bytes(block) > MAX_INTERLEAVED_BYTES:
        size = max(size, WARP_SIZE)
    return min(floor_to_power_of_two(size), MAX_GROUP_SIZE) if size >= MIN_GROUP_SIZE else 1


class _Profile(NamedTuple):
    """Element counts in the code that runs most often."""

    mean_size: float  # of an operation's array, weighted by its executions
    max_size: int
    state_size: int  # of a loop's carries together
    loop_words: int  # of a loop body's live arrays


def _profile_block(block: Block) -> _Profile:
    weighted = [(op, trips) for op, trips in _count_executions(block, 1) if _is_computed(op)]
    total = sum(trips for _, trips in weighted)
    frequent = {op for op, trips in weighted if trips * len(weighted) >= total / 10}
    loops = [op for op in walk_ops(block) if op.name in LOOPS and frequent & {*op.nested_ops}]
    state_sizes = (sum(var.size for var in op.inputs[: op.carry_count]) for op in loops)
    return _Profile(
        sum(trips * _get_parallel_size(op) for op, trips in weighted) / max(1, total),
        max(map(_get_parallel_size, frequent), default=0),
        max(state_sizes, default=0),
        max((estimate_run_bytes(op.blocks[0]) // 4 for op in loops), default=0),
    )


def select_launch_size(block: Block, group_size: int) -> int:
    """The most runs in a launch, so that it fits in memory and ends soon."""
    budget = LAUNCH_OPERATIONS_WITH_WHILE_LOOP if has_unbounded_loop(block) else LAUNCH_OPERATIONS
    by_time = max(budget / (1 + count_operations(block)), MIN_LAUNCH_THREADS / group_size)
    run_bytes = estimate_run_bytes(block) + sum(8 * var.size for var in block.outputs)
    return floor_to_power_of_two(min(by_time, LAUNCH_BYTES / (1 + run_bytes), MAX_LAUNCH_RUNS))


def estimate_run_bytes(block: Block) -> int:
    return estimate_peak_bytes(block, min_itemsize=4)


def count_operations(block: Block) -> float:
    """An estimate of one run's scalar operations."""
    executions = _count_executions(block, 1)
    return sum(trips * _count_op_operations(op) for op, trips in executions if _is_computed(op))


def _count_op_operations(op: Op) -> int:
    if op.name == "dot_general":
        return 2 * prod(get_product_sizes(op))
    if op.name == "conv_general_dilated":
        filter_count = op.inputs[1].shape[op.params["dimension_numbers"].rhs_spec[0]]
        return 2 * op.outputs[0].size * op.inputs[1].size // max(1, filter_count)
    return _get_parallel_size(op)


def _is_computed(op: Op) -> bool:
    return not op.blocks and op.name not in VIEW_RULES and op.name not in IDENTITIES


def _get_parallel_size(op: Op) -> int:
    if op.name in ("dynamic_update_slice", "put"):
        return op.inputs[1 if op.name == "dynamic_update_slice" else 2].size
    return op.inputs[0].size if op.name.startswith("reduce_") else op.outputs[0].size


def _count_executions(block: Block, trip_count: float) -> Iterator[tuple[Op, float]]:
    for op in block.ops:
        yield op, trip_count
        assumed = ASSUMED_ITERATIONS if trip_count == 1 else ASSUMED_INNER_ITERATIONS
        trips = op.params.get("length", op.params.get("max_iterations", assumed))
        for inner in op.blocks:
            yield from _count_executions(inner, trip_count * (trips if op.name in LOOPS else 1))
