"""The compiled programs that initialize, train and evaluate all seeds.

The rate, the layer widths and the points are traced arguments, so changing one compiles nothing.
"""

import threading
from collections.abc import Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from cachetools import LRUCache, cached
from jax.stages import Compiled
from jax.typing import ArrayLike

import jaxnn
from jaxnn import Data, Fit, Network, losses
from jaxnn.models.params import Params
from jaxnn.play.session.menus import RuleFactory
from jaxnn.play.session.run_monitor import fit_with_log, keep_stopped_run
from jaxnn.play.session.settings import SEED_COUNT
from jaxnn.play.session.signatures import filter_kwargs

SEED_SHARDS = np.split(np.arange(SEED_COUNT), 2)  # each shard trains in its own thread


@jax.tree_util.register_static
@dataclass(frozen=True)
class RuleSpec:
    """A rule with its rate left open. It is static, so equal specs share compiled programs."""

    factory: RuleFactory
    loss: losses.Loss

    def build_rule(self, rate: ArrayLike) -> jaxnn.Rule:
        return self.factory(**filter_kwargs(self.factory, rate=rate, loss=self.loss))


class TrainingTask(NamedTuple):
    """The arguments of `fit` that all seeds share. `loss_threshold` is None for classification."""

    rule_spec: RuleSpec
    rate: ArrayLike
    net: Network
    data: Data
    loss_threshold: ArrayLike | None

    def fit_seed(self, seed: ArrayLike, **fit_options: Any) -> Fit:
        key, rule = jax.random.key(seed), self.rule_spec.build_rule(self.rate)
        return fit_with_log(key, self.net, rule, self.data, self.loss_threshold, **fit_options)


class CompiledPrograms:
    """The programs for all tasks with the pytree structure and the shapes of `example_task`."""

    def __init__(self, example_task: TrainingTask) -> None:
        # JAX caches by function identity. With a new partial, its entries die with this object.
        self._initialize_runs = jax.jit(partial(_initialize_runs))
        self.record_steps = jax.jit(partial(_record_steps))
        self._example_task = example_task
        self._lock = threading.Lock()
        self._train_program: Future[Compiled] | None = None

    @property
    def is_compiled(self) -> bool:
        """Whether the compilation of the training program has finished."""
        return self._train_program is not None and self._train_program.done()

    def start_compilation(self) -> Future[Compiled]:
        """Return a future of the training program. Only the first call starts a compilation."""
        with self._lock:
            if self._train_program is None:
                executor = ThreadPoolExecutor(1)
                self._train_program = executor.submit(self._compile_train_program)
                executor.shutdown(wait=False)
            return self._train_program

    def initialize_shards(self, task: TrainingTask) -> list[Fit]:
        """Return the runs of each seed shard, at epoch 0."""
        return [self._initialize_runs(task, seeds) for seeds in SEED_SHARDS]

    def train_shards(self, task: TrainingTask, shards: list[Fit], epochs: int) -> list[Fit]:
        """Return `shards` after `epochs` more epochs, trained in parallel."""
        program = self.start_compilation().result()

        def train_shard(seeds: np.ndarray, shard: Fit) -> Fit:
            return jax.block_until_ready(program(task, seeds, shard, np.int32(epochs)))

        with ThreadPoolExecutor(len(SEED_SHARDS)) as executor:
            return list(executor.map(train_shard, SEED_SHARDS, shards))

    def _compile_train_program(self) -> Compiled:
        task, seeds = self._example_task, SEED_SHARDS[0]
        shard = self._initialize_runs(task, seeds)
        return jax.jit(partial(_train_runs)).lower(task, seeds, shard, np.int32(0)).compile()


def _compute_cache_key(task: TrainingTask) -> Hashable:
    return jax.tree.structure(task), *map(np.shape, jax.tree.leaves(task))


@cached(LRUCache(12), _compute_cache_key, threading.Lock())  # an entry takes tens of megabytes
def get_programs(task: TrainingTask) -> CompiledPrograms:
    """Return the programs for `task`, from a cache that all sessions share."""
    return CompiledPrograms(task)


def _initialize_runs(task: TrainingTask, seeds: jax.Array) -> Fit:
    runs = jax.vmap(partial(task.fit_seed, epochs=0))(seeds)
    # Drop weak types, so that the avals match those that `_train_runs` returns.
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), runs)


def _train_runs(task: TrainingTask, seeds: jax.Array, runs: Fit, epochs: jax.Array) -> Fit:
    def train_run(seed: jax.Array, run: Fit) -> Fit:
        return keep_stopped_run(run, task.fit_seed(seed, epochs=epochs, resume=run))

    return jax.vmap(train_run)(seeds, runs)


def _record_steps(task: TrainingTask, seed: jax.Array, run: Fit) -> dict[str, Any]:
    """Return the history of every `State` field over each step of the next epoch of `run`."""
    record = {name: name for name in jaxnn.State._fields}
    return task.fit_seed(seed, epochs=1, resume=run, record=record, every="step").history


@partial(jax.jit, static_argnums=0)
def compute_losses(loss: losses.Loss, net: Network, params: Params, data: Data) -> jax.Array:
    """Return the loss on `data` of each run in the stacked `params`."""
    return jax.vmap(lambda run_params: losses.mean(loss, net, run_params, data))(params)
