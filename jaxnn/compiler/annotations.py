"""Facts that traced code can tell the compiler. They change no value."""

import jax
from jax.ad_checkpoint import checkpoint_name

_BOUND_PREFIX = "jaxnn_max_iterations="


def mark_bounded_loop(predicate: jax.Array, max_iterations: int) -> jax.Array:
    """Mark the result of a `cond_fn`: on any input, its loop ends within `max_iterations`.

    The compiler then parameters the loop at that count, and does not take it for the main loop.
    """
    return checkpoint_name(predicate, f"{_BOUND_PREFIX}{max_iterations}")


def parse_loop_bound(label: str) -> int | None:
    """The `max_iterations` in the label of a loop's predicate, if it has one."""
    return int(label.removeprefix(_BOUND_PREFIX)) if label.startswith(_BOUND_PREFIX) else None
