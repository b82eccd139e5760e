"""The arrays that programs close over, each held once however many programs read it."""

import hashlib
import threading
from collections.abc import Hashable, Sequence
from functools import cached_property
from weakref import WeakValueDictionary

import jax
import numpy as np

from jaxnn.compiler.prng_keys import unwrap_prng_key

SAMPLE_BYTES = 4096  # sampled from an array for its lookup key in the pool
COMPARED_BYTES = 2**20  # at a time, which bounds the temporary memory of a comparison
ALIGNMENT = 64  # at which XLA's CPU client reads a host buffer without copying it

type AnyArray = jax.Array | np.ndarray

_pool: WeakValueDictionary[Hashable, Constant] = WeakValueDictionary()


class Constant:
    """An immutable array, with its digest and its copy on each device."""

    def __init__(self, array: AnyArray) -> None:
        self.array = array
        self._on_device: dict[jax.Device, jax.Array] = {}
        self._lock = threading.Lock()

    @cached_property
    def digest(self) -> str:
        return compute_digest("", [self.array])

    def copy_to(self, device: jax.Device) -> jax.Array:
        with self._lock:
            if device not in self._on_device:
                self._on_device[device] = jax.device_put(self.array, device)
            return self._on_device[device]


def intern_constant(array: AnyArray) -> Constant:
    """The array's present value, shared with every live program that holds the same one.

    A NumPy array is copied, since its owner may change it, and since JAX overlooks such a change
    for as long as a converted copy from a trace is alive.
    """
    if isinstance(array, jax.Array):
        return _pool.setdefault(id(array), Constant(array))
    array = np.asarray(array)
    data = view_bytes(array)
    key = array.shape, array.dtype, data[:: 1 + 2 * (len(data) // SAMPLE_BYTES)].tobytes()
    constant = _pool.get(key)
    if constant is None or not _are_equal(view_bytes(constant.array), data):
        constant = _pool[key] = Constant(_copy_aligned(data).view(array.dtype).reshape(array.shape))
    return constant


def compute_digest(text: str, arrays: Sequence[AnyArray] = ()) -> str:
    """A hash of the text and the arrays' bytes, which is the same in every process."""
    hashed = hashlib.sha256(text.encode())
    for array in arrays:
        hashed.update(view_bytes(array).data)
    return hashed.hexdigest()[:32]


def view_bytes(array: AnyArray) -> np.ndarray:
    """The array's bytes in row-major order, without a copy if it is contiguous on the host."""
    return np.ascontiguousarray(unwrap_prng_key(array)).reshape(-1).view(np.uint8)


def _are_equal(a: np.ndarray, b: np.ndarray) -> bool:
    parts = (slice(start, start + COMPARED_BYTES) for start in range(0, len(a), COMPARED_BYTES))
    return all(np.array_equal(a[part], b[part]) for part in parts)


def _copy_aligned(data: np.ndarray) -> np.ndarray:
    buffer = np.empty(len(data) + ALIGNMENT, np.uint8)
    copy = buffer[-buffer.ctypes.data % ALIGNMENT :][: len(data)]
    copy[:] = data
    return copy
