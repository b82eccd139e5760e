"""Run chunks on this machine's cores and devices, or on the workers of an executor."""

import multiprocessing
import threading
import warnings
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import cycle
from typing import Any
from uuid import uuid4

import cloudpickle
from cachetools import LRUCache

from jaxnn.io import system_resources
from jaxnn.sweeps.devices import get_free_devices, mark_abandoned
from jaxnn.sweeps.program import Leaves, Program, ProgramSpec, RunArguments

# In a worker, by sweep ID: each program's spec and fingerprint, and the programs traced so far.
_worker_cache: LRUCache[bytes, tuple[list[tuple[ProgramSpec, str]], dict[int, Program]]]
_worker_cache = LRUCache(4)
_worker_cache_lock = threading.Lock()


class LocalRunner:
    """Runs chunks on all local devices, with a thread for each core or for each accelerator."""

    def __init__(self, programs: list[Program]) -> None:
        self.devices = devices = get_free_devices()
        parallelism = (
            max(system_resources.get_core_count(), len(devices))
            if devices[0].platform == "cpu"
            else len(devices)
        )
        thread_count = parallelism + 1  # so that the next chunk is queued when one finishes
        if any(program.executable.uses_mesh for program in programs):
            thread_count = 1  # collectives that start in different orders on two devices deadlock
        self.max_pending_chunks = 2 * thread_count
        self._device_cycle = cycle(devices)
        self._semaphore = threading.Semaphore(thread_count)

    def submit_chunk(self, program: Program, runs: RunArguments) -> Future[Leaves]:
        future: Future[Leaves] = Future()
        device = next(self._device_cycle)

        def compute_result() -> None:
            with self._semaphore:
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(program(runs, device))
                    except BaseException as error:
                        future.set_exception(error)

        # Unlike a ThreadPoolExecutor's threads, a daemon lets Python exit after Ctrl-C.
        threading.Thread(target=compute_result, daemon=True).start()
        return future


def run_chunk(program: Program, runs: RunArguments) -> Leaves:
    """Compute one chunk on this machine, and wait for its result."""
    runner = LocalRunner([program])
    future = runner.submit_chunk(program, runs)
    try:
        return future.result()
    finally:
        mark_abandoned([future], runner.devices)


class ExecutorRunner:
    """Runs chunks on a `concurrent.futures.Executor`. A worker traces a program once per sweep."""

    max_pending_chunks = 1024

    def __init__(self, executor: Executor, programs: list[Program]) -> None:
        if any(program.executable.uses_mesh for program in programs):
            raise ValueError(
                "The trial runs under a device mesh, which belongs to this process and cannot be "
                "sent to an executor. Omit executor=, or call sweep outside jax.set_mesh."
            )
        self._executor = executor
        self._program_indices = {program: index for index, program in enumerate(programs)}
        self._sweep_id = uuid4().bytes
        self._payload: Any = None  # bytes, or a Dask future that a worker receives as bytes
        self.devices = get_free_devices() if isinstance(executor, ThreadPoolExecutor) else []

    def submit_chunk(self, program: Program, runs: RunArguments) -> Future[Leaves]:
        if self._payload is None:  # one pickle, so that data shared by the programs is sent once
            specs = [(each.spec, each.fingerprint) for each in self._program_indices]
            self._payload = self._upload_payload(cloudpickle.dumps(specs))
        program_index = self._program_indices[program]
        task = self._sweep_id, self._payload, program_index, runs
        return self._executor.submit(_run_chunk_in_worker, *task)

    def _upload_payload(self, payload: bytes) -> object:
        """On Dask, make `payload` a task's result: sent once per worker, and rebuilt if lost."""
        if not type(self._executor).__module__.startswith("distributed"):
            return payload
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._executor._client.submit(bytes, payload)  # type: ignore[attr-defined]


def prepare_executor(executor: object) -> Executor:
    """Convert the `executor=` argument to an `Executor` whose workers can run JAX."""
    executor = executor.get_executor() if hasattr(executor, "get_executor") else executor
    if not isinstance(executor, Executor):
        raise TypeError(
            "executor must be a concurrent.futures.Executor or a Dask Client; got "
            f"{type(executor).__name__}."
        )
    context = getattr(executor, "_mp_context", None)
    start_method = context.get_start_method() if context else None
    # The default fork server imports the main script, which may initialize JAX, and then forks.
    if start_method == "forkserver" and not getattr(executor, "_processes", True):
        executor._mp_context = multiprocessing.get_context("spawn")  # type: ignore[attr-defined]
    elif start_method in ("fork", "forkserver"):
        raise ValueError(
            f"executor forks its workers (start method {start_method!r}), and JAX deadlocks in a "
            "forked process. Create it with "
            'ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")), or omit '
            "executor=: a sweep uses all cores by default."
        )
    return executor


def _run_chunk_in_worker(
    sweep_id: bytes, payload: bytes, program_index: int, runs: RunArguments
) -> Leaves:
    with _worker_cache_lock:
        if sweep_id not in _worker_cache:
            _worker_cache[sweep_id] = cloudpickle.loads(payload), {}
        specs, programs = _worker_cache[sweep_id]
        if program_index not in programs:
            spec, expected_fingerprint = specs[program_index]
            program = Program(spec)
            if program.fingerprint != expected_fingerprint:
                raise RuntimeError(
                    "A worker traced the trial to a different program than the calling process "
                    "did. Give the workers the same code, data, JAX version and device type."
                )
            programs[program_index] = program
    devices = get_free_devices()
    device = devices[hash(runs.seeds.tobytes()) % len(devices)]
    return programs[program_index](runs, device)
