"""The steps of `jaxnn fit` and `jaxnn predict` between the table reader and the estimator."""

import re
from collections.abc import Iterable
from contextlib import suppress
from difflib import get_close_matches

import numpy as np
import pandas as pd

from jaxnn.tabular.estimators import Classifier, Regressor
from jaxnn.tabular.ingest.cell_parsing import (
    ParseOptions,
    create_parse_options,
    format_cell,
    is_missing_token,
    normalize_label,
    normalize_name,
)
from jaxnn.tabular.ingest.columns import factorize_cells, parse_labels
from jaxnn.tabular.ingest.limits import LIMITS
from jaxnn.tabular.ingest.schema_inference import (
    find_similar_labels,
    infer_column,
    infer_column_kind,
    merge_similar_labels,
)
from jaxnn.tabular.ingest.summary_rows import find_total_rows
from jaxnn.tabular.ingest.table_reader import Table
from jaxnn.tabular.messages import format_rows, format_values

MIN_ROW_COUNT = 10


def parse_line_ranges(arguments: Iterable[str]) -> set[int]:
    """Convert the arguments of --skip-rows, such as 2 or 1-3,5, to line numbers."""
    lines: set[int] = set()
    for text in (text for argument in arguments for text in argument.split(",")):
        match = re.fullmatch(r"([1-9]\d*)(?:-(\d+))?", text.strip())
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise ValueError(f"--skip-rows takes line numbers from 1, as in 1-3,5; got {text!r}.")
        lines.update(span[: 2 * LIMITS["rows"]])
    return lines


def get_skipped_layout(table: Table, skipped_lines: set[int]) -> dict[str, object]:
    """The arguments with which `read_table` skips the same leading rows. Model files store them."""
    first_line = table.cells.index[(table.cells != "").any(axis=1)][0]
    start = table.header_line or first_line
    return {
        "preamble_lines": sorted(line for line in skipped_lines if line < start),
        "subheader_count": sum(bool(start < line < first_line) for line in skipped_lines),
    }


def get_known_labels(estimator: Classifier | Regressor) -> set[str]:
    """The categories, classes and --keep words of training, which mark a row as data."""
    levels = (level for column in estimator.columns_ for level in column.levels)
    kept = create_parse_options(estimator.spelling).keep
    return set(map(format_cell, [*levels, *kept, *getattr(estimator, "classes_", ())]))


def find_column(name: str, table: Table) -> str:
    """Resolve a column name, ignoring case and whitespace. "first" and "last" are also accepted."""
    names = list(table.cells)
    aliases = {"first": names[0], "last": names[-1]}
    if match := _match_name(name, names) or aliases.get(normalize_label(name)):
        return match
    if not table.header_line:
        hint = (
            f'The file has no header: give a number from 1 to {len(names)}, or "last", or --header.'
        )
    elif suggestion := _suggest_name(name, names):
        hint = f"Did you mean {suggestion!r}?"
    else:
        hint = f"The columns are {', '.join(map(repr, names[:30]))}."
    raise ValueError(" ".join([f"There is no column {name!r}.", hint, *table.notes]))


def find_columns(occurrences: list[list[str]], table: Table) -> list[str]:
    """Resolve the arguments of a repeatable option. Each is a name or a comma-separated list."""
    arguments = [argument for occurrence in occurrences for argument in occurrence]
    names = [
        name
        for argument in arguments
        for name in ([argument] if _match_name(argument, table.cells) else argument.split(","))
    ]
    return [find_column(name, table) for name in names]


