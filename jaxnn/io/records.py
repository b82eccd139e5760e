"""The names under which files store jaxnn's named tuples.

These names are part of the file format. A class or field may be renamed in the code, but not here.
A class keeps the order of its fields, and a new field goes last, with a default.
"""

from collections import namedtuple
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from keyword import iskeyword
from typing import Any

from jaxnn.io.pytrees import PyTree

PACKAGE = "jaxnn"
_FIELD_NAMES = {
    "Axis": "values labels",
    "Best": "params loss epoch",
    "Cursor": "steps batch updates",
    "Data": "x y weight",
    "Estimate": "value low high",
    "Fit": "params status epochs updates loss history progress at",
    "NotKept": "",
    "Origin": "axes points runs backend chosen rows exact inputs key_generators is_reduced",
    "Progress": "state status epoch seed best salt start cursor result",
    "State": "params updates memory",
    # The state of a tabular estimator:
    "Blend": "stacks constant least borrowed",
    "Case": "novelty blend intervals",
    "Column": "name kind fill blanks levels low high spelling unit clock",
    "Features": "mean scale source low high centre",
    "Intervals": "misses knots coefficients logarithm floor",
    "Logarithm": "origin least centre scale most",
    "Novelty": "subjects date",
    "Spelling": "decimal dates latest_year blank keep similar separator shown percent "
    "integer_digits",
    "Stack": "params shares rich logarithm dtype",
    "Subjects": "places hashes count",
}
STORED_FIELDS = {name: tuple(fields.split()) for name, fields in _FIELD_NAMES.items()}

type RecordClasses = Mapping[str, type[Any]]  # from a stored name to its named tuple class


class FormatError(ValueError):
    """A file is corrupt, not in jaxnn's format, or from a newer version of jaxnn."""


@dataclass(frozen=True)
class Record:
    """A record as stored, before it is given a class. Format 1 does not store the package."""

    name: str
    fields: dict[str, PyTree]
    package: str | None = PACKAGE


def map_records(function: Callable[[Record], object], tree: PyTree) -> PyTree:
    """Apply `function` to each record in a file's content, innermost first."""
    if isinstance(tree, Record):
        return function(replace(tree, fields=map_records(function, tree.fields)))
    if isinstance(tree, dict):
        return type(tree)((key, map_records(function, item)) for key, item in tree.items())
    if type(tree) in (tuple, list):
        return type(tree)(map_records(function, item) for item in tree)
    return tree


def create_record(instance: PyTree, classes: RecordClasses) -> Record | None:
    """The instance under its stored names, or None if its class is not among `classes`."""
    name = next((name for name, cls in classes.items() if type(instance) is cls), None)
    if name is None:
        return None
    return Record(name, dict(zip(STORED_FIELDS[name], instance, strict=True)))


def create_instance(record: Record, classes: RecordClasses) -> tuple[object, ...]:
    """An instance of the record's class, or of a placeholder class if it is not among `classes`."""
    if record.name in classes and record.package in (PACKAGE, None):
        cls = classes[record.name]
        attributes = dict(zip(STORED_FIELDS[record.name], cls._fields, strict=True))
        required = {name for name in attributes if attributes[name] not in cls._field_defaults}
        if required <= set(record.fields) <= set(attributes):
            return cls(**{attributes[name]: value for name, value in record.fields.items()})
        if record.package == PACKAGE:  # in format 1 it may be a user's class of the same name
            raise FormatError(
                f"The record {record.name} has the fields {list(record.fields)}; expected "
                f"{list(attributes)}."
            )
    return _get_placeholder_class(record.name, tuple(record.fields))(*record.fields.values())


def is_placeholder_class(cls: type) -> bool:
    return cls.__module__ == __name__


@cache
def _get_placeholder_class(name: str, fields: tuple[str, ...]) -> type:
    """One class for each name and field list, so that two loaded trees have the same structure."""
    name = name if name.isidentifier() and not iskeyword(name) else "Record"
    return namedtuple(name, fields, rename=True)
