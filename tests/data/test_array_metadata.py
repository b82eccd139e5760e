"""A history keeps its seed axis and its epochs, and `stats` and the plots use them."""

import copy
import pickle

import jax
import numpy as np
import optax
import pytest
from matplotlib.figure import Figure

import jaxnn
from jaxnn import plot, stats
from jaxnn.data import array_metadata

DATA = jaxnn.datasets.moons(jax.random.key(0), 8)
TASK = jaxnn.Network((2, 1)), jaxnn.descent(optax.sgd(0.1), batch_size=4), DATA
SEED_COUNT = 3  # also the entry count and the weight count, so that no shape reveals an axis


def run_fits(key, scale):
    first = jaxnn.fit(key, *TASK, epochs=4, every=2, record={"loss": "loss", "params": "params"})
    resumed = jaxnn.fit(key, *TASK, epochs=2, record="loss", resume=first)
    by_step = jaxnn.fit(key, *TASK, epochs=1, record="loss", every="step")
    return {
        "loss": first.history["loss"],
        "params": first.history["params"][0],
        "resumed": resumed.history,
        "by_step": by_step.history,
    }


@pytest.fixture(scope="module")
def result():
    return jaxnn.sweep(run_fits, SEED_COUNT, {"scale": [1.0, 2.0, 3.0]})


@pytest.fixture(scope="module")
def swept_fits():
    def run_trial(key):
        first = jaxnn.fit(key, *TASK, epochs=4)
        return {
            "resumed": jaxnn.fit(key, *TASK, epochs=2, record="loss", resume=first),
            "by_step": jaxnn.fit(key, *TASK, epochs=1, record="loss", every="step"),
        }

    return jaxnn.sweep(run_trial, SEED_COUNT)


def draw_learning_curve(history, **options):
    ax = Figure().subplots()
    plot.learning_curve(ax, history, **options)
    return ax.get_xlabel(), ax.lines[0].get_xdata().tolist()


ESTIMATORS = {
    "mean": stats.mean,
    "band": stats.band,
    "interquartile_mean": stats.interquartile_mean,
    "share": lambda values, **axis: stats.share(values > 0.5, **axis),
    "solved_by": lambda values, **axis: stats.solved_by(values, values < 1, [0.4, 0.6], **axis),
    "paired": lambda values, **axis: stats.paired(np.asarray(values) ** 2, values, **axis),
}


@pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)
@pytest.mark.parametrize("name", ["loss", "params", "resumed", "by_step"])
def test_stats_reduce_a_history_over_seeds(result, tmp_path, estimator, name):
    jaxnn.save(tmp_path / "result", result)
    for source in result, jaxnn.load(tmp_path / "result"):
        expected = estimator(np.asarray(source.values[name]), axis=1)
        np.testing.assert_array_equal(estimator(source.values[name]), expected)
        cell = source.select(scale=2.0).values[name]
        np.testing.assert_array_equal(estimator(cell), estimator(np.asarray(cell), axis=0))


# Each transforms a history with axes (scale, seed, epoch, 1, weight), and is followed by the
# expected seed axis and epochs.
TRANSFORMS = {
    "cell": (lambda h: h[1], 0, [0, 2, 4]),
    "last entry": (lambda h: h[:, :, -1], 1, None),
    "one seed": (lambda h: h[:, :1], 1, [0, 2, 4]),
    "one entry": (lambda h: h[:, :, 1:2], 1, [2]),
    "new axis": (lambda h: h[None, ..., 0], 2, [0, 2, 4]),
    "seed mask": (lambda h: h[:, np.array([True, False, True])], 1, [0, 2, 4]),
    "run mask": (lambda h: h[np.eye(3, dtype=bool)], 0, [0, 2, 4]),
    "separated indices": (lambda h: h[0, :, [2, 0]], 1, [4, 0]),
    "entry of each run": (lambda h: h[:, [0, 1, 2], [2, 0, 1]], 1, None),
    "transpose": (lambda h: h.T, 3, [0, 2, 4]),
    "swapaxes": (lambda h: h.swapaxes(1, 2), 2, [0, 2, 4]),
    "squeeze": (lambda h: h[:1].squeeze(), 0, [0, 2, 4]),
    "reshape": (lambda h: h.reshape(9, 3, 3), 0, [0, 2, 4]),
    "arithmetic": (lambda h: np.log(1 + abs(h / h[:, :, :1])), 1, [0, 2, 4]),
    "differences": (lambda h: h[:, :, 1:] - h[:, :, :-1], 1, None),
    "where": (lambda h: np.where(h > 0, h, 0).clip(0, 1).round(3), 1, [0, 2, 4]),
    "accumulate": (lambda h: np.minimum.accumulate(h, axis=2), 1, [0, 2, 4]),
    "copies": (lambda h: copy.deepcopy(h.astype(float).copy()), 1, [0, 2, 4]),
    "pickle": (lambda h: pickle.loads(pickle.dumps(h)), 1, [0, 2, 4]),
}