def select_usable_rows(
    cells: pd.DataFrame,
    target: str,
    task: str | None,
    options: ParseOptions,
    min_row_count: int = MIN_ROW_COUNT,
) -> tuple[pd.DataFrame, list[str]]:
    """Drop summary rows and rows with a missing target. Returns the rest, and notes on these."""
    missing = parse_labels(cells[target], options) == ""
    if task != "classify" and infer_column_kind(cells[target], options) == "number":
        with suppress(ValueError):  # `parse_targets` raises it, unless its row is dropped
            missing = np.isnan(infer_column(cells[target], options, "number")[1])
    tokens = sorted(set(filter(is_missing_token, map(format_cell, cells[target][missing]))) - {""})
    hint = f" ({format_values(tokens)} is a blank, unless you --keep it)" if tokens else ""
    unlabelled, nonempty = cells.index[missing], cells[(cells != "").any(axis=1)]
    totals = find_total_rows(nonempty, options, unlabelled)
    dropped = {
        f"they have no target{hint}": unlabelled.intersection(nonempty.index).difference(totals),
        "they sum up the others": totals,
    }
    notes = [f"Left out {format_rows(rows)}: {why}." for why, rows in dropped.items() if len(rows)]
    cells = cells.drop(unlabelled.union(totals))
    if len(cells) < min_row_count:
        raise ValueError(
            f"There are too few rows: {len(cells)} with a target, and {min_row_count} are needed."
        )
    return cells, notes


def select_predicted_rows(
    cells: pd.DataFrame, options: ParseOptions, known_labels: set[str]
) -> tuple[pd.Index, list[str]]:
    """The rows that are neither totals nor without any value, and notes on the others."""
    options = options._replace(keep=(*options.keep, *known_labels))
    empty = cells.index
    for _, column in cells.items():
        empty = empty[factorize_cells(column.loc[empty], options)[0] < 0]
    totals = find_total_rows(cells.drop(empty), options, empty)
    dropped = {"they have no values": empty, "they sum up the others": totals}
    notes = [f"No prediction for {format_rows(r)}: {why}." for why, r in dropped.items() if len(r)]
    return cells.index.drop(empty.union(totals)), notes


def parse_targets(
    cells: pd.Series, task: str | None, options: ParseOptions
) -> tuple[type[Classifier | Regressor], np.ndarray]:
    """Return the estimator class and the targets. Consecutive integers from 0 or 1 are classes."""
    labels, is_numeric = parse_labels(cells, options), infer_column_kind(cells, options) == "number"
    if task == "regress" and not is_numeric:
        raise ValueError(f"The target {cells.name!r} holds words. Use --task classify.")
    is_zero_padded = any(re.fullmatch(r"0\d+", label) for label in set(labels))
    is_code = is_zero_padded and len(set(labels)) <= len(labels) / 4  # such as 07030
    if task == "regress" or (task is None and is_numeric and not is_code):
        _, values = infer_column(cells, options, "number")
        levels = np.unique(values)
        if len(levels) == 1:
            raise ValueError(
                f"The target {cells.name!r} has only one value or class: {levels[0]:g}."
            )
        is_consecutive = levels[0] in (0, 1) and (np.diff(levels) == 1).all()
        is_class_index = is_consecutive and len(levels) <= min(20, len(values) / 4)
        if task or not (len(levels) == 2 or is_class_index):
            return Regressor, values
    return Classifier, _canonicalize_classes(cells, labels, options.similar)


def _canonicalize_classes(cells: pd.Series, labels: np.ndarray, similar: str | None) -> np.ndarray:
    """Label each row with the most frequent original text of its class."""
    labels = merge_similar_labels(labels, similar)
    if not similar and (groups := find_similar_labels(labels)):
        raise ValueError(
            f"The target {cells.name!r} has {format_values(groups[0])}, which may or may not be "
            "one class. Use --similar merge or --similar keep."
        )
    if len(set(labels)) > max(2, len(labels) / 2):
        raise ValueError(
            f"The target {cells.name!r} has {len(set(labels))} classes in {len(labels)} rows: "
            "too few rows for each. Choose another column, or --task regress."
        )
    texts = cells.map(lambda cell: cell.strip() if isinstance(cell, str) else format_cell(cell))
    return texts.groupby(labels).transform(lambda group: group.mode()[0]).to_numpy(object)


