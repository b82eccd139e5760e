import json
import subprocess
import sys
from datetime import UTC, datetime

import jax
import pytest

import jaxnn
from jaxnn.io import version_control


def run_git(*arguments):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(version_control, "MAX_TIME_FRACTION", float("inf"))
    (tmp_path / "source").mkdir()
    (tmp_path / "source/model.py").write_text("width = 1")
    run_git("init", "--quiet")
    run_git("add", ".")
    run_git("commit", "--quiet", "--message", "First")
    return tmp_path


def test_provenance_is_plain_and_survives_select_and_save(repository):
    def run_trial(key, rate):
        return rate * jax.random.normal(key)

    result = jaxnn.sweep(run_trial, 100, {"rate": [0.5]})
    provenance, explanation = (
        result.provenance,
        jaxnn.explain_sweep(run_trial, 100, {"rate": [0.5]}),
    )
    assert (provenance["backend"], provenance["layout"]) == (
        explanation.backend,
        explanation.layout,
    )
    assert (provenance["commit"], provenance["dirty"]) == (run_git("rev-parse", "HEAD"), False)
    assert provenance["versions"]["jax"] == jax.__version__
    assert provenance["precision"] == "float32"
    assert datetime.fromisoformat(provenance["date"]) <= datetime.now(UTC)
    assert json.loads(json.dumps(provenance)) == provenance
    assert str(repository) not in json.dumps(provenance)
    jaxnn.save("result.npz", result.select(rate=0.5))
    assert jaxnn.load("result.npz").provenance == provenance


def test_the_program_hash_is_the_same_in_another_process_and_differs_between_programs():
    def get_provenance(trial):
        return jaxnn.sweep(trial, 3).provenance

    code = "import jax, jaxnn; print(jaxnn.sweep(jax.random.normal, 5).provenance['program_hash'])"
    other_hash = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    assert get_provenance(jax.random.normal)["program_hash"] == other_hash
    assert get_provenance(jax.random.uniform)["program_hash"] != other_hash
    with jax.enable_x64():
        provenance = get_provenance(jax.random.normal)
    assert provenance["precision"] == "float64"
    assert provenance["program_hash"] != other_hash


def test_git_runs_only_after_a_change_and_sees_it(repository, monkeypatch):
    get_revision, source = version_control.get_user_revision, repository / "source/model.py"
    first = get_revision()
    (repository / "results.csv").write_text("untracked")
    with monkeypatch.context() as patch:
        patch.delattr(subprocess, "check_output")
        assert get_revision() == (first.commit, False)
    source.write_text("width = 20")
    assert get_revision() == (first.commit, True)
    run_git("commit", "--quiet", "--all", "--message", "Second")
    assert get_revision() == (run_git("rev-parse", "HEAD"), False)


def test_the_main_script_decides_the_repository(repository, tmp_path_factory, monkeypatch):
    commit = run_git("rev-parse", "HEAD")
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert version_control.get_user_revision() == (None, None)
    script_path = str(repository / "source/model.py")
    monkeypatch.setattr(sys.modules["__main__"], "__file__", script_path, raising=False)
    assert version_control.get_user_revision() == (commit, False)


def test_the_commit_is_unknown_without_git(repository, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert version_control.get_user_revision() == (None, None)
