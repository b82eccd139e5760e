"""What the adapters share: a training mode, a key for each call, and state that a call advances."""

import inspect
import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.extend.core import get_opaque_trace_state

from jaxnn.compiler import is_prng_key
from jaxnn.data.batch import Data
from jaxnn.data.inputs import Inputs
from jaxnn.models.model import Model
from jaxnn.models.params import Params, get_buffers, replace_buffers
from jaxnn.models.partitioning import partition_leaves
from jaxnn.models.protocol import ModelProtocol

# The conventional arguments that select a module's mode, with their values in training.
MODE_ARGUMENTS = dict.fromkeys(["train", "training", "is_training"], True) | dict.fromkeys(
    ["deterministic", "inference", "use_running_average"], False
)


@dataclass
class ForwardPass:
    """The model's calls within one evaluation of a loss in training mode."""

    buffers: dict[str, jax.Array]
    call_count: int = 0
    trace_state: object = field(default_factory=get_opaque_trace_state)


class Adapter(Model):
    """A subclass defines `_init`, `_find_scope` and `_call_module`, and may define `_set_mode`."""

    _batch = Data(None)
    _forward_pass: ForwardPass | None = None

    def __init__(self, train_kwargs: Mapping[str, Any], eval_kwargs: Mapping[str, Any]) -> None:
        self._kwargs = {True: dict(train_kwargs), False: dict(eval_kwargs)}

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    @property
    def has_training_mode(self) -> bool:
        return True

    def partition_params(self, params: Params) -> Params:
        return partition_leaves(params, self._find_scope)

    def bind_mode(self, batch: Data) -> Self:
        if self._batch.training:  # a rule or an objective may pass a `Data` that it has built
            return self
        view = copy(self)
        view._batch = batch
        return view

    def call_in_mode[T](
        self, function: Callable[[ModelProtocol, Params], T], params: Params, batch: Data
    ) -> tuple[T, Params]:
        view, params = copy(self.bind_mode(batch)), self._restore_params(params)
        module, buffers = self._export_in_mode(params, view._batch.training), get_buffers(params)
        if view._forward_pass or not view._batch.training:  # an objective may call `losses.mean`
            return function(view, module), params
        view._forward_pass = forward_pass = ForwardPass(buffers)
        result = function(view, module)
        # An objective may also call a mutable module directly.
        mutated = {k: v for k, v in _read_buffers(buffers, module).items() if v is not buffers[k]}
        return result, replace_buffers(params, forward_pass.buffers | mutated)

    def _compute_scores(self, params: Params, x: Inputs) -> jax.Array:
        key, training, forward_pass = self._batch.key, self._batch.training, self._forward_pass
        if forward_pass:
            if forward_pass.buffers and forward_pass.trace_state != get_opaque_trace_state():
                raise ValueError(
                    f"The objective calls net={self} inside a JAX transformation, such as vmap or "
                    "grad, which cannot return its new state. Call net on the whole batch, outside "
                    "the transformation. Inside it, call your own Model, in evaluation mode."
                )
            params = replace_buffers(params, forward_pass.buffers)
            if forward_pass.call_count:
                key = jax.random.fold_in(key, -forward_pass.call_count % 2**32)
            forward_pass.call_count += 1
        with self._explain_arguments(training):
            module = self._export_in_mode(params, training)
            scores, module = self._call_module(module, x, key, training)
        if forward_pass:
            forward_pass.buffers = _read_buffers(forward_pass.buffers, module)
        return scores

    def _export_in_mode(self, params: Params, training: bool) -> Params:
        return self._set_mode(self.export_params(params), training)

    def _set_mode(self, params: Params, training: bool) -> Params:
        return params

    def _call_module(
        self, params: Params, x: Inputs, key: jax.Array, training: bool
    ) -> tuple[jax.Array, Params]:
        """The scores, and the user's form of the parameters with the new state."""
        raise NotImplementedError

    def _get_kwargs(self, module: Any, training: bool) -> dict[str, Any]:
        """The user's arguments, and any mode argument that would else keep one default in both."""
        given = self._kwargs[True] | self._kwargs[False]
        modes = {
            name: MODE_ARGUMENTS[name] == training
            for name, parameter in inspect.signature(module.__call__).parameters.items()
            if name in MODE_ARGUMENTS and name not in given and isinstance(parameter.default, bool)
        }
        return ({} if "method" in given else modes) | self._kwargs[training]

    def _is_argument_error(self, error: Exception) -> bool:
        return isinstance(error, TypeError) and "argument" in str(error)

    @contextmanager
    def _explain_arguments(self, training: bool) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._is_argument_error(error):
                raise
            name, mode = ("train", "training") if training else ("eval", "evaluation")
            raise TypeError(
                f"{self} cannot be called in {mode} mode with {name}_kwargs="
                f"{reprlib.repr(self._kwargs[training])}. Pass what the module needs in "
                f"{name}_kwargs. Several inputs in x reach it as one argument. The module "
                f"raised: {error}"
            ) from error


def check_factory(factory: object, module_class: type, example: str) -> None:
    if isinstance(factory, module_class) or not callable(factory):
        raise TypeError(
            f"factory must be a function from a key to a module, such as {example}; got an "
            f"instance of {type(factory).__name__}."
        )


def find_parameter(module: Any, name: str) -> inspect.Parameter | None:
    """The parameter of the module's `__call__` that takes the keyword argument `name`, if any."""
    parameters = inspect.signature(module.__call__).parameters
    variadic = (p for p in parameters.values() if p.kind is p.VAR_KEYWORD)
    return parameters.get(name) or next(variadic, None)


def _read_buffers(buffers: dict[str, jax.Array], module: Params) -> dict[str, jax.Array]:
    """Their values in `module`. A variable that a call has added, as `sow` does, is not state."""
    if not buffers:
        return buffers
    leaves = {jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(module)}

    def read_buffer(path: str, old: jax.Array) -> jax.Array:
        new = leaves.get(path, old)
        if jnp.shape(new) != old.shape:
            raise ValueError(
                f"A training step changes the shape of params{path} from {old.shape} to "
                f"{jnp.shape(new)}. A model's state must keep its shape, whatever the batch size."
            )
        return new if new is old or is_prng_key(old) else jnp.asarray(new, old.dtype)

    return {path: read_buffer(path, old) for path, old in buffers.items()}
