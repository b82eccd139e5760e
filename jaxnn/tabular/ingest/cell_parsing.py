"""Parse one cell, which is either a typed value or text in a locale-specific format."""

import re
import unicodedata
from collections.abc import Container, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
MISSING_TOKENS = {"", "?", "-", "--", ".", "na", "n/a", "n.a.", "nan", "null", "<na>", "nat"}
MISSING_TOKENS |= SPREADSHEET_ERRORS
BOOLEAN_VALUES = {"false": 0.0, "true": 1.0}
CURRENCY_SYMBOLS = set("$€£¥₹")
_OPTION_CHOICES: dict[str, Container[object]] = {
    "decimal": (".", ","),
    "dates": ("day-first", "month-first"),
    "latest_year": range(1000, 10_000),
    "similar": ("merge", "keep"),
    "percent": ("fraction", "points"),
}
_NUMBER_PATTERNS = {
    mark: re.compile(
        r"(?P<open>\(?)(?P<sign>[-+]?) ?(?P<currency>[$€£¥₹]?) ?(?P<inner_sign>-?)"
        rf"(?P<digits>(\{mark}\d+|"
        rf"([1-9]\d{{0,2}}([{group}'’ ]\d{{2,3}})*[{group}'’ ]\d{{3}}|\d+)(\{mark}\d*)?)"
        r"([eE][-+]?\d{1,3})?) ?(?P<unit>([$€£¥₹%]|°?[^\W\d_]{1,4}(/[a-z]+)?)?)(?P<close>[-)]?)"
    )
    for mark, group in (".,", ",.")  # the decimal mark and the thousands separator
}
_MONTH = (
    "(?P<month>jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DATE_PATTERNS = [
    re.compile(rf"(?i){pattern}([ T,]+(?P<time>\d\d?[:.]\d\d.*))?")
    for pattern in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)(/\d{4}-\d\d-\d\d)?",  # or a week
        rf"(?P<first>\d\d?)([-/.])(?P<second>\d\d?)\2{_YEAR}",
        rf"(?P<day>\d\d?)[-./ ]*{_MONTH}[-.,/ ]*{_YEAR}",
        rf"{_MONTH}[-. ]+((?P<day>\d\d?)[-, ]+|(?=\d{{4}})){_YEAR}",
        r"(?P<year>(1[5-9]|2[0-2])\d\d)([-/](?P<month>0\d|1[0-2])|[- ]?Q(?P<quarter>[1-4]))?",
        r"(?P<month>\d\d?)/(?P<year>(19|20)\d\d)",
    )
]
_DOTTED_TIME_PATTERN = re.compile(r"^([01]?\d|2[0-4])\.([0-5]\d)\.([0-5]\d)\b")
_DURATION_PATTERN = re.compile(
    r"(?i)(?=.)(?P<days>-?\d+ days?,? ?)?"
    r"(?P<clock>[-+]?\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?)?( ?(?<=\d )(?P<meridiem>[ap]m))?"
)


class ParseOptions(NamedTuple):
    """The format of text cells. None means unknown.

    The field names are the keys of the estimators' `spelling=`, and model files store them.

    Attributes:
        decimal: The decimal mark, "." or ",".
        dates: "day-first" or "month-first".
        latest_year: The latest year that a two-digit year can denote.
        blank: Additional tokens that denote a missing value.
        keep: Members of `MISSING_TOKENS` that denote a category instead.
        similar: Whether to "merge" or "keep" labels that `normalize_label` makes equal.
        separator: The delimiter of the source file, if there is one.
        shown: The decimal marks of the table's unambiguous numbers.
        percent: Whether plain numbers beside 45% are a "fraction" (0.45) or "points" (45).
        integer_digits: The significant digits of a whole float that is used as a label.
    """

    decimal: str | None = None
    dates: str | None = None
    latest_year: int | None = None
    blank: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    similar: str | None = None
    separator: str = ""
    shown: tuple[str, ...] = ()
    percent: str | None = None
    integer_digits: int = 17


def create_parse_options(spelling: Mapping[str, Any] | None) -> ParseOptions:
    """Validate the `spelling=` argument and convert it."""
    fields = {name: value for name, value in (spelling or {}).items() if value is not None}
    for name, value in fields.items():
        if name not in ParseOptions._fields:
            expected = ", ".join([*_OPTION_CHOICES, "blank", "keep"])
            raise ValueError(f"The keys of spelling must be among {expected}; got {name!r}.")
        if value not in _OPTION_CHOICES.get(name, [value]):
            raise ValueError(f"{name} must be in {_OPTION_CHOICES[name]}; got {value!r}.")
        if name in ("blank", "keep"):
            fields[name] = tuple(map(format_cell, [value] if np.isscalar(value) else value))
    return ParseOptions(**fields)


def format_cell(cell: object, integer_digits: int = 17) -> str:
    """Convert a cell to a label. Only whitespace and Unicode composition are normalized."""
    if isinstance(cell, float | np.floating):
        return f"{cell:.{integer_digits if float(cell).is_integer() else 15}g}"
    return " ".join(unicodedata.normalize("NFC", str(cell)).split())


def normalize_label(cell: object) -> str:
    """The key that similar labels share: Sport and sport.; 07, 7 and 7.0; a date and its 0:00."""
    label = unicodedata.normalize("NFKC", format_cell(cell)).casefold().removesuffix(".")
    return re.sub(r"^(-?)0*(\d+)(\.0+)?$", r"\1\2", label.removesuffix(" 00:00:00"))


