import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from jaxnn.io import partial_files
from jaxnn.io.atomic_write import open_atomically

fcntl = pytest.importorskip("fcntl")

WRITER = """
import sys
from jaxnn.io.atomic_write import open_atomically
with open_atomically(sys.argv[1]) as file:
    file.write(b"child")
    print("writing", flush=True)
    sys.stdin.read()
"""


@contextmanager
def start_writer(path):
    """A process that is writing to `path`, and finishes when its stdin closes."""
    command, root = [sys.executable, "-c", WRITER, path], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdin=-1, stdout=-1) as writer:
        assert writer.stdout.readline() == b"writing\n"
        yield writer


def write_file(path):
    with open_atomically(path) as file:
        file.write(b"parent")


def create_file(path, age_seconds, content=b"x"):
    path.write_bytes(content)
    os.utime(path, (time.time() - age_seconds,) * 2)


@pytest.mark.parametrize("name", ["weights", "other"])
def test_the_next_write_removes_the_partial_file_of_a_killed_writer(tmp_path, name):
    write_file(tmp_path / name)
    with start_writer(tmp_path / "weights") as writer:
        writer.kill()
    assert len(list(tmp_path.glob(".*.part"))) == 1
    write_file(tmp_path / name)
    assert os.listdir(tmp_path) == [name]


def test_a_live_writer_keeps_its_partial_file_at_any_age(tmp_path):
    with start_writer(tmp_path / "weights") as writer:
        (partial_path,) = tmp_path.iterdir()
        os.utime(partial_path, (0, 0))
        write_file(tmp_path / "weights")
        partial_files.remove_stale_partial_files(tmp_path)
    assert writer.returncode == 0
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"child"]


def test_concurrent_writers_all_succeed(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_file, [tmp_path / "weights"] * 200))
    assert os.listdir(tmp_path) == ["weights"]


def test_a_writer_retries_if_its_file_is_removed_before_it_is_locked(tmp_path, monkeypatch):
    lock_file = fcntl.flock

    def remove_stale_files_then_lock(file, operation):
        monkeypatch.undo()
        partial_files.remove_stale_partial_files(tmp_path)
        assert os.listdir(tmp_path) == []
        lock_file(file, operation)

    monkeypatch.setattr(fcntl, "flock", remove_stale_files_then_lock)
    write_file(tmp_path / "weights")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"parent"]


@pytest.mark.parametrize("host_suffix", ["", ".01234567"])
def test_a_file_from_an_unknown_host_is_removed_only_after_a_day(tmp_path, host_suffix):
    idle, recent, empty = (tmp_path / f".{digit * 32}{host_suffix}.part" for digit in "abc")
    create_file(idle, 25 * 3600)
    create_file(recent, 23 * 3600)
    create_file(empty, 25 * 3600, b"")  # just created, with the mtime of the file it replaces
    create_file(unrelated := tmp_path / ".download.part", 25 * 3600)
    partial_files.remove_stale_partial_files(tmp_path)
    assert set(tmp_path.iterdir()) == {recent, empty, unrelated}


def test_a_file_system_without_locks_keeps_a_live_partial_file(tmp_path, monkeypatch):
    def raise_no_locks(file, operation):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", raise_no_locks)
    with open_atomically(tmp_path / "outer"):
        write_file(tmp_path / "inner")
    assert sorted(os.listdir(tmp_path)) == ["inner", "outer"]


def test_a_large_directory_is_not_scanned_for_each_write(tmp_path, monkeypatch):
    for index in range(20 * partial_files.SCANNED_ENTRIES_PER_WRITE):
        (tmp_path / str(index)).touch()
    scans, list_directory = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: scans.append(path) or list_directory(path))
    for index in range(30):
        write_file(tmp_path / f"new-{index}")
    assert len(scans) == 2
