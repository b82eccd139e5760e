"""Prediction scenarios: how new rows relate to the training rows. The API calls them cases."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn.tabular.ensemble.conformal import ConformalIntervals
from jaxnn.tabular.ensemble.model import Ensemble
from jaxnn.tabular.ingest.columns import Column
from jaxnn.tabular.validation.folds import Folds, split_by_group, split_by_time
from jaxnn.tabular.validation.subjects import SubjectIndex, find_subjects

MIN_DISTINCT_DATES = 30


class ScenarioSelector(NamedTuple):
    """Selects the rows of a scenario. The default selects all rows.

    Attributes:
        subjects: Select the rows whose subject is not among these.
        date_column_index: Select the rows whose date in this column is after the training range.
    """

    subjects: SubjectIndex | None = None
    date_column_index: int | None = None

    def select_rows(self, columns: list[Column], column_values: list[np.ndarray]) -> np.ndarray:
        if (index := self.date_column_index) is not None:
            return column_values[index] > columns[index].high
        if self.subjects:
            return ~self.subjects.is_known(columns, column_values)
        return np.ones(len(column_values[0]), bool)


class Scenario(NamedTuple):
    """The model and the conformal intervals for the rows that `selector` selects."""

    selector: ScenarioSelector
    ensemble: Ensemble
    intervals: ConformalIntervals | None = None


def plan_scenarios(
    columns: list[Column],
    column_values: list[np.ndarray],
    classes: np.ndarray,
    seed: int,
    groups: np.ndarray | None = None,
    times: np.ndarray | None = None,
    remember_subjects: bool = False,
) -> tuple[dict[str, tuple[ScenarioSelector, Folds]], str]:
    """Return each scenario's selector and folds, the default first, and the one for `scores_`."""
    subjects, is_certain = (
        find_subjects(columns, column_values) if groups is None else (None, False)
    )
    if times is not None:
        default_name, folds = "later rows", split_by_time(times)
    elif groups is not None:
        default_name, folds = "new groups", split_by_group(groups, classes, seed)
    else:
        default_name = "known subjects" if subjects else "held-out rows"
        folds = split_by_group(np.arange(len(classes)), classes, seed)
    plans = {default_name: (ScenarioSelector(), folds)}
    if subjects:
        folds = split_by_group(subjects.get_group_ids(columns, column_values), classes, seed)
        if not remember_subjects:
            subjects = subjects._replace(hashes=np.zeros(0, np.uint64))
        plans["new subjects"] = ScenarioSelector(subjects), folds
    date_counts = {
        index: pd.Series(column_values[index]).nunique()
        for index, column in enumerate(columns)
        if column.kind == "date"
    }
    if times is None and max(date_counts.values(), default=0) >= MIN_DISTINCT_DATES:
        index = max(date_counts, key=date_counts.__getitem__)
        days = np.nan_to_num(column_values[index], nan=columns[index].low)
        plans["later rows"] = ScenarioSelector(date_column_index=index), split_by_time(days)
    return plans, "new subjects" if is_certain and times is None else default_name
