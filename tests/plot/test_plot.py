import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from PIL import Image

import jaxnn
from jaxnn import Data, Network, Status, plot

DATA = Data(np.array([[-1.0, -1.0], [1.0, 1.0]]), np.array([-1, 1]))
VERTICAL_BOUNDARY_PARAMS = (np.array([[4.0, 0.0, 0.0]]),)


@pytest.fixture
def ax():
    with plot.style():
        ax = Figure().subplots()
        yield ax
        ax.figure.draw_without_rendering()


def test_regions_fade_towards_the_boundary(ax):
    plot.regions(ax, Network((2, 1)), VERTICAL_BOUNDARY_PARAMS, DATA)
    left, middle, right = ax.images[0].get_array()[0, [0, 100, -1]]
    assert middle[3] < 0.02 < left[3] == pytest.approx(right[3])
    assert (left[0] > left[2]) and (right[2] > right[0])  # noqa: PT018 (orange, then blue)
    assert ax.get_xlabel() == "input 1"


def test_boundaries_draws_one_contour_per_seed(ax):
    plot.boundaries(ax, Network((2, 1)), (np.array([[[1.0, 0, -0.5]], [[1.0, 0, 0.25]]]),), DATA)
    positions = [line.get_paths()[0].vertices[:, 0].mean() for line in ax.collections]
    assert positions == pytest.approx([0.5, -0.25], abs=1e-5)


def test_curves_show_medians_and_proportions(ax):
    plot.learning_curve(ax, [[3, 1], [5, 2], [4, np.nan]], every=10)
    plot.solved_by_epoch(ax, [1, 2, 2, 2], [True, True, True, False])
    assert ax.lines[0].get_xydata().tolist() == [[0, 4], [10, 2]]
    assert ax.lines[1].get_ydata().tolist() == [0.25, 0.75]


def test_heat_map_labels_its_axes_with_the_settings(ax):
    plot.heat_map(ax, [[1, 2, 3]], {"width": [8], "rate": [0.1, 0.2, 0.3]})
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("rate", "width")
    with pytest.raises(ValueError, match="Average over the seeds"):
        plot.heat_map(ax, np.ones((1, 3, 5)), {"width": [8], "rate": [0.1, 0.2, 0.3]})


def test_residual_plot_shows_prediction_minus_target(ax):
    residual_ax = plot.fit_with_residual(ax, [2, 1], [5, 3], [[6], [1]])
    assert residual_ax.lines[-1].get_xydata().tolist() == [[1, -2], [2, 1]]


def test_the_diagram_has_a_line_for_each_weight(ax, key):
    plot.weights(ax, Network((2, 3, 1)).init(key))
    assert sum(len(lines.get_segments()) for lines in ax.collections) == 13


def test_labels_are_escaped(ax):
    plot.points(ax, DATA, classes=["_low", r"$\nonsense{$"], inputs=["$5 to $9", "y"])
    assert len(ax.get_legend().get_texts()) == 2
    assert ax.get_xlabel() == r"\$5 to \$9"


def test_solved_by_epoch_rejects_statuses_as_flags(ax):
    with pytest.raises(ValueError, match=r"Status\.CONVERGED"):
        plot.solved_by_epoch(ax, [5, 9], [Status.CONVERGED, Status.STALLED])


@pytest.mark.parametrize(
    ("settings", "scale"),
    [
        (np.geomspace(1e-4, 10, 128), "log"),
        (np.unique(np.geomspace(1, 512, 40).round().astype(int)), "log"),
        ([0.01, 0.03, 0.1, 0.3], "log"),
        ([8, 4, 2], "log"),
        (np.linspace(0.1, 2, 128), "linear"),
        (np.linspace(0, 1, 128), "linear"),
    ],
)
def test_heat_map_chooses_the_scale_and_puts_each_setting_inside_its_cell(ax, settings, scale):
    plot.heat_map(ax, np.ones((len(settings),) * 2), {"a": settings, "b": settings})
    assert (ax.get_xscale(), ax.get_yscale()) == (scale, scale)
    edges = ax.collections[0].get_coordinates()[0, :, 0]
    assert np.all((edges[:-1] - settings) * (edges[1:] - settings) < 0)
    assert len(ax.texts) == (len(settings) ** 2 if len(settings) <= 10 else 0)


