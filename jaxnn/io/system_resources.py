"""The cores and the memory that this process may use, including a container's limits."""

import platform
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import joblib
import psutil

CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# For cgroup v2 and v1, by controller directory: the files of the limit and the usage, and the field
# of memory.stat for the page cache that can be reclaimed.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def get_core_count() -> int:
    return joblib.cpu_count()


@cache
def get_processor_name() -> str:
    """The CPU's model name. On Linux, `platform` reports only its architecture."""
    match = re.search(r"^model name\s*: (.+)", _read_text(Path("/proc/cpuinfo")), re.MULTILINE)
    return match[1] if match else platform.processor() or platform.machine()


def get_free_memory() -> int:
    """The available memory in bytes, within the limits of this process's cgroups."""
    return min([psutil.virtual_memory().available, *_read_cgroup_free_bytes()])


def _read_cgroup_free_bytes() -> Iterator[int]:
    for line in _read_text(CGROUP_MEMBERSHIP_FILE).splitlines():
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        *names, cache_name = _CGROUP_FILES[controller]
        group_path = Path(group.lstrip("/"))
        for directory in (
            CGROUP_ROOT / controller / path for path in (group_path, *group_path.parents)
        ):
            limit, usage, stat = (_read_text(directory / name) for name in (*names, "memory.stat"))
            if limit.isdecimal():
                cache_bytes = dict(map(str.split, stat.splitlines())).get(cache_name, 0)
                yield int(limit) - int(usage or 0) + int(cache_bytes)


def _read_text(path: Path) -> str:
    """Empty if the file is missing or unreadable: sandboxes such as gVisor provide only some."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
