"""Refuse a sweep whose result or programs do not fit in memory, before they are allocated."""

from typing import NamedTuple

from jaxnn.io import system_resources

BYTES_PER_AXIS = 16  # for each cell: its index on the axis, and its traced value
BYTES_PER_SEED = 12  # an int64 during parsing, and a uint32
BYTES_PER_PROGRAM = 2**22  # a lower bound, after compilation


class ResultSize(NamedTuple):
    cell_count: int
    seed_count: int
    run_bytes: int = 0
    cell_bytes: int = BYTES_PER_AXIS

    @property
    def total_bytes(self) -> int:
        """With a completion flag for each run."""
        output_bytes = self.cell_count * self.seed_count * (self.run_bytes + 1)
        return output_bytes + self.cell_count * self.cell_bytes + self.seed_count * BYTES_PER_SEED


def check_result_memory(size: ResultSize) -> None:
    """Raise `MemoryError` if the result does not fit in the free memory."""
    if size.total_bytes > (free_bytes := system_resources.get_free_memory()):
        raise MemoryError(
            f"The result of {size.cell_count * size.seed_count:,} runs ({size.cell_count:,} grid "
            f"cells × {size.seed_count:,} seeds) needs {size.total_bytes / 1e9:,.1f} GB of memory, "
            f"and {free_bytes / 1e9:.1f} GB is free. Return less data from the trial, or sweep "
            "fewer seeds or a smaller grid, or pass reduce=."
        )


def check_state_memory(cell_count: int, cell_bytes: int) -> None:
    """Raise `MemoryError` if a reducer's states do not fit in the free memory."""
    required_bytes = cell_count * cell_bytes
    if required_bytes > (free_bytes := system_resources.get_free_memory()):
        raise MemoryError(
            f"The reducer's states for {cell_count:,} grid cells need {required_bytes / 1e9:,.1f} "
            f"GB of memory, and {free_bytes / 1e9:.1f} GB is free. Return less data from the "
            "trial, or use fewer bins or a smaller grid."
        )


def check_program_count(program_count: int) -> None:
    """Raise `MemoryError` if `program_count` compiled programs do not fit in the free memory."""
    required_bytes = program_count * BYTES_PER_PROGRAM
    if program_count > 1 and required_bytes > (free_bytes := system_resources.get_free_memory()):
        raise MemoryError(
            f"The grid needs {program_count:,} programs, one for each combination of its settings "
            f"that are not floats. They take over {required_bytes / 1e9:,.1f} GB of memory, and "
            f"{free_bytes / 1e9:.1f} GB is free. Pass numeric settings as floats, or in points=."
        )
