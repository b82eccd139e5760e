"""The noise estimate, and the loss threshold that is derived from it."""

import numpy as np
import pytest

from jaxnn.play.session.noise_estimation import estimate_noise_variance
from tests.play.driver import start_session


@pytest.mark.parametrize("input_count", [1, 2])
@pytest.mark.parametrize("noise_std", [0, 0.1, 0.5])
def test_estimate_matches_true_noise_variance(input_count, noise_std):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (2000, input_count))
    y = np.sin(3 * x.sum(axis=1)) + noise_std * rng.normal(size=2000)
    estimate = estimate_noise_variance(x * [1000, 1][:input_count], y)
    assert estimate == pytest.approx(noise_std**2, rel=0.1, abs=1e-4)


def test_loss_threshold_is_independent_of_network_width():
    driver = start_session("dataset=A curve&noise=0.05&rule=Adam&rate=0.03&layers=1")
    solved_fractions = []
    for width in "1", "2", "8":
        driver.change_setting("width1", width)
        driver.runs.train_epochs(1500)
        solved_fractions.append(np.mean(driver.record.outcomes == "solved"))
    assert solved_fractions[:2] == [0, 0]
    assert solved_fractions[2] > 0.5
