"""The passes of the CPU backend, in the order in which they run."""

from functools import partial

from jaxnn.compiler.backends.cpu.cost_model import COST_MODEL
from jaxnn.compiler.backends.cpu.fusion import fuse_hash_kernels, fuse_kernels
from jaxnn.compiler.backends.cpu.lapack import unbatch_lapack_calls
from jaxnn.compiler.backends.cpu.lowering_selection import select_lowerings
from jaxnn.compiler.backends.cpu.materialization import insert_memory_hints
from jaxnn.compiler.backends.cpu.preemption import make_main_loop_preemptible
from jaxnn.compiler.backends.cpu.threefry import select_threefry_hashes
from jaxnn.compiler.layout import LayoutKind
from jaxnn.compiler.passes.dead_code import eliminate_dead_code
from jaxnn.compiler.passes.decompose import decompose_ops
from jaxnn.compiler.passes.pipeline import REWRITTEN_LAYOUTS, Pass
from jaxnn.compiler.passes.slice_sinking import sink_slices_into_branches

PASSES = (
    Pass(partial(decompose_ops, is_profitable=COST_MODEL.is_profitable), REWRITTEN_LAYOUTS),
    Pass(eliminate_dead_code, REWRITTEN_LAYOUTS),
    Pass(select_threefry_hashes),
    Pass(sink_slices_into_branches, {LayoutKind.SEQUENTIAL}),
    Pass(make_main_loop_preemptible, {LayoutKind.LANES}),
    Pass(fuse_kernels, REWRITTEN_LAYOUTS),
    Pass(fuse_hash_kernels, {LayoutKind.VMAP, LayoutKind.PLAIN}),
    Pass(select_lowerings, REWRITTEN_LAYOUTS, affects_cost=False),
    Pass(insert_memory_hints, REWRITTEN_LAYOUTS, affects_cost=False),
    Pass(unbatch_lapack_calls, affects_cost=False),
)
