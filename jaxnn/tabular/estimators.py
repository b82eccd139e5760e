"""scikit-learn estimators for arrays and data frames, with text columns and missing values."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from inspect import cleandoc
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import (
    Tags,
    check_array,
    check_consistent_length,
    check_random_state,
    column_or_1d,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxnn import Network
from jaxnn.io.npz_format import PathLike
from jaxnn.tabular import diagnostics
from jaxnn.tabular.ensemble.conformal import calibrate_intervals
from jaxnn.tabular.ensemble.model import evaluate_ensemble, infer_network
from jaxnn.tabular.ingest.cell_parsing import ParseOptions, create_parse_options, normalize_label
from jaxnn.tabular.ingest.columns import parse_column, parse_continuous
from jaxnn.tabular.ingest.limits import check_limits
from jaxnn.tabular.ingest.schema_inference import infer_column, infer_parse_options, infer_schema
from jaxnn.tabular.preprocessing.encoding import encode_columns, get_input_names
from jaxnn.tabular.preprocessing.features import fit_feature_transform
from jaxnn.tabular.preprocessing.targets import Problem, fit_log_transform
from jaxnn.tabular.serialization import read_estimator, write_estimator
from jaxnn.tabular.validation.folds import FOLD_COUNT
from jaxnn.tabular.validation.scenarios import Scenario, plan_scenarios
from jaxnn.tabular.validation.subjects import exclude_subject_ids, parse_long_ids
lazy from jaxnn.tabular.ensemble import stacking
lazy from jaxnn.tabular.validation import scoring  # prediction needs neither module

_COMMON_SECTIONS = """
`X` may hold numbers, text, dates, durations and missing values. Five-fold cross-validation gives
the scores, the stacking weights and the conformal intervals. The limits are 2,000,000 rows, 2,000
inputs, 200 classes, 10⁸ rows × inputs and 2 · 10⁷ rows × classes.

Args:
    model: "ensemble" stacks four networks per fold with a linear and a constant baseline.
        "perceptron" is a single layer: the pocket perceptron, or least squares for regression.
        Hidden layer sizes such as `(8,)` give a single network.
    kinds: Maps column names to "number", "date", "duration" or "category". The kind of any other
        column is inferred.
    random_state: The seed for the folds, the initial weights and the order of the rows.
    spelling: Options for parsing the text of the training table, as on the command line.
        "decimal" is the decimal mark, "." or ",". "dates" is "day-first" or "month-first".
        "latest_year" is the latest year that two digits can denote. "blank" lists additional
        tokens for a missing value. "keep" lists tokens such as "NA" that are a category instead.
        "similar" is "merge" or "keep", for labels such as "Tea" and "tea". "percent" is "points"
        if 45% equals a plain 45, or "fraction" if it equals 0.45.
    remember_subjects: Whether to learn from subject IDs and store them, so that a known subject
        gets its own prediction and a narrower interval. Anyone with the model can then check
        whether an ID was in the table. By default every row gets the interval of a new subject.

Attributes:
    columns_: The inferred schema of each column, including its `name` and `kind`.
    scores_: The cross-validation scores of the "model", and of the "constant" and "linear"
        baselines: "accuracy" and "Brier score", or "RMSE" and "R²".
    case_: The scenario that `scores_` refers to: "held-out rows", "known subjects",
        "new subjects", "new groups" or "later rows".
    scores_by_case_: Such scores for each scenario that applies to the table.
    beats_: For each baseline, whether the model's squared error is significantly lower, by a
        paired, one-sided test at 5%.
    notes_: Messages about values that may have been misread. `fit` also emits each as a
        `TableWarning`.
    out_of_fold_: The predictions from which `scores_` was computed, for each row of `X`. A row that
        was not scored, such as one of weight 0, has NaN. `save` omits them.
"""

_FIT_DOCSTRING = """Infer the schema of `X`, then train and cross-validate the model.

Args:
    X: A data frame or a two-dimensional array, with at least 5 rows.
    y: The target of each row, without missing values.
    sample_weight: A non-negative weight for each row. Rows of weight 0 are excluded.
    groups: A label for each row. A group stays in one fold, so the stacking weights, the scores
        and the intervals apply to new groups.
    times: A date or a number for each row, with at least 10 distinct values. Each fold then
        forecasts later rows from earlier ones. Mutually exclusive with `groups`.

Returns:
    The estimator itself.

Raises:
    ValueError: If a cell is invalid or ambiguous, or the table exceeds a limit.
