import csv
import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxnn.cli import main


class CliRunner:
    """Runs the command line in this process. `stderr` is that of the last command."""

    def __init__(self, monkeypatch, capsys):
        self._monkeypatch, self._capsys = monkeypatch, capsys
        self.stderr = ""

    def run_command(self, *arguments):
        self._monkeypatch.setattr(sys, "argv", ["jaxnn", *map(str, arguments)])
        main()
        stdout, self.stderr = self._capsys.readouterr()
        return stdout

    def fit_csv(self, text, *options):
        """Fit one neuron to the column y, write the model to "m", and return the report."""
        Path("t.csv").write_text(text, "utf-8")
        defaults = "--target", "y", "--out", "m", "--model", "perceptron"
        return self.run_command("fit", "t.csv", *defaults, *options)

    def predict_labels(self, text, *options):
        Path("new.csv").write_text(text, "utf-8")
        _, *rows = csv.reader(io.StringIO(self.run_command("predict", "m", "new.csv", *options)))
        return [row[0] for row in rows]

    def predict_numbers(self, text, *options):
        return [float(label) for label in self.predict_labels(text, *options)]


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """A `CliRunner` in a temporary working directory, without the user's compilation cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxnn.cli.reuse_compiled_programs", lambda: None)
    return CliRunner(monkeypatch, capsys)


@pytest.fixture
def make_linear_table():
    """A factory of a frame, a noiseless linear target, and standard normal noise."""

    def make_table(row_count, seed=0):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(
            {"mm": rng.normal(5000, 900, row_count), "kind": rng.choice(["a", "b"], row_count)}
        )
        return frame, 0.002 * frame.mm + 3 * (frame.kind == "b") - 7, rng.normal(size=row_count)

    return make_table
