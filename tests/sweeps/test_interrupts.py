"""Ctrl-C is never lost, and never blocks a later sweep."""

import gc
import signal
import subprocess
import sys
from concurrent.futures import Future

import jax
import pytest

import jaxnn
from jaxnn import compiler
from jaxnn.sweeps import debugging, devices


@pytest.fixture
def send_discarded_interrupt():
    """A function that sends SIGINT inside a GC callback, where Python discards exceptions."""

    def raise_sigint(phase, info):
        signal.raise_signal(signal.SIGINT)

    def send_interrupt():
        gc.callbacks.append(raise_sigint)
        gc.collect(0)
        gc.callbacks.remove(raise_sigint)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield send_interrupt
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_discarded_interrupt_is_raised_again(key, send_discarded_interrupt, monkeypatch):
    def interrupt_and_return(x):
        send_discarded_interrupt()
        return x

    with pytest.raises(KeyboardInterrupt):
        jaxnn.sweep(interrupt_and_return, 3)
    net, data = jaxnn.Network((2, 1)), jaxnn.datasets.gate(key, "or")
    with pytest.raises(KeyboardInterrupt):
        jaxnn.fit(key, net, jaxnn.hebb(), data, epochs=1, record=interrupt_and_return)

    monkeypatch.setattr(debugging, "check_finite", lambda *args: send_discarded_interrupt())
    with pytest.raises(jaxnn.Interrupted) as raised:
        jaxnn.sweep(jax.random.bits, 500, chunk=1)
    assert 0 < len(raised.value.result.seeds) < 500


def test_sweeps_run_after_two_interrupted_infinite_loops():
    script = """
import os, signal, sys, threading, time, jax, numpy as np, jaxnn
from jaxnn.compiler import BatchedExecutable

signal.signal(signal.SIGINT, signal.default_int_handler)
offsets = jax.block_until_ready(jax.numpy.arange(3000.0))
def trial(key):
    return (offsets * jax.random.normal(key)).max()
def loop_forever(key):
    return jax.lax.while_loop(lambda x: x < 5, jax.numpy.cos, jax.random.uniform(key))

expected, start = jaxnn.sweep(trial, 200).values, BatchedExecutable.launch
for _ in range(2):
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    first_call = threading.Lock()
    def start_and_interrupt(*args):
        leaves = start(*args)
        if first_call.acquire(blocking=False):
            timer.start()
        return leaves
    BatchedExecutable.launch = start_and_interrupt
    try:
        jaxnn.sweep(loop_forever, 5000)
    except jaxnn.Interrupted:
        BatchedExecutable.launch = start
    result = jaxnn.sweep(trial, 200)
    assert (result.values == expected).all() and result.replay(trial, 7) == expected[7]
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


def test_an_occupied_device_without_a_spare_raises_until_it_is_free(monkeypatch):
    monkeypatch.setattr(compiler, "create_cpu_devices", list)
    monkeypatch.setattr(devices, "_spare_devices", [])
    devices.mark_abandoned([chunk := Future()], compiler.get_local_devices())
    try:
        with pytest.raises(RuntimeError, match="interrupted sweep are still running"):
            jaxnn.sweep(jax.random.bits, 3)
    finally:
        chunk.set_result([])
    assert jaxnn.sweep(jax.random.bits, 3).values.shape == (3,)
