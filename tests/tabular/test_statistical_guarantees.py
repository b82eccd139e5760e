"""Cross-validation scores and conformal intervals, checked on independent test rows."""

import numpy as np
import pandas as pd
import pytest

from jaxnn import tabular
from jaxnn.tabular import Classifier, Regressor
from jaxnn.tabular.ingest.cell_parsing import ParseOptions
from jaxnn.tabular.ingest.schema_inference import infer_schema
from jaxnn.tabular.validation.subjects import find_subjects

pytestmark = pytest.mark.filterwarnings("ignore::jaxnn.tabular.TableWarning")

TARGETS = {
    "log-normal": lambda a, b, noise: np.exp(10 + 1.2 * a + 0.8 * b + noise / 2),
    "zero-inflated": lambda a, b, noise: np.exp(a) * np.maximum(0, noise + 0.3),
    "skewed, homoscedastic": lambda a, b, noise: 5 + 3 * np.exp(0.7 * a) + noise,
    "monotonic heteroscedasticity": lambda a, b, noise: 2 * a + np.exp(0.7 * a) * noise,
    "U-shaped heteroscedasticity": lambda a, b, noise: 2 * a + (0.2 + abs(a)) * noise,
}


def is_covered(model, x, y):
    low, high = model.predict_interval(x, 0.9).T
    return (low <= y) & (y <= high)


def average_by_quintile(values, key):
    return np.array([part.mean() for part in np.array_split(values[np.argsort(key)], 5)])


def test_cross_validation_score_on_pure_noise_is_not_optimistic():
    x = np.random.default_rng(0).normal(size=(8, 60, 11))
    models = [Regressor().fit(rows[:, 1:], rows[:, 0]) for rows in x]
    assert np.mean([model.scores_["model"]["R²"] for model in models]) < 0
    assert not any(model.beats_["constant"] for model in models)


def test_intervals_have_nominal_coverage_on_new_rows(make_linear_table):
    frame, signal, noise = make_linear_table(1500)
    new_frame, new_signal, new_noise = make_linear_table(4000, seed=1)
    model = Regressor().fit(frame, signal + noise)
    assert 0.87 < is_covered(model, new_frame, new_signal + new_noise).mean() < 0.93


@pytest.mark.parametrize("name", TARGETS)
def test_coverage_is_nominal_in_every_prediction_quintile(name):
    *x, noise = np.random.default_rng(0).normal(size=(4, 6000))
    x, y = np.transpose(x), TARGETS[name](*x[:2], noise)
    model = Regressor().fit(x[:1000], y[:1000])
    coverage = average_by_quintile(is_covered(model, x[1000:], y[1000:]), model.predict(x[1000:]))
    assert 0.83 < coverage.min() <= coverage.max() < 0.96


def test_interval_width_adapts_to_an_input_that_affects_only_the_variance():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 6000))
    x, y = np.column_stack([a, b]), 2 * a + np.exp(0.7 * b) * noise
    model = Regressor().fit(x[:1000], y[:1000])
    coverage = average_by_quintile(is_covered(model, x[1000:], y[1000:]), b[1000:])
    assert 0.83 < coverage.min() <= coverage.max() < 0.96


def test_skewed_target_has_positive_predictions_and_uniform_relative_error(tmp_path):
    *x, noise = np.random.default_rng(1).normal(size=(4, 2600))
    x, mean = np.transpose(x), np.exp(10 + 1.2 * x[0] + 0.8 * x[1] + 1 / 8)
    Regressor().fit(x[:600], (mean * np.exp(noise / 2 - 1 / 8))[:600]).save(tmp_path / "m")
    model = tabular.load(tmp_path / "m")
    assert model.predict_interval(3 * x).min() > 0
    assert model.predict(3 * x).min() > 0
    assert average_by_quintile(abs(model.predict(x) / mean - 1), mean).max() < 0.25


def simulate_visits(seed, subject_count):
    """Ten visits of each subject, with a random effect that no column explains."""
    rng, subject_ids = np.random.default_rng(seed), np.repeat(np.arange(subject_count), 10)
    covariates = rng.normal(size=(subject_count, 4))[subject_ids]
    effects = rng.normal(size=subject_count)[subject_ids]
    x = pd.DataFrame(covariates, columns=list("abcd"))
    x["dose"] = rng.normal(size=len(x))
    return x, x.a + effects + rng.normal(0, 0.2, len(subject_ids)), subject_ids


