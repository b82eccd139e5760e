import numpy as np
import pandas as pd
import pytest

from jaxnn.tabular import Regressor

pytestmark = pytest.mark.filterwarnings("ignore::jaxnn.tabular.TableWarning")


def test_frequent_label_in_a_high_cardinality_column_is_encoded():
    labels = ["self" if i % 4 == 0 else f"firm {i}" for i in range(40)]
    frame = pd.DataFrame({"employer": labels})
    model = Regressor("perceptron").fit(frame, 3.0 * (frame.employer == "self"))
    assert model.predict(pd.DataFrame({"employer": ["self", "new"]})) == pytest.approx(
        [3, 0], abs=1e-6
    )


def test_booleans_encode_identically_with_missing_values():
    frame = pd.DataFrame({"member": [True, False, False] * 5})
    model = Regressor("perceptron").fit(frame, 5.0 * frame.member)
    for new_x in [True, False, None], ["TRUE", "false", ""], pd.array([True, False, None]):
        assert model.predict(pd.DataFrame({"member": new_x})) == pytest.approx([5, 0, 0], abs=1e-6)


def test_durations_are_encoded_as_seconds():
    stay = pd.to_timedelta(np.arange(20) ** 2, "min")
    model = Regressor("perceptron").fit(pd.DataFrame({"stay": stay}), stay / pd.Timedelta("1h"))
    assert model.predict(pd.DataFrame({"stay": ["2:30", "1 day"]})) == pytest.approx([2.5, 24])


def test_time_of_day_is_encoded():
    times = pd.date_range("2025-01-01", periods=24 * 20, freq="h")
    load = np.sin(2 * np.pi * (times.hour - 8) / 24)
    model = Regressor().fit(pd.DataFrame({"when": times}), load)
    assert model.scores_["model"]["R²"] > 0.99


def test_weekday_uses_the_training_time_zone():
    days = pd.date_range("2024-01-01", periods=200, tz="Asia/Tokyo")
    model = Regressor().fit(pd.DataFrame({"day": days}), 10.0 * (days.day_of_week >= 5))
    week = pd.date_range("2024-06-03 05:00", periods=7, tz="Asia/Tokyo")  # Monday to Sunday
    for new_x in week, week.tz_convert("UTC"), week.tz_localize(None), week.astype(str):
        assert model.predict(pd.DataFrame({"day": new_x})) == pytest.approx(
            [0] * 5 + [10] * 2, abs=1
        )
