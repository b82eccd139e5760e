"""The example notebook runs in a real Jupyter kernel."""

import os
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
SLOW_SWEEP = """
import time
reducer = reducers.Reducer(lambda values, seeds: time.sleep(0.2) or 0, max)
_ = jaxnn.sweep(jax.random.normal, 8, chunk=1, reduce=reducer, progress={progress})
"""


def get_stderr(cell):
    return "".join(output.text for output in cell.outputs if output.get("name") == "stderr")


def test_notebook_shows_a_table_a_figure_and_a_progress_bar(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(ROOT / "examples/sweeps.ipynb", as_version=4)
    notebook.cells += [
        nbformat.v4.new_code_cell(SLOW_SWEEP.format(progress=progress))
        for progress in (None, False)
    ]
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    displays = [output.data for output in outputs if "data" in output]
    assert any("<th>rate</th>" in display.get("text/html", "") for display in displays)
    assert any("image/png" in display for display in displays)
    assert b"/FontFile2" in (tmp_path / "training.pdf").read_bytes()
    assert "/8 [" in get_stderr(notebook.cells[-2])
    assert not get_stderr(notebook.cells[-1])
