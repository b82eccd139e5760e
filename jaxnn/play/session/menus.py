"""The entries of the dataset, rule and activation menus."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from jaxnn import Data, Rule
from jaxnn.datasets import GATES
from jaxnn.play.session import builtin_datasets, builtin_rules
from jaxnn.play.session.signatures import has_parameter, is_callable_with

LEARNING_RATE_LABEL = "Learning rate"

type DataSource = Data | Callable[..., Data]
type RuleFactory = Callable[..., Rule]


class Dataset(NamedTuple):
    """An entry of the dataset menu.

    Attributes:
        source: Fixed data, or a function from a PRNG key to data that may also take `noise`.
        default_noise: The noise level that selecting this entry sets.
        default_row_count: The row count that selecting this entry sets. With 0, every row is used
            and the slider is disabled.
        columns: The names of the inputs, followed by that of the target.
        classes: The class names. `()` means regression, and None infers them from the targets.
    """

    source: DataSource
    default_noise: float = 0.1
    default_row_count: int = 0
    columns: tuple[str, ...] = ()
    classes: tuple[str, ...] | None = None


class RuleEntry(NamedTuple):
    """An entry of the rule menu.

    Attributes:
        factory: Returns the rule. It may take `rate` and `loss`.
        default_rate: The rate that selecting this entry sets.
        is_perceptron: Whether the rule trains a single layer, one row at a time.
        rate_label: The title of the rate slider.
    """

    factory: RuleFactory
    default_rate: float = 0.03
    is_perceptron: bool = False
    rate_label: str = LEARNING_RATE_LABEL

    @property
    def has_step_size(self) -> bool:
        """Whether the rate trades speed for stability, which a perceptron's does not."""
        is_learning_rate = self.rate_label == LEARNING_RATE_LABEL and not self.is_perceptron
        return is_learning_rate and has_parameter(self.factory, "rate")


class Menus(NamedTuple):
    """The menu entries, by label."""

    datasets: Mapping[str, Dataset]
    rules: Mapping[str, RuleEntry]


_STUDENTS = Dataset(
    builtin_datasets.draw_students,
    default_row_count=100,
    columns=("maths mark", "English mark", "course"),
    classes=("English course", "maths course"),
)
DATASETS = {
    "Students": _STUDENTS,
    "Students, overlapping": _STUDENTS._replace(source=builtin_datasets.draw_overlapping_students),
    **{
        f"{name.upper()} gate": Dataset(
            partial(builtin_datasets.draw_gate, name=name), 0, 4, classes=("true", "false")
        )
        for name in GATES
    },
    "Moons": Dataset(builtin_datasets.draw_moons, 0.1, 100),
    "Circles": Dataset(builtin_datasets.draw_circles, 0.05, 100),
    "Spirals": Dataset(builtin_datasets.draw_spirals, 0.02, 200),
    "Three classes": Dataset(
        builtin_datasets.draw_three_classes, 0.15, 100, classes=("A", "B", "C")
    ),
    "A curve": Dataset(builtin_datasets.draw_sine_wave, 0.05, 100),
}
RULES = {
    "Perceptron": RuleEntry(builtin_rules.build_perceptron, 1, is_perceptron=True),
    "Pocket": RuleEntry(builtin_rules.build_pocket_perceptron, 1, is_perceptron=True),
    "Averaged": RuleEntry(builtin_rules.build_averaged_perceptron, 1, is_perceptron=True),
    "SGD": RuleEntry(builtin_rules.build_sgd, 0.1),
    "Adam": RuleEntry(builtin_rules.build_adam),
    "L-BFGS": RuleEntry(builtin_rules.build_lbfgs),
    "Levenberg–Marquardt": RuleEntry(
        builtin_rules.build_levenberg_marquardt, 0.1, rate_label="First damping"
    ),
}
UPLOADED_DATASET = "Your file"  # the menu label of an uploaded CSV
ACTIVATIONS = "tanh", "sigmoid", "relu", "identity"  # attributes of jax.nn


def _require_upload(key: object) -> Data:
    raise ValueError(
        "Press “Load a CSV…” to choose the file. An address does not hold one, but it restores "
        "your clicks once the same file is loaded."
    )


MISSING_UPLOAD = Dataset(_require_upload)


def build_menus(rules: Mapping[str, RuleFactory], datasets: Mapping[str, DataSource]) -> Menus:
    """Return the built-in menus, with the user's `rules` and `datasets` appended."""
    for label, factory in rules.items():
        if not is_callable_with(factory, rate=0, loss=0):
            raise TypeError(
                f"rules[{label!r}] must be a function that returns a Rule and requires no "
                "arguments other than rate and loss, such as "
                "lambda rate, loss: jaxnn.descent(optax.lion(rate), loss)."
            )
    for label, source in datasets.items():
        if not (isinstance(source, Data) or is_callable_with(source, "key", noise=0)):
            raise TypeError(
                f"datasets[{label!r}] must be a Data, or a function from a PRNG key to a Data. "
                "The function may also have the parameter noise."
            )
    return Menus(
        DATASETS
        | {str(label): Dataset(source) for label, source in datasets.items()}
        | {UPLOADED_DATASET: MISSING_UPLOAD},
        RULES | {str(label): RuleEntry(factory) for label, factory in rules.items()},
    )
