import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn

POINTS = {"rate": np.geomspace(1e-4, 1, 27)}


def train(key, budget, checkpoint, rate):
    task = jaxnn.Network((2, 4, 1)), jaxnn.descent(optax.adam(rate)), jaxnn.datasets.moons(key, 20)
    return jaxnn.fit(key, *task, epochs=budget, resume=checkpoint)


def accumulate(key, budget, checkpoint, rate):
    return (0.0 if checkpoint is None else checkpoint) + jnp.float32(budget) * rate


def test_survivors_equal_uninterrupted_fits_and_no_round_compiles_anew(compiles):
    jaxnn.run_successive_halving(train, 2, POINTS, budgets=[1, 2])
    compiles.clear()
    search = jaxnn.run_successive_halving(train, 2, POINTS, budgets=[2, 6, 18, 54])
    assert not compiles
    assert list(map(len, search.point_indices)) == [27, 9, 3, 1]
    for budget, survivors in zip([2, 6, 18, 54], [*search.point_indices[1:], None], strict=True):
        grid, points = {"checkpoint": [None]}, POINTS | {"budget": np.full(27, budget)}
        losses = jaxnn.sweep(train, 2, grid, points=points).values.loss[0]
        if survivors is None:
            np.testing.assert_array_equal(
                search.rounds[-1].values.loss[0], losses[search.best_index]
            )
        elif budget == 2:
            assert set(survivors) == set(np.argsort(losses.mean(axis=1))[:9])
    assert search.best_point == {"rate": POINTS["rate"][search.best_index]}
    assert search.rounds[-1].replay(train, 1).loss == search.rounds[-1].values.loss[0, 1]
    assert str(search).splitlines()[-1].split()[:2] == ["54", "1"]


@pytest.mark.parametrize(("higher_is_better", "expected"), [(False, 1.0), (True, 4.0)])
def test_nan_ranks_last_and_resume_reuses_every_round(
    tmp_path, computed_seeds, higher_is_better, expected
):
    points = {"rate": [np.nan, 2.0, 1.0, 4.0, 1.0, 4.0, np.nan]}
    options = {"metric": abs, "higher_is_better": higher_is_better, "resume": tmp_path}
    for run_count in 7 + 4 + 2, 0:
        computed_seeds.clear()
        search = jaxnn.run_successive_halving(accumulate, 1, points, budgets=[1, 2, 4], **options)
        assert len(computed_seeds) <= run_count
        assert search.best_point == {"rate": expected}
        assert search.scores[-1].tolist() == [4 * expected] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budgets": [2, 2]}, "budgets must be"),
        ({"budgets": [0, 1]}, "budgets must be"),
        ({"budgets": [1.5]}, "budgets must be"),
        ({"budgets": 100}, "budgets must be"),
        ({"points": {"budget": [1]}}, "none of them named"),
        ({"points": {"rate": [np.nan]}}, "NaN for all 1 points"),
        ({"metric": None}, "Pass metric="),
        ({"metric": np.mean}, r"expected \(points, seeds\)"),
    ],
)
def test_bad_arguments_raise(options, message):
    defaults = {"points": POINTS, "budgets": [1, 2], "metric": abs}
    with pytest.raises(ValueError, match=message):
        jaxnn.run_successive_halving(accumulate, 1, **defaults | options)
