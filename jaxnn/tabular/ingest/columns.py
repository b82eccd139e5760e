"""The schema of a column, which a model stores, and the parsing of its cells."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from itertools import compress
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd

from jaxnn.tabular.ingest.cell_parsing import (
    BOOLEAN_VALUES,
    MISSING_TOKENS,
    ParseOptions,
    build_datetime,
    find_decimal_marks,
    format_cell,
    normalize_label,
    parse_duration,
    parse_number,
    split_date,
)

INPUT_KINDS = ("number", "date", "duration", "category")
IDENTIFIER_KIND = "names or IDs"
_UNIX_EPOCH, _ONE_DAY = datetime(1970, 1, 1), timedelta(days=1)

type _Parsed = tuple[ParseOptions, np.ndarray]  # the detected format, and the values


class Column(NamedTuple):
    """The schema of one column. Dates are in days since 1970, and durations in seconds.

    Attributes:
        name: The column's name.
        kind: One of `INPUT_KINDS`, or the reason why the column is excluded.
        fill: The median, which is imputed for missing values.
        blanks: The number of missing values in training. If positive, an indicator input is added.
        levels: The categories that are one-hot encoded. Any other category encodes as all zeros.
        low: The minimum in training.
        high: The maximum in training.
        spelling: The format of its text in training.
        unit: The unit of numbers, or the time zone that dates are converted to. If it is empty,
            dates keep their local time.
        clock: Whether the dates differ in their time of day.
    """

    name: str
    kind: str
    fill: float = 0.0
    blanks: int = 0
    levels: tuple[str, ...] = ()
    low: float = 0.0
    high: float = 0.0
    spelling: ParseOptions = ParseOptions()
    unit: str = ""
    clock: bool = False

    @property
    def is_used(self) -> bool:
        """Whether the column gives the model an input."""
        return self.kind in INPUT_KINDS


def parse_column(column: Column, cells: pd.Series, options: ParseOptions) -> np.ndarray:
    """Parse `cells` to floats or labels, with NaN or "" for a missing value.

    Fields that `options` leaves unset default to those of `column.spelling`.
    """
    stored = column.spelling
    merged = stored._replace(
        blank=(*stored.blank, *options.blank), keep=(*stored.keep, *options.keep)
    )
    if column.kind in ("category", IDENTIFIER_KIND):
        return parse_labels(cells, merged)
    if not column.is_used:
        return np.full(len(cells), np.nan)
    return parse_continuous(cells, column._replace(spelling=merged), options)[1]


def is_missing(values: np.ndarray) -> np.ndarray:
    return values == "" if values.dtype == object else np.isnan(values)


def parse_labels(cells: pd.Series, options: ParseOptions) -> np.ndarray:
    codes, unique_cells = factorize_cells(cells, options)
    labels = [format_cell(cell, options.integer_digits) for cell in unique_cells]
    return np.array([*labels, ""], object)[codes]


def find_level_indices(column: Column, labels: np.ndarray) -> np.ndarray:
    """Each label's index in `column.levels`, or −1. Similar labels match, unless kept distinct."""
    exact = {level: index for index, level in enumerate(column.levels)}
    similar = {}
    if column.spelling.similar != "keep":
        similar = {normalize_label(level): index for level, index in exact.items()}
    codes, unique_labels = pd.factorize(labels)
    indices = [exact.get(label, similar.get(normalize_label(label), -1)) for label in unique_labels]
    return np.array(indices, int)[codes]


def factorize_cells(cells: pd.Series, options: ParseOptions) -> tuple[np.ndarray, list[object]]:
    """Like `pd.factorize`, but the tokens for a missing value also get the code −1."""
    codes, unique_cells = pd.factorize(cells)
    values = [cell.strip() if isinstance(cell, str) else cell for cell in unique_cells.tolist()]
    tokens = MISSING_TOKENS - {token.casefold() for token in options.keep}
    present = np.array([not (isinstance(v, str) and v.casefold() in tokens) for v in values], bool)
    if extra_tokens := set(map(normalize_label, options.blank)):
        present &= np.array([normalize_label(value) not in extra_tokens for value in values], bool)
    return np.append(present * np.cumsum(present) - 1, -1)[codes], list(compress(values, present))


