"""Checkpoints of a sweep: one directory for each program, and one file for each finished chunk."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxnn.io import npz_format
from jaxnn.io.atomic_write import PathLike
from jaxnn.io.partial_files import remove_stale_partial_files
from jaxnn.io.pytrees import PyTree
from jaxnn.sweeps.grid import CellGroup
from jaxnn.sweeps.program import Leaves, Program, RunArguments

DIGEST_BYTES = 16


class CheckpointStore:
    """The finished chunks of one program.

    A file holds its own seeds, traced settings and digests of the inputs, so any sweep of the same
    program can reuse it.
    """

    def __init__(self, root_directory: PathLike, program: Program) -> None:
        self.directory = Path(root_directory, program.fingerprint)
        self.directory.mkdir(parents=True, exist_ok=True)
        remove_stale_partial_files(self.directory)

    def save_chunk(self, runs: RunArguments, leaves: Leaves) -> None:
        seeds, columns = runs.seeds, list(runs.traced_settings.values())
        input_digests = _hash_rows(runs.input_leaves, len(seeds))
        digest = _hash_bytes(seeds.tobytes(), *_encode_rows(columns, len(seeds)), input_digests)
        content = {"program": self.directory.name, "seeds": seeds, "traced": columns}
        content |= {"inputs": input_digests, "leaves": leaves}
        npz_format.write_file(self.directory / f"{seeds[0]:010}-{digest}.npz", "chunk", content)

    def load_runs(
        self,
        seeds: np.ndarray,
        group: CellGroup,
        get_input_leaves: Callable[[np.ndarray, np.ndarray], Leaves],
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Leaves]]:
        """Load the stored runs that match `seeds`, the rows of `group`, and their inputs.

        Yields, for each file, the runs' seed indices, row indices and result leaves.
        """
        columns = list(group.traced_settings.values())
        rows_by_key = _group_rows(_encode_rows(columns, len(group.cell_indices)))
        sort_order = np.argsort(seeds, kind="stable")
        sorted_seeds = seeds[sort_order]
        for chunk in _read_files(self.directory, "chunk"):
            if chunk["program"] != self.directory.name:
                continue
            positions = np.searchsorted(sorted_seeds, chunk["seeds"]).clip(max=len(seeds) - 1)
            seed_indices = sort_order[positions]
            stored_keys = _encode_rows(chunk["traced"], len(seed_indices))
            matching_runs = np.flatnonzero(seeds[seed_indices] == chunk["seeds"]).tolist()
            pairs = [
                (run, row) for run in matching_runs for row in rows_by_key.get(stored_keys[run], ())
            ]
            run_indices, row_indices = np.array(pairs, int).reshape(-1, 2).T
            if pairs and (input_leaves := get_input_leaves(seed_indices[run_indices], row_indices)):
                digests = _hash_rows(input_leaves, len(pairs))
                is_same = (digests == chunk["inputs"][run_indices]).all(axis=1)
                run_indices, row_indices = run_indices[is_same], row_indices[is_same]
            leaves = [leaf[run_indices] for leaf in chunk["leaves"]]
            yield seed_indices[run_indices], row_indices, leaves


class BlockStore:
    """The checkpoints of a reduced sweep for one block of seeds, with a row for each cell.

    Each block has its own directory, so resuming needs no index that grows with the seeds.
    `content` identifies what the rows hold.
    """

    def __init__(self, program_directory: Path, content: str, seeds: np.ndarray) -> None:
        digest = _hash_bytes(content.encode(), seeds.tobytes())
        self.directory = program_directory / f"{seeds[0]:010}-{digest}"
        self._seed_count = len(seeds)

    def encode_rows(self, runs: RunArguments) -> list[bytes]:
        """A key for each cell, from its settings and inputs. Its runs are consecutive in `runs`."""
        row_count = len(runs.seeds) // self._seed_count
        columns = [column[:: self._seed_count] for column in runs.traced_settings.values()]
        return _encode_rows([*columns, _hash_rows(runs.input_leaves, row_count)], row_count)

    def save_rows(self, runs: RunArguments, leaves: Leaves) -> None:
        keys = self.encode_rows(runs)
        table = np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), -1)
        self.directory.mkdir(exist_ok=True)
        path = self.directory / f"{_hash_bytes(*keys)}.npz"
        npz_format.write_file(path, "block", {"keys": table, "leaves": leaves})

    def load_rows(self, keys: Sequence[bytes]) -> Iterator[tuple[np.ndarray, Leaves]]:
        """Yield indices into `keys`, each at most once, and the stored leaves for them."""
        rows_by_key = _group_rows(keys)
        for block in _read_files(self.directory, "block"):
            stored_keys = enumerate(map(bytes, block["keys"]))
            if pairs := [(i, row) for i, key in stored_keys for row in rows_by_key.pop(key, ())]:
                stored_rows, rows = np.array(pairs).T
                yield rows, [leaf[stored_rows] for leaf in block["leaves"]]


def _read_files(directory: Path, expected_kind: str) -> Iterator[PyTree]:
    for path in sorted(directory.glob("*.npz")):
        try:
            kind, content = npz_format.read_file(path)
        except npz_format.FormatError:
            continue  # truncated or corrupt, so its runs are recomputed
        if kind == expected_kind:
            yield content


def _group_rows(keys: Sequence[bytes]) -> dict[bytes, list[int]]:
    rows_by_key: dict[bytes, list[int]] = {}  # a random search may draw one point twice
    for row, key in enumerate(keys):
        rows_by_key.setdefault(key, []).append(row)
    return rows_by_key


def _hash_bytes(*parts: bytes | np.ndarray) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[: 2 * DIGEST_BYTES]  # type: ignore[arg-type]


def _hash_rows(leaves: Leaves, row_count: int) -> np.ndarray:
    """Split every leaf into `row_count` parts, and give a row of digest bytes for each part."""
    if not leaves:
        return np.zeros((row_count, 0), np.uint8)
    table = np.hstack([np.ravel(leaf).view(np.uint8).reshape(row_count, -1) for leaf in leaves])
    digests = b"".join(hashlib.sha256(row).digest()[:DIGEST_BYTES] for row in table)
    return np.frombuffer(digests, np.uint8).reshape(row_count, DIGEST_BYTES)


def _encode_rows(columns: list[np.ndarray], row_count: int) -> list[bytes]:
    """A hashable key for each row of `columns`, independent of the bit width of their dtypes."""
    widened = [
        column.astype(float if column.dtype.kind == "f" else np.int64).reshape(row_count, -1)
        for column in columns
    ]
    table = np.hstack(
        [np.zeros((row_count, 1), np.int64), *(column.view(np.int64) for column in widened)]
    )
    return table.view(f"V{table[0].nbytes}").ravel().tolist()
