"""Generic calls, inferred from a function's signature."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import jax

from experiments import PyTree
from experiments.survey.calls import CALLS
from experiments.survey.discovery import Function
from experiments.survey.inputs import MATRIX, Call, Inputs, build_trial

type Draw = Callable[[Inputs], object]

# Tried in this order for the required parameters that DISTRIBUTION_PARAMETERS does not cover.
PATTERNS: list[Draw] = [
    Inputs.draw_real,
    Inputs.draw_probability,
    lambda inputs: inputs.draw_real(low=2.5, high=6),
    Inputs.draw_integer,
    Inputs.draw_vector,
    Inputs.draw_square,
    Inputs.draw_positive_definite,
]
DISTRIBUTION_PARAMETERS: dict[str, Draw] = {
    **dict.fromkeys(
        ["a", "b", "beta", "df", "dfden", "dfnum", "kappa", "mu"], Inputs.draw_positive
    ),
    **dict.fromkeys(["c", "p", "q"], Inputs.draw_probability),
    "k": lambda inputs: inputs.draw_integer(low=1),
    "n": lambda inputs: inputs.draw_integer(low=10, high=40),
    "loc": lambda inputs: inputs.draw_real(low=-0.04, high=0),
    "scale": lambda inputs: inputs.draw_real(low=1, high=2),
    "key": lambda inputs: inputs.key,
    "shape": lambda inputs: MATRIX,
}


def find_calls(name: str, function: Function) -> Iterator[Call]:
    """The explicit call of `name`, or else each generic call that traces."""
    if name in CALLS:
        yield CALLS[name]
        return
    parameters = _get_parameters(function)
    if isinstance(function, jax.numpy.ufunc):  # its signature is (*args)
        required = [f"x{index}" for index in range(function.nin)]
    else:
        required = [key for key, parameter in parameters.items() if _is_required(parameter)]
    is_distribution = name.startswith(("random.", "scipy.stats.")) and "axis" not in parameters
    draws = DISTRIBUTION_PARAMETERS if is_distribution else {}
    # A discrete distribution has no scale, and a fractional loc would shift its support.
    keywords = ["loc", "scale"] if "scale" in parameters else []
    optional = {
        key: draws[key]
        for key in [*keywords, "shape"]
        if key in draws and key in parameters and key not in required
    }
    for pattern in PATTERNS:
        call = partial(_call_with_draws, [draws.get(key, pattern) for key in required], optional)
        variants = [partial(_call_on_two_axes, call)] if "axis" in parameters else []
        if traceable := next(filter(partial(_is_traceable, function), [*variants, call]), None):
            yield traceable


def _get_parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # a builtin without a signature
        return {}


def _is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


def _call_with_draws(
    positional: list[Draw], keywords: dict[str, Draw], function: Function, inputs: Inputs
) -> PyTree:
    arguments = [draw(inputs) for draw in positional]
    return function(*arguments, **{key: draw(inputs) for key, draw in keywords.items()})


def _call_on_two_axes(call: Call, function: Function, inputs: Inputs) -> PyTree:
    return call(function, inputs), call(partial(function, axis=0), inputs)


def _is_traceable(function: Function, call: Call) -> bool:
    try:
        return bool(jax.eval_shape(lambda: build_trial(function, call)(jax.random.key(0))))
    except Exception:  # JAX rejects arguments with many exception types
        return False
