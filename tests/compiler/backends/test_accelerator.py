"""The accelerator target, forced on whatever device is here."""

import chex
import jax
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import Data, Network, compiler, datasets
from jaxnn.compiler import api, executable
from jaxnn.compiler.backends import accelerator
from jaxnn.tabular import Regressor


@pytest.fixture(autouse=True)
def _accelerator_target(monkeypatch):
    for module in api, executable:
        monkeypatch.setattr(module, "get_default_platform", lambda: "gpu")


@pytest.mark.parametrize(
    "rule",
    [jaxnn.pocket(jaxnn.perceptron()), jaxnn.levenberg_marquardt(), jaxnn.descent(optax.lbfgs())],
)
def test_a_sweep_equals_plain_vmap(x64, rule):
    def run_trial(key):
        return jaxnn.fit(key, Network((2, 1)), rule, datasets.moons(key, 20), epochs=3)[:5]

    actual = jaxnn.sweep(run_trial, 20).values
    chex.assert_trees_all_close(actual, jaxnn.sweep(run_trial, 20, tuned=False).values, atol=1e-7)


def test_padding_repeats_no_callback():
    seen = []

    def run_trial(key):
        jax.debug.callback(lambda seed: seen.append(int(seed)), jax.random.key_data(key)[1])
        return 0

    jaxnn.sweep(run_trial, 5)
    jax.effects_barrier()
    assert sorted(seen) == list(range(5))


def test_the_chunk_size_gives_each_device_a_chunk_up_to_a_limit(monkeypatch):
    def get_chunk_size(run_count, device_count):
        monkeypatch.setattr(accelerator, "get_local_devices", lambda: [None] * device_count)
        run_count = compiler.round_run_count(run_count)
        executable = compiler.BatchedExecutable(jax.random.normal, [jax.random.key(0)], run_count)
        return executable.schedule.chunk_size

    assert get_chunk_size(1000, 1) == 1024
    assert get_chunk_size(1000, 4) == 256
    assert get_chunk_size(10**6, 1) == 2**14


def test_the_cpu_backend_rejects_another_platform():
    explanation = jaxnn.explain_sweep(jax.random.normal, 100)
    assert (explanation.backend, explanation.layout) == ("vmap", "vmap × 128")
    assert "cpu backend does not support the default device's platform" in explanation.reason
    with pytest.raises(ValueError, match=r"cpu backend does not support .* gpu"):
        jaxnn.sweep(jax.random.normal, 100, backend="cpu")


def test_the_members_of_a_table_model_share_a_tile(monkeypatch):
    widths, launch = [], compiler.BatchedExecutable.launch

    def record_width(self, *args):
        widths.append(self.schedule.layout.width)
        return launch(self, *args)

    monkeypatch.setattr(compiler.BatchedExecutable, "launch", record_width)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    x = np.random.default_rng(0).normal(size=(60, 2))
    model = Regressor((4,)).fit(x, x[:, 0])
    assert min(widths) > 1
    assert model.score(x, x[:, 0]) > 0.99


def lower_fit_for_cuda(rule, net, rows, seeds):
    data = Data(np.ones((rows, net.sizes[0]), "float32"), np.ones(rows, "float32"))
    train = jax.vmap(lambda seed: jaxnn.fit(jax.random.key(seed), net, rule, data, epochs=3).loss)
    return jax.jit(train).trace(np.arange(seeds)).lower(lowering_platforms=("cuda",)).as_text()


def test_levenberg_marquardt_factors_all_runs_at_once():
    text = lower_fit_for_cuda(jaxnn.levenberg_marquardt(), Network((2, 1)), 10, 64)
    factored = [line for line in text.splitlines() if "potrf" in line or ".cholesky" in line]
    assert factored
    assert all("64x3x3xf32" in line for line in factored)


def test_lbfgs_makes_no_copy_of_the_rows_for_each_run():
    text = lower_fit_for_cuda(jaxnn.descent(optax.lbfgs()), Network((37, 1)), 101, 64)
    assert "101x37xf32" in text
    assert not any(shape in text for shape in ("64x101x37x", "64x37x101x"))
