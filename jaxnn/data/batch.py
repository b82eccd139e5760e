"""Datasets and batches: inputs, targets and sample weights, with rows on the first axis."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxnn.data.arrays import Array, format_array_type, is_traced
from jaxnn.data.inputs import count_input_rows, is_input_leaf, map_inputs


class Data(NamedTuple):
    """A dataset or a batch: inputs, targets and sample weights, with rows on the first axis.

    `fit` computes in the dtype of `x`, or in JAX's default floating-point dtype if `x` holds
    integers. So float64 inputs, with `jax_enable_x64` on, give float64 throughout. Class indices
    stay exact with 16-bit inputs.

    Attributes:
        x: The inputs. For a `Network` their shape is `(rows, in)`. For a `Model` they may have
            any shape after the first axis, and may be integers. Several inputs are a dict or a
            tuple of such arrays, or any other pytree. A list is always one array.
        y: The targets, of shape `(rows,)` or `(rows, out)`, or None for an objective that needs
            none. Class labels are −1 and +1 for one output. For several outputs they are class
            indices from 0, or one-hot rows. For sequences, a `time` axis follows the rows.
        weight: The sample weights, of shape `(rows,)`, or None for equal weights. Weight 0 drops
            a row, whatever it contains, so cross-validation folds and datasets of different
            sizes can share one shape. For sequences the shape may be `(rows, time)`, with a
            weight for each token. Weight 0 then drops the token's target, and keeps its input.

    Examples:
        >>> import numpy as np
        >>> from jaxnn import Data
        >>> Data(np.zeros((50, 2)), np.ones(50))[:10]
        Data(10 rows: x float64[10, 2], y float64[10])
    """

    x: Any
    y: Any = None
    weight: Any = None

    @property
    def training(self) -> bool:
        """True in a training step, and False where a loss is only evaluated."""
        return False

    @property
    def key(self) -> jax.Array:
        """A PRNG key, for dropout or noise.

        Every training step has a new key. Where a loss is only evaluated, the key is constant
        within a run and differs between seeds. Outside `fit` it is `jax.random.key(0)`.
        """
        return jax.random.key(0)

    def take(self, rows: Array | list[int] | range | slice | None) -> Data:
        """Select rows. `data[rows]` does the same.

        Args:
            rows: An index array, a boolean mask or a slice. An array may be traced.

        Returns:
            Those rows of `x`, `y` and `weight`.

        Examples:
            >>> import numpy as np
            >>> from jaxnn import Data
            >>> Data(np.eye(3), np.array([5, 6, 7])).take([2, 0]).y.tolist()
            [7, 5]
        """
        rows = np.asarray(rows) if isinstance(rows, list | range) else rows
        xp = jnp if is_traced((self, rows)) else np
        return map_arrays(lambda array: xp.asarray(array)[rows], self)

    def __getitem__(self, index: Any) -> Any:
        """An integer selects a field, as in any tuple. Any other index selects rows."""
        return tuple(self)[int(index)] if isinstance(index, Integral) else self.take(index)

    def __repr__(self) -> str:
        types = ", ".join(f"{name} {format_array_type(a)}" for name, a in get_arrays(self).items())
        has_rows = np.ndim(next(iter(get_arrays(Data(self.x)).values()), 0))
        return f"Data({count_rows(self)} rows: {types})" if has_rows else f"Data({types})"


@dataclass(frozen=True, eq=False)
class StepPosition:
    """What determines a step's PRNG key: the run's two seeds, the epoch and the step's first row.

    Epoch 0 has no steps. With `training=False` it gives the key under which losses are evaluated.
    """

    seed: ArrayLike
    salt: ArrayLike
    epoch: ArrayLike
    row_index: ArrayLike
    training: bool = True


class Batch(Data):
    """The rows of one step or evaluation. Its only leaves are the rows, so it maps like `Data`."""

    position: StepPosition

    @classmethod
    def from_arrays(cls, position: StepPosition, arrays: Iterable[Array | None]) -> Batch:
        batch = cls(*arrays)
        batch.position = position
        return batch

    @property
    def training(self) -> bool:
        return self.position.training

    @property
    def key(self) -> jax.Array:
        position = self.position
        step_key = derive_epoch_keys(position.seed, position.salt, position.epoch)[1]
        return jax.random.fold_in(step_key, position.row_index)

    def _replace(self, **arrays: Array | None) -> Batch:  # type: ignore[misc]
        return self.from_arrays(self.position, Data(*self)._replace(**arrays))


jax.tree_util.register_pytree_node(
    Batch, lambda batch: (tuple(batch), batch.position), Batch.from_arrays
)


def is_data(node: object) -> bool:
    return isinstance(node, Data)


def detach_batches[T](tree: T) -> T:
    """The tree with each `Batch` as plain `Data`, whose structure holds no tracers."""
    return jax.tree.map(
        lambda node: Data(*node) if isinstance(node, Batch) else node,
        tree,
        is_leaf=lambda node: isinstance(node, Batch),
    )


def derive_epoch_keys(seed: ArrayLike, salt: ArrayLike, epoch: ArrayLike) -> jax.Array:
    """An epoch's two keys: one that samples its rows, and one for its steps."""
    run_key = jax.random.wrap_key_data(jnp.stack([seed, salt]), impl="threefry2x32")
    return jax.random.split(jax.random.fold_in(run_key, epoch))


