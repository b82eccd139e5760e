"""`jaxnn fit`, `predict` and `play`. JAX and pandas are imported only after argument parsing."""

import gc
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

lazy from jaxnn import reuse_compiled_programs, tables, tabular
lazy from jaxnn.io.npz_format import read_file
lazy from jaxnn.io.records import FormatError
lazy from jaxnn.play import serve
lazy from jaxnn.tabular import TableWarning, commands, report
lazy from jaxnn.tabular.ingest.cell_parsing import ParseOptions, create_parse_options
lazy from jaxnn.tabular.ingest.schema_inference import infer_parse_options
lazy from jaxnn.tabular.ingest.table_reader import Table, read_table

ColumnNames = Annotated[
    list[list[str]], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="COLUMN ...")
]
LineRanges = Annotated[list[str], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="LINES")]
Tokens = Annotated[list[str], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="WORD")]


@dataclass(frozen=True)
class ReaderOptions:
    """How to read the file, where it is ambiguous."""

    separator: str | None = None
    """The character between cells, or "tab" or "space"."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    dates: Literal["day-first", "month-first"] | None = None
    """The order in dates such as 01/02/2031."""
    latest_year: Annotated[int | None, tyro.conf.arg(metavar="YEAR")] = None
    """The latest year that a two-digit year can mean."""
    header: tyro.conf.FlagCreatePairsOff[bool] = False
    """The first row names the columns."""
    no_header: tyro.conf.FlagCreatePairsOff[bool] = False
    """The first row is data."""
    skip_rows: LineRanges = field(default_factory=list)
    """The numbers of lines that are not data, such as 2 or 1-3,5. The first line is 1."""
    percent: Literal["points", "fraction"] | None = None
    """Whether 45% equals a plain 45, or 0.45."""
    blank: Tokens = field(default_factory=list)
    """Words or numbers that mark a missing value, in addition to NA, ? and similar."""
    keep: Tokens = field(default_factory=list)
    """Words such as NA or Total that are a category here."""
    encoding: str = "utf-8-sig"
    """The character encoding of a text file."""
    sheet: str | None = None
    """The sheet to read. By default, the first visible one that is not empty."""

    def read_table(
        self,
        path: Path,
        expected_names: list[str],
        ignored_column_count: int,
        categories: Iterable[str] = (),
        **layout: Any,
    ) -> tuple[Table, ParseOptions]:
        """Return the file's cells, and the options with which to parse them."""
        names = "decimal", "dates", "latest_year", "percent", "blank", "keep"
        options = create_parse_options({name: getattr(self, name) for name in names})
        table = read_table(
            path,
            expected_names,
            ignored_column_count=ignored_column_count,
            separator=self.separator,
            header=self.header if self.header != self.no_header else None,
            encoding=self.encoding,
            sheet=self.sheet,
            skipped_lines=commands.parse_line_ranges(self.skip_rows),
            categories={*categories, *options.keep},
            **layout,
        )
        return table, options._replace(separator=table.separator)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Imported modules and cells stay alive, so scanning them for cycles only costs time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@_pause_garbage_collection()
def fit(
    file: Path,
    /,
    *,
    target: str,
    out: Path,
    task: Literal["classify", "regress"] | None = None,
    model: str = "ensemble",
    drop: ColumnNames = [],  # noqa: B006 (never mutated)
    category: ColumnNames = [],  # noqa: B006
    number: ColumnNames = [],  # noqa: B006
    similar: Literal["merge", "keep"] | None = None,
    group: ColumnNames = [],  # noqa: B006
    time: Annotated[str | None, tyro.conf.arg(metavar="COLUMN")] = None,
    remember_subjects: tyro.conf.FlagCreatePairsOff[bool] = False,
    seed: int = 0,
    plot: Path | None = None,
    reader: ReaderOptions = ReaderOptions(),
) -> None:
    """Learn to predict one column of a table from the others.

    Args:
        file: a table as text (CSV and the like) or as a spreadsheet.
        target: the column to predict. Without a header, its number or "last".
        out: where to write the model.
        task: by default, words and class numbers are classified, and other numbers regressed.
        model: "ensemble", "perceptron", or one network's hidden sizes, such as 8,8.
        drop: columns to exclude.
        category: columns to read as categories, whatever they look like.
        number: columns to read as numbers, even if they look like IDs.
        similar: whether words such as Sport and sport are one category.
        group: columns that name a row's subject or site. The model is then for new ones.
        time: the column that orders the rows in time. The model is then for later rows.
        remember_subjects: learn from subject IDs and store them, to recognize known subjects.
            Anyone with the model can then check whether an ID was in the table.
        seed: the seed for the cross-validation folds and the initial weights.
        plot: where to plot the out-of-fold predictions, such as fit.png.
    """
    _check_output_paths(file, out, plot)
    sizes = model.split(",")
    if model not in ("ensemble", "perceptron") and not all(n.isdecimal() for n in sizes):
        raise ValueError(
            f'--model takes "ensemble", "perceptron" or sizes such as 8,8; got {model!r}.'
        )
    ignored_count = 2 + sum(name.count(",") + 1 for names in drop for name in names)
    table, options = reader.read_table(file, [target], ignored_count)
    target = commands.find_column(target, table)
    dropped, categorical, numeric, group_columns = (
        commands.find_columns(names, table) for names in (drop, category, number, group)
    )
    time = time and commands.find_column(time, table)
    if target in dropped + group_columns:
        raise ValueError(f"The target {target!r} cannot be given to --drop or --group.")
    excluded = dict.fromkeys(dropped, "--drop") | dict.fromkeys(group_columns, "--group")
    kinds = dict.fromkeys(numeric, "number") | dict.fromkeys(categorical, "category")
    options = infer_parse_options(
        options._replace(similar=similar),
        (cells for name, cells in table.cells.items() if name not in [*excluded, *categorical]),
    )
    task = task or ("classify" if target in categorical else None)
    cells, notes = commands.select_usable_rows(table.cells, target, task, options)
    estimator_class, y = commands.parse_targets(cells[target], task, options)
    inputs = cells.drop(columns=[target, *excluded])
    estimator = estimator_class(
        model=tuple(map(int, sizes)) if sizes[0].isdecimal() else model,
        kinds={name: kind for name, kind in kinds.items() if name in inputs},
        random_state=seed,
        spelling=options._asdict(),
        remember_subjects=remember_subjects,
    )

    reuse_compiled_programs()
    if sys.stderr.isatty():
        print(f"Training on {len(cells):,} rows …", file=sys.stderr)
    groups = commands.build_group_labels(cells[group_columns], options) if group_columns else None
    with warnings.catch_warnings(action="ignore", category=TableWarning):  # the report has them
        estimator.fit(inputs, y, groups=groups, times=cells[time] if time else None)
    estimator.layout_ = commands.get_skipped_layout(
        table, commands.parse_line_ranges(reader.skip_rows)
    )
    estimator.save(out)
    output_kind = f"one of {len(set(y))} classes" if hasattr(estimator, "classes_") else "a number"
    hint = "" if task else " (--task changes that)"
    print(
        f"Learned {target!r}, as {output_kind}{hint}, from {len(cells):,} rows.",
        *table.notes,
        *notes,
        sep="\n",
    )
    print(f"\n{report.format_report(estimator, excluded)}\n\nWrote {out}")
    if plot:
        report.plot_predictions(estimator, y, target, plot)
        print(f"Wrote {plot}")