"""


def _add_common_sections[T](cls: type[T]) -> type[T]:
    """Insert the estimators' shared parameters and attributes before a docstring's examples."""
    summary, heading, examples = cleandoc(cls.__doc__ or "").partition("\nExamples:")
    cls.__doc__ = summary + _COMMON_SECTIONS + heading + examples
    return cls


class _Estimator(BaseEstimator):
    """The base of both estimators. `save` writes `vars(self)`, so the attribute names are fixed."""

    def __init__(
        self,
        model: str | Sequence[int] = "ensemble",
        kinds: Mapping[Any, str] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        spelling: Mapping[str, object] | None = None,
        remember_subjects: bool = False,
    ) -> None:
        self.model, self.kinds, self.random_state = model, kinds, random_state
        self.spelling, self.remember_subjects = spelling, remember_subjects

    @property
    def inputs_(self) -> list[str]:
        """The names of the encoded inputs, such as "age" and "club=chess"."""
        return get_input_names(self.columns_)

    @property
    def params_(self) -> tuple[np.ndarray, ...]:
        """A single network's `[W|b]` matrices, in the original units of `inputs_` and the target.

        With two classes, a positive output favours `classes_[1]`. An ensemble has no `params_`.
        """
        if self.model == "ensemble":
            raise AttributeError(
                'params_ requires a single network: model="perceptron" or hidden layer sizes; got '
                'model="ensemble".'
            )
        [group] = next(iter(self.cases_.values())).ensemble.groups
        matrices = [np.array(stacked[0], float) for stacked in group.params]
        matrices[0][:, :-1] /= self.features_.scale
        matrices[0][:, -1] -= matrices[0][:, :-1] @ self.features_.mean
        matrices[-1] *= self.scale_
        matrices[-1][:, -1] += self.centre_
        return tuple(matrices)

    @property
    def network_(self) -> Network:
        """The `Network` that `params_` parameterizes."""
        return infer_network(self.params_)

    def save(self, path: PathLike) -> None:
        """Write the fitted model for `load`, without pickle and without the training rows.

        Args:
            path: The output file, which is replaced atomically.
        """
        check_is_fitted(self)
        state = {name: value for name, value in vars(self).items() if name != "out_of_fold_"}
        state["random_state"] = self.random_state if isinstance(self.random_state, int) else None
        state["spelling"] = self.spelling and create_parse_options(self.spelling)._asdict()
        write_estimator(path, type(self).__name__, state)

    def _fit_model(
        self,
        x: ArrayLike,
        y: np.ndarray,
        class_count: int,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        times: ArrayLike | None,
    ) -> None:
        self._validate_model_parameter()
        frame, options = self._validate_inputs(x, reset=True), create_parse_options(self.spelling)
        check_consistent_length(frame, y, groups, times)
        weight = _validate_sample_weight(sample_weight, len(y))
        row_mask = weight > 0
        frame, y, weight = frame[row_mask], y[row_mask], weight[row_mask]
        if len(y) < FOLD_COUNT:
            raise ValueError(
                f"X has too few rows: {len(y)} sample(s); {FOLD_COUNT}-fold cross-validation "
                f"requires at least {FOLD_COUNT}."
            )
        if class_count and len(np.unique(y)) < 2:
            raise ValueError("The target has only one class. Give rows of at least two classes.")
        check_limits(len(y), frame.shape[1], class_count)
        columns, column_values = infer_schema(frame, options, self.kinds or {})
        declared_names = set(map(str, self.kinds or {}))
        for index, (_, cells) in enumerate(frame.items()):
            if columns[index].name not in declared_names:
                parsed = parse_long_ids(columns[index], cells, column_values[index])
                columns[index], column_values[index] = parsed
        self.columns_ = columns
        if not self.remember_subjects:
            self.columns_ = exclude_subject_ids(columns, column_values, declared_names)
        if not self.inputs_:
            reasons = ", ".join(sorted({column.kind for column in self.columns_}))
            raise ValueError(f"No column is left to learn from: they are all {reasons}.")
        check_limits(len(y), len(self.inputs_), class_count)

        seed = int(check_random_state(self.random_state).randint(2**31))
        split_keys = _encode_groups_and_times(groups, times, row_mask, options)
        strata = y if class_count else np.zeros(len(y))
        plans, self.case_ = plan_scenarios(
            columns, column_values, strata, seed, *split_keys, self.remember_subjects
        )
        self.centre_, self.scale_, floor = 0.0, 1.0, -np.inf
        if not class_count:
            self.centre_ = float(np.average(y, weights=weight))
            self.scale_ = float(np.average((y - self.centre_) ** 2, weights=weight) ** 0.5) or 1.0
            floor = -self.centre_ / self.scale_ if y.min() >= 0 else floor
            y = (y - self.centre_) / self.scale_
        log_transform = fit_log_transform(y, floor)
        problems = [
            Problem(y, weight / weight.mean(), folds, class_count, seed, floor, log_transform)
            for _, folds in plans.values()
        ]

        inputs = encode_columns(self.columns_, column_values)
        self.features_ = fit_feature_transform(inputs, problems[0].weight)
        results = stacking.train_models(inputs, self.features_, problems, self.model)
        self.cases_, self.scores_by_case_ = {}, {}
        for name, problem, (ensemble, out_of_fold) in zip(plans, problems, results, strict=True):
            predictions, intervals = out_of_fold["model"], None
            if not class_count:
                intervals = calibrate_intervals(inputs, predictions[:, 0], problem)
            self.cases_[name] = Scenario(plans[name][0], ensemble, intervals)
            self.scores_by_case_[name] = scoring.compute_scores(out_of_fold, problem, self.scale_)
            if name == self.case_:
                self.beats_ = scoring.compare_with_baselines(out_of_fold, problem)
                mask = problem.folds.scored_mask
                self.out_of_fold_ = np.full((len(row_mask), predictions.shape[1]), np.nan)
                scored_rows = np.flatnonzero(row_mask)[mask]
                self.out_of_fold_[scored_rows] = self.centre_ + self.scale_ * predictions[mask]
        self.scores_ = self.scores_by_case_[self.case_]
        self.notes_ = diagnostics.diagnose_training_data(self.columns_, frame, column_values)
        scenario = self.cases_[self.case_]
        _emit_warnings(diagnostics.describe_excluded_columns(self.columns_))
        _emit_warnings(self.notes_)
        _emit_warnings(diagnostics.describe_reported_scenario(self.case_, scenario, self.columns_))

    def _compute_outputs(
        self, x: ArrayLike, level: float | None = None, spelling: Mapping[str, object] | None = None
    ) -> np.ndarray:
        """Return probabilities or values. With a `level`, two more columns hold the bounds."""
        check_is_fitted(self)
        frame = self._validate_inputs(x, reset=False)
        pairs = list(zip(self.columns_, (cells for _, cells in frame.items()), strict=True))
        numeric_cells = (cells for column, cells in pairs if column.kind == "number")
        options = infer_parse_options(create_parse_options(spelling), numeric_cells)
        column_values = [parse_column(column, cells, options) for column, cells in pairs]
        inputs = encode_columns(self.columns_, column_values)
        outputs = self._evaluate_scenarios(inputs, column_values, level)
        _emit_warnings(diagnostics.diagnose_prediction_data(self.columns_, frame, column_values))
        # Add the offset before scaling, so that a bound of 0 cannot round to a negative value.
        return self.scale_ * (outputs + self.centre_ / self.scale_)

    def _evaluate_scenarios(
        self, inputs: np.ndarray, column_values: list[np.ndarray], level: float | None
    ) -> np.ndarray:
        """Each row's standardized outputs, from the scenario that it belongs to."""
        class_count, default = len(getattr(self, "classes_", ())), next(iter(self.cases_))
        default_predictions = evaluate_ensemble(
            self.cases_[default].ensemble, self.features_, inputs, class_count
        )
        outputs = np.zeros(
            (len(inputs), default_predictions.shape[1] + (0 if level is None else 2))
        )

        def only_widens_intervals(name: str) -> bool:
            """Where any row may be a new subject, the reported scenario still predicts it."""
            subjects = self.cases_[name].selector.subjects
            return name != self.case_ and bool(
                subjects and not subjects.can_recognize(self.columns_)
            )

        def get_priority(name: str) -> tuple[bool, bool, float]:
            """For a row in two scenarios, the one with the larger error is written last."""
            error = self.scores_by_case_[name]["model"]["Brier score" if class_count else "RMSE"]
            return name != default, only_widens_intervals(name), error

        for name in sorted(self.cases_, key=get_priority):
            selector, ensemble, intervals = self.cases_[name]
            mask = selector.select_rows(self.columns_, column_values)
            values = default_predictions[mask]
            if name != default:
                values = evaluate_ensemble(
                    ensemble, self.features_, inputs[mask], class_count, values
                )
            if intervals and level is not None and (mask.any() or name == default):
                bounds = intervals.compute_bounds(inputs[mask], values[:, 0], level)
                values = np.hstack([values, bounds])
            if mask.any() and not only_widens_intervals(name):
                outputs[mask] = values
            elif mask.any() and level is not None:
                outputs[:, 1] = np.minimum(outputs[:, 1], values[:, 1])
                outputs[:, 2] = np.maximum(outputs[:, 2], values[:, 2])
        return outputs

    def _validate_model_parameter(self) -> None:
        is_layer_sizes = isinstance(self.model, tuple | list) and all(
            isinstance(size, Integral) for size in self.model
        )
        if not is_layer_sizes and self.model not in ("ensemble", "perceptron"):
            raise ValueError(
                'model must be "ensemble", "perceptron" or hidden layer sizes such as (8,); got '
                f"{self.model!r}."
            )

    def _validate_inputs(self, x: ArrayLike, reset: bool) -> pd.DataFrame:
        frame = x
        if not isinstance(x, pd.DataFrame):
            dtype = object if isinstance(x, list) else None  # or NumPy casts mixed rows to text
            frame = pd.DataFrame(
                check_array(x, dtype=dtype, ensure_all_finite=False, estimator=self)
            )
        validate_data(self, x, reset=reset, skip_check_array=True)
        return frame

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "scores_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


