"""Generate the CUDA C++ source of a block, within a budget for its size."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from math import inf
from typing import NamedTuple

from jaxnn.compiler.backends.cuda.binaries import KernelError
from jaxnn.compiler.backends.cuda.expressions import CodeSizeError, open_graph
from jaxnn.compiler.backends.cuda.lowering import lower_block
from jaxnn.compiler.backends.cuda.memory import plan_memory, remove_dead_stores
from jaxnn.compiler.backends.cuda.printer import print_kernel
from jaxnn.compiler.backends.cuda.tiling import Limits
from jaxnn.compiler.ir.nodes import Block

WARP_SIZE = 32
# The 48 KiB that a block gets on every card without an opt-in, less the totals of a reduction.
BLOCK_SHARED_WORDS = 48 * 2**10 // 4 - 16
MAX_LINE_COUNT = 6000  # which NVRTC compiles in a few seconds
MAX_EXPRESSION_COUNT = 4 * MAX_LINE_COUNT  # many are never printed
# The sizes of `Limits`, from the fastest code to the smallest.
UNROLL_LEVELS = (96, 32, 256, 96), (16, 16, 64, 32), (4, 4, 16, 1)
MAX_REPLICATED_SIZE = 16  # of an array that every thread of a group computes


class KernelSource(NamedTuple):
    """The code of `run_trial`, and what a launch must provide."""

    code: str
    group_size: int
    shared_words: int
    scratch_words: int
    argument_count: int

    @property
    def block_size(self) -> int:
        return max(WARP_SIZE, self.group_size)

    @property
    def runs_per_block(self) -> int:
        return self.block_size // self.group_size

    def format_program(self, is_emulated: bool = False) -> str:
        """A whole translation unit, for NVRTC or for the host's compiler."""
        names = "group_size", "shared_words", "scratch_words", "argument_count"
        macros = "".join(f"#define {name.upper()} {getattr(self, name)}\n" for name in names)
        headers = ["emulator.hpp", "prelude.cuh"] if is_emulated else ["prelude.cuh"]
        texts = (files(__package__).joinpath(name).read_text("utf-8") for name in headers)
        return "\n".join(
            [macros, *texts, self.code, "DEFINE_LAUNCH(run_trial)" if is_emulated else ""]
        )


def generate_source(block: Block, mapped: Sequence[bool], group_size: int) -> KernelSource:
    *candidates, smallest = _list_limits(group_size)
    for limits in candidates:
        with suppress(CodeSizeError):
            source = generate_with_limits(block, mapped, limits, MAX_EXPRESSION_COUNT)
            if source.code.count("\n") <= MAX_LINE_COUNT:
                return source
    return generate_with_limits(block, mapped, smallest)


def generate_with_limits(
    block: Block, mapped: Sequence[bool], limits: Limits, max_expression_count: float = inf
) -> KernelSource:
    with open_graph(max_expression_count):
        kernel = lower_block(block, limits)
    remove_dead_stores(kernel.body)
    runs_per_block = max(1, WARP_SIZE // limits.group_size)
    memory = plan_memory(kernel.body, BLOCK_SHARED_WORDS // runs_per_block)
    if memory.scratch_words * runs_per_block >= 2**31:
        raise KernelError(
            f"A run needs {memory.scratch_words:,} words, too many for 32-bit offsets."
        )
    code = print_kernel(kernel, mapped, memory, limits)
    argument_count = 2 + len(kernel.inputs) + len(kernel.outputs)
    return KernelSource(
        code, limits.group_size, memory.shared_words, memory.scratch_words, argument_count
    )


def _list_limits(group_size: int) -> Iterator[Limits]:
    for private_size, *others in UNROLL_LEVELS:
        private_size = min(private_size, MAX_REPLICATED_SIZE) if group_size > 1 else private_size
        yield Limits(group_size, private_size, *others)
