"""Every layout equals `jax.vmap`, for any JAX function."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

SHARED = np.linspace(-1, 1, 39, dtype=np.float32).reshape(13, 3)


def run_collatz(x):
    def body_fn(carry):
        n, count, total = carry
        return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1, total + x[0]

    return lax.while_loop(lambda c: c[0] > 1, body_fn, (jnp.int32(20 * jnp.abs(x[0, 0])), 0, x[1]))


def loop_with_unused_operands(x):
    ignored, one = x * 2, jnp.ones(()) * 1
    return lax.fori_loop(0, 3, lambda i, c: (c[0] * one + 0 * i, ignored, c[2]), (x, x, x[:0]))[0]


def split_keys_in_loop(x):
    key = jax.random.fold_in(jax.random.key(0), jnp.int32(100 * jnp.abs(x[0, 0])))
    return lax.scan(
        lambda k, _: (jax.random.split(k)[0], jax.random.normal(k, (2, 3))), key, length=3
    )[1]


FUNCTIONS = {
    "products": lambda x: (x @ x.T, SHARED.T @ x, x.T @ SHARED, x[0] @ x[1], jnp.outer(x[0], x[1])),
    "batched product": lambda x: jnp.einsum(
        "abk,cab->ack", x[:12].reshape(2, 6, 3), x[1:].reshape(3, 2, 6)
    ),
    "shapes": lambda x: (jnp.pad(x, 1)[::2], jnp.concatenate([x, SHARED]).T, x[::-1].ravel()),
    "indexing": lambda x: (x[jnp.argsort(x[:, 0])], x.at[x[:, 0].argmax()].add(1), x.cumsum(0)),
    "scalars": lambda x: jnp.where(x[0, 0] > 0, x, 2.0).clip(x[0, 1], 3) ** 2 * x.max(),
    "constants": lambda x: (jnp.ones(2), 3, SHARED),
    "gradient": jax.grad(lambda x: jax.nn.logsumexp(jax.nn.gelu(jax.checkpoint(jnp.sin)(x)))),
    "scan": lambda x: lax.scan(lambda c, r: ((c[0] + 1, c[1] * r), c), (0, x[0]), x, reverse=True),
    "cond on a shared row": lambda x: lax.scan(
        lambda w, row: (lax.cond(w @ row > 3, lambda: w - row, lambda: w), None), x[:, 0], SHARED.T
    )[0],
    "long dot": lambda x: x.ravel() @ x.ravel(),
    "while": run_collatz,
    "while in scan": lambda x: lax.map(lambda s: run_collatz(x * s), jnp.array([1.0, 2.0])),
    "while in cond": lambda x: lax.cond(x[0, 0] > 0, lambda: run_collatz(x)[1], lambda: -1),
    "switch": lambda x: lax.switch(jnp.int32(x[0, 0] + 1), [jnp.sin, jnp.cos, lambda x: SHARED], x),
    "linear algebra": lambda x: jnp.linalg.solve(x.T @ x, x[0]) + jnp.linalg.eigvalsh(x.T @ x),
    "batched linear algebra": lambda x: jnp.linalg.inv(
        x[:12].reshape(4, 3, 3) + 5 * jnp.eye(3)[None]
    ),
    "unused operands": loop_with_unused_operands,
    "keys": split_keys_in_loop,
    "callback": lambda x: jax.pure_callback(np.sin, x, x, vmap_method="sequential"),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_equals_vmap(name, layout, run_in_layout):
    function, x = FUNCTIONS[name], np.random.default_rng(0).normal(size=(70, 13, 3)).astype("f")
    expected = jax.tree.leaves(jax.jit(jax.vmap(function))(x))
    chex.assert_trees_all_close(run_in_layout(layout, function, x), expected, atol=1e-4, rtol=1e-4)
