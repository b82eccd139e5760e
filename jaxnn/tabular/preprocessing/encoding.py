"""Encode the values of columns as numeric inputs, in the data's original units."""

import numpy as np

from jaxnn.tabular.ingest.columns import Column, find_level_indices

type NamedInputs = list[tuple[str, np.ndarray]]  # a suffix for the column's name, and the values

_UNIT_SUFFIXES = {"number": "", "date": " (days)", "duration": " (seconds)"}


def encode_columns(columns: list[Column], column_values: list[np.ndarray]) -> np.ndarray:
    """The design matrix, of shape (rows, inputs)."""
    pairs = zip(columns, column_values, strict=True)
    inputs = (x for column, values in pairs for _, x in _encode_column(column, values))
    return np.column_stack([np.zeros((len(column_values[0]), 0)), *inputs])


def get_input_names(columns: list[Column]) -> list[str]:
    return [
        column.name + suffix
        for column in columns
        for suffix, _ in _encode_column(column, np.ones(0))
    ]


def _encode_column(column: Column, values: np.ndarray) -> NamedInputs:
    if not column.is_used:
        return []
    if column.kind == "category":
        indices = find_level_indices(column, values)
        return [(f"={level}", indices == index) for index, level in enumerate(column.levels)]
    missing = np.isnan(values)
    x = np.where(missing, column.fill, values)
    inputs = [(_UNIT_SUFFIXES[column.kind], x)]
    if column.kind == "date":
        inputs += [*_encode_phase("year", x / 365.2425), (" (weekday)", (x + 3) // 1 % 7)]
        if column.clock:
            inputs += _encode_phase("day", x % 1)
    if column.blanks > 0:
        inputs.append((" is blank", missing))
    return inputs


def _encode_phase(period: str, cycles: np.ndarray) -> NamedInputs:
    # Round, or standardization would amplify the rounding error between sin(0) and sin(π).
    sin, cos = np.round([np.sin(2 * np.pi * cycles), np.cos(2 * np.pi * cycles)], 12)
    return [(f" (sin {period})", sin), (f" (cos {period})", cos)]
