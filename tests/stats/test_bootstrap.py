import numpy as np
import pytest
import scipy.stats
import xarray

from jaxnn import stats
from jaxnn.data.array_metadata.history import create_history

VALUES = np.random.default_rng(0).normal(size=(2, 3, 200))


def make_scores(task_count, seed_count):
    task, seed = np.ogrid[:task_count, :seed_count]
    return np.exp(np.sin(7.0 * task) + np.sin(13.0 * task + seed**2))


# From rliable 1.2.0: `get_interval_estimates` of `aggregate_iqm` on these scores, 50,000 resamples.
@pytest.mark.parametrize(
    ("shape", "expected"),
    [((7, 5), (1.06893521, 0.8245, 1.5686)), ((26, 10), (1.1056003, 1.0017, 1.2291))],
)
def test_interquartile_mean_matches_rliable(shape, expected):
    estimate = stats.bootstrap_interquartile_mean(make_scores(*shape), resample_count=50_000)
    assert estimate.value == pytest.approx(expected[0], rel=1e-7)
    assert estimate == pytest.approx(expected, abs=0.015 * (expected[2] - expected[1]))


def test_interquartile_mean_finds_the_task_axis_and_keeps_the_others():
    expected = stats.bootstrap_interquartile_mean(VALUES)
    assert expected.value == pytest.approx(scipy.stats.trim_mean(VALUES.reshape(2, -1), 0.25, 1))
    history = create_history(VALUES.transpose(1, 2, 0), -2, -1, None)
    np.testing.assert_allclose(stats.bootstrap_interquartile_mean(history), expected)
    array = xarray.DataArray(VALUES, {"rule": ["a", "b"]}, ("rule", "task", "seed")).T
    labelled = stats.bootstrap_interquartile_mean(array, task_axis="task")
    np.testing.assert_allclose(labelled.at(rule="b"), expected.at(1))
    with pytest.raises(ValueError, match=r"expected \(…, tasks, seeds\)"):
        stats.bootstrap_interquartile_mean([1.0, 2.0])


def test_interquartile_mean_counts_nan_as_the_worst_score():
    scores = [[1, 2, 3, np.nan], [4, 5, 6, 7]]
    assert stats.bootstrap_interquartile_mean(scores).value == 4.5
    assert stats.bootstrap_interquartile_mean(scores, higher_is_better=True).value == 3.5


@pytest.mark.parametrize("seed_count", [10, 200])
def test_interval_of_the_mean_is_close_to_students(seed_count):
    values = VALUES[0, 0, :seed_count]
    expected = stats.mean(values)
    actual = stats.bootstrap_statistic(np.mean, values, resample_count=10_000)
    assert actual == pytest.approx(expected, abs=0.06 * (expected.high - expected.low))


def test_interval_covers_a_fitted_exponent_with_eight_seeds():
    log_sizes, dataset_count = np.log([10, 30, 100, 300]), 1000
    noise = np.random.default_rng(1).normal(0, 0.3, (4, dataset_count, 8))

    def fit_exponents(errors):
        return np.polyfit(log_sizes, np.log(errors.mean(axis=-1)), 1)[0]

    errors = np.exp(-0.5 * log_sizes[:, None, None] + noise)
    _, low, high = stats.bootstrap_statistic(fit_exponents, errors)
    assert 0.93 < np.mean((low < -0.5) & (high > -0.5)) < 0.97


def test_cells_and_leaves_stay_paired():
    values = {"a": VALUES[0], "b": (VALUES[0] + 1).tolist()}
    estimate = stats.bootstrap_statistic(lambda v: np.mean(v["b"] - v["a"]), values)
    assert estimate == pytest.approx((1, 1, 1))


def test_a_history_and_a_data_array_are_resampled_over_their_seeds():
    def bootstrap_mean(values):
        return stats.bootstrap_statistic(lambda v: stats.mean(v).value, values, resample_count=50)

    expected = bootstrap_mean(VALUES[0])
    np.testing.assert_allclose(bootstrap_mean(create_history(VALUES[0].T, -2, -1, None)), expected)
    array = xarray.DataArray(VALUES[0].T, {"seed": range(200), "rate": [1, 2, 3]}, ("seed", "rate"))
    np.testing.assert_allclose(bootstrap_mean(array).at(rate=3), expected.at(2))


def test_too_little_evidence_gives_infinite_bounds():
    assert stats.bootstrap_statistic(np.mean, [3]) == (3, -np.inf, np.inf)
    assert stats.bootstrap_interquartile_mean([[3], [5]]) == (4, -np.inf, np.inf)
    assert stats.bootstrap_statistic(np.mean, [1, 2, np.nan])[1:] == (-np.inf, np.inf)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ((np.ones(3), np.ones(4)), {}, r"lengths \[3, 4\]"),
        ([], {}, r"lengths \[0\]"),
        ([1, 2], {"level": 95}, "level"),
        ([1, 2], {"resample_count": 0}, "resample_count"),
        ([1, 2], {"axis": "seed"}, "dimension name"),
    ],
)
def test_bad_arguments_raise(values, options, message):
    with pytest.raises(ValueError, match=message):
        stats.bootstrap_statistic(np.mean, values, **options)
