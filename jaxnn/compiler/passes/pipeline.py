"""Run a list of passes."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from jaxnn.compiler.ir.analysis import collect_dtypes, find_varying_variables
from jaxnn.compiler.ir.nodes import Block, Var
from jaxnn.compiler.layout import Layout, LayoutKind
from jaxnn.compiler.options import apply_emission_options

REWRITTEN_LAYOUTS = frozenset({LayoutKind.LANES, LayoutKind.SEQUENTIAL})


class PassContext(NamedTuple):
    """What a pass knows beside the block. `mapped` flags the inputs that differ between runs."""

    mapped: tuple[bool, ...]
    layout: Layout
    platform: str

    def find_tile_variables(self, block: Block) -> set[Var]:
        """The variables that differ between the runs of one tile."""
        return find_varying_variables(block, self.mapped) if self.layout.width > 1 else set()


class Pass(NamedTuple):
    """One step of a backend's pipeline.

    Attributes:
        apply: returns an equivalent block, and leaves its argument unchanged.
        layouts: the layouts for which it runs.
        affects_cost: whether layout selection needs its result. If not, it runs only for the layout
            that was selected.
    """

    apply: Callable[[Block, PassContext], Block]
    layouts: Collection[LayoutKind] = frozenset(LayoutKind)
    affects_cost: bool = True


# Each is called with a pass and its result. The tests add the verifier here.
observers: list[Callable[[Pass, Block], None]] = []


def run_passes(passes: Iterable[Pass], block: Block, context: PassContext) -> Block:
    with apply_emission_options(collect_dtypes(block)):
        for compiler_pass in passes:
            if context.layout.kind in compiler_pass.layouts:
                block = compiler_pass.apply(block, context)
                for observe in observers:
                    observe(compiler_pass, block)
    return block
