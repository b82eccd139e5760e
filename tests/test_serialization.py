import json
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import Data, Network

FILES = Path(__file__).parent / "files"


def test_parameters_round_trip_exactly(tmp_path):
    params = (np.array([[np.pi, np.nan, -np.inf]]), np.ones((2, 2), np.float32))
    jaxnn.save(tmp_path / "weights", params)
    chex.assert_trees_all_equal(jaxnn.load(tmp_path / "weights"), params, strict=True)
    assert [path.name for path in tmp_path.iterdir()] == ["weights"]


def test_a_sweep_of_fits_round_trips(tmp_path):
    def run_trial(key, rule):
        return jaxnn.fit(key, Network((2, 1)), rule, jaxnn.datasets.moons(key), epochs=2)

    result = jaxnn.sweep(run_trial, 3, {"rule": {"adam": jaxnn.descent(optax.adam(0.1))}})
    jaxnn.save(tmp_path / "sweep.npz", result)
    loaded = jaxnn.load(tmp_path / "sweep.npz")
    assert isinstance(loaded.values, jaxnn.Fit)
    assert str(loaded) == str(result)
    chex.assert_trees_all_equal(jax.tree.leaves(loaded.values), jax.tree.leaves(result.values))


def test_numpy_reads_a_file_without_jaxnn():
    with np.load(FILES / "v1-fit.npz") as file:
        assert json.loads(str(file["header"]))["version"] == 1
        assert file["fit.params.0"].shape == (1, 3)


def test_version_1_files_load_and_resume(key):
    assert jaxnn.load(FILES / "v1-params.npz")[0].tolist() == [[1.5, -2, 0.25]]
    result = jaxnn.load(FILES / "v1-sweep.npz")
    assert result.select(a=2.0, name="é").values["v"].tolist() == [2, 4, 6]

    data, rule = (
        Data([[0.0, 1], [1, 0], [2, 2]], [1, -1, 1]),
        jaxnn.descent(optax.adam(0.1), batch_size=2),
    )
    stored = jaxnn.load(FILES / "v1-fit.npz")
    assert (stored.epochs, len(stored.history)) == (5, 6)
    resumed, expected = (
        jaxnn.fit(key, Network((2, 1)), rule, data, patience=50, **options)
        for options in (
            {"epochs": 5, "resume": stored},
            {"epochs": 10, "params": (np.zeros((1, 3)),)},
        )
    )
    np.testing.assert_allclose(resumed.params[0], expected.params[0], atol=1e-5)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_bytes((FILES / "v1-fit.npz").read_bytes()[:-30]),
        lambda path: path.write_text("a,b\n1,2\n"),
        lambda path: path.touch(),
        lambda path: np.savez(path, a=np.ones(2)),
        lambda path: np.savez(path, header=np.array([{"format": "jaxnn"}])),
    ],
)
def test_a_truncated_or_foreign_file_raises_with_its_path(tmp_path, write):
    write(tmp_path / "file.npz")
    with pytest.raises(ValueError, match=r"file\.npz is not a jaxnn file"):
        jaxnn.load(tmp_path / "file.npz")


def test_a_newer_format_version_raises_with_an_upgrade_hint(tmp_path):
    np.savez(tmp_path / "new.npz", header=json.dumps({"format": "jaxnn", "version": 99}))
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        jaxnn.load(tmp_path / "new.npz")


def test_a_failed_save_leaves_the_old_file(tmp_path):
    jaxnn.save(tmp_path / "file", (np.ones(1),))
    with pytest.raises(TypeError, match="Cannot save"):
        jaxnn.save(tmp_path / "file", (np.zeros(1), print))
    assert jaxnn.load(tmp_path / "file")[0] == 1


def test_a_schedule_free_fit_of_version_1_resumes_from_its_training_iterate(key):
    stored = jaxnn.load(FILES / "v1-schedule-free.npz")
    assert list(stored) == ["z", "a"]
    rule = jaxnn.pocket(jaxnn.descent(optax.contrib.schedule_free_adamw(0.1)))
    task = key, Network((2, 1)), rule, Data([[0.0, 1], [1, 0], [2, 2]], [1, -1, 1])
    resumed = jaxnn.fit(*task, epochs=5, resume=stored["z"])
    expected = jaxnn.fit(*task, epochs=10, params=(np.zeros((1, 3)),))
    np.testing.assert_allclose(resumed.params[0], expected.params[0], atol=1e-5)


def test_a_fit_with_none_fields_round_trips(tmp_path):
    expected = jaxnn.load(FILES / "v1-fit.npz")
    jaxnn.save(tmp_path / "fit", expected._replace(progress=None, status=None))
    loaded = jaxnn.load(tmp_path / "fit")
    assert (loaded.progress, loaded.status, loaded.loss) == (None, None, expected.loss)
