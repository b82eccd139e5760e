"""Find the header and the data rows of a file."""

from collections import Counter
from collections.abc import Collection
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from jaxnn.tabular.ingest.cell_parsing import (
    format_cell,
    infer_cell_kind,
    is_missing_token,
    normalize_name,
)
from jaxnn.tabular.ingest.file_formats import Rows, count_nonempty, get_width, read_rows
from jaxnn.tabular.ingest.limits import SAMPLE_SIZE
from jaxnn.tabular.messages import format_line_ranges


class Table(NamedTuple):
    """A file's unparsed cells by line number, and notes that name the lines that were skipped."""

    cells: pd.DataFrame
    separator: str  # "" for a spreadsheet
    header_line: int  # 0 without a header
    notes: list[str]


def read_table(
    path: Path,
    expected_names: Collection[str],
    *,
    header: bool | None = None,
    skipped_lines: Collection[int] = (),
    categories: Collection[str] = (),
    preamble_lines: Collection[int] = (),
    subheader_count: int = 0,
    **format_options: Any,
) -> Table:
    """Read a table without its `skipped_lines`. Rows of empty cells are kept.

    A row that contains `expected_names` is the header. Without a header, the columns are named
    1, 2, …. The training file had `preamble_lines` above its table and `subheader_count` rows below
    its header. Those are skipped unless they hold data, such as one of `categories`.
    """
    rows, separator, notes = read_rows(path, {*skipped_lines, *preamble_lines}, **format_options)
    skipped = {"--skip-rows": sorted(rows.keys() & skipped_lines)}
    rows = {line: row for line, row in rows.items() if line not in skipped_lines}
    nonempty_rows = ((line, row) for line, row in rows.items() if count_nonempty(row))
    if not (sample := dict(islice(nonempty_rows, SAMPLE_SIZE + len(preamble_lines)))):
        raise ValueError(f"{path} has no rows.")
    data_lines = _find_data_lines(sample, categories)
    names = () if header is False else expected_names
    start, is_named = _find_table_start(sample, data_lines, names, preamble_lines)
    skipped["above the table"] = [line for line in sample if line < start]
    first_row, labels = rows[start], list(map(format_cell, rows[start]))
    if header is None and not is_named:  # pandas numbers unnamed columns from 0
        header = start not in data_lines or labels == [str(i) for i in range(len(labels))]
        if header and expected_names:
            notes.append(f"Read line {start} as the header. If it is data, use --no-header.")
    header_line, labels = (start, labels) if header or is_named else (0, [])
    if header_line:
        skipped["a repeated header"] = [n for n in rows if n > start and rows[n] == first_row]
        below = {line: row for line, row in sample.items() if line > start and row != first_row}
        skipped["as in training"] = _find_subheaders(below, data_lines, subheader_count)
    notes += [f"Skipped line {format_line_ranges(n)}: {why}." for why, n in skipped.items() if n]
    excluded = {header_line}.union(*skipped.values())
    body = {line: row for line, row in rows.items() if line >= start and line not in excluded}
    if labels[:1] == ["#"] and len(labels) == get_width(body.values()) + 1:  # numpy.savetxt
        labels = labels[1:]
    elif labels and _has_row_names(body, len(labels)):
        labels = ["", *labels]
        notes.append("The header has no name for the first cell of each row, as in R's files.")
    return Table(_build_frame(body, labels, separator), separator, header_line, notes)


def _find_data_lines(sample: Rows, categories: Collection[str]) -> set[int]:
    """The rows with a number, a date, a duration, or a label that is known or recurs."""
    counts = Counter(item for row in sample.values() for item in enumerate(row))

    def is_data(index: int, cell: object) -> bool:
        is_label = counts[index, cell] > 2 or format_cell(cell) in categories
        return not is_missing_token(cell) and (is_label or infer_cell_kind(cell) != "category")

    return {line for line, row in sample.items() if any(map(is_data, range(len(row)), row))}


