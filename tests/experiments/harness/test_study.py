"""The exit status, output files and report of a study that runs as a command."""

import doctest
import json
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import pypdf
import pytest

import jaxnn
from experiments.harness import run
from experiments.harness import study as study_module

REPOSITORY_ROOT = Path(__file__).parents[3]


def test_inconclusive_study_is_reported_and_exits_non_zero(tmp_path, monkeypatch, capsys):
    def main(study):
        study.near("One sample", jaxnn.stats.mean([5.0]), 0)

    monkeypatch.setattr(jaxnn, "reuse_compiled_programs", lambda: None)
    monkeypatch.setattr(sys, "argv", ["study", "--out", str(tmp_path)])
    with pytest.raises(SystemExit, match=r"0 claim\(s\) failed\. 1 claim\(s\) inconclusive"):
        run(main)
    assert "5 [-inf, inf]  INCONCLUSIVE" in capsys.readouterr().out
    html = " ".join((tmp_path / "index.html").read_text("utf-8").split())
    assert "0 of 1 claims hold, 1 inconclusive" in html
    assert "? inconclusive" in html


def test_failing_study_exits_non_zero_and_report_escapes_html(tmp_path):
    script_path = tmp_path / "coin.py"
    script_path.write_text('''
import jax
from experiments.harness import run

def main(study, seeds: int = 10):
    """Is <b>this</b> fair?"""
    heads = study.sweep("tosses", jax.random.bernoulli, seeds).values
    study.above("Always heads", heads.mean(), 1)

run(main)
''')
    command = [sys.executable, "-c", f"import runpy; runpy.run_path({str(script_path)!r})"]
    command += ["--seeds", "70", "--out", tmp_path, "--resume", tmp_path / "checkpoints"]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert process.returncode == 1
    assert "FAILS" in process.stdout
    assert len((tmp_path / "coin/tosses.csv").read_text().splitlines()) == 71
    assert json.loads((tmp_path / "coin/study.json").read_text())["settings"]["seeds"] == 70
    assert list(tmp_path.glob("checkpoints/*/*.npz"))
    assert "Is &lt;b&gt;this&lt;/b&gt; fair?" in (tmp_path / "index.html").read_text()


def test_every_study_has_a_make_target():
    process = subprocess.run(["make", "help"], cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    study_names = {path.stem for path in REPOSITORY_ROOT.glob("experiments/[!_]*.py")}
    assert study_names
    assert study_names <= set(process.stdout.split())


def test_docstring_examples_pass():
    results = doctest.testmod(study_module)
    assert results.attempted
    assert not results.failed


def test_study_writes_histories_and_provenance_without_paths(tmp_path, monkeypatch):
    def main(study, seeds: int = 2):
        first = study.sweep("first", lambda key: {"curve": jnp.arange(3.0), "last": 2.0}, seeds)
        options = {"with_inputs": {"first": first}, "with_reducer": jaxnn.reducers.Mean()}
        study.sweep("second", lambda key, first: first["last"], seeds, **options)

    monkeypatch.setattr(jaxnn, "reuse_compiled_programs", lambda: None)
    options = ["--out", str(tmp_path), "--seeds", "3", f"--resume={tmp_path / 'checkpoints'}"]
    monkeypatch.setattr(sys, "argv", ["study", *options])
    run(main)
    directory = tmp_path / "test_study"
    assert jaxnn.load(directory / "first.npz").values["curve"].tolist() == [[0, 1, 2]] * 3
    assert (directory / "second.csv").read_text().split() == ["value,low,high", "2.0,2.0,2.0"]
    text = (directory / "study.json").read_text()
    assert str(tmp_path) not in text
    summary = json.loads(text)
    assert summary["command"] == 'make test_study ARGS="--seeds 3"'
    assert list(summary["provenance"]["sweeps"]["second"]["inputs"]) == ["first"]
    assert summary["provenance"]["processor"] in (tmp_path / "index.html").read_text("utf-8")


@pytest.mark.parametrize(("width", "row_count"), [(3.25, 3), (6.75, 1)])
def test_pdf_has_the_column_width_legible_text_and_truetype_fonts(tmp_path, width, row_count):
    study = study_module.Study(tmp_path, study_module.Options(column_width=width))
    with jaxnn.plot.style(), study.figure("curves", "", 3) as axes:
        for ax in axes:
            jaxnn.plot.learning_curve(ax, [3.0, 2.0], "η = 1", every=10)
    (page,) = pypdf.PdfReader(tmp_path / "curves.pdf").pages
    assert page.mediabox.width == pytest.approx(72 * width)
    labels = []

    def record_label(text, matrix, text_matrix, font, size):
        if "epoch" in text:
            labels.append((round(matrix[5]), size * matrix[0]))

    page.extract_text(visitor_text=record_label)
    assert len({y for y, _ in labels}) == row_count
    assert all(7 < size < 9 for _, size in labels)
    for font in page["/Resources"]["/Font"].values():
        assert "/FontFile2" in font.get_object()["/DescendantFonts"][0]["/FontDescriptor"]
    lines = (tmp_path / "curves-lines.csv").read_text("utf-8").splitlines()
    assert (len(lines), lines[-1]) == (7, "2,0,η = 1,10.0,2.0")
