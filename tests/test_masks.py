import jax
import pytest

from jaxnn import Model, Network, masks

LINEAR, NET = Network((3, 1)), Network((3, 4, 1))


def test_mask_functions_select_expected_params(key):
    params = NET.init(key)
    assert [mask.sum() for mask in masks.layers(NET, -1)] == [0, 5]
    assert [mask[:, -1].sum() for mask in masks.biases(NET)] == [4, 1]
    assert [mask.sum() for mask in masks.others(masks.biases(NET))] == [12, 4]
    selected = jax.jit(masks.largest)(params, 0.25)[0]
    assert selected.sum() == 4
    assert abs(params[0][selected]).min() > abs(params[0][~selected]).max()
    assert masks.broadcast_mask([[[1, 0, 0, 1]]], LINEAR.init(key))[0].tolist() == [[1, 0, 0, 1]]
    with pytest.raises(ValueError, match="layers 0 to 1"):
        masks.layers(NET, 2)


def test_layer_mask_requires_dense_layers():
    with pytest.raises(TypeError, match="net must be a Network; got Model"):
        masks.biases(Model(NET.init, NET))
