"""How a claim compares a confidence interval with its allowed range."""

from functools import partial
from itertools import product

import numpy as np
import pytest

from experiments.harness.claims import check_equivalence, check_lower_bound, check_upper_bound
from jaxnn.stats import Estimate

CHECKS = check_lower_bound, check_upper_bound, check_equivalence


def test_claim_requires_the_whole_interval_in_range():
    measured = Estimate(0.5, 0.4, 0.6)
    assert check_lower_bound("", measured, 0.4).holds
    assert not check_lower_bound("", measured, 0.45).holds
    assert check_upper_bound("", measured, 0.6).holds
    assert not check_upper_bound("", measured, 0.55).holds
    assert check_equivalence("", measured, 0.65, 0.26).holds
    assert not check_equivalence("", measured, 0.65, 0.24).holds


def test_claim_requires_every_element_in_range():
    assert check_equivalence("", [1, 3, 1], 1) == ("", "1", "3, worst of 3", False, False)
    assert not any(check("", [1, np.nan], 1).holds for check in CHECKS)


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ((0, -0.5, 1), "holds"),
        ((0, -0.5, 1.5), "INCONCLUSIVE"),
        ((5, 0.5, 9), "INCONCLUSIVE"),
        ((5, -np.inf, np.inf), "INCONCLUSIVE"),
        ((0, np.nan, np.nan), "INCONCLUSIVE"),
        ((5, 1.5, 9), "FAILS"),
        ((np.inf,) * 3, "FAILS"),
        ((np.nan, 0, 0), "FAILS"),
    ],
)
def test_verdict_depends_on_overlap_with_the_allowed_range(interval, expected):
    claim = check_equivalence("", Estimate(*interval), 0, 1)
    assert (claim.verdict, claim.holds) == (expected, expected == "holds")


def test_widening_the_interval_never_makes_a_claim_hold():
    checks = *CHECKS, partial(check_equivalence, tolerance=1)
    for check, value in product(checks, (-2, 0, 0.5, 2)):
        estimates = [
            Estimate(value, value - half_width, value + half_width)
            for half_width in (0, 0.1, 1, 10, np.inf)
        ]
        holds = [check("", estimate, 0).holds for estimate in estimates]
        assert holds == sorted(holds, reverse=True)
        assert check("", estimates[-1], 0).inconclusive


def test_failing_element_is_reported_before_an_inconclusive_one():
    measured = Estimate(*np.transpose([(0, 0, 0), (0, -99, 99), (3, 2.5, 4)]))
    claim = check_equivalence("", measured, 0, [1, 1, 2])
    assert (claim.expected, claim.measured) == ("0 ± 2", "3 [2.5, 4], worst of 3")
    assert claim.verdict == "FAILS"


def test_infinite_tolerance_raises():
    with pytest.raises(ValueError, match="tolerance must be finite"):
        check_equivalence("", Estimate(0, -1, 1), 0, np.inf)
