"""Enable JAX's persistent compilation cache, with eviction and recovery from corrupt entries."""

import atexit
import itertools
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import jax
import platformdirs

from jaxnn import compiler

MAX_CACHE_BYTES = 2**30
MISSES_PER_EVICTION = 256

type CacheEntry = tuple[object, int | None]  # an executable and its compile time, or two Nones

_miss_counter = itertools.count(1)


def reuse_compiled_programs() -> None:
    """Enable JAX's persistent compilation cache, so that a script's second run compiles nothing.

    Call it at the start of a script. The studies and the command line do, but the library never
    does. A corrupt entry is compiled and stored again.

    Anyone who can write to the cache can run code as you, so it is in your user cache directory,
    unless `JAX_COMPILATION_CACHE_DIR` names another. The least recently used entries beyond 1 GiB
    are evicted. `JAX_COMPILATION_CACHE_MAX_SIZE` sets JAX's own limit instead, which needs the
    package `filelock`, or -1 for no limit.

    Examples:
        It changes the options of the whole process, so this example starts another.

        >>> import subprocess, sys, tempfile
        >>> script = "import jax, jaxnn; jaxnn.reuse_compiled_programs(); jax.jit(abs)(-1)"
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": directory}
        ...     _ = subprocess.run([sys.executable, "-c", script], env=environment, check=True)
        ...     len(os.listdir(directory)) > 0
        True
    """
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("jaxnn"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compiler.wrap_persistent_cache_reader(
        lambda read_entry: partial(_read_or_discard_entry, read_entry)
    )
    _enforce_size_limit()
    atexit.unregister(_enforce_size_limit)
    atexit.register(_enforce_size_limit)


def evict_entries(directory: str | os.PathLike[str], max_bytes: int) -> None:
    """Remove the least recently used cache entries in `directory` that exceed `max_bytes`.

    JAX's own limit is not the default here: it scans the directory under a lock for each new entry,
    which takes longer than most compilations once there are thousands.
    """
    entries = []
    for path in Path(directory).glob("*-cache"):
        with suppress(OSError):  # another process may be evicting too
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total_bytes = 0
    for _, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > max_bytes:
            with suppress(OSError):
                path.unlink()


def _enforce_size_limit() -> None:
    directory = jax.config.values["jax_compilation_cache_dir"]
    has_user_limit = (
        jax.config.values["jax_compilation_cache_max_size"] != -1
        or "JAX_COMPILATION_CACHE_MAX_SIZE" in os.environ
    )
    if directory and not has_user_limit:
        evict_entries(directory, MAX_CACHE_BYTES)


def _read_or_discard_entry(
    read_entry: Callable[..., CacheEntry], cache_key: str, *args: object, **options: object
) -> CacheEntry:
    """Read an entry and update its mtime. Delete an unreadable one, so that JAX stores it again.

    JAX writes an entry in place and never replaces one. So after a kill or a full disk it would
    warn and compile again on every later run. It has no public way to drop an entry.
    """
    path = Path(jax.config.values["jax_compilation_cache_dir"] or "", f"{cache_key}-cache")
    try:
        executable, compile_time = read_entry(cache_key, *args, **options)
    except FileNotFoundError:  # evicted by another process during the read
        return None, None
    except Exception:
        with suppress(OSError):
            path.unlink()
            return None, None
        raise
    if executable is not None:
        with suppress(OSError):
            os.utime(path)
    elif next(_miss_counter) % MISSES_PER_EVICTION == 0:
        _enforce_size_limit()
    return executable, compile_time
