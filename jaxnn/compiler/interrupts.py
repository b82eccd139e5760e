"""Ctrl-C that Python would discard.

A `KeyboardInterrupt` raised inside a garbage-collector callback or a finalizer is only printed.
JAX registers such a callback, and tracing triggers it often.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def track_interrupts() -> Iterator[Callable[[], None]]:
    """Raise a discarded `KeyboardInterrupt` again: on exit, or from the function that is given."""
    previous = signal.getsignal(signal.SIGINT)
    interrupts: list[KeyboardInterrupt] = []

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        try:
            previous(signal_number, frame)  # type: ignore[operator, misc]
        except KeyboardInterrupt as interrupt:
            interrupts.append(interrupt)
            raise

    def raise_if_interrupted() -> None:
        if interrupts:
            raise KeyboardInterrupt

    is_tracked = callable(previous) and threading.current_thread() is threading.main_thread()
    if is_tracked:
        signal.signal(signal.SIGINT, handle_signal)
    try:
        yield raise_if_interrupted
    finally:
        if is_tracked and signal.getsignal(signal.SIGINT) is handle_signal:
            signal.signal(signal.SIGINT, previous)
    raise_if_interrupted()