def build_group_labels(cells: pd.DataFrame, options: ParseOptions) -> pd.Series:
    """Join the columns into one label per row, which is missing if any of them is."""
    labels = pd.DataFrame(
        {name: parse_labels(column, options) for name, column in cells.items()}, cells.index
    )
    first, *rest = (column for _, column in labels.items())
    return (first.str.cat(rest, sep="|") if rest else first).where((labels != "").all(axis=1), "")


def align_columns(estimator: Classifier | Regressor, table: Table) -> pd.DataFrame:
    """Rename and reorder the table's columns to match those that `estimator` was trained on."""
    expected, cells = [column.name for column in estimator.columns_], table.cells
    has_feature_names = hasattr(estimator, "feature_names_in_")
    is_positional = not has_feature_names or (
        not table.header_line and all(map(str.isdigit, expected))
    )
    if is_positional and cells.shape[1] == len(expected):  # the training columns but the target
        cells = cells.set_axis(expected, axis=1)
    others = [name for name in cells if name not in expected]
    matches = {name: name if name in cells else _match_name(name, others) for name in expected}
    if absent := [c.name for c in estimator.columns_ if c.is_used and not matches[c.name]]:
        if not table.header_line:
            hint = "The file needs a header."
        elif suggestion := _suggest_name(absent[0], set(others) - set(matches.values())):
            hint = f"Is {suggestion!r} meant?"
        else:
            hint = "Add it, with blank cells if necessary."
        message = f"The model needs the column(s) {', '.join(map(repr, absent))}."
        raise ValueError(" ".join([message, hint, *table.notes]))
    columns = {name: cells[match] if match else "" for name, match in matches.items()}
    frame = pd.DataFrame(columns, cells.index, dtype=object)
    return frame if has_feature_names else frame.set_axis(range(len(expected)), axis=1)


def compute_output_columns(
    estimator: Classifier | Regressor,
    frame: pd.DataFrame,
    level: float | None,
    options: ParseOptions,
) -> dict[str, np.ndarray]:
    """The columns that `jaxnn predict` writes."""
    if isinstance(estimator, Classifier) and level is not None:
        raise ValueError("--interval is for numbers. This model gives classes, with probabilities.")
    outputs = estimator._compute_outputs(frame, level, options._asdict())
    if isinstance(estimator, Classifier):
        pairs = zip(estimator.classes_, outputs.T, strict=True)
        probabilities = {f"p({label})": column.round(6) for label, column in pairs}
        return {"prediction": estimator.classes_[outputs.argmax(axis=1)], **probabilities}
    # Keep six digits of the target's standard deviation, or of a skewed target's smallest values.
    intervals = next(iter(estimator.cases_.values())).intervals
    transform = intervals.log_transform if intervals else None
    resolution = min(1, 1000 * (transform.min_target - transform.origin)) if transform else 1
    digits = int(6 - np.floor(np.log10(estimator.scale_ * resolution)))
    return dict(zip(("prediction", "lower", "upper"), outputs.round(digits).T + 0.0, strict=False))


def expand_output_columns(
    columns: dict[str, np.ndarray], rows: pd.Index, all_rows: pd.Index
) -> dict[str, np.ndarray]:
    """Give empty cells to the rows without a prediction, so that the output stays aligned."""
    if len(rows) == len(all_rows):
        return columns
    frame = pd.DataFrame(columns, rows, dtype=object).reindex(all_rows, fill_value="")
    return {name: frame[name].to_numpy() for name in columns}


def _match_name(name: str, names: Iterable[str]) -> str | None:
    matches = [other for other in names if normalize_name(other) == normalize_name(name)]
    if len(matches) > 1 and name not in matches:
        raise ValueError(
            f"{name!r} could be any of the columns {format_values(matches)}. Write it exactly."
        )
    return name if name in matches else next(iter(matches), None)


def _suggest_name(name: str, names: Iterable[str]) -> str | None:
    by_key = {normalize_label(other): other for other in names}
    return next((by_key[key] for key in get_close_matches(normalize_label(name), by_key, 1)), None)
