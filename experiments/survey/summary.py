"""Print the survey's results."""

from collections import Counter
from collections.abc import Sequence
from statistics import median

from experiments.survey.checks import (
    MAX_MEMORY_RATIO,
    MAX_TIME_RATIO,
    MEMORY_THRESHOLD_BYTES,
    TIME_THRESHOLD_SECONDS,
    Failure,
    Ratio,
    Sensitive,
)
from experiments.survey.exclusions import EXCLUSIONS
from experiments.survey.measurement import OUTPUT_BUFFER_ALLOWANCE
from experiments.survey.workers import Report

WORST_RATIO_COUNT = 5
HEADINGS = {
    "time": "CPU time of the first call "
    f"(limit {MAX_TIME_RATIO}× above {TIME_THRESHOLD_SECONDS} s)",
    "memory": f"Memory (limit {MAX_MEMORY_RATIO}× above {MEMORY_THRESHOLD_BYTES / 2**20:g} MiB), "
    f"without the first {OUTPUT_BUFFER_ALLOWANCE / 2**20:g} MiB of each chunk's output buffer",
    "raw memory": "Memory with the whole output buffers (no limit)",
}


def select_events[T](reports: Sequence[Report], event_type: type[T]) -> list[tuple[str, T]]:
    return [
        (name, event)
        for name, events in reports
        for event in events
        if isinstance(event, event_type)
    ]


def print_summary(reports: Sequence[Report], excluded: Sequence[str]) -> None:
    ratios = select_events(reports, Ratio)
    for metric, heading in HEADINGS.items():
        _print_ratios(heading, [(name, ratio) for name, ratio in ratios if ratio.metric == metric])
    if sensitive := sorted({name for name, _ in select_events(reports, Sensitive)}):
        print(f"\nCompared within the reference's sensitivity to rounding: {', '.join(sensitive)}")
    print(f"\n{len(excluded)} excluded")
    for reason, count in Counter(EXCLUSIONS[name] for name in excluded).items():
        print(f"  {count}: {reason}")
    failures = select_events(reports, Failure)
    print(f"\n{len(reports)} run, {len({name for name, _ in failures})} failed")
    for name, failure in sorted(failures, key=lambda pair: (pair[1].kind, pair[0])):
        print(f"  {failure.kind}: {name}: {failure.message}")


def _print_ratios(heading: str, ratios: list[tuple[str, Ratio]]) -> None:
    if ratios:
        median_ratio = median(ratio.value for _, ratio in ratios)
        exempt_count = sum(ratio.exceeds_limit and not ratio.is_failure for _, ratio in ratios)
        print(f"\n{heading}: median {median_ratio:.1f}× of {len(ratios)} ratios")
        if ratios[0][1].metric != "raw memory":
            print(f"  {exempt_count} exceed the ratio limit but not the absolute threshold")
    for name, ratio in sorted(ratios, key=lambda pair: -pair[1].value)[:WORST_RATIO_COUNT]:
        print(f"  {name}: {ratio}")
