"""Generation of Python source that redefines a function and everything that it references."""

import ast
import inspect
import re
import sys
from collections.abc import Set
from functools import partial
from types import CodeType, FunctionType

from jaxnn.io.naming import make_unique_name

# Functions from these modules are copied as source. All others are imported, where possible.
INLINED_MODULE_PREFIXES = "__main__.", "jaxnn.play."

type FunctionNode = ast.FunctionDef | ast.Lambda


class SourceExporter:
    """Collects the imports and definitions that a script needs in order to reference values.

    Attributes:
        statements: The statements so far, each after those that it depends on.
    """

    def __init__(self, reserved_names: Set[str], **values: object) -> None:
        """Define each of `values` under its keyword. No statement binds a reserved name."""
        self.statements: list[str] = []
        self._namespace = dict.fromkeys(reserved_names, object())
        for name, value in values.items():
            self._define_name(name, value)

    def export_value(self, value: object, fallback_name: str) -> str:
        """Return an expression for `value`, bound to `fallback_name` if it has no name itself."""
        if _is_literal(value):
            return repr(value)
        if isinstance(value, partial):
            arguments = [self.export_value(arg, fallback_name) for arg in (value.func, *value.args)]
            arguments += [
                f"{keyword}={self.export_value(arg, keyword)}"
                for keyword, arg in value.keywords.items()
            ]
            return f"{self._define_name('partial', partial)}({', '.join(arguments)})"
        name = getattr(value, "__name__", "") if callable(value) else ""
        return self._define_name(name if name.isidentifier() else fallback_name, value)

    def _define_name(self, name: str, value: object) -> str:
        """Bind `value` to `name`, with underscores appended on a collision, and return the name."""
        taken = {other for other, bound in self._namespace.items() if bound is not value}
        name = make_unique_name(name, taken)
        if name not in self._namespace:
            self._namespace[name] = value
            self.statements.append(self._generate_statement(name, value))
        return name

    def _generate_statement(self, name: str, value: object) -> str:
        if import_statement := _format_import(name, value):
            return import_statement
        function = inspect.unwrap(value) if callable(value) else value
        if not (inspect.isfunction(function) and (node := _find_definition(function.__code__))):
            return f"raise NotImplementedError('Define {name} here, as for the playground.')"
        _remove_annotations(node)
        self._rewrite_free_variables(node, function)
        self._rewrite_defaults(node, function)
        if isinstance(node, ast.Lambda):
            return f"{name} = {ast.unparse(node)}"
        node.name = name
        return ast.unparse(node)

    def _rewrite_free_variables(self, node: FunctionNode, function: FunctionType) -> None:
        """Replace each global or nonlocal name in `node` with an expression for its value."""
        scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        free_names = scope.keys() - _find_local_names(node)
        for root in *getattr(node, "decorator_list", ()), *_get_body_nodes(node):
            for child in ast.walk(root):
                if isinstance(child, ast.Name) and child.id in free_names:
                    source = self.export_value(scope[child.id], child.id)
                    child.id = source if re.fullmatch(r"[\w.]+", source) else f"({source})"

    def _rewrite_defaults(self, node: FunctionNode, function: FunctionType) -> None:
        """Replace the default of each parameter with an expression for its value."""
        defaults, keyword_defaults = function.__defaults__ or (), function.__kwdefaults__ or {}
        node.args.defaults = [ast.Name(self.export_value(value, "default")) for value in defaults]
        node.args.kw_defaults = [
            ast.Name(self.export_value(keyword_defaults[name], name))
            if name in keyword_defaults
            else None
            for name in (parameter.arg for parameter in node.args.kwonlyargs)
        ]


def _format_import(name: str, value: object) -> str | None:
    """Return a statement that imports `value` as `name`, or None if it must be defined instead."""
    module_name = getattr(value, "__module__", None)
    original_name = getattr(value, "__name__", "")
    alias = "" if original_name == name else f" as {name}"
    if inspect.ismodule(value):
        return f"import {original_name}{alias}"
    is_importable = getattr(sys.modules.get(module_name or ""), original_name, None) is value
    if is_importable and not f"{module_name}.".startswith(INLINED_MODULE_PREFIXES):
        return f"from {module_name} import {original_name}{alias}"
    return None


def _remove_annotations(node: FunctionNode) -> None:
    for child in ast.walk(node):
        if isinstance(child, ast.arg):
            child.annotation = None
        elif isinstance(child, ast.FunctionDef):
            child.returns = None


def _find_local_names(node: FunctionNode) -> set[str]:
    children = list(ast.walk(node))
    return {child.arg for child in children if isinstance(child, ast.arg)} | {
        child.id
        for child in children
        if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store)
    }


def _get_body_nodes(node: FunctionNode) -> list[ast.stmt] | list[ast.expr]:
    return [node.body] if isinstance(node, ast.Lambda) else node.body


def _find_definition(code: CodeType) -> FunctionNode | None:
    """Return the innermost definition whose body contains the last position in `code`.

    Returns None if the source is unavailable, as for a function typed at a prompt.
    """
    try:
        tree = ast.parse("".join(inspect.findsource(code)[0]))
    except OSError, SyntaxError:
        return None
    last_position = max((line, column) for line, _, column, end in code.co_positions() if end)
    matches = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and ((first := _get_body_nodes(node)[0]).lineno, first.col_offset) <= last_position
        and last_position <= (node.end_lineno, node.end_col_offset)
    ]
    return matches[-1] if matches else None


def _is_literal(value: object) -> bool:
    try:
        ast.literal_eval(repr(value))
    except ValueError, SyntaxError:
        return False
    return True
