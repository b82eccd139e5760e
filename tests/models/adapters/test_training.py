"""Each adapter against its library's own training loop."""

import copy
import io

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx, serialization
from matplotlib.figure import Figure

import jaxnn
from jaxnn import Data, Network, Rule, State, Status
from jaxnn.compiler import unwrap_prng_key
from tests.models.adapters.libraries import DATA, LIBRARIES, OPTIMIZER, X

RULE = jaxnn.descent(OPTIMIZER, batch_size=5)
STEP_COUNT = 12
KEY = jax.random.key(0)  # that of a sweep's seed 0


def assert_same_params(actual, expected):
    """The same classes, static fields and arrays. A sweep returns a key as its integer data."""
    assert type(actual) is type(expected)
    pairs = zip(*(jax.tree.leaves_with_path(tree) for tree in (actual, expected)), strict=True)
    for (path, leaf), (expected_path, expected_leaf) in pairs:
        assert path == expected_path
        if eqx.is_array(expected_leaf):
            arrays = map(unwrap_prng_key, (leaf, expected_leaf))
            np.testing.assert_allclose(*arrays, rtol=1e-4, atol=1e-5, err_msg=str(path))
        else:
            assert type(leaf) is type(expected_leaf)
            assert leaf == expected_leaf


def select_run(tree, index=0):
    return jax.tree.map(lambda leaf: leaf[index] if eqx.is_array(leaf) else leaf, tree)


@pytest.fixture(scope="module")
def batches():
    """The rows and the key of each step, which depend only on the fit's key."""

    def init(net, params, data):
        return State(params, memory=(data.x[:5], data.y[:5], KEY))

    def step(net, state, batch):
        return State(state.params, state.updates + 1, (batch.x, batch.y, batch.key))

    rule = Rule(init, step, 5, jaxnn.losses.squared)
    run = jaxnn.fit(KEY, Network((3, 1)), rule, DATA, steps=STEP_COUNT, record="memory")
    return list(zip(*run.history, strict=True))[1:]


@pytest.fixture(scope="module", params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]


@pytest.fixture(scope="module")
def expected(library, batches):
    return library.train(KEY, batches)


def test_fit_matches_plain_loop(library, expected):
    run = jaxnn.fit(KEY, library.model, RULE, DATA, epochs=3, record="params", at=[3])
    assert_same_params(run.params, expected)
    assert_same_params(select_run(run.history), expected)
    outputs = library.predict(run.params, X)
    np.testing.assert_allclose(library.model(run.params, X), outputs, atol=1e-6)
    np.testing.assert_allclose(run.loss, np.mean((outputs - DATA.y) ** 2), rtol=1e-5)


def test_sweep_matches_plain_loop_and_its_runs_resume(library, expected, tmp_path):
    def run_trial(key):
        run = jaxnn.fit(key, library.model, RULE, DATA, steps=STEP_COUNT - 5)
        return run, jaxnn.fit(key, library.model, RULE, DATA, steps=5, resume=run).params

    result = jaxnn.sweep(run_trial, 8)
    assert_same_params(select_run(result.values[1]), expected)

    jaxnn.save(tmp_path / "sweep", result)
    checkpoint, params = select_run(jaxnn.load(tmp_path / "sweep").values)
    assert_same_params(library.model.restore(params), expected)
    resumed = jaxnn.fit(KEY, library.model, RULE, DATA, steps=5, resume=checkpoint)
    assert_same_params(resumed.params, expected)


def test_saved_fit_resumes_as_plain_loop(library, expected, tmp_path):
    checkpoint = jaxnn.fit(KEY, library.model, RULE, DATA, epochs=2)
    jaxnn.save(tmp_path / "fit", checkpoint)
    jaxnn.save(tmp_path / "params", checkpoint.params)
    loaded = jaxnn.load(tmp_path / "fit")
    for params in loaded.params, jaxnn.load(tmp_path / "params"):
        assert_same_params(library.model.restore(params), checkpoint.params)
        np.testing.assert_array_equal(library.model(params, X), library.model(checkpoint.params, X))
    resumed = jaxnn.fit(KEY, library.model, RULE, DATA, epochs=1, resume=loaded)
    assert_same_params(resumed.params, expected)
    assert resumed.status == Status.EXHAUSTED


def test_library_serializes_the_result(library, expected):
    params = jaxnn.fit(KEY, library.model, RULE, DATA, epochs=3).params
    blank = library.model.init(jax.random.key(1))
    if isinstance(params, dict):
        restored = serialization.from_bytes(blank, serialization.to_bytes(params))
    elif isinstance(params, nnx.Module):
        restored = nnx.merge(nnx.graphdef(blank), nnx.state(params))
    else:
        eqx.tree_serialise_leaves(file := io.BytesIO(), params)
        restored = eqx.tree_deserialise_leaves(io.BytesIO(file.getvalue()), blank)
    chex.assert_trees_all_close(*(library.predict(p, X) for p in (restored, expected)), atol=1e-4)


def test_plots_take_the_returned_params(library):
    model, data = library.model, Data(X[:, :2], np.sign(X[:, 0]))
    run = jaxnn.fit(KEY, model, RULE, DATA, epochs=3, record="params", at=[3])
    planar = copy.copy(model)
    planar.scores = lambda params, x: model.scores(params, jnp.pad(x, [(0, 0), (0, 1)]))
    ax = Figure().subplots()
    jaxnn.plot.regions(ax, planar, run.params, data)
    count = len(ax.collections)
    jaxnn.plot.boundaries(ax, planar, run.history, data)
    assert len(ax.collections) > count > 0
