# ruff: noqa: E501 (one line per file)
import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxnn.cli import ReaderOptions
from jaxnn.tabular.ingest.schema_inference import infer_schema
from jaxnn.tabular.preprocessing.encoding import encode_columns, get_input_names

REFERENCE = """größe,fee,day,kind
1.5,1200.25,2030-01-13,a b
-2,,2030-02-01,c
3.25,7,2030-12-24,a b
"""
EQUIVALENT_FILES = {
    "BOM and CRLF": "\ufeff" + REFERENCE.replace("\n", "\r\n"),
    "tabs": REFERENCE.replace(",", "\t"),
    "semicolons": "größe;fee;day;kind\n1,5;1.200,25;13.01.2030;a b\n-2;NA;01.02.2030;c\n3,25;7;24.12.2030;a b\n",
    "aligned": 'größe  fee    day        kind\n 1.5 1200.25 2030-01-13\t"a b"\n-2   ?   2030-02-01\tc\n3.25   7  2030-12-24\t"a b"\n',
    "title and empty rows": "Fees, 2030\n\n" + REFERENCE.replace("c\n", "c\n,,,\n\n"),
    "a title that is a column's name": "Fee\n" + REFERENCE,
    "padded title": "Fees,,,\nMade:,today,,\n" + REFERENCE,
    "quotes and number formats": '"größe", "fee" ,day,kind,\n"1.5","$1,200.25",1/13/2030, a b ,\n−2,n/a,2/1/2030,c,\n+3.25,7,"Dec 24, 2030",a\xa0b,\n',
    "row names, as R writes them": 'größe fee day kind\n"1" 1.5 1200.25 2030-01-13 "a b"\n"2" -2 NA 2030-02-01 "c"\n"3" 3.25 7 2030-12-24 "a b"\n',
    "repeated header": REFERENCE.replace("c\n", "c\ngröße,fee,day,kind\n"),
}


def read_inputs(path, expected_names=("FEE ",), **arguments):
    table, options = ReaderOptions(**arguments).read_table(path, list(expected_names), 0)
    columns, values = infer_schema(table.cells[(table.cells != "").any(axis=1)], options, {})
    return pd.DataFrame(encode_columns(columns, values), columns=get_input_names(columns))


