"""The state of one browser tab, and the commands that change it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from jaxnn.play.session.csv_upload import Upload, parse_uploaded_csv
from jaxnn.play.session.lessons import LESSONS, find_lesson_title
from jaxnn.play.session.menus import MISSING_UPLOAD, UPLOADED_DATASET, Dataset, Menus
from jaxnn.play.session.points import Click, Points, apply_click, build_points
from jaxnn.play.session.run_batch import RunBatch
from jaxnn.play.session.settings import (
    EXPORT_VIEW,
    SEED_COUNT,
    SINGLE_RUN_VIEW,
    Settings,
    parse_setting,
)
from jaxnn.play.session.training_record import TrainingRecord
from jaxnn.play.session.url_fragment import parse_fragment

type Command = Callable[[Session], None]


class Session:
    """One tab's state. It is not thread-safe: one thread at a time applies the commands.

    Attributes:
        lesson_title: The lesson that was opened, which may no longer apply, or None.
        upload: The file that was last loaded, or None.
        upload_count: The number of files that were loaded.
        notice: The error message of the last command, or "".
        points: The points for `settings`, or None if they could not be built.
        runs: The runs for `settings`, or None if they could not be built.
        build_error: The reason why `runs` is None.
    """

    def __init__(self, menus: Menus) -> None:
        self.menus, self.settings = menus, Settings()
        self.notice = self.build_error = ""
        self.lesson_title: str | None = None
        self.upload: Upload | None = None
        self.upload_count = 0
        self.is_playing = self.is_slow_motion = False
        self.points: Points | None = None
        self.runs: RunBatch | None = None
        self._past_records: list[TrainingRecord] = []  # the last two, of different settings
        self._edits_by_file: dict[str, Settings] = {}  # by digest; for `added` and `removed`
        self._built_from: tuple[Settings, Dataset] | None = None  # the inputs of `points`, `runs`
        self._last_seed = 0
        self._executor = ThreadPoolExecutor(1)  # trains, so that no command waits for a slow epoch

    @property
    def dataset(self) -> Dataset:
        if self.settings.dataset == UPLOADED_DATASET and self.settings.file != self._upload_digest:
            return MISSING_UPLOAD
        return self.menus.datasets[self.settings.dataset]

    @property
    def previous_record(self) -> TrainingRecord | None:
        """The record of the last other settings that were trained, if their losses compare."""
        if not self.runs:
            return None
        setup = self.runs.record.setup
        others = [past for past in self._past_records if past.setup.settings != setup.settings]
        return others[-1] if others and others[-1].setup.is_comparable(setup) else None

    @property
    def _upload_digest(self) -> str:
        return self.upload.digest if self.upload else ""

    @property
    def is_compiling(self) -> bool:
        return self.runs is not None and not self.runs.programs.is_compiled

    def apply_commands(self, commands: Sequence[Command]) -> None:
        """Apply `commands` in order or, if there are none, train for one frame."""
        if commands:
            self.notice = ""
        for command in commands or [Session._train_frame]:
            try:
                command(self)
            except Exception as error:  # a user-defined rule or dataset may raise anything
                self.notice = format_error(error)
                self.is_playing = self.is_playing and bool(commands)
        self._sync_runs()
        if self.is_playing:
            self.poll_training()

    def poll_training(self) -> bool:
        """Prefetch the next frame's training, and return whether that frame needs no waiting."""
        if self.is_compiling:
            return False
        if not self.runs or self.is_slow_motion:
            return True
        return self.runs.prefetch_frame(self._executor).done()

    # Commands

    def change_setting(self, name: str, text: str, continues_drag: bool = False) -> None:
        """Set `name` to the value written as `text`. A dataset or rule also sets its defaults.

        With `continues_drag`, a slider only passed over the last value, whose runs are discarded.
        """
        value = parse_setting(self.menus, name, text)
        if continues_drag and self.runs and self.runs.settings == self.settings.training_settings:
            self._drop_runs()
        self.settings = self.settings._replace(**{name: value})
        if name == "dataset":
            digest = self._upload_digest if value == UPLOADED_DATASET else ""
            self.settings = self.settings._replace(file=digest, added=(), removed=())
            noise, row_count = self.dataset.default_noise, self.dataset.default_row_count or 100
            self.settings = self.settings._replace(noise=noise, rows=row_count)
            self.lesson_title = None
        if name == "rule":
            self.settings = self.settings._replace(rate=self.menus.rules[value].default_rate)
        if value == EXPORT_VIEW:
            self.is_playing = False

    def load_lesson(self, title: str) -> None:
        self.settings, self.lesson_title = LESSONS[title].settings, title
        self.reset_runs()
        self._past_records = []

    def load_fragment(self, fragment: str) -> None:
        """Apply the valid fields of a URL fragment, and then raise if any were invalid."""
        self.settings, errors = parse_fragment(self.menus, fragment)
        self.lesson_title = find_lesson_title(self.menus, self.settings)
        if errors:
            raise ValueError("Part of the address was ignored. " + " ".join(errors[:3]))

    def load_csv(self, filename: str, content: bytes | None) -> None:
        """Select an uploaded file, with its earlier clicks. `content` is None if it was too big."""
        upload = self.upload = parse_uploaded_csv(filename, content)
        self.upload_count += 1
        datasets = {**self.menus.datasets, UPLOADED_DATASET: upload.dataset}
        self.menus = self.menus._replace(datasets=datasets)
        if self.settings.dataset == UPLOADED_DATASET:  # an address need not have a digest
            self._edits_by_file[self.settings.file or upload.digest] = self.settings
        self.change_setting("dataset", UPLOADED_DATASET)
        if edits := self._edits_by_file.pop(upload.digest, None):
            self.settings = self.settings._replace(added=edits.added, removed=edits.removed)
        if not upload.dataset.classes and self.menus.rules[self.settings.rule].is_perceptron:
            self.change_setting("rule", "Adam")

    def resume_after_reconnection(self, is_playing: bool, is_slow_motion: bool) -> None:
        self.is_playing, self.is_slow_motion = is_playing, is_slow_motion
        self.notice = self.notice or (
            "The connection is back. The runs began again at epoch 0, with the same settings."
        )

    def toggle_point(self, click: Click) -> None:
        """Remove the point under `click` or, if there is none, add one."""
        self._sync_runs()
        if self.points:
            self.settings = apply_click(self.points, self.settings, click)

    def select_run(self, quantile: float) -> None:
        """Show the run at this `quantile` of the training loss. Ties are ordered by epochs."""
        if runs := self._sync_runs():
            ranked_seeds = np.lexsort((runs.record.epochs, runs.record.history[-1].train_loss))
            seed = int(ranked_seeds[round(quantile * (SEED_COUNT - 1))])
            self.settings = self.settings._replace(seed=seed, view=SINGLE_RUN_VIEW)

    def toggle_playing(self) -> None:
        self.is_playing = not self.is_playing

    def set_slow_motion(self, is_slow_motion: bool) -> None:
        self.is_slow_motion = is_slow_motion

    def step_training(self) -> None:
        """Pause, and advance by one update or epoch."""
        self.is_playing = False
        self._train_step()

    def reset_runs(self) -> None:
        self.is_playing = False
        self._archive_runs()

    def _train_frame(self) -> None:
        if runs := self._sync_runs():
            if self.is_slow_motion:
                self._train_step()
            else:
                runs.train_frame(self._executor)
            if runs.record.is_finished:
                self.is_playing = False

    def _train_step(self) -> None:
        if runs := self._sync_runs():
            if self.settings.view == SINGLE_RUN_VIEW:
                runs.step_run(self.settings.seed)
            else:
                runs.train_epochs(1)

    def _sync_runs(self) -> RunBatch | None:
        """Return the runs for `settings`. After a change, they restart from the same seeds."""
        settings, dataset = self.settings.training_settings, self.dataset
        if self.runs and self._last_seed != self.settings.seed:
            self.runs.clear_updates()
        self._last_seed = self.settings.seed
        built_from = self._built_from
        if built_from and built_from[0] == settings and built_from[1] is dataset:
            return self.runs
        self._archive_runs()
        self._built_from, self.points = (settings, dataset), None
        try:
            self.points = build_points(dataset, settings)
            self.runs = RunBatch(self.menus, settings, self.points)
        except Exception as error:
            self.build_error = format_error(error)
        return self.runs

    def _archive_runs(self) -> None:
        """Drop the runs, and keep their record if they have trained."""
        if self.runs and (record := self.runs.record).epoch:
            settings = record.setup.settings
            others = [past for past in self._past_records if past.setup.settings != settings]
            self._past_records = [*others[-1:], record]
        self._drop_runs()

    def _drop_runs(self) -> None:
        if self.runs:
            self.runs.cancel_prefetch()
        self._built_from = self.runs = None


def format_error(error: Exception) -> str:
    """Return the truncated message of `error`, prefixed by its type unless it is a ValueError."""
    prefix = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
    return prefix + str(error)[:400]
