"""Each row and value of a random, untidy table reaches the model, unless the report names it."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxnn.tabular import Regressor, diagnostics
from jaxnn.tabular.ingest.cell_parsing import create_parse_options
from jaxnn.tabular.ingest.schema_inference import infer_schema

VOCABULARIES = [
    ["Poor", "Average", "Good"],
    ["Mean", "Median", "Sum"],
    ["Total", "Partial", "total loss"],
    ["NA", "EU", "-"],
    ["a, b", "x;y", 'a "c"', "#1"],
    ["1", "2", "1,2", "1,3", "2,4"],
]


def generate_column(rng, row_count):
    """Return the cells, and the number or label that each one means."""
    kind = rng.choice(["coordinate", "count", "amount", "percent", "label", "label"])
    if kind == "label":
        vocabulary = VOCABULARIES[rng.integers(len(VOCABULARIES))]
        labels = [*vocabulary, *rng.choice(vocabulary, row_count - len(vocabulary)).tolist()]
        return (labels := rng.permutation(labels).tolist()), labels
    values = {
        "coordinate": (52.5 + rng.random(row_count) / 100).round(5),
        "count": rng.integers(0, 4, row_count),
    }.get(kind, rng.uniform(1, 99, row_count).round(2)).tolist()
    has_sign = (kind == "percent") & (rng.random(row_count) < 0.5)
    return [f"{x}{'%' * int(sign)}" for x, sign in zip(values, has_sign, strict=True)], values


def generate_file(rng):
    """Return the rows of a file, and for each one its true values, or None if it is not data."""
    row_count, width = rng.integers(20, 50), rng.integers(2, 5)
    columns = [generate_column(rng, row_count) for _ in range(width)]
    targets = rng.normal(50, 9, row_count).round(2).tolist()
    names = [*(f"c{index}" for index in range(width)), "y"]
    rows = [[*(cells[i] for cells, _ in columns), str(y)] for i, y in enumerate(targets)]
    truths = [[*(values[i] for _, values in columns), y] for i, y in enumerate(targets)]
    records = list(zip(rows, truths, strict=True))
    for index in rng.integers(row_count, size=rng.integers(3)):
        rows[index][rng.integers(width + 1)] = str(rng.choice(["#DIV/0!", "#REF!"]))
    extra_rows = [
        (row_count, ["Total", *[""] * (width - 1), f"{sum(targets):.2f}"]),
        (row_count, ["Average", *[""] * (width - 1), f"{np.mean(targets):.2f}"]),
        (rng.integers(row_count), ["7"] * width),
        (rng.integers(1, row_count), names),
        (0, [f"unit {name}" for name in names]),
    ]
    for index, row in extra_rows:
        if rng.random() < 0.3 and row[0] not in columns[0][0]:  # else its label is a category
            records.insert(index, (row, None))
    titles = [(["Average prices"], None)] * rng.integers(2)
    return zip(*titles, (names, None), *records, strict=True)


def choose_option(message, truths):
    """The option that the message offers, as chosen by someone who knows the table."""
    line = int(re.search(r"[Ll]ine (\d+)", message)[1])
    assert "--skip-rows" in message or truths[line - 1], message
    if truths[line - 1] is None:
        return ["--skip-rows", line]
    if "--percent points" in message:
        return ["--percent", "points"]
    if "lists codes, use --category" in message:
        return ["--category", re.search(r"Column '(\w+)'", message)[1]]
    return ["--keep", re.search(r"--keep '(.*)'", message)[1]]


def find_named_lines(text):
    spans = re.findall(r"(\d+)(?:-(\d+))?", " ".join(re.findall(r"line ([-\d, ]+)", text)))
    return {line for low, high in spans for line in range(int(low), int(high or low) + 1)}


class FitRecorder(Regressor):
    """Parses its table as `fit` does, without training."""

    def fit(self, x, y, **_):
        columns, values = infer_schema(x, create_parse_options(self.spelling), self.kinds)
        self.notes_ = diagnostics.diagnose_training_data(columns, x, values)
        FitRecorder.parsed = pd.DataFrame(dict(enumerate([*values, y])), x.index)
        return self

    def save(self, path):
        pass


@pytest.mark.parametrize("seed", range(100))
def test_report_names_every_dropped_row_and_changed_value(cli, monkeypatch, seed):
    monkeypatch.setattr("jaxnn.tabular.commands.Regressor", FitRecorder)
    monkeypatch.setattr("jaxnn.tabular.report.format_report", lambda e, _: "\n".join(e.notes_))
    rng = np.random.default_rng(seed)
    rows, truths = generate_file(rng)
    with Path("t.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=rng.choice(list(",;\t|"))).writerows(rows)
    options = []
    for _ in range(12):
        try:
            report = cli.run_command("fit", "t.csv", "--target", "y", "--out", "m", *options)
            break
        except SystemExit as error:
            options += choose_option(error.code, truths)
    else:
        pytest.fail(f"The options {options} did not resolve the errors.")

    parsed, header_line = FitRecorder.parsed, rows.index(next(r for r in rows if "y" in r)) + 1
    dropped = set(range(1, len(rows) + 1)) - {header_line, *parsed.index}
    assert dropped == find_named_lines("\n".join(re.findall("(?:Skipped|Left out).*", report)))
    assert all(truths[n - 1] is None or rows[n - 1][-1].startswith("#") for n in dropped)
    for line, values in parsed.iterrows():
        assert truths[line - 1], f"Line {line} is not data."
        for index, (value, truth) in enumerate(zip(values, truths[line - 1], strict=True)):
            if value != pytest.approx(truth):
                assert value == "" or np.isnan(value)
                cell = re.escape(repr(rows[line - 1][index]))
                assert re.search(f"Column 'c{index}' has .*{cell}.*missing value", report)
