"""Files of format 2 open as their own classes, and behave as they did when they were written.

Commit a281a02 wrote `tests/files/v2-*`, by running this module as a script, and the Equinox fit as
its test describes.
"""

import sys
from collections import namedtuple
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from flax import linen

import jaxnn
from jaxnn import Data, Network, serialization, tabular
from jaxnn.io import migrations, npz_format
from jaxnn.io.records import STORED_FIELDS, Record
from jaxnn.tabular import serialization as tabular_serialization

pytestmark = pytest.mark.filterwarnings("ignore::jaxnn.tabular.TableWarning")

FILES = Path(__file__).parent / "files"
X = np.cos(np.arange(24.0) ** 2).reshape(12, 2).astype("float32")
DATA = Data(X, np.sign(X[:, 0] * X[:, 1]))
FITS = {
    "adam": ((2, 3, 1), jaxnn.descent(optax.adam(0.05), batch_size=5), {"valid": DATA[:6]}),
    "averaged": ((2, 1), jaxnn.averaged(jaxnn.pocket(jaxnn.perceptron())), {}),
    "marquardt": ((2, 2, 1), jaxnn.levenberg_marquardt(), {}),
}


def run_fit(name, **options):
    sizes, rule, fit_options = FITS[name]
    task = jax.random.key(3), Network(sizes), rule, DATA
    return jaxnn.fit(*task, epochs=3, record="loss", **fit_options, **options)


def run_trial(key, activation, rate, bias):
    net, rule = Network((2, 2, 1), activation, bias=bias), jaxnn.descent(optax.sgd(rate))
    return {"run": jaxnn.fit(key, net, rule, DATA, epochs=4, record="loss", every=2)}


def make_table():
    rng = np.random.default_rng(0)
    subject = np.arange(120) % 30
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=30)[subject].round(3),
            "age": rng.uniform(20, 60, 30)[subject].round(2),
            "dose": rng.uniform(size=120).round(2),
            "club": rng.choice(["chess", "sport"], 120),
        }
    )
    effect = rng.normal(size=30)[subject]
    return frame, np.exp(frame["size"] + frame["dose"] + effect + rng.normal(size=120) / 5)


def write_files(directory):
    params = {"w": (X, [jnp.ones(2, "bfloat16")]), 7: jax.random.key(5), "data": DATA}
    jaxnn.save(directory / "v2-params.npz", params)
    expected = {}
    for name in FITS:
        jaxnn.save(directory / f"v2-fit-{name}.npz", checkpoint := run_fit(name))
        expected[name] = run_fit(name, resume=checkpoint).params[0]
    grid = {"activation": [jnp.tanh, jnp.sin], "rate": [0.1, 0.2]}
    result = jaxnn.sweep(run_trial, [4, 9], grid, points={"bias": [1.0, 2.0, 3.0]})
    jaxnn.save(directory / "v2-sweep.npz", result.select(rate=0.2))
    frame, y = make_table()
    regressor, classifier = tabular.Regressor((3,)).fit(frame, y), tabular.Classifier((3,))
    regressor.save(directory / "v2-model-regressor.npz")
    classifier.fit(frame, np.where(y > y.median(), "high", "low"))
    classifier.save(directory / "v2-model-classifier.npz")
    expected["intervals"] = regressor.predict_interval(frame[:5])
    expected["probabilities"] = classifier.predict_proba(frame[:5])
    np.savez(directory / "v2-expected.npz", **expected)


@pytest.fixture(scope="module")
def expected():
    with np.load(FILES / "v2-expected.npz") as file:
        return dict(file)


def test_parameters_keep_their_containers_and_dtypes():
    params = jaxnn.load(FILES / "v2-params.npz")
    assert list(params) == ["w", 7, "data"]
    np.testing.assert_array_equal(params["w"][0], X, strict=True)
    assert params["w"][1][0].dtype == jnp.bfloat16
    assert params[7] == jax.random.key(5)
    assert type(params["data"]) is Data


@pytest.mark.parametrize("name", FITS)
def test_a_resumed_fit_matches_the_stored_parameters(expected, name):
    checkpoint = jaxnn.load(FILES / f"v2-fit-{name}.npz")
    assert type(checkpoint) is jaxnn.Fit
    assert type(checkpoint.progress.state) is jaxnn.State
    assert (str(checkpoint.status), checkpoint.at.tolist()) == ("EXHAUSTED", [0, 1, 2, 3])
    np.testing.assert_allclose(
        run_fit(name, resume=checkpoint).params[0], expected[name], atol=1e-4
    )


def test_a_sweep_can_be_selected_and_replayed():
    result = jaxnn.load(FILES / "v2-sweep.npz")
    assert (result.grid, result.seeds.tolist()) == ({"activation": ["tanh", "sin"]}, [4, 9])
    assert result.to_xarray()["epoch"].values.tolist() == [0, 2, 4]
    stored = result.select(activation="sin", bias=3.0).values["run"]
    assert type(stored) is jaxnn.Fit
    replayed = result.replay(run_trial, 9, activation=jnp.sin, bias=3.0)["run"]
    np.testing.assert_allclose(replayed.history, stored.history[1], rtol=1e-5)