def _find_table_start(
    sample: Rows, data_lines: set[int], names: Collection[str], preamble_lines: Collection[int]
) -> tuple[int, bool]:
    """The line where the table starts, and whether it contains any of the column `names`."""
    typical = [row for line, row in sample.items() if line not in preamble_lines] or sample.values()
    filled_count = sorted(map(count_nonempty, typical))[len(typical) // 2]
    min_width = min(get_width(typical), filled_count)
    dense = [line for line, row in sample.items() if count_nonempty(row) > filled_count / 2]
    full = [line for line in dense if len(sample[line]) >= min_width]
    keys = {normalize_name(name) for name in names if infer_cell_kind(name) != "number"}
    candidates = [line for line in dense if line <= full[0] or line not in data_lines]
    match_counts = {n: len(keys.intersection(map(normalize_name, sample[n]))) for n in candidates}
    full_data_lines = data_lines.intersection(full)
    if not match_counts[start := max(candidates, key=match_counts.__getitem__)]:
        lines = full_data_lines | data_lines.union(full).difference(preamble_lines)
        return min(lines, default=full[0]), False
    if above := sorted(n for n in full_data_lines if n < start and n not in preamble_lines):
        raise ValueError(
            f"Line {above[0]} may be data, but the header is below it, in line {start}. Move it, "
            f"or use --skip-rows {format_line_ranges(above)}."
        )
    return start, True


def _find_subheaders(rows: Rows, data_lines: set[int], expected_count: int) -> list[int]:
    """The leading rows without data, such as units. Raises if there are over `expected_count`."""
    leading = list(takewhile(lambda line: line not in data_lines, rows))
    # In a table of free text, most rows are without data in this sense.
    is_exceptional = len(rows.keys() - data_lines) - len(leading) < (len(rows) - len(leading)) / 50
    for line in leading[expected_count:] if is_exceptional else ():
        texts = [format_cell(cell) for cell in rows[line] if not is_missing_token(cell)]
        if len(texts) > 1:
            raise ValueError(
                f"Line {line} is unlike the other rows, and may hold units or questions, such as "
                f"{texts[0]!r}. Use --skip-rows {format_line_ranges(leading)}, or if it is data, "
                f"--keep {texts[0]!r}."
            )
    return leading[:expected_count]


def _has_row_names(body: Rows, header_width: int) -> bool:
    """Detect R's format: each row has one cell more than the header, and a unique first cell."""
    rows = [row for row in body.values() if row]
    is_wider = {len(row) for row in rows} == {header_width + 1} and any(row[-1] for row in rows)
    return is_wider and len({row[0] for row in rows}) == len(rows)


def _build_frame(body: dict[int, Any], labels: list[str], separator: str) -> pd.DataFrame:
    width = len(labels) or get_width(body.values())
    min_width = max((i for i, label in enumerate(labels, 1) if label), default=width)
    ragged = {line: row for line, row in body.items() if len(row) != width}
    unmatched = {n: row[width:] if len(row) >= min_width else row for n, row in ragged.items()}
    if invalid := [line for line, row in unmatched.items() if count_nonempty(row)]:
        raise ValueError(
            f"Line {invalid[0]} has {len(body[invalid[0]])} cell(s) where the table has {width}, "
            f"when split at {separator!r}. Correct it, or use --skip-rows "
            f"{format_line_ranges(invalid[:20])} or --separator."
        )
    for line, row in ragged.items():
        body[line] = [*row[:width], *[""] * (width - len(row))]
        if width > 1 and len(row) < 2 and not count_nonempty(row):  # empty line, not empty cells
            del body[line]
    cells = pd.DataFrame([*body.values()], pd.Index([*body], name="line"), range(width), object)
    kept = [i for i in cells if (labels and labels[i]) or count_nonempty(cells[i].unique())]
    if not labels:  # an empty column keeps its number, unless it is leading or trailing
        return cells.loc[:, kept[0] : kept[-1]].rename(columns=lambda i: str(i - kept[0] + 1))
    names = [labels[i] or f"Unnamed: {i + 1}" for i in kept]
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}. Rename all but one of them.")
    return cells[kept].set_axis(names, axis=1)
