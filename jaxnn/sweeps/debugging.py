"""Sweeps under `jax.disable_jit`, `jax.debug_nans` and `jax.debug_infs`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxnn.data.array_metadata import apply_mark, get_mark, merge_marks
from jaxnn.io.pytrees import PyTree
from jaxnn.sweeps.arguments import SweepArguments
from jaxnn.sweeps.grid import group_cells
from jaxnn.sweeps.program import KeyGenerators, Leaves, call_trial_eagerly
from jaxnn.sweeps.scheduler import Runs, gather_arguments, get_run_arguments


def run_sweep_eagerly(arguments: SweepArguments) -> tuple[PyTree, KeyGenerators]:
    """Compute a sweep's values with Python calls in this thread, so that breakpoints work."""
    trial, seeds, grid_shape = arguments.trial, arguments.seeds, arguments.grid_shape
    outputs_by_cell: dict[int, list[PyTree]] = {}
    for group in group_cells(arguments.axes, arguments.points):
        for row, cell_index in enumerate(group.cell_indices):
            rows = np.full(len(seeds), row)
            runs = gather_arguments(arguments, group, np.arange(len(seeds)), rows)
            for index in range(len(seeds)):
                output, key_generators = call_trial_eagerly(
                    trial, group.static_settings, arguments.inputs.types, runs, index
                )
                outputs_by_cell.setdefault(cell_index, []).append(output)

    def stack_leaves(*leaves: ArrayLike) -> np.ndarray:
        stacked = np.stack([np.asarray(jnp.asarray(leaf)) for leaf in leaves])
        mark = merge_marks(list(map(get_mark, leaves)))
        return apply_mark(stacked.reshape(*grid_shape, len(seeds), *stacked.shape[1:]), mark)

    outputs = (output for cell in sorted(outputs_by_cell) for output in outputs_by_cell[cell])
    return jax.tree.map(stack_leaves, *outputs), key_generators


def check_finite(arguments: SweepArguments, chunk: Runs, leaves: Leaves) -> None:
    """Raise `FloatingPointError` for a NaN under `jax.debug_nans`, or an inf under `debug_infs`.

    The first such run is called again eagerly, so that JAX can name the operation.
    """
    checks: list[tuple[bool, np.ufunc]] = [
        (jax.debug_nans.value, np.isnan),
        (jax.debug_infs.value, np.isinf),
    ]
    predicates = [predicate for is_enabled, predicate in checks if is_enabled]
    for indices in (np.argwhere(test(leaf))[:, 0] for test in predicates for leaf in leaves):
        if len(indices):
            runs, index = get_run_arguments(arguments, chunk), int(indices[0])
            static = chunk.job.group.static_settings
            traced = {name: column[index].tolist() for name, column in runs.traced_settings.items()}
            location = f"seed {runs.seeds[index]} at {static | traced}"
            try:
                call_trial_eagerly(arguments.trial, static, arguments.inputs.types, runs, index)
            except FloatingPointError as error:
                error.add_note(f"Raised by the run for {location}.")
                raise
            raise FloatingPointError(f"The result of {location} contains NaN or infinity.")
