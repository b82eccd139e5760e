"""What the losses, the rules and `fit` require of a model."""

from collections.abc import Callable
from typing import Protocol

import jax
from jax.typing import DTypeLike

from jaxnn.data.arrays import Flag
from jaxnn.data.batch import Data
from jaxnn.data.inputs import Inputs
from jaxnn.models.params import Params

type Activation = Callable[[jax.Array], jax.Array]


class ModelProtocol(Protocol):
    """The interface that `Model` and `Network` share. The library never tests for `Network`.

    `Model` implements it for an arbitrary function, so it gives the conservative value of each
    property. A new kind of model subclasses `Model`, and overrides what it can guarantee.

    Parameters have two forms. Users see their own pytree. Rules see the partitioned form, which
    `jaxnn.models.params` describes. For a `Network` the two are the same. `scores` takes either.
    """

    def init(self, key: jax.Array, dtype: DTypeLike | None = ...) -> Params:
        """Sample initial parameters."""

    def scores(self, params: Params, x: Inputs) -> jax.Array:
        """The forward pass up to the output activation: the logits, of shape (rows, …, out)."""

    def __call__(self, params: Params, x: Inputs) -> jax.Array:
        """`output(scores(params, x))`."""

    def convert_params(self, params: Params, dtype: DTypeLike | None = None) -> Params:
        """Parameters from the user, from a sweep or from a file, checked and partitioned."""

    def partition_params(self, params: Params) -> Params:
        """The partitioned form of what `init` returns. That form itself is unchanged."""

    def export_params(self, params: Params) -> Params:
        """The user's form of partitioned parameters."""

    def export_arrays(self, params: Params) -> Params:
        """The same with its static fields still wrapped, so that JAX can return it."""

    def bind_mode(self, batch: Data) -> ModelProtocol:
        """A view whose `scores` runs with `batch.key`, in training mode if `batch.training`.

        A view that is in training mode keeps its mode and its key.
        """

    def call_in_mode[T](
        self, function: Callable[[ModelProtocol, Params], T], params: Params, batch: Data
    ) -> tuple[T, Params]:
        """Call `function` on the model in the mode of `batch`, and on the user's form of `params`.

        Also return `params` with the state that this has produced.
        """

    def infer_output_shape(self, params: Params | None, x: Inputs) -> tuple[int, ...]:
        """The shape of one row's outputs. Raise ValueError if the model cannot take `x`."""

    def has_valid_hyperparameters(self) -> Flag:
        """Whether the traced hyperparameters, which could not raise an error, are in range."""

    @property
    def output(self) -> Activation:
        """The output activation."""

    @property
    def has_training_mode(self) -> bool:
        """Whether `bind_mode` can change `scores`, which may then use a batch's statistics."""

    @property
    def has_independent_rows(self) -> bool:
        """Whether each output row depends only on its own input row.

        If so, a mean loss is summed in blocks, and a Jacobian is computed row by row.
        """

    @property
    def accepts_any_real_input(self) -> bool:
        """Whether `x` holds real features, of which every finite value is in the domain.

        If so, integer inputs are cast to floating point, and dropped rows are filled with zeros.
        Otherwise integers may be indices, and the model may divide by an input.
        """

    @property
    def dense_layer_sizes(self) -> tuple[int, ...]:
        """The layer sizes from inputs to outputs, or () if the architecture is unknown.

        A model that reports them has a tuple of [W|b] matrices as its parameters, which `masks`
        relies on. With one layer it also has `bias` and `augment`, for the perceptron rule.
        """

    @property
    def hidden_activations(self) -> tuple[Activation, ...]:
        """The distinct activations between the layers of `dense_layer_sizes`."""
