"""The Git commit of the user's code, without a call of `git` while nothing has changed."""

import os
import subprocess
import sys
import time
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

GIT_TIMEOUT_SECONDS = 10
MAX_TIME_FRACTION = 0.01  # of all time, spent on checking the tracked files for changes


class Revision(NamedTuple):
    """A commit's hash, and whether a tracked file differs from it. Both are None if unknown."""

    commit: str | None = None
    dirty: bool | None = None


class _CacheEntry(NamedTuple):
    revision: Revision
    paths: list[str]
    file_states: list[object]
    next_check_time: float = 0


_cache: dict[Path, _CacheEntry] = {}


def get_user_revision() -> Revision:
    """The revision of the repository that holds the main script, or else the working directory."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    try:
        directories = [Path(script).resolve().parent] if script else []
        for directory in [*filterfalse(_is_installed, directories), Path.cwd()]:
            if (revision := _get_revision(directory)).commit:
                return revision
    except OSError:  # the working directory has been removed
        pass
    return Revision()


def _is_installed(directory: Path) -> bool:
    """Whether a script there is a launcher, such as pytest's or a Jupyter kernel's."""
    return directory.parent == Path(sys.prefix).resolve() or "site-packages" in directory.parts


def _get_revision(directory: Path) -> Revision:
    entry, start_time = _cache.get(directory), time.monotonic()
    if entry and start_time < entry.next_check_time:
        return entry.revision
    if entry and entry.file_states == _get_file_states(entry.paths):
        delay = (time.monotonic() - start_time) / MAX_TIME_FRACTION
        _cache[directory] = entry._replace(next_check_time=start_time + delay)
    else:
        _cache[directory] = entry = _query_git(directory)
    return entry.revision


def _query_git(directory: Path) -> _CacheEntry:
    def run_git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(directory), *arguments]
        return os.fsdecode(
            subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=GIT_TIMEOUT_SECONDS)
        )

    paths = [str(parent / ".git") for parent in (directory, *directory.parents)]
    try:
        output = run_git("rev-parse", "--absolute-git-dir", "HEAD")
        git_directory, commit = output.rstrip().rsplit("\n", 1)
        tracked = run_git("ls-files", "-z", ":/").split("\0")[:-1]
        # A commit or a checkout replaces files in the Git directory, which changes its time.
        paths += [git_directory, *(os.path.join(directory, name) for name in tracked)]
        file_states = _get_file_states(paths)
        is_dirty = bool(run_git("status", "--porcelain", "--untracked-files=no"))
    except OSError, subprocess.SubprocessError:  # no Git, no repository or no commit
        return _CacheEntry(Revision(), paths, _get_file_states(paths))
    return _CacheEntry(Revision(commit, is_dirty), paths, file_states)


def _get_file_states(paths: list[str]) -> list[object]:
    def get_state(path: str) -> object:
        try:
            status = os.lstat(path)
        except OSError:
            return None
        return status.st_mtime_ns, status.st_ctime_ns, status.st_size

    return list(map(get_state, paths))
