"""A held-out target has no effect on its own prediction, nor a later one on an earlier fold."""

import numpy as np
import pandas as pd
import pytest

from jaxnn.tabular import Regressor
from jaxnn.tabular.ensemble import conformal, stacking
from jaxnn.tabular.ensemble.members import TrainedMember
from jaxnn.tabular.preprocessing.targets import Problem, fit_log_transform
from jaxnn.tabular.validation.folds import split_by_group, split_by_time

pytestmark = pytest.mark.filterwarnings("ignore::jaxnn.tabular.TableWarning")

ROWS = np.arange(600)
SIGNAL, NOISE = np.random.default_rng(0).normal(size=(2, 600))
FOLDS = {"random": split_by_group(ROWS, 0 * ROWS, 0), "temporal": split_by_time(ROWS)}


def get_unaffected_mask(folds):
    """The scored rows whose predictions must not depend on the targets of fold 3."""
    return folds.scored_mask & ((folds.fold_ids <= 3) if folds.is_temporal else folds.fold_ids == 3)


@pytest.mark.parametrize("folds", FOLDS.values(), ids=FOLDS)
def test_smearing_and_stacking_weights_ignore_held_out_targets(folds, monkeypatch):
    monkeypatch.setattr(stacking.scoring, "predict_constant_baseline", lambda _: np.ones((600, 1)))
    y = np.exp(SIGNAL + NOISE / 2)
    transform, params = fit_log_transform(y, 0.0), (np.zeros((7, 1, 2)),)
    log_scores = transform.transform_targets(np.exp(SIGNAL))

    def predict_out_of_fold(y):
        problem = Problem(y, np.ones(600), folds, 0, 0, 0.0, transform)
        candidates = [
            stacking._create_candidate(
                TrainedMember(params, scores[:, None]), problem, has_ramps=False, transform=link
            )
            for scores, link in [(1.5 + SIGNAL, None), (log_scores, transform)]
        ]
        return stacking._stack_candidates(candidates, problem, has_proxy=False)[1]

    before, after = predict_out_of_fold(y), predict_out_of_fold(y * 3 ** (folds.fold_ids == 3))
    np.testing.assert_array_equal(*(a[get_unaffected_mask(folds)] for a in (before, after)))
    assert not np.allclose(before, after)


@pytest.mark.parametrize("folds", FOLDS.values(), ids=FOLDS)
def test_perceptron_temperature_ignores_held_out_targets(folds):
    member, y = TrainedMember((np.ones((7, 1, 2)),), SIGNAL[:, None]), 1 * (SIGNAL > NOISE)
    before, after = (
        stacking._calibrate_perceptron(member, Problem(labels, np.ones(600), folds, 2, 0)).scores
        for labels in (y, y ^ (folds.fold_ids == 3))
    )
    np.testing.assert_array_equal(*(a[get_unaffected_mask(folds)] for a in (before, after)))
    assert not np.allclose(before, after)


def test_residual_scale_of_a_forecast_comes_from_earlier_folds():
    folds, y = FOLDS["temporal"], NOISE * np.exp(SIGNAL)
    before, after = (
        conformal.calibrate_intervals(
            SIGNAL[:, None], np.zeros(600), Problem(targets, np.ones(600), folds, 0, 0)
        )
        for targets in (y, y * 1.5 ** (folds.fold_ids == 5))
    )
    assert list(before.knots) == list(after.knots) == [1]
    # Only the 60 residuals of the last fold change.
    assert np.isin(before.residual_quantiles, after.residual_quantiles).sum() == 240


def test_times_are_ordered_by_instant_not_by_local_time():
    instants = pd.date_range("2031-01-01", periods=40, freq="min", tz="UTC")
    zones = ["Asia/Tokyo", "America/Lima"] * 20
    texts = [
        instant.tz_convert(zone).isoformat() for instant, zone in zip(instants, zones, strict=True)
    ]
    model = Regressor("perceptron").fit(SIGNAL[:40, None], NOISE[:40], times=texts)
    assert np.isnan(model.out_of_fold_).tolist() == [True] * 20 + [False] * 20


def test_out_of_fold_is_aligned_with_rows_of_weight_zero():
    x, weight = SIGNAL[:60], np.arange(60) % 4
    model = Regressor("perceptron").fit(x[:, None], 2 * x, sample_weight=weight)
    np.testing.assert_allclose(model.out_of_fold_, np.where(weight, 2 * x, np.nan), atol=1e-6)
