"""`sweep(inputs=…)`: matching, compilation, resuming and replay."""

import gc
import weakref
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import compiler

RATES = np.array([0.1, 0.2, 0.3])


def get_seed(key):
    return jax.random.key_data(key)[1]


def encode_run(key, rate=0.0, width=0, **settings):
    return jnp.stack([get_seed(key).astype(float), rate, width])


def return_input(key, earlier, **settings):
    return earlier


def chain_sweep(earlier, seeds, grid=None, **options):
    return jaxnn.sweep(return_input, seeds, grid, inputs={"earlier": earlier}, **options)


@pytest.fixture(scope="module")
def grid_result():
    return jaxnn.sweep(encode_run, [7, 3, 5], {"rate": RATES, "width": [1, 2]})


@pytest.fixture(scope="module")
def point_result():
    points = {"rate": [0.1, 0.2, 0.2, 0.1], "width": [1, 1, 2, 1]}
    return jaxnn.sweep(encode_run, [7, 3, 5], points=points)


def test_a_chain_through_a_file_equals_the_uninterrupted_fits(tmp_path, compiles):
    def train(key, rate, epochs, checkpoint=None):
        optimizer = optax.chain(optax.add_noise(1e-4, 0.5, key), optax.adam(rate))  # holds a key
        task = jaxnn.Network((2, 4, 1)), jaxnn.descent(optimizer, batch_size=10)
        data = jaxnn.datasets.moons(key, 20)
        return jaxnn.fit(key, *task, data, epochs=epochs, resume=checkpoint)

    def sweep_epochs(epochs, rates, seeds, **inputs):
        grid = {"rate": rates, "epochs": [float(epochs)]}
        return jaxnn.sweep(train, seeds, grid, inputs=inputs).select(epochs=epochs)

    jaxnn.save(tmp_path / "first", sweep_epochs(3, [0.01, 0.03, 0.1], 30))
    rates, seeds = [0.1, 0.01], range(25, 5, -1)
    second = sweep_epochs(2, rates, seeds, checkpoint=jaxnn.load(tmp_path / "first"))
    compiles.clear()
    third = sweep_epochs(4, rates, seeds, checkpoint=second)
    assert not compiles
    expected = sweep_epochs(9, rates, seeds)
    jax.tree.map(np.testing.assert_array_equal, third.values, expected.values)
    replayed = third.replay(train, 9, rate=0.01)
    np.testing.assert_array_equal(replayed.params[0], third.values.params[0][1, 16])


@pytest.mark.parametrize("source", ["grid_result", "point_result"])
@pytest.mark.parametrize(
    ("grid", "points"),
    [
        ({"width": [2, 1], "other": ["a", "b"], "rate": [0.2]}, None),
        ({"width": [1]}, {"rate": np.float32([0.2, 0.1, 0.2])}),
        (None, {"width": [2, 1], "other": [0, 0], "rate": [0.2, 0.1]}),
    ],
)
def test_runs_are_matched_by_value_in_any_order(request, source, grid, points):
    chained = chain_sweep(request.getfixturevalue(source), [5, 7], grid, points=points)
    expected = jaxnn.sweep(encode_run, [5, 7], grid, points=points)
    np.testing.assert_array_equal(chained.values, expected.values)


def test_unshared_axes_lead_the_argument(grid_result, point_result):
    chained = chain_sweep(grid_result, [3], {"width": [2]})
    np.testing.assert_array_equal(chained.values[0, 0], grid_result.values[:, 1, 1])
    np.testing.assert_array_equal(
        chain_sweep(point_result, [5]).values[0], point_result.values[:, 2]
    )


def test_several_inputs_keep_their_names_and_statuses(grid_result):
    def run_fit(key):
        task = jaxnn.Network((2, 1)), jaxnn.hebb(), jaxnn.datasets.gate(key, "and")
        return jaxnn.fit(key, *task, epochs=1).status

    inputs = {"z": grid_result.select(rate=0.3, width=2), "a": jaxnn.sweep(run_fit, 4)}
    values = jaxnn.sweep(lambda key, z, a: (z[1], a), [3], inputs=inputs).values
    assert values[0] == np.float32(0.3)
    assert str(values[1]) == str(inputs["a"].values[3:])


def test_objects_match_by_identity_or_by_a_descriptive_label(tmp_path):
    def sweep_functions(functions):
        return jaxnn.sweep(lambda key, f: f(2.0), 1, {"f": functions})

    functions = [lambda x: x, lambda x: -x]
    anonymous = sweep_functions(functions)
    assert chain_sweep(anonymous, 1, {"f": functions[::-1]}).values.tolist() == [[-2], [2]]
    rebuilt = [lambda x: -x, lambda x: x]
    with pytest.raises(ValueError, match="label objects"):
        chain_sweep(anonymous, 1, {"f": rebuilt})
    labelled = sweep_functions({"same": functions[0], "negated": functions[1]})
    jaxnn.save(tmp_path / "labelled", labelled)
    for earlier in labelled, jaxnn.load(tmp_path / "labelled"):
        for axis in {"negated": rebuilt[0]}, ["negated"]:
            assert chain_sweep(earlier, 1, {"f": axis}).values.tolist() == [[-2]]


