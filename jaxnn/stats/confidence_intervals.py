"""Confidence intervals over the last axis of plain arrays, as (value, low, high)."""

import numpy as np
from scipy.special import betaincinv, stdtrit

TRIM_FRACTION = 0.25  # of each tail, for the interquartile mean

type Interval = tuple[np.ndarray, np.ndarray, np.ndarray]


def estimate_proportion(counts: np.ndarray, sample_size: int, level: float) -> Interval:
    """The Clopper–Pearson interval, whose coverage is at least `level` for every proportion."""
    # The beta quantile is slow, and a large array has at most sample_size + 1 distinct counts.
    distinct, inverse = np.unique(counts, return_inverse=True)
    low = _compute_lower_limit(distinct, sample_size, level)
    high = 1 - _compute_lower_limit(sample_size - distinct, sample_size, level)
    return counts / sample_size, low[inverse], high[inverse]


def estimate_proportion_difference(a: np.ndarray, b: np.ndarray, level: float) -> Interval:
    """mean(a) − mean(b) for paired booleans, which equals P(only a) − P(only b).

    The bounds are differences of the Clopper–Pearson limits of those two proportions. Adding their
    margins in quadrature would cover only 84% at two seeds, and a t interval has no width if every
    pair agrees.
    """
    (p, p_low, p_high), (q, q_low, q_high) = (
        estimate_proportion(np.count_nonzero(flags, axis=-1), a.shape[-1], level)
        for flags in (a & ~b, b & ~a)
    )
    return p - q, p_low - q_high, p_high - q_low


def estimate_mean(values: np.ndarray, level: float) -> Interval:
    """Student's t interval."""
    sample_size = values.shape[-1]
    with np.errstate(invalid="ignore"):
        center = values.mean(axis=-1, dtype=float)
        margin = compute_margin(
            _sum_squared_deviations(values), sample_size, sample_size - 1, level
        )
        return center, center - margin, center + margin


def estimate_interquartile_mean(values: np.ndarray, level: float) -> Interval:
    """The Tukey–McLaughlin t interval, from the winsorized variance. `values` has no NaN."""
    sample_size = values.shape[-1]
    trim_count = int(TRIM_FRACTION * sample_size)
    middle = np.sort(values)[..., trim_count : sample_size - trim_count]
    winsorized = np.clip(values, middle[..., :1], middle[..., -1:])
    # With all of the usual degrees of freedom, a 95% interval covers 94% at 4 to 20 seeds.
    degrees_of_freedom = (middle.shape[-1] - 1) * (2 / 3 if trim_count else 1)
    with np.errstate(invalid="ignore"):
        center = middle.mean(axis=-1)
        squared_deviations = _sum_squared_deviations(winsorized)
        margin = compute_margin(squared_deviations, middle.shape[-1], degrees_of_freedom, level)
        low, high = (
            np.where(np.isfinite(center), center + sign * margin, sign * np.inf) for sign in (-1, 1)
        )
    # The true value is infinite if more than TRIM_FRACTION of all possible runs are.
    may_be_above, is_above = _test_tail_proportion(values == np.inf, level)
    may_be_below, is_below = _test_tail_proportion(values == -np.inf, level)
    low = np.select([may_be_below, is_above], [-np.inf, np.inf], low)
    high = np.select([may_be_above, is_below], [np.inf, -np.inf], high)
    return center, low[()], high[()]


def _test_tail_proportion(flags: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Whether an observed event's rate may exceed TRIM_FRACTION, and whether that is certain."""
    counts = np.count_nonzero(flags, axis=-1)
    _, low, high = estimate_proportion(counts, flags.shape[-1], level)
    return (counts > 0) & (high > TRIM_FRACTION), low > TRIM_FRACTION


def compute_margin(
    squared_deviations: np.ndarray, effective_size: int, degrees_of_freedom: float, level: float
) -> np.ndarray | float:
    """The half-width of a t interval. One value has no variance estimate, so it is infinite."""
    tail = compute_tail_probability(level)
    if effective_size == 1:
        return np.inf
    standard_error = np.sqrt(squared_deviations / (effective_size * (effective_size - 1)))
    return -stdtrit(degrees_of_freedom, tail) * standard_error


def _sum_squared_deviations(values: np.ndarray) -> np.ndarray:
    return values.var(axis=-1, dtype=float) * values.shape[-1]


def _compute_lower_limit(counts: np.ndarray, sample_size: int, level: float) -> np.ndarray:
    tail = compute_tail_probability(level)
    return np.where(counts > 0, betaincinv(counts.clip(1), sample_size - counts + 1, tail), 0)


def compute_tail_probability(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level}.")
    return (1 - level) / 2
