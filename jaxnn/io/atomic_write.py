"""Write a file as `open(path, "wb")` would, but atomically: no reader sees partial content."""

import io
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from jaxnn.io.partial_files import create_partial_file, remove_stale_partial_files_if_due

PathLike = str | os.PathLike[str]


@contextmanager
def open_atomically(path: PathLike) -> Iterator[IO[bytes]]:
    """Open a binary file whose content reaches `path` only if the block ends without an error.

    A symbolic link is followed, and an existing file keeps its owner and permissions. A device or a
    pipe is written to, not replaced.
    """
    target, hint = Path(os.path.realpath(path)), ""
    try:
        if os.path.exists(path) and (not target.is_file() or _find_standard_descriptor(path)):
            writer = _write_to_stream(path)
        else:
            writer, hint = _write_and_rename(target), " Any previous content is unchanged."
        with writer as file:
            yield file
    except OSError as error:
        raise OSError(error.errno, f"Could not write {path}: {error.strerror}.{hint}") from error


@contextmanager
def _write_and_rename(target: Path) -> Iterator[IO[bytes]]:
    try:
        os.close(os.open(target, os.O_WRONLY))  # a rename alone would replace a read-only file
        target_stat = target.stat()
    except FileNotFoundError:
        target_stat = None
    mode = 0o666 if target_stat is None else target_stat.st_mode & 0o600
    remove_stale_partial_files_if_due(target.parent)
    partial_path, file = create_partial_file(target.parent, mode)
    try:
        with file:
            if target_stat is not None:
                _copy_permissions(target, target_stat, partial_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                file.close()  # Windows cannot rename an open file
            partial_path.replace(target)  # while locked, so that no process removes it as stale
    finally:
        with suppress(OSError):
            partial_path.unlink()


def _copy_permissions(source: Path, source_stat: os.stat_result, destination: Path) -> None:
    """Copy the group, mode and owner. If the group cannot be set, `destination` stays private."""
    with suppress(OSError):
        if sys.platform == "linux":
            with suppress(OSError):  # the directory's default ACL may grant more than `source` does
                os.removexattr(destination, "system.posix_acl_access")
        if sys.platform != "win32" and destination.stat().st_gid != source_stat.st_gid:
            os.chown(destination, -1, source_stat.st_gid)
        shutil.copystat(source, destination)
        if sys.platform != "win32":
            os.chown(destination, source_stat.st_uid, -1)  # last, since it needs root


@contextmanager
def _write_to_stream(path: PathLike) -> Iterator[IO[bytes]]:
    yield (buffer := io.BytesIO())  # `zipfile` seeks, which a stream does not support
    if descriptor := _find_standard_descriptor(path):
        (sys.stdout if descriptor == 1 else sys.stderr).flush()
    with open(descriptor or path, "wb", closefd=not descriptor) as stream:
        stream.write(buffer.getbuffer())


def _find_standard_descriptor(path: PathLike) -> int | None:
    """1 or 2 if `path` is stdout or stderr. Reopening it would truncate the earlier output."""
    for descriptor in 1, 2:
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
    return None
