"""Check one function's values, compile time and memory under `sweep`."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Literal, NamedTuple

from experiments import Trial
from experiments.survey.calls import CONSTANT_CALLS, PER_SEED_REFERENCE
from experiments.survey.comparison import Leaves, find_degeneracy, find_mismatch
from experiments.survey.discovery import Function
from experiments.survey.inputs import SEED_COUNTS, build_trial
from experiments.survey.measurement import (
    Measurement,
    measure_sweep,
    measure_vmap,
    run_in_lanes,
    run_per_seed,
    run_perturbed,
)
from experiments.survey.patterns import find_calls

MAX_TIME_RATIO = 5
MAX_MEMORY_RATIO = 2
# Below these thresholds a sweep passes at any ratio, which reflects only its fixed overhead.
TIME_THRESHOLD_SECONDS = 0.5
MEMORY_THRESHOLD_BYTES = 2**20
TIMING_RETRIES = 2
MAX_SEED_COUNT = max(SEED_COUNTS)


class Failure(NamedTuple):
    kind: Literal["unaccounted", "wrong", "raises", "time", "memory", "crash", "timeout"]
    message: str


class Ratio(NamedTuple):
    """A cost of `sweep` and the same cost of `jit(vmap)`."""

    metric: Literal["time", "memory", "raw memory"]
    seed_count: int
    sweep: float
    vmap: float

    @property
    def value(self) -> float:
        return self.sweep / self.vmap

    @property
    def exceeds_limit(self) -> bool:
        return self.value > (MAX_TIME_RATIO if self.metric == "time" else MAX_MEMORY_RATIO)

    @property
    def is_failure(self) -> bool:
        threshold = TIME_THRESHOLD_SECONDS if self.metric == "time" else MEMORY_THRESHOLD_BYTES
        return self.exceeds_limit and self.sweep > threshold

    def __str__(self) -> str:
        unit, scale = ("s", 1) if self.metric == "time" else ("MiB", 2**20)
        costs = f"{self.sweep / scale:.3g} against {self.vmap / scale:.3g} {unit}"
        return f"{self.value:.1f}× at {self.seed_count} seeds ({costs})"


class Sensitive(NamedTuple):
    """The values agree only within the reference's own sensitivity to rounding."""

    message: str


class Stage(NamedTuple):
    """Marks the start of a stage. A crash or a timeout is attributed to the latest one."""

    name: str


type Event = Failure | Ratio | Sensitive | Stage


def check_function(name: str, function: Function) -> Iterator[Event]:
    yield Stage("jit(vmap)")
    try:
        trial, reference = _select_trial(name, function)
    except LookupError as error:
        yield Failure("unaccounted", str(error))
        return
    expected = (
        run_per_seed(trial, MAX_SEED_COUNT) if name in PER_SEED_REFERENCE else reference.leaves
    )
    check_values = partial(
        _check_values, expected, cache(lambda: run_perturbed(trial, MAX_SEED_COUNT))
    )

    def check_default_layout(stage: str, seed_count: int) -> Iterator[Event]:
        baseline = reference if seed_count == MAX_SEED_COUNT else measure_vmap(trial, seed_count)
        measured = measure_sweep(trial, seed_count)
        yield from check_values(stage, measured.leaves, seed_count)
        yield from check_memory(seed_count, measured, baseline)
        yield from _check_time(trial, Ratio("time", seed_count, measured.seconds, baseline.seconds))

    def check_lanes(stage: str) -> Iterator[Event]:
        yield from check_values(stage, run_in_lanes(trial, MAX_SEED_COUNT), MAX_SEED_COUNT)

    for count in SEED_COUNTS:
        yield from _run_stage(f"{count} seeds", partial(check_default_layout, seed_count=count))
    yield from _run_stage("forced lanes", check_lanes)


def check_memory(seed_count: int, measured: Measurement, baseline: Measurement) -> Iterator[Event]:
    ratio = Ratio("memory", seed_count, measured.bytes, baseline.bytes)
    yield ratio
    yield Ratio("raw memory", seed_count, measured.raw_bytes, baseline.raw_bytes)
    if ratio.is_failure:
        yield Failure("memory", str(ratio))


def _select_trial(name: str, function: Function) -> tuple[Trial, Measurement]:
    """The first call that `jit(vmap)` accepts, and whose result is finite and varies."""
    reason: str | None = "no generic pattern traces"
    for call in find_calls(name, function):
        trial = build_trial(function, call)
        try:
            reference = measure_vmap(trial, MAX_SEED_COUNT)
        except Exception as error:
            reason = f"jit(vmap) raises {_describe_error(error)}"
            continue
        if not (reason := find_degeneracy(reference.leaves, name in CONSTANT_CALLS)):
            return trial, reference
    raise LookupError(f"{reason}; add it to calls.py or exclusions.py")


def _run_stage(stage: str, check: Callable[[str], Iterator[Event]]) -> Iterator[Event]:
    yield Stage(stage)
    try:
        yield from check(stage)
    except Exception as error:
        yield Failure("raises", f"{stage}: {_describe_error(error)}")


def _check_values(
    expected: Leaves,
    get_perturbed: Callable[[], Leaves],
    stage: str,
    actual: Leaves,
    seed_count: int,
) -> Iterator[Event]:
    expected = [leaf[:seed_count] for leaf in expected]
    if not (strict_mismatch := find_mismatch(actual, expected)):
        return
    perturbed = [leaf[:, :seed_count] for leaf in get_perturbed()]
    if mismatch := find_mismatch(actual, expected, perturbed):
        yield Failure("wrong", f"{stage}: {mismatch}")
    else:
        yield Sensitive(f"{stage}: {strict_mismatch}")


def _check_time(trial: Trial, ratio: Ratio) -> Iterator[Event]:
    """Noise only adds time, so a ratio over the limit is retried with each side's minimum."""
    for _ in range(TIMING_RETRIES):
        if ratio.is_failure:
            ratio = ratio._replace(
                sweep=min(ratio.sweep, measure_sweep(trial, ratio.seed_count).seconds),
                vmap=min(ratio.vmap, measure_vmap(trial, ratio.seed_count).seconds),
            )
    yield ratio
    if ratio.is_failure:
        yield Failure("time", str(ratio))


def _describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
