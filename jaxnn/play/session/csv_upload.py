"""Parse an uploaded CSV file with the reader of `jaxnn fit`."""

import hashlib
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxnn import Data
from jaxnn.play.session.menus import Dataset
from jaxnn.play.session.table import MAX_CLASS_COUNT, MAX_ROW_COUNT
from jaxnn.tabular import Classifier
from jaxnn.tabular.commands import parse_targets, select_usable_rows
from jaxnn.tabular.diagnostics import format_rows, format_values
from jaxnn.tabular.ingest.cell_parsing import ParseOptions, infer_cell_kind
from jaxnn.tabular.ingest.schema_inference import (
    infer_column,
    infer_column_kind,
    infer_parse_options,
)
from jaxnn.tabular.ingest.table_reader import read_table

MAX_UPLOAD_BYTES = 10**6
# The page has none of the options that the reader's messages name. These edits replace them.
FILE_EDITS = {
    "--encoding": "Save it as CSV in UTF-8.",
    "--separator": "Give every line the same separators.",
    "--decimal": "Write its numbers like 1234.5, with no thousands separator.",
    "--similar": "Spell each class in one way, unlike the others.",
    "--blank": "Correct that cell, or leave it empty.",
    "--keep": "If that is a class, rename it.",
    "--skip-rows": "Correct that in the file, or delete the line.",
    "--percent": "Write all its numbers with a percent sign, or none.",
    "--no-header": "If it is data, add a line of column names above it.",
    "--sheet": "To load another sheet, save it as a file of its own.",
    "--task": "Put the target in the last column.",
}
OPTION_PATTERN = re.compile(r"(?<=[ (])--[a-z][a-z-]*")


class Upload(NamedTuple):
    """A file that was loaded.

    Attributes:
        dataset: Its rows.
        digest: Identifies those rows, and so the file to which the clicks in an address belong.
        summary: Says what was loaded, and what was left out.
    """

    dataset: Dataset
    digest: str
    summary: str


def parse_uploaded_csv(filename: str, content: bytes | None) -> Upload:
    """`content` is None for an oversized file."""
    try:
        dataset, notes = _read_content(content)
    except ValueError as error:
        message = replace_option_advice(str(error))
        raise ValueError(f"{filename[:60]} was not loaded. {message}") from None
    assert isinstance(dataset.source, Data)
    rows = np.column_stack([dataset.source.x, dataset.source.y])
    summary = (
        f"Loaded {len(rows):,} rows from {filename[:60]}, to learn {dataset.columns[-1][:60]}."
    )
    summary = " ".join([summary, *map(replace_option_advice, notes)])
    return Upload(dataset, hashlib.sha256(rows.tobytes()).hexdigest()[:8], summary)


def replace_option_advice(message: str) -> str:
    """Replace the advice to use options of `jaxnn fit`, which ends `message`, with a file edit."""
    if not (option := OPTION_PATTERN.search(message)):
        return message
    advice_start = re.match(r"(.*)(?:[.:;] |, unless )", message[: option.start()], re.DOTALL)
    finding = advice_start[1] if advice_start else message[: option.start()]
    closing = ")" * (finding.count("(") - finding.count(")"))
    return f"{finding}{closing}. {FILE_EDITS.get(option[0], 'Correct that in the file.')}"


def _read_content(content: bytes | None) -> tuple[Dataset, list[str]]:
    if content is None or len(content) > MAX_UPLOAD_BYTES:
        megabytes = MAX_UPLOAD_BYTES // 10**6
        raise ValueError(f"It is over {megabytes} MB. Keep up to {MAX_ROW_COUNT:,} rows.")
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "table.csv")).write_bytes(content)
        try:
            return _read_dataset(path)
        except ValueError as error:
            raise ValueError(str(error).replace(str(path), "It")) from None


def _read_dataset(path: Path) -> tuple[Dataset, list[str]]:
    table = read_table(path, [])
    first_row = table.cells.head(1).to_numpy().ravel()
    # If the first data row is all text, a title was mistaken for the header.
    if all(infer_cell_kind(cell) == "category" for cell in first_row):
        table = read_table(path, first_row)
    *inputs, target = columns = tuple(table.cells)
    if len(inputs) not in (1, 2):
        raise ValueError(
            f"It needs 2 or 3 columns, but has {len(columns)}: {format_values(columns)}. Keep one "
            "or two inputs, and then the target."
        )
    has_sign_labels = "+" in {str(cell).strip() for cell in table.cells[target]}
    # Beside "+", the token "-" is a class and not a missing value.
    options = ParseOptions(separator=table.separator, keep=("-",) if has_sign_labels else ())
    options = infer_parse_options(options, (cells for _, cells in table.cells.items()))
    cells, notes = select_usable_rows(table.cells, target, None, options, min_row_count=2)
    if len(cells) > MAX_ROW_COUNT:
        raise ValueError(f"It has {len(cells):,} rows. Keep up to {MAX_ROW_COUNT:,}.")
    categorical = [name for name in inputs if infer_column_kind(cells[name], options) == "category"]
    if categorical:
        raise ValueError(
            f"The input {categorical[0]!r} holds words. Only the last column may: the target."
        )
    x = np.column_stack([infer_column(cells[name], options, "number")[1] for name in inputs])
    if (missing := np.isnan(x).any(axis=1)).all():
        raise ValueError("Every row has a blank input.")
    if missing.any():
        notes.append(f"Left out {format_rows(cells.index[missing])}: an input is blank.")
    target_cells = cells[target][~missing]
    estimator_class, y = parse_targets(target_cells, None, options)
    # Integers with too many values for classes, such as a rating, are regressed.
    if len(set(y)) > MAX_CLASS_COUNT and infer_column_kind(cells[target], options) == "number":
        estimator_class, y = parse_targets(target_cells, "regress", options)
    classes: tuple[str, ...] = ()
    if estimator_class is Classifier:
        classes = tuple(sorted(set(y), key=_get_sort_key))
        y = np.array(list(map(classes.index, y)))
        if not 2 <= len(classes) <= MAX_CLASS_COUNT:
            raise ValueError(
                f"Its last column, {target!r}, must hold numbers or 2 to {MAX_CLASS_COUNT} "
                f"classes, but holds {len(classes)}: {format_values(classes)}."
            )
        if len(classes) == 2:  # so that 1, "yes" and "true" are +1
            classes, y = classes[::-1], 2 * y - 1
    return Dataset(Data(x[~missing], y), columns=columns, classes=classes), table.notes + notes


def _get_sort_key(label: str) -> tuple[float, str]:
    """Sort numeric labels by value, before all other labels. A bare sign counts as ±1."""
    text = label.replace("−", "-")
    try:
        return float(f"{text}1" if text in ("+", "-") else text), label
    except ValueError:
        return np.inf, label
