"""The text report and the plot that `jaxnn fit` produces."""

from pathlib import Path

import numpy as np
lazy from matplotlib.figure import Figure

import jaxnn
from jaxnn import tables
from jaxnn.tabular.diagnostics import describe_subjects
from jaxnn.tabular.estimators import Classifier, Regressor
from jaxnn.tabular.ingest.columns import IDENTIFIER_KIND, Column
from jaxnn.tabular.messages import escape_control_characters, join_truncated
from jaxnn.tabular.validation.subjects import SUBJECT_KIND

MAX_PLOTTED_POINTS = 5000


def format_report(estimator: Classifier | Regressor, excluded: dict[str, str]) -> str:
    """The schema, the notes, and the cross-validation scores beside those of the baselines.

    `excluded` maps the name of a column to the command-line option that excluded it.
    """
    schema = [(column.name, _describe_column(column)) for column in estimator.columns_]
    schema += [(name, f"left out: {option}") for name, option in excluded.items()]
    sections = [_align_rows([("Column", "Read as"), *schema])]
    if estimator.notes_:
        sections.append("\n".join(estimator.notes_))
    sections += [_format_scores(estimator, estimator.case_), _format_verdict(estimator.beats_)]
    other_scenarios = [name for name in estimator.scores_by_case_ if name != estimator.case_]
    subjects = estimator.cases_[estimator.case_].selector.subjects
    if subjects and not subjects.can_recognize(estimator.columns_):
        other_scenarios.remove("known subjects")  # no row counts as known
    sections += [_format_scores(estimator, name) for name in other_scenarios]
    if estimator.model != "ensemble" and len(estimator.params_) == 1:
        sections.append(_format_weights(estimator))
    return "\n\n".join(sections)


def escape_output_columns(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Escape the control characters in the class labels that `jaxnn predict` writes."""
    labels = np.array(list(map(escape_control_characters, columns["prediction"])), object)
    escaped = columns | {"prediction": labels}
    return {escape_control_characters(name): values for name, values in escaped.items()}


def plot_predictions(
    estimator: Classifier | Regressor, y: np.ndarray, target: str, path: Path
) -> None:
    """Plot the out-of-fold predictions against `y`, as a confusion matrix or a scatter plot."""
    target = escape_control_characters(target)
    with jaxnn.plot.style():
        figure, predictions = Figure((6, 5)), estimator.out_of_fold_
        ax = figure.subplots()
        validated = ~np.isnan(predictions.reshape(len(y), -1)[:, 0])
        y, predictions = y[validated], predictions[validated]
        if isinstance(estimator, Classifier):
            classes = list(map(escape_control_characters, estimator.classes_))
            counts = np.zeros((len(classes),) * 2)
            actual = np.searchsorted(estimator.classes_, y)
            np.add.at(counts, (actual, predictions.argmax(axis=1)), 1)
            axes = {target: classes, f"predicted {target}": classes}
            jaxnn.plot.heat_map(ax, counts, axes, "rows")
        else:
            sample = slice(None, None, -(-len(y) // MAX_PLOTTED_POINTS))
            ax.plot(y[sample], predictions[sample], "o", ms=4, alpha=0.5, mew=0)
            ax.axline((y[0], y[0]), slope=1, color="black", lw=1)
            ax.set_xlabel(target, parse_math=False)
            ax.set_ylabel(f"predicted {target}", parse_math=False)
        ax.set_title(f"Predictions for {estimator.case_}, out of fold")
        figure.savefig(path, format=path.suffix[1:] or "png")


def _align_rows(rows: list[tuple[object, ...]]) -> str:
    return tables.aligned([list(map(escape_control_characters, row)) for row in rows])


def _format_scores(estimator: Classifier | Regressor, scenario_name: str) -> str:
    scores, scenario = estimator.scores_by_case_[scenario_name], estimator.cases_[scenario_name]
    rows = [(name, *(f"{value:.4g}" for value in row.values())) for name, row in scores.items()]
    table = tables.aligned([(f"On {scenario_name}", *scores["model"]), *rows])
    if scenario.selector.subjects:
        subjects = describe_subjects(scenario, estimator.columns_)
        hint = "To learn for new ones alone, use --group."
        if not estimator.remember_subjects:
            hint += " To recognize known ones, use --remember-subjects."
        return f"{subjects} {hint}\n{table}"
    if (index := scenario.selector.date_column_index) is not None:
        name = estimator.columns_[index].name
        return (
            f"A row after the last {name!r} is a forecast. To learn for those, use --time.\n{table}"
        )
    return table


def _format_verdict(beats: dict[str, bool]) -> str:
    if unbeaten := " or the ".join(name for name, is_beaten in beats.items() if not is_beaten):
        return f"The model is no better than the {unbeaten} baseline, within chance."
    return "The model beats both baselines."


def _format_weights(estimator: Classifier | Regressor) -> str:
    [matrix] = estimator.params_
    output_names = getattr(estimator, "classes_", ["weight"])[-len(matrix) :]
    rows = [
        (name, *(f"{weight:.6g}" for weight in weights))
        for name, weights in zip([*estimator.inputs_, "(bias)"], matrix.T, strict=True)
    ]
    return _align_rows([("[W|b], in the data's units", *output_names), *rows])


def _describe_column(column: Column) -> str:
    if not column.is_used:
        option = "--category" if column.kind == IDENTIFIER_KIND else "--number"
        option = "--remember-subjects" if column.kind == SUBJECT_KIND else option
        hint = f" ({option} keeps it)" if "IDs" in column.kind else ""
        return f"left out: {column.kind}{hint}"
    if column.kind == "category":
        levels = [level or "(blank)" for level in column.levels]
        return f"{len(levels)} categories: {join_truncated(levels, 6)}"
    if column.blanks:
        return f"{column.kind}, with the median for {column.blanks} blank(s)"
    return column.kind