def test_strings_and_unevenly_spaced_numbers_get_a_categorical_axis(ax):
    plot.heat_map(ax, [[1, 2, 3]], {"hidden": ["tanh"], "decay": [0.0, 1e-4, 0.1]})
    assert ax.collections[0].get_coordinates()[0, :, 0].tolist() == [-0.5, 0.5, 1.5, 2.5]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "0.0001", "0.1"]
    assert ax.get_legend() is None


def test_diverged_cells_are_marked_and_excluded_from_the_colour_scale(ax):
    values, grid = np.array([[1, np.nan, 1e30], [np.inf, 2, 3]]), {"a": [0, 1], "b": [0, 1, 2]}
    plot.heat_map(ax, values, grid, diverged=values == 1e30)
    numbers, overlay = ax.collections
    assert numbers.get_clim() == (1, 3)
    assert (~overlay.get_array().mask).tolist() == [[False, True, True], [True, False, False]]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["diverged"]
    assert [text.get_text() for text in ax.texts] == ["1", "2", "3"]
    plot.heat_map(ax, np.full((2, 3), np.nan), grid)
    with pytest.raises(ValueError, match=r"Status\.DIVERGED"):
        plot.heat_map(ax, values, grid, diverged=np.zeros((2, 3), np.int32))


def test_wide_ranging_values_get_a_log_norm_by_default(ax):
    for mesh_options in {}, {"vmin": 0}, {"norm": "linear"}:
        plot.heat_map(ax, [[1e-9, 1]], {"a": [0], "b": [0, 1]}, **mesh_options)
    assert [isinstance(mesh.norm, LogNorm) for mesh in ax.collections] == [True, False, False]


def test_data_arrays_are_indexed_by_dimension_name(ax):
    xarray = pytest.importorskip("xarray")
    values = xarray.DataArray([[1, 2], [3, 4]], {"rate": [0.1, 0.2], "seed": [0, 1]})
    plot.heat_map(ax, values)
    plot.heat_map(ax, values.T, {"rate": [0.1, 0.2], "seed": [0, 1]})
    assert [mesh.get_array().tolist() for mesh in ax.collections] == [[[1, 2], [3, 4]]] * 2
    plot.learning_curve(ax, values.assign_coords(epoch=("rate", [0, 250])))
    assert ax.lines[0].get_xydata().tolist() == [[0, 1], [250, 3]]


def apply_linear_model(params, x):
    """Accepts only a two-dimensional `x`, and has a scalar parameter."""
    return (jnp.einsum("ri,i->r", x, params["params"]) - params["shift"])[:, None]


def make_linear_model(inputs):
    return jaxnn.Model(
        lambda key: {"params": jnp.eye(inputs)[0], "shift": jnp.zeros(())}, apply_linear_model
    )


def get_mean_x(contour):
    return contour.get_paths()[0].vertices[:, 0].mean()


def test_any_model_has_regions_and_boundaries(ax):
    shifts = np.array([[0.5, -0.25], [0.1, 0.7]])
    plot.regions(ax, make_linear_model(2), {"params": np.eye(2)[0], "shift": 0.3}, DATA)
    plot.boundaries(
        ax, make_linear_model(2), {"params": np.tile([1.0, 0], (2, 2, 1)), "shift": shifts}, DATA
    )
    assert list(map(get_mean_x, ax.collections)) == pytest.approx([0.3, *shifts.flat], abs=1e-5)
    with pytest.raises(ValueError, match="same leading axes"):
        plot.boundaries(ax, make_linear_model(2), {"params": np.ones(2), "shift": shifts}, DATA)


@pytest.mark.parametrize(
    "params", [{"w": np.eye(2)}, (np.ones((3, 2)), np.ones((1, 3))), (np.ones((5, 1, 3)),), ()]
)
def test_the_diagram_rejects_params_that_are_not_network_matrices(ax, params):
    with pytest.raises(ValueError, match="one run of a Network"):
        plot.weights(ax, params)


