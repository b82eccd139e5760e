import csv
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxnn
from jaxnn import tabular
from jaxnn.tabular import commands
from jaxnn.tabular.ingest import limits, table_reader

STUDENTS = Path(__file__).parents[2] / "examples/students.csv"


def format_csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def test_fit_reports_and_predict_matches_columns_by_name(cli):
    frame = pd.read_csv(STUDENTS).replace({"course": {"maths": "=maths()"}})
    frame.loc[3, "course"] = None
    frame.to_csv("train.csv", index=False)
    options = "--target", " Course", "--out", "m", "--plot", "p.png", "--drop", "history"
    report = cli.run_command("fit", "train.csv", *options)
    for expected in (
        "199 rows",
        "line 5",
        "left out: row numbers",
        "left out: --drop",
        "constant",
        "linear",
    ):
        assert expected in report
    assert Path("p.png").stat().st_size > 1000

    frame[["club", "english", "maths"]].rename(columns=str.upper)[::-1].to_csv(
        "new.csv", sep=";", index=False
    )
    header, *rows = csv.reader(io.StringIO(cli.run_command("predict", "m", "new.csv")))
    assert header == ["prediction", "p(=maths())", "p(English)"]
    assert {row[0] for row in rows} == {"'=maths()", "English"}
    pairs = zip(rows[::-1], frame.course, strict=True)
    assert sum(row[0].lstrip("'") == expected for row, expected in pairs) > 180

    frame.drop(columns="english").to_csv("new.csv", index=False)
    with pytest.raises(SystemExit, match=r"needs the column.*'english'"):
        cli.run_command("predict", "m", "new.csv")
    with pytest.raises(SystemExit, match="--interval is for numbers"):
        cli.run_command("predict", "m", STUDENTS, "--interval", "0.9")


def test_headerless_file_is_fitted_and_predicted_with_intervals(cli):
    Path("t.txt").write_text(
        "".join(f"{i % 7} {i * i % 11} {2 * (i % 7) + 100.5}\n" for i in range(40))
    )
    assert "[W|b]" in cli.run_command(
        "fit", "t.txt", "--target", "last", "--out", "m", "--model", "perceptron"
    )
    Path("new.txt").write_text("10 3\n")
    assert (
        cli.run_command("predict", "m", "new.txt", "--interval", "0.9")
        == "prediction,lower,upper\n120.5,120.5,120.5\n"
    )
    with pytest.raises(SystemExit, match=r"at most 0\.975"):
        cli.run_command("predict", "m", "new.txt", "--interval", "90")


def test_predict_warns_of_unseen_categories_and_out_of_range_values(cli):
    rows = "".join(f"{304 + i % 2 * 12},{i % 7},{i}.5\n" for i in range(30))
    cli.fit_csv("steel,mm,y\n" + rows, "--category", "steel")
    Path("new.csv").write_text("steel,mm\n316.0,3\n410,3\n316,3000\n")
    cli.run_command("predict", "m", "new.csv")
    assert "'410', in 1 row(s) (line 3)" in cli.stderr
    assert "0 to 6, in 1 row(s) (line 4)" in cli.stderr


def test_totals_row_is_excluded(cli):
    Path("t.csv").write_text(
        "who,a,b\n" + "".join(f"p{i},{i % 5},{i + 0.5}\n" for i in range(20)) + "Total,40,200\n"
    )
    assert "line 22): they sum up" in cli.run_command("fit", "t.csv", "--target", "b", "--out", "m")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,course\n" + "1,x\n2,y\n" * 9, ["--target", "corse"], "Did you mean 'course'"),
        ("a,b\n" + "1,x\n2,x\n" * 9, [], "one class"),
        ("a,b\n1,x\n2,y\n", [], "too few rows"),
        ("a,b\n" + "1,x\n2,y\n" * 9 + "inf,x\n", [], "infinity.*line 20"),
        ("a,b\n" + "1,x\n2,y\n" * 9, ["--task", "regress"], "holds words"),
        ("a,b\n" + "1,x\n2,y\n" * 9, ["--out", "./t.csv"], "overwrite the input"),
        ("a,b\n" + "1,x\n2,y\n" * 9, ["--out", "no/m"], "directory that exists"),
        ("a,b\n" + "1,x\n2,y\n" * 9, ["--model", "tree"], "--model takes"),
    ],
)
def test_invalid_input_exits_with_a_one_line_message(cli, text, options, message):
    Path("t.csv").write_text(text)
    with pytest.raises(SystemExit, match=message) as exit_info:
        cli.run_command("fit", "t.csv", "--target", "b", "--out", "m", *options)
    assert "\n" not in exit_info.value.code
    assert Path("t.csv").read_text() == text
    assert not Path("m").exists()


