"""A while loop that is reverse-mode differentiable, given a bound on its iteration count."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import optax

from jaxnn.compiler import jvp_nonzero_tangents

# A larger bound is treated as no bound, and then only forward mode works.
MAX_DIFFERENTIABLE_ITERATIONS = 2**17


def run_bounded_loop[T](
    cond_fn: Callable[[T, jax.Array], jax.Array],
    body_fn: Callable[[T], T],
    initial: T,
    limit: jax.Array,
    max_iterations: int | None,
) -> T:
    """`lax.while_loop` on `cond_fn(carry, limit)`, differentiated as a scan of `max_iterations`.

    The scan skips `body_fn` in the iterations after the condition has become false.
    """
    if max_iterations == 0:  # so there is no loop to compile
        return initial
    is_unbounded = max_iterations is None or max_iterations > MAX_DIFFERENTIABLE_ITERATIONS
    if is_unbounded or jax.config.values["jax_disable_jit"]:
        return jax.lax.while_loop(lambda carry: cond_fn(carry, limit), body_fn, initial)

    # A custom JVP cannot differentiate closed-over values, so they become an argument.
    closed_jaxpr, result_shapes = jax.make_jaxpr(body_fn, return_shape=True)(initial)
    # Replacing `constvars` detaches their values, which are tracers that must not outlive the call.
    jaxpr = closed_jaxpr.jaxpr.replace(constvars=closed_jaxpr.jaxpr.constvars)
    structure = jax.tree.structure(result_shapes)

    def evaluate_body(consts: list[jax.Array], carry: T) -> T:
        leaves = jax.core.eval_jaxpr(jaxpr, consts, *jax.tree.leaves(carry))
        return jax.tree.unflatten(structure, leaves)

    def run_while_loop(consts: list[jax.Array], initial: T, limit: jax.Array) -> T:
        return jax.lax.while_loop(
            lambda carry: cond_fn(carry, limit), partial(evaluate_body, consts), initial
        )

    def run_scan(consts: list[jax.Array], initial: T, limit: jax.Array) -> T:
        @jax.checkpoint  # store one carry per iteration, and rematerialize the intermediates
        def run_iteration(carry: T, _: None) -> tuple[T, None]:
            is_active = cond_fn(carry, limit)

            def update_carry(carry: T) -> T:
                return optax.tree.where(is_active, evaluate_body(consts, carry), carry)

            is_any_active = is_true_in_any_run(is_active)
            return jax.lax.cond(is_any_active, update_carry, lambda carry: carry, carry), None

        return jax.lax.scan(run_iteration, initial, length=max_iterations)[0]

    loop = jax.custom_jvp(run_while_loop)
    loop.defjvp(partial(jvp_nonzero_tangents, run_scan), symbolic_zeros=True)
    return loop(list(closed_jaxpr.consts), initial, limit)


@jax.custom_batching.custom_vmap
def is_true_in_any_run(flag: jax.Array) -> jax.Array:
    """`flag`, reduced with `any` over every vmapped axis.

    With this unbatched predicate a cond stays a cond under vmap. If it became a select, JAX could
    not transpose its derivative.
    """
    return flag


@is_true_in_any_run.def_vmap
def _reduce_over_runs(
    run_count: int, is_batched: Sequence[bool], flags: jax.Array
) -> tuple[jax.Array, bool]:
    return is_true_in_any_run(flags.any()), False
