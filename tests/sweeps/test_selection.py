"""`Result.select` with lists of values, and with seeds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnn


def encode_run(key, rate, sizes=(), width=0):
    return jnp.stack([jax.random.key_data(key)[1].astype(float), rate / 3, sum(sizes) + width])


@pytest.fixture(scope="module")
def result():
    return jaxnn.sweep(encode_run, [4, 9, 2], {"rate": [0.5, 1, 2], "sizes": [(1, 2), (4,), (5,)]})


def test_a_list_keeps_its_axis_in_the_given_order(result, tmp_path):
    selected = result.select(rate=np.array([2, 1]), sizes=[(5,), (1, 2)], seed=[2, 4])
    assert selected.grid == {"rate": [2, 1], "sizes": [(5,), (1, 2)]}
    assert selected.seeds.tolist() == [2, 4]
    np.testing.assert_array_equal(selected.values, result.values[np.ix_([2, 1], [2, 0], [2, 0])])
    jaxnn.save(tmp_path / "selected", selected)
    cell = jaxnn.load(tmp_path / "selected").select(rate=1, sizes=(5,), seed=4)
    np.testing.assert_array_equal(cell.values, result.values[1, 2, :1])
    np.testing.assert_array_equal(cell.replay(encode_run, 4), cell.values[0])


def test_a_list_that_is_one_value_drops_its_axis(result):
    assert list(result.select(sizes=[1, 2]).grid) == ["rate"]


@pytest.mark.parametrize("settings", [{"rate": [1, 7]}, {"rate": []}, {"seed": [4, 7]}])
def test_a_missing_value_raises(result, settings):
    with pytest.raises(KeyError, match=r"(7|\[\]) is not a"):
        result.select(**settings)


def test_lists_select_points():
    points = {"rate": [0.1, 0.2, 0.3, 0.1], "width": [1, 2, 1, 3]}
    result = jaxnn.sweep(encode_run, 1, points=points)
    for settings, rows in [
        ({"point": [3, 1]}, [3, 1]),
        ({"point": [2]}, [2]),
        ({"rate": [0.3, 0.1]}, [2, 0, 3]),
        ({"rate": [0.3, 0.1], "width": 1}, [2, 0]),
    ]:
        selected = result.select(**settings)
        assert selected.columns()["point"].tolist() == rows
        np.testing.assert_array_equal(selected.values, result.values[rows])
    with pytest.raises(KeyError, match="No point matches"):
        result.select(rate=[0.2], width=[3])


def test_a_setting_named_seed_keeps_its_name():
    result = jaxnn.sweep(
        lambda key, seed: seed + jax.random.key_data(key)[1], 3, {"seed": [10, 20]}
    )
    assert result.select(seed=20, seed_=[1]).values.tolist() == [21]
