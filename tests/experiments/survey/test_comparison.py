import numpy as np
import pytest

from experiments.survey.comparison import find_degeneracy, find_mismatch

FLOATS = np.linspace(1, 2, 12, dtype=np.float32).reshape(3, 4)
INTEGERS = np.arange(12, dtype=np.int32).reshape(3, 4) + 2**30
ONE_HOT_MASK = np.arange(12).reshape(3, 4) == 6


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.where(ONE_HOT_MASK, FLOATS * 1.00001, FLOATS), FLOATS),
        (np.where(ONE_HOT_MASK, np.nan, FLOATS), FLOATS),
        (INTEGERS + ONE_HOT_MASK, INTEGERS),
        (FLOATS.astype(np.float64), FLOATS),
        (FLOATS[None], FLOATS),
    ],
)
def test_comparison_detects_a_wrong_element_dtype_or_shape(actual, expected):
    assert find_mismatch([actual], [expected])


def test_comparison_allows_rounding_and_sensitivity_only_where_measured():
    assert find_mismatch([np.nextafter(FLOATS, 3)], [FLOATS]) is None
    perturbed = [(FLOATS + ONE_HOT_MASK)[None]]
    assert find_mismatch([FLOATS + ONE_HOT_MASK], [FLOATS], perturbed) is None
    assert "11 of 12" in find_mismatch([FLOATS + 1], [FLOATS], perturbed)


def test_constant_and_non_finite_references_are_rejected():
    assert find_degeneracy([FLOATS]) is None
    assert "same for every seed" in find_degeneracy([np.tile(FLOATS[0], (3, 1))])
    assert "not finite" in find_degeneracy([FLOATS * np.nan])
