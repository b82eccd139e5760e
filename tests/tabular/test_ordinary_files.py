"""Files as people save them give the result of a clean file, or an error that names the option."""

import datetime
import io
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxnn import tabular

X = np.random.default_rng(0).uniform(5, 25, 60).round(2)
ROWS = "".join(f"{x},{2 * x}\n" for x in X)
SURVEY_ROWS = "".join("Agree,often,Yes\n" if x > 15 else "Disagree,rarely,No\n" for x in X)


def format_csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def fit_file(cli, path, *options):
    defaults = "--target", "y", "--out", "m", "--model", "perceptron"
    return cli.run_command("fit", path, *defaults, *options)


def test_category_named_average_is_kept(cli):
    condition = ["Poor", "Good", "Average"] * 20
    columns = {"condition": condition, "lat": 52.5 + X / 1000, "lon": 13.4 + X**2 / 1000}
    y = np.tile([1.5, 20, 7], 20)
    assert "from 60 rows" in cli.fit_csv(format_csv(**columns, floor=range(60), y=y))
    assert cli.predict_numbers(format_csv(**columns, floor=0)) == pytest.approx(y, abs=1e-4)
    new_rows = "condition,lat,lon,floor\nAverage,52.51,13.5,3\n"
    assert cli.predict_numbers(new_rows) == pytest.approx([7], abs=1e-4)


@pytest.mark.parametrize("label", ["Mean", "Total"])
def test_summary_label_without_proof_requires_an_option(cli, label):
    text = (
        "site,x,y\n" + "".join(f"{'ab'[int(x > 15)]},{x},{2 * x}\n" for x in X) + f"{label},9,18\n"
    )
    with pytest.raises(SystemExit, match=f"Line 62 says '{label}'.*--skip-rows 62.*--keep"):
        cli.fit_csv(text)
    assert "from 60 rows.\nSkipped line 62" in cli.fit_csv(text, "--skip-rows", 62)
    assert "from 61 rows" in cli.fit_csv(text, "--keep", label)
    assert len(cli.predict_numbers(text)) == 61


def test_interleaved_means_require_an_option(cli):
    blocks = (
        "".join(f"plot,{x},{2 * x}\n" for x in block) + f"Average,{mean:.2f},{2 * mean:.2f}\n"
        for block, mean in zip(X.reshape(3, 20), X.reshape(3, 20).mean(axis=1), strict=True)
    )
    with pytest.raises(SystemExit, match="--skip-rows 22,43,64,"):
        cli.fit_csv("kind,x,y\n" + "".join(blocks))


def test_predict_gives_a_total_no_prediction(cli):
    cli.fit_csv("x,y\n" + ROWS)
    assert cli.predict_labels("shop,x\na,6\nb,7\nTotal,13\n") == ["12.0", "14.0", ""]
    assert "(line 4): they sum up the others" in cli.stderr


def test_percentages_beside_plain_numbers_require_an_option(cli):
    text = format_csv(x=[f"{x}{'%' * (index % 2)}" for index, x in enumerate(X)], y=2 * X)
    with pytest.raises(SystemExit, match=r"%' in line 3.*--percent points"):
        cli.fit_csv(text)
    cli.fit_csv(text, "--percent", "points")
    assert cli.predict_numbers("x\n10\n10%\n") == pytest.approx([20, 20])


def test_predict_does_not_guess_the_scale_of_a_percentage(cli):
    cli.fit_csv(format_csv(x=["0", *(f"{x}%" for x in X)], y=[0, *2 * X]))
    assert cli.predict_numbers("x\n10%\n0\n") == pytest.approx([20, 0], abs=1e-5)
    with pytest.raises(SystemExit, match=r"'10' in line 2.*--percent"):
        cli.predict_labels("x\n10\n")
    assert cli.predict_numbers("x\n10\n", "--percent", "points") == pytest.approx([20])
    assert cli.predict_numbers("x\n0.1\n", "--percent", "fraction") == pytest.approx([20])


