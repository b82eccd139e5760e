"""Serialization of the settings as the fragment of the page's URL, the part after `#`."""

from typing import Any
from urllib.parse import parse_qsl, urlencode

import numpy as np

from jaxnn.play.session.menus import Menus
from jaxnn.play.session.settings import Settings, parse_setting


def format_fragment(settings: Settings) -> str:
    """Encode the settings that differ from their defaults as a query string."""
    values = settings._asdict() | {
        "added": ";".join(",".join(map(_format_coordinate, row)) for row in settings.added),
        "removed": ",".join(map(str, settings.removed)),
    }
    changed_values = {
        name: values[name]
        for name, default in Settings._field_defaults.items()
        if getattr(settings, name) != default
    }
    return urlencode(changed_values, safe=",;")


def parse_fragment(menus: Menus, fragment: str) -> tuple[Settings, list[str]]:
    """Return the settings in `fragment`, and an error message for each field that was ignored."""
    values: dict[str, Any] = {}
    errors = []
    fields = dict(parse_qsl(fragment))
    if (dataset := fields.get("dataset")) and dataset not in menus.datasets:
        fields |= {"added": "", "removed": ""}  # they refer to the rows of the missing dataset
    for name, text in fields.items():
        if not text:
            continue
        try:
            values[name] = _parse_field(menus, name, text)
        except ValueError as error:
            errors.append(str(error))
    return Settings(**values), errors


def _format_coordinate(value: float) -> str:
    """An integer label is written alike before and after it has been parsed as a float."""
    return repr(value).removesuffix(".0")


def _parse_field(menus: Menus, name: str, text: str) -> Any:
    if name in ("added", "removed"):
        return _parse_point_edits(name, text)
    return text if name == "file" else parse_setting(menus, name, text)


def _parse_point_edits(name: str, text: str) -> tuple[int, ...] | tuple[tuple[float, ...], ...]:
    try:
        if name == "removed":
            return tuple(map(int, text.split(",")))
        rows = np.asarray_chkfinite([row.split(",") for row in text.split(";")], float)
    except ValueError:
        raise ValueError(f"The {name} points are not rows of numbers.") from None
    return tuple(map(tuple, rows.tolist()))
