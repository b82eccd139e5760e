"""Let Python exit while chunks are still running, as after Ctrl-C.

At exit, Python terminates a daemon thread when it next acquires the GIL. If the thread is inside
XLA, that aborts the process. So at exit, threads finish their current XLA call and start no other.
"""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager

SHUTDOWN_TIMEOUT_SECONDS = 60  # for a compilation to finish

_condition = threading.Condition()
_blocking_thread_ids: set[int] = set()
_exiting_thread_ids: list[int] = []  # the thread that runs the exit handlers, once exit has begun


@contextmanager
def block_shutdown() -> Iterator[None]:
    """Delay exit until the body ends. Once exit has begun, other threads block on entry."""
    thread_id = threading.get_ident()
    with _condition:
        _condition.wait_for(lambda: _exiting_thread_ids in ([], [thread_id]))
        _blocking_thread_ids.add(thread_id)
    try:
        yield
    finally:
        with _condition:
            _blocking_thread_ids.discard(thread_id)
            _condition.notify_all()


@atexit.register
def _wait_for_blocking_threads() -> None:
    with _condition:
        _exiting_thread_ids.append(threading.get_ident())
        _condition.wait_for(lambda: not _blocking_thread_ids, SHUTDOWN_TIMEOUT_SECONDS)
