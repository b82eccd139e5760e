"""The survey's command line."""

import re
import sys
from collections.abc import Sequence
from functools import partial
from multiprocessing.pool import ThreadPool

import jax
import tyro

from experiments.survey.checks import Failure, Stage
from experiments.survey.discovery import discover_functions
from experiments.survey.exclusions import EXCLUSIONS
from experiments.survey.summary import print_summary, select_events
from experiments.survey.workers import Report, run_checks


def main(
    match: str = "",
    workers: int = 1,
    shard: int = 0,
    shard_count: int = 1,
    timeout: float = 300,
    verbose: bool = False,
) -> None:
    """Compare sweep with jit(vmap) on JAX's public functions. Exits non-zero on any failure.

    Args:
        match: a regular expression to search for in names such as scipy.special.erf.
        workers: the number of worker processes.
        shard: the index of the shard to run, from 0.
        shard_count: the number of shards into which the names are divided.
        timeout: seconds for each stage of one function's check.
        verbose: print every measurement, and not only the failures.
    """
    if workers < 1 or not 0 <= shard < shard_count:
        sys.exit(
            "Expected workers >= 1 and 0 <= shard < shard_count; "
            f"got {workers=}, {shard=}, {shard_count=}."
        )
    selected = [name for name in discover_functions() if re.search(match, name)][shard::shard_count]
    if not selected:
        sys.exit(f"No function in this shard matches {match!r}.")
    names = [name for name in selected if name not in EXCLUSIONS]
    print(f"JAX {jax.__version__}: {len(names)} functions to run", flush=True)
    partitions = [names[index::workers] for index in range(workers)]
    collect = partial(_collect_reports, timeout=timeout, verbose=verbose)
    with ThreadPool(workers) as pool:  # its threads are daemons, so Ctrl-C ends the survey
        reports = [report for part in pool.map(collect, partitions) for report in part]
    print_summary(reports, [name for name in selected if name in EXCLUSIONS])
    sys.exit(1 if select_events(reports, Failure) else 0)


def _collect_reports(names: Sequence[str], timeout: float, verbose: bool) -> list[Report]:
    reports = []
    for name, events in run_checks(names, timeout):
        reports.append((name, events))
        for event in events:
            if isinstance(event, Failure) or (verbose and not isinstance(event, Stage)):
                print(f"{name}: {event!r}", flush=True)
    return reports


if __name__ == "__main__":
    tyro.cli(main)
