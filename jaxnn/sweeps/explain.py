"""`explain_sweep`: what a sweep would compile, and why."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from textwrap import fill

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxnn.io import system_resources
from jaxnn.io.atomic_write import PathLike
from jaxnn.reducers import ReduceArgument
from jaxnn.sweeps.arguments import SweepArguments, parse_arguments
from jaxnn.sweeps.grid import Grid, Seeds, Trial, get_first_cell
from jaxnn.sweeps.memory import BYTES_PER_PROGRAM
from jaxnn.sweeps.provenance import join_distinct
from jaxnn.sweeps.reduction import CheckedReducer
from jaxnn.sweeps.result import Result
from jaxnn.sweeps.scheduler import Job, create_jobs, estimate_result_size, trace_program

LABEL_WIDTH, LINE_WIDTH = 10, 100


@dataclass(frozen=True, repr=False)
class SweepExplanation:
    """The result of `explain_sweep`. It prints as a short table.

    Where the programs of a grid differ, `backend` and `layout` list each distinct choice.

    Attributes:
        backend: the name of a backend, or `"none"` under `jax.disable_jit`.
        layout: how runs share a tile, which decides the rounding. `"lanes × 64"` is rewritten with
            the runs on the last axis, `"sequential"` is rewritten for one run at a time,
            `"vmap × n"` is `jax.vmap` over n runs, and `"plain"` is one run at a time as traced.
            `"kernel"` is one CUDA kernel, with the number of threads that take a run.
        reason: why that backend and layout, for the first program of each distinct choice.
        program_count: how many programs compile.
        static_axes: the grid axes that cause separate programs. An axis of floats never does.
        memory_bytes: an estimate for the result, the programs, and a call on each core.
    """

    backend: str
    layout: str
    reason: str
    program_count: int
    static_axes: tuple[str, ...]
    memory_bytes: int

    def __repr__(self) -> str:
        cause = f", caused by {' and '.join(self.static_axes)}" if self.static_axes else ""
        free_bytes = system_resources.get_free_memory()
        rows = {
            "backend": self.backend,
            "layout": self.layout,
            "reason": self.reason,
            "programs": f"{self.program_count}{cause}",
            "memory": f"about {self.memory_bytes / 1e6:,.0f} MB; {free_bytes / 1e6:,.0f} are free",
        }
        indent = " " * LABEL_WIDTH
        return "\n".join(
            fill(
                text, LINE_WIDTH, initial_indent=label.ljust(LABEL_WIDTH), subsequent_indent=indent
            )
            for label, text in rows.items()
        )


def explain_sweep(
    trial: Trial,
    seeds: Seeds,
    grid: Grid | None = None,
    *,
    points: Mapping[str, ArrayLike] | None = None,
    inputs: Mapping[str, Result] | None = None,
    reduce: ReduceArgument | None = None,
    chunk: int | None = None,
    resume: PathLike | None = None,
    executor: Executor | None = None,
    tuned: bool = True,
    backend: str = "auto",
    progress: bool | None = None,
) -> SweepExplanation:
    """Trace and plan a sweep, without compiling or running it, and without writing a file.

    Args:
        trial: as for `sweep`.
        seeds: as for `sweep`. Their number affects the layout.
        grid: as for `sweep`.
        points: as for `sweep`.
        inputs: as for `sweep`.
        reduce: as for `sweep`.
        chunk: as for `sweep`.
        resume: as for `sweep`. Its layout does not depend on the number of seeds.
        executor: ignored. The explanation holds for a worker with this machine's platform.
        tuned: as for `sweep`.
        backend: as for `sweep`. `"cuda"` needs no GPU here, and for a trial that it does not
            support reports `"vmap"` and the cause, where `sweep` would raise.
        progress: ignored.

    Returns:
        A `SweepExplanation`: the backend and the layout, the reason for them, the number of
        programs and the grid axes that cause it, and the memory needed.

    Raises:
        MemoryError: if even the indices of the seeds and the cells, or the programs, do not fit.
        TypeError: as for `sweep`.
        ValueError: as for `sweep`.

    Examples:
        >>> def trial(key, size, rate):
        ...     return rate * jax.random.normal(key, size).sum()
        >>> explanation = explain_sweep(trial, 1000, {"size": [2, 4, 8], "rate": [0.1, 1.0]})
        >>> explanation.program_count, explanation.static_axes
        (3, ('size',))
    """
    arguments = parse_arguments(
        trial, seeds, grid, points, inputs, reduce, chunk, resume is not None, tuned, backend
    )
    arguments = arguments._replace(may_fall_back=backend == "cuda")
    if jax.config.values["jax_disable_jit"]:
        reason = "jax_disable_jit is set, so each run is a Python call."
        return SweepExplanation("none", "plain", reason, 0, (), 0)
    first = trace_program(arguments, *get_first_cell(arguments.axes, arguments.points))
    jobs = create_jobs(arguments, first, None)
    executables = [job.program.executable for job in jobs]
    program_count = len({executable.program_id for executable in executables})
    reasons: dict[tuple[str, str], str] = {}
    for executable in executables:
        schedule = executable.schedule
        reasons.setdefault((executable.backend_name, str(schedule.layout)), schedule.reason)
    size = estimate_result_size(arguments, first)
    reducer = arguments.reducer and CheckedReducer(arguments.reducer, first.output_types)
    call_count = system_resources.get_core_count()
    return SweepExplanation(
        backend=join_distinct(name for name, _ in reasons),
        layout=join_distinct(layout for _, layout in reasons),
        reason=" ".join(
            f"For {layout}: {reason}" if len(reasons) > 1 else reason
            for (_, layout), reason in reasons.items()
        ),
        program_count=program_count,
        static_axes=_find_compiling_axes(arguments, jobs),
        memory_bytes=size.total_bytes
        + (size.cell_count * reducer.cell_bytes if reducer else 0)
        + program_count * BYTES_PER_PROGRAM
        + max(executable.estimate_working_bytes(call_count) for executable in executables),
    )


def _find_compiling_axes(arguments: SweepArguments, jobs: list[Job]) -> tuple[str, ...]:
    """The grid axes along which the program changes."""
    static = {name: len(axis.values) for name, axis in arguments.axes.items() if not axis.is_traced}
    ids = np.reshape([id(job.program.executable.program_id) for job in jobs], [*static.values()])
    return tuple(name for axis, name in enumerate(static) if np.diff(ids, axis=axis).any())
