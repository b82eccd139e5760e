"""Recognize the state of Flax and Equinox in a plain `Model`, without importing either."""

import reprlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any

import jax

from jaxnn.io.pytrees import has_base_class
from jaxnn.models.params import Params, get_buffers

STATE_RESULT_HINT = (
    " If it also returns the model's state, use Model.from_linen or Model.from_equinox."
)
LINEN_STATE_ERRORS = "InvalidRngError", "ModifyScopeVariableError"


def require_library(package: str, adapter: str, name: str, value: object) -> None:
    if find_spec(package) is None:
        raise ModuleNotFoundError(
            f"Model.{adapter}({name}={reprlib.repr(value)}) needs the package {package}, which is "
            f"not installed. Install it with pip install {package}.",
            name=package,
        )


def is_linen_state(parent: object, key: object, apply: object) -> bool:
    """Whether `parent` is Linen's variables, and `key` names a collection other than "params".

    A user's own dict may have such keys too. So a collection counts only if it is "batch_stats", or
    if `apply` is a Linen module's method.
    """
    name = getattr(key, "key", "params")
    if not (isinstance(parent, Mapping) and "params" in parent and name != "params"):
        return False
    return name == "batch_stats" or has_base_class(getattr(apply, "__self__", 0), "flax", "Module")


def reject_library_state(params: Params) -> None:
    """Raise ValueError for state that `apply` would update in place, or return."""

    def is_variable(node: object) -> bool:
        return has_base_class(node, "flax.nnx", "Variable")

    def is_equinox_state(node: object) -> bool:
        return any(has_base_class(node, "equinox", name) for name in ("State", "StateIndex"))

    seen_ids = set()
    nodes = jax.tree.leaves_with_path(params, lambda n: is_variable(n) or is_equinox_state(n))
    for path, node in nodes:
        if is_equinox_state(node):
            description, adapter = f"an eqx.nn.{type(node).__name__}", "from_equinox"
        elif is_variable(node) and not has_base_class(node, "flax.nnx", "Param"):
            description, adapter = f"an nnx.{type(node).__name__}", "from_nnx"
        elif is_variable(node) and id(node) in seen_ids:
            description, adapter = "a shared nnx.Param", "from_nnx"
        else:
            seen_ids.add(id(node))
            continue
        raise ValueError(
            f"params{jax.tree_util.keystr(path)} is {description}, which Model(init, apply) cannot "
            f"carry through training. Use Model.{adapter}(factory)."
        )


@contextmanager
def suggest_adapter(params: Params) -> Iterator[None]:
    """Explain a library's error about a key or state, and reject an update that would be lost."""
    linen = sys.modules.get("flax.linen")
    try:
        has_state = linen is not None and get_buffers(params)
        with linen.intercept_methods(_reject_mutation) if linen and has_state else nullcontext():
            yield
    except Exception as error:
        if any(has_base_class(error, "flax", name) for name in LINEN_STATE_ERRORS):
            adapter = "from_linen(module, example_x, train_kwargs, eval_kwargs)"
        elif isinstance(error, RuntimeError) and "Dropout requires a key" in str(error):
            adapter = "from_equinox(factory)"
        else:
            raise
        raise ValueError(
            "apply needs a PRNG key or updates state, and Model(init, apply) provides for neither. "
            f"Use Model.{adapter}. The module raised: {error}"
        ) from error


def _reject_mutation(call_method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    module = context.module
    if (
        module.scope
        and not module.is_initializing()
        and module.is_mutable_collection("batch_stats")
    ):
        raise ValueError(
            "apply makes batch_stats mutable, but Model(init, apply) would discard the new "
            "statistics. Use Model.from_linen(module, example_x, train_kwargs, eval_kwargs)."
        )
    return call_method(*args, **kwargs)
