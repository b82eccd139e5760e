import numpy as np
import pytest

from jaxnn.tabular import Regressor

pytestmark = pytest.mark.filterwarnings("ignore::jaxnn.tabular.TableWarning")


@pytest.mark.parametrize(
    ("function", "noise", "max_rmse"),
    [
        (lambda x: 3 * x, 0.01, 0.003),
        (lambda x: np.sin(25 * x), 0.05, 0.06),
        (np.sign, 0.05, 0.1),
        (lambda x: x, 3.0, 0.4),
    ],
)
def test_ensemble_fits_linear_oscillating_discontinuous_and_noisy_data(function, noise, max_rmse):
    rng, new_x = np.random.default_rng(0), np.linspace(-1, 1, 500)
    x = rng.uniform(-1, 1, 600)
    model = Regressor().fit(x[:, None], function(x) + noise * rng.normal(size=600))
    assert np.sqrt(np.mean((model.predict(new_x[:, None]) - function(new_x)) ** 2)) < max_rmse


def test_conflicting_targets_are_averaged_by_sample_weight():
    x = np.tile(np.linspace(0, 1, 100), 2)[:, None]
    model = Regressor().fit(x, np.repeat([0, 10], 100), sample_weight=np.repeat([9, 1], 100))
    assert model.predict(x).mean() == pytest.approx(1, abs=0.2)


def test_similar_row_count_does_not_recompile(make_linear_table, compiles):
    Regressor().fit(*make_linear_table(255)[:2])
    compiles.clear()
    Regressor().fit(*make_linear_table(259, 1)[:2])
    assert not compiles


def test_float32_predictions_are_independent_of_the_batch(make_linear_table, monkeypatch):
    monkeypatch.setattr("jaxnn.tabular.ensemble.members.SMALL_TABLE_ROWS", 50)
    frame, signal, _ = make_linear_table(100)
    model = Regressor().fit(frame, np.sin(signal))
    assert model.score(frame, np.sin(signal)) > 0.95
    assert model.predict(frame[:3]) == pytest.approx(model.predict(frame)[:3], abs=1e-5)
