"""Online learning, in which every step samples new rows: `fit` against a plain JAX `scan`."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from scipy.stats import ks_2samp

import jaxnn
from experiments.benchmarks.markdown_tables import print_header, print_row, print_summary
from experiments.benchmarks.measurement import measure_min_times
from experiments.benchmarks.plain import TrainState, apply_layers, split_biases
from experiments.benchmarks.workloads import Matrices, Runner, Sampler

LEARNING_RATE = 0.2  # divided by the number of inputs
TEST_ROW_COUNT = 20


class OnlineWorkload(NamedTuple):
    """A student network learns tanh(teacher · x) by SGD, on batches of Gaussian inputs."""

    sizes: tuple[int, ...]
    batch_size: int
    step_count: int
    seed_count: int


WORKLOADS = [
    OnlineWorkload((100, 1), 1, 4000, 1024),
    OnlineWorkload((100, 4, 1), 1, 4000, 1024),
    OnlineWorkload((250, 2, 1), 8, 500, 512),
    OnlineWorkload((500, 3, 1), 1, 4000, 256),
]


def main(rounds: int = 3) -> None:
    """Print a Markdown table. Exits non-zero if the distributions of the final losses differ.

    Args:
        rounds: the number of warm calls of each implementation. The minimum time is reported.
    """
    print_header("Network", "Rows a step", "Seeds", "plain, s", "plain ÷ jaxnn")
    ratios = []
    for workload in WORKLOADS:
        runners = {"jaxnn": _make_jaxnn_runner(workload), "plain": _make_plain_jax_runner(workload)}
        if ks_2samp(*(runner() for runner in runners.values())).pvalue < 1e-3:
            raise SystemExit(f"The distributions of the final losses differ on {workload}.")
        times = measure_min_times(runners, rounds)
        ratios.append(times["plain"] / times["jaxnn"])
        name, seconds = "-".join(map(str, workload.sizes)), f"{times['plain']:.2f}"
        print_row(name, workload.batch_size, workload.seed_count, seconds, f"{ratios[-1]:.2f}")
    print_summary("online", ratios)


def _make_jaxnn_runner(workload: OnlineWorkload) -> Runner:
    trial = _build_trial(workload, _train_with_fit)
    return lambda: jaxnn.sweep(trial, workload.seed_count).values


def _make_plain_jax_runner(workload: OnlineWorkload) -> Runner:
    trial = _build_trial(workload, _train_with_scan)
    run_seeds = jax.jit(jax.vmap(lambda seed: trial(jax.random.key(seed))))
    return lambda: np.asarray(run_seeds(np.arange(workload.seed_count)))


def _build_trial(
    workload: OnlineWorkload, train: Callable[..., Matrices]
) -> Callable[[jax.Array], jax.Array]:
    net, input_count = jaxnn.Network(workload.sizes), workload.sizes[0]

    def run_trial(key: jax.Array) -> jax.Array:
        teacher_key, init_key, train_key, test_key = jax.random.split(key, 4)
        teacher = jaxnn.datasets.teacher(teacher_key, input_count)

        def sample_batch(key: jax.Array, row_count: int = workload.batch_size) -> jaxnn.Data:
            x = jax.random.normal(key, (row_count, input_count))
            return jaxnn.Data(x, jnp.tanh(x @ teacher))

        optimizer = optax.sgd(LEARNING_RATE / input_count)
        params = train(workload, train_key, net.init(init_key), sample_batch, optimizer)
        x, y, _ = sample_batch(test_key, TEST_ROW_COUNT)
        return jnp.mean((net(params, x)[:, 0] - y) ** 2)

    return run_trial


def _train_with_fit(
    workload: OnlineWorkload,
    key: jax.Array,
    params: Matrices,
    sample_batch: Sampler,
    optimizer: optax.GradientTransformation,
) -> Matrices:
    net, rule = jaxnn.Network(workload.sizes), jaxnn.descent(optimizer)
    return jaxnn.fit(key, net, rule, sample_batch, epochs=workload.step_count, params=params).params


def _train_with_scan(
    workload: OnlineWorkload,
    key: jax.Array,
    params: Matrices,
    sample_batch: Sampler,
    optimizer: optax.GradientTransformation,
) -> Matrices:
    def run_step(state: TrainState, key: jax.Array) -> tuple[TrainState, None]:
        (layers, opt_state), (x, y, _) = state, sample_batch(key)
        grad = jax.grad(lambda layers: jnp.mean((apply_layers(layers, x)[:, 0] - y) ** 2))(layers)
        updates, opt_state = optimizer.update(grad, opt_state)
        return (optax.apply_updates(layers, updates), opt_state), None

    layers = split_biases(params)
    state = layers, optimizer.init(layers)
    (layers, _), _ = jax.lax.scan(run_step, state, jax.random.split(key, workload.step_count))
    return tuple(jnp.column_stack([w.T, b]) for w, b in layers)


if __name__ == "__main__":
    tyro.cli(main)
