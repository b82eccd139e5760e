"""How the runs of a sweep are arranged in memory."""

from dataclasses import dataclass
from enum import StrEnum

LANE_COUNT = 64  # four 512-bit registers of float32: enough to hide latency, few enough for cache
SMALL_RUN_COUNT = 16  # up to this many runs, most lanes of a tile would be empty


class LayoutKind(StrEnum):
    LANES = "lanes"
    """Rewritten, with the runs on the last axis of every array."""
    SEQUENTIAL = "sequential"
    """Rewritten, one run at a time."""
    VMAP = "vmap"
    """As traced, under `jax.vmap`."""
    PLAIN = "plain"
    """As traced, one run at a time."""
    KERNEL = "kernel"
    """One CUDA kernel, with a group of threads for each run."""


@dataclass(frozen=True)
class Layout:
    """A tile of `width` runs advances together. The layout decides the rounding of a result."""

    kind: LayoutKind
    width: int = 1
    group_size: int = 1

    @property
    def is_rewritten(self) -> bool:
        return self.kind in (LayoutKind.LANES, LayoutKind.SEQUENTIAL)

    def __str__(self) -> str:
        if self.kind == LayoutKind.KERNEL:
            return f"kernel, {self.group_size} thread(s) a run"
        return f"{self.kind} × {self.width}" if self.width > 1 else str(self.kind)


LANES = Layout(LayoutKind.LANES, LANE_COUNT)
SEQUENTIAL = Layout(LayoutKind.SEQUENTIAL)
PLAIN = Layout(LayoutKind.PLAIN)


def make_vmap_layout(width: int) -> Layout:
    return Layout(LayoutKind.VMAP, width) if width > 1 else PLAIN


def floor_to_power_of_two(limit: float) -> int:
    """The largest power of two up to `limit`, and at least 1."""
    return 1 << max(0, int(limit).bit_length() - 1)