LINEAR_DATA = Data(np.array([[-1.0], [0.0], [1.0]]), np.array([3.0, 1.0, -1.0]))
SGD_RULE = jaxnn.descent(optax.sgd(0.01))


def test_a_learning_curve_ends_at_the_last_epoch_of_the_fit(ax, key):
    def fit_model(key):
        record = {"loss": "loss", "steps": "updates"}
        return jaxnn.fit(
            key, make_linear_model(1), SGD_RULE, LINEAR_DATA, epochs=250, record=record, every=100
        )

    single_fit, batched_fits = fit_model(key), jax.vmap(fit_model)(jax.random.split(key, 3))
    plot.learning_curve(ax, single_fit, measure="steps")
    plot.learning_curve(ax, batched_fits, measure="steps")
    plot.learning_curve(ax, batched_fits.history["steps"], at=batched_fits.at)
    plot.learning_curve(ax, single_fit._replace(at=None), measure="steps", every=100)
    plot.learning_curve(ax, [250, 0, 200, 100], at=[250, 0, 200, 100])
    assert [line.get_xydata().T.tolist() for line in ax.lines] == [[[0, 100, 200, 250]] * 2] * 5
    for message, history, options in [
        ("Select one with measure", single_fit, {"measure": "error"}),
        ("record=", single_fit._replace(history=None), {}),
        (r"fit\.at is None", single_fit._replace(at=None), {}),
        ("an epoch for each entry", [1, 2], {"at": [0]}),
        ("Select one cell", np.ones((2, 3, 4)), {}),
    ]:
        with pytest.raises(ValueError, match=message):
            plot.learning_curve(ax, history, **options)


def test_runs_resumed_at_different_epochs_are_compared_at_the_same_epoch(ax):
    plot.learning_curve(ax, [[9, 8, 7], [5, 4, 3]], at=[[0, 10, 20], [10, 20, 30]])
    assert ax.lines[0].get_xydata().tolist() == [[10, 5], [20, 4], [30, 3]]


def test_an_animation_shows_each_update_of_a_perceptron(ax, key, tmp_path):
    net, data = Network((2, 1)), jaxnn.datasets.gate(key, "and")
    options = {"record": {"loss": "loss", "weights": "params"}, "every": "step"}
    start = (np.array([[-1.0, -0.5, 0.2]]),)
    fit = jaxnn.fit(key, net, jaxnn.perceptron(0.3), data, epochs=50, params=start, **options)
    ax.set_xlim(-9, 9)
    plot.animate(ax, net, fit, data).save(tmp_path / "fit.gif", "pillow", dpi=30)
    with Image.open(tmp_path / "fit.gif") as gif:
        assert gif.n_frames == fit.updates + 1 > 2
    (contour,), (_,) = ax.collections, ax.images
    np.testing.assert_allclose(net(fit.params, contour.get_paths()[0].vertices), 0, atol=1e-4)
    assert ax.get_xlim() == (-9, 9)


def test_an_animation_of_one_input_goes_from_the_first_curve_to_the_last(ax, key, tmp_path):
    model, curves_by_title = make_linear_model(1), {}
    fit = jaxnn.fit(key, model, SGD_RULE, LINEAR_DATA, epochs=100, record="params", every=10)

    def record_curve(entry):
        curves_by_title[ax.get_title()] = ax.lines[-1].get_xydata().T

    plot.animate(ax, model, fit, LINEAR_DATA, frames=3, on_frame=record_curve).save(
        tmp_path / "a.gif", "pillow"
    )
    assert list(curves_by_title) == ["epoch 0", "epoch 50", "epoch 100"]
    (x, first), (_, last) = curves_by_title["epoch 0"], curves_by_title["epoch 100"]
    np.testing.assert_allclose([first, last], [x, model(fit.params, x[:, None])[:, 0]], atol=1e-6)
    with pytest.raises(ValueError, match='record="params"'):
        plot.animate(ax, model, fit._replace(history=np.ones(11)), LINEAR_DATA)
