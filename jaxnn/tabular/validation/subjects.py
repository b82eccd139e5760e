"""Detect repeated measurements of subjects, and distinguish known subjects from new ones."""

import re
from collections.abc import Container
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn.tabular.ingest.cell_parsing import format_cell, normalize_label
from jaxnn.tabular.ingest.columns import IDENTIFIER_KIND, Column, find_level_indices, is_missing
from jaxnn.tabular.ingest.schema_inference import ID_NAME_PATTERN, infer_column

SUBJECT_KIND = "subject IDs"
MIN_SUBJECT_COUNT = 10
HIGH_CARDINALITY = 20
_SUBJECT_NAME_PATTERN = re.compile(
    r"(?i)(subj(ect)?|patient|participant|person|individual|respondent|user|customer|client"
    r"|student|animal|speaker|employee|name|e-?mail)([\W_]*(id|no|nr|number|code|name))?"
)


class SubjectIndex(NamedTuple):
    """The repeated subjects of the training table.

    Attributes:
        column_indices: The columns that identify a subject.
        hashes: A hash of each subject's key, or none if subjects are not remembered.
        subject_count: The number of subjects.
    """

    column_indices: tuple[int, ...]
    hashes: np.ndarray
    subject_count: int = 0

    def can_recognize(self, columns: list[Column]) -> bool:
        """Whether there are hashes, or the key is one input whose categories the model holds."""
        kinds = [columns[index].kind for index in self.column_indices]
        return len(self.hashes) > 0 or kinds == ["category"]

    def is_known(self, columns: list[Column], column_values: list[np.ndarray]) -> np.ndarray:
        indices = self.column_indices
        if not self.can_recognize(columns):
            return np.zeros(len(column_values[0]), bool)
        if len(self.hashes):
            is_stored = np.isin(_hash_rows(columns, column_values, indices), self.hashes)
        else:
            is_stored = find_level_indices(columns[indices[0]], column_values[indices[0]]) >= 0
        return is_stored & ~_is_key_missing(column_values, indices)

    def get_group_ids(self, columns: list[Column], column_values: list[np.ndarray]) -> np.ndarray:
        """An integer for each subject. A row whose key is missing forms its own group."""
        ids = pd.factorize(_hash_rows(columns, column_values, self.column_indices))[0]
        missing = _is_key_missing(column_values, self.column_indices)
        return np.where(missing, -1 - np.arange(len(ids)), ids)


def parse_long_ids(
    column: Column, cells: pd.Series, values: np.ndarray
) -> tuple[Column, np.ndarray]:
    """Parse numeric IDs again as labels, if they have more digits than a float holds."""
    if values.dtype != object and _is_subject_name(column.name) and (values >= 1e15).any():
        return infer_column(cells, column.spelling, "category")
    return column, values


def exclude_subject_ids(
    columns: list[Column], column_values: list[np.ndarray], declared_names: Container[str]
) -> list[Column]:
    """Exclude each undeclared column of IDs, whose categories or quantiles would disclose them."""

    def holds_ids(column: Column, values: np.ndarray) -> bool:
        if column.name in declared_names or not _is_subject_name(column.name):
            return False
        present = values[~is_missing(values)]
        is_discrete = column.kind == "category" or (
            column.kind == "number" and not any(present % 1)
        )
        return is_discrete and len(set(present)) >= MIN_SUBJECT_COUNT

    pairs = zip(columns, column_values, strict=True)
    return [Column(c.name, SUBJECT_KIND) if holds_ids(c, values) else c for c, values in pairs]


