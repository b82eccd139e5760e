"""`sweep`: submit the chunks and collect their outputs."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from math import prod

import jax
from numpy.typing import ArrayLike

from jaxnn.compiler import track_interrupts
from jaxnn.io.atomic_write import PathLike
from jaxnn.io.pytrees import PyTree
from jaxnn.reducers import ReduceArgument
from jaxnn.sweeps import debugging
from jaxnn.sweeps.arguments import SweepArguments, parse_arguments
from jaxnn.sweeps.collection import Collector, RunCollector
from jaxnn.sweeps.devices import mark_abandoned
from jaxnn.sweeps.executors import ExecutorRunner, LocalRunner, prepare_executor
from jaxnn.sweeps.grid import Grid, Seeds, SeedSequence, Trial
from jaxnn.sweeps.program import KeyGenerators, Leaves
from jaxnn.sweeps.progress import create_progress_bar
from jaxnn.sweeps.provenance import describe_sweep
from jaxnn.sweeps.reduction import ReducingCollector, reduce_values
from jaxnn.sweeps.replay import SweepSpec
from jaxnn.sweeps.result import Result
from jaxnn.sweeps.scheduler import Runs, Tracer, get_run_arguments, plan_jobs, trace_program

CANCELLATION_TIMEOUT_SECONDS = 2
QUEUE_LENGTH_FACTOR = 16  # a reduced sweep's unmerged blocks, for each chunk that may be pending


class Interrupted(KeyboardInterrupt):
    """Raised by `sweep` on Ctrl-C, within about two seconds, with the runs that had finished.

    While the trial is still being traced, Ctrl-C raises a plain `KeyboardInterrupt`. XLA cannot
    cancel a computation, so chunks that had started continue in the background.

    Attributes:
        result: a `Result` for the seeds that had finished in every cell. With `reduce` and no such
            seed, its `values` is None.

    Examples:
        >>> try:
        ...     result = sweep(lambda key, rate: 2 * rate, 3, {"rate": [0.5, 2.0]})
        ... except Interrupted as interrupt:
        ...     result = interrupt.result
        >>> result.seeds.tolist()
        [0, 1, 2]
    """

    def __init__(self, result: Result) -> None:
        super().__init__(f"{len(result.seeds)} finished seed(s) are in this exception's .result")
        self.result = result


def sweep(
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
) -> Result:
    """Call `trial(key, **settings)` for every seed in every cell of a hyperparameter grid.

    Every call traces the trial again, and compiles only the programs that are new. The runs are
    split into chunks, which use all cores and local devices.

    Args:
        trial: a pure JAX function of a PRNG key and the settings (hyperparameters). It returns a
            pytree of arrays, whose shapes and dtypes are the same in every cell.
        seeds: a count, or a sequence of integers from 0 to 2**32 - 1. Seed `s` gets
            `jax.random.key(s)` in every cell, so cells can be compared seed by seed.
        grid: the values of each setting, as a list or as a dict from label to value. The cells are
            their Cartesian product. An axis of floats, or of floats and integers, is traced and
            shares one program. Every other value is static, and compiles a program of its own.
        points: settings that vary together, as in a random search: arrays with one row for each
            point. All are traced, including integers. Their axis follows those of the grid.
        inputs: results of earlier sweeps, by argument name. Each run receives that result's values
            for its own seed, and for its own values of the settings that both sweeps have. Any
            other axis of that result becomes a leading axis of the argument.
        reduce: a reducer from `jaxnn.reducers`, or a dict of them for some keys of the trial's
            output. The result holds its summary of each cell in place of the seed axis, and the
            memory does not grow with the seeds.
        chunk: the maximum number of runs in one call to a program. By default it is derived from
            the trial's shapes.
        resume: a checkpoint directory. Each finished chunk is written to it, and the runs that it
            holds for the same program are loaded instead of computed.
        executor: a `concurrent.futures.Executor` or a Dask client on which to run the chunks.
        tuned: whether to apply compiler optimizations. `False` runs plain `jax.vmap` in chunks, to
            check an unexpected result.
        backend: `"cpu"` for the compiler's CPU backend, `"vmap"` for the same as `tuned=False`, or
            `"auto"` for the first of those that supports the trial. `"cuda"` compiles the trial to
            one GPU kernel, and `"cuda_emulator"` runs that kernel on the CPU, for tests.
        progress: whether to show a progress bar. By default one appears after half a second, in a
            terminal or a Jupyter notebook.

    Returns:
        A `Result`, whose `values` have the leading axes `(*grid, points, seeds)`, or with `reduce`
        `(*grid, points)`.

    Raises:
        Interrupted: on Ctrl-C. It holds the seeds that had finished.
        MemoryError: before allocation, if the result, the grid or the programs do not fit in the
            free memory.
        RuntimeError: if this machine cannot run the named backend.
        TypeError: if the settings do not match the trial's signature, or the trial needs a
            concrete value for a traced setting.
        ValueError: if `seeds` or an axis is empty, the output shapes differ between cells, an input
            lacks a seed or a cell or has the name of a setting, a reducer's state changes shape,
            or the named backend does not support the trial.

    Examples:
        >>> result = sweep(lambda key, p: jax.random.bernoulli(key, p), 100, {"p": [0.0, 1.0]})
        >>> result.values.mean(axis=-1).tolist()
        [0.0, 1.0]
    """
    arguments = parse_arguments(
        trial, seeds, grid, points, inputs, reduce, chunk, resume is not None, tuned, backend
    )
    return run_sweep(arguments, resume, executor, progress)


def run_sweep(
    arguments: SweepArguments,
    checkpoint_directory: PathLike | None,
    executor: Executor | None,
    progress: bool | None,
    trace: Tracer = trace_program,
) -> Result:
    """Run a validated sweep. `trace` gives the program of its first cell."""
    executor = None if executor is None else prepare_executor(executor)
    if jax.config.values["jax_disable_jit"]:
        values, key_generators = debugging.run_sweep_eagerly(arguments)
        if arguments.reducer:
            values = reduce_values(arguments, arguments.reducer, values)
        provenance = describe_sweep(arguments, [])
        return _create_result(arguments, values, arguments.seeds, key_generators, provenance)

    with track_interrupts():
        jobs = plan_jobs(arguments, checkpoint_directory, trace)
    programs = [job.program for job in jobs]
    runner = LocalRunner(programs) if executor is None else ExecutorRunner(executor, programs)
    provenance = describe_sweep(arguments, programs)

    def create_result(collector: Collector) -> Result:
        values, seeds = collector.get_values()
        return _create_result(arguments, values, seeds, programs[0].key_generators, provenance)

    with create_progress_bar(prod(arguments.grid_shape) * len(arguments.seeds), progress) as bar:
        max_queue_length = QUEUE_LENGTH_FACTOR * runner.max_pending_chunks
        collector: Collector = (
            ReducingCollector(arguments, jobs, bar.update, max_queue_length)
            if arguments.reducer
            else RunCollector(arguments, jobs, bar.update)
        )
        try:
            with track_interrupts() as raise_if_interrupted:
                _run_chunks(arguments, collector, runner, raise_if_interrupted)
        except KeyboardInterrupt:
            raise Interrupted(create_result(collector)) from None
    return create_result(collector)


def _create_result(
    arguments: SweepArguments,
    values: PyTree,
    seeds: SeedSequence,
    key_generators: KeyGenerators,
    provenance: dict[str, object],
) -> Result:
    spec = SweepSpec(
        arguments.axes,
        arguments.points,
        arguments.layout_run_count,
        arguments.backend,
        inputs=arguments.inputs.results,
        key_generators=key_generators,
        is_reduced=arguments.reducer is not None,
    )
    labels = {name: axis.labels for name, axis in arguments.axes.items()}
    return Result(values, labels, seeds, arguments.points, spec, provenance)


def _run_chunks(
    arguments: SweepArguments,
    collector: Collector,
    runner: LocalRunner | ExecutorRunner,
    raise_if_interrupted: Callable[[], None],
) -> None:
    """Keep a bounded number of chunks pending, and store each one's outputs when it finishes."""
    pending: dict[Future[Leaves], Runs] = {}

    def collect_result(future: Future[Leaves]) -> None:
        collector.store_chunk(pending[future], future.result())
        del pending[future]

    try:
        while True:
            raise_if_interrupted()
            while len(pending) < runner.max_pending_chunks and (chunk := collector.take_chunk()):
                runs = get_run_arguments(arguments, chunk)
                pending[runner.submit_chunk(chunk.job.program, runs)] = chunk
            if not pending:
                return
            for future in wait(pending, timeout=1, return_when=FIRST_COMPLETED).done:
                collect_result(future)
    except KeyboardInterrupt:
        for future in _cancel_futures(pending):
            collect_result(future)
        raise
    except Exception:
        _cancel_futures(pending)
        raise
    finally:
        mark_abandoned(pending, runner.devices)


def _cancel_futures(futures: Iterable[Future[Leaves]]) -> list[Future[Leaves]]:
    """Cancel those that have not started, wait briefly for the rest, and return the successes."""
    started = [future for future in futures if future.done() or not future.cancel()]
    finished = wait(started, timeout=CANCELLATION_TIMEOUT_SECONDS).done
    return [future for future in finished if not (future.cancelled() or future.exception())]
