"""`Model.from_linen`."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import errors, linen

from jaxnn.data.inputs import Inputs, map_inputs
from jaxnn.models.adapters.base import Adapter
from jaxnn.models.params import Params
from jaxnn.models.partitioning import Scope


class LinenModel(Adapter):
    def __init__(
        self,
        module: linen.Module,
        example_x: Inputs,
        train_kwargs: Mapping[str, Any],
        eval_kwargs: Mapping[str, Any],
    ) -> None:
        if not isinstance(module, linen.Module):
            raise TypeError(f"module must be an instance of flax.linen.Module; got {module!r}.")
        super().__init__(train_kwargs, eval_kwargs)
        self._module, self._example_x, self._init = module, example_x, self._init_variables

    def __repr__(self) -> str:
        return f"Model.from_linen({type(self._module).__name__})"

    def partition_params(self, params: Params) -> Params:
        if not isinstance(params, Mapping) or "params" not in params:
            raise ValueError(
                f'params for {self} must be Linen\'s variables dict, with the key "params"; got '
                f"{list(params) if isinstance(params, Mapping) else type(params).__name__}."
            )
        return super().partition_params(params)

    def _init_variables(self, key: jax.Array) -> Params:
        kwargs = self._get_kwargs(self._module, training=False)
        kwargs.pop("rngs", None)
        kwargs.setdefault("mutable", linen.DenyList(["intermediates", "perturbations"]))
        with self._explain_arguments(training=False):
            return self._module.init(key, map_inputs(jnp.asarray, self._example_x), **kwargs)

    def _find_scope(self, parent: Any, key: Any, depth: int) -> Scope | None:
        return Scope.STATE if depth == 0 and getattr(key, "key", None) != "params" else None

    def _call_module(
        self, params: Params, x: Inputs, key: jax.Array, training: bool
    ) -> tuple[Any, Params]:
        kwargs = self._get_kwargs(self._module, training)
        if not training:
            return self._module.apply(params, x, **kwargs), params
        # Linen derives every stream that is not named from that of "params".
        kwargs.setdefault("rngs", {"dropout": key, "params": jax.random.fold_in(key, 1)})
        collections = [name for name in params if name != "params"]
        return self._module.apply(params, x, mutable=collections, **kwargs)

    def _is_argument_error(self, error: Exception) -> bool:
        is_mode_error = isinstance(error, errors.InvalidRngError | errors.ModifyScopeVariableError)
        is_unmerged = isinstance(error, ValueError) and "must be passed to" in str(error)
        return is_mode_error or is_unmerged or super()._is_argument_error(error)