def normalize_name(cell: object) -> str:
    """The key of a column's name. `numpy.savetxt` writes a # before the first."""
    return normalize_label(cell).lstrip("# ") or format_cell(cell)


def is_missing_token(cell: object) -> bool:
    return format_cell(cell).casefold() in MISSING_TOKENS


def infer_cell_kind(cell: object) -> str:
    """Return "number", "date", "duration" or "category". "12 kg" alone is a category."""
    if isinstance(cell, timedelta | np.timedelta64 | time):
        return "duration"
    if isinstance(cell, date | np.datetime64 | pd.Period):
        return "date"
    if isinstance(cell, Real | Decimal | np.bool_):
        return "number"
    text = format_cell(cell)
    if text.casefold() in BOOLEAN_VALUES:
        return "number"
    if _DURATION_PATTERN.fullmatch(text):
        return "duration"
    if find_decimal_marks(text):
        return "number" if extract_unit(text) in {"", "%", *CURRENCY_SYMBOLS} else "category"
    if dotted := _DOTTED_TIME_PATTERN.fullmatch(text):  # 18.00.00, unless it can be a date
        low, high = sorted(map(int, dotted.groups()[:2]))
        return "date" if 0 < low <= 12 and high <= 31 else "duration"
    return "date" if any(pattern.fullmatch(text) for pattern in _DATE_PATTERNS) else "category"


def find_decimal_marks(text: str) -> str:
    """The decimal marks with which `text` parses as a number: "." for 1.5, and ".," for 1.500."""
    return "".join(mark for mark in _NUMBER_PATTERNS if _match_number(text, mark))


def extract_unit(cell: object) -> str:
    """The currency symbol and unit of a number in text, or ""."""
    match = isinstance(cell, str) and (_match_number(cell, ".") or _match_number(cell, ","))
    return match["currency"] + match["unit"] if match else ""


def parse_number(cell: Any, decimal_mark: str, unit: str = "") -> float:
    """Return NaN unless `cell` is a number in `unit` or without one. 1- and (1) are negative."""
    if not isinstance(cell, str):
        return float(cell) if infer_cell_kind(cell) == "number" else np.nan
    if not (match := _match_number(cell, decimal_mark)):
        return BOOLEAN_VALUES.get(cell.casefold(), np.nan)
    if match["currency"] + match["unit"] not in {"", "%", *([unit] if unit else CURRENCY_SYMBOLS)}:
        return np.nan
    digits = re.sub(rf"[^-+\deE{decimal_mark}]", "", match["digits"]).replace(",", ".")
    magnitude = float(Decimal(digits) / 100 if match["unit"] == "%" else digits)
    is_negative = match["close"] or match["inner_sign"] or match["sign"] == "-"
    return -magnitude if is_negative else magnitude


def split_date(cell: object) -> datetime | dict[str, str] | None:
    """A typed or ISO date, or else its fields as text. 01/02/2031 has "first" and "second"."""
    with suppress(ValueError):
        return cell if isinstance(cell, datetime) else datetime.fromisoformat(format_cell(cell))
    match = next(filter(None, (p.fullmatch(format_cell(cell)) for p in _DATE_PATTERNS)), None)
    return match and {name: field for name, field in match.groupdict().items() if field}


def build_datetime(fields: dict[str, str], year: int, date_order: str | None) -> datetime | None:
    """Combine the result of `split_date`. Returns None for an invalid date."""
    month, day = fields.get("month", 3 * int(fields.get("quarter", 1)) - 2), fields.get("day", 1)
    if "first" in fields:
        month, day = (fields["first"], fields["second"])[:: -1 if date_order == "day-first" else 1]
    # pandas would invert the sign of UTC+02:00, as POSIX does.
    clock = re.sub("(UTC|GMT)(?=[-+])", "", _replace_time_dots(fields.get("time", "0:00")))
    with suppress(ValueError):
        return pd.Timestamp(f"{year:04}-{month:0>2}-{day:0>2} {clock}") if ":" in clock else None
    return None


def parse_duration(cell: object) -> float:
    """A duration, or a time of day since midnight, in seconds. 1:30 is read as h:mm."""
    if isinstance(cell, timedelta | np.timedelta64):
        return pd.Timedelta(cell).total_seconds()
    if not (match := _DURATION_PATTERN.fullmatch(_replace_time_dots(format_cell(cell)))):
        return np.nan
    days, clock = match["days"] or "0 ", match["clock"] or "0:00"
    seconds = float(np.dot([3600, 60, 1], [abs(float(n)) for n in f"{clock}:0".split(":")[:3]]))
    if match["meridiem"]:
        seconds = seconds % 43_200 + (43_200 if match["meridiem"].lower() == "pm" else 0)
    return 86_400 * int(days.split()[0]) + (-seconds if clock[0] == "-" else seconds)


def _replace_time_dots(text: str) -> str:
    return _DOTTED_TIME_PATTERN.sub(r"\1:\2:\3", text)


def _match_number(text: str, decimal_mark: str) -> re.Match[str] | None:
    text = text if text.isascii() else unicodedata.normalize("NFKC", text).replace("−", "-")
    match = _NUMBER_PATTERNS[decimal_mark].fullmatch(text.strip())
    return match if match and bool(match["open"]) == (match["close"] == ")") else None
