"""The result of a sweep: select cells, replay runs, and convert it to tables."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import numpy as np
lazy import xarray

from jaxnn import tables
from jaxnn.data.array_metadata import (
    EnumArray,
    flatten_with_names,
    get_epoch_coordinates,
    get_time_unit,
    mark_seed_axis,
)
from jaxnn.io.atomic_write import PathLike, open_atomically
from jaxnn.io.naming import make_unique_name
from jaxnn.io.pytrees import PyTree, unwrap_static_fields, wrap_static_fields
from jaxnn.sweeps.grid import POINT_AXIS, Columns, Settings, Trial
from jaxnn.sweeps.labels import format_labels
from jaxnn.sweeps.replay import SweepSpec
from jaxnn.sweeps.selection import select_result
from jaxnn.sweeps.summary import Summary, summarize_result

MAX_FIXED_WIDTH_BYTES = 200


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The outputs of a trial for every grid cell and seed, as `sweep` returns them.

    `print(result)` shows a row for each cell: the proportion of each flag and status, and the
    median and range of each number over the seeds. A notebook displays it as a table. `save` and
    `load` store a result.

    Attributes:
        values: the trial's pytree, of NumPy arrays with leading axes `(*grid, points, seeds)`.
            With `reduce`, the reducer's values, with leading axes `(*grid, points)`.
        grid: the labels of each setting (hyperparameter). A number or a string is its own label,
            a function is labelled by its name, and a dict, dataclass or named tuple by its
            contents.
        seeds: the seeds, in order: an array, or with `reduce` a `range` if they were a count or a
            range.
        points: the settings along the point axis. It is empty if there is no such axis.
        spec: internal: the arguments of the sweep that `select` and `replay` need.
        provenance: a plain dict of the versions, the Git commit, the date, the hardware, the
            backend, the layout, the precision and the program's hash. It is empty for a file of
            format 1 or 2.

    Examples:
        >>> import jaxnn
        >>> result = jaxnn.sweep(lambda key, rate: 2 * rate, 3, {"rate": [0.5, 2.0]})
        >>> result.values.shape, result.grid, result.seeds.tolist()
        ((2, 3), {'rate': [0.5, 2.0]}, [0, 1, 2])
    """

    values: PyTree
    grid: dict[str, list[Any]]
    seeds: Any
    points: Columns
    spec: SweepSpec
    provenance: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        seed_axis = len(self.grid) + (1 if self.points else 0)
        values = self.values if self.spec.is_reduced else mark_seed_axis(self.values, seed_axis)
        object.__setattr__(self, "values", unwrap_static_fields(values))

    @property
    def array_values(self) -> PyTree:
        """`values` with the static fields of its modules wrapped, so that each leaf is an array."""
        return wrap_static_fields(self.values)

    def select(self, **settings: object) -> Result:
        """Index the result by the values of some settings, or by seed.

        Args:
            **settings: a value or a label drops a grid axis, and a list of them keeps the axis with
                those values, in that order. A float matches within a relative tolerance of 1e-6,
                and a boolean never matches a number. `point=` a row index, or all the settings of
                a point, selects one point. A list, or a subset of those settings, keeps the point
                axis, with the points that match. `seed=` takes a seed or a list of seeds, and
                always keeps the seed axis.

        Returns:
            A `Result` for those runs. Its `replay` remembers the selection.

        Raises:
            KeyError: if a name is not a setting, or a value is not on its axis.

        Examples:
            >>> import jaxnn
            >>> result = jaxnn.sweep(lambda key, rate: 2 * rate, 3, {"rate": [0.5, 2.0]})
            >>> result.select(rate=2.0).values.tolist()
            [4.0, 4.0, 4.0]
            >>> result.select(rate=[2.0, 0.5], seed=[0, 2]).values.tolist()
            [[4.0, 4.0], [1.0, 1.0]]
        """
        return select_result(self, settings)

    def replay(self, trial: Trial, seed: int, **settings: object) -> PyTree:
        """Run one seed of one cell again, with the layout that the sweep used.

        Without extra settings the output equals the stored run bit for bit. With them it is
        another program, and equal only up to rounding.

        Args:
            trial: the function that was swept.
            seed: the seed to run.
            **settings: a value or a label for each axis that `select` has not dropped. A file
                stores only the label of a setting such as a function or a rule, so for a loaded
                result pass the object, and also the `Result` for each of its `inputs`. Settings
                that are not in the grid go to the trial too, such as a `record` for `fit`.

        Returns:
            The trial's output for that run.

        Raises:
            TypeError: if `settings` does not identify a single cell.
            ValueError: if the result is from a file of format 1, which stores only labels, and
                the output differs from the stored run.

        Examples:
            >>> import jaxnn
            >>> def trial(key, rate):
            ...     return 2 * rate
            >>> result = jaxnn.sweep(trial, 3, {"rate": [0.5, 2.0]})
            >>> float(result.replay(trial, 1, rate=2.0))
            4.0
        """
        output = self.spec.replay_run(trial, seed, settings)
        if not self.spec.has_values:
            self._verify_replay(output, seed, settings)
        return unwrap_static_fields(output)

    def columns(self) -> dict[str, np.ndarray]:
        """Flatten the result to a table with one row for each run, or with `reduce` for each cell.

        Returns:
            A dict of columns, as `pandas.DataFrame` takes it: the settings, `seed`, and the leaves
            of `values`. An array leaf `w` gives a column for each element: `w[0]`, `w[1]`, ….
            A name that is already in use gets a trailing underscore.

        Examples:
            >>> import jaxnn
            >>> result = jaxnn.sweep(lambda key, rate: 2 * rate, 2, {"rate": [0.5, 2.0]})
            >>> {name: column.tolist() for name, column in result.columns().items()}
            {'rate': [0.5, 0.5, 2.0, 2.0], 'seed': [0, 1, 0, 1], 'value': [1.0, 1.0, 4.0, 4.0]}
        """
        columns: dict[str, np.ndarray] = {}
        axes = self._get_axis_labels()
        shape = tuple(map(len, axes.values()))

        def add_columns(name: str, array: np.ndarray) -> None:
            for element in np.ndindex(array.shape[len(shape) :]):
                column_name = name + str(list(element) or "").replace(" ", "")
                column = np.broadcast_to(array[(..., *element)], shape).flatten()
                columns[make_unique_name(column_name, columns)] = column

        for (name, labels), index in zip(axes.items(), np.indices(shape, sparse=True), strict=True):
            add_columns(name, labels[index])
            if name == POINT_AXIS:
                for setting, column in self.points.items():
                    add_columns(setting, column[index])
        for name, array in flatten_with_names(self.array_values).items():
            add_columns(name, array)
        return columns

    def to_csv(self, path: PathLike) -> None:
        """Write `columns()` to a CSV file, atomically.

        Args:
            path: the file to write. No suffix is added.

        Examples:
            >>> import jaxnn, pathlib, tempfile
            >>> result = jaxnn.sweep(lambda key, rate: 2 * rate, 1, {"rate": [0.5, 2.0]})
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     result.to_csv(path := pathlib.Path(directory, "runs.csv"))
            ...     path.read_text().split()
            ['rate,seed,value', '0.5,0,1.0', '2.0,0,4.0']
        """
        with open_atomically(path) as file:
            text_file = io.TextIOWrapper(file, "utf-8", newline="")
            tables.write_csv(text_file, self.columns())
            text_file.detach()

    def to_xarray(self) -> xarray.Dataset:
        """Convert the result to an xarray `Dataset`, with a variable for each leaf of `values`.

        Returns:
            A `Dataset` with a dimension for each grid axis, `point` and `seed`. A history also has
            `epoch`, or `step`, if those are known and all runs share them. The other axes of a leaf
            `name` are `name_0`, `name_1`, ….

        Raises:
            ImportError: if xarray is not installed. It is in jaxnn's extra `xarray`.

        Examples:
            >>> import jaxnn
            >>> result = jaxnn.sweep(lambda key, rate: 2 * rate, 3, {"rate": [0.5, 2.0]})
            >>> dict(result.to_xarray().sizes)
            {'rate': 2, 'seed': 3}
        """
        if not find_spec("xarray"):
            raise ImportError("to_xarray needs xarray. Install jaxnn's extra `xarray`.")
        coordinates: dict[str, np.ndarray | tuple] = {**self._get_axis_labels()}
        variables: dict[str, np.ndarray | tuple] = {}
        leading_dims = list(coordinates)

        def get_or_create_epoch_dim(epochs: np.ndarray, unit: str) -> str:
            unavailable = {*variables, *leading_dims, *self.points}
            while True:  # histories with equal epochs share a dimension
                name = make_unique_name(unit, unavailable)
                if np.array_equal(coordinates.setdefault(name, epochs), epochs):
                    return name
                unavailable.add(name)

        def add_variable(
            target: dict[str, np.ndarray | tuple], name: str, dims: list[str], array: np.ndarray
        ) -> None:
            name = make_unique_name(name, coordinates | variables)
            dims = dims + [f"{name}_{i}" for i in range(array.ndim - len(dims))]
            if epoch_coordinates := get_epoch_coordinates(array):
                epoch_axis, epochs = epoch_coordinates
                dims[epoch_axis] = get_or_create_epoch_dim(np.asarray(epochs), get_time_unit(array))
            names = array.names if isinstance(array, EnumArray) else ()
            flags = {"flag_values": np.arange(len(names)), "flag_meanings": " ".join(names)}
            target[name] = dims, np.asarray(array), flags if names else {}

        for name, column in self.points.items():
            add_variable(coordinates, name, [POINT_AXIS], column)
        for name, array in flatten_with_names(self.array_values).items():
            add_variable(variables, name, leading_dims, array)
        return xarray.Dataset(variables, coordinates)

    def __repr__(self) -> str:
        return self._summarize().format_text()

    def _repr_html_(self) -> str:
        return self._summarize().format_html()

    def _summarize(self) -> Summary:
        seed_count, is_reduced = len(self.seeds), self.spec.is_reduced
        return summarize_result(self.grid, self.points, seed_count, self.array_values, is_reduced)

    def _get_axis_labels(self) -> dict[str, np.ndarray]:
        """The labels along each leading axis of `values`."""
        axes = {name: _convert_labels_to_array(labels) for name, labels in self.grid.items()}
        if self.points:
            axes[POINT_AXIS] = self.spec.remaining_rows
        if self.spec.is_reduced:
            return axes
        return axes | {make_unique_name("seed", axes): self.seeds.astype(np.int64)}

    def _verify_replay(self, output: PyTree, seed: int, settings: Settings) -> None:
        """Raise unless `output`, computed with labels as the values, matches the stored run."""
        labels = {name: value for name, value in settings.items() if name in self.grid}
        try:
            cell, seed_index = self.select(**labels), self.seeds.tolist().index(seed)
        except KeyError, ValueError:  # the caller passed the objects themselves, or a new seed
            return
        replayed = flatten_with_names(output)
        for name, stored in flatten_with_names(cell.array_values).items():
            if name not in replayed or np.shape(replayed[name]) != stored.shape[1:]:
                continue
            actual, expected = replayed[name], stored[seed_index]
            if not np.allclose(actual, expected, rtol=0.05, atol=1e-6, equal_nan=True):
                raise ValueError(
                    f"replay computed {name} = {actual}, but the stored value is {expected}. A "
                    "file of format 1 stores neither the values for a dict's labels nor the "
                    "arguments of select. Call the trial directly, with jax.random.key(seed) and "
                    "every setting."
                )


def _convert_labels_to_array(labels: Sequence[object]) -> np.ndarray:
    """An array of numbers, of booleans, or else of strings: mixing would turn False into 0."""
    are_numbers = all(isinstance(label, int | float) for label in labels)
    if are_numbers and len({isinstance(label, bool) for label in labels}) == 1:
        return np.array(labels)
    column = np.array(format_labels(labels))
    # A fixed-width string would be copied into every row.
    return column.astype(object) if column.itemsize > MAX_FIXED_WIDTH_BYTES else column
