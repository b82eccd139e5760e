"""The base class of arrays with metadata."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np


class MetadataArray(np.ndarray):
    """An array with metadata. By default, arithmetic and NumPy functions return plain arrays."""

    def __array_wrap__(
        self, array: np.ndarray, context: object = None, return_scalar: bool = False
    ) -> Any:
        array = np.asarray(array)
        return array if array.ndim else array[()]

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Iterable[type],
        args: Iterable[object],
        kwargs: Mapping[str, object],
    ) -> object:
        args, kwargs = jax.tree.map(_strip_metadata, (args, kwargs))
        return function(*args, **kwargs)


def _strip_metadata(value: object) -> object:
    return np.asarray(value) if isinstance(value, MetadataArray) else value
