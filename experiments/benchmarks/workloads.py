"""The training workloads of the benchmarks, and their implementation with jaxnn."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
lazy from sklearn.datasets import load_digits

import jaxnn
from jaxnn import Data, datasets, losses

LEARNING_RATE = 0.01

type Runner = Callable[[], np.ndarray]  # runs a workload, and returns each seed's final loss
type Matrices = tuple[jax.Array, ...]
type Sampler = Callable[[jax.Array], Data]


@dataclass(frozen=True)
class Workload:
    """A training task. Seed s samples its data and initial weights from `jax.random.key(s)`.

    Attributes:
        name: The label in the results table.
        sizes: The layer sizes of the network, from inputs to outputs.
        data: Samples a dataset from a PRNG key.
        method: The training algorithm.
        seeds: The number of independent runs.
        epochs: The maximum number of epochs.
        batch_size: The rows in a minibatch, or None for full-batch training.
        shuffle: Whether each epoch permutes the rows.
        until_solved: Whether the perceptron baselines must exit on convergence.
        patience: Early stopping: the epochs without a lower validation loss that end a run.
    """

    name: str
    sizes: tuple[int, ...]
    data: Sampler
    method: Literal["perceptron", "pocket", "adam", "lbfgs", "marquardt"]
    seeds: int
    epochs: int
    batch_size: int | None = None
    shuffle: bool = False
    until_solved: bool = False
    patience: int | None = None

    @property
    def float64(self) -> bool:
        return self.method in ("lbfgs", "marquardt")

    @property
    def is_perceptron(self) -> bool:
        return self.method in ("perceptron", "pocket")

    @property
    def net(self) -> jaxnn.Network:
        return jaxnn.Network(self.sizes)

    def scale(self, factor: int) -> Workload:
        """Multiply `seeds` by `factor`, or `epochs` in the workloads with at most 8 seeds."""
        if self.seeds <= 8:
            return replace(self, epochs=factor * self.epochs)
        return replace(self, seeds=factor * self.seeds)

    def sample_inputs(self, key: jax.Array) -> tuple[Matrices, Data, Data | None]:
        """The initial weights, the training set and, for early stopping, the validation set."""
        train_key, validation_key, init_key = jax.random.split(key, 3)
        train_data = self.data(train_key)
        validation_data = self.data(validation_key) if self.patience else None
        return self.net.init(init_key), train_data, validation_data

    def sample_batched_inputs(self, seed_count: int) -> tuple[Matrices, Data, Data | None]:
        """`sample_inputs` for the first `seed_count` seeds, stacked along a leading axis."""
        sample = jax.jit(jax.vmap(lambda seed: self.sample_inputs(jax.random.key(seed))))
        return sample(np.arange(seed_count))


def make_training_function(workload: Workload) -> Callable[..., jax.Array]:
    """The final loss, as a function of a key and the result of `Workload.sample_inputs`."""
    loss = losses.softmax if workload.sizes[-1] > 1 else losses.squared
    rule = {
        "perceptron": jaxnn.perceptron(),
        "pocket": jaxnn.pocket(jaxnn.perceptron()),
        "adam": jaxnn.descent(optax.adam(LEARNING_RATE), loss, workload.batch_size),
        "lbfgs": jaxnn.descent(optax.lbfgs(), loss),
        "marquardt": jaxnn.levenberg_marquardt(),
    }[workload.method]

    def train_network(
        key: jax.Array, params: Matrices, data: Data, validation_data: Data | None
    ) -> jax.Array:
        return jaxnn.fit(
            key,
            workload.net,
            rule,
            data,
            epochs=workload.epochs,
            params=params,
            shuffle=workload.shuffle,
            valid=validation_data,
            patience=workload.patience,
        ).loss

    return train_network


def make_trial(workload: Workload) -> Callable[[jax.Array], jax.Array]:
    train_network = make_training_function(workload)
    return lambda key: train_network(key, *workload.sample_inputs(key))


def make_jaxnn_runner(workload: Workload, presample: bool = False) -> Runner:
    """Use `sweep` for several seeds and `fit` for one, both with default options.

    With `presample`, the timed call excludes sampling the inputs, as it does for other libraries.
    """
    train_network = make_training_function(workload)
    if workload.seeds == 1:
        key = jax.random.key(0)
        inputs = jax.block_until_ready(workload.sample_inputs(key))
        return lambda: np.asarray(train_network(key, *inputs))[None]
    if not presample:
        trial = make_trial(workload)
        return lambda: jaxnn.sweep(trial, workload.seeds).values
    batched_inputs = jax.block_until_ready(workload.sample_batched_inputs(workload.seeds))

    def run_trial(key: jax.Array, run: jax.Array) -> jax.Array:
        return train_network(key, *jax.tree.map(lambda array: array[run], batched_inputs))

    return lambda: jaxnn.sweep(run_trial, 1, points={"run": np.arange(workload.seeds)}).values[:, 0]


def sample_noisy_labels(row_count: int, input_count: int, key: jax.Array) -> Data:
    """A linear teacher's labels, 5% flipped. Rows 0 and 1 conflict, so it is never separable."""
    x, y, _ = datasets.teacher_student(key, row_count, input_count)
    y = jnp.where(jnp.arange(row_count) % 20 == 19, -y, y)
    return Data(x.at[1].set(x[0]), y.at[1].set(-y[0]))


