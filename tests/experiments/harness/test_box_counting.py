import numpy as np

from experiments.harness.box_counting import estimate_dimension, zoom_windows
from experiments.trainability import GRID_SIZE


def test_dimension_is_one_for_curves_and_two_for_noise():
    y, x = np.indices((GRID_SIZE, GRID_SIZE)) - 24.0
    line, circle = y - 0.4 * x, np.hypot(x, y) - 17.3
    noise = np.random.default_rng(0).normal(size=x.shape)
    dimensions = estimate_dimension(np.array([line, circle, noise]))
    np.testing.assert_allclose(dimensions, [1, 1, 2], atol=0.12)


def test_zoom_selects_the_subwindow_with_most_boundary_cells():
    values = np.ones((1, GRID_SIZE, GRID_SIZE))
    values[0, 8, 45] = -1
    windows = zoom_windows(np.array([[[0.0, 8], [10, 18]]]), values, 8)
    assert windows.tolist() == [[[7, 8], [11, 12]]]
