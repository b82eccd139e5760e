import subprocess
import sys
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from jaxnn import Status, stats

NAN = np.nan


@pytest.mark.parametrize("count", [0, 3, 20])
def test_share_has_the_clopper_pearson_interval(count):
    expected = scipy.stats.binomtest(count, 20).proportion_ci(0.9, "exact")
    assert stats.share(np.arange(20) < count, 0.9) == pytest.approx((count / 20, *expected))


def test_failed_runs_stay_in_the_denominator():
    assert stats.share([1, NAN, 0, 1]).value == 0.5
    solved = stats.solved_by([[1, 5, 9, 9]], [[True, True, True, False]], at=[1, 8, 100])
    assert solved.value.tolist() == [[0.25, 0.5, 0.75]]


def test_nan_counts_as_the_worst_value():
    assert stats.band([1, 2, NAN], 1.0) == (2, 1, np.inf)
    assert stats.band([1, 2, NAN], 1.0, higher_is_better=True) == (1, -np.inf, 2)
    assert stats.interquartile_mean([1, 2, 3, NAN]).value == 2.5
    assert stats.interquartile_mean([1, 2, NAN, NAN]).value == np.inf
    comparison = stats.paired([1, NAN, NAN, 5], [2, 9, NAN, 5])
    assert (comparison.wins.value, comparison.losses.value) == (0.25, 0.25)


@pytest.mark.parametrize(("runs", "repeats"), [(50, 200), (8000, 40)])
def test_interquartile_mean_interval_matches_the_standard_error(runs, repeats):
    value, low, high = stats.interquartile_mean(
        np.random.default_rng(0).normal(size=(repeats, runs))
    )
    assert np.mean((low < 0) & (high > 0)) > 0.85
    assert np.mean(high - low) == pytest.approx(2 * 1.96 * value.std(), rel=0.25)


def test_pairing_removes_the_common_variance():
    shared, noise = np.random.default_rng(0).normal(size=(2, 400))
    difference = stats.paired(100 * shared + noise + 1, 100 * shared).difference
    assert 0.8 < difference.low < 1 < difference.high < 1.2


def test_paired_broadcasts_a_baseline_and_formats_each_cell():
    wins = stats.paired([[0, 0], [0, 9]], [1, 1]).wins
    assert f"{wins:.0%}" == "(100% [16%, 100%], 50% [1%, 99%])"


def test_invalid_arguments_raise_descriptive_errors():
    with pytest.raises(ValueError, match="no runs"):
        stats.band([])
    with pytest.raises(ValueError, match="flags"):
        stats.share([0, 2, 3])
    with pytest.raises(ValueError, match="same seeds"):
        stats.paired([1, 2], [1])
    with pytest.raises(ValueError, match="between 0 and 1"):
        stats.share([True], 95)
    with pytest.raises(ValueError, match="between 0 and 1"):
        stats.interquartile_mean([1.0], 95)
    with pytest.raises(ValueError, match="between 0 and 1"):
        stats.band([1.0], 80)


@pytest.mark.parametrize(
    "convert", [list, jnp.array, partial(np.array, dtype=np.int32), partial(np.array, dtype=object)]
)
@pytest.mark.parametrize("last_status", list(Status))
def test_statuses_are_rejected_as_flags(convert, last_status):
    status = convert([Status.CONVERGED] * 3 + [last_status])
    for summary in stats.share, lambda flags: stats.solved_by([5, 5, 9, 9], flags, 10):
        with pytest.raises(ValueError, match=r"status == Status\.CONVERGED"):
            summary(status)
        expected = 1 if last_status == Status.CONVERGED else 0.75
        assert summary(np.asarray(status) == Status.CONVERGED).value == expected


def test_a_failed_run_is_unsolved_at_an_infinite_budget():
    assert stats.solved_by([1, 2], [True, False], np.inf).value == 0.5


SUMMARIES = {
    "share": lambda values, **axis: stats.share(values > 4, **axis),
    "solved_by": lambda values, **axis: stats.solved_by(values, values > 2, [3, 7], **axis),
    "band": stats.band,
    "mean": stats.mean,
    "interquartile_mean": stats.interquartile_mean,
    "difference": lambda values, **axis: stats.paired(values, values**2 / 5, **axis).difference,
    "wins": lambda values, **axis: stats.paired(values, values**2 / 5, **axis).wins,
}
HISTORY = np.random.default_rng(0).uniform(0, 9, (2, 20, 3))


@pytest.fixture
def history():
    xarray = pytest.importorskip("xarray")
    coords = {"rate": [0.1, 0.2], "seed": np.arange(20), "width": ("rate", [4, 8]), "depth": 2}
    return xarray.DataArray(HISTORY, coords, ("rate", "seed", "entry"))


@pytest.mark.parametrize("summary", SUMMARIES.values(), ids=SUMMARIES)
def test_seed_axis_is_selected_by_index_or_dimension_name(summary, history):
    expected = np.array(summary(HISTORY.swapaxes(1, 2)))
    np.testing.assert_allclose(summary(HISTORY, axis=1), expected)
    for estimate in summary(history), summary(history.rename(seed="run"), axis="run"):
        np.testing.assert_allclose(estimate, expected)
        for part in estimate:
            assert part.dims == ("rate", "entry", "epoch")[: part.ndim]
            assert set(part.coords) - {"epoch"} == {"rate", "width", "depth"}
        assert f"{estimate.at(rate=0.2):.3f}" == f"{stats.Estimate(*expected[:, 1]):.3f}"


def test_data_arrays_broadcast_by_dimension_name(history):
    baseline = history.sel(rate=0.1).transpose("entry", "seed")
    difference = stats.paired(history, baseline).difference.value
    np.testing.assert_allclose(difference, (HISTORY - HISTORY[0]).mean(axis=1))
    assert difference.rate.values.tolist() == [0.1, 0.2]
    assert "rate" not in stats.paired(history.sel(rate=0.2), baseline).wins.value.coords
    plain = stats.paired(history, HISTORY[0, :, 0]).difference.value
    np.testing.assert_allclose(plain, (HISTORY - HISTORY[0, :, :1]).mean(axis=1))
    solved = stats.solved_by(history, (history < 5).T, [3, 7]).value
    np.testing.assert_allclose(solved.sel(epoch=7), (HISTORY < 5).mean(axis=1))


def test_data_arrays_with_missing_or_different_seeds_raise(history):
    with pytest.raises(ValueError, match="no dimension 'seed'"):
        stats.mean(history.sel(seed=0))
    with pytest.raises(ValueError, match="same seeds"):
        stats.paired(history, history.assign_coords(seed=history.seed + 1))
    with pytest.raises(ValueError, match="only a DataArray"):
        stats.mean(HISTORY, axis="seed")


def test_xarray_is_not_imported():
    script = "import sys, jaxnn; jaxnn.stats.mean([1, 2]); assert 'xarray' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
