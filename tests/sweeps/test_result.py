import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from matplotlib.figure import Figure

import jaxnn
from jaxnn.io import npz_format


@pytest.fixture(scope="module")
def result():
    def run_trial(key, rate, name, f):
        seed = jax.random.key_data(key)[1].astype(float)
        loss = jnp.where(seed == 7, jnp.nan, f(rate) * seed)
        return {"loss": loss, "ok": seed < 6, "w": jnp.array([seed, -seed]), "rate": rate}

    grid = {"rate": [0.1, 2.0], "name": ["=1+1", "-3"], "f": [jnp.negative, jnp.square]}
    return jaxnn.sweep(run_trial, [5, 6, 7], grid)


def test_select_by_value_object_or_name(result):
    for f in jnp.square, "square":
        cell = result.select(rate=2, f=f)
        assert list(cell.grid) == ["name"]
        assert cell.values["loss"][0, :2].tolist() == [20, 24]
    assert result.select(rate=np.float32(0.1)).values["rate"].max() < 1
    with pytest.raises(KeyError, match=r"\[0.1, 2.0\]"):
        result.select(rate=3.0)
    with pytest.raises(KeyError, match="no setting"):
        result.select(speed=1)


def test_columns_and_csv_have_one_row_per_run(result, tmp_path):
    frame = pd.DataFrame(result.columns())
    assert list(frame) == ["rate", "name", "f", "seed", "loss", "ok", "rate_", "w[0]", "w[1]"]
    assert frame.iloc[-2].tolist() == [2.0, "-3", "square", 6, 24, False, 2, 6, -6]
    result.to_csv(tmp_path / "runs.csv")
    lines = (tmp_path / "runs.csv").read_text().splitlines()
    assert len(lines) == 25
    assert lines[1] == "0.1,'=1+1,negative,5,-0.5,True,0.1,5.0,-5.0"
    assert lines[-1].startswith("2.0,-3,square,7,nan,")


def test_summary_shows_proportions_and_nan_counts(result):
    last = str(result).splitlines()[-2].split()
    assert last[:3] == ["2", "-3", "square"]
    assert {"33.3%", "NaN"} <= set(last)


@pytest.mark.parametrize("seed_count", [1, 2, 3, 4, 10])
def test_summary_and_band_report_the_same_median(seed_count):
    result = jaxnn.sweep(lambda key: jax.random.key_data(key)[1] * 10, seed_count)
    printed_median = float(str(result).splitlines()[-1].split()[0])
    assert printed_median == jaxnn.stats.band(result.values).value == (seed_count - 1) // 2 * 10


def test_replay_is_bitwise_equal_and_can_record_a_history(tmp_path):
    def run_trial(key, rate, width, record=None):
        net, data = jaxnn.Network((2, width, 1)), jaxnn.datasets.moons(key)
        fit = jaxnn.fit(key, net, jaxnn.descent(optax.sgd(rate)), data, epochs=300, record=record)
        return {"loss": fit.loss, "history": fit.history}

    jaxnn.save(tmp_path / "sweep", jaxnn.sweep(run_trial, 70, {"rate": [0.1, 0.4], "width": [5]}))
    result = jaxnn.load(tmp_path / "sweep")
    assert (
        result.replay(run_trial, 66, rate=0.4, width=5)["loss"] == result.values["loss"][1, 0, 66]
    )
    history = result.replay(run_trial, 66, rate=0.1, width=5, record="loss")["history"]
    assert history.shape == (301,)
    np.testing.assert_allclose(history[-1], result.values["loss"][0, 0, 66], rtol=1e-4)
    with pytest.raises(TypeError, match="pass width"):
        result.replay(run_trial, 66, rate=0.1)


def apply_to_noise(key, noise=-1.0, f=jnp.abs):
    return f(noise * jnp.float32(1))


def test_replay_uses_the_selection_and_resolves_labels_to_values(tmp_path):
    grid = {"noise": {10: 0.5, 20: 10.0}, "f": [jnp.negative, jnp.square]}
    result = jaxnn.sweep(apply_to_noise, 2, grid)
    assert result.select(noise=10).select(f="square").replay(apply_to_noise, 0) == 0.25
    jaxnn.save(tmp_path / "cell", result.select(f=jnp.negative))
    loaded = jaxnn.load(tmp_path / "cell")
    assert loaded.select(noise=20).replay(apply_to_noise, 0, f=jnp.negative) == -10
    for settings in {}, {"f": "negative"}:
        with pytest.raises(TypeError, match="Pass the object itself as f="):
            loaded.replay(apply_to_noise, 0, noise=10, **settings)


