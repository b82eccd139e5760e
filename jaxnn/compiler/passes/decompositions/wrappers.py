"""Primitives that only wrap ordinary JAX code: Equinox's guards against `vmap`, and others."""

from functools import partial

import jax
import jax.numpy as jnp

from jaxnn.compiler import jax_internals
from jaxnn.compiler.ir.nodes import Op
from jaxnn.compiler.ir.op_traits import Cost, Decomposition, OpTraits, Replacement, register_op


def _inline_implementation(op: Op) -> Replacement:
    assert op.primitive is not None
    return partial(op.primitive.impl, **op.params)


def _decompose_gamma(op: Op) -> Replacement | None:
    """JAX's own rejection loop for each element, with JAX's keys."""
    sample_one = jax_internals.get_gamma_sampler()
    if not (sample_one and op.outputs[0].size):
        return None

    def sample_gamma(keys: jax.Array, alphas: jax.Array) -> jax.Array:
        with op.context.manager:  # the random options in force when it was traced
            keys = jax.vmap(partial(jax.random.split, num=alphas.size // keys.size))(keys.ravel())
            sample = partial(sample_one, log_space=op.params["log_space"])
            samples = jax.lax.map(lambda pair: sample(*pair), (keys.ravel(), alphas.ravel()))
            return samples.reshape(alphas.shape)

    return sample_gamma


def _decompose_tile(op: Op) -> Replacement:
    def tile_array(x: jax.Array) -> jax.Array:
        shape = [n for pair in zip(op.params["reps"], x.shape, strict=True) for n in pair]
        copies = jax.lax.broadcast_in_dim(x, shape, range(1, 2 * x.ndim, 2))
        return jnp.reshape(copies, op.outputs[0].shape)

    return tile_array


# Diffrax and Optimistix use these throughout. For one run, each equals its implementation.
register_op(
    """maybe_set nonbatchable nondifferentiable_backward select_if_vmap unvmap_all unvmap_any
    unvmap_max""",
    OpTraits(decomposition=Decomposition(_inline_implementation, is_mandatory=True)),
)
register_op(
    "random_gamma",
    OpTraits(
        Cost.GAMMA_SAMPLE, Decomposition(_decompose_gamma, is_mandatory=True), is_iterative=True
    ),
)
register_op("tile", OpTraits(decomposition=Decomposition(_decompose_tile, is_mandatory=True)))
