"""Trace a function to a jaxpr, at every call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax.extend import core

from jaxnn.compiler import jax_internals
from jaxnn.compiler.interrupts import track_interrupts


@dataclass(frozen=True, eq=False, repr=False)
class TracedFunction:
    """A jaxpr whose inputs are the arrays that the function closes over, then its arguments."""

    jaxpr: core.Jaxpr

    def __call__(self, *arrays: jax.Array) -> list[jax.Array]:
        """Evaluate the jaxpr as it was traced."""
        return jax.core.eval_jaxpr(self.jaxpr, (), *arrays)

    def find_mesh_use(self) -> str | None:
        """What ties the program to a device mesh, if anything does."""

        def has_mesh(var: core.Var) -> bool:
            sharding = getattr(var.aval, "sharding", None)
            return sharding is not None and not sharding.mesh.empty

        if not jax.sharding.get_abstract_mesh().empty:
            return "jax.set_mesh"
        if any(map(has_mesh, self.jaxpr.invars)):
            return "a sharded input"
        sharded = (eqn for eqn in self.jaxpr.eqns if any(map(has_mesh, eqn.outvars)))
        return next((f"the operation {eqn.primitive.name}" for eqn in sharded), None)

    def __repr__(self) -> str:
        return str(self.jaxpr)


type Trace = tuple[TracedFunction, list[jax.Array], Any]


def trace_function(function: Callable[..., object], *args: object) -> Trace:
    """The function's jaxpr, the arrays that it closes over, and the shapes of its result."""
    # JAX caches a trace under the identity of the function, so it gets a new one.
    closed, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*args)
    # Replacing `constvars` detaches the arrays, so that a cached program keeps none of them alive.
    return TracedFunction(closed.replace(constvars=closed.constvars)), list(closed.consts), shapes


def trace_user_code(function: Callable[..., object], *args: object) -> Trace:
    """`trace_function`, which also retraces every control-flow body and never loses a Ctrl-C."""
    with track_interrupts():
        jax_internals.clear_body_caches()
        return trace_function(function, *args)
