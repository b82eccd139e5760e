"""Split a sweep into programs, and each program's runs into chunks."""

import warnings
from collections.abc import Callable, Iterator
from math import ceil, prod, sqrt
from typing import NamedTuple, Protocol

import jax
import numpy as np

from jaxnn import compiler
from jaxnn.data.array_metadata import flatten_with_names, merge_marks
from jaxnn.data.arrays import format_array_type
from jaxnn.io.atomic_write import PathLike
from jaxnn.sweeps.arguments import SweepArguments
from jaxnn.sweeps.checkpoints import CheckpointStore
from jaxnn.sweeps.grid import (
    CellGroup,
    Columns,
    Settings,
    get_first_cell,
    group_cells,
    select_rows,
    take_seeds,
)
from jaxnn.sweeps.memory import BYTES_PER_AXIS, ResultSize, check_result_memory
from jaxnn.sweeps.program import Leaves, Program, ProgramSpec, RunArguments
from jaxnn.sweeps.static_fields import describe_static_difference

TARGET_CHUNK_COUNT = 64  # for each program, so that a small sweep still uses all cores
BLOCKS_PER_DOUBLING = 16  # of the seed count, in a reduced sweep
MIN_TILES_PER_CHUNK = 4  # in a reduced sweep, if a chunk's last tile may be partly empty


type Tracer = Callable[[SweepArguments, Settings, Columns], Program]


class Job(NamedTuple):
    """A group of cells, their program, and the store for its checkpoints."""

    group: CellGroup
    program: Program
    checkpoint_store: CheckpointStore | None


class Chunk(NamedTuple):
    """Some runs of a job. Each has an index into the seeds, and a row of the traced settings."""

    job: Job
    seed_indices: np.ndarray
    row_indices: np.ndarray


class Runs(Protocol):
    """A `Chunk`, or a block of a reduced sweep."""

    @property
    def job(self) -> Job: ...
    @property
    def seed_indices(self) -> np.ndarray: ...
    @property
    def row_indices(self) -> np.ndarray: ...


def get_run_arguments(arguments: SweepArguments, runs: Runs) -> RunArguments:
    return gather_arguments(arguments, runs.job.group, runs.seed_indices, runs.row_indices)


def gather_arguments(
    arguments: SweepArguments, group: CellGroup, seed_indices: np.ndarray, row_indices: np.ndarray
) -> RunArguments:
    inputs = arguments.inputs
    return RunArguments(
        take_seeds(arguments.seeds, seed_indices),
        select_rows(group.traced_settings, row_indices),
        inputs.gather_leaves(group.cell_indices[row_indices], seed_indices) if inputs.types else [],
    )


def plan_jobs(
    arguments: SweepArguments, checkpoint_directory: PathLike | None, trace: Tracer
) -> list[Job]:
    """Trace every program, so that an error in any cell is raised before a run starts."""
    # The first trace gives the size of a run's output, before anything is allocated for each cell.
    first = trace(arguments, *get_first_cell(arguments.axes, arguments.points))
    check_result_memory(estimate_result_size(arguments, first))
    return create_jobs(arguments, first, checkpoint_directory)


def create_jobs(
    arguments: SweepArguments, first: Program, checkpoint_directory: PathLike | None
) -> list[Job]:
    """A job for each group of cells. `first` is the program of the first group."""
    groups = group_cells(arguments.axes, arguments.points)
    programs = [first]
    programs += (trace_program(arguments, g.static_settings, g.traced_settings) for g in groups[1:])
    _check_output_types(programs)
    return [
        Job(group, program, _open_checkpoint_store(checkpoint_directory, program))
        for group, program in zip(groups, programs, strict=True)
    ]


def trace_program(arguments: SweepArguments, static: Settings, traced: Columns) -> Program:
    spec = ProgramSpec(
        arguments.trial,
        static,
        select_rows(traced, [0]),
        arguments.inputs.types,
        arguments.layout_run_count,
        arguments.chunk_size,
        arguments.backend,
        compiler.get_thread_options(),
        arguments.may_fall_back,
    )
    return Program(spec)


def estimate_result_size(arguments: SweepArguments, program: Program) -> ResultSize:
    outputs = jax.tree.leaves(program.output_types)
    point_bytes = sum(column[0].nbytes for column in arguments.points.values())
    return ResultSize(
        prod(arguments.grid_shape),
        0 if arguments.reducer else len(arguments.seeds),
        run_bytes=sum(leaf.size * leaf.dtype.itemsize for leaf in outputs),
        cell_bytes=BYTES_PER_AXIS * (1 + len(arguments.axes)) + point_bytes,
    )


