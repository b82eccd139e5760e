"""Scalar expressions of a kernel, as a graph in which equal expressions are one node."""

from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

C_TYPES = {"bool": "bool", "float32": "f32", "float64": "f64", "key<fry>": "u64"}
C_TYPES |= {f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)}
C_TYPES |= {f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)}
INDEX_TYPE = "i32"


class CodeSizeError(Exception):
    """The kernel has more expressions than its budget allows."""


@dataclass(eq=False, slots=True)
class Expr:
    """A pure scalar. Its evaluation never traps, and never reads out of bounds.

    Attributes:
        kind: "constant", "variable", "call", "load", "loop", or one of the kinds in `indexing`.
        template: its C++ text, with `{0}`, `{1}` and so on for `args`.
        payload: what else its kind needs, such as a constant's value.
        serial: its position in the order of creation.
        variables: the loop variables on which it depends.
        bounds: for an index, its minimum and maximum.
    """

    kind: str
    template: str
    c_type: str
    args: tuple[Expr, ...]
    payload: Hashable
    serial: int
    variables: frozenset[Expr] = field(repr=False)
    bounds: tuple[int, int] | None


@dataclass
class _Graph:
    max_size: float
    nodes: dict[Hashable, Expr] = field(default_factory=dict)


_graph: ContextVar[_Graph] = ContextVar("graph")


@contextmanager
def open_graph(max_size: float) -> Iterator[None]:
    """The scope in which one kernel's expressions are created."""
    token = _graph.set(_Graph(max_size))
    try:
        yield
    finally:
        _graph.reset(token)


def create_expr(
    kind: str,
    template: str,
    c_type: str,
    args: Sequence[Expr] = (),
    payload: Hashable = None,
    bounds: tuple[int, int] | None = None,
) -> Expr:
    graph, args = _graph.get(), tuple(args)
    key = template, c_type, args, payload
    if (expr := graph.nodes.get(key)) is None:
        if len(graph.nodes) >= graph.max_size:
            raise CodeSizeError
        variables = frozenset[Expr]().union(*(arg.variables for arg in args))
        expr = Expr(kind, template, c_type, args, payload, len(graph.nodes), variables, bounds)
        graph.nodes[key] = expr
    return expr


def create_call(template: str, c_type: str, *args: Expr) -> Expr:
    return create_expr("call", template, c_type, args)


def create_variable(extent: int) -> Expr:
    """A new loop variable, which counts from 0 to `extent - 1`."""
    name = f"i{len(_graph.get().nodes)}_"
    variable = create_expr("variable", name, INDEX_TYPE, bounds=(0, extent - 1))
    variable.variables = frozenset([variable])
    return variable


def create_constant(value: object, c_type: str) -> Expr:
    number = np.asarray(value).item()
    if c_type.startswith("f"):
        number = float(np.dtype(f"float{c_type[1:]}").type(number))
        suffix = "f" if c_type == "f32" else ""
        if np.isfinite(number):
            text = f"({number!r}{suffix})" if np.signbit(number) else f"{number!r}{suffix}"
        else:
            bits = int(np.array(number, f"float{c_type[1:]}").view(f"uint{c_type[1:]}"))
            text = f"bit_cast<{c_type}>(u{c_type[1:]}({bits}ULL))"
    elif c_type == "bool":
        number, text = bool(number), str(bool(number)).lower()
    else:
        number = int(number)
        is_plain = c_type == INDEX_TYPE and number >= 0
        text = str(number) if is_plain else f"{c_type}({number % 2**64}ULL)"
    return create_expr("constant", text, c_type, payload=number if number == number else None)


def is_constant(expr: Expr, value: float) -> bool:
    return expr.kind == "constant" and expr.payload == value


def select_value(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    if condition.kind == "constant" or if_true is if_false:
        return if_true if condition.payload else if_false
    return create_call("{0} ? {1} : {2}", if_true.c_type, condition, if_true, if_false)


def combine_conditions(conditions: Iterable[Expr]) -> Expr:
    """Their conjunction."""
    result = create_constant(True, "bool")
    for condition in conditions:
        if is_constant(condition, False):
            return condition
        if condition.kind != "constant":
            is_first = result.kind == "constant"
            result = condition if is_first else create_call("{0} & {1}", "bool", result, condition)
    return result


def collect_nodes(roots: Iterable[Expr], known: Set[Expr] = frozenset()) -> set[Expr]:
    """The expressions that `roots` need, as far as the `known` ones."""
    found, frontier = set(), list(roots)
    while frontier:
        if (expr := frontier.pop()) not in found and expr not in known:
            found.add(expr)
            frontier.extend(expr.args)
    return found
