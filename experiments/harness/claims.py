"""A claim compares a measurement's confidence interval with a range of allowed values.

It holds if the range contains the whole interval, and fails if the two are disjoint. Otherwise it
is inconclusive, and does not hold. Widening an interval therefore never makes a claim hold.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxnn.stats import Estimate

type Measured = Estimate | ArrayLike


class Claim(NamedTuple):
    """An evaluated claim. The field names are the columns of claims.csv."""

    text: str
    expected: str
    measured: str
    holds: bool
    inconclusive: bool = False

    @property
    def verdict(self) -> str:
        return "holds" if self.holds else "INCONCLUSIVE" if self.inconclusive else "FAILS"


def check_lower_bound(text: str, measured: Measured, bound: ArrayLike) -> Claim:
    """The claim that the whole interval of `measured` is at least `bound`."""
    return _evaluate_claim(text, measured, (bound, np.inf), "≥ {:.4g}", bound)


def check_upper_bound(text: str, measured: Measured, bound: ArrayLike) -> Claim:
    """The claim that the whole interval of `measured` is at most `bound`."""
    return _evaluate_claim(text, measured, (-np.inf, bound), "≤ {:.4g}", bound)


def check_equivalence(
    text: str, measured: Measured, expected: ArrayLike, tolerance: ArrayLike = 0.0
) -> Claim:
    """The claim that the whole interval of `measured` is within `tolerance` of `expected`."""
    expected, tolerance = np.asarray(expected, float), np.asarray(tolerance, float)
    if not np.all((tolerance >= 0) & (tolerance < np.inf)):
        raise ValueError(f"tolerance must be finite and non-negative; got {tolerance}.")
    template = "{:.4g} ± {:.2g}" if tolerance.any() else "{:.4g}"
    allowed_range = expected - tolerance, expected + tolerance
    return _evaluate_claim(text, measured, allowed_range, template, expected, tolerance)


def _evaluate_claim(
    text: str,
    measured: Measured,
    allowed_range: tuple[ArrayLike, ArrayLike],
    template: str,
    *template_args: ArrayLike,
) -> Claim:
    """Holds if every element holds, and reports the worst element. A NaN value or bound fails."""
    interval = measured if isinstance(measured, Estimate) else [measured] * 3
    arrays = (np.asarray(array, float) for array in (*interval, *allowed_range, *template_args))
    value, low, high, minimum, maximum, *flat_args = map(np.ravel, np.broadcast_arrays(*arrays))
    holds = (minimum <= low) & (high <= maximum) & ~np.isnan(value)
    has_nan = np.isnan(value) | np.isnan(minimum) | np.isnan(maximum)
    fails = (high < minimum) | (maximum < low) | has_nan
    with np.errstate(invalid="ignore"):
        range_width = np.nan_to_num(maximum - minimum, posinf=0)
        slack = np.fmin(low - minimum, maximum - high) / np.where(range_width > 0, range_width, 1)
    worst_index = np.lexsort((slack, holds, ~fails))[0]
    worst = Estimate(value, low, high).at(worst_index)
    measured_text = f"{worst if isinstance(measured, Estimate) else worst.value:.4g}"
    if len(slack) > 1:
        measured_text += f", worst of {len(slack)}"
    expected_text = template.format(*(argument[worst_index] for argument in flat_args))
    is_inconclusive = not (holds.all() or fails.any())
    return Claim(text, expected_text, measured_text, bool(holds.all()), is_inconclusive)
