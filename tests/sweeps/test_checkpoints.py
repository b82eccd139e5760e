import errno
import os
import signal
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnn

SCRIPT = """
import signal, sys, numpy as np, optax, jaxnn

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it

def trial(key):
    net, data = jaxnn.Network((2, 8, 1)), jaxnn.datasets.moons(key)
    rule = jaxnn.descent(optax.adam(0.05))
    return jaxnn.fit(key, net, rule, data, epochs=int(sys.argv[2])).params[0]

try:
    print("started", flush=True)
    np.save(sys.argv[1] + ".npy", jaxnn.sweep(trial, 2560, resume=sys.argv[1]).values)
except jaxnn.Interrupted as interrupt:
    np.savez(sys.argv[1] + ".npz", seeds=interrupt.result.seeds, values=interrupt.result.values)
    raise
"""


def start_sweep_process(directory, epochs=3000):
    command = [sys.executable, "-c", SCRIPT, str(directory), str(epochs)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def list_chunk_files(directory):
    return sorted(directory.glob("*/*.npz"))


def wait_for_chunks(directory, process, count=2):
    while len(list_chunk_files(directory)) < count:
        assert process.poll() is None
        time.sleep(0.01)


@pytest.fixture(scope="module")
def uninterrupted_values(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted") / "run"
    assert start_sweep_process(directory).wait() == 0
    return np.load(f"{directory}.npy")


def test_two_processes_resume_after_sigkill_with_bitwise_equal_values(
    tmp_path, uninterrupted_values
):
    directory = tmp_path / "run"
    process = start_sweep_process(directory)
    wait_for_chunks(directory, process)
    process.kill()
    process.wait()
    before = {path: path.stat().st_ino for path in list_chunk_files(directory)}
    assert len(before) < 40
    assert [
        process.wait()
        for process in [start_sweep_process(directory), start_sweep_process(directory)]
    ] == [0, 0]
    np.testing.assert_array_equal(np.load(f"{directory}.npy"), uninterrupted_values)
    assert before == {path: path.stat().st_ino for path in before}


def test_sigint_keeps_the_finished_chunks(tmp_path, uninterrupted_values):
    directory = tmp_path / "run"
    process = start_sweep_process(directory)
    wait_for_chunks(directory, process)
    process.send_signal(signal.SIGINT)
    assert process.wait() in (1, -signal.SIGINT)
    partial_result = np.load(f"{directory}.npz")
    assert 128 <= len(partial_result["seeds"]) == 64 * len(list_chunk_files(directory)) < 2560
    np.testing.assert_array_equal(
        partial_result["values"], uninterrupted_values[partial_result["seeds"]]
    )


def test_sigint_does_not_wait_for_a_long_running_chunk(tmp_path):
    process = start_sweep_process(tmp_path / "run", epochs=10**9)
    while not list(tmp_path.glob("run/*")):
        time.sleep(0.05)
    time.sleep(3)
    process.send_signal(signal.SIGINT)
    try:
        assert process.wait(timeout=60) in (1, -signal.SIGINT)
    finally:
        process.kill()


def sample_normal(key, scale=1.0):
    return scale * jax.random.normal(key)


def test_adding_seeds_and_settings_reuses_the_stored_runs(tmp_path, computed_seeds):
    jaxnn.sweep(sample_normal, 5, {"scale": [2.0]}, resume=tmp_path)
    computed_seeds.clear()
    extended = jaxnn.sweep(sample_normal, 250, {"scale": [1.0, 2.0]}, resume=tmp_path)
    assert sorted(computed_seeds) == sorted([*range(250), *range(5, 250)])
    np.testing.assert_array_equal(
        extended.values, jaxnn.sweep(sample_normal, 250, {"scale": [1.0, 2.0]}).values
    )


def test_a_changed_program_reuses_no_stored_run(tmp_path):
    class Source:  # a class attribute, which only a new trace can see
        data = np.ones(1000)

    def run_sweep(trial, **grid):
        return jaxnn.sweep(trial, 10, grid, resume=tmp_path).values

    def sum_data(key):
        return jnp.sum(Source.data)

    assert (run_sweep(sum_data) == 1000).all()
    Source.data[500] = 2
    assert (run_sweep(sum_data) == 1001).all()
    assert (run_sweep(lambda key: sum_data(key) + 1) == 1002).all()
    assert (run_sweep(lambda key: jax.jit(lambda: jnp.sum(Source.data * 2))()) == 2002).all()
    assert (run_sweep(lambda key: jax.jit(lambda: jnp.sum(Source.data * 3))()) == 3003).all()
    assert (run_sweep(lambda key, a, b: a - b, a=[3.0], b=[1.0]) == 2).all()
    assert (run_sweep(lambda key, a, b: a - b, b=[3.0], a=[1.0]) == -2).all()
    with jax.enable_x64():
        assert run_sweep(sum_data).dtype == np.float64


@pytest.mark.parametrize(
    "corrupt", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:-400] + bytes(9) + b[-391:]]
)
def test_a_corrupt_chunk_file_is_recomputed(tmp_path, computed_seeds, corrupt):
    expected = jaxnn.sweep(sample_normal, 256, resume=tmp_path).values
    corrupted_path = list_chunk_files(tmp_path)[1]
    corrupted_path.write_bytes(corrupt(corrupted_path.read_bytes()))
    computed_seeds.clear()
    np.testing.assert_array_equal(jaxnn.sweep(sample_normal, 256, resume=tmp_path).values, expected)
    assert computed_seeds == list(range(64, 128))


def test_a_full_disk_leaves_stored_chunks_unchanged(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    jaxnn.sweep(sample_normal, 64, resume=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space left"):
        jaxnn.sweep(sample_normal, 200, resume=tmp_path)
    assert before == {path: path.read_bytes() for path in tmp_path.glob("*/*")}