def test_a_label_with_another_number_is_not_a_match():
    earlier = jaxnn.sweep(encode_run, 1, {"rate": {"small": 0.1, "tiny": 1e-60}})
    for axis in {"small": 0.2}, [0.0]:
        with pytest.raises(ValueError, match="lacks the cell rate="):
            chain_sweep(earlier, 1, {"rate": axis})


@pytest.mark.parametrize(
    ("source", "seeds", "options", "message"),
    [
        ("grid_result", 128, {}, r"inputs\['earlier'\] lacks seed 0, and 125 of"),
        ("grid_result", [3], {"grid": {"rate": [0.1, 0.4]}}, "lacks the cell rate=0.4"),
        ("grid_result", [3], {"grid": {"width": [True]}}, "lacks the cell width=True"),
        ("grid_result", [3], {"grid": {"earlier": [1]}}, "'earlier' is both an input and"),
        ("grid_result", [3], {"points": {"earlier": [1]}}, "'earlier' is both an input and"),
        ("point_result", [3], {"points": {"rate": [0.1], "width": [2]}}, "rate=0.1, width=2"),
        ("point_result", [3], {"grid": {"rate": [0.2]}}, r"2 points .* differ in \['width'\]"),
    ],
)
def test_a_mismatch_raises_before_any_run(request, computed_seeds, source, seeds, options, message):
    earlier = request.getfixturevalue(source)
    computed_seeds.clear()
    with pytest.raises(ValueError, match=message):
        chain_sweep(earlier, seeds, **options)
    assert not computed_seeds


def test_an_input_must_be_a_result_with_runs(grid_result):
    with pytest.raises(TypeError, match="must be the Result"):
        chain_sweep(grid_result.values, 1)
    with pytest.raises(TypeError, match="must be a dict"):
        jaxnn.sweep(return_input, 1, inputs=grid_result)
    with pytest.raises(TypeError, match="earlier"):
        jaxnn.sweep(lambda key: 0, [3], inputs={"earlier": grid_result})
    with pytest.raises(ValueError, match="reduce="):
        chain_sweep(jaxnn.sweep(encode_run, 2, reduce=jaxnn.reducers.Mean()), 2)
    with pytest.raises(ValueError, match="does not fit in int32"):
        chain_sweep(replace(grid_result, values=np.full((3, 2, 3), 2**40)), [3])


def test_a_chunk_carries_only_its_own_slices(monkeypatch):
    earlier = jaxnn.sweep(lambda key: jnp.full(20_000, get_seed(key)), 200)
    sent_shapes, launch = [], compiler.BatchedExecutable.launch

    def record_shapes(executable, arguments, device):
        assert executable.schedule.chunk_size <= 64  # every call is padded to this size
        sent_shapes.append(arguments[1].shape)
        return launch(executable, arguments, device)

    monkeypatch.setattr(compiler.BatchedExecutable, "launch", record_shapes)
    result = jaxnn.sweep(lambda key, earlier: earlier[-1], 200, inputs={"earlier": earlier})
    assert result.values.tolist() == list(range(200))
    assert sum(shape[0] for shape in sent_shapes) == 200


@pytest.mark.parametrize("reduce", [None, jaxnn.reducers.Mean()])
def test_resume_recomputes_only_the_runs_whose_input_changed(tmp_path, computed_seeds, reduce):
    # The two cells share a program, and differ only in their inputs.
    grid = {"name": ["a", "b"]}
    earlier = jaxnn.sweep(lambda key, name: get_seed(key) + 10.0 * (name == "b"), 4, grid)
    edited = replace(earlier, values=earlier.values + 100 * (earlier.values == 12))
    for source, expected_seeds in (earlier, [0, 0, 1, 1, 2, 2, 3, 3]), (earlier, []), (edited, [2]):
        computed_seeds.clear()
        values = chain_sweep(source, 4, grid, resume=tmp_path, chunk=1, reduce=reduce).values
        assert sorted(computed_seeds) == expected_seeds
        expected = source.values.mean(axis=-1) if reduce else source.values
        np.testing.assert_array_equal(values.value if reduce else values, expected)


def test_a_loaded_result_replays_with_its_input_passed_again(tmp_path, grid_result):
    chained = chain_sweep(grid_result, [5, 3], {"width": [2, 1]}, points={"rate": [0.3, 0.1]})
    jaxnn.save(tmp_path / "chained", chained.select(width=1))
    loaded = jaxnn.load(tmp_path / "chained")
    with pytest.raises(TypeError, match="Pass that Result as earlier="):
        loaded.replay(return_input, 3, point=0)
    replayed = loaded.replay(return_input, 3, point=0, earlier=grid_result)
    np.testing.assert_array_equal(replayed, np.float32([3, 0.3, 1]))


def test_inputs_work_without_jit_and_under_debug_nans(grid_result):
    with jax.disable_jit():
        keys = jaxnn.sweep(lambda key: key, 2)
        values = jaxnn.sweep(lambda key, k: k == key, 2, inputs={"k": keys}).values
    assert values.tolist() == [True, True]
    with jax.debug_nans(), pytest.raises(FloatingPointError, match="seed 3"):
        jaxnn.sweep(lambda key, x: jnp.log(x[0, 0, 0] - 4), [7, 3], inputs={"x": grid_result})


def test_a_chain_keeps_only_the_previous_result_alive():
    result = jaxnn.sweep(get_seed, 2)
    first_values = weakref.ref(result.values)
    for _ in range(2):
        result = chain_sweep(result, 2)
    gc.collect()
    assert first_values() is None
