"""The target for every platform but the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from jaxnn.compiler.backends.base import Plan, Program
from jaxnn.compiler.devices import get_local_devices
from jaxnn.compiler.layout import Layout, floor_to_power_of_two, make_vmap_layout
from jaxnn.compiler.passes.pipeline import Pass

MAX_TILE_ELEMENTS = 2**26  # in a tile's largest array
MAX_WIDTH = 2**14


@dataclass
class AcceleratorTarget:
    """A call is one tile, as wide as the memory allows."""

    platform: str
    required_passes: Sequence[Pass] = ()

    def select_vmap_layout(self, program: Program, run_count: int) -> tuple[Layout, str]:
        limit = min(MAX_TILE_ELEMENTS / program.max_array_size, 2 * run_count - 1, MAX_WIDTH)
        reason = f"A tile holds one device's runs, up to {MAX_WIDTH:,} and as memory allows."
        return make_vmap_layout(floor_to_power_of_two(limit)), reason

    def select_chunk_size(self, plan: Plan, run_count: int) -> int:
        return plan.layout.width

    def round_run_count(self, run_count: int) -> int:
        runs_per_device = ceil(run_count / len(get_local_devices()))
        return floor_to_power_of_two(2 * runs_per_device - 1)

    def get_compiler_options(self, plan: Plan, use_threads: bool) -> dict[str, object]:
        return {}
