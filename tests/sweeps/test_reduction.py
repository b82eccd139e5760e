"""`sweep(reduce=…)`, compared with the same summary of a plain sweep."""

import signal
import time
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnn
from jaxnn import reducers, stats
from jaxnn.io import system_resources
from jaxnn.sweeps.program import Program

GRID = {"size": [1, 2], "scale": [1.0, 3.0, 5.0]}
EDGES = [-np.inf, -1, 0, 0.1, 2]
LARGEST = reducers.Reducer(lambda values, seeds: (values.max(), seeds[values.argmax()]), max)
# Depends on the order of the merges.
SEED_RANGE = reducers.Reducer(
    lambda values, seeds: (int(seeds[0]), int(seeds[-1]), True),
    lambda a, b: (a[0], b[1], a[2] and b[2] and a[1] + 1 == b[0]),
)


def run_trial(key, size, scale):
    x = scale * jax.random.normal(key, 2) + size
    return {"number": x[0], "flag": x[1] > 0, "vector": x}


def scale_normal(key, scale=1.0):
    return scale * jax.random.normal(key)


@pytest.mark.parametrize("seed_count", [1, 33, 1500])
def test_mean_equals_stats_mean(seed_count):
    plain = jaxnn.sweep(run_trial, seed_count, GRID).values
    reduced = jaxnn.sweep(run_trial, seed_count, GRID, reduce=reducers.Mean(0.9)).values
    for name, values in plain.items():
        assert type(reduced[name]) is stats.Estimate
        np.testing.assert_allclose(reduced[name], stats.mean(values, 0.9, axis=2), rtol=1e-10)


