"""The studies. Each script defines a trial, sweeps it, and reports figures and claims."""

from collections.abc import Callable
from typing import Any

type PyTree = Any  # nested containers of arrays, which the type system cannot describe
type Trial = Callable[..., PyTree]  # a pure function of a PRNG key and hyperparameters
