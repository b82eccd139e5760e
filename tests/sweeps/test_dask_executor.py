"""Sweeps on a local Dask cluster of worker processes."""

import os
import signal
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from distributed import Client, LocalCluster

import jaxnn


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def test_each_worker_compiles_once_receives_the_data_once_and_uses_x64(client, x64):
    data = np.random.default_rng(0).normal(size=200_000)

    def run_trial(key):
        return jnp.sum(jnp.sin(jax.random.normal(key) * data))

    def count_bytes_received(dask_worker):
        """Count the bytes that the worker receives, from the scheduler and from other workers."""
        from distributed.comm import tcp

        async def count_and_decode(frames, *args, **options):
            dask_worker.received += sum(memoryview(frame).nbytes for frame in frames)
            return await decode(frames, *args, **options)

        dask_worker.received, decode, tcp.from_frames = 0, tcp.from_frames, count_and_decode

    def count_compilations(dask_worker):
        def record_event(event, duration, fun_name="", **_):
            dask_worker.compiles += (
                event.endswith("backend_compile_duration") and "chunk" in fun_name
            )

        dask_worker.compiles = 0
        jax.monitoring.register_event_duration_secs_listener(record_event)

    client.run(count_compilations)
    client.run(count_bytes_received)
    remote = jaxnn.sweep(run_trial, 400, chunk=4, executor=client).values
    received = client.run(lambda dask_worker: dask_worker.received).values()
    assert remote.dtype == np.float64
    np.testing.assert_array_equal(remote, jaxnn.sweep(run_trial, 400, chunk=4).values)
    assert list(client.run(lambda dask_worker: dask_worker.compiles).values()) == [1, 1]
    assert all(data.nbytes < count < 2 * data.nbytes for count in received)


def test_inputs_and_reduce_give_the_same_values_as_locally(client):
    earlier = jaxnn.sweep(lambda key: {"key": key, "data": jaxnn.datasets.moons(key, 4)}, 100)

    def run_trial(key, earlier):
        return earlier["data"].x * jax.random.normal(earlier["key"])

    for reduce in None, jaxnn.reducers.Mean():
        options = {"inputs": {"earlier": earlier}, "reduce": reduce}
        remote = jaxnn.sweep(run_trial, 90, executor=client, **options).values
        np.testing.assert_array_equal(remote, jaxnn.sweep(run_trial, 90, **options).values)


def test_a_killed_worker_does_not_change_the_result(client, tmp_path):
    def run_trial(key):
        net, data = jaxnn.Network((2, 8, 1)), jaxnn.datasets.moons(key)
        return jaxnn.fit(key, net, jaxnn.descent(optax.adam(0.05)), data, epochs=4000).params[0]

    worker_pid, stored = next(iter(client.run(os.getpid).values())), []

    def kill_worker():
        while not list(tmp_path.glob("*/*.npz")):
            time.sleep(0.01)
        os.kill(worker_pid, signal.SIGKILL)
        stored.extend(tmp_path.glob("*/*.npz"))

    threading.Thread(target=kill_worker, daemon=True).start()
    remote = jaxnn.sweep(run_trial, 768, executor=client.get_executor(), resume=tmp_path).values
    assert 0 < len(stored) < 12
    np.testing.assert_array_equal(remote, jaxnn.sweep(run_trial, 768).values)
