"""Run the checks in child processes, so that a crash or a hang affects only one function."""

import gc
import multiprocessing
import time
import warnings
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection

import jax
import jax.numpy as jnp

from experiments.survey.checks import Event, Failure, Stage, check_function
from experiments.survey.discovery import discover_functions

FUNCTIONS_PER_PROCESS = 100  # bounds the memory and the memory maps that executables leak

type Report = tuple[str, list[Event]]


def check_in_child(names: Sequence[str], connection: Connection) -> None:
    """Send None when ready, and then each function's events, terminated by None."""
    warnings.simplefilter("ignore")  # deprecations, and truncation to 32 bits
    jax.config.update("jax_enable_compilation_cache", False)
    functions = discover_functions()
    list(check_function("warm-up", lambda x: jnp.sort(x) @ x.T))
    gc.freeze()  # otherwise a full collection, which scans every module, inflates one measurement
    connection.send(None)
    for name in names:
        for event in check_function(name, functions[name]):
            connection.send(event)
        connection.send(None)


def run_checks(names: Sequence[str], timeout: float) -> Iterator[Report]:
    """One report for each name, from one child process at a time."""
    while names:
        for report in _run_process(names[:FUNCTIONS_PER_PROCESS], timeout):
            names = names[1:]
            yield report


def _run_process(names: Sequence[str], timeout: float) -> Iterator[Report]:
    """Stops after the first function that crashes or times out."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=check_in_child, args=(names, sender), daemon=True)
    process.start()
    sender.close()
    try:
        receiver.recv()
        for name in names:
            events, is_complete = _receive_events(receiver, timeout)
            yield name, events
            if not is_complete:
                return
        process.join(timeout)  # a normal exit releases the process's semaphores
    finally:
        process.kill()
        process.join()
        receiver.close()


def _receive_events(receiver: Connection, timeout: float) -> tuple[list[Event], bool]:
    """One function's events, and whether its check completed."""
    events: list[Event] = []
    stage, deadline = "start", time.monotonic() + timeout
    while receiver.poll(max(0, deadline - time.monotonic())):
        try:
            event = receiver.recv()
        except EOFError:
            return [*events, Failure("crash", f"{stage}: the worker process exited")], False
        if event is None:
            return events, True
        if isinstance(event, Stage):
            stage, deadline = event.name, time.monotonic() + timeout
        events.append(event)
    return [*events, Failure("timeout", f"{stage}: no result after {timeout:g} s")], False
