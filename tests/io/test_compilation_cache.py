import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import jax, jaxnn, numpy as np

jaxnn.reuse_compiled_programs()
jaxnn.reuse_compiled_programs()
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
total = sum(int(jax.jit(lambda x: x * n)(np.int32(2))) for n in (3, 4, 5, 6))
print(total, events.count("/jax/compilation_cache/cache_hits"))
"""


def test_a_corrupt_entry_is_recompiled_once_and_then_reused(tmp_path):
    def run_script():
        """Return the computed total and the number of cache hits."""
        process = subprocess.run(
            [sys.executable, "-c", SCRIPT],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert "Error" not in process.stderr
        return process.stdout.split()

    assert run_script() == ["36", "0"]
    truncated, empty, zeroed, _ = tmp_path.iterdir()
    truncated.write_bytes(truncated.read_bytes()[:-20])
    empty.write_bytes(b"")
    zeroed.write_bytes(bytes(zeroed.stat().st_size))
    assert run_script() == ["36", "1"]
    assert run_script() == ["36", "4"]


LIMIT_SCRIPT = """
import sys, jax, jaxnn, numpy as np
from pathlib import Path
from jaxnn.io import compilation_cache

compilation_cache.MISSES_PER_EVICTION = 2
jaxnn.reuse_compiled_programs()
compilation_cache.MAX_CACHE_BYTES = int(sys.argv[1])
for n in map(int, sys.argv[2:]):
    jax.jit(lambda x: x * n)(np.int32(2))
print(len(list(Path(jax.config.jax_compilation_cache_dir).iterdir())))
"""


def run_with_limit(directory, max_bytes, factors, **environment):
    """Compile a program for each factor. Return the entry count just before the process exits."""
    command = [sys.executable, "-c", LIMIT_SCRIPT, *map(str, [max_bytes, *factors])]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(directory)} | environment
    return int(subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment))


def test_the_least_recently_used_entry_is_evicted(tmp_path):
    run_with_limit(tmp_path, 2**30, [3, 4])
    reused, unused = sorted(tmp_path.iterdir(), key=os.path.getmtime)
    (unrelated := tmp_path / "notes.txt").write_bytes(bytes(10**6))
    run_with_limit(tmp_path, int(2.5 * reused.stat().st_size), [3, 5])
    assert [path.exists() for path in (reused, unused, unrelated)] == [True, False, True]
    assert len(list(tmp_path.iterdir())) == 3


def test_entries_are_evicted_while_a_process_runs(tmp_path):
    assert run_with_limit(tmp_path, 0, [3, 4, 5, 6]) == 1
    assert list(tmp_path.iterdir()) == []


def test_a_user_defined_size_limit_takes_precedence(tmp_path):
    run_with_limit(tmp_path, 0, [3, 4], JAX_COMPILATION_CACHE_MAX_SIZE="-1")
    assert len(list(tmp_path.iterdir())) == 2
