"""`Model`: any pure function of a pytree of parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxnn.data.arrays import Flag, format_array_type
from jaxnn.data.batch import Data
from jaxnn.data.inputs import Inputs, count_input_rows, map_inputs
from jaxnn.io.pytrees import is_array, unwrap_static_fields
from jaxnn.models import library_state, partitioning
from jaxnn.models.params import Params, TracedField, cast_params, is_wrapper, unwrap_arrays
from jaxnn.models.protocol import Activation, ModelProtocol
lazy from jaxnn.models.adapters.equinox import EquinoxModel
lazy from jaxnn.models.adapters.linen import LinenModel
lazy from jaxnn.models.adapters.nnx import NnxModel

type Kwargs = Mapping[str, Any] | None


def identity(x: jax.Array) -> jax.Array:
    """The linear activation, f(x) = x.

    Args:
        x: The pre-activations.

    Returns:
        `x`, unchanged.

    Examples:
        >>> import jaxnn
        >>> jaxnn.identity(-2.0)
        -2.0
    """
    return x


@jax.tree_util.register_static
class Model:
    """A model that is defined by two pure functions.

    It can be passed wherever a `Network` can, except to `perceptron`, `hebb`, `masks.layers` and
    `masks.biases`, which need dense layers. `Network` is a subclass.

    Floating-point arrays are trainable, and so are Python floats in a dict, list or tuple. Integer
    arrays, Linen's `batch_stats` and a module's other fields are carried along unchanged. A Python
    number in a module's field stays fixed also when a sweep traces it.

    `apply` is the same in training and in evaluation, and cannot update state. For dropout or batch
    normalization in Flax or Equinox, use `from_linen`, `from_nnx` or `from_equinox`.

    Args:
        init: `init(key)` returns the parameters, as any pytree of arrays.
        apply: `apply(params, x)` returns an array of shape `(rows, out)`, or `(rows, time, out)`
            for sequences. `x` is an array or a pytree of arrays, as in `Data`.

    Raises:
        TypeError: If `init` or `apply` is not callable.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxnn
        >>> decay = jaxnn.Model(lambda key: {"rate": 1.0}, lambda p, t: jnp.exp(-p["rate"] * t))
        >>> decay(decay.init(jax.random.key(0)), jnp.zeros((1, 1))).tolist()
        [[1.0]]
    """

    output: Activation = staticmethod(identity)

    def __init__(
        self, init: Callable[[jax.Array], Params], apply: Callable[[Params, Inputs], jax.Array]
    ) -> None:
        if not (callable(init) and callable(apply)):
            raise TypeError(
                "Model takes two functions, init(key) and apply(params, x); got "
                f"{type(init).__name__} and {type(apply).__name__}."
            )
        self._init, self._apply = init, apply

    @staticmethod
    def from_linen(
        module: Any, example_x: Inputs, train_kwargs: Kwargs = None, eval_kwargs: Kwargs = None
    ) -> Model:
        """Adapt a Flax Linen module. The parameters are its variables dict.

        The collection "params" is trained. The others are state, and are mutable in a training
        step. That step's `batch.key` is the "dropout" stream, and seeds any other stream.
        Evaluation has no stream, unless `eval_kwargs` has `rngs`.

        Args:
            module: A `flax.linen.Module`, which takes a batch of rows.
            example_x: Inputs for `module.init`. One row is enough.
            train_kwargs: Further arguments of `module.apply` in a training step, such as
                `{"train": True}`.
            eval_kwargs: Those of `module.init`, and of `module.apply` everywhere else.

        Returns:
            A `Model`.

        Raises:
            ModuleNotFoundError: If Flax is not installed.
            TypeError: If `module` is not a Linen module.

        Examples:
            >>> import jax, jaxnn, numpy as np
            >>> from flax import linen
            >>> norm = linen.BatchNorm()
            >>> modes = {"use_running_average": False}, {"use_running_average": True}
            >>> model = jaxnn.Model.from_linen(norm, np.zeros((1, 3)), *modes)
            >>> sorted(jax.eval_shape(model.init, jax.random.key(0)))
            ['batch_stats', 'params']
        """
        library_state.require_library("flax", "from_linen", "module", module)
        return LinenModel(module, example_x, train_kwargs or {}, eval_kwargs or {})

    @staticmethod
    def from_nnx(
        factory: Callable[[jax.Array], Any], train_kwargs: Kwargs = None, eval_kwargs: Kwargs = None
    ) -> Model:
        """Adapt a Flax NNX module. The parameters are the module itself.

        Each `nnx.Param` is trained, and every other array is state. A training step calls the
        module after `train()`, and everything else after `eval()`. The result is in the mode that
        `factory` gave it. Dropout draws from the module's own streams, which are state. A module
        that has none, or that requires `rngs=`, is passed `nnx.Rngs(batch.key)`.

        Args:
            factory: `factory(key)` builds an `nnx.Module`, which takes a batch of rows.
            train_kwargs: Further arguments of the module in a training step.
            eval_kwargs: Those that it takes everywhere else.

        Returns:
            A `Model`.

        Raises:
            ModuleNotFoundError: If Flax is not installed.
            TypeError: If `factory` is a module, and not a function that builds one.

        Examples:
            >>> import jax, jaxnn
            >>> from flax import nnx
            >>> model = jaxnn.Model.from_nnx(lambda key: nnx.Linear(3, 2, rngs=nnx.Rngs(key)))
            >>> jax.eval_shape(model.init, jax.random.key(0)).kernel.shape
            (3, 2)
        """
        library_state.require_library("flax", "from_nnx", "factory", factory)
        return NnxModel(factory, train_kwargs or {}, eval_kwargs or {})

    @staticmethod
    def from_equinox(
        factory: Callable[[jax.Array], Any], train_kwargs: Kwargs = None, eval_kwargs: Kwargs = None
    ) -> Model:
        """Adapt an Equinox module. The parameters are the module, or `(module, state)`.

        They are that pair if the module has stateful layers. It is then called as
        `module(row, state, key=key)`, and returns the output and the new `eqx.nn.State`. Otherwise
        it is called as `module(row, key=key)`. The rows are mapped with `jax.vmap`, under the
        `axis_name` of its `BatchNorm`, and with `jax.random.split(batch.key, rows)`. Inference mode
        is off in a training step and on everywhere else. The result is in the mode that `factory`
        gave it.

        Args:
            factory: `factory(key)` builds an `eqx.Module` that takes one row, or the pair that
                `eqx.nn.make_with_state` returns.
            train_kwargs: Further arguments of the module in a training step.
            eval_kwargs: Those that it takes everywhere else.

        Returns:
            A `Model`.

        Raises:
            ModuleNotFoundError: If Equinox is not installed.
            TypeError: If `factory` is a module, and not a function that builds one.

        Examples:
            >>> import equinox as eqx, jax, jaxnn
            >>> model = jaxnn.Model.from_equinox(lambda key: eqx.nn.Linear(3, 2, key=key))
            >>> jax.eval_shape(model.init, jax.random.key(0)).weight.shape
            (2, 3)
        """
        library_state.require_library("equinox", "from_equinox", "factory", factory)
        return EquinoxModel(factory, train_kwargs or {}, eval_kwargs or {})

    def init(self, key: jax.Array, dtype: DTypeLike | None = None) -> Params:
        """Sample initial parameters.

        Args:
            key: A PRNG key.
            dtype: The dtype of the real floating-point leaves. None keeps the one that they have.

        Returns:
            The pytree that `init` returns, with an array for each trainable Python float.

        Raises:
            TypeError: If a dict, list or tuple contains a Python integer, which is ambiguous.
            ValueError: If the parameters hold state that needs one of the adapters.
        """
        params = cast_params(self.partition_params(self._init(key)), dtype)
        return self.export_params(jax.tree.map(jnp.asarray, params))

    def scores(self, params: Params, x: Inputs) -> jax.Array:
        """Compute the logits, on which a classification loss acts, in evaluation mode.

        Args:
            params: The parameters, from `init`, `fit` or `load`.
            x: The inputs, with rows on the first axis.

        Returns:
            `apply(params, x)`.
        """
        params = jax.tree.map(jnp.asarray, self._restore_params(params))
        return self._compute_scores(params, map_inputs(jnp.asarray, x))

    def __call__(self, params: Params, x: Inputs) -> jax.Array:
        """Compute the outputs, in evaluation mode.

        Args:
            params: The parameters, from `init`, `fit` or `load`.
            x: The inputs.

        Returns:
            The output activation applied to `scores(params, x)`.
        """
        return self.output(self.scores(params, x))

    def restore(self, params: Params) -> Params:
        """Give loaded parameters the classes and static fields of this model's modules.

        Args:
            params: Parameters from `load`, which returns a module as a named tuple of arrays, or
                from a rule's `State`.

        Returns:
            An object like that of `init`, which its library can call and serialize.

        Raises:
            ValueError: If the number or the shapes of the arrays do not match the model.
        """
        return self.export_params(jax.tree.map(jnp.asarray, self.convert_params(params)))

    def __repr__(self) -> str:
        return f"Model({get_function_name(self._init)}, {get_function_name(self._apply)})"

    # The rest of `ModelProtocol`, which documents each member.

    def convert_params(self, params: Params, dtype: DTypeLike | None = None) -> Params:
        is_partitioned = any(map(is_wrapper, jax.tree.leaves(params, is_leaf=is_wrapper)))
        has_original_classes = not (is_partitioned or partitioning.has_placeholders(params))
        converted = None
        if has_original_classes and partitioning.has_modules(params):
            converted = partitioning.copy_roles(self._create_template(), params)
        return cast_params(self._restore_params(params) if converted is None else converted, dtype)

    def partition_params(self, params: Params) -> Params:
        library_state.reject_library_state(params)
        return partitioning.partition_leaves(params, self._find_scope)

    def export_params(self, params: Params) -> Params:
        return unwrap_static_fields(self.export_arrays(params))

    def export_arrays(self, params: Params) -> Params:
        return unwrap_arrays(params)

    def bind_mode(self, batch: Data) -> ModelProtocol:
        return self

    def call_in_mode[T](
        self, function: Callable[[ModelProtocol, Params], T], params: Params, batch: Data
    ) -> tuple[T, Params]:
        return function(self, self.export_params(params)), params

    def infer_output_shape(self, params: Params | None, x: Inputs) -> tuple[int, ...]:
        def compute_scores(x: Inputs) -> jax.Array:
            return self.scores(self.init(jax.random.key(0), float) if params is None else params, x)

        result, row_count = jax.eval_shape(compute_scores, x), count_input_rows(x)
        if not is_array(result) or result.ndim < 2 or len(result) != row_count:
            raise ValueError(
                "apply must return one array of shape (rows, out) or (rows, time, out), but for "
                f"{row_count} rows it returned {jax.tree.map(format_array_type, result)}. Add an "
                "axis with [:, None], and use jax.vmap if apply takes a single row."
                + library_state.STATE_RESULT_HINT
                * isinstance(result, tuple)
            )
        return result.shape[1:]

    def has_valid_hyperparameters(self) -> Flag:
        return True

    @property
    def has_training_mode(self) -> bool:
        return False

    @property
    def has_independent_rows(self) -> bool:
        return False

    @property
    def accepts_any_real_input(self) -> bool:
        return False

    @property
    def dense_layer_sizes(self) -> tuple[int, ...]:
        return ()

    @property
    def hidden_activations(self) -> tuple[Activation, ...]:
        return ()

    def _find_scope(self, parent: object, key: object, depth: int) -> partitioning.Scope | None:
        is_state = library_state.is_linen_state(parent, key, self._apply)
        return partitioning.Scope.STATE if is_state else None

    def _compute_scores(self, params: Params, x: Inputs) -> jax.Array:
        with library_state.suggest_adapter(params):
            return self._apply(self.export_params(params), x)

    def _restore_params(self, params: Params) -> Params:
        """The partitioned form. A file does not preserve the classes of a module."""
        if partitioning.has_placeholders(params):
            return partitioning.restore_modules(self._create_template(), params)
        return self.partition_params(params)

    def _create_template(self) -> Params:
        def init_params() -> Params:
            return self.partition_params(self.init(jax.random.key(0), float))

        shapes = jax.eval_shape(init_params)
        nodes = jax.tree.leaves(shapes, is_leaf=is_wrapper)
        return init_params() if any(isinstance(node, TracedField) for node in nodes) else shapes


def get_function_name(function: object) -> str:
    """The name of a function, of the function in a `partial`, or else of the object's class."""
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)
