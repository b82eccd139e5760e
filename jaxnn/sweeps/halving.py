"""Successive halving: a chain of sweeps in which only the best points continue."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxnn import tables
from jaxnn.io.atomic_write import PathLike
from jaxnn.io.pytrees import PyTree
from jaxnn.sweeps.arguments import SweepArguments, parse_arguments
from jaxnn.sweeps.grid import Columns, Seeds, Settings, Trial, parse_points, select_rows
from jaxnn.sweeps.program import Program
from jaxnn.sweeps.result import Result
from jaxnn.sweeps.scheduler import Tracer, trace_program
from jaxnn.sweeps.sweep import run_sweep

BUDGET, CHECKPOINT = "budget", "checkpoint"  # the names of the trial's further arguments


@dataclass(frozen=True, eq=False, repr=False)
class HalvingResult:
    """The result of `run_successive_halving`. It prints as a table with a row for each round.

    Attributes:
        best_point: the settings of the best point of the last round.
        best_index: its row in the `points` of the search.
        rounds: the `Result` of each round. Its `points` also hold the round's `budget`.
        point_indices: for each round, the rows of its points in the `points` of the search.
        scores: for each round, the mean over the seeds of each of its points' metric.
    """

    best_point: dict[str, Any]
    best_index: int
    rounds: list[Result]
    point_indices: list[np.ndarray]
    scores: list[np.ndarray]

    def __repr__(self) -> str:
        budgets = np.cumsum([result.points[BUDGET][0] for result in self.rounds])
        rows: list[Sequence[object]] = [("budget", "points", "score of the best point")]
        for budget, indices, scores in zip(budgets, self.point_indices, self.scores, strict=True):
            rows.append((budget, len(indices), f"{scores[indices == self.best_index][0]:.4g}"))
        return f"Best: point {self.best_index}, {self.best_point}\n{tables.aligned(rows)}"


def run_successive_halving(
    trial: Trial,
    seeds: Seeds,
    points: Mapping[str, ArrayLike],
    *,
    budgets: Sequence[int],
    metric: Callable[[PyTree], ArrayLike] | None = None,
    higher_is_better: bool = False,
    chunk: int | None = None,
    resume: PathLike | None = None,
    executor: Executor | None = None,
    tuned: bool = True,
    backend: str = "auto",
    progress: bool | None = None,
) -> HalvingResult:
    """Search `points` by successive halving: train all briefly, and continue only the best.

    When the budget grows k-fold, the best 1/k of the points continue, rounded up. Points are
    ranked by the mean of `metric` over the seeds, and NaN ranks last. The search compiles two
    programs, one that starts a run and one that continues it, for any number of rounds and points.

    Args:
        trial: `trial(key, budget, checkpoint, **settings)` trains for `budget` further epochs or
            steps, a traced integer. `checkpoint` is None in the first round, and then the run's
            own output from the previous round. With `fit`, pass `epochs=budget` and
            `resume=checkpoint`, and return the `Fit`.
        seeds: as for `sweep`. Every point runs with all of them, and a run keeps its key.
        points: as for `sweep`: the candidates.
        budgets: the total budget of a run at the end of each round, as increasing integers.
        metric: a function from a round's `values` to an array of shape `(points, seeds)`. The
            default is their attribute `loss`, which for a `Fit` is the loss on its validation set
            if it has one.
        higher_is_better: whether to maximize `metric`.
        chunk: as for `sweep`.
        resume: as for `sweep`. The same call continues an interrupted search.
        executor: as for `sweep`.
        tuned: as for `sweep`.
        backend: as for `sweep`.
        progress: as for `sweep`, with a bar for each round.

    Returns:
        A `HalvingResult`, with the best point and the `Result` of every round.

    Raises:
        ValueError: if `budgets` is not increasing, `metric` has the wrong shape, or it is NaN for
            every point of a round.

    Examples:
        >>> def descend(key, budget, checkpoint, rate):
        ...     loss = 1.0 if checkpoint is None else checkpoint
        ...     return loss * abs(1 - rate) ** budget
        >>> points = {"rate": [0.1, 0.5, 0.9, 2.5]}
        >>> search = run_successive_halving(descend, 1, points, budgets=[1, 2, 4], metric=abs)
        >>> search.best_point, [len(indices) for indices in search.point_indices]
        ({'rate': 0.9}, [4, 2, 1])
    """
    increments, columns = _parse_budgets(budgets), parse_points(points, {})
    if not columns or {BUDGET, CHECKPOINT} & columns.keys():
        raise ValueError(
            f"points must have settings, none of them named {BUDGET!r} or {CHECKPOINT!r}; got "
            f"{list(columns)}."
        )
    indices = np.arange(len(next(iter(columns.values()))))
    rounds: list[Result] = []
    point_indices: list[np.ndarray] = []
    scores: list[np.ndarray] = []
    options, trace = (chunk, resume is not None, tuned, backend), _create_caching_tracer()
    for index, increment in enumerate(increments):
        round_points = select_rows(columns, indices) | {BUDGET: np.full(len(indices), increment)}
        if index == 0:
            grid = {CHECKPOINT: [None]}
            first = parse_arguments(trial, seeds, grid, round_points, None, None, *options)
            result = run_sweep(first, resume, executor, progress).select(**{CHECKPOINT: None})
        else:
            # The budget differs between the rounds, so it must not take part in the matching.
            inputs = {CHECKPOINT: replace(result, points=select_rows(columns, point_indices[-1]))}
            arguments = parse_arguments(trial, seeds, None, round_points, inputs, None, *options)
            # With the layout of the first round, the number of survivors changes no program.
            arguments = arguments._replace(
                layout_run_count=first.layout_run_count, chunk_size=first.chunk_size
            )
            result = run_sweep(arguments, resume, executor, progress, trace)
        rounds.append(result)
        point_indices.append(indices)
        scores.append(_compute_scores(result, metric))
        ranking = np.argsort(-scores[-1] if higher_is_better else scores[-1], kind="stable")
        is_last = index == len(increments) - 1
        count = 1 if is_last else -(-len(indices) * int(budgets[index]) // int(budgets[index + 1]))
        indices = indices[np.sort(ranking[:count])]
    best_point = {name: column[indices[0]].tolist() for name, column in columns.items()}
    return HalvingResult(best_point, int(indices[0]), rounds, point_indices, scores)


def _create_caching_tracer() -> Tracer:
    """Trace once for all rounds whose checkpoints have the same structure and shapes."""
    programs: dict[Hashable, Program] = {}

    def get_or_trace(arguments: SweepArguments, static: Settings, traced: Columns) -> Program:
        leaf_types, treedef = jax.tree.flatten(arguments.inputs.types)
        if (key := (treedef, *leaf_types)) not in programs:
            programs[key] = trace_program(arguments, static, traced)
        return programs[key]

    return get_or_trace


def _parse_budgets(budgets: Sequence[int]) -> np.ndarray:
    """The budget that each round adds."""
    array = np.asarray(budgets)
    if array.ndim == 1 and len(array) and array.dtype.kind in "iu":
        increments = np.diff(array.astype(np.int64), prepend=0)
        if increments.min() > 0:
            return increments
    raise ValueError(
        f"budgets must be increasing positive integers, such as [10, 40, 160]; got {budgets!r}."
    )


def _compute_scores(result: Result, metric: Callable[[PyTree], ArrayLike] | None) -> np.ndarray:
    if metric is None and not hasattr(result.values, "loss"):
        raise ValueError(
            "The trial's output has no attribute loss, as a Fit has. Pass metric=, such as "
            'metric=lambda values: values["error"].'
        )
    values = np.asarray(result.values.loss if metric is None else metric(result.values), float)
    if values.shape != (shape := (len(result.points[BUDGET]), len(result.seeds))):
        raise ValueError(f"metric has shape {values.shape}; expected (points, seeds) = {shape}.")
    with np.errstate(invalid="ignore"):
        scores = values.mean(axis=-1)
    if np.isnan(scores).all():
        raise ValueError(f"metric is NaN for all {len(scores)} points of a round, so none is best.")
    return scores