def test_mean_is_accurate_far_from_zero_and_propagates_non_finite_values(x64):
    def run_offset_trial(key):
        x = jax.random.normal(key)
        return jnp.stack([1e9 + x, jnp.where(x > 2, jnp.inf, x), jnp.where(x > 2, jnp.nan, x)])

    reduced = jaxnn.sweep(run_offset_trial, 1000, reduce=reducers.Mean()).values
    expected = stats.mean(jaxnn.sweep(run_offset_trial, 1000).values, axis=0)
    np.testing.assert_allclose(reduced, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("run_count", [20, 2000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_histogram_treats_edges_and_nan_as_numpy_does(run_count, dtype):
    special = [-np.inf, np.inf, np.nan, -1, 0, 0.1, 2, 3] if dtype != np.int32 else [-1, 0, 2, 3]
    values = np.random.default_rng(0).choice(np.array(special, dtype), (2, run_count, 3))
    counts = reducers.Histogram(EDGES).summarize_cells(values, np.arange(run_count))
    expected = np.apply_along_axis(lambda row: np.histogram(row, np.array(EDGES))[0], 1, values)
    np.testing.assert_array_equal(counts, expected)


def test_a_dict_of_reducers_can_be_selected_saved_printed_and_replayed(tmp_path):
    reduce = {"vector": reducers.Histogram(EDGES), "number": LARGEST, "flag": reducers.Mean()}
    seeds = range(10, 3010, 2)
    jaxnn.save(tmp_path / "reduced", jaxnn.sweep(run_trial, seeds, GRID, reduce=reduce))
    result = jaxnn.load(tmp_path / "reduced")
    assert result.seeds == seeds
    cell = result.select(size=2, scale=3.0)
    plain = jaxnn.sweep(run_trial, seeds, GRID).select(size=2, scale=3.0).values
    counts = np.histogram(plain["vector"][:, 1], EDGES)[0]
    np.testing.assert_array_equal(cell.values["vector"][:, 1], counts)
    maximum, seed = cell.values["number"]
    assert maximum == plain["number"].max() == cell.replay(run_trial, seed)["number"]
    assert str(stats.share(plain["flag"])) == str(cell.values["flag"])
    assert str(cell.values["flag"]) in str(result).splitlines()[6]
    assert result.columns()["flag.value"][4] == plain["flag"].mean()
    assert result.to_xarray()["flag.value"].dims == ("size", "scale")
    with pytest.raises(KeyError, match="no setting 'seed'"):
        result.select(seed=10)


def test_the_order_in_which_chunks_finish_changes_no_bit(monkeypatch):
    def sweep_reduced():
        reduce = {"number": reducers.Mean(), "flag": SEED_RANGE}
        return jaxnn.sweep(run_trial, 700, GRID, reduce=reduce).values

    expected, call, rng = sweep_reduced(), Program.__call__, np.random.default_rng(0)
    finished_seeds = []

    def call_with_delay(program, runs, device):
        time.sleep(0.3 if runs.seeds[0] == 0 else rng.uniform(0, 0.01))
        finished_seeds.append(runs.seeds[0])
        return call(program, runs, device)

    monkeypatch.setattr(system_resources, "get_core_count", lambda: 8)
    monkeypatch.setattr(Program, "__call__", call_with_delay)
    actual = sweep_reduced()
    assert finished_seeds[0] > 0
    jax.tree.map(np.testing.assert_array_equal, actual, expected)
    assert [np.unique(field).tolist() for field in actual["flag"]] == [[0], [699], [True]]


def test_memory_does_not_grow_with_the_seeds():
    reducer = reducers.Histogram([-np.inf, 0, np.inf])
    jaxnn.sweep(scale_normal, 100, reduce=reducer)
    tracemalloc.start()
    try:
        counts = jaxnn.sweep(scale_normal, 10**7, reduce=reducer).values
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert counts.sum() == 10**7
    assert peak_bytes < 10**6 * (4 + system_resources.get_core_count() / 2)


@pytest.mark.parametrize("reducer", [reducers.Mean(), LARGEST])
def test_resume_reuses_blocks_after_seeds_and_cells_are_added(tmp_path, computed_seeds, reducer):
    def sweep_scales(seed_count, scales, **options):
        computed_seeds.clear()
        grid = {"scale": scales}
        return jaxnn.sweep(scale_normal, seed_count, grid, reduce=reducer, **options).values

    sweep_scales(128, [1.0, 2.0], resume=tmp_path)
    resumed = sweep_scales(200, [3.0, 2.0, 1.0], resume=tmp_path)
    assert len(computed_seeds) == 3 * 200 - 2 * 128
    next(tmp_path.glob("*/0000000064-*/*.npz")).write_bytes(b"corrupt")
    np.testing.assert_array_equal(sweep_scales(200, [3.0, 2.0, 1.0], resume=tmp_path), resumed)
    assert set(computed_seeds) == set(range(64, 128))
    np.testing.assert_array_equal(sweep_scales(200, [3.0, 2.0, 1.0]), resumed)


def test_resume_never_reuses_the_state_of_another_reducer(tmp_path):
    values = jaxnn.sweep(scale_normal, 100).values
    for threshold in 0.0, 1.0:
        histogram = reducers.Histogram([threshold, np.inf])
        counter = reducers.Reducer(lambda x, seeds, t=threshold: np.sum(x > t), np.add)
        for reducer in histogram, counter:
            result = jaxnn.sweep(scale_normal, 100, reduce=reducer, resume=tmp_path)
            assert result.values == np.sum(values > threshold)


def test_an_interrupt_returns_the_same_seeds_for_every_cell(monkeypatch):
    call, signal_counts = Program.__call__, []

    def interrupt_once(program, runs, device):
        if runs.seeds[0] > 2000 and not signal_counts:
            signal_counts.append(1)
            signal.raise_signal(signal.SIGINT)
        return call(program, runs, device)

    monkeypatch.setattr(Program, "__call__", interrupt_once)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(jaxnn.Interrupted) as interrupt:
            jaxnn.sweep(run_trial, 10**9, GRID, reduce=reducers.Histogram([-np.inf, np.inf]))
    finally:
        signal.signal(signal.SIGINT, previous)
    result = interrupt.value.result
    assert 0 < len(result.seeds) < 10**9
    assert (result.values["number"] == len(result.seeds)).all()


def test_reduce_works_without_jit():
    with jax.disable_jit():
        result = jaxnn.sweep(scale_normal, 3, {"scale": [1.0, 2.0]}, reduce=reducers.Mean())
    expected = stats.mean(jaxnn.sweep(scale_normal, 3, {"scale": [1.0, 2.0]}).values)
    np.testing.assert_allclose(result.values, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("reduce", "error", "message"),
    [
        (reducers.Reducer(lambda x, s: x, np.add), ValueError, r"changes shape.*float32\[2\]"),
        (
            reducers.Reducer(lambda x, s: {"kept": x[:1]}, lambda a, b: {"kept": np.r_[0, 1]}),
            ValueError,
            r"changes shape.*'kept': 'int64\[2\]'\} after merge",
        ),
        (reducers.Reducer(lambda x, s: 1, lambda a, b: a / b), ValueError, "float64.*after merge"),
        (reducers.Mean(95), ValueError, "level"),
        ({"loss": reducers.Mean()}, ValueError, "the key 'loss'"),
        (reducers.Mean, TypeError, r"reducers.Mean\(\)"),
        (np.mean, TypeError, r"reducers.Mean\(\)"),
    ],
)
def test_a_bad_reducer_raises_before_any_run(computed_seeds, reduce, error, message):
    with pytest.raises(error, match=message):
        jaxnn.sweep(scale_normal, 100, reduce=reduce)
    assert not computed_seeds


@pytest.mark.parametrize("edges", [10, [1], [0, 0], [1, 0], [0, np.nan], [[0, 1]]])
def test_invalid_edges_raise(edges):
    with pytest.raises(ValueError, match="edges must be"):
        reducers.Histogram(edges)


@pytest.mark.parametrize("seeds", [0, -1, 2**32 + 1, range(-1, 5), range(0)])
def test_invalid_seeds_raise(seeds):
    with pytest.raises(ValueError, match="seeds"):
        jaxnn.sweep(scale_normal, seeds, reduce=reducers.Mean())


def test_oversized_states_raise(monkeypatch):
    monkeypatch.setattr(system_resources, "get_free_memory", lambda: 10**8)
    reducer = reducers.Histogram(np.arange(10**4))
    with pytest.raises(MemoryError, match="states for 1,000 grid cells"):
        jaxnn.sweep(scale_normal, 10, {"scale": np.arange(1000.0)}, reduce=reducer)