@_add_common_sections
class Classifier(ClassifierMixin, _Estimator):
    """A scikit-learn classifier for tables, which predicts classes and their probabilities.

    After `fit`, `classes_` holds the sorted class labels.

    Examples:
        >>> x = pd.DataFrame({"hours": [1, 3, 2, 4, 1, 8, 7, 9, 6, 8]})
        >>> model = Classifier("perceptron").fit(x, ["fail"] * 5 + ["pass"] * 5)
        >>> model.predict(pd.DataFrame({"hours": [2, 8]})).tolist()
        ['fail', 'pass']
    """

    def fit(
        self,
        X: ArrayLike,  # noqa: N803 (scikit-learn's name)
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        y = _validate_targets(y)
        if y.dtype.kind in "fc":
            check_classification_targets(y)
        codes, classes = pd.factorize(y, sort=True)
        self.classes_ = np.asarray(classes, y.dtype)
        self._fit_model(X, codes, max(1, len(classes)), sample_weight, groups, times)
        return self

    fit.__doc__ = _FIT_DOCSTRING

    def predict_proba(self, X: ArrayLike) -> np.ndarray:  # noqa: N803
        """Predict class probabilities.

        Args:
            X: Rows with the training columns, in the same order.

        Returns:
            An array of shape (rows, classes), in the order of `classes_`.
        """
        return self._compute_outputs(X)

    def predict(self, X: ArrayLike) -> np.ndarray:  # noqa: N803
        """Predict the most probable class.

        Args:
            X: Rows with the training columns, in the same order.

        Returns:
            An element of `classes_` for each row.
        """
        class_indices = self._compute_outputs(X).argmax(axis=1)
        return self.classes_[class_indices]


@_add_common_sections
class Regressor(RegressorMixin, _Estimator):
    """A scikit-learn regressor for tables, which predicts numbers and their conformal intervals.

    If the target is non-negative with a skewness of at least 1, the ensemble also learns its
    logarithm, and no prediction is negative.

    Examples:
        >>> x = pd.DataFrame({"length": [3, 1, 4, 1, 5, 9, 2, 6]})
        >>> model = Regressor("perceptron").fit(x, 2 * x["length"] + 1)
        >>> model.params_[0].round(3).tolist()
        [[2.0, 1.0]]
        >>> model.predict_interval(pd.DataFrame({"length": [7]}), level=0.8).round(3).tolist()
        [[15.0, 15.0]]
    """

    def fit(
        self,
        X: ArrayLike,  # noqa: N803
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        cells = pd.Series(_validate_targets(y), name="the target")
        _, values = infer_column(cells, create_parse_options(self.spelling), "number")
        _reject_missing_values("The target", pd.Series(values).isna())
        self._fit_model(X, values, 0, sample_weight, groups, times)
        self.out_of_fold_ = self.out_of_fold_[:, 0]
        return self

    fit.__doc__ = _FIT_DOCSTRING

    def predict(self, X: ArrayLike) -> np.ndarray:  # noqa: N803
        """Predict the conditional mean of the target.

        Args:
            X: Rows with the training columns, in the same order.

        Returns:
            An array of shape (rows,).
        """
        return self._compute_outputs(X)[:, 0]

    def predict_interval(self, X: ArrayLike, level: float = 0.9) -> np.ndarray:  # noqa: N803
        """Predict conformal intervals, which are calibrated on the out-of-fold residuals.

        An interval is prediction ± s · q. The row's residual scale s comes from a gamma regression,
        and q is a quantile of the absolute residuals, each divided by its own s. For a skewed
        target without zeros, this is computed on the log scale. A non-negative target gets no
        negative bound, unless the prediction is negative.

        Args:
            X: Rows with the training columns, in the same order.
            level: The coverage: the proportion of new targets that the intervals should contain.

        Returns:
            The lower and upper bounds, of shape (rows, 2).

        Raises:
            ValueError: Unless 0 < `level` ≤ min(n / (n + 1), 0.999), for n out-of-fold residuals.
        """
        return self._compute_outputs(X, level)[:, 1:]


def load(path: PathLike) -> Classifier | Regressor:
    """Read a model that `save` or `jaxnn fit` wrote.

    Args:
        path: The model file. Loading it executes no code.

    Returns:
        The fitted estimator, without `out_of_fold_`.

    Raises:
        ValueError: If the file is corrupt, is from a newer jaxnn, or holds no model.

    Examples:
        >>> import tempfile
        >>> x = pd.DataFrame({"length": [3, 1, 4, 1, 5, 9, 2, 6]})
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     Regressor("perceptron").fit(x, 2 * x["length"] + 1).save(f"{directory}/model.npz")
        ...     model = load(f"{directory}/model.npz")
        >>> model.inputs_
        ['length']
    """
    class_name, state = read_estimator(path)
    estimator = Classifier() if class_name == "Classifier" else Regressor()
    for attribute, value in state.items():
        setattr(estimator, attribute, value)
    return estimator


def _validate_targets(y: ArrayLike | None) -> np.ndarray:
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    targets = column_or_1d(y, warn=True)
    _reject_missing_values("The target", pd.Series(targets).isna())
    return targets


def _validate_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(row_count)
    weight = check_array(sample_weight, ensure_2d=False, dtype=float)
    if weight.shape != (row_count,) or (weight < 0).any():
        raise ValueError(
            f"sample_weight must be non-negative, of shape ({row_count},); got shape "
            f"{weight.shape} and minimum {weight.min():g}."
        )
    if not weight.any():
        raise ValueError("sample_weight is zero for every row; at least one must be positive.")
    return weight


def _encode_groups_and_times(
    groups: ArrayLike | None, times: ArrayLike | None, row_mask: np.ndarray, options: ParseOptions
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Convert `groups` or `times` to numbers, for the rows in `row_mask`."""
    if groups is not None and times is not None:
        raise ValueError(
            "Give groups or times, not both. With times, repeated subjects are still detected."
        )
    if groups is None and times is None:
        return None, None
    keys = groups if times is None else times
    cells = (keys if isinstance(keys, pd.Series) else pd.Series(keys))[row_mask]
    if times is None:
        codes, names = pd.factorize(cells)
        labels = pd.Series(np.array([*map(normalize_label, names), ""], object)[codes], cells.index)
        _reject_missing_values("The group", labels == "")
        return pd.factorize(labels)[0], None
    cells = cells.rename(cells.name or "times")
    column, values = infer_column(cells, options)
    if values.dtype == object:
        raise ValueError(f"The times must be dates or numbers; got {values[0]!r}.")
    _reject_missing_values("The time", pd.Series(values, cells.index).isna())
    if column.kind == "date":  # the order is that of the instants, not of the local times
        values, shifted = (
            parse_continuous(cells, column._replace(unit=zone), options)[1]
            for zone in ("UTC", "UTC+01:00")
        )
        if (is_naive := values == shifted).any() and not is_naive.all():
            location = f"{cells.index.name or 'row'} {cells.index[is_naive.argmax()]}"
            raise ValueError(f"The time in {location} has no UTC offset, unlike others. Add one.")
    return None, values


def _reject_missing_values(description: str, missing: pd.Series) -> None:
    if missing.any():
        location = f"{missing.index.name or 'row'} {missing.idxmax()}"
        raise ValueError(
            f"{description} is NaN or blank in {location}. Fill it in, or drop that row."
        )


def _emit_warnings(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, diagnostics.TableWarning, stacklevel=4)
