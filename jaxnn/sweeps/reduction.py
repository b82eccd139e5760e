"""`sweep(reduce=…)`: summarize blocks of seeds, and merge their states in seed order."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from heapq import merge
from math import prod
from typing import NamedTuple

import jax
import numpy as np

from jaxnn.data.array_metadata import flatten_with_names
from jaxnn.data.arrays import format_array_type
from jaxnn.io.pytrees import PyTree
from jaxnn.reducers import CellReducer
from jaxnn.sweeps import debugging
from jaxnn.sweeps.arguments import SweepArguments
from jaxnn.sweeps.checkpoints import BlockStore
from jaxnn.sweeps.grid import SeedSequence, take_seeds
from jaxnn.sweeps.memory import check_state_memory
from jaxnn.sweeps.program import Leaves
from jaxnn.sweeps.scheduler import (
    Job,
    choose_block_chunk_size,
    generate_seed_blocks,
    get_run_arguments,
)

PROBE_RUN_COUNTS = 1, 2, 7


@dataclass(eq=False)
class Block:
    """Some rows of a job, each with the seeds in `seed_slice`, and their state once it is known."""

    job: Job
    rows: np.ndarray
    seed_slice: slice
    state: Leaves | None = None

    @property
    def seed_count(self) -> int:
        return self.seed_slice.stop - self.seed_slice.start

    @property
    def run_count(self) -> int:
        return len(self.rows) * self.seed_count

    @property
    def seed_indices(self) -> np.ndarray:
        return np.tile(np.arange(self.seed_slice.start, self.seed_slice.stop), len(self.rows))

    @property
    def row_indices(self) -> np.ndarray:
        return np.repeat(self.rows, self.seed_count)


class BlockChunk(NamedTuple):
    """The blocks that one call computes."""

    job: Job
    blocks: list[Block]

    @property
    def seed_indices(self) -> np.ndarray:
        return np.concatenate([block.seed_indices for block in self.blocks])

    @property
    def row_indices(self) -> np.ndarray:
        return np.concatenate([block.row_indices for block in self.blocks])


class CheckedReducer:
    """A reducer over flat states, which raises if the shape or the dtype of a state changes.

    It is first applied to random values of `output_types`, so that most errors precede the runs.
    """

    def __init__(self, reducer: CellReducer, output_types: PyTree) -> None:
        self._reducer, self._output_treedef = reducer, jax.tree.structure(output_types)
        rng = np.random.default_rng(0)

        def sample_outputs(run_count: int) -> Leaves:
            shapes = [((1, run_count, *t.shape), t.dtype) for t in jax.tree.leaves(output_types)]
            return [rng.uniform(0, 2, shape).astype(dtype) for shape, dtype in shapes]

        with warnings.catch_warnings(action="ignore"):
            first_outputs = jax.tree.unflatten(self._output_treedef, sample_outputs(1))
            self._example = reducer.summarize_cells(first_outputs, np.zeros(1, np.uint32))
            self.example_leaves, self._treedef = jax.tree.flatten(self._example)
            state = self.example_leaves
            for count in PROBE_RUN_COUNTS:
                seeds = np.arange(count, dtype=np.uint32)
                state = self.merge_states(state, self.summarize_runs(sample_outputs(count), seeds))
            self.finalize_state(state, ())

    @property
    def cell_bytes(self) -> int:
        """The memory for one cell: its state, and the copy that Ctrl-C returns."""
        return 2 * sum(leaf.nbytes for leaf in self.example_leaves)

    def summarize_runs(self, outputs: Leaves, seeds: np.ndarray) -> Leaves:
        """The state for `outputs`, whose leading axes are `(cells, seeds)`."""
        state = self._reducer.summarize_cells(
            jax.tree.unflatten(self._output_treedef, outputs), seeds
        )
        return self._flatten_state(state, f"summarize of {len(seeds)} run(s)")

    def merge_states(self, earlier: Leaves, later: Leaves) -> Leaves:
        state = self._reducer.merge_cells(
            *(jax.tree.unflatten(self._treedef, leaves) for leaves in (earlier, later))
        )
        return self._flatten_state(state, "merge")

    def finalize_state(self, state: Leaves, grid_shape: tuple[int, ...]) -> PyTree:
        values = self._reducer.finalize_cells(jax.tree.unflatten(self._treedef, state))
        return jax.tree.map(lambda leaf: leaf.reshape(grid_shape + leaf.shape[1:])[()], values)

    def _flatten_state(self, state: PyTree, operation: str) -> Leaves:
        leaves, treedef = jax.tree.flatten(state)
        expected = self._treedef, [(leaf.shape[1:], leaf.dtype) for leaf in self.example_leaves]
        if (treedef, [(leaf.shape[1:], leaf.dtype) for leaf in leaves]) != expected:
            raise ValueError(
                f"reduce: the reducer's state changes shape or dtype. It is {_format_state(state)} "
                f"after {operation}, but was {_format_state(self._example)} for one run."
            )
        return leaves


def _format_state(state: PyTree) -> str:
    leaves = flatten_with_names(state).items()
    return str({name: format_array_type(leaf[0, ...]) for name, leaf in leaves})


class ReducingCollector:
    """The `Collector` of a sweep with `reduce`.

    Blocks wait in a queue until all earlier ones have finished, so the order of the merges is
    fixed. `max_queue_length` bounds the memory that a slow block can hold up.
    """

    def __init__(
        self,
        arguments: SweepArguments,
        jobs: list[Job],
        report_runs: Callable[[int], object],
        max_queue_length: int,
    ) -> None:
        assert arguments.reducer
        self._arguments, self._report_runs = arguments, report_runs
        self._max_queue_length = max_queue_length
        self._reducer = CheckedReducer(arguments.reducer, jobs[0].program.output_types)
        # User code has no reliable hash, so its checkpoints hold the outputs instead of the states.
        self._parameters = arguments.reducer.get_parameters()
        self._cell_count, examples = prod(arguments.grid_shape), self._reducer.example_leaves
        check_state_memory(self._cell_count, self._reducer.cell_bytes)
        self._state = [np.empty((self._cell_count, *e.shape[1:]), e.dtype) for e in examples]
        self._merged_run_count = self._max_seed_count = 0
        self._snapshot: tuple[Leaves, int] | None = None  # when all cells had equally many seeds
        self._queue: deque[Block] = deque()
        self._is_merging = False
        self._chunks = self._pack_blocks(self._generate_blocks(jobs))

    def take_chunk(self) -> BlockChunk | None:
        while len(self._queue) < self._max_queue_length and (chunk := next(self._chunks, None)):
            self._queue.extend(chunk.blocks)
            if chunk.blocks[0].state is None:
                return chunk
            self._merge_finished_blocks()
        return None

    def store_chunk(self, chunk: BlockChunk, leaves: Leaves) -> None:
        debugging.check_finite(self._arguments, chunk, leaves)
        for block in chunk.blocks:
            shape, count = (len(block.rows), block.seed_count), block.run_count
            outputs = [leaf[:count].reshape(shape + leaf.shape[1:]) for leaf in leaves]
            leaves = [leaf[count:] for leaf in leaves]
            block.state = self._summarize_outputs(block, outputs)
            if store := self._open_store(block):
                runs = get_run_arguments(self._arguments, block)
                store.save_rows(runs, block.state if self._parameters else outputs)
        self._merge_finished_blocks()

    def get_values(self) -> tuple[PyTree, SeedSequence]:
        if self._snapshot is None:
            return None, self._arguments.seeds[:0]
        state, seed_count = self._snapshot
        values = self._reducer.finalize_state(state, self._arguments.grid_shape)
        return values, self._arguments.seeds[:seed_count]

    def _generate_blocks(self, jobs: list[Job]) -> Iterator[Block]:
        """All blocks in seed order. Those that a checkpoint holds have their state."""
        seed_count = len(self._arguments.seeds)

        def generate_whole_blocks(job: Job) -> Iterator[Block]:
            rows = np.arange(len(job.group.cell_indices))
            for seed_slice in generate_seed_blocks(job.program, seed_count):
                yield Block(job, rows, seed_slice)

        for whole in merge(*map(generate_whole_blocks, jobs), key=lambda b: b.seed_slice.start):
            job, rows, seed_slice = whole.job, whole.rows, whole.seed_slice
            row_count = max(1, self._get_chunk_size(job) // whole.seed_count)
            if (store := self._open_store(whole)) and store.directory.exists():
                row_keys = []
                for block in _split_block(whole, rows, row_count):
                    row_keys += store.encode_rows(get_run_arguments(self._arguments, block))
                for stored_rows, leaves in store.load_rows(row_keys):
                    block = Block(job, stored_rows, seed_slice, leaves)
                    if not self._parameters:
                        block.state = self._summarize_outputs(block, leaves)
                    rows = np.setdiff1d(rows, stored_rows, assume_unique=True)
                    yield block
            yield from _split_block(whole, rows, row_count)

    def _pack_blocks(self, blocks: Iterator[Block]) -> Iterator[BlockChunk]:
        """Join consecutive blocks of one job, so that small blocks cause no further calls."""
        chunk, free_run_count = None, 0
        for block in blocks:
            is_stored = block.state is not None
            if chunk and (
                is_stored or block.job is not chunk.job or block.run_count > free_run_count
            ):
                yield chunk
                chunk = None
            if not chunk:
                chunk = BlockChunk(block.job, [])
                free_run_count = 0 if is_stored else self._get_chunk_size(block.job)
            chunk.blocks.append(block)
            free_run_count -= block.run_count
        if chunk:
            yield chunk

    def _get_chunk_size(self, job: Job) -> int:
        return choose_block_chunk_size(job, len(self._arguments.seeds))

    def _open_store(self, block: Block) -> BlockStore | None:
        if not (store := block.job.checkpoint_store):
            return None
        content = self._parameters, list(flatten_with_names(block.job.program.output_types))
        return BlockStore(store.directory, repr(content), self._get_seeds(block))

    def _get_seeds(self, block: Block) -> np.ndarray:
        return take_seeds(self._arguments.seeds, block.seed_slice)

    def _summarize_outputs(self, block: Block, outputs: Leaves) -> Leaves:
        return self._reducer.summarize_runs(outputs, self._get_seeds(block))

    def _merge_finished_blocks(self) -> None:
        # A merge that Ctrl-C has cut short cannot be repeated, so none follows it.
        while not self._is_merging and self._queue and (state := self._queue[0].state) is not None:
            block = self._queue[0]
            self._is_merging = True
            cells = block.job.group.cell_indices[block.rows]
            if block.seed_slice.start:
                state = self._reducer.merge_states([leaf[cells] for leaf in self._state], state)
            for buffer, leaf in zip(self._state, state, strict=True):
                buffer[cells] = leaf
            self._merged_run_count += block.run_count
            self._max_seed_count = max(self._max_seed_count, block.seed_slice.stop)
            if self._merged_run_count == self._cell_count * self._max_seed_count:
                self._snapshot = [leaf.copy() for leaf in self._state], self._max_seed_count
            self._queue.popleft()
            self._is_merging = False
            self._report_runs(block.run_count)


def _split_block(block: Block, rows: np.ndarray, row_count: int) -> Iterator[Block]:
    for start in range(0, len(rows), row_count):
        yield Block(block.job, rows[start : start + row_count], block.seed_slice)


def reduce_values(arguments: SweepArguments, reducer: CellReducer, values: PyTree) -> PyTree:
    """Reduce the values of all runs, with leading axes `(*grid, seeds)`, as one block."""
    grid_shape, seeds = arguments.grid_shape, take_seeds(arguments.seeds, slice(None))
    outputs = jax.tree.map(
        lambda leaf: np.asarray(leaf).reshape(prod(grid_shape), *leaf.shape[len(grid_shape) :]),
        values,
    )
    types = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[2:], leaf.dtype), outputs)
    checked = CheckedReducer(reducer, types)
    state = checked.summarize_runs(jax.tree.leaves(outputs), seeds)
    return checked.finalize_state(state, grid_shape)
