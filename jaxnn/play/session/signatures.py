"""Inspection of dataset and rule functions, which declare only the parameters that they use."""

import inspect
from collections.abc import Callable


def has_parameter(function: object, name: str) -> bool:
    """Whether `function` is callable and declares a parameter called `name`."""
    return callable(function) and name in inspect.signature(function).parameters


def filter_kwargs[T](function: object, **kwargs: T) -> dict[str, T]:
    """Return the `kwargs` for which `function` declares a parameter."""
    return {name: value for name, value in kwargs.items() if has_parameter(function, name)}


def is_callable_with(function: Callable[..., object], *args: object, **kwargs: object) -> bool:
    """Whether `args`, with those `kwargs` that `function` declares, bind to its signature."""
    try:
        inspect.signature(function).bind(*args, **filter_kwargs(function, **kwargs))
    except TypeError:
        return False
    return True
