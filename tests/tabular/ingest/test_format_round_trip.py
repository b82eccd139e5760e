"""Random typed tables, written in many text formats, parse back to the same values."""

import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxnn.cli import ReaderOptions
from jaxnn.tabular.ingest.cell_parsing import ParseOptions
from jaxnn.tabular.ingest.columns import parse_column
from jaxnn.tabular.ingest.schema_inference import infer_parse_options, infer_schema

ROW_COUNT = 40
EXPECTED_KINDS = ["number", "number", "number", "date", "date", "date", "duration", "category"]
NUMBER_FORMATTERS = [
    repr,
    "{:.6e}".format,
    "{:,.2f}".format,
    "{:+.2f} kg".format,
    lambda x: f"{x:,.2f}".replace(",", "'"),
    lambda x: f"{x:,.2f} €".replace(",", "\u202f").replace("-", "−"),
    lambda x: f"${x:,.2f}" if x >= 0 else f"(${-x:,.2f})",
    lambda x: f"{x:.2f}" if x >= 0 else f"{-x:.2f}-",
    lambda x: f"{100 * x:.0f}%",
]
DATE_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%Y", "%d-%b-%Y", "%B %d, %Y"]
TIME_FORMATS = [" %H:%M", " %H:%M:%S", " %I:%M %p", "T%H:%M:%S+05:30"]
DURATION_FORMATTERS = [
    str,
    lambda t: str(t.to_pytimedelta()),
    lambda t: "{}:{:02}".format(*divmod(int(t.total_seconds()) // 60, 60)),
]


def generate_table(rng):
    def draw_timestamps(unit, max_offset):
        offsets = pd.to_timedelta(rng.integers(0, max_offset, ROW_COUNT), unit)
        return pd.Timestamp("1950-01-01") + offsets

    frame = pd.DataFrame(
        {
            "amount": rng.normal(0, 3000, ROW_COUNT).round(2),
            "count": rng.integers(-50, 900, ROW_COUNT),
            "flag": rng.random(ROW_COUNT) < 0.5,
            "day": draw_timestamps("D", 30_000),
            "stamp": draw_timestamps("min", 4 * 10**7),
            "month": draw_timestamps("D", 30_000).to_period("M"),
            "stay": pd.to_timedelta(rng.integers(0, 5000, ROW_COUNT), "min"),
            "word": rng.choice(["Köln", "a, b", 'a "c"', "x;y", "07", "東京"], ROW_COUNT),
        }
    )
    return frame.astype(object).mask(rng.random(frame.shape) < 0.1, None)


def write_in_random_format(frame, path, rng):
    def draw_choice(choices):
        return choices[rng.integers(len(choices))]

    format_number = draw_choice(NUMBER_FORMATTERS)
    marks = draw_choice([{}, str.maketrans(".,", ",.")])
    day, stamp = draw_choice(DATE_FORMATS), draw_choice(DATE_FORMATS) + draw_choice(TIME_FORMATS)
    month = draw_choice(["%Y-%m", "%b %Y", "%m/%Y"])
    formatters = {
        "amount": lambda x: format_number(x).translate(marks),
        "count": draw_choice([str, lambda n: f"{n:.1f}".translate(marks)]),
        "flag": draw_choice([str, lambda b: str(b).upper(), lambda b: str(int(b))]),
        "day": lambda t: t.strftime(day),
        "stamp": lambda t: t.strftime(stamp),
        "month": lambda t: t.strftime(month),
        "stay": draw_choice(DURATION_FORMATTERS),
        "word": draw_choice([str, " {} ".format]),
    }
    missing_token = draw_choice(["", "NA", "n/a", "?", " "])
    quoting = draw_choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    rows = [
        [missing_token if cell is None else formatters[name](cell) for name, cell in row.items()]
        for _, row in frame.iterrows()
    ]
    with open(path, "w", encoding=draw_choice(["utf-8", "utf-8-sig"]), newline="") as file:
        line_ending = draw_choice(["\n", "\r\n"])
        writer = csv.writer(
            file, delimiter=draw_choice(",;\t|"), quoting=quoting, lineterminator=line_ending
        )
        writer.writerows([*draw_choice([[], [["A title"], []]]), frame.columns, *rows])


def compute_expected_values(frame):
    def convert_to_days(timestamps):
        return (pd.to_datetime(timestamps) - pd.Timestamp(0)) / pd.Timedelta("1D")

    months = frame.month.map(lambda month: month and month.start_time)
    days = map(convert_to_days, (frame.day, frame.stamp, months))
    seconds = pd.to_timedelta(frame.stay).dt.total_seconds()
    numbers = [frame.amount, frame["count"], frame.flag, *days, seconds]
    return np.array(numbers, float), frame.word.fillna("").tolist()


def assert_values_match(values, frame):
    numbers, labels = compute_expected_values(frame)
    np.testing.assert_allclose(values[:-1], numbers, rtol=1e-12)
    assert values[-1].tolist() == labels


@pytest.mark.parametrize("seed", range(60))
def test_schema_from_one_format_parses_any_other(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "t.csv"
    frame, new_frame = generate_table(rng), generate_table(rng)
    write_in_random_format(frame, path, rng)
    table, options = ReaderOptions().read_table(path, ["word"], 0)
    columns, values = infer_schema(table.cells, options, {})
    assert [column.kind for column in columns] == EXPECTED_KINDS
    assert_values_match(values, frame)

    unit = columns[0].unit
    write_in_random_format(new_frame, path, rng)
    table, options = ReaderOptions(percent="fraction").read_table(path, ["word"], 0)
    options = infer_parse_options(options, (cells for _, cells in table.cells.items()))
    compatible_units = {"", "%", unit} if unit else {"", "%", "$", "€"}
    if infer_schema(table.cells, options, {})[0][0].unit in compatible_units:
        values = [parse_column(column, table.cells[column.name], options) for column in columns]
        assert_values_match(values, new_frame)
    else:
        with pytest.raises(ValueError, match="'amount' holds numbers, but also"):
            parse_column(columns[0], table.cells.amount, options)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("source", ["objects", "dtypes", "spreadsheet"])
def test_typed_cells_keep_their_values(tmp_path, source, seed):
    frame = cells = generate_table(np.random.default_rng(seed))
    options = ParseOptions()
    if source == "dtypes":
        cells = frame.convert_dtypes().astype({"word": "category"})
    if source == "spreadsheet":
        book = openpyxl.Workbook()
        months = frame.month.map(lambda month: month and month.start_time).astype(object)
        for row in [frame.columns, *frame.assign(month=months).to_numpy()]:
            book.active.append([None if pd.isna(cell) else cell for cell in row])
        book.save(tmp_path / "t.xlsx")
        cells = ReaderOptions().read_table(tmp_path / "t.xlsx", ["word"], 0)[0].cells
    columns, values = infer_schema(cells, options, {})
    assert [column.kind for column in columns] == EXPECTED_KINDS
    assert_values_match(values, frame)


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "W", "D", "h"])
def test_typed_and_text_periods_parse_to_their_start(frequency):
    periods = pd.Series(pd.period_range("1970-01-05", periods=9, freq=frequency), name="p")
    options = ParseOptions()
    [column], [values] = infer_schema(periods.to_frame(), options, {})
    starts = (periods.dt.start_time - pd.Timestamp(0)) / pd.Timedelta("1D")
    np.testing.assert_allclose(values, starts)
    np.testing.assert_allclose(parse_column(column, periods.astype(str), options), starts)
