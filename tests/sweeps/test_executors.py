import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import pytest

import jaxnn
from jaxnn.sweeps import executors


def test_a_default_process_pool_works_when_the_main_script_initializes_jax(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
import jax, jaxnn, pytest

SCALES = jax.numpy.ones(2) * 3

def trial(key):
    return SCALES * jax.random.uniform(key)

if __name__ == "__main__":
    with ProcessPoolExecutor(1) as pool:
        for _ in range(2):
            values = jaxnn.sweep(trial, 20, executor=pool).values
            assert (values == jaxnn.sweep(trial, 20).values).all()
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        pool.submit(int).result()
        with pytest.raises(ValueError, match="forkserver.*spawn"):
            jaxnn.sweep(trial, 20, executor=pool)
""")
    subprocess.run([sys.executable, script], check=True, timeout=300)


def test_thread_count_follows_the_joblib_cpu_count(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 7)  # it reads a container's quota
    with jax.default_device(jax.devices("cpu")[0]):
        assert executors.LocalRunner([]).max_pending_chunks == 2 * (7 + 1)


def test_a_fork_pool_is_rejected_and_a_spawn_pool_works():
    rule = jaxnn.pocket(jaxnn.perceptron())  # pickled for the worker

    def run_trial(key):
        data = jaxnn.datasets.gate(key, "xor")
        return jaxnn.fit(key, jaxnn.Network((2, 1)), rule, data, epochs=3)[1:5]

    def sweep_on_pool(method):
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            return jaxnn.sweep(run_trial, 5, executor=pool).values

    with pytest.raises(ValueError, match=r"forks.*spawn"):
        sweep_on_pool("fork")
    np.testing.assert_array_equal(sweep_on_pool("spawn"), jaxnn.sweep(run_trial, 5).values)
    with pytest.raises(TypeError, match="Executor or a Dask Client"):
        jaxnn.sweep(jax.random.bits, 5, executor=4)