@pytest.mark.parametrize(
    ("blocked_module", "arguments", "exit_code", "expected"),
    [
        ("jax", ["--help"], 0, "predict"),
        ("pandas", ["predict", STUDENTS, STUDENTS], 1, ".[tabular]"),
    ],
)
def test_help_and_errors_work_without_a_dependency(blocked_module, arguments, exit_code, expected):
    script = f"import sys; sys.modules[{blocked_module!r}] = None; "
    script += "from jaxnn.cli import main; main()"
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert process.returncode == exit_code
    assert expected in process.stdout + process.stderr
    assert "Traceback" not in process.stderr


def test_two_digit_years_resolve_by_training_range_or_latest_year(cli):
    born = pd.date_range("1940-01-01", "1999-12-31", periods=60).floor("D")
    ages = (pd.Timestamp("2025-01-01") - born).days / 365.25
    cli.fit_csv(format_csv(born=born, y=ages))
    for date_format in "%m/%d/%y", "%d-%b-%y":
        assert cli.predict_numbers(format_csv(born=born.strftime(date_format))) == pytest.approx(
            list(ages), abs=0.01
        )
    with pytest.raises(SystemExit, match=r"'01/13/20' in line 2.*--latest-year"):
        cli.predict_labels("born\n01/13/20\n")
    two_digit_years = format_csv(born=born.strftime("%d-%b-%y"), y=ages)
    with pytest.raises(SystemExit, match="--latest-year"):
        cli.fit_csv(two_digit_years)
    cli.fit_csv(two_digit_years, "--latest-year", 2025)
    assert cli.predict_numbers("born\n1955-01-01\n01-Jan-20\n") == pytest.approx([70, 5], abs=0.02)


def test_predict_uses_the_training_format_unless_it_detects_another(cli):
    rows = (f"{1 + i / 17:.3f};{i % 4},5;{round(1000 + i * 1000 / 17) * 100}\n" for i in range(30))
    cli.fit_csv("area;rooms;y\n" + "".join(rows))
    assert cli.predict_numbers("area\trooms\n1.200\t2\n") == pytest.approx([120_000])
    assert cli.predict_numbers("area,rooms\n1200.5,2.5\n") == pytest.approx([120_050])
    with pytest.raises(SystemExit, match=r"'1\.200' in line 2.*--decimal"):
        cli.predict_labels("area,rooms\n1.200,2\n")
    with pytest.raises(SystemExit, match="--decimal"):
        cli.predict_labels("area;rooms;version\n1.200;2;3.1\n")

    days = pd.date_range("2030-01-01", periods=90)
    cli.fit_csv(format_csv(day=days.strftime("%d/%m/%Y"), y=np.arange(90) + 0.5))
    assert cli.predict_numbers("day\n01/02/2030\n") == pytest.approx([31.5], abs=0.1)
    assert cli.predict_numbers("day\n01/02/2030\n01/13/2030\n") == pytest.approx(
        [1.5, 12.5], abs=0.1
    )


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["1.1", "1.10", "1.2"], ["--task", "classify"]),
        (["07030", "94110", "02134"], []),
        (["AA", "Aa", "aa"], ["--similar", "keep"]),
        (["AS", "NA", "EU"], ["--keep", "NA"]),
        (["a  b", "c.", "1,5"], []),
    ],
)
def test_class_labels_round_trip_verbatim(cli, labels, options):
    cli.fit_csv(format_csv(x=[0, 1, 2] * 8, y=labels * 8), *options)
    assert cli.predict_labels("x\n0\n1\n2\n") == labels


