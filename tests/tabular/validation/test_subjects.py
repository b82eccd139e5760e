"""Subject IDs stay distinct, and by default stay out of the model file."""

import numpy as np
import pandas as pd
import pytest

from jaxnn import tabular
from jaxnn.tabular import Regressor
from jaxnn.tabular.ingest.cell_parsing import ParseOptions
from jaxnn.tabular.ingest.columns import parse_column

pytestmark = pytest.mark.filterwarnings("ignore::jaxnn.tabular.TableWarning")

SUBJECTS = np.arange(240) % 30
DOSE, NOISE, EFFECTS = np.random.default_rng(0).normal(size=(3, 240))
Y = DOSE + 3 * EFFECTS[SUBJECTS] + NOISE / 10
ID_FORMATS = {
    "text": lambda n: [f"P-{index}" for index in n],
    "integer": lambda n: 7_000_000 + n,
    "16 digits as float": lambda n: 4e15 + n,
    "16 digits as text": lambda n: (9_900_000_000_000_000 + n).astype(str),
    "19 digits": lambda n: 10**18 + n,
}


def read_stored_bytes(path):
    with np.load(path) as file:
        return str(file["header"]).encode() + b"".join(file[name].tobytes() for name in file)


@pytest.mark.parametrize("format_ids", ID_FORMATS.values(), ids=ID_FORMATS)
def test_default_model_file_is_independent_of_the_ids(format_ids, tmp_path):
    for offset in 0, 500:
        x = pd.DataFrame({"patient": format_ids(SUBJECTS + offset), "dose": DOSE})
        Regressor("perceptron").fit(x, Y).save(tmp_path / str(offset))
    assert read_stored_bytes(tmp_path / "0") == read_stored_bytes(tmp_path / "500")


@pytest.mark.parametrize("format_ids", ID_FORMATS.values(), ids=ID_FORMATS)
def test_remembered_ids_stay_distinct(format_ids, tmp_path):
    x = pd.DataFrame({"patient": format_ids(SUBJECTS), "dose": DOSE})
    Regressor("perceptron", remember_subjects=True).fit(x, Y).save(tmp_path / "m")
    model = tabular.load(tmp_path / "m")
    selector = model.cases_["new subjects"].selector
    assert selector.subjects.subject_count == 30
    new_x = pd.DataFrame({"patient": format_ids(np.array([0, 29, 30, 31])), "dose": 0.0})
    values = [parse_column(c, new_x[c.name], ParseOptions()) for c in model.columns_]
    assert selector.select_rows(model.columns_, values).tolist() == [False, False, True, True]


@pytest.mark.parametrize("format_ids", ID_FORMATS.values(), ids=ID_FORMATS)
def test_groups_stay_distinct(format_ids):
    actual, expected = (
        Regressor("perceptron").fit(DOSE[:, None], Y, groups=groups).out_of_fold_
        for groups in (format_ids(SUBJECTS), SUBJECTS)
    )
    np.testing.assert_array_equal(actual, expected)


def test_unique_long_ids_are_excluded():
    x = pd.DataFrame({"id": (10**17 + np.arange(240)).astype(str), "dose": DOSE})
    model = Regressor("perceptron").fit(x, Y)
    assert (model.inputs_, model.case_) == (["dose"], "held-out rows")


@pytest.mark.parametrize("times", [None, np.arange(240)], ids=["random", "temporal"])
def test_every_row_gets_at_least_the_interval_of_a_new_subject(times):
    x = pd.DataFrame({"patient": SUBJECTS, "dose": DOSE, "height": EFFECTS[SUBJECTS + 30]})
    model = Regressor("perceptron").fit(x, Y, times=times)
    remembering = Regressor("perceptron", remember_subjects=True, kinds={"patient": "category"})
    known_width = np.diff(remembering.fit(x, Y, times=times).predict_interval(x)).mean()
    bounds = model.predict_interval(x)
    np.testing.assert_array_equal(bounds, model.predict_interval(x.assign(patient=SUBJECTS + 30)))
    assert np.diff(bounds).min() > 5 * known_width
    new_y = DOSE + 3 * EFFECTS[::-1] + NOISE / 10
    assert np.mean((bounds[:, 0] <= new_y) & (new_y <= bounds[:, 1])) > 0.8


def test_categories_of_an_input_are_recognized_without_hashes():
    x = pd.DataFrame({"town": [f"t{index}" for index in SUBJECTS], "dose": DOSE})
    model = Regressor("perceptron").fit(x, Y)
    assert len(model.cases_["new subjects"].selector.subjects.hashes) == 0
    known, new = np.diff(model.predict_interval(x[:2].assign(town=["t0", "Rome"])))[:, 0]
    assert new > 5 * known
