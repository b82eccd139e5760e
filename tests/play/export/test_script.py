"""The exported script, executed in the test process."""

import jax
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn.play.session.menus import build_menus
from jaxnn.play.session.state import Session
from tests.play.driver import assert_script_matches_page, start_session


@pytest.mark.parametrize(
    "fragment",
    [
        "dataset=Students, overlapping&inputs=as given&bias=64&removed=3,99&added=50.5,60,-1",
        "dataset=Three classes&rule=Averaged&noise=0.5&seed=200",
        "dataset=XOR gate&rows=4&noise=0&rule=SGD&layers=1&width1=2",
        "dataset=Spirals&rule=Adam&rate=0.3&layers=2&activation=relu",
        "dataset=A curve&rule=Adam&rate=10&layers=1&noise=0.05",
        "dataset=Moons&rule=L-BFGS&layers=1&noise=0.3",
        "dataset=A curve&rule=Levenberg–Marquardt&layers=1&noise=0.05",
    ],
)
def test_script_reproduces_all_losses_bitwise(capsys, fragment):
    driver = start_session(fragment)
    driver.play_frames(40)
    script, _ = assert_script_matches_page(driver, capsys)
    assert len(script.splitlines()) < 115


@pytest.mark.parametrize(
    ("header", "row_template"),
    [("t,height", "{i},{j}.5"), ("t,kind", "{i},k{k}"), ("a,b,c", "{i},{k},{j}.5")],
)
def test_csv_of_each_column_layout_is_plotted_and_exported(capsys, header, row_template):
    rows = "\n".join(row_template.format(i=i, j=i * i, k=i // 10) for i in range(30))
    driver = start_session("rule=Adam&rate=0.1")
    driver.send_command(Session.load_csv, "f.csv", f"{header}\n{rows}".encode())
    assert len(driver.play_frames(30).sources["boundary"]["x"]) > 1
    assert_script_matches_page(driver, capsys)


def test_custom_rules_and_datasets_are_trained_and_exported(capsys):
    decay = 0.8

    def prepare_data(key, row_count=int(300 * decay)):  # collides with a name in the script
        x = jax.random.normal(key, (row_count, 2))
        return jaxnn.Data(x, np.sin(2 * x[:, 0]) > 0)

    rules = {
        "RMSprop": lambda rate, loss: jaxnn.descent(optax.rmsprop(rate, decay), loss),
        "Hebb": jaxnn.hebb,
        "Decay": lambda rate: jaxnn.descent(optax.sgd(lambda step: rate / (1 + step))),
        "Broken": lambda: 1 / 0,
    }
    menus = build_menus(rules, {"Stripes": prepare_data, "Rings": jaxnn.datasets.circles})
    fragments = "rule=RMSprop&rate=0.03&dataset=Stripes", "rule=Decay", "rule=Hebb&dataset=Rings"
    scripts = []
    for fragment in fragments:
        driver = start_session(fragment, menus)
        assert len(driver.play_frames(5).points.table.classes) == 2
        scripts.append(assert_script_matches_page(driver, capsys)[0])
    assert "def prepare_data_(key, row_count=240)" in scripts[0]
    assert "train one layer" in driver.change_setting("layers", "1").html["status"]
    assert "ZeroDivisionError" in driver.change_setting("rule", "Broken").html["status"]
