"""Validation of user-defined menu entries."""

import pytest

import jaxnn
from jaxnn.play.session.menus import build_menus


def test_rule_instance_is_rejected_as_factory():
    with pytest.raises(TypeError, match=r"rules\['built'\] must be a function that returns a Rule"):
        build_menus({"built": jaxnn.perceptron()}, {})


def test_dataset_function_with_required_argument_is_rejected():
    with pytest.raises(TypeError, match=r"datasets\['gate'\] must be .* function from a PRNG key"):
        build_menus({}, {"gate": jaxnn.datasets.gate})
