"""Validate the arguments of `sweep` and `explain_sweep`."""

from collections.abc import Mapping
from math import prod
from numbers import Integral
from typing import NamedTuple

from numpy.typing import ArrayLike

from jaxnn import compiler
from jaxnn.reducers import CellReducer, ReduceArgument, parse_reducer
from jaxnn.sweeps.grid import (
    Columns,
    Grid,
    GridAxis,
    Seeds,
    SeedSequence,
    Trial,
    check_signature,
    count_cells,
    count_groups,
    count_seeds,
    get_grid_shape,
    parse_grid,
    parse_points,
    parse_seeds,
    parse_seeds_lazily,
)
from jaxnn.sweeps.inputs import Inputs, check_inputs
from jaxnn.sweeps.memory import ResultSize, check_program_count, check_result_memory
from jaxnn.sweeps.result import Result

RESUMABLE_RUN_COUNT = 4096  # a resumable sweep may grow, so its layout is chosen for this count
MAX_PADDED_CHUNK_SIZE = 2**14  # every call is padded to the chunk size


class SweepArguments(NamedTuple):
    """Validated arguments.

    `layout_run_count` stands for all run counts that get the same layout, so that they share their
    programs. On the CPU it is 1 for few runs, and 64 for many. With `may_fall_back`, a named
    backend that does not support the trial falls back to `vmap`.
    """

    trial: Trial
    seeds: SeedSequence
    axes: Mapping[str, GridAxis]
    points: Columns
    inputs: Inputs
    reducer: CellReducer | None
    chunk_size: int | None
    backend: str
    layout_run_count: int
    may_fall_back: bool = False

    @property
    def grid_shape(self) -> tuple[int, ...]:
        return get_grid_shape(self.axes, self.points)


def parse_arguments(
    trial: Trial,
    seeds: Seeds,
    grid: Grid | None,
    points: Mapping[str, ArrayLike] | None,
    inputs: Mapping[str, Result] | None,
    reduce: ReduceArgument | None,
    chunk: int | None,
    is_resumable: bool,
    tuned: bool,
    backend: str,
) -> SweepArguments:
    is_integer = isinstance(chunk, Integral) and not isinstance(chunk, bool)
    if chunk is not None and not (is_integer and chunk > 0):
        raise ValueError(f"chunk must be a positive integer or None; got {chunk!r}.")
    if grid is not None and not hasattr(grid, "items"):
        raise TypeError(f"grid must be a dict from names to values; got {grid!r}.")
    backend = compiler.resolve_backend(backend, tuned)
    reducer = None if reduce is None else parse_reducer(reduce)
    check_result_memory(ResultSize(count_cells(grid), 0 if reducer else count_seeds(seeds)))
    axes = parse_grid(grid)
    columns = parse_points(points, axes)
    results = check_inputs(inputs, [*axes, *columns])
    check_signature(trial, [*axes, *columns, *results])
    check_program_count(program_count := count_groups(axes))
    parsed_seeds = parse_seeds_lazily(seeds) if reducer else parse_seeds(seeds)
    matched = Inputs(results, axes, columns, parsed_seeds)
    run_count = len(parsed_seeds) * prod(get_grid_shape(axes, columns)) // program_count
    run_count = RESUMABLE_RUN_COUNT if is_resumable else run_count
    layout_run_count = compiler.round_run_count(min(run_count, chunk or run_count), backend)
    chunk = chunk and min(chunk, max(run_count, MAX_PADDED_CHUNK_SIZE))
    return SweepArguments(
        trial, parsed_seeds, axes, columns, matched, reducer, chunk, backend, layout_run_count
    )
