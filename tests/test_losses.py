import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax

import jaxnn
from jaxnn import Data, Network, losses

SCORES = jnp.array([[2.0], [0.5], [0.0], [-1.0]])
LABELS = jnp.ones(4)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (losses.squared, [1, 0.25, 1, 4]),
        (losses.logistic, np.log1p(np.exp([-2, -0.5, 0, 1]))),
        (losses.hinge, [0, 0.5, 1, 2]),
        (losses.perceptron, [0, 0, 0, 1]),
        (losses.error, [0, 0, 1, 1]),
    ],
)
def test_single_output_loss_matches_formula(loss, expected):
    for y in LABELS, LABELS[:, None]:
        np.testing.assert_allclose(loss(SCORES, y), expected, rtol=1e-6)
        np.testing.assert_allclose(loss(-SCORES, -y), expected, rtol=1e-6)


def test_multiclass_loss_accepts_class_indices_or_one_hot_rows():
    scores, y = jnp.array([[3.0, 1.0, 2.5], [0.0, 4.0, 1.0]]), jnp.array([0, 2])
    for labels in y, jax.nn.one_hot(y, 3), 2 * jax.nn.one_hot(y, 3) - 1:
        expected = -log_softmax(np.asarray(scores), axis=1)[[0, 1], y]
        np.testing.assert_allclose(losses.softmax(scores, labels), expected, rtol=1e-6)
        assert losses.hinge(scores, labels).tolist() == [0.5, 4]
        assert losses.error(scores, labels).tolist() == [0, 1]


def test_perceptron_loss_has_slope_minus_one_at_zero():
    assert jax.grad(lambda s: losses.perceptron(s, jnp.ones(1)).sum())(jnp.zeros((1, 1))) == -1


def test_nan_score_counts_as_misclassified():
    assert losses.error(jnp.array([[jnp.nan]]), jnp.ones(1)) == 1


def test_mean_is_weighted_and_ignores_dropped_rows():
    data = Data(jnp.array([[1.0], [2.0], [jnp.nan]]), jnp.zeros(3), jnp.array([3.0, 1.0, 0.0]))
    assert losses.mean(losses.squared, Network((1, 1)), (jnp.array([[1.0, 0.0]]),), data) == 7 / 4


def test_blockwise_mean_counts_each_row_once(monkeypatch):
    monkeypatch.setattr(losses, "MAX_BLOCK_ELEMENTS", 4)
    data, identity = Data(np.arange(10)[:, None], np.zeros(10)), (jnp.array([[1.0, 0.0]]),)
    assert losses.mean(losses.squared, Network((1, 1)), identity, data) == 28.5


def test_loss_may_be_elementwise_but_not_scalar():
    task = Network((1, 1)), (jnp.array([[1.0, 0.0]]),), Data([[2.0], [4.0]], [0, 0], [1.0, 0.0])
    assert losses.mean(optax.l2_loss, *task) == 2
    with pytest.raises(ValueError, match="one value for each of the 2 rows"):
        losses.mean(lambda outputs, y: jnp.mean(outputs - y), *task)
    with pytest.raises(ValueError, match=r"2 \* y - 1"):
        losses.mean(losses.error, *task)


def test_targets_never_broadcast():
    with pytest.raises(ValueError, match=r"\(rows, 4\)"):
        losses.squared(jnp.ones((4, 4)), jnp.ones(4))


def test_softmax_with_one_output_raises():
    with pytest.raises(ValueError, match="logistic"):
        losses.softmax(SCORES, LABELS)


@pytest.mark.parametrize(("dtype", "label"), [(jnp.bfloat16, 257), (jnp.float16, 2049)])
def test_class_indices_are_exact_with_16_bit_inputs(key, dtype, label):
    net, data = Network((1, label + 1)), Data(jnp.ones((1, 1), dtype), np.array([label]))
    run = jaxnn.fit(key, net, jaxnn.perceptron(), data, epochs=1, params=(np.zeros(net.shapes[0]),))
    assert run.params[0].dtype == dtype
    assert np.flatnonzero(run.params[0][:, 0] > 0).tolist() == [label]


@pytest.mark.parametrize(("dtype", "label"), [(jnp.bfloat16, 256), (jnp.uint8, 0)])
def test_narrow_labels_select_one_of_many_classes(dtype, label):
    labels, net = jnp.array([label], dtype), Network((1, 257))
    assert np.flatnonzero(losses.encode_labels(labels, jnp.zeros((1, 257))) > 0).tolist() == [label]
    params = (jnp.zeros((257, 2)).at[label].set(1),)
    assert losses.mean(losses.error, net, params, Data(jnp.ones((1, 1)), labels)) == 0
