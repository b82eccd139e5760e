"""Numbers and names, as the page writes them."""

import numpy as np

from jaxnn.play.ui.formatting import compute_percentages, format_number, shorten_label


def test_percentages_sum_to_100_and_are_0_only_when_exact():
    assert compute_percentages([1, 1, 1, 1, 252]) == [1, 1, 1, 1, 96]
    assert compute_percentages([32, 96, 128, 0, 0]) == [13, 37, 50, 0, 0]
    rng = np.random.default_rng(0)
    for probabilities in rng.dirichlet([0.3] * 5, 500):
        counts = rng.multinomial(256, probabilities)
        percentages = np.array(compute_percentages(counts.tolist()))
        assert percentages.sum() == 100
        assert ((percentages == 0) == (counts == 0)).all()
        assert (abs(percentages - counts / 2.56) < 1 + np.isin(counts, [1, 2]).sum()).all()


def test_numbers_have_three_digits_and_no_exponent_letter():
    values = 0, 0.001234, -2.5, 999.9, 50_000, 1e-5, -1.234e9, np.inf
    expected = ["0", "0.00123", "−2.5", "1,000", "50,000", "10⁻⁵", "−1.23×10⁹", "not finite"]
    assert list(map(format_number, values)) == expected


def test_shortened_label_keeps_both_ends():
    assert shorten_label("temperature in the morning") == "tempera…orning"
