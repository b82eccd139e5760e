"""The lessons: preset settings, and the stages through which each leads."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxnn.play.session.menus import Menus
from jaxnn.play.session.settings import (
    ALL_RUNS_VIEW,
    SINGLE_RUN_VIEW,
    Settings,
    get_effective_settings,
)


class Stage(NamedTuple):
    """What a lesson says under one set of settings.

    Attributes:
        changes: The settings that differ from the lesson's.
        description: A statement that holds under these settings.
        epochs: The epochs that show it.
        next_action: What to do after those epochs.
        first_action: What to do before them.
    """

    changes: Mapping[str, Any]
    description: str
    epochs: int
    next_action: str
    first_action: str = "press Play"


class Lesson(NamedTuple):
    settings: Settings
    stages: tuple[Stage, ...]

    def find_stage(self, menus: Menus, settings: Settings) -> Stage | None:
        """Return the last stage that applies to `settings`, or None if the lesson does not."""
        effective_settings = get_effective_settings(menus, settings)
        for stage in self.stages[::-1]:
            expected = get_effective_settings(menus, self.settings._replace(**stage.changes))
            is_in_view = stage.changes.get("view", settings.view) == settings.view
            if is_in_view and expected == effective_settings:
                return stage
        return None


_XOR_SETTINGS = Settings("XOR gate", rows=4, noise=0, rule="SGD", rate=1)
_LEVENBERG_MARQUARDT = {"rule": "Levenberg–Marquardt", "rate": 0.1}
_SMALL_BIAS = Stage(
    {},
    "The marks lie far from the origin, and with a bias input of 1 the lines can hardly leave it.",
    100,
    "raise the bias input to 60, the size of the marks",
)
_LARGE_BIAS = Stage(
    {"bias": 60},
    "With a bias input as large as the marks, the lines move as easily as they turn.",
    100,
    "open the lesson “No separating line”",
)
_TWO_UNITS = Stage(
    {},
    "Two hidden units are enough for XOR, yet from many starts they get stuck.",
    300,
    "press “Open the worst” under All runs, to see how",
)

INTRODUCTION = Lesson(
    Settings(),
    (
        Stage(
            {},
            "A neuron looks for a line between two groups of students.",
            100,
            "change anything, or open a lesson above",
            first_action="press Step to watch it learn slowly, or Play",
        ),
    ),
)
LESSONS = {
    "The bias input": Lesson(
        Settings(inputs="as given", bias=1, noise=0.2, view=ALL_RUNS_VIEW),
        (_SMALL_BIAS, _LARGE_BIAS, _LARGE_BIAS._replace(changes={"bias": 64})),
    ),
    "No separating line": Lesson(
        Settings("Students, overlapping"),
        (
            Stage(
                {},
                "These groups overlap, so the perceptron always finds a mistake and its line never "
                "settles.",
                100,
                "change the rule to Pocket",
            ),
            Stage(
                {"rule": "Pocket"},
                "Pocket keeps the best line so far, so its training error never rises.",
                100,
                "change the rule to Averaged",
            ),
            Stage(
                {"rule": "Averaged"},
                "Averaged takes the mean of all the perceptron's lines, and that mean settles.",
                100,
                "open the lesson “XOR alone”",
            ),
        ),
    ),
    "XOR alone": Lesson(
        _XOR_SETTINGS,
        (
            Stage(
                {},
                "No line puts two opposite corners on one side and the other two on the other, so "
                "one neuron can only learn to guess.",
                100,
                "open the lesson “XOR with a hidden layer”",
            ),
        ),
    ),
    "XOR with a hidden layer": Lesson(
        _XOR_SETTINGS._replace(layers=1, rate=0.3),
        (
            Stage(
                {},
                "Each hidden unit draws a line, shown in its small map under One run. The output "
                "combines them into a region that one neuron cannot draw.",
                200,
                "open the lesson “Bad luck”",
            ),
        ),
    ),
    "Bad luck": Lesson(
        _XOR_SETTINGS._replace(layers=1, width1=2, view=ALL_RUNS_VIEW),
        (
            _TWO_UNITS,
            _TWO_UNITS._replace(changes={"view": SINGLE_RUN_VIEW}, next_action="set Width 1 to 4"),
            Stage(
                {"width1": 4},
                "With two units to spare, few starts get stuck. All runs shows how few.",
                300,
                "open the lesson “Fit a curve”",
            ),
        ),
    ),
    "Fit a curve": Lesson(
        Settings("A curve", noise=0.05, layers=1, width1=6, rule="Adam", rate=0.03),
        (
            Stage(
                {},
                "Each hidden unit adds one bend, and the output sums them into the wave.",
                500,
                "change the rule to Levenberg–Marquardt",
            ),
            Stage(
                _LEVENBERG_MARQUARDT,
                "Levenberg–Marquardt also uses the curvature of the loss, so it needs far fewer "
                "epochs than Adam.",
                50,
                "set Width 1 to 2",
            ),
            Stage(
                _LEVENBERG_MARQUARDT | {"width1": 2},
                "Two units have too few bends for this wave, whatever the rule.",
                50,
                "change anything, or load a file of your own",
            ),
        ),
    ),
}


def find_lesson_title(menus: Menus, settings: Settings) -> str | None:
    """Return the title of a lesson that applies to `settings`, if there is one."""
    titles = (title for title, lesson in LESSONS.items() if lesson.find_stage(menus, settings))
    return next(titles, None)