def test_merged_cells_apply_to_all_their_rows(cli):
    site = np.repeat(["north", "south", "east", "west"], 15)
    y = 2 * X + np.repeat([0, 100, 200, 300], 15)
    frame = pd.DataFrame({"site": site, "dose": X, "y": y})
    frame.set_index(["site", "dose"]).to_excel("t.xlsx", startrow=1)
    book = openpyxl.load_workbook("t.xlsx")
    book.active["A1"] = "y"
    book.active.merge_cells("A1:C1")
    book.save("t.xlsx")
    assert "Skipped line 1: above the table" in fit_file(cli, "t.xlsx")
    assert cli.predict_numbers(frame.to_csv(index=False)) == pytest.approx(y, abs=1e-3)


def write_ods(path, span):
    def format_row(*cells):
        return f"<table:table-row>{''.join(cells)}</table:table-row>"

    text = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    number = '<table:table-cell office:value-type="float" office:value="{}" {}/>'
    attribute = f'table:number-rows-spanned="{span}"'
    rows = [format_row(number.format(x, attribute), number.format(2 * x, "")) for x in X]
    header = format_row(text.format("x"), text.format("y"))
    content = f'<table:table table:name="a">{header}{"".join(rows)}</table:table>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:spreadsheet>{content}</office:spreadsheet>")


def test_opendocument_is_read_unless_it_merges_rows(cli):
    write_ods("t.ods", span=1)
    assert "from 60 rows" in fit_file(cli, "t.ods")
    write_ods("t.ods", span=2)
    with pytest.raises(SystemExit, match="has merged cells"):
        fit_file(cli, "t.ods")


@pytest.mark.parametrize("y", [X, np.arange(60) * 3], ids=["decimal points", "integers"])
def test_answer_codes_are_not_decimals(cli, y):
    text = format_csv(devices=["1", "2", "1,2", "1,3", "2,4", "3"] * 10, y=y)
    with pytest.raises(SystemExit, match=r"'1,2' in line 4.*--category"):
        cli.fit_csv(text)
    assert "6 categories" in cli.fit_csv(text, "--category", "devices")
    cli.fit_csv(text, "--number", "devices")
    assert tabular.load("m").columns_[0].fill == pytest.approx(1.65)


def test_question_rows_require_skip_rows_which_predict_remembers(cli):
    header, questions = "Q1,Q2,y\n", '"Is it\nuseful?",How often?,Return?\nQID1,QID2,QID3\n'
    with pytest.raises(SystemExit, match=r"Line 2 .*'Is it useful\?'.*--skip-rows 2,4"):
        cli.fit_csv(header + questions + SURVEY_ROWS)
    report = cli.fit_csv(header + questions + SURVEY_ROWS, "--skip-rows", "2,4")
    assert "one of 2 classes" in report
    new_rows = "Agree,often,\nDisagree,rarely,\n"
    assert cli.predict_labels("Wave 2\n" + header + questions + new_rows) == ["Yes", "No"]
    assert "Skipped line 3,5: as in training" in cli.stderr
    assert cli.predict_labels(header + new_rows) == ["Yes", "No"]


def test_unusual_first_row_is_kept_on_request(cli):
    text = "Q1,Q2,y\nUnsure,never,Maybe\n" + SURVEY_ROWS
    assert "from 61 rows" in cli.fit_csv(text, "--keep", "Unsure")


def test_units_row_requires_skip_rows_which_predict_remembers(cli):
    text = "x,y\ndegree_C,umol/kg\n" + ROWS
    with pytest.raises(SystemExit, match=r"Line 2 .*--skip-rows 2"):
        cli.fit_csv(text)
    cli.fit_csv(text, "--skip-rows", 2)
    assert cli.predict_numbers(text) == pytest.approx(2 * X)
    assert cli.predict_numbers("x\ndegree_C\n6\n") == pytest.approx([12])
    assert cli.predict_numbers("x\n6\n7\n") == pytest.approx([12, 14])


@pytest.mark.parametrize("header", ["x,y\n", ""])
def test_predict_remembers_a_long_preamble(cli, header):
    preamble = "".join(f"setting {index}; on\n" for index in range(400))
    cli.fit_csv(preamble + header + ROWS, "--target", "last", "--skip-rows", "1-400")
    assert cli.predict_numbers(preamble + header + ROWS) == pytest.approx(2 * X)
    assert cli.predict_numbers(header + ROWS) == pytest.approx(2 * X)


