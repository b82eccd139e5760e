"""Split delimited text or a spreadsheet into rows of cells."""

import csv
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path

lazy from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from jaxnn.tabular.ingest.limits import SAMPLE_SIZE, check_limits

SEPARATORS = ("\t", ";", "|", ",", " ")  # a tie goes to the one that is rarer inside cells
SPREADSHEET_SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods"}

type Rows = Mapping[int, Sequence[object]]  # by line number


def read_rows(
    path: Path,
    atypical_lines: set[int],
    ignored_column_count: int = 0,
    separator: str | None = None,
    encoding: str = "utf-8-sig",
    sheet: str | None = None,
) -> tuple[Rows, str, list[str]]:
    """Return the rows, the separator and notes. Ignored columns do not count toward the limits."""
    if path.suffix.lower() in SPREADSHEET_SUFFIXES:
        with open(path, "rb") as file:  # unless it is ZIP, OLE or markup, it is a misnamed export
            if file.read(64).lstrip(b"\xef\xbb\xbf \r\n").startswith((b"PK\3", b"\xd0\xcf", b"<")):
                return _read_sheet(path, sheet, ignored_column_count)
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)
    if separator and len(separator) != 1:
        raise ValueError(f'--separator takes one character, "tab" or "space"; got {separator!r}.')
    lines: list[str] = []
    try:
        with open(path, encoding=encoding) as text:
            while chunk := text.readlines(2**20):  # so that an oversized file is never loaded whole
                lines += ["\n" if line.startswith("```") else line for line in chunk]
                if len(lines) == len(chunk):
                    typical = (line for n, line in enumerate(lines, 1) if n not in atypical_lines)
                    sample = list(islice(typical, SAMPLE_SIZE)) or lines[:SAMPLE_SIZE]
                    separator = separator or _detect_separator(sample)
                    width = get_width(_split_lines(sample, separator).values())
                check_limits(len(lines) - SAMPLE_SIZE, width - ignored_column_count, 0, True)
    except UnicodeError, LookupError:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as CSV UTF-8, or give "
            "its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    while lines and lines[-1].isspace() and (separator != "\t" or "\t" not in lines[-1]):
        lines.pop()
    rows = _split_lines(lines, separator := separator or ",")
    # An unclosed quote absorbs the following rows. A valid multiline cell contains none.
    for (line, row), end in zip(rows.items(), [*rows, len(lines) + 2][1:], strict=True):
        for cell in row if end > line + 1 and separator != " " else ():
            extra_lines = cell.split("\n")[1:]
            row_count = sum(each.count(separator) >= max(1, len(row) - 1) for each in extra_lines)
            if row_count >= max(1, len(extra_lines) - 1):
                raise ValueError(f"Line {line} opens a quote that is not closed. Remove it.")
    return rows, separator, []


def count_nonempty(cells: Iterable[object]) -> int:
    return sum(bool(str(cell).strip()) for cell in cells)


def get_width(rows: Iterable[Sequence[object]]) -> int:
    """The most frequent number of cells in a row."""
    counts = Counter(map(len, filter(None, rows)))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _split_lines(lines: list[str], separator: str) -> dict[int, list[str]]:
    csv.field_size_limit(2**31 - 1)
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader, rows, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), {}, 1
    for row in reader:
        rows[line], line = row, reader.line_num + 1
    return rows


def _detect_separator(lines: list[str]) -> str:
    """The separator that splits the most lines into an equal number of cells."""
    scores, tab_width = {"": 0.35}, 0
    for separator in SEPARATORS:
        rows = list(filter(count_nonempty, _split_lines(lines, separator).values()))
        aligned_count = sum(bool(re.search(r"\d {2,}[-\d]", "|".join(row))) for row in rows)
        if (width := get_width(rows)) > 1 and (separator != "\t" or aligned_count <= len(rows) / 2):
            proportion = sum(len(row) == width for row in rows) / len(rows)
            tab_width = width if separator == "\t" else tab_width
            # Spaces also occur inside cells, so they must split perfectly, and unlike tabs.
            is_doubtful = separator == " " and (proportion < 1 or width == tab_width)
            scores[separator] = proportion * (0.7 if is_doubtful else 1)
    return max(scores, key=scores.__getitem__) or "\t"


def _read_sheet(path: Path, name: str | None, ignored_count: int) -> tuple[Rows, str, list[str]]:
    try:
        with open(path, "rb") as file:  # so that the content decides the format, not the suffix
            book = CalamineWorkbook.from_filelike(file)
        if name is not None and name not in book.sheet_names:
            raise ValueError(f"There is no sheet {name!r}. Choose from {book.sheet_names}.")
        is_ods = zipfile.is_zipfile(path) and (xml := zipfile.Path(path, "content.xml")).exists()
        if is_ods and re.search(rb'number-rows-spanned="(?!1")', xml.read_bytes()):
            raise ValueError(f"{path} has merged cells. Save it as .xlsx, or unmerge them.")
        visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        names = [name] if name else visible
        sheets = (book.get_sheet_by_name(each, load_merged_cells=not is_ods) for each in names)
        if not (sheet := next((sheet for sheet in sheets if sheet.start), None)):
            return {}, "", []
    except CalamineError as error:
        raise ValueError(f"{path} is not a spreadsheet, or is corrupt: {error}.") from None
    check_limits(sheet.height - SAMPLE_SIZE, sheet.width - ignored_count, 0, True)
    typed_rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [[c.value if isinstance(c, CellError) else c for c in row] for row in typed_rows]
    for (top, left), (bottom, right) in [] if is_ods else sheet.merged_cell_ranges:
        for row in rows[top : bottom + 1]:
            if left == right or count_nonempty(rows[top]) > 1:  # else the range is a title
                row[left : right + 1] = rows[top][left : left + 1] * len(row[left : right + 1])
    notes = [f"Read the sheet {sheet.name!r}. Choose another with --sheet."]
    return dict(enumerate(rows, 1)), "", notes if not name and book.sheet_names[1:] else []
