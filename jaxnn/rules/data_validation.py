"""Validate a `Data` against a model and a loss, and convert it to arrays of one dtype."""

from functools import partial

import jax
import numpy as np

from jaxnn import losses
from jaxnn.data import validation
from jaxnn.data.arrays import Flag, convert_to_array, widen_dtype
from jaxnn.data.batch import Data, get_compute_dtype
from jaxnn.data.inputs import map_inputs
from jaxnn.models.params import Params
from jaxnn.models.protocol import ModelProtocol


def validate_data(
    data: object,
    net: ModelProtocol,
    params: Params | None,
    loss: losses.Loss,
    name: str,
    dtype: np.dtype | None = None,
) -> tuple[Data, Flag]:
    """`data` in `dtype`, which defaults to that of its `x`, and whether its values are valid.

    An invalid concrete value raises ValueError, with `name` in the message. A traced one cannot
    raise, and makes the flag False.
    """
    if not isinstance(data, Data):
        raise TypeError(f"{name} must be jaxnn.Data(x, y); got {type(data).__name__}.")
    is_objective = isinstance(loss, losses.objective)
    has_labels = isinstance(loss, losses.classification)
    try:
        # A Network has one input, so for it a tuple is a sequence of rows.
        x = data.x if not net.accepts_any_real_input else convert_to_array(data.x)
        x = map_inputs(convert_to_array, x)
        dtype = dtype or get_compute_dtype(Data(x))
        y_dtype = widen_dtype(dtype) if has_labels else dtype
        # Integers may be indices for the model, or labels for an objective.
        convert_input = partial(
            validation.convert_field, dtype=dtype, keep_kind=not net.accepts_any_real_input
        )
        data = Data(
            jax.tree.map(convert_input, x),
            validation.convert_field(data.y, y_dtype, keep_kind=is_objective),
            validation.convert_field(data.weight, dtype, keep_kind=False),
        )
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"{name} must be numeric, with one array each for x and y ({error}). Encode text as "
            "numbers first. Only a Model takes several inputs, as a dict or a tuple of arrays."
        ) from None
    validation.check_inputs(data, name)
    if is_objective:
        output_shape = (*validation.find_token_shape(data), 0)
    else:
        output_shape = net.infer_output_shape(params, data.x)
    validation.check_weight_shape(data, output_shape[:-1], name)
    validation.check_target_count(data, name)
    if not is_objective:
        _check_targets(data, output_shape, loss, name)

    # An arbitrary model or objective may divide by a zero.
    use_zeros = net.accepts_any_real_input and not is_objective
    data = validation.overwrite_dropped_rows(
        data, use_zeros=use_zeros, spread_copies=net.has_training_mode
    )
    is_valid: Flag = True
    for violations in validation.find_invalid_values(data):
        is_valid &= validation.check_violations(violations, name)
    if has_labels:
        violations = validation.find_invalid_labels(data, output_shape)
        is_valid &= validation.check_violations(violations, name)
        # Only class indices need the wider dtype.
        if output_shape[-1] == 1 or data.y.ndim > len(output_shape):
            data = data._replace(y=convert_to_array(data.y, dtype))
    return data, is_valid


def _check_targets(data: Data, output_shape: tuple[int, ...], loss: losses.Loss, name: str) -> None:
    if data.y is None:
        raise ValueError(
            f"{name} has no targets, which {losses.get_loss_name(loss)} requires. Pass Data(x, y), "
            "or use a loss of the inputs alone, marked with losses.objective."
        )
    if not (isinstance(loss, losses.classification) and data.y.shape[1:] == output_shape[:-1]):
        validation.reshape_targets(data.y, output_shape)
