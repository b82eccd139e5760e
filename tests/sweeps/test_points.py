import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnn
from jaxnn import stats

POINTS = {"rate": [0.5, 0.25, 0.5, 0.125], "width": np.array([3, 1, 2, 3]), "on": [True] * 4}
GRID = {"name": ["a", "bb"], "scale": [1.0, 10.0]}


def trial(key, name, scale, rate, width, on):
    assert (width.dtype, on.dtype) == (jnp.int32, bool)
    seed = jax.random.key_data(key)[1].astype(float)
    value = len(name) * scale * rate * jnp.arange(5.0)[width] + 100 * seed
    return {"value": value, "history": value + jnp.arange(2.0)}


@pytest.fixture(scope="module")
def result():
    return jaxnn.sweep(trial, 3, GRID, points=POINTS)


def test_points_are_zipped_on_an_axis_after_the_grid(result):
    name, scale, point, seed = np.ix_([1, 2], [1, 10], [1.5, 0.25, 1, 0.375], range(3))
    np.testing.assert_array_equal(result.values["value"], name * scale * point + 100 * seed)
    columns = result.columns()
    assert [column[4].item() for column in columns.values()] == [
        *("a", 1.0, 1, 0.25, 1, True, 1),
        *(100.25, 101.25, 100.25),
    ]


def test_new_points_reuse_the_program_and_may_be_vectors(compiles):
    for count in 20, 50:
        compiles.clear()
        starts = np.arange(2.0 * count).reshape(-1, 2)
        values = jaxnn.sweep(lambda key, start: start[::-1], 1, points={"start": starts}).values
        np.testing.assert_array_equal(values[:, 0], starts[:, ::-1])
    assert not compiles


def test_select_and_replay_find_a_point(result, tmp_path):
    jaxnn.save(tmp_path / "wide", result.select(name="bb", width=3))
    widest = jaxnn.load(tmp_path / "wide")
    assert widest.points["rate"].tolist() == [0.5, 0.125]
    for cell in (
        widest.select(scale=10.0, point=3),
        widest.select(scale=10, rate=0.125, width=3, on=True),
    ):
        assert cell.values["value"].tolist() == [7.5, 107.5, 207.5]
        assert cell.replay(trial, 2)["value"] == 207.5
    assert result.replay(trial, 1, name="a", scale=1.0, point=1)["value"] == 100.25
    assert result.replay(trial, 1, name="a", scale=1.0, rate=0.25)["value"] == 100.25
    with pytest.raises(TypeError, match="pass point"):
        widest.replay(trial, 1, scale=1.0)
    with pytest.raises(KeyError, match="No point"):
        widest.select(point=1)


def test_resume_matches_points_in_any_order_and_dtype(tmp_path, monkeypatch):
    def sweep_widths(widths):
        points = {"width": widths}
        return jaxnn.sweep(lambda key, width: 2 * width, 2, points=points, resume=tmp_path).values

    sweep_widths([1, 2, 3])
    monkeypatch.delattr("jaxnn.compiler.BatchedExecutable.launch")
    assert sweep_widths(np.array([3, 1, 3], "int8"))[:, 1].tolist() == [6, 2, 6]


def test_xarray_names_every_dimension(result):
    dataset = result.to_xarray()
    assert dataset["history"].dims == ("name", "scale", "point", "seed", "history_0")
    assert dataset["width"].values.tolist() == [3, 1, 2, 3]
    mean = stats.mean(dataset["history"].sel(name="bb", scale=10.0, point=1)).value
    assert mean.values.tolist() == [105, 106]


def test_summary_shows_points_and_the_first_and_last_history_entries(result):
    lines = str(result).splitlines()
    assert lines[1].split() == [*GRID, *POINTS, "value", "history[0]", "history[1]"]
    assert lines[2].split()[:6] == ["a", "1", "0.5", "3", "True", "101.5"]


@pytest.mark.parametrize(
    ("points", "error", "message"),
    [
        ({"a": [1, 2], "b": [1.0]}, ValueError, "lengths are.*grid="),
        ({"a": ["x"], "b": [1]}, TypeError, "go in the grid"),
        ({"a": 1, "b": 1}, TypeError, "row for each point"),
        ({"a": [2**40], "b": [1]}, ValueError, "does not fit"),
        ({"a": [1], "c": [1]}, TypeError, "'c'"),
        ([1, 2], TypeError, "dict of arrays"),
    ],
)
def test_invalid_points_raise_descriptive_errors(points, error, message):
    with pytest.raises(error, match=message):
        jaxnn.sweep(lambda key, a, b: a + b, 1, points=points)