def test_a_file_of_format_1_replays_only_if_its_labels_are_the_values(tmp_path, monkeypatch):
    monkeypatch.setattr(npz_format, "VERSION", 1)
    stored = {"grid": {"noise": [10.0, 20.0]}, "seeds": np.arange(1), "width": 1}
    npz_format.write_file(
        tmp_path / "old", "sweep", {"values": np.array([[10.0], [0.01]]), **stored}
    )
    loaded = jaxnn.load(tmp_path / "old")
    assert loaded.replay(apply_to_noise, 0, noise=10.0) == 10
    with pytest.raises(ValueError, match="format 1"):
        loaded.replay(apply_to_noise, 0, noise=20.0)


def test_summary_shows_status_names_after_loading(tmp_path):
    def run_trial(key, gate):
        data = jaxnn.datasets.gate(key, gate)
        run = jaxnn.fit(key, jaxnn.Network((2, 1)), jaxnn.perceptron(), data, epochs=20)
        return {"end": run.status, "doubled": 2 * run.status}

    jaxnn.save(tmp_path / "gates", jaxnn.sweep(run_trial, 4, {"gate": ["or", "xor"]}))
    lines = str(jaxnn.load(tmp_path / "gates")).splitlines()
    assert lines[2].split() == ["or", "0", "[0,", "0]", "CONVERGED", "100.0%"]
    assert lines[3].split() == ["xor", "4", "[4,", "4]", "EXHAUSTED", "100.0%"]


def test_a_swept_history_keeps_its_epoch_coordinates(tmp_path):
    def run_trial(key):
        task = key, jaxnn.Network((2, 1)), jaxnn.hebb(), jaxnn.datasets.gate(key, "or")
        history = jaxnn.fit(*task, epochs=250, record="updates", every=100).history
        return {"updates": history, "reversed": history[::-1]}

    jaxnn.save(tmp_path / "runs", jaxnn.sweep(run_trial, 3))
    dataset = jaxnn.load(tmp_path / "runs").to_xarray()
    assert dataset["epoch"].values.tolist() == [0, 100, 200, 250]
    assert jaxnn.stats.mean(dataset["updates"]).value.sel(epoch=250) == 1000
    ax = Figure().subplots()
    jaxnn.plot.learning_curve(ax, run_trial(jax.random.key(0))["updates"], every=100)
    jaxnn.plot.learning_curve(ax, jaxnn.load(tmp_path / "runs").values["updates"][:2, 1:])
    assert [line.get_xdata().tolist() for line in ax.lines] == [[0, 100, 200, 250], [100, 200, 250]]
    assert dataset["reversed"].dims == ("seed", "reversed_0")


def test_summary_explains_invalid_data_only_if_it_occurs():
    def run_trial(key, label):
        data = jaxnn.Data(jax.numpy.ones((2, 1)), jax.numpy.full(2, label))
        return jaxnn.fit(key, jaxnn.Network((1, 1)), jaxnn.perceptron(), data, epochs=1).status

    result = jaxnn.sweep(run_trial, 2, {"label": [1.0, 0.0]})
    assert "labels -1 or +1" in str(result)
    assert "INVALID_DATA" not in str(result.select(label=1.0))


def test_html_table_has_a_row_per_cell_and_escapes_labels():
    html = jaxnn.sweep(lambda key, name: 1.0, 2, {"name": ["<b>&", "x"]})._repr_html_()
    assert html.count("<tr>") == 3
    assert "<td>&lt;b&gt;&amp;</td><td>1 [1, 1]</td>" in html


@pytest.mark.parametrize(("progress", "is_shown"), [(True, True), (False, False), (None, False)])
def test_progress_bar_in_a_pipe_is_shown_only_on_request(capsys, progress, is_shown):
    jaxnn.sweep(jax.random.normal, 70, progress=progress)
    assert ("70/70" in capsys.readouterr().err) == is_shown
