"""Infer the schema of each column from the training table."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import timezone
from typing import Any

import numpy as np
import pandas as pd

from jaxnn.tabular.ingest.cell_parsing import (
    BOOLEAN_VALUES,
    CURRENCY_SYMBOLS,
    ParseOptions,
    extract_unit,
    format_cell,
    infer_cell_kind,
    is_missing_token,
    normalize_label,
)
from jaxnn.tabular.ingest.columns import (
    IDENTIFIER_KIND,
    INPUT_KINDS,
    Column,
    detect_decimal_mark,
    factorize_cells,
    parse_continuous,
    parse_labels,
)

MAX_LEVELS = 50
ID_NAME_PATTERN = re.compile(r"(?i:(^|[\W_])id\.?$|^id[\W_])|[a-z]I[Dd]$")
_INDEX_NAME_PATTERN = re.compile(r"(?i)(index|key|(.+[\W_])?n[or]\.?|row|unnamed: \d+|#|)")


def infer_schema(
    frame: pd.DataFrame, options: ParseOptions, kinds: Mapping[Any, str]
) -> tuple[list[Column], list[np.ndarray]]:
    """Apply `infer_column` to each column, and exclude unique integers named like an ID."""
    for name, kind in kinds.items():
        if name not in frame.columns or kind not in INPUT_KINDS:
            raise ValueError(
                f"kinds must map column names to one of {INPUT_KINDS}; got {name!r}: {kind!r}."
            )
    options = infer_parse_options(
        options, (cells for name, cells in frame.items() if kinds.get(name) != "category")
    )
    columns, column_values = [], []
    for name, cells in frame.items():
        mark = detect_decimal_mark(cells) if kinds.get(name) == "number" else None
        own_options = options._replace(decimal=options.decimal or mark or None)
        column, values = infer_column(cells, own_options, kinds.get(name))
        is_inferred = column.kind == "number" and name not in kinds and frame.shape[1] > 1
        if is_inferred and _is_row_identifier(column.name, values):
            column = Column(column.name, "row numbers or IDs")
        columns.append(column)
        column_values.append(values)
    return columns, column_values


def infer_column(
    cells: pd.Series, options: ParseOptions, kind: str | None = None
) -> tuple[Column, np.ndarray]:
    """Return a column's schema and values. `kind` defaults to that of the majority of cells."""
    column = Column(str(cells.name), kind or infer_column_kind(cells, options), spelling=options)
    if column.kind == "category":
        return _infer_levels(cells, column, is_declared=bool(kind) or cells.dtype == "category")
    column = column._replace(unit=_infer_unit(cells, column))
    column, values = parse_continuous(cells, column, options)
    present = values[~np.isnan(values)]
    if len(present) == 0 or (np.ptp(present) == 0 and len(present) == len(values)):
        return column._replace(kind="constant" if len(present) else "empty"), values
    low, median, high = map(float, np.quantile(present, [0, 0.5, 1]))
    has_time_of_day = column.kind == "date" and bool(np.ptp(np.round(present % 1, 6)))
    column = column._replace(fill=median, blanks=len(values) - len(present))
    return column._replace(low=low, high=high, clock=has_time_of_day), values


def infer_column_kind(cells: pd.Series, options: ParseOptions) -> str:
    if cells.dtype == "category":
        return "category"
    sample = _sample_cells(cells, options)
    [(kind, count)] = Counter(map(infer_cell_kind, sample)).most_common(1) or [("number", 1)]
    if kind == "category" and len(units := set(map(extract_unit, sample))) == 1 and all(units):
        return "number"
    return kind if count > len(sample) / 2 else "category"


def infer_parse_options(options: ParseOptions, column_cells: Iterable[pd.Series]) -> ParseOptions:
    """Add the decimal marks that are detected in these columns to `options.shown`."""
    text_columns = (cells for cells in column_cells if cells.dtype.kind == "O")
    marks = {
        detect_decimal_mark(_sample_cells(cells, options))
        for cells in text_columns
        if infer_column_kind(cells, options) == "number"
    }
    return options._replace(shown=tuple(sorted({*options.shown, *marks} - {""})))