def test_similar_labels_and_missing_value_tokens_are_reported(cli):
    table = format_csv(x=[0, 0, 0, 1, 1] * 4, y=["Tea", "Tea", "tea", "milk", "NA"] * 4)
    with pytest.raises(SystemExit, match=r"'Tea', 'tea'.*--similar merge"):
        cli.fit_csv(table)
    assert "'NA' is a blank, unless you --keep it" in cli.fit_csv(table, "--similar", "merge")
    assert cli.predict_labels("x\n0\n1\n") == ["Tea", "milk"]
    assert "one of 2 classes" in cli.fit_csv(
        format_csv(x=[0, 0, 1] * 4, y=["Yes", "YES", "no"] * 4)
    )


def test_categories_are_case_sensitive(cli):
    report = cli.fit_csv(format_csv(gene=["AA", "Aa", "aa"] * 5, y=[0.5, 5.5, 10.5] * 5))
    assert "keeps 'AA', 'Aa', 'aa' apart" in report
    assert cli.predict_numbers("gene\naa\nAa\nAA\n") == pytest.approx([10.5, 5.5, 0.5])


def test_numeric_missing_value_token_matches_any_format_and_is_stored(cli):
    x = ["-9999.0", "-9.999e3", "-9,999", *np.arange(0.5, 12)]
    cli.fit_csv(format_csv(x=[*x, 1], y=[6, 6, 6, *x[3:], "-9,999.00"]), "--blank", "-9999")
    [column] = tabular.load("m").columns_
    assert (column.blanks, column.low) == (3, 0.5)
    assert cli.predict_numbers("x\n-9999\n2\n") == pytest.approx([6, 2])


def test_predict_preserves_the_row_count_and_reports_missing_values(cli):
    a, b = np.arange(21) % 7, np.arange(21) % 3
    cli.fit_csv(format_csv(a=a, b=b, y=a + 10.5 * b))
    assert cli.predict_labels("a,b\n1,0\n,\n\n2,0\n-,-\n") == ["1.0", "", "2.0", ""]
    assert "No prediction for 2 row(s) (line 3, 6): they have no values" in cli.stderr
    assert cli.predict_numbers("id,a,b\n7,1,0\n8,,\n") == pytest.approx([1, 13.5])
    assert "Every input is blank in 1 row(s) (line 3)" in cli.stderr
    assert "'a' is blank in 1 row(s) (line 3), unlike in training" in cli.stderr
    cli.predict_labels("a,b\n,1\n,2\n")
    assert "'a' is wholly blank" in cli.stderr
    assert cli.predict_labels("a,b\n") == []
    cli.fit_csv(format_csv(a=a, y=a + 0.5))
    assert cli.predict_labels('a\n1\n\n2\n""\n\n') == ["1.5", "", "2.5", ""]


def test_predict_warns_of_dates_beyond_the_training_range(cli):
    cli.fit_csv(format_csv(day=pd.date_range("2030-01-01", periods=20), y=np.arange(20) + 0.5))
    cli.predict_labels("day\n2030-01-21\n2030-03-01\n")
    assert "2030-01-01 to 2030-01-20, in 1 row(s) (line 3)" in cli.stderr


def test_consecutive_integer_column_is_kept_with_a_note(cli):
    report = cli.fit_csv(format_csv(heat=range(20), x=np.arange(20) % 3, y=2.5 * np.arange(20)))
    assert "'heat' rises by 1" in report
    assert cli.predict_numbers("heat,x\n10,0\n") == pytest.approx([25])


