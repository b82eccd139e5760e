"""`Model.from_nnx`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
from flax import nnx

from jaxnn.data.inputs import Inputs
from jaxnn.models.adapters.base import Adapter, check_factory, find_parameter
from jaxnn.models.model import get_function_name
from jaxnn.models.params import Alias, Params, unwrap_arrays
from jaxnn.models.partitioning import Scope


class NnxModel(Adapter):
    def __init__(
        self,
        factory: Callable[[jax.Array], nnx.Module],
        train_kwargs: Mapping[str, Any],
        eval_kwargs: Mapping[str, Any],
    ) -> None:
        check_factory(factory, nnx.Module, "lambda key: MyModule(rngs=nnx.Rngs(key))")
        if isinstance(factory, type) and _takes_rngs_first(factory):
            raise TypeError(
                f"factory={factory.__name__} takes rngs, but factory is called with a key. Pass "
                f"lambda key: {factory.__name__}(rngs=nnx.Rngs(key))."
            )
        super().__init__(train_kwargs, eval_kwargs)
        self._factory, self._init = factory, self._build_module

    def __repr__(self) -> str:
        return f"Model.from_nnx({get_function_name(self._factory)})"

    def partition_params(self, params: Params) -> Params:
        """As a pytree, a shared variable would be two, which would then be trained apart."""
        nodes, structure = jax.tree.flatten(params, is_leaf=_is_variable)
        first_indices: dict[int, int] = {}

        def replace_repeat(index: int, node: Any) -> object:
            first_index = first_indices.setdefault(id(node), index)
            if first_index == index or not _is_variable(node):
                return node
            return jax.tree.map(lambda _: Alias(first_index), node)

        unique = jax.tree.unflatten(structure, map(replace_repeat, range(len(nodes)), nodes))
        return super().partition_params(unique)

    def export_arrays(self, params: Params) -> Params:
        nodes, structure = jax.tree.flatten(unwrap_arrays(params), is_leaf=_is_variable)

        def resolve_alias(node: object) -> object:
            aliases = filter(_is_alias, jax.tree.leaves(node, is_leaf=_is_alias))
            return next((nodes[alias.index] for alias in aliases), node)

        return jax.tree.unflatten(structure, map(resolve_alias, nodes))

    def _build_module(self, key: jax.Array) -> nnx.Module:
        module = self._factory(key)
        if not isinstance(module, nnx.Module) or jax.tree_util.all_leaves([module]):
            raise TypeError(
                f"factory must return an nnx.Module that is a pytree, as they are by default; "
                f"{get_function_name(self._factory)} returned a {type(module).__name__}."
            )
        return module

    def _find_scope(self, parent: Any, key: Any, depth: int) -> Scope | None:
        if _is_variable(parent):
            return Scope.PARAMETER if isinstance(parent, nnx.Param) else Scope.STATE
        return Scope.STATE_FIELD if isinstance(parent, nnx.Pytree) else None

    def _set_mode(self, params: nnx.Module, training: bool) -> nnx.Module:
        (params.train if training else params.eval)()  # in place, on a copy of the user's module
        return params

    def _call_module(
        self, params: Any, x: Inputs, key: jax.Array, training: bool
    ) -> tuple[jax.Array, Params]:
        kwargs = {"rngs": nnx.Rngs(key)} if _needs_rngs(params) else {}
        return params(x, **kwargs | self._get_kwargs(params, training)), params


def _takes_rngs_first(module_class: Any) -> bool:
    return list(inspect.signature(module_class.__init__).parameters)[1:2] == ["rngs"]


def _needs_rngs(module: nnx.Module) -> bool:
    """An optional `rngs` would override the module's own streams, so it is passed only without."""
    if (parameter := find_parameter(module, "rngs")) is None:
        return False
    if parameter.name == "rngs" and parameter.default is parameter.empty:
        return True
    variables = jax.tree.leaves(module, is_leaf=_is_variable)
    return not any(isinstance(variable, nnx.RngState) for variable in variables)


def _is_variable(node: object) -> bool:
    return isinstance(node, nnx.Variable)


def _is_alias(node: object) -> bool:
    return isinstance(node, Alias)
