"""Look up a cell of a result by its settings, and run it again."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnn import compiler
from jaxnn.data.array_metadata import apply_mark
from jaxnn.io.pytrees import PyTree
from jaxnn.sweeps.executors import run_chunk
from jaxnn.sweeps.grid import (
    POINT_AXIS,
    Columns,
    GridAxis,
    Settings,
    Trial,
    parse_seeds,
    select_rows,
)
from jaxnn.sweeps.inputs import Inputs, check_inputs
from jaxnn.sweeps.labels import is_same_setting, make_label
from jaxnn.sweeps.program import Program, ProgramSpec, RunArguments, call_trial_eagerly

RELATIVE_TOLERANCE = 1e-6  # so that a float32 value matches the float64 that it was rounded from


class UnserializableValue(NamedTuple):
    """The placeholder for a setting that a file cannot store, such as a function."""


class SweepSpec(NamedTuple):
    """The arguments of a sweep that `select` and `replay` need, and what has been selected.

    Files store these fields by position: see `jaxnn.io.records`.

    Attributes:
        axes: all axes of the grid, including those that `select` has removed.
        points: all points, including those that `select` has removed.
        layout_run_count: the run count for which the compiler chose the layout.
        backend: the name of the compiler's backend, or "auto".
        selected_indices: the index on each grid axis that `select` has removed.
        selected_rows: the rows of `points` that remain: an array, one index, or None for all.
        has_values: False if the file stored only the labels, which may differ from the values.
        inputs: the earlier results that the trial read, or placeholders if they are not kept.
        key_generators: the generator of each output leaf that is a PRNG key, by leaf name.
        is_reduced: whether the values are a reducer's, and so have no seed axis.
    """

    axes: Mapping[str, GridAxis]
    points: Columns
    layout_run_count: int
    backend: str = "auto"
    selected_indices: Mapping[str, int] = {}
    selected_rows: np.ndarray | None = None
    has_values: bool = True
    inputs: Mapping[str, Any] = {}
    key_generators: Mapping[str, str] = {}
    is_reduced: bool = False

    def drop_inputs(self) -> SweepSpec:
        return self._replace(inputs=dict.fromkeys(self.inputs, UnserializableValue()))

    def make_serializable(self) -> SweepSpec:
        """A copy with `UnserializableValue` for each input, and each setting that is an object."""

        def replace_values(axis: GridAxis) -> GridAxis:
            values = [v if _is_serializable(v) else UnserializableValue() for v in axis.values]
            return axis._replace(values=values)

        axes = {name: replace_values(axis) for name, axis in self.axes.items()}
        return self.drop_inputs()._replace(axes=axes)

    def find_axis_index(self, name: str, value: object) -> int:
        """The index of `value`, which is a label or a value, on the grid axis `name`."""
        if name not in self.axes:
            raise KeyError(f"The grid has no setting {name!r}; expected one of {list(self.axes)}.")
        values, labels = self.axes[name]
        label, tolerance = repr(make_label(value)), RELATIVE_TOLERANCE
        # Distinct objects can share a label, so the label of `value` is compared last, and only
        # for a named object or where the stored value is missing.
        can_match_label = [
            hasattr(value, "__name__") or isinstance(v, UnserializableValue) for v in values
        ]
        criteria: list[Callable[[int], bool]] = [
            lambda i: is_same_setting(labels[i], value, match_types=True),
            lambda i: is_same_setting(labels[i], value, match_types=False),
            lambda i: values[i] is value,
            lambda i: is_same_setting(labels[i], value, match_types=False, tolerance=tolerance),
            lambda i: is_same_setting(values[i], value, match_types=True),
            lambda i: is_same_setting(values[i], value, match_types=False, tolerance=tolerance),
            lambda i: can_match_label[i] and repr(labels[i]) == label,
        ]
        for criterion in criteria:
            for index in filter(criterion, range(len(labels))):
                return index
        raise KeyError(f"{value!r} is not a value of grid[{name!r}]; expected one of {labels}.")

    @property
    def remaining_rows(self) -> np.ndarray:
        """The rows of `points` that the result contains."""
        if self.selected_rows is not None:
            return self.selected_rows
        return np.arange(len(next(iter(self.points.values()))))

    def find_point_indices(self, settings: Mapping[str, Any]) -> np.ndarray | np.integer:
        """The indices into `remaining_rows` of the points that match `settings`.

        The result is a scalar if `settings` has `point`, or all the settings of a point.
        """
        rows = np.atleast_1d(self.remaining_rows)
        is_equal, is_close = np.ones((2, len(rows)), bool)
        for name, value in settings.items():
            if name == POINT_AXIS and (isinstance(value, bool) or not isinstance(value, Integral)):
                raise TypeError(f"point must be an integer row index into points; got {value!r}.")
            column = rows if name == POINT_AXIS else self.points[name][rows]
            if (column.dtype == bool) != (np.asarray(value).dtype == bool):
                raise KeyError(
                    f"{value!r} is not a value of points[{name!r}], whose dtype is {column.dtype}."
                )
            tolerance = RELATIVE_TOLERANCE if column.dtype.kind == "f" else 0.0
            elements_close = np.isclose(column, value, rtol=tolerance, atol=0)
            is_equal &= (column == value).reshape(len(rows), -1).all(axis=1)
            is_close &= elements_close.reshape(len(rows), -1).all(axis=1)
        if not is_close.any():
            raise KeyError(f"No point matches {dict(settings)}. See this result's .points.")
        indices = np.flatnonzero(is_equal if is_equal.any() else is_close)
        is_one_point = POINT_AXIS in settings or len(settings) == len(self.points)
        return indices[0] if is_one_point else indices

    def filter_point_settings(self, settings: Settings) -> dict[str, object]:
        """The items of `settings` that refer to the point axis."""
        names = [POINT_AXIS, *self.points] if self.points else []
        return {name: value for name, value in settings.items() if name in names}

    def replay_run(self, trial: Trial, seed: int, settings: Settings) -> PyTree:
        """Compute one run of the cell that `settings` and earlier selections identify."""
        static, traced = self._resolve_cell(settings)
        seeds = parse_seeds([seed])
        inputs = self._resolve_inputs(settings, {name: traced[name] for name in self.points}, seeds)
        runs = RunArguments(seeds, traced, inputs.gather_leaves(*np.zeros((2, 1), int)))
        if compiler.is_debugging():
            return call_trial_eagerly(trial, static, inputs.types, runs)[0]
        layout, options = (self.layout_run_count, None, self.backend), compiler.get_thread_options()
        program = Program(ProgramSpec(trial, static, traced, inputs.types, *layout, options))
        leaves = run_chunk(program, runs)
        marks = program.executable.output_labels
        leaves = [apply_mark(leaf[0], mark) for leaf, mark in zip(leaves, marks, strict=True)]
        return jax.tree.unflatten(jax.tree.structure(program.output_types), leaves)

    def _resolve_inputs(self, settings: Settings, points: Columns, seeds: np.ndarray) -> Inputs:
        """The inputs for the one cell that `settings` and `points` identify."""
        passed: dict[str, Any] = {n: settings.get(n, result) for n, result in self.inputs.items()}
        for name, result in passed.items():
            if isinstance(result, UnserializableValue):
                raise TypeError(
                    f"A file does not store the input {name!r}. Pass that Result as {name}=."
                )
        results, axes = check_inputs(passed, ()), {}
        for name, (values, labels) in self.axes.items():
            if any(name in result.grid or name in result.points for result in results.values()):
                is_selected = name in self.selected_indices and (
                    name not in settings or UnserializableValue in map(type, values)
                )
                index = (
                    self.selected_indices[name]
                    if is_selected
                    else self.find_axis_index(name, settings[name])
                )
                axes[name] = GridAxis([values[index]], [labels[index]])
        return Inputs(results, axes, points, seeds)

    def _resolve_cell(self, settings: Settings) -> tuple[dict[str, object], Columns]:
        """The static settings of one cell, and its traced settings as columns of one row."""
        point_settings = self.filter_point_settings(settings)
        missing = [n for n in self.axes if n not in settings and n not in self.selected_indices]
        rows = np.zeros(1, int)
        if self.points:
            indices = self.find_point_indices(point_settings)
            rows = np.ravel(np.atleast_1d(self.remaining_rows)[indices])
        if len(rows) > 1:
            missing.append(POINT_AXIS)
        if missing:
            raise TypeError(f"replay needs a single cell: pass {', '.join(missing)}.")
        static = {n: v for n, v in settings.items() if n not in {*point_settings, *self.inputs}}
        traced = {}
        for name, axis in self.axes.items():
            static[name] = self._resolve_value(name, settings)
            if axis.is_traced:
                traced[name] = np.array([static.pop(name)], float)
        return static, traced | select_rows(self.points, rows)

    def _resolve_value(self, name: str, settings: Settings) -> object:
        """The value to pass to the trial for the grid axis `name`."""
        values, labels = self.axes[name]
        argument = settings.get(name)
        is_object = name in settings and not _is_serializable(argument)
        if is_object and not (self.has_values and UnserializableValue not in map(type, values)):
            return argument
        is_passed = name in settings
        index = self.find_axis_index(name, argument) if is_passed else self.selected_indices[name]
        if isinstance(values[index], UnserializableValue):
            raise TypeError(
                f"The file stores only the label {labels[index]!r} of this setting. Pass the "
                f"object itself as {name}=."
            )
        return values[index]


def _is_serializable(value: object) -> bool:
    """Whether `value` is unchanged by `save` and `load`."""
    if type(value) is tuple or type(value) is list:
        return all(map(_is_serializable, value))
    is_array = isinstance(value, np.ndarray | np.generic | jax.Array)
    return is_array or value is None or type(value) in (bool, int, float, str)
