"""Run a study: parse its options, write its output files, and evaluate its claims."""

import argparse
import inspect
import json
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
lazy from distributed import Client

import jaxnn
from experiments import Trial
from experiments.harness import claims, print_figures, report
from experiments.harness.claims import Claim, Measured
from jaxnn.reducers import CellReducer
from jaxnn.sweeps.provenance import describe_environment

MIN_COLUMN_WIDTH = 2  # inches


@dataclass(frozen=True)
class Options:
    """Options of every study."""

    first_seed: int = 0
    """The first of the consecutive seeds."""
    resume: Path | None = None
    """The checkpoint directory. Completed chunks are saved there, and reused by a later run."""
    scheduler: str | None = None
    """The address of a Dask scheduler on which to run the sweeps."""
    out: Path = Path("results")
    """The results directory. The study writes to the subdirectory of its own name."""
    column_width: float = 6.75
    """The width of the PDF figures, in inches: for example 3.25 for one of two columns."""

    def __post_init__(self) -> None:
        if not MIN_COLUMN_WIDTH <= self.column_width < np.inf:
            raise SystemExit(
                f"--column-width must be at least {MIN_COLUMN_WIDTH} inches; got "
                f"{self.column_width}."
            )


class Study:
    """Runs the sweeps of a study, and collects its tables, figures and claims.

    `run` creates one and passes it to the study's `main`.

    A claim holds if the allowed range contains the whole confidence interval of the measurement,
    and fails if the two are disjoint or the value is NaN. Otherwise it is inconclusive. A claim
    on an array must hold for every element, and the report shows the worst element.

    Args:
        output_directory: An existing directory for the CSV files and figures.
        options: The command-line options that all studies share.
        executor: The executor for `jaxnn.sweep`. None runs the sweeps in this process.

    Attributes:
        key: The PRNG key of the first seed, for random numbers outside a sweep.
        claims: The claims evaluated so far, in order.
        captions: The caption of each image in the report, by file name.
        provenance: The provenance of each sweep, by name.

    Examples:
        >>> study = Study(Path("results"), Options())
        >>> study.above("Accuracy", jaxnn.stats.Estimate(0.92, 0.88, 0.96), 0.9)
        >>> study.claims[0].verdict
        'INCONCLUSIVE'
    """

    def __init__(
        self, output_directory: Path, options: Options, executor: Executor | None = None
    ) -> None:
        self.output_directory, self.options, self.executor = output_directory, options, executor
        self.key = jax.random.key(options.first_seed)
        self.claims: list[Claim] = []
        self.captions: dict[str, str] = {}
        self.provenance: dict[str, dict[str, Any]] = {}

    def sweep(
        self,
        name: str,
        trial: Trial,
        seeds: int,
        at_points: Mapping[str, np.ndarray] | None = None,
        with_inputs: Mapping[str, Any] | None = None,
        with_reducer: CellReducer | Mapping[str, Any] | None = None,
        **grid: Sequence[object] | Mapping[Any, object] | np.ndarray,
    ) -> jaxnn.Result:
        """Call `jaxnn.sweep` with the study's options, and write its result to files.

        Each run's scalars go to a CSV file. If the trial returns arrays, such as histories, the
        whole result also goes to an npz file, which `jaxnn.load` reads.

        Args:
            name: The stem of the files.
            trial: A pure JAX function of a PRNG key and the hyperparameters.
            seeds: The number of seeds, counted from `--first-seed`.
            at_points: The `points` of `jaxnn.sweep`.
            with_inputs: Its `inputs`.
            with_reducer: Its `reduce`. The CSV file then has a row for each cell.
            **grid: The values of each hyperparameter: the `grid` of `jaxnn.sweep`.

        Returns:
            The result.

        Examples:
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     study = Study(Path(directory), Options(first_seed=5))
            ...     study.sweep("constant", lambda key: 1.0, 3).seeds.tolist()
            [5, 6, 7]
        """
        result = jaxnn.sweep(
            trial,
            range(self.options.first_seed, self.options.first_seed + seeds),
            grid,
            points=at_points,
            inputs=with_inputs,
            reduce=with_reducer,
            resume=self.options.resume,
            executor=self.executor,
        )
        self.provenance[name] = result.provenance
        batch_ndim = len(grid) + bool(at_points) + (with_reducer is None)
        scalars = jax.tree.map(
            lambda leaf: leaf if leaf.ndim == batch_ndim else None, result.values
        )
        if jax.tree.leaves(scalars):
            replace(result, values=scalars).to_csv(self.output_directory / f"{name}.csv")
        if any(leaf.ndim > batch_ndim for leaf in jax.tree.leaves(result.values)):
            jaxnn.save(self.output_directory / f"{name}.npz", result)
        return result

    def table(self, name: str, **columns: ArrayLike) -> None:
        """Write columns to a CSV file.

        Args:
            name: The stem of the CSV file.
            **columns: The values of each column. They are broadcast together and flattened.

        Examples:
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     Study(Path(directory), Options()).table("errors", width=[4, 8], depth=2)
            ...     Path(directory, "errors.csv").read_text().split()
            ['width,depth', '4,2', '8,2']
        """
        flat_columns = map(np.ravel, np.broadcast_arrays(*columns.values()))
        with open(self.output_directory / f"{name}.csv", "w", encoding="utf-8", newline="") as file:
            jaxnn.tables.write_csv(file, dict(zip(columns, flat_columns, strict=True)))

    @contextmanager
    def figure(
        self,
        name: str,
        caption: str,
        columns: int = 1,
        rows: int = 1,
        height: float = 0,
        cover: int | None = None,
        **options: Any,
    ) -> Iterator[Any]:
        """Create a figure for the report, and save it when the block exits.

        It is written as PNG, as a PDF of `--column-width`, and as a CSV file of its lines.

        Args:
            name: The stem of the files.
            caption: The caption in the report.
            columns: The number of columns of panels.
            rows: The number of rows of panels.
            height: The height in inches. 0 derives it from the panel size.
            cover: The index of the panel that becomes the study's thumbnail in the report. By
                default, the thumbnail is the first panel of the study's first figure.
            **options: Keyword arguments for Matplotlib's `Figure.subplots`.

        Yields:
            The Matplotlib `Axes`, or an array of them if there are several panels.

        Examples:
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     study = Study(Path(directory), Options())
            ...     with study.figure("loss", "Training loss by epoch.") as ax:
            ...         lines = ax.plot([3, 2, 1])
            >>> study.captions
            {'loss.png': 'Training loss by epoch.'}
        """
        panel_width = min(4.2, 14 / columns) if columns > 1 else max(5.5, 1.2 * height)
        figure = Figure((panel_width * columns, height or min(4.2, 0.9 * panel_width) * rows))
        yield (panels := figure.subplots(rows, columns, **options))
        figure.savefig(path := self.register_image(f"{name}.png", caption))
        if cover is not None or not (self.output_directory / report.THUMBNAIL_FILENAME).exists():
            report.save_thumbnail(path, figure.axes[cover or 0].get_position().extents)
        print_figures.save_lines(figure, self.output_directory / f"{name}-lines.csv")
        panel_grid, width = np.reshape(panels, (rows, columns)), self.options.column_width
        print_figures.save_pdf(figure, panel_grid, path.with_suffix(".pdf"), width)

    def register_image(self, filename: str, caption: str) -> Path:
        """Add an image that the caller saves, such as an animation, to the report.

        Args:
            filename: The name of the image file, with its extension.
            caption: The caption in the report.

        Returns:
            The path at which to save the image.

        Examples:
            >>> Study(Path("results"), Options()).register_image("run.gif", "One run.").parts
            ('results', 'run.gif')
        """
        self.captions[filename] = caption
        return self.output_directory / filename

    def above(self, text: str, measured: Measured, bound: ArrayLike) -> None:
        """Claim that a measurement is at least `bound`.

        Args:
            text: The description of the claim in the report.
            measured: A number, an array, or an `Estimate`, whose whole interval is compared.
            bound: The inclusive lower bound. It is broadcast against `measured`.

        Examples:
            >>> study = Study(Path("results"), Options())
            >>> study.above("Accuracy", [0.95, 0.91], 0.9)
            >>> study.claims[0].verdict, study.claims[0].measured
            ('holds', '0.91, worst of 2')
        """
        self.claims.append(claims.check_lower_bound(text, measured, bound))

    def below(self, text: str, measured: Measured, bound: ArrayLike) -> None:
        """Claim that a measurement is at most `bound`.

        Args:
            text: The description of the claim in the report.
            measured: A number, an array, or an `Estimate`, whose whole interval is compared.
            bound: The inclusive upper bound. It is broadcast against `measured`.

        Examples:
            >>> study = Study(Path("results"), Options())
            >>> study.below("Test error", 0.2, 0.1)
            >>> study.claims[0].verdict
            'FAILS'
        """
        self.claims.append(claims.check_upper_bound(text, measured, bound))

    def near(
        self, text: str, measured: Measured, expected: ArrayLike, tolerance: ArrayLike = 0.0
    ) -> None:
        """Claim that a measurement is within `tolerance` of `expected`: an equivalence test.

        Args:
            text: The description of the claim in the report.
            measured: A number, an array, or an `Estimate`, whose whole interval is compared.
            expected: The expected value. It is broadcast against `measured`.
            tolerance: The absolute tolerance, which may differ by element. An interval of nonzero
                width needs a positive tolerance.

        Raises:
            ValueError: If `tolerance` is negative or not finite.

        Examples:
            >>> study = Study(Path("results"), Options())
            >>> study.near("Slope", jaxnn.stats.Estimate(2.0, 1.9, 2.1), 2, tolerance=0.25)
            >>> study.claims[0].verdict, study.claims[0].expected
            ('holds', '2 ± 0.25')
        """
        self.claims.append(claims.check_equivalence(text, measured, expected, tolerance))


