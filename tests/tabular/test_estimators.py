import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxnn import tabular
from jaxnn.tabular import Classifier, Regressor

pytestmark = pytest.mark.filterwarnings("ignore::jaxnn.tabular.TableWarning")

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "A repeated row can fall into several folds, and a weighted row falls into one."
    ),
}


@parametrize_with_checks(
    [Classifier(), Regressor()], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_passes_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_perceptron_weights_are_in_original_units(make_linear_table):
    frame, signal, _ = make_linear_table(50)
    model = Regressor("perceptron").fit(frame, signal)
    weights = dict(zip([*model.inputs_, "bias"], model.params_[0][0], strict=True))
    assert weights["mm"] == pytest.approx(0.002)
    assert weights["kind=b"] - weights["kind=a"] == pytest.approx(3)
    assert weights["kind=a"] + weights["bias"] == pytest.approx(-7)


@pytest.mark.parametrize("model", ["perceptron", (6,)])
def test_single_network_params_reproduce_its_predictions(model):
    x = np.random.default_rng(0).normal(60, 12, (150, 2))
    y = np.digitize(x[:, 0] - x[:, 1], [-8, 8])
    fitted = Classifier(model).fit(x, y)
    assert fitted.score(x, y) > 0.95
    assert (fitted.network_(fitted.params_, x).argmax(axis=1) == fitted.predict(x)).all()


def test_mixed_columns_with_missing_values_fit_and_round_trip(make_linear_table, tmp_path):
    frame, signal, _ = make_linear_table(200)
    frame = frame.assign(when=pd.date_range("2030-01-01", periods=200), ID=range(200), same=1)
    frame.loc[::20, "mm"], frame.loc[5, "kind"] = np.nan, None
    model = Classifier().fit(frame, np.where(signal > 4.5, "hoch", "=low"))
    assert [c.kind for c in model.columns_] == [
        "number",
        "category",
        "date",
        "row numbers or IDs",
        "constant",
    ]
    assert model.scores_["model"]["accuracy"] > 0.9
    new_x = frame.head(3).assign(kind=["c", " B", "b"], mm=5000, when="2030-02-01")
    probabilities = model.predict_proba(new_x)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(probabilities[1], probabilities[2])
    model.save(tmp_path / "model")
    loaded = tabular.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(new_x), probabilities)
    assert loaded.predict(new_x).tolist() == model.predict(new_x).tolist()


def test_estimators_support_pipelines_and_grid_search(make_linear_table):
    frame, signal, _ = make_linear_table(90)
    search = GridSearchCV(Regressor(), {"model": ["ensemble", "perceptron"]}, cv=2)
    assert search.fit(frame, signal).best_score_ > 0.99
    pipeline = make_pipeline(StandardScaler(), Classifier())
    assert cross_val_score(pipeline, frame[["mm"]], frame.mm > 5000, cv=2).min() > 0.85


@pytest.mark.parametrize(
    ("corrupt_frame", "message"),
    [
        (
            lambda f: f.assign(mm=[*f.mm[:-1], "lost"]),
            "'mm' holds numbers, but also 'lost' in row 29",
        ),
        (lambda f: f.assign(mm=np.inf), "infinity"),
        (lambda f: f.assign(mm=1, kind="a"), "No column is left"),
        (lambda f: pd.DataFrame(np.ones((30, 2001))), "2,001 inputs"),
    ],
)
def test_invalid_table_raises(make_linear_table, corrupt_frame, message):
    frame, signal, _ = make_linear_table(30)
    with pytest.raises(ValueError, match=message):
        Regressor().fit(corrupt_frame(frame), signal)


def test_excluded_columns_and_inexact_labels_emit_warnings(make_linear_table):
    frame, signal, _ = make_linear_table(30)
    frame = frame.assign(name=[f"n{i}" for i in range(30)], same=1)
    with pytest.warns(tabular.TableWarning) as caught:
        model = Regressor("perceptron").fit(frame, signal)
    assert [str(warning.message).split(".")[0] for warning in caught] == [
        "Left out 'name': names or IDs",
        "Left out 'same': constant",
    ]
    assert caught[0].filename == __file__
    with pytest.warns(tabular.TableWarning, match="'B', which is taken for 'b'"):
        model.predict(frame.assign(kind="B"))


def test_spelling_accepts_the_command_line_parse_options():
    frame = pd.DataFrame({"x": [f"{i},250" for i in range(1, 11)] + ["-99"]})
    y = [*np.arange(1, 11) + 0.25, 0]
    with pytest.raises(ValueError, match="--decimal"):
        Regressor("perceptron").fit(frame, y)
    model = Regressor("perceptron", spelling={"decimal": ",", "blank": -99}).fit(frame, y)
    assert model.predict(frame) == pytest.approx(y, abs=1e-6)
    with pytest.raises(ValueError, match="got 'decimals'"):
        Regressor(spelling={"decimals": ","}).fit(frame, y)
