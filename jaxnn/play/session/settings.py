"""The settings that determine what the page shows, and the values allowed for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxnn.play.session.menus import ACTIVATIONS, UPLOADED_DATASET, Menus
from jaxnn.play.session.signatures import has_parameter

SEED_COUNT = 256
MAX_LAYER_WIDTH = 8
SINGLE_RUN_VIEW, ALL_RUNS_VIEW, EXPORT_VIEW = "One run", "All runs", "Take it away"

type EffectiveSettings = dict[str, Any]


class Settings(NamedTuple):
    """The page's settings. The field names are the keys of the URL fragment, so they are stable."""

    dataset: str = "Students"
    rows: int = 100
    noise: float = 0.1
    inputs: str = "standardized"
    layers: int = 0
    width1: int = 4
    width2: int = 4
    width3: int = 4
    activation: str = "tanh"
    bias: float = 1
    rule: str = "Perceptron"
    rate: float = 1
    file: str = ""  # the digest of the uploaded rows, while they are the dataset
    added: tuple[tuple[float, ...], ...] = ()  # rows added by clicks, in the dataset's units
    removed: tuple[int, ...] = ()  # indices of the dataset's training rows removed by clicks
    view: str = SINGLE_RUN_VIEW
    seed: int = 0  # of the selected run

    @property
    def hidden_widths(self) -> tuple[int, ...]:
        return (self.width1, self.width2, self.width3)[: self.layers]

    @property
    def training_settings(self) -> Settings:
        """These settings, with the fields that do not affect training reset to their defaults."""
        return self._replace(view=SINGLE_RUN_VIEW, seed=0)


def get_effective_settings(menus: Menus, settings: Settings) -> EffectiveSettings:
    """Return the settings that affect training, by name. A perceptron has 0 `layers`."""
    dataset, rule = menus.datasets[settings.dataset], menus.rules[settings.rule]
    layer_count = 0 if rule.is_perceptron else settings.layers
    has_effect = {f"width{layer}": layer <= layer_count for layer in (1, 2, 3)} | {
        "rows": dataset.default_row_count > 0,
        "noise": has_parameter(dataset.source, "noise"),
        "activation": layer_count > 0,
        "rate": has_parameter(rule.factory, "rate"),
        "file": settings.dataset == UPLOADED_DATASET,
        "view": False,
        "seed": False,
    }
    values = settings._replace(layers=layer_count)._asdict()
    return {name: value for name, value in values.items() if has_effect.get(name, True)}


def get_allowed_values(menus: Menus) -> dict[str, Sequence[str | float]]:
    """Return the allowed values of each setting, except `file`, `added` and `removed`."""
    return {
        "dataset": list(menus.datasets),
        "rows": [0, 4, 8, 20, 50, 100, 200],
        "noise": [0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5],
        "inputs": ["standardized", "as given"],
        "layers": range(4),
        **{f"width{layer}": range(1, MAX_LAYER_WIDTH + 1) for layer in (1, 2, 3)},
        "activation": ACTIVATIONS,
        "bias": [0, 0.1, 1, 3, 10, 30, 60, 64, 100],
        "rule": list(menus.rules),
        "rate": [0.0001, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100, 1000],
        "view": [SINGLE_RUN_VIEW, ALL_RUNS_VIEW, EXPORT_VIEW],
        "seed": range(SEED_COUNT),
    }


def parse_setting(menus: Menus, name: str, text: str) -> Any:
    """Return the allowed value of the setting `name` whose `str` is `text`."""
    values_by_text = {str(value): value for value in get_allowed_values(menus).get(name, ())}
    if text not in values_by_text:
        raise ValueError(f"There is no {name[:40]} {text[:60]!r} to choose.")
    return values_by_text[text]