def run(main: Callable[..., None]) -> None:
    """Run a study as a command-line program, print its claims, and update the report.

    The study is named after the file that defines `main`. It writes its figures, CSV files and
    study.json to the subdirectory of that name in `--out`, and only once `main` has returned.
    Every study has the options `--first-seed`, `--resume`, `--scheduler`, `--out` and
    `--column-width`.

    Args:
        main: Called as `main(study, **settings)` with a `Study`. Each further parameter becomes a
            command-line option. The first paragraph of its docstring is the study's question in
            the report. If the docstring starts with `Args:`, the module's docstring supplies it.

    Raises:
        SystemExit: If a claim fails or is inconclusive, or on a keyboard interrupt.

    Examples:
        >>> from unittest import mock
        >>> def main(study: Study, seeds: int = 10) -> None:
        ...     '''Are there enough seeds?'''
        ...     study.above("Seeds", seeds, 100)
        >>> with (
        ...     tempfile.TemporaryDirectory() as directory,
        ...     mock.patch("sys.argv", ["study", "--seeds", "200", "--out", directory]),
        ...     mock.patch("jaxnn.reuse_compiled_programs"),
        ... ):
        ...     run(main)  # doctest: +ELLIPSIS, +NORMALIZE_WHITESPACE
        <BLANKLINE>
        ... expected measured
        Seeds ≥ 100 200 holds
        ...
    """
    name, docstring = Path(inspect.getfile(main)).stem, inspect.getdoc(main) or ""
    if docstring.startswith("Args:"):
        docstring = f"{main.__globals__['__doc__'] or ''}\n\n{docstring}"
    settings, options = _parse_arguments(main, name, docstring)
    output_directory = options.out / name
    jaxnn.reuse_compiled_programs()
    options.out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.enter_context(jaxnn.plot.style())
        # Staging the output keeps the previous results intact if `main` raises.
        staging = stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=options.out))
        executor = _connect_to_cluster(stack, options.scheduler) if options.scheduler else None
        study, environment = Study(Path(staging), options, executor), describe_environment()
        try:
            main(study, **settings)
        except KeyboardInterrupt:
            message = "Interrupted. Pass --resume DIRECTORY to checkpoint completed chunks."
            raise SystemExit(message) from None
        _write_summary(study, name, docstring, settings, environment)
        shutil.copytree(
            staging, output_directory, dirs_exist_ok=True, copy_function=shutil.copyfile
        )
        output_directory.chmod(options.out.stat().st_mode)
    report.write_report(options.out)

    rows = [(claim.text, claim.expected, claim.measured, claim.verdict) for claim in study.claims]
    print(f"\n{jaxnn.tables.aligned([(name.upper(), 'expected', 'measured', ''), *rows])}")
    print(f"Figures and numbers: {output_directory}. Report: {options.out / 'index.html'}")
    if not all(claim.holds for claim in study.claims):
        raise SystemExit(_describe_failures(study.claims))


