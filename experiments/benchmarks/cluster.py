"""The overhead of checkpointing and of a Dask cluster on a long sweep."""

import tempfile
from typing import Any

import jax
import numpy as np
import tyro
from distributed import Client, LocalCluster

import jaxnn
from experiments.benchmarks.measurement import time_call


def main(seeds: int = 1_000_000, epochs: int = 2500) -> None:
    """Sweep perceptrons with local threads, with `resume`, and on two worker processes."""

    def run_trial(key: jax.Array) -> jax.Array:
        data = jaxnn.datasets.students(key, spread=12.0, separable=False)
        net = jaxnn.Network((2, 1), bias=60.0)
        return jaxnn.fit(key, net, jaxnn.perceptron(), data, epochs=epochs, shuffle=False).params[0]

    baseline_seconds, expected = time_call(lambda: jaxnn.sweep(run_trial, seeds).values)
    print(f"local threads: {baseline_seconds:.1f} s", flush=True)

    def compare_with_baseline(name: str, **options: Any) -> None:
        seconds, values = time_call(lambda: jaxnn.sweep(run_trial, seeds, **options).values)
        np.testing.assert_array_equal(values, expected)
        ratio = seconds / baseline_seconds
        print(f"{name}: {seconds:.1f} s, {ratio:.2f}× local threads, bit-identical", flush=True)

    with tempfile.TemporaryDirectory() as checkpoint_directory:
        compare_with_baseline("with resume", resume=checkpoint_directory)
        compare_with_baseline("all chunks from checkpoints", resume=checkpoint_directory)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        compare_with_baseline("two Dask workers", executor=client.get_executor())


if __name__ == "__main__":
    tyro.cli(main)
