"""Messages about a table: excluded columns, ambiguous values, and inputs outside training."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxnn.tabular.ingest.cell_parsing import BOOLEAN_VALUES, SPREADSHEET_ERRORS, format_cell
from jaxnn.tabular.ingest.columns import Column, find_level_indices, is_missing
from jaxnn.tabular.ingest.schema_inference import find_similar_labels
from jaxnn.tabular.messages import format_rows, format_values
from jaxnn.tabular.validation.scenarios import Scenario
from jaxnn.tabular.validation.subjects import SUBJECT_KIND


class TableWarning(UserWarning):
    """Part of a table was excluded, is ambiguous, or differs from the training data.

    `fit` warns of excluded columns, rare categories, similar labels and repeated subjects.
    Prediction warns of new categories, unexpected missing values, numbers further outside the
    training range than it is wide, and dates more than a tenth of it outside.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     warnings.simplefilter("ignore", TableWarning)
        ...     warnings.warn("Left out 'id'.", TableWarning)
        >>> caught
        []
    """


def describe_excluded_columns(columns: list[Column]) -> list[str]:
    names_by_reason: dict[str, list[str]] = {}
    for column in columns:
        if not column.is_used:
            names_by_reason.setdefault(column.kind, []).append(column.name)
    return [
        f"Left out {format_values(names)}: {reason}."
        + (" remember_subjects=True keeps them." if reason == SUBJECT_KIND else "")
        + (" kinds= can keep them." if "or IDs" in reason else "")
        for reason, names in names_by_reason.items()
    ]


def diagnose_training_data(
    columns: list[Column], frame: pd.DataFrame, column_values: list[np.ndarray]
) -> list[str]:
    return [
        f"Column {column.name!r} {note}"
        for column, (_, cells), values in zip(columns, frame.items(), column_values, strict=True)
        for note in _diagnose_training_column(column, cells, values)
    ]


def diagnose_prediction_data(
    columns: list[Column], frame: pd.DataFrame, column_values: list[np.ndarray]
) -> list[str]:
    triples = zip(columns, (cells for _, cells in frame.items()), column_values, strict=True)
    inputs, rows = [triple for triple in triples if triple[0].is_used], frame.index
    notes = [
        f"Column {column.name!r} {note}"
        for column, cells, values in inputs
        for note in _diagnose_prediction_column(column, cells, values)
    ]
    if (empty := np.all([is_missing(values) for *_, values in inputs], axis=0)).any():
        notes.append(f"Every input is blank in {format_rows(rows[empty])}.")
    return notes


def describe_reported_scenario(name: str, scenario: Scenario, columns: list[Column]) -> list[str]:
    """Explain `scores_`, if it refers to a scenario that the caller did not request."""
    if name != "new subjects":
        return []
    return [
        f"{describe_subjects(scenario, columns)} scores_ are for new subjects. To recognize known "
        "ones, set remember_subjects=True. If you only predict new ones, pass groups=."
    ]


def describe_subjects(scenario: Scenario, columns: list[Column]) -> str:
    subjects = scenario.selector.subjects
    assert subjects is not None
    names = format_values([columns[index].name for index in subjects.column_indices])
    return f"The rows repeat {subjects.subject_count:,} subjects, as told by {names}."


def _diagnose_training_column(
    column: Column, cells: pd.Series, values: np.ndarray
) -> Iterator[str]:
    yield from _diagnose_missing_values(column, cells, values)
    if column.kind == "category":
        if (rare := find_level_indices(column, values) < 0).any():
            yield f"has no input for its rarer categories, in {format_rows(cells.index[rare])}."
        if similar := find_similar_labels(np.array(column.levels, object)):
            yield (
                f"keeps {format_values(similar[0])} apart. If they mean the same, say --similar "
                "merge."
            )
    elif column.kind == "number" and len(values) > 9 and (np.diff(values) == 1).all():
        yield "rises by 1 in each row. If it only numbers the rows, leave it out (--drop)."


def _diagnose_missing_values(column: Column, cells: pd.Series, values: np.ndarray) -> Iterator[str]:
    """Name the tokens that may not have meant a missing value, such as the region NA."""
    if not column.is_used:
        return
    labels = cells[is_missing(values)].dropna().astype(object).map(format_cell)
    tokens = set(labels) - {"", *column.spelling.blank}
    is_category = column.kind == "category"
    if tokens := {t for t in tokens if is_category or t.casefold() in SPREADSHEET_ERRORS}:
        hint = " If one is a category, --keep it." if is_category else ""
        rows = format_rows(labels.index[labels.isin(tokens)])
        yield f"has {format_values(sorted(tokens))}, read as a missing value, in {rows}.{hint}"


def _diagnose_prediction_column(
    column: Column, cells: pd.Series, values: np.ndarray
) -> Iterator[str]:
    if not len(rows := cells.index):
        return
    if column.kind != "category" or not column.blanks:
        yield from _diagnose_missing_values(column, cells, values)
    if (missing := is_missing(values)).all():
        yield "is wholly blank, so the predictions make no use of it."
        return
    if missing.any() and not column.blanks:
        fill = "none of the categories" if column.kind == "category" else "the median"
        yield f"is blank in {format_rows(rows[missing])}, unlike in training: it counts as {fill}."
    if column.kind == "category":
        yield from _diagnose_categories(column, rows, values)
    else:
        yield from _diagnose_extrapolation(column, rows, values)


def _diagnose_categories(column: Column, rows: pd.Index, labels: np.ndarray) -> Iterator[str]:
    indices = find_level_indices(column, labels)
    if (unseen := (indices < 0) & (labels != "")).any():
        yield (
            f"has a category that is rare or new to the model, such as {labels[unseen][0]!r}, "
            f"in {format_rows(rows[unseen])}. It counts as none of the others."
        )
    levels = np.array([*column.levels, ""], object)[indices]
    inexact = (indices >= 0) & (levels != labels)
    pairs = set(zip(labels[inexact], levels[inexact], strict=True))
    ambiguous = [(label, level) for label, level in pairs if _is_free_text(label)]
    if ambiguous and not column.spelling.similar:
        label, level = min(ambiguous)
        yield f"has {label!r}, which is taken for {level!r}."


def _diagnose_extrapolation(column: Column, rows: pd.Index, values: np.ndarray) -> Iterator[str]:
    # Cross-validation covers a forecast horizon of a tenth of the training range.
    margin = (column.high - column.low) / (10 if column.kind == "date" else 1)
    outside = (values < column.low - margin) | (values > column.high + margin)
    if not outside.any():
        return
    if column.kind == "date":
        first, last = (np.datetime64(int(days // 1), "D") for days in (column.low, column.high))
        span, hint = f"{first} to {last}", "The model's scores and intervals say little of those."
    else:
        unit = " seconds" if column.kind == "duration" else ""
        span, hint = f"{column.low:g} to {column.high:g}{unit}", "Check the units."
    yield f"is far outside its training range, {span}, in {format_rows(rows[outside])}. {hint}"


def _is_free_text(label: str) -> bool:
    """Variants of a number, a date or a boolean are equivalent. Those of other text may not be."""
    is_boolean = label.casefold() in {*BOOLEAN_VALUES, "yes", "no"}
    return any(map(str.isalpha, label)) and not is_boolean
