"""Devices that chunks of an interrupted sweep do not occupy.

XLA cannot cancel a computation. A chunk that never ends holds one of its client's threads
indefinitely, and later computations on that client would wait behind it.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future

import jax

from jaxnn import compiler
from jaxnn.sweeps.program import Leaves

_abandoned_chunks: dict[Future[Leaves], object] = {}  # each unfinished chunk's XLA client
_spare_devices: list[jax.Device] = []


def mark_abandoned(futures: Iterable[Future[Leaves]], devices: Sequence[jax.Device]) -> None:
    """Record that these chunks occupy the client of `devices` until they finish."""
    for future in futures if devices else ():
        _abandoned_chunks[future] = devices[0].client
        future.add_done_callback(_abandoned_chunks.pop)


def get_free_devices() -> list[jax.Device]:
    """The devices to compute on. While those are occupied, the CPU devices of another client."""
    devices = compiler.get_local_devices()
    if not _is_occupied(devices):
        return devices
    is_replaceable = devices[0].platform == "cpu" and jax.sharding.get_abstract_mesh().empty
    if is_replaceable and (not _spare_devices or _is_occupied(_spare_devices)):
        _spare_devices[:] = compiler.create_cpu_devices()
    if not (is_replaceable and _spare_devices):
        raise RuntimeError(
            f"{len(_abandoned_chunks)} chunk(s) of an interrupted sweep are still running on "
            f"{devices}, and XLA cannot cancel them. Wait until they finish, or restart Python if "
            "that trial has an infinite loop."
        )
    return _spare_devices[: len(devices)]


def _is_occupied(devices: Sequence[jax.Device]) -> bool:
    return devices[0].client in list(_abandoned_chunks.values())