@pytest.mark.parametrize("argument", ["0", "3-2", "two", "1,"])
def test_invalid_skip_rows_raises(cli, argument):
    with pytest.raises(SystemExit, match="--skip-rows takes line numbers"):
        cli.fit_csv("x,y\n" + ROWS, "--skip-rows", argument)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_savetxt_header_names_the_columns(cli, delimiter):
    header = delimiter.join("xzy")
    np.savetxt("t.txt", np.c_[X, X**2, 2 * X], delimiter=delimiter, header=header)
    assert "from 60 rows" in fit_file(cli, "t.txt")
    assert cli.predict_numbers("z,x\n100,10\n") == pytest.approx([20])


def test_content_decides_the_format_of_an_xls_file(cli):
    Path("text.xls").write_text("x\ty\n" + ROWS.replace(",", "\t"))
    pd.DataFrame({"x": X, "y": 2 * X}).to_excel("book.xlsx", index=False)
    for path in "text.xls", Path("book.xlsx").rename("book.xls"):
        fit_file(cli, path)
        assert cli.predict_numbers("x\n10\n") == pytest.approx([20])
    Path("page.xls").write_text("<html><table></table></html>")
    with pytest.raises(SystemExit, match="is not a spreadsheet"):
        fit_file(cli, "page.xls")


def test_time_of_day_with_dots_is_a_duration(cli):
    hours = np.arange(60) % 24
    cli.fit_csv(format_csv(time=[f"{hour:02}.00.00" for hour in hours], y=hours + 0.5))
    assert cli.predict_numbers("time\n18.30.00\n10.12.00\n") == pytest.approx([19, 10.7])


def test_cell_longer_than_128_kb_is_read(cli):
    comments = ["a, b" * 40_000 if index == 5 else f"text {index}" for index in range(60)]
    assert "from 60 rows" in cli.fit_csv(format_csv(comment=comments, x=X, y=2 * X))


@pytest.mark.filterwarnings("ignore::jaxnn.tabular.TableWarning")
def test_named_utc_offset_converts_other_notations():
    zone = datetime.timezone(datetime.timedelta(hours=2), "CEST")
    times = pd.date_range("2025-06-01", periods=60, freq="7h", tz=zone)
    model = tabular.Regressor("perceptron").fit(pd.DataFrame({"t": times}), 7 * np.arange(60))
    texts = ["2025-06-01 10:00Z", "2025-06-01 12:00 UTC+02:00", "01.06.2025 12.00.00 GMT+0200"]
    new_x = pd.DataFrame({"t": [*texts, "13.06.2025 12:00"]})
    assert model.predict(new_x) == pytest.approx([12, 12, 12, 300], abs=1e-3)


@pytest.mark.parametrize("path", ["t.csv", "t.xlsx"])
def test_spreadsheet_error_is_a_missing_value_that_is_named(cli, path):
    frame = pd.DataFrame({"x": ["#DIV/0!", *X[1:]], "y": [*2 * X[:-1], "#REF!"]})
    (frame.to_csv if path == "t.csv" else frame.to_excel)(path, index=False)
    report = fit_file(cli, path)
    assert "'#DIV/0!', read as a missing value, in 1 row(s) (line 2)" in report
    assert "(line 61): they have no target ('#REF!'" in report
    assert cli.predict_numbers("id,x\n1,10\n2,#DIV/0!\n") == pytest.approx([20, 2 * X[0]])
    assert "'#DIV/0!', read as a missing value, in 1 row(s) (line 3)" in cli.stderr


def test_control_characters_reach_a_file_but_not_a_terminal(cli, monkeypatch):
    labels = ["\x1b[31mred", "blue\x07"] * 10
    text = format_csv(**{"\x1b[1mx": labels, "y": labels})
    report = cli.fit_csv(text, "--plot", "p.svg")
    assert r"\x1b[31mred" in report
    assert report.replace("\n", "").isprintable()
    assert "\x1b" not in Path("p.svg").read_text("utf-8")
    assert cli.predict_labels(text) == labels
    terminal = io.TextIOWrapper(io.BytesIO())
    terminal.isatty = lambda: True
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal)
        cli.run_command("predict", "m", "new.csv")
    output = terminal.buffer.getvalue().decode()
    assert r"blue\x07" in output
    assert output.replace("\n", "").isprintable()
