"""Format rows and users' text for notes and error messages."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

import pandas as pd

# Also the bidirectional overrides, which reorder the text around them.
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def format_rows(rows: pd.Index) -> str:
    return f"{len(rows)} row(s) ({rows.name or 'row'} {join_truncated(rows, 8)})"


def format_values(values: Sequence[str]) -> str:
    return join_truncated([repr(value) for value in values], 6)


def format_line_ranges(lines: Iterable[int]) -> str:
    """Ascending line numbers in the syntax of --skip-rows, such as 1-3,5."""
    groups = groupby(enumerate(lines), lambda pair: pair[1] - pair[0])
    runs = ([line for _, line in group] for _, group in groups)
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def join_truncated(items: Sequence[object] | pd.Index, max_count: int) -> str:
    """Join the first `max_count` items with commas, and mark any others with an ellipsis."""
    text = ", ".join(map(str, items[:max_count]))
    return f"{text}, …" if len(items) > max_count else text


def escape_control_characters(value: object) -> str:
    """Write control characters as escape sequences, so that a terminal does not execute them."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], str(value))
