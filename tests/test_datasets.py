import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnn import datasets, separability


def sample_datasets(dataset, count=200, **options):
    return jax.jit(jax.vmap(lambda key: dataset(key, **options)))(
        jax.random.split(jax.random.key(0), count)
    )


@pytest.mark.parametrize("scores", [1, 2, 3, 7])
def test_students_are_separable_by_construction(scores):
    data = sample_datasets(datasets.students, scores=scores, spread=15.0)
    assert data.x.shape == (200, 100, scores)
    assert ((data.y == 1).sum(axis=1) == 60).all()
    assert separability.separable(data).all()


def test_nonseparable_students_have_documented_moments():
    x, y, _ = map(np.asarray, sample_datasets(datasets.students, spread=12.0, separable=False))
    np.testing.assert_allclose(
        [x[y == 1].mean(0), x[y == -1].mean(0)], [[50, 85], [60, 55]], atol=0.5
    )
    np.testing.assert_allclose(x[y == 1].std(0), 12, atol=0.3)
    assert abs(y[:, :50].mean() - 0.2) < 0.03


def test_gates_and_parity_match_truth_tables(key):
    a, b = np.asarray(datasets.corners(2)).T > 0
    for name, expected in {
        "and": a & b,
        "or": a | b,
        "XOR": a ^ b,
        "nand": ~(a & b),
        "nor": ~(a | b),
        "xnor": a == b,
    }.items():
        np.testing.assert_array_equal(datasets.gate(key, name).y, 2 * expected - 1)
    for bits in 2, 5:
        x, y, _ = datasets.parity(key, bits)
        np.testing.assert_array_equal(y > 0, (x > 0).sum(axis=1) % 2 == 1)
    with pytest.raises(ValueError, match="xnor"):
        datasets.gate(key, "maybe")


def test_teacher_vector_reproduces_labels(key):
    x, y, _ = datasets.teacher_student(key, 50, 7)
    np.testing.assert_array_equal(np.sign(x @ datasets.teacher(key, 7)), y)


@pytest.mark.parametrize("dataset", [datasets.moons, datasets.circles, datasets.spirals])
def test_curve_datasets_are_balanced_and_not_linearly_separable(dataset):
    data = sample_datasets(dataset, 10, noise=0.0)
    assert not data.y.sum(axis=1).any()
    assert not separability.separable(data).any()


def test_circles_have_requested_radii(key):
    x, y, _ = datasets.circles(key, inner=0.3, noise=0.0)
    np.testing.assert_allclose(np.linalg.norm(x, axis=1), np.where(y > 0, 0.3, 1), rtol=1e-5)


def test_sampled_evaluates_function_on_grid_or_with_noise(key):
    x, y, _ = datasets.sampled(key, jnp.subtract, 9, low=0.0, high=2.0, inputs=2, even=True)
    assert len(np.unique(x, axis=0)) == 9
    np.testing.assert_array_equal(y, x[:, 0] - x[:, 1])
    x, y, _ = datasets.sampled(key, jnp.sin, 5000, noise=0.1)
    assert np.std(y - np.sin(x[:, 0])) == pytest.approx(0.1, rel=0.05)
    with pytest.raises(ValueError, match=r"got 10\. Use 9"):
        datasets.sampled(key, jnp.subtract, 10, inputs=2, even=True)