@pytest.mark.parametrize(("tuned", "backend"), [(True, "auto"), (False, "vmap")])
def test_the_flag_tuned_of_format_2_becomes_a_backend(tuned, backend):
    record = migrations.migrate_content(2, "sweep", Record("Origin", {"tuned": tuned}))
    assert record.fields == {"backend": backend}


def test_a_sweep_of_format_3_keeps_its_backend():
    result = jaxnn.load(FILES / "v3-sweep.npz")
    assert (result.spec.backend, result.values.tolist()) == ("cuda_emulator", [[1, 1], [4, 4]])


def test_a_reduced_sweep_of_format_3_keeps_its_estimates_and_provenance():
    result = jaxnn.load(FILES / "v3-reduced-sweep.npz")
    assert result.seeds == range(3)
    assert f"{result.select(scale=2.0).values:.2f}" == "2.00 [-2.97, 6.97]"
    assert result.provenance["reducer"] == {"name": "Mean", "level": 0.95}
    assert list(result.provenance["inputs"]) == list(result.spec.inputs) == ["earlier"]


LINE = jaxnn.Data(np.linspace(-1, 1, 6, dtype=np.float32)[:, None], np.arange(6.0))
MOMENTUM = jaxnn.descent(optax.sgd(0.05, momentum=0.9), batch_size=2)


def test_an_equinox_fit_of_format_2_resumes(key):
    model = jaxnn.Model(lambda key: eqx.nn.MLP(1, 1, 3, 1, key=key), lambda m, x: jax.vmap(m)(x))
    checkpoint = jaxnn.load(FILES / "v2-fit-equinox.npz")
    assert model.restore(checkpoint.params).activation is jax.nn.relu
    resumed = jaxnn.fit(key, model, MOMENTUM, LINE, epochs=2, resume=checkpoint)
    np.testing.assert_allclose(
        resumed.loss, jaxnn.fit(key, model, MOMENTUM, LINE, epochs=4).loss, 1e-4
    )


def test_a_fit_of_format_3_resumes_inside_an_epoch_with_its_state(key):
    modes = {"use_running_average": False}, {"use_running_average": True}
    model = jaxnn.Model.from_linen(linen.BatchNorm(momentum=0.5), LINE.x, *modes)
    checkpoint = jaxnn.load(FILES / "v3-fit-steps.npz")
    resumed = jaxnn.fit(key, model, MOMENTUM, LINE, steps=3, resume=checkpoint)
    np.testing.assert_allclose(
        resumed.loss, jaxnn.fit(key, model, MOMENTUM, LINE, steps=7).loss, 1e-4
    )


def test_tabular_models_match_the_stored_predictions(expected):
    rows = make_table()[0][:5]
    regressor = tabular.load(FILES / "v2-model-regressor.npz")
    np.testing.assert_allclose(regressor.predict_interval(rows), expected["intervals"], rtol=1e-6)
    classifier = tabular.load(FILES / "v2-model-classifier.npz")
    np.testing.assert_allclose(classifier.predict_proba(rows), expected["probabilities"], rtol=1e-6)


def test_the_files_hold_every_record_with_its_pinned_fields():
    classes, found = serialization.RECORDS | tabular_serialization.RECORDS, {}

    def collect_records(node):
        if isinstance(node, tuple) and hasattr(node, "_fields"):
            name = type(node).__name__  # a record may have gained fields since an older file
            found[name] = max(found.get(name, ()), node._fields, key=len)
        if isinstance(node, tuple | list | dict):
            for child in node.values() if isinstance(node, dict) else node:
                collect_records(child)

    paths = sorted({*FILES.glob("v[23]-*.npz")} - {FILES / "v2-expected.npz"})
    for path in paths:
        collect_records(npz_format.read_file(path)[1])  # without classes, so under the stored names
    assert {name: found.get(name) for name in classes} == STORED_FIELDS
    assert all(len(cls._fields) == len(found[name]) for name, cls in classes.items())


def test_renaming_a_class_and_its_fields_changes_no_file(tmp_path):
    renamed = namedtuple("Dataset", "inputs targets row_weights")
    loaded = npz_format.read_file(FILES / "v2-params.npz", {"Data": renamed})[1]["data"]
    np.testing.assert_array_equal(loaded.targets, DATA.y)
    npz_format.write_file(tmp_path / "renamed", "params", loaded, {"Data": renamed})
    np.testing.assert_array_equal(jaxnn.load(tmp_path / "renamed").y, DATA.y)


def test_a_jaxnn_record_with_unknown_fields_raises(tmp_path):
    state = namedtuple("State", "weights", module="jaxnn.rules")(1)
    jaxnn.save(tmp_path / "state", state)
    with pytest.raises(ValueError, match=r"State has the fields \['weights'\]"):
        jaxnn.load(tmp_path / "state")


if __name__ == "__main__":
    write_files(Path(sys.argv[1]))
