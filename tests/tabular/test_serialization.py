"""Model files. Version 0.1.0 wrote those of format 1, and computed the expected predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxnn import tabular

pytestmark = pytest.mark.filterwarnings("ignore::jaxnn.tabular.TableWarning")

FILES = Path(__file__).parents[1] / "files"
NEW_ROWS = pd.DataFrame(
    {
        "id": [1, 2, 3],
        "when": ["2024-06-03 00:30:00+02:00", "2024-12-07 12:00:00+01:00", None],
        "day": ["2021-03-04", None, "2022-02-01"],
        "size": [41.5, None, 60],
        "member": [True, False, True],
        "club": ["SPORT", "NA", "chess"],
        "steel": [316.0, 304, None],
        "stay": ["1 days"] * 3,
    }
)
EXPECTED = [13.1425446835, 13.7124914609, 18.6226628094]


def test_format_1_perceptron_keeps_its_predictions_and_weights():
    model = tabular.load(FILES / "v1-model.npz")
    assert model.predict(pd.DataFrame({"x": [20, 0], "k": ["a", "b"]})) == pytest.approx([41, 6])
    assert model.params_[0][0, 0] == pytest.approx(2)


def test_format_1_time_zones_and_intervals_survive_resaving(tmp_path):
    tabular.load(FILES / "v1-model-dates.npz").save(tmp_path / "again")
    for model in map(tabular.load, [FILES / "v1-model-dates.npz", tmp_path / "again"]):
        np.testing.assert_allclose(model.predict(NEW_ROWS), EXPECTED, rtol=1e-10)
        bounds = np.add.outer(EXPECTED, [-3.3618353405, 3.3618353405])
        np.testing.assert_allclose(model.predict_interval(NEW_ROWS), bounds, rtol=1e-10)


def test_format_1_model_predicts_on_the_command_line(cli):
    Path("m").write_bytes((FILES / "v1-model-dates.npz").read_bytes())
    assert cli.predict_numbers(NEW_ROWS.to_csv(index=False)) == pytest.approx(EXPECTED, abs=1e-6)


def test_format_1_ensemble_keeps_its_probabilities():
    probabilities = tabular.load(FILES / "v1-model-ensemble.npz").predict_proba(NEW_ROWS)
    np.testing.assert_allclose(
        probabilities[:, 0], [0.6126697923, 0.354481457, 0.9294787875], rtol=1e-9
    )


def test_file_size_is_independent_of_the_row_count(make_linear_table, tmp_path):
    for row_count in 1000, 2000:
        frame, signal, noise = make_linear_table(row_count)
        tabular.Regressor("perceptron").fit(frame, signal + noise).save(tmp_path / str(row_count))
    assert abs((tmp_path / "1000").stat().st_size - (tmp_path / "2000").stat().st_size) < 200


def test_format_2_model_keeps_its_subjects_labels_and_percentages(tmp_path):
    """Commit a281a02 wrote the file, and computed the expected intervals."""
    rows = pd.DataFrame(
        {
            "patient": [4e15 + 1, 4e15 + 1001, 5e15],
            "code": ["#DIV/0!", "ok", "#REF!"],
            "rate": ["45%", "0.5", "7%"],
        }
    )
    expected = [[4.32251215, 4.68976328], [12.0363509, 12.40360203], [-2.28386462, 7.72155958]]
    tabular.load(FILES / "v2-model-labels.npz").save(tmp_path / "again")
    for model in map(tabular.load, [FILES / "v2-model-labels.npz", tmp_path / "again"]):
        assert model.remember_subjects
        np.testing.assert_allclose(model.predict_interval(rows), expected, atol=1e-7)
