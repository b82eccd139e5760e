"""Summarize the result of a sweep as a table, in text or HTML."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

import jax
import numpy as np

from jaxnn import tables
from jaxnn.data.array_metadata import EnumArray, flatten_with_names
from jaxnn.data.arrays import format_array_type
from jaxnn.data.validation import INVALID_DATA_HINT
from jaxnn.io.pytrees import PyTree
from jaxnn.stats import Estimate
from jaxnn.stats.quantiles import compute_quantiles
from jaxnn.sweeps.labels import format_labels

MAX_ROWS = 60
MAX_ARRAY_LEAVES = 3  # the number of non-scalar leaves that get columns
MAX_LABEL_LENGTH = 40
MAX_LISTED_ELEMENTS = 12  # of a reduced array


class Summary(NamedTuple):
    """A table whose first row is its header, with a line above it and some below."""

    title: str
    rows: list[list[str]]
    notes: list[str]

    def format_text(self) -> str:
        return "\n".join([self.title, tables.aligned(self.rows), *self.notes])

    def format_html(self) -> str:
        def format_row(row: list[str], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in row)}</tr>"

        header, *body = self.rows
        # The classes keep Jupyter from typesetting a label that has dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(self.title)}</p>'
            f"<table><thead>{format_row(header, 'th')}</thead>"
            f"<tbody>{''.join(format_row(row, 'td') for row in body)}</tbody></table>"
            f"{''.join(f'<p>{escape(note)}</p>' for note in self.notes)}</div>"
        )


def summarize_result(
    grid: Mapping[str, Sequence[object]],
    points: Mapping[str, np.ndarray],
    seed_count: int,
    values: PyTree,
    is_reduced: bool,
) -> Summary:
    """A table with one row for each cell, which summarizes `values` over the seeds."""
    grid_shape = *map(len, grid.values()), *map(len, list(points.values())[:1])
    cells = [cell for cell, _ in zip(np.ndindex(grid_shape), range(MAX_ROWS), strict=False)]
    cell_count, axes = int(np.prod(grid_shape)), list(map(_format_axis, grid.values()))
    notes: list[str]
    if is_reduced:
        legend, columns, notes = "reduced over the seeds", _format_reduced_values(values, cells), []
    else:
        legend = "proportion, or median [min, max]"
        columns, notes = _format_runs(flatten_with_names(values), cells, len(grid_shape))
    rows = [[*grid, *points, *columns]]
    for row_index, cell in enumerate(cells):
        labels = [axis[index] for axis, index in zip(axes, cell, strict=False)]
        labels += [_abbreviate_label(column[cell[-1]].tolist()) for column in points.values()]
        rows.append([*labels, *(column[row_index] for column in columns.values())])
    if cell_count > MAX_ROWS:
        notes.insert(0, f"… and {cell_count - MAX_ROWS} more cells")
    return Summary(f"{cell_count} cell(s) × {seed_count} seed(s): {legend}", rows, notes)


def _format_runs(
    leaves: Mapping[str, np.ndarray], cells: list[tuple[int, ...]], seed_axis: int
) -> tuple[dict[str, list[str]], list[str]]:
    """The text of each column for `cells`, and the notes below the table."""
    run_shapes = {name: leaf.shape[seed_axis + 1 :] for name, leaf in leaves.items()}
    columns = {
        name: [_summarize_runs(column[cell].ravel()) for cell in cells]
        for name, column in _select_columns(leaves, run_shapes).items()
    }
    notes = []
    if arrays := [f"{name}{list(shape)}" for name, shape in run_shapes.items() if shape]:
        notes.append("Arrays: " + ", ".join(arrays))
    if any(
        isinstance(leaf, EnumArray) and "INVALID_DATA" in leaf.format_proportions()
        for leaf in leaves.values()
    ):
        notes.append(INVALID_DATA_HINT)
    return columns, notes


def _format_reduced_values(values: PyTree, cells: list[tuple[int, ...]]) -> dict[str, list[str]]:
    def format_cell(leaf: Estimate | np.ndarray, cell: tuple[int, ...]) -> str:
        if isinstance(leaf, Estimate) and not np.ndim(leaf.value[cell]):
            return str(leaf.at(*cell))
        array = np.asarray((leaf.value if isinstance(leaf, Estimate) else leaf)[cell])
        if array.ndim > 1 or array.size > MAX_LISTED_ELEMENTS:
            return format_array_type(array)
        return " ".join(map(_abbreviate_label, array.ravel().tolist()))

    leaves, treedef = jax.tree.flatten(values, is_leaf=lambda node: isinstance(node, Estimate))
    names = flatten_with_names(jax.tree.unflatten(treedef, range(len(leaves))))
    return {name: [format_cell(leaves[i], cell) for cell in cells] for name, i in names.items()}


def _select_columns(
    leaves: Mapping[str, np.ndarray], run_shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, np.ndarray]:
    """The scalars, and the first and last element of vectors. Without either, whole arrays."""
    columns = {name: leaf for name, leaf in leaves.items() if not run_shapes[name]}
    vector_names = [name for name, shape in run_shapes.items() if len(shape) == 1 and shape[0]]
    for name in vector_names[:MAX_ARRAY_LEAVES]:
        columns |= {f"{name}[{i}]": leaves[name][..., i] for i in (0, run_shapes[name][0] - 1)}
    return columns or {f"{name}[…]": leaves[name] for name in list(leaves)[:MAX_ARRAY_LEAVES]}


def _format_axis(labels: Sequence[object]) -> list[str]:
    """The labels of a grid axis, abbreviated only if that keeps them distinct."""
    full, abbreviated = format_labels(labels), list(map(_abbreviate_label, labels))
    return abbreviated if len(set(abbreviated)) == len(set(full)) else full


def _abbreviate_label(label: object) -> str:
    text = f"{label:.6g}" if isinstance(label, float) else str(label)
    return text if len(text) <= MAX_LABEL_LENGTH else text[: MAX_LABEL_LENGTH - 1] + "…"


def _summarize_runs(values: np.ndarray) -> str:
    if not len(values):
        return ""
    if isinstance(values, EnumArray):
        return values.format_proportions()
    if values.dtype == bool:
        return f"{values.mean():.1%}"
    # NaN sorts last, so a failed run counts as the largest.
    values = np.asarray(values, None if values.dtype.kind in "iuc" else float)
    minimum, median, maximum = compute_quantiles(values, [0, 0.5, 1])
    text = f"{median:.4g} [{minimum:.4g}, {maximum:.4g}]"
    nan_count = np.count_nonzero(np.isnan(values))
    return f"{text}, {nan_count} NaN" if nan_count else text
