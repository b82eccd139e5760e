"""Checks of the shapes and values of a `Data` that need neither a model nor a loss.

An invalid concrete value raises ValueError. A traced one cannot, so the check returns a flag.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxnn.data.arrays import Array, Flag, convert_to_array, is_traced, widen_dtype
from jaxnn.data.batch import Data, count_rows, get_arrays

INVALID_DATA_HINT = (
    "INVALID_DATA: a traced value failed validation. In data, valid and record, x and y must be "
    "finite; weights finite, non-negative and not all 0; and class labels -1 or +1 for one output, "
    "else class indices or one-hot rows. Each count in active must be an integer from 1 to its "
    "layer's width. Call fit outside jit and sweep, on that Data, for an error that names the row."
)


class Violations(NamedTuple):
    """The outcome of one check of values."""

    mask: Array  # True where the check fails, with rows on the first axis
    message: str  # a format string, in which `{row}` is the index of the first such row


def check_violations(violations: Violations, name: str) -> Flag:
    """Raise ValueError if any row is invalid. If that is traced, return whether all are valid."""
    mask, message = violations
    if is_traced(mask):
        return ~mask.any()
    if mask.any():
        raise ValueError(f"{name}: " + message.format(row=np.argwhere(mask)[0, 0]))
    return True


def find_invalid_values(data: Data) -> Iterator[Violations]:
    """Non-finite values, negative sample weights, and sample weights that are all 0."""
    for field, values in get_arrays(data).items():
        yield Violations(
            ~values.__array_namespace__().isfinite(values),
            field.replace("{", "{{").replace("}", "}}")
            + " holds NaN or infinity in row {row}. Impute the value or drop the row.",
        )
    if data.weight is not None:
        yield Violations(data.weight < 0, "weight is negative in row {row}. Use 0 to drop a row.")
        yield Violations(
            ~data.weight.any(keepdims=True),
            "weight is 0 in every row, so there are no rows to use.",
        )


def find_invalid_labels(data: Data, output_shape: tuple[int, ...]) -> Violations:
    """The rows or tokens of nonzero weight whose class label is invalid for `output_shape`."""
    y, output_count = data.y.astype(widen_dtype(data.y.dtype)), output_shape[-1]
    rank = len(output_shape)  # of an array of class indices
    is_kept = True if data.weight is None else _append_axes(data.weight != 0, rank)
    if output_count == 1:
        return Violations(
            is_kept & (abs(y.reshape(-1, *output_shape[:-1])) != 1),
            "with one output, each label in y must be -1 or +1, and that of row {row} is not. "
            "Convert 0/1 labels with 2 * y - 1.",
        )
    if y.ndim == rank:
        return Violations(
            is_kept & ((y % 1 != 0) | (y < 0) | (y >= output_count)),
            f"with {output_count} outputs, each label in y must be a class index from 0 to "
            f"{output_count - 1}, and that of row {{row}} is not. Renumber the classes, or give "
            "the model one output per class.",
        )
    return Violations(
        is_kept & (((y == 1).sum(axis=-1) != 1) | ((y > 0).sum(axis=-1) != 1)),
        "row {row} of y is not one-hot. Set exactly one class to 1, or pass class indices.",
    )


def check_inputs(data: Data, name: str) -> None:
    """Raise ValueError unless the arrays of `x` have rows, and equally many."""
    shapes = {field: array.shape for field, array in get_arrays(Data(data.x)).items()}
    for field, shape in (shapes or {"x": ()}).items():
        if 0 in shape or not shape:
            raise ValueError(
                f"{name} has no rows: {field} has shape {shape}; expected at least one row."
            )
    if len({shape[0] for shape in shapes.values()}) > 1:
        counts = ", ".join(f"{field} has {shape[0]}" for field, shape in shapes.items())
        raise ValueError(
            f"The inputs in {name}.x have unequal row counts: {counts}. Put rows on the first axis "
            "of each."
        )


def has_token_ids(data: Data) -> bool:
    """Whether `x` has a sequence of integers in each row."""
    arrays = get_arrays(Data(data.x)).values()
    return any(
        np.ndim(a) > 1 and jnp.issubdtype(convert_to_array(a).dtype, jnp.integer) for a in arrays
    )


def find_token_shape(data: Data) -> tuple[int, ...]:
    """For an objective, which has no outputs: the weights' further axes, if `data` has tokens."""
    shape = jnp.shape(0 if data.weight is None else data.weight)
    is_shared = any(a.shape[: len(shape)] == shape for a in jax.tree.leaves((data.x, data.y)))
    return shape[1:] if is_shared or has_token_ids(data) else ()