def _parse_arguments(
    main: Callable[..., None], name: str, docstring: str
) -> tuple[dict[str, object], Options]:
    """Parse `sys.argv` into the keyword arguments of `main` and the shared options."""

    def collect_arguments(study: Options, **settings: object) -> tuple[dict[str, object], Options]:
        return settings, study

    first, *rest = inspect.signature(main).parameters.values()
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in (first.replace(name="study", annotation=Options), *rest)
    ]
    collect_arguments.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    collect_arguments.__annotations__ = {
        parameter.name: _infer_parameter_type(parameter) for parameter in parameters
    }
    collect_arguments.__doc__ = docstring
    return tyro.cli(
        collect_arguments, prog=f"make {name} ARGS=", config=(tyro.conf.OmitArgPrefixes,)
    )


def _infer_parameter_type(parameter: inspect.Parameter) -> object:
    is_annotated = parameter.annotation is not parameter.empty
    return parameter.annotation if is_annotated else type(parameter.default)


def _connect_to_cluster(stack: ExitStack, address: str) -> Executor:
    return stack.enter_context(Client(address)).get_executor()


def _write_summary(
    study: Study,
    name: str,
    docstring: str,
    settings: dict[str, object],
    environment: dict[str, Any],
) -> None:
    """Write claims.csv and study.json."""
    columns = {field: [getattr(claim, field) for claim in study.claims] for field in Claim._fields}
    study.table("claims", **columns)
    arguments = shlex.join(_remove_location_options(sys.argv[1:]))
    summary = {
        "question": " ".join(docstring.split("\n\n")[0].split()),
        "command": f'make {name} ARGS="{arguments}"' if arguments else f"make {name}",
        "settings": settings | {"first_seed": study.options.first_seed},
        "provenance": environment | {"sweeps": study.provenance},
        "figures": study.captions,
        "claims": [claim._asdict() for claim in study.claims],
    }
    (study.output_directory / "study.json").write_text(json.dumps(summary, indent=1, default=str))


def _remove_location_options(arguments: list[str]) -> list[str]:
    """Drop the options that name a path or a host. They change no result, and may be private."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--out", "--resume", "--scheduler")
    return parser.parse_known_args(arguments)[1]


def _describe_failures(evaluated_claims: Sequence[Claim]) -> str:
    inconclusive_count = sum(claim.inconclusive for claim in evaluated_claims)
    failure_count = sum(not claim.holds for claim in evaluated_claims) - inconclusive_count
    message = f"{failure_count} claim(s) failed."
    if inconclusive_count:
        message += (
            f" {inconclusive_count} claim(s) inconclusive: the confidence interval is too wide."
            " More seeds may narrow it."
        )
    return message
