"""A sweep that does not fit in the free memory raises before it allocates."""

import tracemalloc

import jax
import numpy as np
import pytest

import jaxnn
from jaxnn.io import system_resources


@pytest.mark.parametrize(
    ("line", "limit", "usage_file", "cache_field"),
    [
        ("0::/job/step", "job/memory.max", "job/memory.current", "inactive_file"),
        (
            "4:memory:/job",
            "memory/memory.limit_in_bytes",
            "memory/memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_free_memory_respects_the_cgroup_limit(
    tmp_path, monkeypatch, line, limit, usage_file, cache_field
):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "memory").mkdir()
    files = {
        "cgroup": f"3:cpu:/\n{line}",
        "job/step/memory.max": "max",
        limit: 9000,
        usage_file: 5000,
    }
    for name, text in {
        **files,
        f"{limit.split('/')[0]}/memory.stat": f"{cache_field} 1000",
    }.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(system_resources, "CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(system_resources, "CGROUP_ROOT", tmp_path)
    assert system_resources.get_free_memory() == 5000
    with pytest.raises(MemoryError):
        jaxnn.sweep(jax.random.normal, 1000)


@pytest.mark.parametrize(("files", "expected"), [({"usage": 4000}, 5000), ({}, 9000)])
def test_free_memory_tolerates_missing_cgroup_files(tmp_path, monkeypatch, files, expected):
    (tmp_path / "memory").mkdir()
    (tmp_path / "cgroup").write_text("1:memory:/\n")
    for name, value in {"limit": 9000, **files}.items():
        (tmp_path / f"memory/memory.{name}_in_bytes").write_text(str(value))
    monkeypatch.setattr(system_resources, "CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(system_resources, "CGROUP_ROOT", tmp_path)
    assert system_resources.get_free_memory() == expected


@pytest.mark.parametrize(
    ("seeds", "grid", "message"),
    [
        (range(10**11), None, "100,000,000,000 seeds"),
        (range(0, 10**30, 7), None, "seeds"),
        (1, {"a": range(10**11)}, "100,000,000,000 grid cells"),
        (1, {"a": np.linspace(0, 1, 3000), "b": np.linspace(0, 1, 3000)}, "9,000,000 runs"),
        (1, {"a": range(1000), "b": range(1000)}, "1,000,000 programs"),
    ],
)
def test_an_oversized_sweep_raises_before_allocation(monkeypatch, seeds, grid, message):
    monkeypatch.setattr(system_resources, "get_free_memory", lambda: 10**10)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=message):
            jaxnn.sweep(lambda key, a=0, b=0: jax.numpy.full(1000, a + b), seeds, grid)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2 * 10**7