@pytest.mark.parametrize("is_declared", [True, False])
def test_score_and_coverage_generalize_to_new_subjects(is_declared):
    (x, y, subject_ids), (new_x, new_y, _) = simulate_visits(2, 60), simulate_visits(3, 300)
    model = Regressor().fit(x, y, groups=subject_ids if is_declared else None)
    assert model.case_ == ("new groups" if is_declared else "new subjects")
    assert model.scores_["model"]["R²"] == pytest.approx(model.score(new_x, new_y), abs=0.2)
    assert model.score(new_x, new_y) > 0.3
    assert 0.83 < is_covered(model, new_x, new_y).mean() < 0.96


def test_remembered_subjects_have_narrower_intervals(tmp_path):
    x, y, subject_ids = simulate_visits(0, 60)
    x = x[["a", "dose"]].assign(b=np.cos(np.arange(600)), patient=subject_ids + 1000)
    held_out = np.arange(600) % 10 < 2
    with pytest.warns(tabular.TableWarning, match="60 subjects, as told by 'patient'"):
        Regressor(remember_subjects=True).fit(x[~held_out], y[~held_out]).save(tmp_path / "m")
    model = tabular.load(tmp_path / "m")
    known_r2 = model.scores_by_case_["known subjects"]["model"]["R²"]
    assert known_r2 == pytest.approx(model.score(x[held_out], y[held_out]), abs=0.1)
    assert known_r2 > model.scores_["model"]["R²"] + 0.3
    assert is_covered(model, x[held_out], y[held_out]).mean() > 0.83
    narrow, wide = (
        np.diff(model.predict_interval(x.assign(patient=x.patient + shift))).mean()
        for shift in (0, 60)
    )
    assert wide > 2 * narrow


def test_classifier_is_not_overconfident_on_new_subjects():
    (x, y, _), (new_x, new_y, _) = simulate_visits(0, 60), simulate_visits(1, 300)
    model = Classifier().fit(x, y > 0)
    brier = 2 * np.mean((model.predict_proba(new_x)[:, 1] - (new_y > 0)) ** 2)
    assert model.scores_["model"]["Brier score"] == pytest.approx(brier, abs=0.1)
    assert brier < 0.45


@pytest.mark.parametrize(
    ("transform", "expected_indices", "expected_certain"),
    [
        (lambda x, ids: x.sample(frac=1, random_state=0), (0, 1, 2, 3), True),
        (lambda x, ids: x.assign(**(3 * x[list("abcd")]).round()), (0, 1, 2, 3), True),
        (lambda x, ids: x[["dose"]].assign(ID=[f"s{n}" for n in ids]), (1,), True),
        (lambda x, ids: x[["dose"]].assign(town=[f"t{n}" for n in ids]), (1,), False),
        (lambda x, ids: x[["a", "b", "dose"]].assign(u=x.dose**2, v=x.dose**3), (0,), False),
        (lambda x, ids: x[["dose"]].assign(u=x.dose**2, v=x.dose**3, n=ids, m=ids**2), None, False),
        (lambda x, ids: pd.DataFrame(np.indices((5, 5, 4, 6)).reshape(4, -1).T), None, False),
    ],
)
def test_find_subjects_detects_the_key_columns(transform, expected_indices, expected_certain):
    x, _, subject_ids = simulate_visits(0, 60)
    columns, column_values = infer_schema(transform(x, subject_ids), ParseOptions(), {})
    subjects, is_certain = find_subjects(columns, column_values)
    assert (subjects and subjects.column_indices) == expected_indices
    assert is_certain == expected_certain


@pytest.mark.parametrize("is_declared", [True, False])
def test_forecast_score_and_coverage_generalize_to_later_rows(is_declared):
    reported_mse, actual_mse, coverage = [], [], []
    for steps in np.random.default_rng(0).normal(size=(6, 440)):
        x, y = pd.DataFrame({"day": pd.date_range("2030-01-01", periods=440)}), steps.cumsum()
        model = Regressor().fit(x[:400], y[:400], times=x.day[:400] if is_declared else None)
        reported_mse.append(model.scores_by_case_["later rows"]["model"]["RMSE"] ** 2)
        actual_mse.append(np.mean((model.predict(x[400:]) - y[400:]) ** 2))
        coverage.append(is_covered(model, x[400:], y[400:]).mean())
    assert 0.5 < np.sqrt(np.mean(reported_mse) / np.mean(actual_mse)) < 2
    assert np.mean(coverage) > 0.75
