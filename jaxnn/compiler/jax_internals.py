"""Every use of a private JAX name in this package. A missing name costs speed, not correctness."""

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

# JAX stores the trace of a loop body, a branch, a reducer and the like under the identity of the
# Python function. `jax.jit` has a further cache in front of these, which stays.
_BODY_CACHES = (
    ("jax._src.interpreters.partial_eval", "trace_to_jaxpr"),
    ("jax._src.ad_checkpoint", "_trace_to_jaxpr"),
    ("jax._src.custom_derivatives", "_closure_convert_for_avals"),
    ("jax._src.lax.lax", "_reduction_jaxpr"),
    ("jax._src.lax.lax", "_trace_composite_to_jaxpr"),
    ("jax._src.lax.lax", "_variadic_reduction_jaxpr"),
    ("jax._src.state.discharge", "_initial_style_jaxpr"),
)
_TRUSTED_MODULES = "jax._src.", "equinox.", "jaxnn.compiler."
# The primitives and jitted functions that Python's arithmetic operators trace to.
_PYTHON_OPERATORS = frozenset(
    "abs add convert_element_type div floor_divide integer_pow mul neg pow remainder sub".split()  # noqa: SIM905
)


def find_private(module_name: str, path: str) -> Any:
    """The attribute at the dotted `path` in a module, or None if this JAX lacks it."""
    try:
        return reduce(getattr, path.split("."), importlib.import_module(module_name))
    except ImportError, AttributeError:
        return None


def clear_body_caches() -> None:
    """Make JAX trace control-flow bodies again, so that they see changed globals."""
    for module_name, name in _BODY_CACHES:
        (find_private(module_name, f"{name}.cache_clear") or jax.clear_caches)()
    evict = find_private("jax._src.pjit", "_infer_params_cached.evict_weakref")
    for function in _find_higher_order_functions():
        (evict or (lambda _: jax.clear_caches()))(function)


@cache
def _find_higher_order_functions() -> list[Callable[..., object]]:
    """The jitted functions of `jax.numpy` that take the caller's function as a static value."""
    jitted = [find_private("jax._src.numpy.lax_numpy", "_piecewise"), *vars(jnp.ufunc).values()]
    return [function._fun for function in jitted if hasattr(function, "_fun")]


def get_trace_option_names() -> frozenset[str]:
    """The options on which JAX keys its own traces and lowerings; all options, if it hides them."""
    get_names = find_private("jax._src.config", "trace_context_names")
    return frozenset(get_names() if get_names else jax.config.values)


@contextmanager
def apply_options(options: Mapping[str, object]) -> Iterator[None]:
    """Set JAX options in this thread. An option without a thread-local value stays as it is."""
    current = jax.config.values
    states = find_private("jax._src.config", "config_states") or {}
    with ExitStack() as stack:
        for name, value in options.items():
            state = states.get(name, getattr(jax, name.removeprefix("jax_"), None))
            if state is not None and current.get(name, value) != value:
                stack.enter_context(state(value))
        yield


@cache
def is_trusted_primitive(primitive: core.Primitive) -> bool:
    """Whether JAX, Equinox or this package defines it. Anyone may reuse a primitive's name."""
    return primitive in _find_trusted_primitives(len(sys.modules))


@cache
def _find_trusted_primitives(module_count: int) -> frozenset[core.Primitive]:
    """`module_count` only keys the cache, since a later import may define more primitives."""
    loaded = sys.modules.copy().items()
    modules = [module for name, module in loaded if module and name.startswith(_TRUSTED_MODULES)]
    values = (value for module in modules for value in vars(module).copy().values())
    return frozenset(value for value in values if issubclass(type(value), core.Primitive))


def get_gamma_sampler() -> Callable[..., jax.Array] | None:
    """JAX's rejection sampler for one gamma variate, or None."""
    return find_private("jax._src.random.core", "_gamma_one")


def create_cpu_devices() -> list[jax.Device]:
    """CPU devices of a new XLA client, which has its own threads. Empty if JAX offers none."""
    create_client = find_private("jax._src.xla_bridge", "make_cpu_client")
    return create_client().local_devices() if create_client else []


def wrap_persistent_cache_reader(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Replace the function with which JAX reads its persistent cache by `wrap(function)`."""
    if reader := _get_persistent_cache_reader():
        module = importlib.import_module("jax._src.compilation_cache")
        module.get_executable_and_time = wrap(reader)  # type: ignore[attr-defined]


@cache
def _get_persistent_cache_reader() -> Callable[..., Any] | None:
    """JAX's own reader, which the first call finds before any wrapper replaces it."""
    return find_private("jax._src.compilation_cache", "get_executable_and_time")


def is_traced_python_number(value: object) -> bool:
    """Whether `value` would be a Python number if the arguments of the trace were concrete.

    That holds for a weakly typed scalar argument, such as a sweep's setting, and for the result of
    Python's operators on those and on constants. It does not hold for `jnp.array(1.0)`.
    """

    def find_arguments(operand: Any) -> list[object] | None:
        """The arguments that `operand` derives from, or None if that takes an array function."""
        if not isinstance(operand, jax.core.Tracer):
            return []
        if operand.ndim:
            return None
        if (referent := operand.get_referent()) is not operand:  # closed over by an inner trace
            return find_arguments(referent)
        if isinstance(getattr(operand, "val", None), core.Literal):
            return []
        if (equation := getattr(operand, "parent", None)) is None:
            return [operand] if operand.weak_type else None
        if equation.params.get("name", equation.primitive.name) not in _PYTHON_OPERATORS:
            return None
        found = [find_arguments(tracer) for tracer in equation.in_tracers]
        return None if None in found else [tracer for each in found for tracer in each or ()][:1]

    # A NumPy scalar operand also removes the weak type, but a cast as the last step is explicit.
    last_step = getattr(getattr(value, "parent", None), "primitive", None)
    is_cast = str(last_step) == "convert_element_type" and not getattr(value, "weak_type", True)
    return not is_cast and bool(find_arguments(value))
