"""`sweep(inputs=…)`: give each run its own slice of an earlier result."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from jaxnn.data.array_metadata import History, apply_mark, flatten_with_names, get_mark
from jaxnn.data.array_metadata.history import create_history
from jaxnn.io.pytrees import PyTree, unwrap_static_fields
from jaxnn.sweeps.grid import Columns, GridAxis, SeedSequence, get_grid_shape, take_seeds
from jaxnn.sweeps.matching import match_cells, match_seeds
lazy from jaxnn.sweeps.result import Result


@dataclass(frozen=True)
class InputType:
    """One leaf of an input, as a run receives it. `generator` is set for a PRNG key."""

    shape: tuple[int, ...]
    dtype: np.dtype
    mark: str
    generator: str | None

    def wrap_array(self, array: jax.Array) -> jax.Array:
        if self.generator:
            return jax.random.wrap_key_data(array, impl=self.generator)
        return apply_mark(array, self.mark)


class _MatchedResult(NamedTuple):
    """An earlier result, and where it holds the value for each run of this sweep.

    Attributes:
        leaves: views whose axes are the shared axes, the seed axis, and then all others.
        cell_indices: for each shared axis, the index on it, in the shape of this sweep's grid.
        seed_indices: for each seed of this sweep, the index on the seed axis.
    """

    leaves: list[np.ndarray]
    cell_indices: list[np.ndarray]
    seed_indices: np.ndarray


class Inputs:
    """The inputs of a sweep, matched to its cells and seeds.

    Attributes:
        results: the earlier results by name, without their own inputs, so that a long chain of
            sweeps does not stay in memory.
        types: for each name, a pytree of `InputType`.
    """

    def __init__(
        self,
        results: Mapping[str, Result],
        axes: Mapping[str, GridAxis],
        points: Columns,
        seeds: SeedSequence,
    ) -> None:
        self.results: dict[str, Result] = {}
        self.types: dict[str, PyTree] = {}
        self._grid_shape = get_grid_shape(axes, points)
        self._matches: list[_MatchedResult] = []
        for name, result in sorted(results.items()):  # the order in which JAX flattens `types`
            cells = match_cells(name, result, axes, points)
            seed_indices = match_seeds(name, result.seeds, take_seeds(seeds, slice(None)))
            leading_axes = *cells, len(result.grid) + bool(result.points)
            leaves = [
                np.moveaxis(np.asarray(leaf), leading_axes, range(len(leading_axes)))
                for leaf in jax.tree.leaves(result.array_values)
            ]
            cell_indices = [np.broadcast_to(index, self._grid_shape) for index in cells.values()]
            self._matches.append(_MatchedResult(leaves, cell_indices, seed_indices))
            shapes = [leaf.shape[len(leading_axes) :] for leaf in leaves]
            self.types[name] = _get_input_types(name, result, shapes)
            self.results[name] = replace(result, spec=result.spec.drop_inputs())

    def gather_leaves(self, cell_indices: np.ndarray, seed_indices: np.ndarray) -> list[np.ndarray]:
        """The leaves of all inputs for these runs, which are on their first axis."""
        leaves = []
        for match in self._matches:
            index = [indices.flat[cell_indices] for indices in match.cell_indices]
            leaves += [leaf[*index, match.seed_indices[seed_indices]] for leaf in match.leaves]
        types = jax.tree.leaves(self.types)
        return [leaf.astype(t.dtype, copy=False) for leaf, t in zip(leaves, types, strict=True)]


def check_inputs(inputs: object, setting_names: Container[str]) -> Mapping[str, Result]:
    """Validate the `inputs=` argument of `sweep`."""
    if inputs is None:
        return {}
    if not isinstance(inputs, Mapping):
        raise TypeError(
            'inputs must be a dict from names to results, such as {"checkpoint": result}; got a '
            f"{type(inputs).__name__}."
        )
    for name, result in inputs.items():
        if not isinstance(result, Result):
            raise TypeError(
                f"inputs[{name!r}] must be the Result of a sweep; got a {type(result).__name__}."
            )
        if name in setting_names:
            raise ValueError(
                f"The name {name!r} is both an input and a setting of grid or points. Rename one."
            )
        if result.spec.is_reduced:
            raise ValueError(
                f"inputs[{name!r}] was swept with reduce=, so it holds no value for any seed."
            )
    return inputs


def build_inputs(types: Mapping[str, PyTree], arrays: Sequence[jax.Array]) -> dict[str, PyTree]:
    """The keyword arguments for the trial, from one run's leaves."""
    leaf_types, treedef = jax.tree.flatten(types)
    return unwrap_static_fields(
        jax.tree.unflatten(treedef, map(InputType.wrap_array, leaf_types, arrays))
    )


def _get_input_types(name: str, result: Result, shapes: list[tuple[int, ...]]) -> PyTree:
    types = []
    for (path, leaf), shape in zip(
        flatten_with_names(result.array_values).items(), shapes, strict=True
    ):
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
        if dtype != leaf.dtype and dtype.kind in "iu" and (leaf.astype(dtype) != leaf).any():
            raise ValueError(
                f"Leaf {path} of inputs[{name!r}] does not fit in {dtype}. Enable x64."
            )
        if isinstance(leaf, History):  # its epochs would be part of the program's cache key
            leaf = create_history(leaf, None, leaf.epoch_axis, None)
        types.append(InputType(shape, dtype, get_mark(leaf), result.spec.key_generators.get(path)))
    return jax.tree.unflatten(jax.tree.structure(result.array_values), types)
