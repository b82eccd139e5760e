"""Collect the outputs of a sweep's chunks, with a value for every run."""

from collections.abc import Callable
from heapq import merge
from math import prod
from typing import Any, Protocol

import jax
import numpy as np

from jaxnn.data.array_metadata import apply_mark
from jaxnn.io.pytrees import PyTree
from jaxnn.sweeps import debugging
from jaxnn.sweeps.arguments import SweepArguments
from jaxnn.sweeps.grid import SeedSequence
from jaxnn.sweeps.program import Leaves
from jaxnn.sweeps.scheduler import (
    Chunk,
    Job,
    generate_chunks,
    get_run_arguments,
    load_checkpoints,
    merge_output_marks,
)


class Collector(Protocol):
    """Decides which runs share a chunk, and builds a result's values from their outputs."""

    def take_chunk(self) -> Any:
        """The next chunk to compute, or None until a pending one has been stored, or at the end."""

    def store_chunk(self, chunk: Any, leaves: Leaves) -> None:
        """Take the outputs of a chunk from `take_chunk`, and write its checkpoint."""

    def get_values(self) -> tuple[PyTree, SeedSequence]:
        """The values for the seeds that have finished in every cell, and those seeds."""


class RunCollector:
    """The `Collector` of a sweep without `reduce`."""

    def __init__(
        self, arguments: SweepArguments, jobs: list[Job], report_runs: Callable[[int], object]
    ) -> None:
        self._arguments, self._jobs, self._report_runs = arguments, jobs, report_runs
        output_types, self._treedef = jax.tree.flatten(jobs[0].program.output_types)
        shape = prod(arguments.grid_shape), len(arguments.seeds)
        self._is_done = np.zeros(shape, bool)
        self._buffers = [np.empty((*shape, *leaf.shape), leaf.dtype) for leaf in output_types]
        self._has_loaded_checkpoints = False
        self._chunks = merge(
            *(generate_chunks(job, self._is_done) for job in jobs),
            key=lambda chunk: chunk.seed_indices[0],
        )

    def take_chunk(self) -> Chunk | None:
        if not self._has_loaded_checkpoints:
            self._has_loaded_checkpoints = True
            self._load_checkpoints()
        return next(self._chunks, None)

    def store_chunk(self, chunk: Chunk, leaves: Leaves) -> None:
        self._write_outputs(chunk, leaves)
        if store := chunk.job.checkpoint_store:
            store.save_chunk(get_run_arguments(self._arguments, chunk), leaves)
        self._report_runs(len(chunk.seed_indices))

    def get_values(self) -> tuple[PyTree, SeedSequence]:
        index = slice(None) if self._is_done.all() else self._is_done.all(axis=0)
        seeds = np.asarray(self._arguments.seeds)[index]
        shape = *self._arguments.grid_shape, len(seeds)
        leaves = [buffer[:, index].reshape(*shape, *buffer.shape[2:]) for buffer in self._buffers]
        marks = merge_output_marks(self._jobs)
        return jax.tree.unflatten(self._treedef, map(apply_mark, leaves, marks)), seeds

    def _load_checkpoints(self) -> None:
        for job in self._jobs:
            for chunk, leaves in load_checkpoints(self._arguments, job):
                self._write_outputs(chunk, leaves)
        self._report_runs(int(np.count_nonzero(self._is_done)))

    def _write_outputs(self, chunk: Chunk, leaves: Leaves) -> None:
        debugging.check_finite(self._arguments, chunk, leaves)
        index = chunk.job.group.cell_indices[chunk.row_indices], chunk.seed_indices
        for buffer, leaf in zip(self._buffers, leaves, strict=True):
            buffer[index] = leaf
        self._is_done[index] = True
