"""Labels: the plain values that name a grid's settings in results, tables and files."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from math import isclose

import jax
import numpy as np

from jaxnn.compiler import is_prng_key

MAX_LISTED_ELEMENTS = 100  # a larger array is labelled by its dtype and shape
MAX_REPR_LENGTH = 200  # of an opaque object, beyond which its class name is the label
MAX_SHORT_REPR_LENGTH = 40  # of a record, beyond which its fields are described one by one
_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def make_labels(values: Iterable[object]) -> list[object]:
    """One label for each value of a grid axis. Only a repeated number keeps a repeated label."""
    labels = list(map(make_label, values))
    counts = Counter(map(repr, labels))  # by repr, since False == 0 == 0.0
    if len(counts) == len(labels):
        return labels
    all_strings = all(isinstance(label, str) for label in labels)
    return [
        f"{label} {index}"
        if all_strings or (counts[repr(label)] > 1 and isinstance(label, str | tuple))
        else label
        for index, label in enumerate(labels)
    ]


def make_label(value: object) -> object:
    """A scalar as itself, a list or tuple as a tuple of labels, and any other value as text."""
    value = unwrap_scalar(value)
    if value is None or isinstance(value, int | float | str):
        return value
    if type(value) is tuple or type(value) is list:
        return tuple(map(make_label, value))
    return _describe_value(value)


def format_labels(labels: Sequence[object]) -> list[str]:
    """Labels as text. Strings are quoted if that is needed to tell "1" from 1."""
    texts = list(map(str, labels))
    return texts if len(set(texts)) == len(set(map(repr, labels))) else list(map(repr, labels))


def is_same_setting(a: object, b: object, *, match_types: bool, tolerance: float = 0.0) -> bool:
    """Whether two scalars, or nested containers of them, are equal. A bool never equals a number.

    With `match_types`, an int does not equal a float either. `tolerance` is relative.
    """
    compare = partial(is_same_setting, match_types=match_types, tolerance=tolerance)
    a, b = unwrap_scalar(a), unwrap_scalar(b)
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(compare, a, b))
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(compare(a[key], b[key]) for key in a)
    if not (isinstance(a, int | float) and isinstance(b, int | float)):
        return a is b or (isinstance(a, str) and isinstance(b, str) and a == b)
    if isinstance(a, bool) != isinstance(b, bool):
        return False
    if match_types and isinstance(a, float) != isinstance(b, float):
        return False
    if a != a and b != b:  # NaN
        return True
    return isclose(a, b, rel_tol=tolerance) if isinstance(a, float) else a == b


def unwrap_scalar(value: object) -> object:
    """A NumPy or JAX scalar as a Python scalar. Any other value is returned unchanged."""
    if isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0:
        return value if is_prng_key(value) else value.item()
    return value


def _describe_value(value: object) -> str:
    """One line like `repr`, with functions by name, so that it is the same in every process."""
    value = unwrap_scalar(value)
    if isinstance(value, str):
        return repr(value)
    if isinstance(value, Mapping):
        items = (f"{_describe_value(k)}: {_describe_value(v)}" for k, v in value.items())
        return f"{{{', '.join(items)}}}"
    if type(value) is list:
        return f"[{', '.join(map(_describe_value, value))}]"
    if type(value) is tuple:
        return f"({', '.join(map(_describe_value, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, set | frozenset) and value:
        return f"{{{', '.join(sorted(map(_describe_value, value)))}}}"
    if isinstance(name := getattr(value, "__name__", None), str):
        return name
    if isinstance(value, np.ndarray | jax.Array):
        if value.size > MAX_LISTED_ELEMENTS:
            return f"{value.dtype}{list(value.shape)}"
    elif isinstance(value, partial):
        return _describe_call(_describe_value(value.func), value.args, value.keywords)
    elif fields := _get_fields(value):
        # A rule or an optimizer is a record of closures, whose names carry no information.
        is_opaque = callable(fields.get("init"))
        return (
            type(value).__name__ if is_opaque else _describe_call(type(value).__name__, (), fields)
        )
    text = " ".join(repr(value).split())
    is_usable = len(text) <= MAX_REPR_LENGTH or isinstance(value, np.ndarray | jax.Array)
    return text if is_usable and not _MEMORY_ADDRESS.search(text) else type(value).__name__


def _describe_call(name: str, args: Iterable[object], keywords: Mapping[str, object]) -> str:
    named = (f"{keyword}={_describe_value(value)}" for keyword, value in keywords.items())
    return f"{name}({', '.join([*map(_describe_value, args), *named])})"


def _get_fields(value: object) -> dict[str, object]:
    """The fields of a named tuple or a dataclass, unless it has a short repr of its own."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        names = list(value._fields)
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.repr]
    else:
        return {}
    text = repr(value)
    if len(text) <= MAX_SHORT_REPR_LENGTH and not _MEMORY_ADDRESS.search(text):
        return {}
    return {name: getattr(value, name) for name in names}
