from itertools import product

import jax
import numpy as np
import pytest
from scipy.optimize import linprog

from jaxnn import Data, separability
from jaxnn.separability import largest_margin, mistake_bound, separable


def test_separable_matches_linear_program_at_any_feature_scale():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 12, 5)), rng.choice([-1, 1], (200, 12))
    z = y[..., None] * np.concatenate([x, np.ones((200, 12, 1))], axis=-1)
    feasible = [
        linprog(np.zeros(6), -rows, -np.ones(12), bounds=(None, None)).success for rows in z
    ]
    assert 60 < sum(feasible) < 140
    assert separable(Data(x, y)).tolist() == feasible
    assert separable(Data(x * [1e-8, 1, 1e9, 1, 1] + [0, 1e6, 0, 0, 0], y)).tolist() == feasible


def test_all_1882_threshold_functions_of_four_inputs_are_separable():
    x = np.array(list(product((-1, 1), repeat=4)))
    scores = np.array(list(product(range(-5, 6), repeat=5))) @ np.column_stack([x, np.ones(16)]).T
    y = np.unique(np.sign(scores[scores.all(axis=1)]), axis=0)
    assert separable(Data(np.broadcast_to(x, (len(y), 16, 4)), y)).sum() == 1882


def test_separable_distinguishes_tiny_margin_from_zero_margin():
    y = np.array([-1, -1, 1, 1])
    assert separable(Data(np.array([[0], [1], [1 + 1e-12], [2]]), y))
    assert not separable(Data(np.array([[0], [1], [1], [2]]), y))
    assert separable(Data(np.array([[0], [1], [1], [2]]), y, weight=[1, 0, 1, 1]))
    assert not separable(Data(np.zeros((1, 2)), [1]), bias=0)


def test_margin_and_mistake_bound_match_closed_form():
    data = Data(np.array([[3.0, 1.0], [3.0, -1.0], [-5.0, 0.0]]), np.array([1, 1, -1]))
    margin, weights = largest_margin(data, bias=0)
    assert margin == pytest.approx(3)
    np.testing.assert_allclose(weights, [[1, 0, 0]], atol=1e-12)
    assert mistake_bound(data, bias=0) == pytest.approx(25 / 9)
    assert mistake_bound(Data(np.ones((2, 1)), [1, -1])) == np.inf


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Data(np.eye(2), [0, 1]), r"2 \* y - 1"),
        (Data(np.eye(2) * np.nan, [1, 1]), "NaN"),
        (Data(np.ones((0, 2)), []), "no rows"),
        (Data(np.eye(2), [1, 1, 1]), "rows"),
    ],
)
def test_invalid_data_raises_descriptive_error(data, message):
    with pytest.raises(ValueError, match=message):
        separable(data)


def test_traced_data_raises():
    with pytest.raises(TypeError, match="concrete values"):
        jax.jit(separable)(Data(np.eye(2), np.ones(2)))


def raise_iteration_limit(system):
    raise RuntimeError("Maximum number of iterations reached.")


@pytest.mark.parametrize(
    "solve",
    [
        lambda system: np.zeros(system.shape[1]),
        lambda system: np.ones(system.shape[1]),
        lambda system: np.eye(system.shape[1])[0],
        lambda system: np.full(system.shape[1], np.nan),
        raise_iteration_limit,
    ],
)
def test_incorrect_nnls_solution_does_not_change_result(monkeypatch, solve):
    rng = np.random.default_rng(0)
    data = Data(rng.normal(size=(100, 12, 5)), rng.choice([-1, 1], (100, 12)))
    expected = largest_margin(data).margin
    monkeypatch.setattr(separability, "nnls", lambda system, *_, **__: (solve(system), 0.0))
    assert separable(data).tolist() == (expected > 0).tolist()
    np.testing.assert_allclose(largest_margin(data).margin, expected, rtol=1e-8)


def test_invalid_label_in_stack_reports_its_row_unless_weight_is_zero():
    x, y = np.ones((2, 3, 1)), np.array([[1, 1, 1], [1, 0, 1]])
    with pytest.raises(ValueError, match="row 1 is not"):
        separable(Data(x, y))
    assert separable(Data(x, y, weight=y)).all()


def test_largest_margin_is_accurate_with_badly_scaled_feature():
    """Each row occurs with both signs of the large feature, so the margin must not change."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 12, 3))
    y = np.sign(x.sum(axis=-1))
    large_feature = 1e9 * rng.uniform(1, 2, (30, 12, 1))
    mirrored = np.concatenate(
        [np.dstack([1e-5 * x, large_feature]), np.dstack([1e-5 * x, -large_feature])], axis=1
    )
    margin = largest_margin(Data(mirrored, np.tile(y, 2)), bias=0).margin
    np.testing.assert_allclose(margin, 1e-5 * largest_margin(Data(x, y), bias=0).margin, rtol=1e-6)
