"""Cases in which a rewrite could change more than the rounding."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax, random

import jaxnn


def run_separately(trial, seeds):
    return np.stack([jax.jit(trial)(random.key(seed)) for seed in range(seeds)])


def write_through_ref(key):
    ref = jax.new_ref(jnp.zeros(3))
    ref[0] = random.normal(key)
    return ref[...]


@pytest.mark.parametrize(
    "trial",
    [
        lambda k: random.uniform(k, (2, 3000), "bfloat16") @ jnp.ones((3000, 2), "bfloat16"),
        lambda k: jax.grad(lambda b: (random.uniform(k, (5000,), b.dtype) * b).sum())(
            jnp.bfloat16(1)
        ),
        lambda k: random.normal(k, (5,)).astype(jnp.float8_e4m3fn).max(),
        lambda k: (flags := random.bernoulli(k, 0.5, (3, 3))) @ flags,
        lambda k: random.uniform(random.key(random.randint(k, (), 0, 1000), impl="rbg")),
        lambda k: jnp.asarray(np.eye(3, dtype=jnp.int4))[random.randint(k, (), 0, 3)],
        write_through_ref,
    ],
)
def test_other_dtypes_equal_plain_jax_for_any_seed_count(trial):
    few, many = (jaxnn.sweep(trial, seeds).values for seeds in (3, 20))
    np.testing.assert_array_equal(few, many[:3])
    np.testing.assert_allclose(
        many.astype(float), run_separately(trial, 20).astype(float), rtol=0.01
    )


def test_a_bfloat16_fit_is_close_to_a_float32_fit(key):
    x, y, _ = jaxnn.datasets.moons(key, 3000)

    def compute_loss(dtype):
        data, start = jaxnn.Data(x.astype(dtype), y), (np.zeros((1, 3)),)
        rule = jaxnn.descent(optax.sgd(0.1))
        return jaxnn.fit(key, jaxnn.Network((2, 1)), rule, data, epochs=30, params=start).loss

    np.testing.assert_allclose(compute_loss("bfloat16"), compute_loss("float32"), rtol=0.02)


def test_an_optimization_barrier_is_kept(layout, run_in_layout):
    def add_and_subtract(x):  # XLA folds (x + c) − c to x, unless it is stopped
        return lax.fori_loop(0, 2, lambda i, x: lax.optimization_barrier(x + 1e8) - 1e8, x)

    assert not run_in_layout(layout, add_and_subtract, np.ones(20, "float32"))[0].any()


@pytest.mark.parametrize("rows", [1, 2])
def test_a_long_dot_in_a_loop_is_as_accurate_as_in_plain_jax(layout, run_in_layout, rows):
    tenths = np.full((rows, 2**19 + 5), 0.1, "float32")

    def compute_dot(x):
        return lax.fori_loop(0, 2, lambda i, t: (tenths @ (x + 0 * t * tenths[0]))[-1] + 0 * t, x)

    def compute_two_dots(x):
        return lax.fori_loop(
            0, 2, lambda i, t: tenths @ (x + 0 * t[0] * tenths[0]), jnp.zeros(rows)
        )

    function = compute_dot if rows == 1 else compute_two_dots
    x, exact = np.ones(2, "float32"), 0.1 * tenths.shape[1]
    reference = jax.jit(jax.vmap(function))(x) if layout == "vmap" else jax.jit(function)(x[0])
    reference_error = np.abs(reference - exact).max()
    assert np.abs(run_in_layout(layout, function, x)[0] - exact).max() <= max(
        reference_error, 1e-5 * exact
    )