def find_similar_labels(labels: np.ndarray) -> list[list[str]]:
    """The groups of distinct labels with the same normalized form, by descending frequency."""
    groups: dict[str, list[str]] = {}
    for label, _ in Counter(labels).most_common():
        groups.setdefault(normalize_label(label), []).append(label)
    return [group for group in groups.values() if len(group) > 1]


def merge_similar_labels(labels: np.ndarray, similar: str | None) -> np.ndarray:
    """Merge them if `similar` is "merge". By default, merge only booleans, such as yes and YES."""
    boolean_labels = {*BOOLEAN_VALUES, "yes", "no", ""}
    is_boolean = all(label.casefold() in boolean_labels for label in set(labels))
    if similar == "keep" or not (similar or is_boolean):
        return labels
    canonical = {label: group[0] for group in find_similar_labels(labels) for label in group}
    return np.array([canonical.get(label, label) for label in labels], object)


def _is_row_identifier(name: str, values: np.ndarray) -> bool:
    has_id_name = ID_NAME_PATTERN.search(name) or _INDEX_NAME_PATTERN.fullmatch(name)
    return bool(has_id_name and (values % 1 == 0).all() and pd.Index(values).is_unique)


def _infer_levels(cells: pd.Series, column: Column, is_declared: bool) -> tuple[Column, np.ndarray]:
    options = column.spelling
    if cells.dtype == "category":  # a pandas category named NA is not a missing value
        kept_tokens = map(format_cell, filter(is_missing_token, cells.cat.categories))
        options = options._replace(keep=(*options.keep, *kept_tokens))
    labels = merge_similar_labels(parse_labels(cells, options), options.similar)
    if find_similar_labels(labels):
        options = options._replace(similar="keep")
    counts = Counter(labels)
    missing_count, cardinality = counts[""], len(counts.keys() - {""})
    if len(counts) < 2:
        return column._replace(kind="constant" if cardinality else "empty"), labels
    # In a column of high cardinality, only recurring labels are informative.
    has_high_cardinality = cardinality > max(5, (len(labels) - missing_count) / 2)
    min_count = 5 if has_high_cardinality and not is_declared else 1
    frequent = sorted(
        (label for label in counts if counts[label] >= min_count),
        key=lambda label: (-counts[label], normalize_label(label)),
    )
    levels = tuple(sorted(frequent[:MAX_LEVELS], key=lambda label: (normalize_label(label), label)))
    kind = "category" if levels else IDENTIFIER_KIND
    return column._replace(kind=kind, blanks=missing_count, levels=levels, spelling=options), labels


def _sample_cells(cells: pd.Series, options: ParseOptions) -> list[object]:
    """Up to 200 evenly spaced cells that are not missing."""
    options = options._replace(keep=())
    codes, values = factorize_cells(cells.iloc[:: len(cells) // 2000 + 1], options)
    if not values:
        codes, values = factorize_cells(cells, options)
    present = codes[codes >= 0]
    return [values[code] for code in present[:: len(present) // 200 + 1]]


def _infer_unit(cells: pd.Series, column: Column) -> str:
    """The unit of all numbers, or else the currency of some. For dates, the common time zone."""
    sample = _sample_cells(cells, column.spelling)
    if column.kind == "number":
        units = {extract_unit(cell) for cell in sample if cell != "0"}
        return min(units if len(units) == 1 else units & CURRENCY_SYMBOLS, default="")
    zone = getattr(cells.dtype, "tz", None)
    if sample and all(format_cell(cell).endswith(("Z", "UTC", "+00:00")) for cell in sample):
        return getattr(zone, "key", "UTC")
    if isinstance(zone, timezone):  # pandas parses its offset, but not its name
        return str(timezone(zone.utcoffset(None)))
    return getattr(zone, "key", "")
