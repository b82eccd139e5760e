"""The hidden `.part` files of atomic writes: create them, and remove those of killed writers.

A writer holds a lock on its partial file, which the kernel releases when the process dies.
"""

import hashlib
import os
import re
import socket
import stat
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO

if sys.platform != "win32":
    import fcntl

MAX_IDLE_SECONDS = 24 * 3600  # after which a file is stale, if locks are unavailable
SCANNED_ENTRIES_PER_WRITE = 64  # the amortized cost of looking for stale files

# Some network file systems lock on one host only, so a file name identifies its host.
_HOST_ID = hashlib.sha256(os.fsencode(socket.gethostname())).hexdigest()[:8]
_PARTIAL_NAME = re.compile(r"\.[0-9a-f]{32}(?:\.(?P<host_id>[0-9a-f]{8}))?\.part")


def create_partial_file(directory: Path, mode: int) -> tuple[Path, IO[bytes]]:
    """A new file in `directory`, with permissions `mode`, which is locked until it is closed."""
    while True:
        path = directory / f".{uuid.uuid4().hex}.{_HOST_ID}.part"
        file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
        if sys.platform != "win32":
            with suppress(OSError):  # a file system without locks
                fcntl.flock(file, fcntl.LOCK_EX)
        if path.exists():
            return path, file
        file.close()  # another process removed it before it was locked


def remove_stale_partial_files(directory: str | os.PathLike[str]) -> int:
    """Remove the partial files in `directory` that have no live writer. Return its entry count.

    It never raises OSError: what cannot be listed or removed is left.
    """
    try:
        names = os.listdir(directory)
    except OSError:
        return 0
    for match in filter(None, map(_PARTIAL_NAME.fullmatch, names)):
        with suppress(OSError):
            _remove_if_stale(Path(directory, match[0]), match["host_id"] == _HOST_ID)
    return len(names)


def remove_stale_partial_files_if_due(directory: Path) -> None:
    """Call before each write. Scans on the first, then less often the larger `directory` is."""
    schedule = _get_scan_schedule(directory)
    schedule.remaining_writes -= 1
    if schedule.remaining_writes < 0:
        entry_count = remove_stale_partial_files(directory)
        schedule.remaining_writes = entry_count // SCANNED_ENTRIES_PER_WRITE


@dataclass
class _ScanSchedule:
    remaining_writes: int = 0


@lru_cache(maxsize=1024)
def _get_scan_schedule(directory: Path) -> _ScanSchedule:
    return _ScanSchedule()


def _remove_if_stale(path: Path, is_from_this_host: bool) -> None:
    status = path.lstat()
    if not stat.S_ISREG(status.st_mode):
        return
    # Until its first write, a partial file has the mtime of the file that it will replace.
    last_activity = status.st_mtime if status.st_size else max(status.st_mtime, status.st_ctime)
    is_idle = time.time() - last_activity > MAX_IDLE_SECONDS
    if sys.platform == "win32":
        if is_idle:
            path.unlink()
        return
    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        except OSError:  # a file system without locks
            is_from_this_host = False
        if is_from_this_host or is_idle:
            path.unlink()  # while locked, so that a writer that has yet to lock it notices
