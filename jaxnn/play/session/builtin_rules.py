"""The factories behind the rule menu. The exported script contains their source."""

import optax

import jaxnn
from jaxnn import Rule
from jaxnn.losses import Loss


def build_perceptron(rate: float) -> Rule:
    return jaxnn.perceptron(rate)


def build_pocket_perceptron(rate: float) -> Rule:
    return jaxnn.pocket(jaxnn.perceptron(rate))


def build_averaged_perceptron(rate: float) -> Rule:
    return jaxnn.averaged(jaxnn.perceptron(rate))


def build_sgd(rate: float, loss: Loss) -> Rule:
    return jaxnn.descent(optax.sgd(rate), loss, batch_size=16)


def build_adam(rate: float, loss: Loss) -> Rule:
    return jaxnn.descent(optax.adam(rate), loss)


def build_lbfgs(loss: Loss) -> Rule:
    return jaxnn.descent(optax.lbfgs(), loss)


def build_levenberg_marquardt(rate: float) -> Rule:
    return jaxnn.levenberg_marquardt(damping=rate)
