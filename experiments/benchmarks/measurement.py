"""Measure wall-clock time and peak memory."""

import resource
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import psutil


def time_call[T](function: Callable[[], T]) -> tuple[float, T]:
    """The seconds that `function()` takes, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def measure_min_times(
    runners: Mapping[str, Callable[[], object]], rounds: int = 3
) -> dict[str, float]:
    """Each runner's minimum seconds over `rounds` calls, interleaved to spread the noise evenly."""
    times = [{name: time_call(run)[0] for name, run in runners.items()} for _ in range(rounds)]
    return {name: min(round_times[name] for round_times in times) for name in runners}


def run_in_subprocess[T](function: Callable[..., T], *args: object) -> tuple[T, float]:
    """The result of `function(*args)` in a new interpreter, and its peak resident memory in MB."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure_peak_memory, function, *args).result()


def _measure_peak_memory[T](function: Callable[..., T], *args: object) -> tuple[T, float]:
    result = function(*args)
    if sys.platform != "linux":
        return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux, ru_maxrss inherits the parent's peak. VmHWM covers only this process.
    with open(f"/proc/{psutil.Process().pid}/status") as status:
        return result, next(int(line.split()[1]) for line in status if "VmHWM" in line) / 1e3