def _check_output_types(programs: list[Program]) -> None:
    expected = _format_output_types(programs[0])
    for program in programs:
        if (actual := _format_output_types(program)) != expected:
            raise ValueError(
                "The trial's output must have one shape and dtype in every cell, but it is "
                f"{expected} at {programs[0].spec.static_settings} and {actual} at "
                f"{program.spec.static_settings}. Return a summary, or run a separate sweep for "
                "each."
            )
        if difference := describe_static_difference(programs[0].output_types, program.output_types):
            raise ValueError(
                f"The trial returns a module whose static fields differ between cells: "
                f"{difference}, at {programs[0].spec.static_settings} and "
                f"{program.spec.static_settings}. Return only arrays, such as the loss, or run a "
                "separate sweep for each value."
            )


def _format_output_types(program: Program) -> dict[str, str]:
    leaves = flatten_with_names(program.output_types)
    return {name: format_array_type(leaf) for name, leaf in leaves.items()}


def _open_checkpoint_store(directory: PathLike | None, program: Program) -> CheckpointStore | None:
    if directory is None:
        return None
    if program.executable.has_callback_results:
        warnings.warn(
            "The trial takes values from a Python callback, which the program's fingerprint does "
            "not cover. So resume= neither stores nor reuses its runs.",
            stacklevel=2,
        )
        return None
    return CheckpointStore(directory, program)


def merge_output_marks(jobs: list[Job]) -> list[str]:
    """For each output leaf, the metadata mark that all jobs agree on, or an empty string."""
    marks = zip(*(job.program.executable.output_labels for job in jobs), strict=True)
    return list(map(merge_marks, marks))


def generate_chunks(job: Job, is_done: np.ndarray) -> Iterator[Chunk]:
    """Split the job's unfinished runs into chunks, in seed order. `is_done` is `(cells, seeds)`."""
    cell_indices = job.group.cell_indices
    run_count = len(cell_indices) * is_done.shape[1]
    chunk_size = _choose_chunk_size(job.program, run_count)
    for start in range(0, run_count, chunk_size):
        run_indices = np.arange(start, min(start + chunk_size, run_count))
        seed_indices, row_indices = np.divmod(run_indices, len(cell_indices))
        if (is_pending := ~is_done[cell_indices[row_indices], seed_indices]).any():
            yield Chunk(job, seed_indices[is_pending], row_indices[is_pending])


def _choose_chunk_size(program: Program, run_count: int) -> int:
    layout, _, max_chunk_size, requeues_runs = program.executable.schedule
    tile_count = run_count / layout.width
    tiles_per_chunk = tile_count / TARGET_CHUNK_COUNT
    if requeues_runs:  # slow runs are regrouped into tiles only within a chunk
        tiles_per_chunk = max(tiles_per_chunk, sqrt(tile_count))
    return min(max_chunk_size, program.spec.chunk_size or layout.width * ceil(tiles_per_chunk))


def generate_seed_blocks(program: Program, seed_count: int) -> Iterator[slice]:
    """Split the seeds of a reduced sweep into blocks.

    A block's size depends on its position and not on `seed_count`, so checkpoints stay valid when
    seeds are added. Sizes are powers of two, so the blocks of different programs are nested.
    """
    layout, _, max_chunk_size, _ = program.executable.schedule
    start = 0
    while start < seed_count:
        size = min(max(start // BLOCKS_PER_DOUBLING, layout.width), max_chunk_size)
        size = program.spec.chunk_size or 1 << (size.bit_length() - 1)
        yield slice(start, min(start + size, seed_count))
        start += size


def choose_block_chunk_size(job: Job, seed_count: int) -> int:
    """The maximum number of runs in a chunk of a reduced sweep, unless one block has more."""
    layout, _, max_chunk_size, _ = job.program.executable.schedule
    chunk_size = _choose_chunk_size(job.program, len(job.group.cell_indices) * seed_count)
    if seed_count % layout.width and len(job.group.cell_indices) > 1:
        return min(max(chunk_size, MIN_TILES_PER_CHUNK * layout.width), max_chunk_size)
    return chunk_size


def load_checkpoints(arguments: SweepArguments, job: Job) -> Iterator[tuple[Chunk, Leaves]]:
    """The job's runs that an earlier sweep has stored, with their outputs."""

    def get_input_leaves(seed_indices: np.ndarray, row_indices: np.ndarray) -> Leaves:
        return gather_arguments(arguments, job.group, seed_indices, row_indices).input_leaves

    if store := job.checkpoint_store:
        runs = store.load_runs(np.asarray(arguments.seeds), job.group, get_input_leaves)
        for seed_indices, row_indices, leaves in runs:
            yield Chunk(job, seed_indices, row_indices), leaves
