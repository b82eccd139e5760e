"""`Model.from_equinox`."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax

from jaxnn.data.inputs import Inputs, count_input_rows
from jaxnn.models.adapters.base import Adapter, check_factory, find_parameter
from jaxnn.models.model import get_function_name
from jaxnn.models.params import Params
from jaxnn.models.partitioning import Scope

DEFAULT_AXIS_NAME = "batch"  # as in Equinox's examples


class EquinoxModel(Adapter):
    def __init__(
        self,
        factory: Callable[[jax.Array], Any],
        train_kwargs: Mapping[str, Any],
        eval_kwargs: Mapping[str, Any],
    ) -> None:
        check_factory(factory, eqx.Module, "lambda key: MyModule(key=key)")
        super().__init__(train_kwargs, eval_kwargs)
        self._factory, self._init = factory, self._build_module

    def __repr__(self) -> str:
        return f"Model.from_equinox({get_function_name(self._factory)})"

    def partition_params(self, params: Params) -> Params:
        if isinstance(params, eqx.Module) and _find_nodes(params, eqx.nn.StateIndex):
            raise ValueError(
                f"params is a {type(params).__name__} with stateful layers, but without its "
                "eqx.nn.State. Pass the pair (module, state)."
            )
        return super().partition_params(params)

    def _build_module(self, key: jax.Array) -> Params:
        match self._factory(key):
            case (eqx.Module() as module, eqx.nn.State() as state):
                return module, state
            case eqx.Module() as module:
                if not _find_nodes(module, eqx.nn.StateIndex):
                    return module
                return eqx.nn.make_with_state(lambda: module)()
            case other:
                raise TypeError(
                    "factory must return an eqx.Module, or one and its eqx.nn.State; "
                    f"{get_function_name(self._factory)} returned a {type(other).__name__}."
                )

    def _find_scope(self, parent: Any, key: Any, depth: int) -> Scope | None:
        return Scope.STATE if isinstance(parent, eqx.nn.State | eqx.nn.StateIndex) else None

    def _set_mode(self, params: Params, training: bool) -> Params:
        return eqx.nn.inference_mode(params, not training)

    def _call_module(
        self, params: Params, x: Inputs, key: jax.Array, training: bool
    ) -> tuple[jax.Array, Params]:
        module, state = params if isinstance(params, tuple) else (params, None)
        takes_key = find_parameter(module, "key") is not None
        kwargs = self._get_kwargs(module, training)

        def call_on_row(row: Inputs, key: jax.Array, state: eqx.nn.State | None) -> Any:
            call = partial(module, **({"key": key} if takes_key else {}) | kwargs)
            return (call(row), None) if state is None else call(row, state)

        keys = jax.random.split(key, count_input_rows(x))
        call_on_rows = jax.vmap(
            call_on_row, (0, 0, None), (0, None), axis_name=_find_axis_name(module)
        )
        scores, state = call_on_rows(x, keys, state)
        scores = scores[:, None] if getattr(scores, "ndim", 0) == 1 else scores  # out="scalar"
        return scores, module if state is None else (module, state)


def _find_axis_name(module: eqx.Module) -> Hashable:
    """The axis of the rows: the outermost one over which the module normalizes."""
    for layer in _find_nodes(module, eqx.nn.BatchNorm):
        return layer.axis_name[0] if isinstance(layer.axis_name, tuple | list) else layer.axis_name
    return DEFAULT_AXIS_NAME


def _find_nodes[T](module: eqx.Module, node_class: type[T]) -> list[T]:
    nodes = jax.tree.leaves(module, is_leaf=lambda node: isinstance(node, node_class))
    return [node for node in nodes if isinstance(node, node_class)]
