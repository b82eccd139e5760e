"""NumPy arrays with metadata: the names of integer codes, and the axes of a training history."""

from jaxnn.data.array_metadata.enum_array import EnumArray
from jaxnn.data.array_metadata.history import (
    History,
    get_epoch_coordinates,
    get_time_unit,
    mark_fit_history,
    mark_seed_axis,
)
from jaxnn.data.array_metadata.leaf_names import flatten_with_names
from jaxnn.data.array_metadata.marks import (
    apply_mark,
    get_mark,
    mark_codes,
    mark_history,
    merge_marks,
)

__all__ = [
    "EnumArray",
    "History",
    "apply_mark",
    "flatten_with_names",
    "get_epoch_coordinates",
    "get_mark",
    "get_time_unit",
    "mark_codes",
    "mark_fit_history",
    "mark_history",
    "mark_seed_axis",
    "merge_marks",
]
