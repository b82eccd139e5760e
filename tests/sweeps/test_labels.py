from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jaxnn
from jaxnn.sweeps.labels import make_labels

CONFIGS = [{"optimizer": "adam", "schedule": "cosine", "warmup_steps": n} for n in (10, 20)]
AXES = [
    [False, 0.0],
    [1.0, True, 1],
    [0, False],
    [(0, 1), (False, True), (0.0, 1.0)],
    [1, "1", None, "None"],
    [{"bias": False}, {"bias": 0}, {"bias": 0.0}],
    CONFIGS,
]


@pytest.mark.parametrize("settings", AXES, ids=str)
def test_each_setting_selects_a_distinct_cell(settings, tmp_path):
    def run_trial(key, setting):
        return jnp.int32(list(map(repr, settings)).index(repr(setting)))

    result = jaxnn.sweep(run_trial, 1, {"setting": settings})
    jaxnn.save(tmp_path / "result", result)
    for source in result, jaxnn.load(tmp_path / "result"):
        for index, setting in enumerate(settings):
            assert source.select(setting=setting).values[0] == index
            assert source.select(setting=source.grid["setting"][index]).values[0] == index
            assert source.replay(run_trial, 0, setting=setting) == index
    result.to_csv(tmp_path / "runs.csv")
    column = pd.read_csv(tmp_path / "runs.csv", dtype=str, keep_default_na=False)["setting"]
    assert column.tolist() == result.columns()["setting"].tolist()
    assert [result.to_xarray()["value"].sel(setting=label).item() for label in column] == list(
        range(len(settings))
    )
    printed = {line.rsplit("  ", 1)[0] for line in str(result).splitlines()[2:]}
    assert len(printed) == len(settings)


def test_a_bool_and_a_number_never_match():
    grid, points = {"flag": [False, True], "rate": [0.0, 1.0]}, {"width": [0, 1]}
    result = jaxnn.sweep(lambda key, flag, rate, width: rate + flag, 1, grid, points=points)
    assert result.select(flag=np.True_, rate=1, width=1).values[0] == 2
    for settings in {"flag": 0.0}, {"flag": 1}, {"rate": True}, {"width": False}:
        with pytest.raises(KeyError, match="is not a value of"):
            result.select(**settings)


def test_an_equal_dict_selects_in_any_key_order():
    result = jaxnn.sweep(lambda key, config: config["warmup_steps"], 1, {"config": CONFIGS})
    assert result.select(config=dict(reversed(CONFIGS[1].items()))).values[0] == 20
    assert result.columns()["config"].tolist() == list(map(str, CONFIGS))


@dataclass
class Config:
    width: int
    activation: Callable


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([{"f": jnp.tanh, "n": [np.int8(1), (2,)]}], ["{'f': tanh, 'n': [1, (2,)]}"]),
        ([Config(8, lambda x: x)], ["Config(width=8, activation=<lambda>)"]),
        ([partial(jnp.clip, max=6)], ["clip(max=6)"]),
        ([{"data": np.ones((50, 3))}], ["{'data': float64[50, 3]}"]),
        ([{"o": object()}, {"o": object()}], ["{'o': object} 0", "{'o': object} 1"]),
        ([jaxnn.perceptron(), jaxnn.descent(optax.sgd(0.1))], ["Rule 0", "Rule 1"]),
        ([None, lambda: 0, lambda: 1], [None, "<lambda> 1", "<lambda> 2"]),
        ([(1, lambda: 0), (1, lambda: 1)], ["(1, '<lambda>') 0", "(1, '<lambda>') 1"]),
        ([0.5, 0.5], [0.5, 0.5]),
    ],
)
def test_labels_keep_values_and_have_no_memory_address(values, expected):
    assert make_labels(values) == expected


def test_a_grid_may_hold_keys_and_nan():
    keys = [jax.random.key(3), jax.random.key(4)]
    grid = {"other": keys, "shift": [0.0, float("nan")]}
    result = jaxnn.sweep(lambda key, other, shift: jax.random.key_data(other)[1] + shift, 1, grid)
    assert result.select(other=keys[1], shift=0.0).values.tolist() == [4]
    assert np.isnan(result.select(shift=float("nan")).values).all()
