"""Convert the content of an older file to the current format.

Migrations work on `Record`s under their stored names, so they depend on no class.
"""

import ast
from collections import OrderedDict
from dataclasses import replace

import jax
import numpy as np

from jaxnn.io.pytrees import PyTree
from jaxnn.io.records import PACKAGE, Record, map_records

FORMAT_1_PROGRESS_FIELDS = ["state", "status", "epoch", "seed", "best"]
SPREADSHEET_ERROR_LABELS = "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"


def migrate_content(version: int, kind: str, content: PyTree) -> PyTree:
    if version > 2:
        return content
    content = map_records(_restore_mapping, content)
    if version > 1:
        content = map_records(_name_backend, content)
        return _keep_table_parsing(content) if kind == "model" else content
    content = map_records(_migrate_progress, content)
    if kind == "sweep":
        return _migrate_sweep(**content)
    if kind == "model":
        return _keep_table_parsing(content | {"state": _migrate_estimator(**content["state"])})
    return content


def _restore_mapping(record: Record) -> PyTree:
    """In formats 1 and 2, a dict with NumPy or None keys may be a record of their `str()`."""
    if record.name not in ("dict", "defaultdict", "OrderedDict"):
        return record
    return OrderedDict((_parse_key(field), item) for field, item in record.fields.items())


def _name_backend(record: Record) -> Record:
    """Format 2 has the flag `tuned`, where format 3 names a backend."""
    if (record.package, record.name) != (PACKAGE, "Origin") or "tuned" not in record.fields:
        return record
    backend = "backend", "auto" if record.fields["tuned"] else "vmap"
    items = (backend if item[0] == "tuned" else item for item in record.fields.items())
    return replace(record, fields=dict(items))


def _keep_table_parsing(content: PyTree) -> PyTree:
    """Formats 1 and 2 read 45% as 0.45, labels to 15 digits, and spreadsheet errors as labels."""

    def migrate_record(record: Record) -> Record:
        added = {}
        if record.name == "Spelling":
            keep = *record.fields.get("keep", ()), *SPREADSHEET_ERROR_LABELS
            added = {"keep": keep, "percent": "fraction", "integer_digits": 15}
        if record.name == "Subjects":
            added = {"count": len(record.fields["hashes"])}
        return replace(record, fields=record.fields | added)

    state = map_records(migrate_record, content["state"])
    return content | {"state": state | {"remember_subjects": "new subjects" in state["cases_"]}}


def _parse_key(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return text


def _migrate_progress(record: Record) -> Record:
    """Format 1 has no salt and no initial parameters."""
    if record.name != "Progress" or list(record.fields) != FORMAT_1_PROGRESS_FIELDS:
        return record
    state, seed = record.fields["state"], record.fields["seed"]
    added = {"salt": np.zeros_like(seed), "start": state.fields["params"]}
    return replace(
        record, fields=record.fields | added | {"state": map_records(_add_iterate, state)}
    )


def _add_iterate(record: Record) -> Record:
    """Format 1 holds the training iterate of a schedule-free optimizer only as the parameters."""
    if record.name != "State" or not _has_schedule_free_state(record.fields["memory"]):
        return record
    memory = *record.fields["memory"], record.fields["params"]
    return replace(record, fields=record.fields | {"memory": memory})


def _has_schedule_free_state(optimizer_state: PyTree) -> bool:
    """Whether it holds a `ScheduleFreeState`, not counting the state of a wrapped rule."""
    records = [leaf for leaf in _find_leaves(optimizer_state) if isinstance(leaf, Record)]
    return any(
        record.name == "ScheduleFreeState" or _has_schedule_free_state(record.fields)
        for record in records
        if record.name != "State"
    )


def _find_leaves(tree: PyTree) -> list[PyTree]:
    """Unlike `jax.tree.leaves`, it takes dicts whose keys cannot be sorted."""
    if isinstance(tree, dict):
        return _find_leaves(list(tree.values()))
    is_sequence = isinstance(tree, tuple | list)
    return [leaf for item in tree for leaf in _find_leaves(item)] if is_sequence else [tree]


def _migrate_sweep(values: PyTree, grid: PyTree, seeds: PyTree, width: int) -> dict[str, PyTree]:
    """Format 1 has the labels of the settings but not their values, and no marks."""
    axes = {name: Record("Axis", {"values": axis, "labels": axis}) for name, axis in grid.items()}
    origin = Record("Origin", {"axes": axes, "points": {}, "runs": width, "exact": False})
    leaf_count = len(jax.tree.leaves(map_records(lambda record: [*record.fields.values()], values)))
    migrated = {"points": {}, "origin": origin, "marks": [""] * leaf_count}
    return {"values": values, "grid": grid, "seeds": seeds} | migrated


def _migrate_estimator(
    model_: Record, residuals_: PyTree = None, **state: PyTree
) -> dict[str, PyTree]:
    """Format 1 has one blend and one interval width, dates in UTC, and similar words merged."""
    stacks = [Record("Stack", part.fields) for part in model_.fields["parts"]]
    blend = Record("Blend", {"stacks": stacks, "constant": model_.fields["constant"]})
    case = {"novelty": Record("Novelty", {}), "blend": blend}
    if residuals_ is not None:
        fields = {"misses": residuals_ / state["scale_"], "knots": {}, "coefficients": np.zeros(1)}
        case["intervals"] = Record("Intervals", fields)
    spelling = Record("Spelling", {"latest_year": 2068, "similar": "merge"})

    def migrate_column(column: Record) -> Record:
        unit = "UTC" if column.fields["kind"] == "date" else ""
        return Record("Column", column.fields | {"spelling": spelling, "unit": unit})

    return state | {
        "columns_": list(map(migrate_column, state["columns_"])),
        "features_": model_.fields["features"],
        "cases_": {"held-out rows": Record("Case", case)},
        "scores_by_case_": {"held-out rows": state["scores_"]},
        "case_": "held-out rows",
        "notes_": [],
    }