def get_arrays(data: Data) -> dict[str, Array]:
    """The arrays by name, such as "y" or "x['tokens']"."""
    inputs = jax.tree.leaves_with_path(data.x, is_leaf=is_input_leaf)
    arrays = {f"x{jax.tree_util.keystr(path)}": array for path, array in inputs}
    return arrays | {name: a for name in ("y", "weight") if (a := getattr(data, name)) is not None}


def map_arrays(function: Callable[[Any], Array], data: Data) -> Data:
    """Apply `function` to each array, or to the nested list that stands for one."""
    y, weight = (None if a is None else function(a) for a in (data.y, data.weight))
    return data._replace(x=map_inputs(function, data.x), y=y, weight=weight)


def count_rows(data: Data) -> int:
    return count_input_rows(data.x)


def slice_rows(data: Data, start: ArrayLike, row_count: int) -> Data:
    """`row_count` consecutive rows from index `start`, which may be traced."""
    return jax.tree.map(lambda array: jax.lax.dynamic_slice_in_dim(array, start, row_count), data)


def get_sample_weights(data: Data) -> jax.Array:
    """`data.weight`, or 1 for each row if that is None."""
    if data.weight is None:
        return jnp.ones(count_rows(data), get_compute_dtype(data))
    return data.weight


def align_weights(weight: jax.Array, values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The two with equal ranks. A row's weight applies to the mean of its tokens' `values`."""
    if weight.ndim < values.ndim:
        return weight, values.mean(axis=range(1, values.ndim))
    return weight, jnp.expand_dims(values, range(values.ndim, weight.ndim))


def get_compute_dtype(data: Data) -> np.dtype:
    """The widest floating-point dtype in `data.x`, or else JAX's default one."""
    dtypes = [x.dtype for x in jax.tree.leaves(data.x) if jnp.issubdtype(x.dtype, jnp.floating)]
    return jax.dtypes.canonicalize_dtype(max(dtypes, key=lambda d: d.itemsize, default=float))


def sum_over_blocks[T](function: Callable[[Data], T], data: Data, max_block_size: int) -> T:
    """Σ function(block), over blocks of up to `max_block_size` rows, to bound the peak memory.

    `function` must apply the sample weights.
    """
    row_count = count_rows(data)
    block_count = -(-row_count // max_block_size)
    if block_count == 1:
        return function(data)
    block_size, data = -(-row_count // block_count), jax.tree.map(jnp.asarray, Data(*data))

    def evaluate_block(index: jax.Array) -> T:
        # The last block overlaps the previous one to keep its size. The overlap gets weight 0.
        start = jnp.minimum(index * block_size, row_count - block_size)
        block = slice_rows(data, start, block_size)
        is_new = start + jnp.arange(block_size, dtype=start.dtype) >= index * block_size
        return function(block._replace(weight=jnp.where(is_new, get_sample_weights(block), 0)))

    def add_block(index: jax.Array, total: T) -> T:
        return jax.tree.map(jnp.add, total, evaluate_block(index))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(evaluate_block, 0))
    return jax.lax.fori_loop(0, block_count, add_block, zeros)