def find_subjects(
    columns: list[Column], column_values: list[np.ndarray]
) -> tuple[SubjectIndex | None, bool]:
    """Return the subjects that the rows repeat, if any, and whether the detection is certain.

    It is certain for a column named like an ID, or if rows agree in most columns. A text column of
    high cardinality, or two columns in one-to-one correspondence, may instead be a closed set of
    categories.
    """
    indices = [i for i, c in enumerate(columns) if c.is_used or c.kind == IDENTIFIER_KIND]
    codes = {i: pd.factorize(column_values[i], use_na_sentinel=False)[0] for i in indices}
    cardinalities = {i: codes[i].max() + 1 for i in indices}
    # With several IDs, a new value of the coarsest is the hardest to predict.
    repeated = sorted((i for i in indices if _is_repeated(codes[i])), key=cardinalities.__getitem__)
    named_keys = [(i,) for i in repeated if _is_subject_name(columns[i].name)]
    input_codes = {i: codes[i] for i in indices if columns[i].is_used}
    certain_keys = named_keys or _find_composite_keys(input_codes)
    equivalent_columns: dict[bytes, list[int]] = {}
    for i in repeated:
        if cardinalities[i] >= HIGH_CARDINALITY and columns[i].kind != "date":
            equivalent_columns.setdefault(codes[i].tobytes(), []).append(i)
    possible_keys = [
        (group[0],)
        for group in equivalent_columns.values()
        if _is_nominal([column_values[i] for i in group])
    ]
    for key in certain_keys or possible_keys[::-1]:
        hashes = np.unique(_hash_rows(columns, column_values, key))
        return SubjectIndex(key, hashes, len(hashes)), bool(certain_keys)
    return None, False


def _is_subject_name(name: str) -> bool:
    return bool(ID_NAME_PATTERN.search(name) or _SUBJECT_NAME_PATTERN.fullmatch(name))


def _is_repeated(codes: np.ndarray) -> bool:
    """Whether there are enough subjects, and half of the rows share theirs with another row."""
    counts = np.bincount(codes)
    return len(counts) >= MIN_SUBJECT_COUNT and np.mean(counts[codes] > 1) >= 0.5


def _is_nominal(equivalent_columns: list[np.ndarray]) -> bool:
    """Whether one-to-one columns hold text, or numbers that are not monotonic in each other."""
    if any(values.dtype == object for values in equivalent_columns):
        return True
    order = np.argsort(equivalent_columns[0])
    differences = (np.diff(values[order]) for values in equivalent_columns[1:])
    return any((difference > 0).any() and (difference < 0).any() for difference in differences)


def _find_composite_keys(codes: dict[int, np.ndarray]) -> list[tuple[int, ...]]:
    """A key of at least half of the columns, if rows repeat in it far more often than by chance."""
    matrix, rng = np.array(list(codes.values()), np.int32), np.random.default_rng(0)
    column_count, row_count = matrix.shape
    collision_entropies = np.array(
        [-np.log(np.sum((np.bincount(column) / row_count) ** 2)) for column in matrix], np.float32
    )
    agreements = []
    for row in rng.permutation(row_count)[:40]:
        matches = matrix == matrix[:, [row]]
        similarities = collision_entropies @ matches
        similarities[row] = -1
        # Intersect three nearest neighbours, since one may agree in a further column by chance.
        neighbours = matches[:, np.argpartition(-similarities, 3)[:3]]
        neighbours = neighbours[:, 2 * neighbours.sum(axis=0) >= column_count]
        if neighbours.size:
            agreements.append(neighbours.all(axis=1))
    key = np.flatnonzero(np.sum(agreements, axis=0) > 0.7 * len(agreements))
    if len(key) < max(2, column_count / 2):
        return []
    observed_ids, permuted_ids = (
        pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(key_codes.T), index=False))[0]
        for key_codes in (matrix[key], rng.permuted(matrix[key], axis=1))
    )
    is_significant = _is_repeated(observed_ids) and permuted_ids.max() > 1.5 * observed_ids.max()
    return [tuple(list(codes)[i] for i in key)] if is_significant else []


def _hash_rows(
    columns: list[Column], column_values: list[np.ndarray], indices: tuple[int, ...]
) -> np.ndarray:
    texts = {
        i: _format_key_values(column_values[i], columns[i].spelling.integer_digits) for i in indices
    }
    return pd.util.hash_pandas_object(pd.DataFrame(texts, dtype=object), index=False).to_numpy()


def _format_key_values(values: np.ndarray, integer_digits: int) -> np.ndarray:
    codes, unique_values = pd.factorize(values, use_na_sentinel=False)
    # Integers keep every digit. Other numbers keep 12, since a file may have rounded the rest.
    texts = [
        f"{value:.12g}"
        if isinstance(value, float) and value % 1
        else normalize_label(format_cell(value, integer_digits))
        for value in unique_values
    ]
    return np.array(texts, object)[codes]


def _is_key_missing(column_values: list[np.ndarray], column_indices: tuple[int, ...]) -> np.ndarray:
    return np.all([is_missing(column_values[i]) for i in column_indices], axis=0)
