import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random

import jaxnn
from jaxnn import compiler


def run_random_walk(key, length=100, scale=1.0, sign=1, **_):
    def body_fn(position, key):
        return position + scale * random.normal(key), None

    return sign * lax.scan(body_fn, 0.0, random.split(key, length))[0]


def test_it_names_the_axes_that_compile_programs():
    grid = {"length": [50, 60, 70], "scale": [0.1, 1.0], "unused": ["a", "b"], "sign": [1, -1]}
    explanation = jaxnn.explain_sweep(run_random_walk, 100, grid)
    assert (explanation.program_count, explanation.static_axes) == (6, ("length", "sign"))
    lines = str(explanation).splitlines()
    assert lines[:2] == ["backend   cpu", "layout    lanes × 64"]
    assert "programs  6, caused by length and sign" in lines


@pytest.mark.parametrize(
    ("seed_count", "options"),
    [(3, {}), (100, {}), (100, {"chunk": 4}), (100, {"tuned": False}), (3, {"resume": "unused"})],
)
def test_it_reports_what_the_sweep_uses(monkeypatch, tmp_path, seed_count, options):
    monkeypatch.chdir(tmp_path)
    explanation = jaxnn.explain_sweep(run_random_walk, seed_count, **options)
    assert not list(tmp_path.iterdir())
    used, launch = set(), compiler.BatchedExecutable.launch

    def record_choice(self, *args):
        used.add((self.backend_name, str(self.schedule.layout)))
        return launch(self, *args)

    monkeypatch.setattr(compiler.BatchedExecutable, "launch", record_choice)
    jaxnn.sweep(run_random_walk, seed_count, **options)
    assert used == {(explanation.backend, explanation.layout)}


def test_it_compiles_nothing(compiles):
    jaxnn.explain_sweep(run_random_walk, 100, {"length": [123]})
    assert not compiles


def print_key(key):
    jax.debug.print("{}", random.bits(key))
    return 0


@pytest.mark.parametrize(
    ("trial", "seed_count", "width", "reason"),
    [
        (run_random_walk, 100, 64, "µs for lanes × 64;"),
        (lambda key: random.bits(key), 3, 1, "16 runs or fewer"),
        (lambda key: random.normal(key, dtype="bfloat16"), 100, 16, "safe on bfloat16"),
        (print_key, 100, 1, "side effect of debug_print"),
        (lambda key: random.bits(key, (2**21,)).max(), 100, 1, "2,097,152 elements"),
    ],
)
def test_the_reason_names_the_cause(trial, seed_count, width, reason):
    explanation = jaxnn.explain_sweep(trial, seed_count)
    assert int(explanation.layout.partition("×")[2] or 1) == width
    assert reason in explanation.reason


def test_it_reports_memory_that_the_sweep_would_refuse():
    def run_trial(key):
        return jnp.zeros(10**6, np.float32)

    assert jaxnn.explain_sweep(run_trial, 10**7).memory_bytes == pytest.approx(4e13, rel=1e-3)
    with pytest.raises(MemoryError):
        jaxnn.sweep(run_trial, 10**7)


@pytest.mark.parametrize("function", [jaxnn.sweep, jaxnn.explain_sweep])
def test_an_invalid_backend_is_refused(function):
    with pytest.raises(ValueError, match=r"backend must be one of .*'vmap'.*got 'tpu'"):
        function(run_random_walk, 3, backend="tpu")
    with pytest.raises(ValueError, match="tuned=False means"):
        function(run_random_walk, 3, backend="cpu", tuned=False)


def test_a_view_keeps_its_operand_in_the_memory_estimate():
    def make_trial(shape):
        def sum_arrays(key):
            arrays = [random.bits(k, (2**20,)).reshape(shape) for k in random.split(key, 20)]
            return sum(arrays).max()

        return sum_arrays

    flat, square = (jaxnn.explain_sweep(make_trial(s), 1) for s in (2**20, (2**10, 2**10)))
    assert square.memory_bytes == flat.memory_bytes > 20 * 4 * 2**20


def test_it_refuses_what_the_sweep_refuses():
    with pytest.raises(ValueError, match="one shape and dtype in every cell"):
        jaxnn.explain_sweep(lambda key, size: jnp.zeros(size), 3, {"size": [1, 2]})
    with pytest.raises(TypeError, match="grid must be a dict"):
        jaxnn.explain_sweep(run_random_walk, 3, [1, 2])
    with pytest.raises(ValueError, match="chunk must be a positive integer"):
        jaxnn.explain_sweep(run_random_walk, 3, chunk=True)


def test_a_chunk_far_above_the_run_count_takes_little_memory():
    assert jaxnn.explain_sweep(run_random_walk, 10, chunk=10**9).memory_bytes < 10**7


def test_without_jit_nothing_compiles():
    with jax.disable_jit():
        assert jaxnn.explain_sweep(run_random_walk, 100).program_count == 0