def sample_sine(row_count: int, key: jax.Array, input_count: int = 1, noise: float = 0.0) -> Data:
    def evaluate_sine(*x: jax.Array) -> jax.Array:
        return jnp.sin(jnp.pi * sum(x) / input_count**0.5)

    return datasets.sampled(key, evaluate_sine, row_count, inputs=input_count, noise=noise)


def sample_blobs(row_count: int, input_count: int, class_count: int, key: jax.Array) -> Data:
    y = jnp.arange(row_count) % class_count
    x = jax.random.normal(key, (row_count, input_count)) + jax.nn.one_hot(y, input_count)
    return Data(x, y)


@cache
def _load_scaled_digits() -> Data:
    x, y = load_digits(return_X_y=True)
    return Data((x / 16).astype(np.float32), y.astype(np.int32))


def get_digits(key: jax.Array) -> Data:
    return _load_scaled_digits()


def make_constant_sampler(sampler: Sampler) -> Sampler:
    """A sampler that returns the same rows for every seed."""
    return lambda key: sampler(jax.random.key(0))


def _make_label_sampler(row_count: int, input_count: int) -> Sampler:
    return partial(sample_noisy_labels, row_count, input_count)


def _make_sine_sampler(row_count: int, input_count: int = 1) -> Sampler:
    return partial(sample_sine, row_count, input_count=input_count)


sample_students = partial(datasets.students, spread=12.0, separable=False)
sample_moons = partial(datasets.moons, noise=0.3)

MANY = [
    Workload("students, 2 inputs", (2, 1), sample_students, "perceptron", 16384, 100),
    Workload(
        "perceptron, 20 inputs", (20, 1), _make_label_sampler(200, 20), "perceptron", 1024, 100
    ),
    Workload(
        "perceptron, 64 inputs", (64, 1), _make_label_sampler(400, 64), "perceptron", 256, 100
    ),
    Workload(
        "until solved", (2, 1), datasets.students, "perceptron", 4096, 1000, until_solved=True
    ),
    Workload("shuffled perceptron", (2, 1), sample_students, "perceptron", 2048, 50, shuffle=True),
    Workload("pocket", (2, 1), sample_students, "pocket", 8192, 100),
    Workload("XOR 2-4-1", (2, 4, 1), partial(datasets.gate, name="xor"), "adam", 8192, 1000),
    Workload("2-8-1", (2, 8, 1), sample_moons, "adam", 1024, 500),
    Workload(
        "2-8-1 minibatch", (2, 8, 1), sample_moons, "adam", 1024, 50, batch_size=20, shuffle=True
    ),
    Workload("2-8-1 early stopping", (2, 8, 1), sample_moons, "adam", 1024, 1000, patience=20),
    Workload("1-32-32-1", (1, 32, 32, 1), _make_sine_sampler(256), "adam", 128, 300),
    Workload(
        "1-32-32-1 minibatch", (1, 32, 32, 1), _make_sine_sampler(256), "adam", 256, 40, 32, True
    ),
    Workload("digits 64-128-10", (64, 128, 10), get_digits, "adam", 32, 60),
    Workload(
        "digits minibatch", (64, 128, 10), get_digits, "adam", 64, 10, batch_size=32, shuffle=True
    ),
    Workload("L-BFGS 1-20-1", (1, 20, 1), _make_sine_sampler(200), "lbfgs", 128, 200),
    Workload("Levenberg–Marquardt", (1, 20, 1), _make_sine_sampler(200), "marquardt", 64, 100),
]

# Held out from performance tuning. Replace any workload on which a change is tuned.
UNTUNED = [
    Workload(
        "perceptron, 13 inputs", (13, 1), _make_label_sampler(230, 13), "perceptron", 1300, 100
    ),
    Workload(
        "perceptron, 90 inputs", (90, 1), _make_label_sampler(350, 90), "perceptron", 180, 100
    ),
    Workload(
        "pocket, shared rows",
        (45, 1),
        make_constant_sampler(_make_label_sampler(900, 45)),
        "pocket",
        500,
        100,
    ),
    Workload("5-7-7-1", (5, 7, 7, 1), _make_sine_sampler(55, 5), "adam", 700, 400),
    Workload("10-22-6", (10, 22, 6), partial(sample_blobs, 420, 10, 6), "adam", 250, 150),
    Workload(
        "12-36-1 minibatch", (12, 36, 1), _make_sine_sampler(700, 12), "adam", 200, 20, 24, True
    ),
    Workload("6-56-56-1", (6, 56, 56, 1), _make_sine_sampler(190, 6), "adam", 90, 200),
    Workload("3-10-1 on 3500 rows", (3, 10, 1), _make_sine_sampler(3500, 3), "adam", 120, 120),
]

MANY_BY_NAME = {workload.name: workload for workload in MANY}
_LONG_RUN_EPOCHS = {
    "students, 2 inputs": 20000,
    "2-8-1": 20000,
    "1-32-32-1": 3000,
    "digits 64-128-10": 150,
}
EIGHT_SEEDS = [
    replace(MANY_BY_NAME[name], name=f"8 seeds: {name}", seeds=8, epochs=epochs)
    for name, epochs in _LONG_RUN_EPOCHS.items()
]
SINGLE_SEED = [
    *(
        replace(MANY_BY_NAME[name], name=f"1 seed: {name}", seeds=1, epochs=2 * epochs)
        for name, epochs in _LONG_RUN_EPOCHS.items()
    ),
    Workload("1 seed: million rows", (20, 1), _make_label_sampler(10**6, 20), "perceptron", 1, 5),
]

GROUPS = {"many": MANY, "untuned": UNTUNED, "eight": EIGHT_SEEDS, "single": SINGLE_SEED}
