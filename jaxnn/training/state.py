"""The constant inputs of the training loop, `Task`, and its carry, `Progress`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.typing import ArrayLike

from jaxnn import losses
from jaxnn.data.batch import Data, count_rows
from jaxnn.models.params import Params
from jaxnn.models.protocol import ModelProtocol
from jaxnn.rules.base import Rule, State

MAX_COUNT = 2**31 - 1  # in epochs or in steps


class Task(NamedTuple):
    """The arguments of `fit` that are constant throughout a run.

    With a dataset function, `draw_data(key)` returns an epoch's rows and whether they are valid.
    Then `data` is a held-out sample on which losses are evaluated, and `rule_data` is an
    independent sample. Otherwise `draw_data` and `rule_data` are None.
    """

    net: ModelProtocol
    rule: Rule
    data: Data
    rule_data: Data | None
    draw_data: Callable[[jax.Array], tuple[Data, jax.Array]] | None
    valid: Data | None
    shuffle: bool
    target: ArrayLike | None
    patience: ArrayLike | None

    def get_rule_data(self) -> Data:
        """The data for the rule's `init`, `review` and `adapt`."""
        return self.rule_data or self.data

    @property
    def batch_size(self) -> int:
        return min(self.rule.batch_size or count_rows(self.data), count_rows(self.data))

    @property
    def steps_per_epoch(self) -> int:
        return -(-count_rows(self.data) // self.batch_size)

    def compute_loss(self, params: Params, data: Data | None = None) -> jax.Array:
        """The mean loss on `data`. The default is the monitored loss."""
        return losses.mean(self.rule.loss, self.net, params, data or self.valid or self.data)


class BestParams(NamedTuple):
    """The parameters with the lowest monitored loss, that loss, and the epoch that reached it."""

    params: Params
    loss: jax.Array
    epoch: jax.Array


class StepCursor(NamedTuple):
    """The position of a run that has a budget of steps, and so can stop inside an epoch."""

    step_count: jax.Array
    batch_index: jax.Array  # of the next step, in its epoch
    epoch_start_updates: jax.Array  # the update count when that epoch began


class Progress(NamedTuple):
    """The loop's carry from epoch to epoch. `seed` and `salt` determine the run's PRNG keys."""

    state: State
    status: jax.Array
    epoch: jax.Array
    seed: jax.Array
    best: BestParams | None
    salt: Any = None
    start: Params = None  # the initial parameters, set after the loop, to detect an exploded loss
    cursor: StepCursor | None = None  # only with a budget of steps
    result: Params = None  # with a cursor, the parameters after a review of the unfinished epoch

    @property
    def elapsed_count(self) -> jax.Array:
        """How much has been trained, in the unit of the budget."""
        return self.epoch if self.cursor is None else self.cursor.step_count

    def get_result_params(self) -> Params:
        """The parameters that `fit` returns: the best ones, if it tracks those."""
        if self.result is not None:
            return self.result
        return self.state.params if self.best is None else self.best.params
