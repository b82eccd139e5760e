"""Lanes that stop at different iterations: none hangs, is lost, or depends on another."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax, random

import jaxnn
from jaxnn import compiler
from jaxnn.compiler.backends.cpu.backend import emit_lanes
from jaxnn.compiler.ir.nodes import walk_ops


def loop_forever(_):
    return lax.while_loop(lambda i: i >= 0, lambda i: (i + 1) % 7, jnp.int32(0))


def loop_unless_positive(n):
    return lax.while_loop(lambda k: k != 1, lambda k: jnp.maximum(k - 1, jnp.minimum(k, 1)), n)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (
            lambda n: lax.while_loop(lambda k: k > 0, lambda k: k - loop_unless_positive(k), n),
            lambda n: 0 * n,
        ),
        (lambda n: lax.cond(n > 0, loop_unless_positive, lambda n: n, n), lambda n: n > 0),
        (lambda n: lax.cond(n < 0, loop_forever, lambda n: n, n), lambda n: n),
    ],
)
def test_a_loop_that_a_run_does_not_reach_blocks_no_lane(run_in_layout, function, expected):
    n = np.arange(70, dtype="int32") % 9
    np.testing.assert_array_equal(run_in_layout("lanes", function, n)[0], expected(n))


def sum_sines(n):
    def body_fn(carry):
        return carry[0] + 1, carry[1] + jnp.sin(carry[0] * 1.0) * n

    return lax.while_loop(lambda carry: carry[0] < n, body_fn, (jnp.int32(0), jnp.float32(0)))


@pytest.mark.parametrize("runs", [1, 64, 65, 129, 1000])
def test_preempted_runs_are_restarted(run_in_layout, runs):
    n = (np.random.default_rng(runs).pareto(0.7, runs) % 3000).astype("int32")
    iterations, sums = run_in_layout("lanes", sum_sines, n)
    np.testing.assert_array_equal(iterations, n)
    np.testing.assert_array_equal(run_in_layout("lanes", sum_sines, n[::-1])[1][::-1], sums)


def test_a_tile_preempts_a_slow_run_only_if_allowed():
    plan = compiler.BatchedExecutable(sum_sines, [np.int32(0)], 1000).plan
    n = np.full(64, 3, "int32")
    n[5] = 10**4
    for may_exit in True, False:
        iterations, _, is_unfinished = jax.jit(partial(emit_lanes, plan))(
            [n, np.bool_(may_exit)], None
        )
        assert np.flatnonzero(is_unfinished).tolist() == ([5] if may_exit else [])
        assert (iterations[5] < 100) == may_exit


def test_only_fits_that_can_end_early_are_requeued():
    def requeues_runs(rule, **options):
        def run_trial(key):
            data = jaxnn.datasets.gate(key, "or", noise=0.1)
            run = jaxnn.fit(key, jaxnn.Network((2, 1)), rule, data, epochs=9, **options)
            return run.loss, run.status

        return compiler.BatchedExecutable(run_trial, [random.key(0)], 1000).schedule.requeues_runs

    adam = jaxnn.descent(optax.adam(0.1))
    assert requeues_runs(jaxnn.perceptron())
    assert requeues_runs(adam, target=0.1)
    assert not requeues_runs(adam)


def test_a_result_is_bit_identical_in_any_tile(run_in_layout, layout):
    def run_trial(seed):
        a, b = random.normal(random.key(seed), (2, 5, 11))

        def body_fn(w, x):
            return w + jnp.sin(jnp.tanh(w @ b.T) @ b) * jnp.exp(-x * x)[None] ** 0.3, w.sum()

        return lax.scan(body_fn, a, a)

    seeds = np.arange(70, dtype="uint32")
    order = np.random.default_rng(0).permutation(70)[:67]
    pairs = zip(
        run_in_layout(layout, run_trial, seeds),
        run_in_layout(layout, run_trial, seeds[order]),
        strict=True,
    )
    for whole, shuffled in pairs:
        np.testing.assert_array_equal(whole[order], shuffled)


def test_a_bounded_loop_is_not_taken_for_the_main_loop(run_in_layout):
    def make_function(mark):
        def halve_total(n):
            def cond_fn(carry):
                return mark((carry[0] < 3) & (carry[1] > 1))

            initial = 0, sum_sines(n)[1]
            return lax.while_loop(cond_fn, lambda c: (c[0] + 1, c[1] / 2), initial)[1]

        return halve_total

    def is_first_loop_preemptible(function):
        block = compiler.BatchedExecutable(function, [np.int32(0)], 1000).plan.block
        [loop] = (op for op in walk_ops(block) if op.name == "preemptible_while")
        return "sin" in {op.name for op in loop.nested_ops}

    marked = make_function(lambda predicate: compiler.mark_bounded_loop(predicate, 3))
    unmarked = make_function(lambda predicate: predicate)
    assert is_first_loop_preemptible(marked)
    assert not is_first_loop_preemptible(unmarked)
    n = (np.arange(200, dtype="int32") * 7) % 90
    np.testing.assert_allclose(
        run_in_layout("lanes", marked, n)[0], jax.vmap(unmarked)(n), 1e-4, 1e-3
    )
