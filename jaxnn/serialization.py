"""`save` and `load`: store parameters, fits and the results of sweeps."""

from functools import partial

import jax

from jaxnn.data.array_metadata import apply_mark, get_mark, mark_codes, mark_fit_history
from jaxnn.data.batch import Data
from jaxnn.io import npz_format
from jaxnn.io.atomic_write import PathLike
from jaxnn.io.pytrees import PyTree
from jaxnn.io.records import FormatError
from jaxnn.rules.base import State
from jaxnn.stats import Estimate
from jaxnn.sweeps.grid import GridAxis
from jaxnn.sweeps.replay import SweepSpec, UnserializableValue
from jaxnn.sweeps.result import Result
from jaxnn.training.result import STATUS_NAMES, Fit
from jaxnn.training.state import BestParams, Progress, StepCursor

# The class for each record name in a file. `jaxnn.io.records` pins those names and their fields.
RECORDS = {
    "Axis": GridAxis,
    "Best": BestParams,
    "Cursor": StepCursor,
    "Data": Data,
    "Estimate": Estimate,
    "Fit": Fit,
    "NotKept": UnserializableValue,
    "Origin": SweepSpec,
    "Progress": Progress,
    "State": State,
}


def save(path: PathLike, value: PyTree) -> None:
    """Write parameters, a `Fit` (a checkpoint) or a sweep's `Result` to a file, atomically.

    The file is an npz archive with a JSON header, and holds no pickle. An existing file keeps its
    permissions, and is unchanged if the write fails. Functions and static fields are not stored.

    Args:
        path: the file to write. No suffix is added.
        value: a `Result`, or any pytree of arrays, PRNG keys, numbers and strings, such as a `Fit`.
            A key of a mapping may be a string, a number, a boolean, `None` or a tuple of these.

    Raises:
        TypeError: if a leaf or a mapping's key has a type that cannot be stored.
        OSError: if the file cannot be written.

    Examples:
        >>> import numpy as np, pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     save(path := pathlib.Path(directory, "weights.npz"), {"w": np.ones(2)})
        ...     with np.load(path) as file:
        ...         sorted(file)
        ['header', 'params.w']
    """
    if isinstance(value, Result):
        npz_format.write_file(path, "sweep", _encode_result(value), RECORDS)
    else:
        npz_format.write_file(path, "fit" if isinstance(value, Fit) else "params", value, RECORDS)


def load(path: PathLike) -> PyTree:
    """Read a file that `save` wrote, in any format version so far. No code in the file is run.

    Args:
        path: the file to read.

    Returns:
        The parameters, `Fit` or `Result`, with NumPy arrays, so float64 is preserved even with x64
        disabled. A mapping is loaded as a dict, and a pytree node of a class that is not jaxnn's as
        a named tuple with the same fields. The leaves keep their order.

    Raises:
        ValueError: if the file is truncated, corrupt, not in jaxnn's format or from a newer jaxnn,
            or holds a tabular model, which `jaxnn.tabular.load` reads.

    Examples:
        >>> import numpy as np, pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     save(path := pathlib.Path(directory, "weights.npz"), {"w": np.ones(2)})
        ...     load(path)
        {'w': array([1., 1.])}
    """
    kind, content = npz_format.read_file(path, RECORDS)
    if kind == "model":
        raise FormatError(f"{path} holds a tabular model. Open it with jaxnn.tabular.load.")
    if kind == "sweep":
        return _decode_result(content)
    return _restore_fit_metadata(content)


def _encode_result(result: Result) -> dict[str, PyTree]:
    seeds = result.seeds
    return {
        "values": result.array_values,
        "grid": result.grid,
        "seeds": [seeds.start, seeds.stop, seeds.step] if isinstance(seeds, range) else seeds,
        "points": result.points,
        "origin": result.spec.make_serializable(),
        "provenance": result.provenance,
        "marks": list(map(get_mark, jax.tree.leaves(result.array_values))),
    }


def _decode_result(content: dict[str, PyTree]) -> Result:
    leaves, treedef = jax.tree.flatten(content["values"])
    values = jax.tree.unflatten(treedef, map(apply_mark, leaves, content["marks"]))
    values = _restore_fit_metadata(values)
    seeds = range(*content["seeds"]) if isinstance(content["seeds"], list) else content["seeds"]
    provenance = content.get("provenance", {})
    return Result(values, content["grid"], seeds, content["points"], content["origin"], provenance)


def _restore_fit_metadata(tree: PyTree) -> PyTree:
    """Attach epochs and status names to each `Fit`. Unlike `jax.tree.map`, keep dicts in order."""
    if isinstance(tree, dict):
        return type(tree)((key, _restore_fit_metadata(item)) for key, item in tree.items())
    if not isinstance(tree, Fit):
        rebuild = getattr(type(tree), "_make", type(tree))
        return rebuild(map(_restore_fit_metadata, tree)) if isinstance(tree, tuple | list) else tree
    fit = mark_fit_history(tree)
    return fit._replace(status=jax.tree.map(partial(mark_codes, names=STATUS_NAMES), fit.status))
