"""The contract of every backend, and the passes as IR-to-IR functions."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random

import jaxnn
from jaxnn import compiler
from jaxnn.compiler import jax_internals, planner
from jaxnn.compiler.backends.cpu.pipeline import PASSES
from jaxnn.compiler.ir.printer import format_block
from jaxnn.compiler.layout import LANES, PLAIN, SEQUENTIAL
from jaxnn.compiler.passes.pipeline import PassContext, run_passes


def run_mixed_program(key):
    """It has something for every pass to change."""
    x = random.normal(key, (2, 9, 9))

    def body_fn(carry):
        count, w = carry
        row = lax.dynamic_index_in_dim(x[0], count % 9, keepdims=False)
        return count + 1, lax.cond(
            w @ row > 0, lambda: w - row / 2, lambda: w + jnp.argsort(row) / 9
        )

    initial = jnp.linalg.cholesky(x @ x.mT + np.eye(9)[None]).sum(axis=(0, 1)) / 50
    limit = random.randint(key, (), 1, 9)
    return lax.while_loop(lambda carry: carry[0] < limit, body_fn, (0, initial))


@pytest.mark.parametrize("backend", planner.BACKENDS)
@pytest.mark.parametrize("seed_count", [3, 70])
def test_a_backend_equals_plain_runs(backend, seed_count):
    if missing := planner.BACKENDS[backend].find_missing_requirement():
        pytest.skip(f"{backend} needs {missing}")
    actual = jaxnn.sweep(run_mixed_program, seed_count, backend=backend).values
    expected = jax.jit(lambda seeds: lax.map(run_mixed_program, jax.vmap(random.key)(seeds)))
    chex.assert_trees_all_close(actual, expected(np.arange(seed_count)), rtol=1e-3, atol=1e-4)
    assert jaxnn.explain_sweep(run_mixed_program, seed_count, backend=backend).backend == backend


def test_each_pass_changes_some_program_and_never_its_argument():
    program = compiler.BatchedExecutable(run_mixed_program, [random.key(0)], 1).plan.program
    effective = set()
    for layout in LANES, SEQUENTIAL, PLAIN:
        block, context = program.block, PassContext(program.mapped, layout, "cpu")
        for index, compiler_pass in enumerate(PASSES):
            before = format_block(block)
            result = run_passes([compiler_pass], block, context)
            assert format_block(block) == before
            effective |= {index} if format_block(result) != before else set()
            block = result
    idle = [compiler_pass for index, compiler_pass in enumerate(PASSES) if index not in effective]
    assert not idle, "Extend run_mixed_program with something for these passes to change."


def test_a_missing_private_name_disables_only_its_optimization(monkeypatch, run_in_layout):
    def sample_gamma(seed):
        return random.gamma(random.key(seed), 2.0)

    seeds = np.arange(5, dtype="uint32")
    expected = run_in_layout("lanes", sample_gamma, seeds)
    monkeypatch.setattr(jax_internals, "find_private", lambda *_: None)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # which would slow later tests
    assert jax_internals.get_gamma_sampler() is None
    np.testing.assert_allclose(run_in_layout("lanes", sample_gamma, seeds), expected, rtol=1e-5)
