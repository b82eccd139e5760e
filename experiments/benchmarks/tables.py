"""The tabular ensemble against RealMLP: cross-validated error, fit time and interval coverage."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
import tyro
from sklearn import datasets
from sklearn.base import BaseEstimator
lazy import torch
lazy from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

from experiments.benchmarks.markdown_tables import print_header, print_row
from experiments.benchmarks.measurement import run_in_subprocess, time_call
from jaxnn.tabular import Classifier, Regressor

FOLD_COUNT = 5


class Task(NamedTuple):
    name: str
    x: pd.DataFrame
    y: np.ndarray
    is_classification: bool


class Scores(NamedTuple):
    """jaxnn's and RealMLP's results on one task. A value that was not measured is NaN."""

    error: float
    peer_error: float
    cold_seconds: float
    mean_seconds: float
    peer_seconds: float
    coverage: float


def build_task(name: str, frame: pd.DataFrame, target: str | int, is_classification: bool) -> Task:
    y = frame[target].to_numpy()
    y = pd.factorize(y)[0] if is_classification else y.astype(float)
    return Task(name, frame.drop(columns=target), y, is_classification)


def load_tuning_tasks(directory: Path) -> Iterator[Task]:
    """Palmer penguins, and six datasets of the UCI repository."""
    penguins = pd.read_csv(directory / "penguins.csv").dropna(subset="bill_length_mm")
    yield build_task("penguins", penguins, "species", True)
    yield build_task("sonar", pd.read_csv(directory / "sonar.csv", header=None), 60, True)
    yield build_task("ionosphere", pd.read_csv(directory / "ionosphere.csv", header=None), 34, True)
    wine = pd.read_csv(directory / "winequality-red.csv", sep=";")
    yield build_task("wine", wine, "quality", False)
    cars = pd.read_csv(directory / "auto-mpg.data", sep=r"\s+", na_values="?")
    yield build_task("mpg", cars.drop(columns="car_name"), "mpg", False)
    yield build_task("concrete", pd.read_csv(directory / "concrete.csv"), "strength", False)
    airfoil = pd.read_csv(directory / "airfoil_self_noise.dat", sep="\t")
    yield build_task("airfoil", airfoil, "Pressure", False)


def load_held_out_tasks() -> Iterator[Task]:
    """Datasets of scikit-learn and statsmodels, and synthetic ones with one difficulty each."""
    for name, is_classification in (
        ("breast_cancer", True),
        ("digits", True),
        ("wine", True),
        ("diabetes", False),
    ):
        frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
        yield build_task(name, frame, "target", is_classification)
    yield build_task("anes96", sm.datasets.anes96.load().data, "vote", True)
    yield build_task("engel", sm.datasets.engel.load().data, "foodexp", False)
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(-1, 1, (600, 8)), rng.normal(size=600)
    synthetic = {
        "nearly linear": (x, x @ np.arange(8) + 0.05 * noise),
        "oscillating": (x[:, :1], np.sin(25 * x[:, 0]) + 0.05 * noise),
        "steps": (x[:, :1], np.floor(3 * x[:, 0]) % 2 + 0.05 * noise),
        "very noisy": (x, x[:, 0] + 3 * noise),
    }
    for name, (inputs, y) in synthetic.items():
        yield Task(name, pd.DataFrame(inputs), y, False)


def time_fit(x: pd.DataFrame, y: np.ndarray, is_classification: bool) -> float:
    return time_call(lambda: (Classifier if is_classification else Regressor)().fit(x, y))[0]


def build_real_mlp(is_classification: bool) -> BaseEstimator:
    # pytabkit 1.8 imports this decorator, which PyTorch 2.16 lacks.
    vars(torch.jit).setdefault("script", lambda function: function)
    if is_classification:
        return RealMLP_TD_Classifier(val_metric_name="cross_entropy", use_ls=False, random_state=0)
    return RealMLP_TD_Regressor(random_state=0)


def encode_features(x: pd.DataFrame) -> np.ndarray:
    """RealMLP's input: one-hot encoded, with median imputation, and standardized."""
    dense = pd.get_dummies(x, dtype=float)
    dense = dense.fillna(dense.median())
    return ((dense - dense.mean()) / dense.std().replace(0, 1)).to_numpy()


def cross_validate_task(task: Task, include_peer: bool) -> Scores:
    _, x, y, is_classification = task
    fold_indices = np.random.RandomState(0).permutation(len(y)) % FOLD_COUNT
    encoded_x = encode_features(x)
    expected = np.eye(y.max() + 1)[y] if is_classification else y
    squared_errors = np.full((2, len(y)), np.nan)
    seconds = np.full((2, FOLD_COUNT), np.nan)
    is_covered = np.full(len(y), np.nan)
    for fold in range(FOLD_COUNT):
        is_test = fold_indices == fold
        ensemble: Any = Classifier() if is_classification else Regressor()
        models = [(ensemble, x)]
        if include_peer:
            models.append((build_real_mlp(is_classification), encoded_x))
        for index, (model, inputs) in enumerate(models):
            seconds[index, fold], _ = time_call(partial(model.fit, inputs[~is_test], y[~is_test]))
            predict = model.predict_proba if is_classification else model.predict
            residuals = (predict(inputs[is_test]) - expected[is_test]).reshape(is_test.sum(), -1)
            squared_errors[index, is_test] = np.sum(residuals**2, axis=1)
        if not is_classification:
            low, high = ensemble.predict_interval(x[is_test]).T
            is_covered[is_test] = (low <= y[is_test]) & (y[is_test] <= high)
    is_train = fold_indices > 0
    cold_seconds, _ = run_in_subprocess(time_fit, x[is_train], y[is_train], is_classification)
    error, peer_error = np.sqrt(squared_errors.mean(axis=1))
    mean_seconds, peer_seconds = seconds.mean(axis=1)
    return Scores(error, peer_error, cold_seconds, mean_seconds, peer_seconds, is_covered.mean())


def report_tasks(tasks: Iterator[Task], include_peer: bool) -> None:
    time_headers = "First fit, s", "Mean fit, s", "RealMLP, s"
    print_header("Table", "Error", "RealMLP's", "Ratio", *time_headers, "Coverage")
    all_scores = []
    for task in tasks:
        all_scores.append(scores := cross_validate_task(task, include_peer))
        error, peer_error, *times, coverage = scores
        print_row(
            task.name,
            f"{error:.4g}",
            f"{peer_error:.4g}",
            f"{error / peer_error:.3f}",
            *(f"{seconds:.1f}" for seconds in times),
            "" if task.is_classification else f"{coverage:.1%}",
        )
    errors, peer_errors, *time_columns, coverages = np.array(all_scores).T
    mean_times = " | ".join(f"{mean(column):.1f}" for column in time_columns)
    print(
        f"| **all** | | | **{geometric_mean(errors / peer_errors):.3f}** "
        f"| {mean_times} | {np.nanmean(coverages):.1%} |"
    )


def main(folder: Path | None = None, peer: bool = True) -> None:
    """Five-fold cross-validation. The error is the RMSE, or the square root of the Brier score.

    Args:
        folder: the directory of the seven datasets on which the default hyperparameters were
            tuned. See docs/performance.md.
        peer: also run RealMLP, which needs PyTorch.
    """
    warnings.simplefilter("ignore")
    if folder:
        report_tasks(load_tuning_tasks(folder), peer)
    report_tasks(load_held_out_tasks(), peer)


if __name__ == "__main__":
    tyro.cli(main)