@_pause_garbage_collection()
def predict(
    model: Path,
    file: Path,
    /,
    *,
    interval: float | None = None,
    reader: ReaderOptions = ReaderOptions(),
) -> None:
    """Write a prediction for each row of a table, as CSV on standard output.

    Args:
        model: the file that `jaxnn fit` wrote.
        file: a table with the model's columns, in any order.
        interval: also give bounds that contain this proportion of the targets, such as 0.9.
    """
    _check_input_paths(model, file)
    estimator = tabular.load(model)
    names = [column.name for column in estimator.columns_]
    labels, layout = commands.get_known_labels(estimator), getattr(estimator, "layout_", {})
    table, options = reader.read_table(file, names, len(names), labels, **layout)
    frame = commands.align_columns(estimator, table)
    options = infer_parse_options(
        options, (cells for name, cells in table.cells.items() if name not in names)
    )
    rows, notes = commands.select_predicted_rows(table.cells, options, labels)
    reuse_compiled_programs()
    with warnings.catch_warnings(record=True, action="always", category=TableWarning) as caught:
        columns = commands.compute_output_columns(estimator, frame.loc[rows], interval, options)
    for note in [*table.notes, *notes, *(warning.message for warning in caught)]:
        print(f"jaxnn: {note}", file=sys.stderr)
    columns = commands.expand_output_columns(columns, rows, frame.index)
    if sys.stdout.isatty():  # a file gets each label as it was written
        columns = report.escape_output_columns(columns)
    tables.write_csv(sys.stdout, columns)


def play(*, port: int = 5006, browser: bool = True) -> None:
    """Watch one neuron learn, or hundreds of networks at once, on a page in your browser.

    Args:
        port: the port to listen on, on localhost only. If it is in use, a free one is chosen.
        browser: open the page.
    """
    with _pause_garbage_collection():
        reuse_compiled_programs()
        start_server = serve  # resolves the lazy import of Bokeh and the playground
    start_server(port, browser=browser)


def main() -> None:
    """Run a command. Invalid input gives a one-line message and a non-zero exit status."""
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        subcommands: dict[str, Callable[..., None]] = {"fit": fit, "predict": predict, "play": play}
        tyro.extras.subcommand_cli_from_dict(
            subcommands,
            prog="jaxnn",
            description="Predict a column of a table with small networks, or watch them learn.",
            config=(tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone),
        )
        sys.stdout.flush()
    except BrokenPipeError:  # the consumer, such as head, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except MemoryError as error:
        sys.exit(f"jaxnn: Out of memory. Use fewer rows or columns. {error}".strip())
    except (ValueError, OSError, ModuleNotFoundError) as error:
        sys.exit(f"jaxnn: {' '.join(str(error).splitlines())}")
    except KeyboardInterrupt:
        sys.exit(130)


def _check_input_paths(*paths: Path) -> None:
    for path in paths:
        if not path.exists() or path.is_dir():
            raise ValueError(f"There is no file {path}.")


def _check_output_paths(file: Path, out: Path, plot: Path | None) -> None:
    _check_input_paths(file)
    for path in filter(None, (out, plot)):
        if path.exists() and path.samefile(file):
            raise ValueError(f"Writing {path} would overwrite the input. Choose another name.")
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"Cannot write {path}. Name a file in a directory that exists.")
    if out.is_file() and out.stat().st_size and not _is_model_file(out):
        raise ValueError(f"{out} is not a model, and --out would replace it. Choose another name.")
    if plot and (plot.resolve() == out.resolve() or plot.suffix not in (".png", ".pdf", ".svg")):
        raise ValueError("--plot takes a file of its own that ends in .png, .pdf or .svg.")


def _is_model_file(path: Path) -> bool:
    try:
        return read_file(path)[0] == "model"
    except FormatError:
        return False
