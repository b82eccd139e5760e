"""A while loop for lanes that stop at different iterations."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnn.compiler.backends.cpu.masking import select_lanes
from jaxnn.compiler.backends.interpreter import Carry


class _LoopState(NamedTuple):
    carry: Carry
    running: jax.Array
    run_cost: jax.Array  # the iterations that one run has cost so far, with its restart cost
    idle_cost: jax.Array  # the iterations of lanes that had stopped


def run_in_lockstep(
    cond_fn: Callable[[Carry, jax.Array], jax.Array],
    body_fn: Callable[[Carry, jax.Array], Carry],
    broadcast_carry: Callable[[Carry], Carry],
    carry: Carry,
    running: jax.Array,
    restart_cost: jax.Array | None = None,
) -> tuple[Carry, jax.Array]:
    """Each lane's final carry, and a mask of the lanes that were preempted.

    All lanes keep iterating, and each one's result is copied out as it stops. So the inner loop
    selects nothing, and what the runs share, such as Adam's step count, is computed once.

    With a finite `restart_cost`, in iterations, the loop exits once idle lanes have cost more than
    it would to restart the running ones in a full tile.
    """

    def should_continue(state: _LoopState) -> jax.Array | bool:
        if restart_cost is None:
            return True
        return state.idle_cost < state.running.sum(dtype=np.float32) * state.run_cost

    def run_until_lane_stops(outer: tuple[_LoopState, Carry]) -> tuple[_LoopState, Carry]:
        state, results = outer
        running = state.running
        idle_count = (~running).sum(dtype=np.float32)

        def run_iteration(state: _LoopState) -> _LoopState:
            carry = body_fn(state.carry, running)
            still_running = cond_fn(carry, running) & running
            return _LoopState(
                carry, still_running, state.run_cost + 1, state.idle_cost + idle_count
            )

        state = lax.while_loop(
            lambda state: (state.running == running).all() & should_continue(state),
            run_iteration,
            state,
        )
        return state, select_lanes(running, broadcast_carry(state.carry), results)

    initial_cost = jnp.float32(0 if restart_cost is None else restart_cost)
    final, results = lax.while_loop(
        lambda outer: outer[0].running.any() & should_continue(outer[0]),
        run_until_lane_stops,
        (_LoopState(carry, running, initial_cost, jnp.float32(0)), broadcast_carry(carry)),
    )
    return results, final.running