def test_subtotals_are_excluded_only_if_the_sums_match(cli):
    lines = ["region,x,y"]
    for region in "ab":
        lines += [f"{region},{x},{3 * x + 0.5}" for x in range(8)] + [f"{region} Total,28,88"]
    report = cli.fit_csv("\n".join([*lines, "Grand Total,56,176"]))
    assert "from 16 rows" in report
    assert "(line 10, 19, 20): they sum up" in report
    grades = ["good", "poor", "average"] * 6
    assert "from 18 rows" in cli.fit_csv(format_csv(grade=grades, y=[3, 1, 2] * 5 + [3, 1, 2.5]))
    with pytest.raises(SystemExit, match=r"Line 3 says 'Total a'.*--skip-rows 3.*--keep"):
        cli.fit_csv("\n".join([*lines[:2], "Total a,1,99", *lines[2:]]))
    assert "from 17 rows" in cli.fit_csv("\n".join([*lines[:2], "total loss,1,9", *lines[2:]]))


def test_model_fitted_on_a_data_frame_predicts_the_same_from_csv(cli):
    rng = np.random.default_rng(0)
    hours = pd.to_timedelta(rng.integers(0, 9000, 40), "h")
    frame = pd.DataFrame(
        {
            "member": rng.random(40) < 0.5,
            "maybe": pd.array(rng.choice([True, False, None], 40), "boolean"),
            "stay": hours / 7,
            "when": pd.Timestamp("2030-01-01", tz="Europe/Berlin") + hours,
            "quarter": pd.period_range("2020Q1", periods=40, freq="Q"),
            "region": pd.Categorical(rng.choice(["NA", "EU", None], 40)),
            "steel": pd.Categorical(rng.choice([304.0, 316.0, np.nan], 40)),
        }
    )
    model = tabular.Regressor("perceptron").fit(frame, rng.normal(size=40))
    model.save("m")
    assert cli.predict_numbers(frame.to_csv(index=False)) == pytest.approx(
        model.predict(frame), abs=1e-4
    )
    assert not cli.stderr


def test_group_and_time_options_select_the_scenario(cli):
    subject, day = np.arange(60) % 12, np.arange(60) // 3
    table = format_csv(who=[f"p{n}" for n in subject], day=day, y=np.sin(subject) + day / 10)
    report = cli.fit_csv(table, "--group", "who")
    assert "On new groups" in report
    assert "left out: --group" in report
    assert len(cli.predict_labels("day\n3\n")) == 1
    assert "On later rows" in cli.fit_csv(table, "--time", "day", "--plot", "p.png")
    report = cli.fit_csv(table.replace("who", "patient"))
    assert "left out: subject IDs (--remember-subjects keeps it)" in report
    assert "On known subjects" not in report
    report = cli.fit_csv(table.replace("who", "patient"), "--remember-subjects")
    assert report.index("On new subjects") < report.index("On known subjects")
    with pytest.raises(SystemExit, match="group is NaN or blank in line 2"):
        cli.fit_csv(table.replace("p0,", ",", 1), "--group", "who")


def test_out_overwrites_only_a_model_file(cli):
    table = format_csv(x=np.arange(12) % 5, y=np.arange(12) + 0.5)
    for write_file in (
        lambda: Path("m").write_text("notes"),
        lambda: jaxnn.save("m", (np.ones(2),)),
    ):
        write_file()
        before = Path("m").read_bytes()
        with pytest.raises(SystemExit, match="m is not a model"):
            cli.fit_csv(table)
        assert Path("m").read_bytes() == before
    Path("m").unlink()
    assert cli.fit_csv(table) == cli.fit_csv(table)


def test_oversized_file_is_rejected_before_the_frame_is_built(cli, monkeypatch):
    monkeypatch.setattr(table_reader, "_build_frame", None)
    with pytest.raises(SystemExit, match="at least 4,998 inputs, and the limit is 2,000"):
        cli.fit_csv(("1," * 4999 + "2\n") * 3)
    monkeypatch.setitem(limits.LIMITS, "rows", 1000)
    with pytest.raises(SystemExit, match=r"at least 2\d\d,\d+ rows"):  # of a million
        cli.fit_csv("x,y\n" + "1,2\n" * 10**6)


def test_memory_error_exits_with_a_message(cli, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    monkeypatch.setattr(commands, "find_column", raise_memory_error)
    with pytest.raises(SystemExit, match="Out of memory"):
        cli.fit_csv("x,y\n1,2\n")
