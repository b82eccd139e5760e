"""The IR as text."""

from collections.abc import Iterator

import numpy as np

from jaxnn.compiler.ir.nodes import Block, Op, Var

MAX_PARAM_LENGTH = 60


def format_block(block: Block) -> str:
    """One line for each operation, with variables numbered in the order of their first mention."""
    return "\n".join(_Printer().format_block(block, ""))


class _Printer:
    def __init__(self) -> None:
        self._indices: dict[Var, int] = {}

    def format_block(self, block: Block, indent: str) -> Iterator[str]:
        yield f"{indent}block({self._format_definitions(block.inputs)}):"
        for op in block.ops:
            yield f"{indent}  {self._format_op(op)}"
            for inner in op.blocks:
                yield from self.format_block(inner, indent + "    ")
        yield f"{indent}  return {self._format_uses(block.outputs)}".rstrip()

    def _format_op(self, op: Op) -> str:
        texts = (f"{name}={value}" for name, value in op.params.items() if value is not None)
        params = ", ".join(text for text in texts if len(text) <= MAX_PARAM_LENGTH)
        name = f"{op.name}<{op.lowering}>" if op.lowering else op.name
        call = f"{name}[{params}]" if params else name
        return f"{self._format_definitions(op.outputs)} = {call}({self._format_uses(op.inputs)})"

    def _format_definitions(self, variables: list[Var]) -> str:
        return ", ".join(f"{self._format_var(var)}: {_format_type(var)}" for var in variables)

    def _format_uses(self, variables: list[Var]) -> str:
        return ", ".join(map(self._format_var, variables))

    def _format_var(self, var: Var) -> str:
        if var.value is None:
            return f"%{self._indices.setdefault(var, len(self._indices))}"
        return f"<{_format_type(var)}>" if var.shape else str(np.asarray(var.value))


def _format_type(var: Var) -> str:
    return f"{var.dtype}[{','.join(map(str, var.shape))}]"
