"""Write and read the attributes of an estimator."""

from typing import Any

import numpy as np

from jaxnn.io.npz_format import PathLike, read_file, write_file
from jaxnn.io.records import FormatError
from jaxnn.tabular.ensemble.conformal import ConformalIntervals
from jaxnn.tabular.ensemble.model import Ensemble, NetworkGroup
from jaxnn.tabular.ingest.cell_parsing import ParseOptions
from jaxnn.tabular.ingest.columns import Column
from jaxnn.tabular.preprocessing.features import FeatureTransform
from jaxnn.tabular.preprocessing.targets import LogTransform
from jaxnn.tabular.validation.scenarios import Scenario, ScenarioSelector
from jaxnn.tabular.validation.subjects import SubjectIndex

# The keys are part of the file format. See `jaxnn.io.records`.
RECORDS = {
    "Blend": Ensemble,
    "Case": Scenario,
    "Column": Column,
    "Features": FeatureTransform,
    "Intervals": ConformalIntervals,
    "Logarithm": LogTransform,
    "Novelty": ScenarioSelector,
    "Spelling": ParseOptions,
    "Stack": NetworkGroup,
    "Subjects": SubjectIndex,
}


def write_estimator(path: PathLike, class_name: str, state: dict[str, Any]) -> None:
    # Object arrays would require pickle, so they are stored as lists.
    lists = {
        name: value.tolist()
        for name, value in state.items()
        if getattr(value, "dtype", 0) == np.dtype(object)
    }
    content = {"estimator": class_name, "state": state | lists, "objects": list(lists)}
    write_file(path, "model", content, RECORDS)


def read_estimator(path: PathLike) -> tuple[str, dict[str, object]]:
    """Return the estimator's class name and its attributes."""
    kind, content = read_file(path, RECORDS)
    if kind != "model":
        raise FormatError(f"{path} holds {kind}, not a model. Open it with jaxnn.load.")
    object_arrays = {name: np.array(content["state"][name], object) for name in content["objects"]}
    return content["estimator"], content["state"] | object_arrays
