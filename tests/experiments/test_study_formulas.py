"""The studies' theoretical predictions and statistics, against reference values."""

import numpy as np
import pytest

from experiments import committee, double_descent, grokking, learning_curves, superposition


def test_learning_curves_match_reference_values():
    expected = [[0.2856, 0.1626, 0.1201], [0.3192, 0.1822, 0.1376], [0.2657, 0.0938, 0.0492]]
    overlaps = [
        [compute_overlap(load) for load in (1, 5, 10)]
        for compute_overlap in learning_curves.OVERLAP_FUNCTIONS.values()
    ]
    np.testing.assert_allclose(np.arccos(overlaps) / np.pi, expected, atol=6e-5)


def test_committee_ode_matches_reference_errors():
    errors = committee.compute_generalization_error(committee.integrate_overlaps(0.05, 100))
    expected = [0.02531, 0.02025, 0.01603, 0.00655, 0.00146, 0.00027]
    np.testing.assert_allclose(errors[[5, 20, 40, 60, 80, 100]], expected, atol=1e-5)


def test_committee_error_matches_monte_carlo_estimate():
    rng = np.random.default_rng(0)
    weights, x = rng.normal(size=(4, 6)) / 2, rng.normal(size=(400_000, 6))
    student, teacher = (committee.apply_committee(units, x) for units in (weights[:2], weights[2:]))
    expected = float(np.mean((student - teacher) ** 2)) / 2
    actual = committee.compute_generalization_error(weights @ weights.T)
    assert actual == pytest.approx(expected, rel=0.01)


def test_double_descent_error_matches_reference_values():
    errors = double_descent.compute_expected_error(np.array([5, 14, 19, 20, 21, 28, 60]))
    np.testing.assert_allclose(errors, [1.298, 3.065, *[np.inf] * 3, 2.345, 0.727], atol=1e-3)


def test_power_spectrum_of_a_sinusoid_is_one_hot():
    sinusoid = np.cos(2 * np.pi * 4 * np.arange(grokking.MODULUS) / grokking.MODULUS + 1) + 5
    spectrum = grokking.compute_power_spectrum(sinusoid[:, None])
    np.testing.assert_allclose(spectrum[:, 0], np.eye(11)[3], atol=1e-9)


def test_pentagon_deviation_is_zero_only_for_a_regular_pentagon():
    angles = np.radians([[10, 226, 82, 298, 154], [0, 90, 180, 270, 45]])
    weights = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    deviations = superposition.compute_pentagon_deviation(weights)
    np.testing.assert_allclose(deviations, [0, 27], atol=1e-9)
