"""Coverage of every interval in `stats`: exact for booleans, and simulated otherwise."""

import numpy as np
import pytest
import scipy.stats

from jaxnn import stats

SEED_COUNTS = [2, 3, 4, 5, 8, 10, 20, 50]
NORMAL, SKEWED = scipy.stats.norm(), scipy.stats.gamma(4)  # skewness 0 and 1


def is_covered(estimate, true_value):
    return (estimate.low <= true_value) & (true_value <= estimate.high)


def draw_samples(distribution, seed_count, rng_seed=0):
    return distribution.rvs((20_000, seed_count), random_state=rng_seed)


def test_mean_has_students_t_interval():
    values = draw_samples(NORMAL, 3)[:5]
    expected = scipy.stats.ttest_1samp(values, 0, axis=-1).confidence_interval(0.9)
    np.testing.assert_allclose(stats.mean(values, 0.9)[1:], expected)


@pytest.mark.parametrize("seed_count", SEED_COUNTS)
@pytest.mark.parametrize(("distribution", "minimum"), [(NORMAL, 0.945), (SKEWED, 0.925)])
def test_mean_and_paired_difference_have_nominal_coverage(distribution, minimum, seed_count):
    a, b = (draw_samples(distribution, seed_count, rng_seed) for rng_seed in (0, 1))
    assert minimum < is_covered(stats.mean(a), distribution.mean()).mean() < 0.96
    assert 0.945 < is_covered(stats.paired(a + 1, b).difference, 1).mean() < 0.965


@pytest.mark.parametrize("seed_count", SEED_COUNTS)
@pytest.mark.parametrize("distribution", [NORMAL, SKEWED])
def test_interquartile_mean_has_nominal_coverage(distribution, seed_count):
    true_value = distribution.ppf(np.linspace(0.25, 0.75, 10_001)).mean()
    values = draw_samples(distribution, seed_count)
    estimate = stats.interquartile_mean(values)
    np.testing.assert_allclose(estimate.value, scipy.stats.trim_mean(values, 0.25, -1), atol=1e-12)
    assert 0.94 < is_covered(estimate, true_value).mean() < 0.985


@pytest.mark.parametrize("seed_count", SEED_COUNTS)
@pytest.mark.parametrize("sign", [1, -1])
def test_interquartile_mean_keeps_its_coverage_when_runs_fail(seed_count, sign):
    values, failure_rate = draw_samples(NORMAL, seed_count), 0.15
    values[np.random.default_rng(1).random(values.shape) < failure_rate] = np.nan
    true_value = sign * NORMAL.ppf(np.linspace(0.25, 0.75, 10_001) / (1 - failure_rate)).mean()
    estimate = stats.interquartile_mean(values, higher_is_better=sign < 0)
    assert is_covered(estimate, true_value).mean() > 0.945


def test_interquartile_mean_has_infinite_bounds_only_at_high_failure_rates():
    def estimate_with_failures(failure_count, seed_count):
        values = np.arange(seed_count, dtype=float)
        return stats.interquartile_mean(np.where(values < failure_count, np.nan, values))

    assert np.isfinite(estimate_with_failures(5, 100)).all()
    assert np.isfinite(estimate_with_failures(22, 100)).tolist() == [True, True, False]
    assert estimate_with_failures(2, 4) == (np.inf, -np.inf, np.inf)
    assert estimate_with_failures(60, 100) == (np.inf,) * 3


@pytest.mark.parametrize("estimator", [stats.mean, stats.interquartile_mean])
def test_one_seed_gives_an_infinite_interval(estimator):
    assert estimator([3.0]) == (3, -np.inf, np.inf)


PROPORTION_ESTIMATORS = {
    "share": stats.share,
    "mean": stats.mean,
    "solved_by": lambda flags: stats.solved_by(np.ones(flags.shape), flags, 1),
    "wins": lambda flags: stats.paired(-1.0 * flags, np.zeros(flags.shape)).wins,
}


@pytest.mark.parametrize("seed_count", [1, *SEED_COUNTS, 200])
@pytest.mark.parametrize("estimator", PROPORTION_ESTIMATORS.values(), ids=PROPORTION_ESTIMATORS)
def test_proportion_coverage_holds_at_every_probability(estimator, seed_count):
    counts, probabilities = np.arange(seed_count + 1), np.linspace(0, 1, 2001)[:, None]
    estimate = estimator(np.arange(seed_count) < counts[:, None])
    weights = scipy.stats.binom.pmf(counts, seed_count, probabilities)
    assert (weights * is_covered(estimate, probabilities)).sum(axis=1).min() >= 0.95


@pytest.mark.parametrize("seed_count", SEED_COUNTS)
def test_proportion_difference_coverage_holds_at_every_pair_of_probabilities(seed_count):
    def list_pairs(total):
        return np.array([(i, j) for i in range(total + 1) for j in range(total + 1 - i)]).T

    (a_counts, b_counts), seeds = list_pairs(seed_count), np.arange(seed_count)
    a, b = seeds < a_counts[:, None], seeds[::-1] < b_counts[:, None]
    estimate = stats.paired(a, b).difference
    p, q = list_pairs(40)[..., None] / 40.001
    weights = scipy.stats.binom.pmf(a_counts, seed_count, p)
    weights *= scipy.stats.binom.pmf(b_counts, seed_count - a_counts, q / (1 - p))
    np.testing.assert_allclose(estimate.value, (a_counts - b_counts) / seed_count, atol=1e-12)
    assert (weights * is_covered(estimate, p - q)).sum(axis=1).min() >= 0.95
