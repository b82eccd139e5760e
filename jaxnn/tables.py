"""Write tables as CSV and as aligned text."""

import csv
import re
from collections.abc import Mapping, Sequence
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

ROWS_PER_BATCH = 2**16  # bounds the memory for cells as Python objects

_FORMULA = re.compile(r"(?![-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$)\s*[-=+@]|[\t\r]")


def write_csv(file: IO[str], columns: Mapping[str, ArrayLike]) -> None:
    """Write columns as CSV, with a header row.

    A string that a spreadsheet would evaluate as a formula is prefixed with an apostrophe, which
    prevents CSV injection.

    Args:
        file: a text file that is open for writing.
        columns: one-dimensional arrays of equal length, by column name.

    Examples:
        >>> import sys
        >>> write_csv(sys.stdout, {"name": ["a", "=1+1"], "loss": [0.5, 0.25]})
        name,loss
        a,0.5
        '=1+1,0.25
    """
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_escape_formula, columns))
    arrays = [np.asarray(column) for column in columns.values()]
    for start in range(0, len(arrays[0]), ROWS_PER_BATCH):
        batch = (_convert_to_cells(array[start : start + ROWS_PER_BATCH]) for array in arrays)
        writer.writerows(zip(*batch, strict=True))


def aligned(rows: Sequence[Sequence[object]]) -> str:
    """Format rows as a text table with left-aligned columns.

    Args:
        rows: sequences of equal length. Each cell is converted with `str`.

    Returns:
        One line for each row, with two spaces between columns and no final newline.

    Examples:
        >>> print(aligned([("rule", "loss"), ("perceptron", 0.25)]))
        rule        loss
        perceptron  0.25
    """
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _convert_to_cells(column: np.ndarray) -> list[object]:
    if column.dtype.kind in "OU":
        return [_escape_formula(cell) for cell in column.tolist()]
    # A float32 prints its shortest round-trip digits only if it is not widened to a Python float.
    return (column.astype(str) if column.dtype == np.float32 else column).tolist()


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