@pytest.fixture
def write_csv(tmp_path):
    def write_text(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return write_text


def test_reference_file_is_parsed_and_encoded(write_csv):
    frame = read_inputs(write_csv(REFERENCE))
    assert frame["größe"].tolist() == [1.5, -2, 3.25]
    assert frame["fee"].tolist() == [1200.25, 603.625, 7]
    assert frame["fee is blank"].tolist() == frame["kind=c"].tolist() == [0, 1, 0]
    assert np.diff(frame["day (days)"]).tolist() == [19, 326]


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_format_variant_matches_the_reference(write_csv, name):
    pd.testing.assert_frame_equal(
        read_inputs(write_csv(EQUIVALENT_FILES[name])), read_inputs(write_csv(REFERENCE))
    )


def test_headerless_columns_are_numbered(write_csv):
    frame = read_inputs(write_csv(REFERENCE.split("\n", 1)[1]), ["4"])
    assert frame.columns[0] == "1"
    np.testing.assert_array_equal(frame, read_inputs(write_csv(REFERENCE)))


def test_spreadsheet_matches_the_reference(write_csv, tmp_path):
    pd.read_csv(write_csv(REFERENCE), parse_dates=["day"]).to_excel(
        tmp_path / "t.xlsx", index=False, startrow=2, startcol=1
    )
    pd.testing.assert_frame_equal(
        read_inputs(tmp_path / "t.xlsx"), read_inputs(write_csv(REFERENCE))
    )


@pytest.mark.parametrize(
    ("text", "message", "option", "expected"),
    [
        ('fee,b\n"1,234",1\n"2,345",2\n', "'1,234' in line 2.*--decimal", {"decimal": ","}, 1.234),
        ("fee;b\n1.234;1\n2.345;2\n", "--decimal", {"decimal": ","}, 1234),
        ("fee,b\n02/01/1970,1\n03/04/1970,2\n", "line 2.*--dates", {"dates": "day-first"}, 1),
        ("fee,b\n13/01/70,1\n03/04/70,2\n", "line 2.*--latest-year", {"latest_year": 2000}, 12),
        ('fee,b\n1.125,"1,5"\n2.250,"2,3"\n', "'1.125'.*--decimal", {"decimal": ","}, 1125),
        ("fee,b\n45%,1\n50,2\n", "'45%' in line 2.*--percent", {"percent": "points"}, 45),
        ("fee,b\n45%,1\n0.5,2\n", "'45%' in line 2.*--percent", {"percent": "fraction"}, 0.45),
        ("7,1\nfee,b\n3,2\n4,1\n", "Line 1 may be data.*--skip-rows 1", {"skip_rows": ["1"]}, 3),
        ("fee,b\n1\n3,2\n4,1\n", "Line 2 has 1 cell.*--skip-rows 2", {"skip_rows": ["2"]}, 3),
        ("fee,b\n1,1\n2,2\nlost,3\n", "'lost' in line 4.*--blank", {"blank": ["lost"]}, 1),
    ],
)
def test_ambiguity_error_names_the_resolving_option(write_csv, text, message, option, expected):
    with pytest.raises(ValueError, match=message):
        read_inputs(write_csv(text))
    assert read_inputs(write_csv(text), **option).iloc[0, 0] == expected


def test_non_utf8_file_requires_the_encoding_option(write_csv):
    with pytest.raises(ValueError, match="--encoding"):
        read_inputs(write_csv(REFERENCE, "cp1252"))
    assert read_inputs(write_csv(REFERENCE, "cp1252"), encoding="cp1252").columns[0] == "größe"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        (REFERENCE + "1,2,3,4,5\n", "Line 5 has 5"),
        ("fee,fee\n1,2\n", "named 'fee'"),
        (REFERENCE.replace(",c", ',"c'), "Line 3 opens a quote"),
    ],
)
def test_malformed_file_raises(write_csv, text, message):
    with pytest.raises(ValueError, match=message):
        read_inputs(write_csv(text))


def test_spreadsheet_keeps_typed_numbers_and_skips_hidden_sheets(tmp_path):
    book = openpyxl.Workbook()
    visible = book.create_sheet("visible")
    for row in ["fee", "note"], [1.125, "1,5"], [2.375, "2,25"]:
        visible.append(row)
    for row in ["fee"], [7], [8]:
        book["Sheet"].append(row)
    book["Sheet"].sheet_state = "hidden"
    book.save(tmp_path / "t.xlsx")
    assert read_inputs(tmp_path / "t.xlsx").to_numpy().tolist() == [[1.125, 1.5], [2.375, 2.25]]
    assert read_inputs(tmp_path / "t.xlsx", sheet="Sheet").fee.tolist() == [7, 8]


def test_feet_and_inches_are_parsed_as_categories(write_csv):
    assert list(read_inputs(write_csv("fee\n5'11\n5'0\n6'1\n5'0\n"))) == [
        "fee=5'0",
        "fee=5'11",
        "fee=6'1",
    ]


def test_year_and_month_are_parsed_as_a_date(write_csv):
    assert read_inputs(write_csv("fee\n1970-02\n1971-01\n"))["fee (days)"].tolist() == [31, 365]
    assert list(read_inputs(write_csv("fee,b\nJunior 2030,1\nMarket 2031,1\n"))) == [
        "fee=Junior 2030",
        "fee=Market 2031",
    ]


@pytest.mark.parametrize(
    "cells", ["1\n2\n5k", "$1\n$2\n€3", "3\n4\ntrue", "1:02:03\n1:10:00\n59:30", "1.5\n2.5\n3,5"]
)
def test_cell_with_an_inconsistent_unit_or_format_raises(write_csv, cells):
    with pytest.raises(ValueError, match=f"'{cells.split()[-1]}' in line 4"):
        read_inputs(write_csv(f"fee\n{cells}\n"), separator="tab")