def parse_continuous(
    cells: pd.Series, column: Column, options: ParseOptions
) -> tuple[Column, np.ndarray]:
    """Parse numbers, dates or durations. Returns `column` with the detected format, and floats."""
    parsers = {"number": _parse_numbers, "date": _parse_dates, "duration": _parse_durations}
    # `keep` applies to categories only: here NA is always a missing value.
    column = column._replace(spelling=column.spelling._replace(keep=()))
    detected, values = parsers[column.kind](cells, column, options)
    for cell in cells[np.isinf(values)]:
        _raise_cell_error(cells, cell, "Give a number, or leave it blank.", "holds infinity:")
    return column._replace(spelling=detected), values


def _map_cells(
    cells: pd.Series, column: Column, parse_cell: Callable[[object], float]
) -> np.ndarray:
    """Apply `parse_cell` to each cell that is not missing, and raise if it returns NaN."""
    codes, unique_cells = factorize_cells(cells, column.spelling)
    values = np.array([*map(parse_cell, unique_cells), np.nan])[codes]
    for cell in cells[np.isnan(values) & (codes >= 0)]:
        fix = "Write it like 2031-01-13 18:00+02:00" if column.kind == "date" else "Correct it"
        hint = (
            f"{fix}, skip its line (--skip-rows), mark it as a missing value (--blank), or read "
            "the column as categories (--category)."
        )
        _raise_cell_error(cells, cell, hint, f"holds {column.kind}s, but also")
    return values


def _parse_numbers(cells: pd.Series, column: Column, options: ParseOptions) -> _Parsed:
    mark, values, is_percent = None, None, np.zeros(len(cells), bool)
    if cells.dtype.kind in "biuf":
        values = cells.to_numpy(float, na_value=np.nan)
    elif (mark := options.decimal or _infer_decimal_mark(cells, column.spelling, options)) != ",":
        with suppress(ValueError, TypeError):  # fast path for unformatted numbers
            values = np.where(cells.isin(["", "NA"]), np.nan, cells.astype(object)).astype(float)
    if values is None:
        parse_cell = partial(parse_number, decimal_mark=mark or ".", unit=column.unit)
        values = _map_cells(cells, column, parse_cell)
        texts = [cell for cell in cells.unique() if isinstance(cell, str)]
        is_percent = cells.isin([text for text in texts if "%" in text or "％" in text]).to_numpy()
        if not np.isin([column.low, column.high, *np.nan_to_num(values)], [0, 1]).all():
            for cell in (text for text in texts if text.strip().casefold() in BOOLEAN_VALUES):
                _raise_cell_error(cells, cell, "Correct that cell.", "holds amounts, but also")
    sentinels = [parse_number(t, m) for t in column.spelling.blank for m in {".", mark or "."}]
    values = np.where(np.isin(values, sentinels), np.nan, values)
    is_mixed = (is_percent != (column.unit == "%")) & (abs(values) > 0)
    if not (percent := options.percent or column.spelling.percent) and is_mixed.any():
        hint = "If 45% equals a plain 45, use --percent points, and if 0.45, --percent fraction."
        _raise_cell_error(cells, cells[is_mixed].iloc[0], hint, "mixes % and plain numbers, with")
    if percent == "points":
        values = np.where(is_mixed, values / 100 if column.unit == "%" else values * 100, values)
    return column.spelling._replace(decimal=mark), values


def detect_decimal_mark(cells: Iterable[object]) -> str:
    """The decimal mark of the first unambiguous number, or ""."""
    texts = (cell for cell in cells if isinstance(cell, str) and ("." in cell or "," in cell))
    return next((marks for marks in map(find_decimal_marks, texts) if len(marks) == 1), "")


