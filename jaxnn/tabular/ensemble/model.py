"""A trained ensemble, and inference with it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import expit, softmax

from jaxnn import Network
from jaxnn.tabular.preprocessing.features import FeatureTransform
from jaxnn.tabular.preprocessing.targets import LogTransform

HIDDEN_ACTIVATION = jax.nn.silu


class NetworkGroup(NamedTuple):
    """Networks with the same shape and the same features.

    Attributes:
        params: The weight matrices, with a leading axis over the networks.
        stacking_weights: The weight of each network's prediction in the ensemble.
        has_ramps: Whether the features include the ramps.
        log_transform: If set, the networks predict the transformed target.
        dtype: The precision of inference.
    """

    params: tuple[np.ndarray, ...]
    stacking_weights: np.ndarray
    has_ramps: bool
    log_transform: LogTransform | None = None
    dtype: str = "float64"


class Ensemble(NamedTuple):
    """Predicts `intercept` plus the weighted predictions of the networks.

    Attributes:
        min_prediction: Predictions are clipped to at least this value.
        default_weight: For new subjects or later rows, the stacking weight of the default
            scenario's ensemble.
    """

    groups: list[NetworkGroup]
    intercept: np.ndarray
    min_prediction: float = -np.inf
    default_weight: float = 0.0


def evaluate_ensemble(
    ensemble: Ensemble,
    features: FeatureTransform,
    x: np.ndarray,
    class_count: int,
    default_predictions: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Return class probabilities (rows, classes), or standardized values (rows, 1)."""
    total = np.tile(ensemble.intercept, (len(x), 1)) + ensemble.default_weight * default_predictions
    with jax.enable_x64():
        for group in ensemble.groups:
            for rows, scores in _iterate_batch_scores(group, features, x):
                outputs = apply_inverse_link(
                    np.asarray(scores, float), class_count, group.log_transform
                )
                weighted = np.einsum("m,mro->ro", group.stacking_weights, outputs)
                total[rows] += weighted[: len(x[rows])]  # without the padding rows
    return np.maximum(total, ensemble.min_prediction)


def apply_inverse_link(
    scores: np.ndarray, class_count: int, log_transform: LogTransform | None = None
) -> np.ndarray:
    """Convert a network's raw outputs to probabilities or standardized values."""
    if log_transform:
        return log_transform.restore_targets(np.minimum(scores, log_transform.max_transformed))
    if class_count == 2:
        return expit(np.concatenate([-scores, scores], axis=-1))
    return softmax(scores, axis=-1) if class_count else scores


def infer_network(params: Sequence[np.ndarray | jax.Array]) -> Network:
    """The network with the layer sizes of `params`, which may have a leading axis."""
    sizes = params[0].shape[-1] - 1, *(matrix.shape[-2] for matrix in params)
    return Network(sizes, HIDDEN_ACTIVATION)


def _iterate_batch_scores(
    group: NetworkGroup, features: FeatureTransform, x: np.ndarray
) -> Iterator[tuple[slice, jax.Array]]:
    """Yield each batch's scores after dispatching the next, so that NumPy and XLA overlap."""
    batch_size = 16 if len(x) <= 64 else 512  # only these two shapes are compiled
    params = jax.device_put(tuple(np.asarray(matrix, group.dtype) for matrix in group.params))
    transform = features.expand_inputs if group.has_ramps else features.standardize_inputs
    pending: list[tuple[slice, jax.Array]] = []
    for start in range(0, len(x), batch_size):
        rows = slice(start, start + batch_size)
        inputs = transform(x[rows])
        padded = np.pad(inputs.astype(group.dtype), ((0, batch_size - len(inputs)), (0, 0)))
        scores = _compute_scores(params, padded)
        yield from pending
        pending = [(rows, scores)]
    yield from pending


@jax.jit
def _compute_scores(params: tuple[jax.Array, ...], x: jax.Array) -> jax.Array:
    # `lax.map` evaluates one network at a time, which keeps its layers in the CPU cache.
    return jax.lax.map(partial(infer_network(params).scores, x=x), params)
