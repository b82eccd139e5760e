import os
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from jaxnn.io.atomic_write import open_atomically

pytestmark = pytest.mark.skipif(os.name != "posix", reason="modes, owners and pipes of POSIX")
needs_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="sets owners")
NOBODY = 65534


def write_file(path, content=b"new"):
    with open_atomically(path) as file:
        file.write(content)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@contextmanager
def drop_root_privileges():
    """Root bypasses permission checks, so it would get no PermissionError."""
    original_uid = os.geteuid()
    os.seteuid(original_uid or NOBODY)
    try:
        yield
    finally:
        os.seteuid(original_uid)


@pytest.fixture
def existing_path():
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o777)
        (path := Path(directory, "old")).write_bytes(b"old")
        yield path


@pytest.mark.parametrize("expected_mode", [0o600, 0o640, 0o666, 0o755])
def test_mode_is_preserved_and_the_partial_file_is_never_more_permissive(
    existing_path, monkeypatch, expected_mode
):
    existing_path.chmod(expected_mode)
    os.utime(existing_path, (0, 0))
    modes_at_open, original_open = [], os.open

    def record_mode(*arguments):
        descriptor = original_open(*arguments)
        modes_at_open.append(stat.S_IMODE(os.fstat(descriptor).st_mode))
        return descriptor

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", record_mode)
        with open_atomically(existing_path) as file:
            file.write(b"new")
            assert [get_mode(path) for path in existing_path.parent.iterdir()] == [
                expected_mode
            ] * 2
    assert modes_at_open == [expected_mode, 0o600]
    assert (get_mode(existing_path), existing_path.read_bytes()) == (expected_mode, b"new")
    assert existing_path.stat().st_mtime > 0


def test_a_new_file_has_the_default_mode(existing_path):
    write_file(existing_path.with_name("new"))
    assert get_mode(existing_path.with_name("new")) == get_mode(existing_path)


@pytest.mark.parametrize("name", ["old", "absent"])
def test_a_symlink_is_followed(existing_path, tmp_path, name):
    (link := tmp_path / "link").symlink_to(existing_path.with_name(name))
    write_file(link)
    assert link.is_symlink()
    assert existing_path.with_name(name).read_bytes() == b"new"


def test_a_symlink_cycle_and_a_directory_raise(tmp_path):
    (loop := tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match=r"Could not write .*loop"):
        write_file(loop)
    with pytest.raises(IsADirectoryError):
        write_file(tmp_path)
    assert loop.is_symlink()


def test_a_read_only_file_raises_permission_error(existing_path):
    existing_path.chmod(0o444)
    with (
        drop_root_privileges(),
        pytest.raises(PermissionError, match="previous content is unchanged"),
    ):
        write_file(existing_path)
    assert [path.read_bytes() for path in existing_path.parent.iterdir()] == [b"old"]


@needs_root
def test_owner_and_group_are_preserved(existing_path):
    os.chown(existing_path, 1234, 4321)
    write_file(existing_path)
    assert (existing_path.stat().st_uid, existing_path.stat().st_gid) == (1234, 4321)


@needs_root
def test_group_permissions_are_dropped_if_the_group_cannot_be_set(existing_path):
    os.chown(existing_path, NOBODY, 4321)
    existing_path.chmod(0o640)
    with drop_root_privileges():
        write_file(existing_path)
    assert (get_mode(existing_path), existing_path.read_bytes()) == (0o600, b"new")


def test_a_failed_write_keeps_the_old_content_and_removes_the_partial_file(existing_path):
    with pytest.raises(TypeError):
        write_file(existing_path, "not bytes")
    assert [path.read_bytes() for path in existing_path.parent.iterdir()] == [b"old"]


def test_a_fifo_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        future = pool.submit(write_file, pipe)
        assert pipe.read_bytes() == b"new"
        future.result()
    assert pipe.is_fifo()


def test_writing_to_stdout_preserves_the_surrounding_output(existing_path):
    script = """
from jaxnn.io.atomic_write import open_atomically
print(" before")
with open_atomically("/dev/fd/1") as file:
    file.write(b"new")
print(" after")
"""
    command, root = [sys.executable, "-c", script], Path(__file__).parents[2]
    with existing_path.open("ab") as log:
        subprocess.run(command, cwd=root, stdout=log, check=True)
    assert existing_path.read_bytes() == b"old before\nnew after\n"
    assert subprocess.check_output(command, cwd=root) == b" before\nnew after\n"