def _infer_decimal_mark(cells: pd.Series, stored: ParseOptions, given: ParseOptions) -> str | None:
    """Take it from the column, else from its table and the training table. Raises on a conflict."""
    if (mark := detect_decimal_mark(cells.to_numpy(object))) == ".":
        return mark
    texts = [cell for cell in cells.unique() if isinstance(cell, str) and re.search("[.,]", cell)]
    # The answers to a multiple-choice question ascend, as in 1,3 and 2,4.
    is_code_list = len(texts) > 1 and all(len(t) == 3 and "0" < t[0] < t[2] for t in texts)
    is_doubtful = "." in given.shown or (is_code_list and given.separator != ";")
    if mark and is_doubtful and stored.decimal != mark:
        hint = "If it lists codes, use --category. If it is a number, use --decimal , or --number."
        _raise_cell_error(cells, texts[0], hint)
    if mark or not (ambiguous := [text for text in texts if len(find_decimal_marks(text)) == 2]):
        return mark or stored.decimal
    marks = {*given.shown, *(stored.decimal or "")}
    if not stored.decimal or stored.separator != given.separator:  # the separator suggests a mark
        if given.separator == ";":
            marks |= {","} if marks and not given.shown else set()
        elif (given.separator == "," or not marks) and "," not in "".join(ambiguous):
            marks.add(".")
    if len(marks) != 1:
        hint = "Its decimal mark could be a point or a comma: use --decimal . or --decimal ,"
        _raise_cell_error(cells, ambiguous[0], hint)
    return min(marks)


def _parse_dates(cells: pd.Series, column: Column, options: ParseOptions) -> _Parsed:
    if cells.dtype.kind == "M":
        local = cells.dt.tz_convert(column.unit) if cells.dt.tz and column.unit else cells
        days = (local.dt.tz_localize(None) - _UNIX_EPOCH) / _ONE_DAY
        return column.spelling, days.to_numpy(float)
    dates = {cell: split_date(cell) for cell in factorize_cells(cells, column.spelling)[1]}
    pairs = {
        cell: (int(date["first"]), int(date["second"]))
        for cell, date in dates.items()
        if isinstance(date, dict) and "first" in date
    }
    observed = {
        "day-first" if a > 12 else "month-first" for a, b in pairs.values() if max(a, b) > 12
    }
    order = min(observed) if len(observed) == 1 else None
    order = options.dates or (order if observed else column.spelling.dates)
    if not order and (ambiguous := [cell for cell, (a, b) in pairs.items() if a != b]):
        hint = "The day or the month could come first: use --dates day-first or month-first."
        _raise_cell_error(cells, ambiguous[0], hint)

    def convert_to_days(cell: object) -> float:
        if isinstance(date := dates[cell], dict):
            if not (year := _resolve_year(date["year"], column, options)):
                hint = "Give the latest year that it can mean (--latest-year 2030), or --category."
                _raise_cell_error(cells, cell, hint, "has a date of ambiguous century,")
            date = build_datetime(date, year, order)
        if date and date.tzinfo and column.unit:
            date = pd.Timestamp(date).tz_convert(column.unit)
        return (date.replace(tzinfo=None) - _UNIX_EPOCH) / _ONE_DAY if date else np.nan

    return column.spelling._replace(dates=order), _map_cells(cells, column, convert_to_days)


def _resolve_year(digits: str, column: Column, options: ParseOptions) -> int | None:
    """Expand two digits by `latest_year`, or to the one year within ten of the training range."""
    year = int(digits)
    if len(digits) == 4:
        return year
    first, last = (int(1970 + days // 365.2425) for days in (column.low, column.high))
    candidates = [y for y in range(year + 1500, 2300, 100) if first - 10 <= y <= last + 10]
    if not options.latest_year and column.low < column.high and len(candidates) == 1:
        return candidates[0]
    latest_year = options.latest_year or column.spelling.latest_year
    return latest_year and latest_year - (latest_year - year) % 100


def _parse_durations(cells: pd.Series, column: Column, options: ParseOptions) -> _Parsed:
    by_colon_count = {cell.count(":"): cell for cell in cells.unique() if isinstance(cell, str)}
    if 1 in by_colon_count and 2 in by_colon_count:
        hint = f"Beside {by_colon_count[2]!r} it could be minutes and seconds: write it as h:mm:ss."
        _raise_cell_error(cells, by_colon_count[1], hint)
    return column.spelling, _map_cells(cells, column, parse_duration)


def _raise_cell_error(cells: pd.Series, cell: object, hint: str, problem: str = "has") -> NoReturn:
    """Name the column, the value, and the first line that holds it."""
    index = cells.index[np.argmax(cells.map(format_cell) == format_cell(cell))]
    location = f"{cells.index.name or 'row'} {index}"
    raise ValueError(f"Column {cells.name!r} {problem} {format_cell(cell)!r} in {location}. {hint}")