def check_weight_shape(data: Data, token_shape: tuple[int, ...], name: str) -> None:
    """Raise ValueError unless `weight` is None, or has one value for each row or each token."""
    expected = dict.fromkeys([(count_rows(data),), (count_rows(data), *token_shape)])
    if data.weight is not None and data.weight.shape not in expected:
        raise ValueError(
            f"{name}.weight has shape {data.weight.shape}; expected "
            f"{' or '.join(map(str, expected))}."
        )


def check_target_count(data: Data, name: str) -> None:
    """Raise ValueError unless `y` is None or has as many rows as `x`."""
    if data.y is not None and data.y.shape[:1] != (row_count := count_rows(data),):
        raise ValueError(
            f"{name}.x has {row_count} rows, but y has shape {data.y.shape}. Put rows on the first "
            "axis."
        )


def reshape_targets(y: jax.Array, output_shape: tuple[int, ...]) -> jax.Array:
    """`y` with shape (rows, *output_shape), so that it never broadcasts against the outputs."""
    if y.ndim and (*y.shape[1:], 1) == output_shape:
        return y[..., None]
    if y.shape[1:] == output_shape:
        return y
    tokens = f" for each of {output_shape[:-1]} tokens" if len(output_shape) > 1 else ""
    raise ValueError(
        f"y has shape {y.shape}, but the model has {output_shape[-1]} output(s){tokens}. Reshape y "
        f"to (rows, {', '.join(map(str, output_shape))}), or change the size of the last layer. "
        "Class indices need a classification loss, such as losses.softmax."
    )


def convert_field(values: object, dtype: np.dtype, *, keep_kind: bool) -> Array | None:
    """`values` as an array of `dtype`. With `keep_kind`, only floating-point ones are cast."""
    if values is None:
        return None
    array = convert_to_array(values)
    if array.dtype.kind == "c":
        if keep_kind:
            return array
        raise ValueError("complex values need a Model and an objective")
    if not (keep_kind and array.dtype.kind in "biu"):
        return convert_to_array(array, dtype)
    narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    if not is_traced(array) and (narrowed != array).any():
        raise OverflowError(f"Some integers overflow {narrowed.dtype}. Enable jax_enable_x64.")
    return narrowed


def overwrite_dropped_rows(data: Data, *, use_zeros: bool, spread_copies: bool = False) -> Data:
    """Overwrite the rows of weight 0, since 0 · NaN would still reach the gradient.

    They are filled with zeros, or else with copies of the first row of nonzero weight. With
    `spread_copies` they copy rows from all over the data, which keeps a batch's statistics.
    """
    if data.weight is None:
        return data
    is_kept = (data.weight != 0).reshape(len(data.weight), -1).any(axis=1)
    sources = _spread_sources(is_kept) if spread_copies else is_kept.argmax()[None]

    def overwrite_array(array: Array) -> Array:
        xp = jnp if is_traced((is_kept, array)) else np
        fill_value = 0 if use_zeros else xp.asarray(array)[sources]
        return xp.where(_append_axes(is_kept, array.ndim), array, fill_value)

    x, y = jax.tree.map(overwrite_array, (data.x, data.y))
    if data.weight.ndim > 1 and y is not None and y.shape[: data.weight.ndim] == data.weight.shape:
        xp = jnp if is_traced((y, data.weight)) else np
        y = xp.where(_append_axes(data.weight != 0, y.ndim) | xp.isfinite(y), y, y.dtype.type(0))
    return data._replace(x=x, y=y)


def _spread_sources(is_kept: Array) -> Array:
    """For each row, the index of a kept row. Those of the dropped rows are evenly spaced."""
    xp = jnp if is_traced(is_kept) else np
    kept_counts, dropped_counts = is_kept.cumsum(), (~is_kept).cumsum()
    fractions = (dropped_counts.astype(np.float32) - 0.5) / dropped_counts[-1].clip(1).astype("f4")
    ranks = (fractions * kept_counts[-1].astype(np.float32)).astype(kept_counts.dtype)
    return xp.searchsorted(kept_counts, ranks.clip(0, kept_counts[-1] - 1) + 1)


def _append_axes(array: Array, rank: int) -> Array:
    return array.reshape(*array.shape, *[1] * (rank - array.ndim))