@pytest.mark.parametrize(("transform", "seed_axis", "epochs"), TRANSFORMS.values(), ids=TRANSFORMS)
def test_axes_are_tracked_through_array_operations(result, transform, seed_axis, epochs):
    history = result.values["params"]
    transformed, plain = transform(history), transform(np.asarray(history))
    np.testing.assert_array_equal(transformed, plain)
    np.testing.assert_array_equal(stats.mean(transformed), stats.mean(plain, axis=seed_axis))
    assert epochs == (None if transformed.epochs is None else transformed.epochs.tolist())


def test_reductions_over_epochs_leave_the_seeds_last(result):
    history = result.values["loss"]
    for reduced in history.min(axis=-1), (history < 0.5).argmax(axis=-1), history[..., -1]:
        np.testing.assert_allclose(stats.mean(reduced).value, np.asarray(reduced).mean(-1), 1e-6)


def test_an_explicit_axis_overrides_the_seed_axis(result):
    history = result.values["loss"]
    for axis in -2, -1:
        expected = np.asarray(history).mean(axis)
        np.testing.assert_allclose(stats.mean(history, axis=axis).value, expected, 1e-6)


def test_a_history_without_a_seed_axis_raises(result, key):
    single_fit = jaxnn.fit(key, *TASK, epochs=1, record="loss", every="step")
    for history in single_fit.history, result.values["loss"][:, 0]:
        with pytest.raises(ValueError, match=r"no known seed axis.*axis="):
            stats.mean(history)


def test_merged_marks_keep_only_common_metadata():
    first, second = (
        array_metadata.mark_history(np.ones(2), start, np.arange(2)) for start in (0, 5)
    )
    marks = list(map(array_metadata.get_mark, (first, second)))
    merged = array_metadata.apply_mark(np.ones((3, 2)), array_metadata.merge_marks(marks))
    assert (merged.epoch_axis, merged.epochs) == (-1, None)
    assert array_metadata.merge_marks([marks[0]] * 2) == marks[0]
    assert array_metadata.merge_marks([marks[0], ""]) == ""


def test_an_index_is_never_labelled_as_an_epoch(result):
    cell = result.select(scale=1.0)
    dataset = cell.to_xarray()
    assert draw_learning_curve(cell.values["loss"].T) == ("epoch", [0, 2, 4])
    for name in "resumed", "by_step":
        assert dataset[name].dims == ("seed", f"{name}_0")
        for history in cell.values[name], dataset[name], np.asarray(cell.values[name]):
            assert draw_learning_curve(history) == ("entry index", [0, 1, 2])
    resumed = cell.values["resumed"]
    assert draw_learning_curve(resumed, every=1)[0] == "epochs since the first entry"
    assert draw_learning_curve(resumed, at=[4, 5, 6]) == ("epoch", [4, 5, 6])
    assert draw_learning_curve(np.ones((2, 3)), every=5) == ("epoch", [0, 5, 10])
    with pytest.raises(ValueError, match="Select a component"):
        draw_learning_curve(cell.values["params"][0, :, 0])


@pytest.mark.parametrize(("name", "epochs"), [("resumed", [4, 5, 6]), ("by_step", [0, 0.5, 1])])
def test_a_swept_fit_supplies_its_true_epochs(swept_fits, tmp_path, name, epochs):
    jaxnn.save(tmp_path / "result", swept_fits)
    for source in swept_fits, jaxnn.load(tmp_path / "result"):
        fit = source.values[name]
        for history in fit, fit.history, source.to_xarray()[f"{name}.history"]:
            assert draw_learning_curve(history) == ("epoch", epochs)


def test_an_animation_of_a_resumed_fit_shows_its_true_epochs(key):
    def resume_fit(key):
        first = jaxnn.fit(key, *TASK, epochs=4)
        return jaxnn.fit(key, *TASK, epochs=2, record="params", resume=first)

    ax, titles = Figure().subplots(), set()
    fit = jax.jit(resume_fit)(key)
    plot.animate(ax, TASK[0], fit, DATA, on_frame=lambda _: titles.add(ax.get_title())).to_jshtml()
    assert titles == {"epoch 4", "epoch 5", "epoch 6"}


def test_pickling_preserves_the_names_of_codes():
    codes = array_metadata.mark_codes(np.array([1, 0]), ["OFF", "ON"])
    assert str(pickle.loads(pickle.dumps(codes))) == "[ON OFF]"
