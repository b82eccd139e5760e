"""Convert a jaxpr to the IR: inline its calls, and turn its arrays into inputs."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core

from jaxnn.compiler import jax_internals
from jaxnn.compiler.annotations import parse_loop_bound
from jaxnn.compiler.constants import compute_digest
from jaxnn.compiler.ir.nodes import Block, Op, Var
from jaxnn.compiler.ir.op_traits import FOREIGN_PREFIX
from jaxnn.compiler.options import apply_emission_options
from jaxnn.compiler.passes.dead_code import eliminate_dead_code
from jaxnn.compiler.tracing import TracedFunction, trace_function

JIT_PRIMITIVE_NAME = "jaxnn_jit"
# Primitives that only call a jaxpr. Nothing is differentiated after the import, so their
# derivative rules are not needed.
CALL_PRIMITIVES = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"}
SCAN_PARAMS = "length", "reverse", "unroll"


def import_jaxpr(
    jaxpr: core.Jaxpr, platform: str, keep_custom_vmap: bool = False
) -> tuple[Block, list[jax.Array]]:
    """The jaxpr as a block, and the arrays found inside it, which are the block's first inputs.

    With `keep_custom_vmap`, a `custom_vmap` function keeps its batching rule and is not inlined.
    """
    importer = _Importer(platform, keep_custom_vmap)
    inputs, ops = [Var(var.aval) for var in (*jaxpr.constvars, *jaxpr.invars)], list[Op]()
    outputs = importer.import_equations(jaxpr, inputs, ops)
    constants = list(importer.constants.values())
    block = Block([*(var for var, _ in constants), *inputs], ops, outputs)
    return eliminate_dead_code(block), [array for _, array in constants]


def trace_block(function: Callable[..., object], inputs: Sequence[Var], platform: str) -> Block:
    """The function's IR for arrays like `inputs`, with its constants as literals."""
    shapes = (jax.ShapeDtypeStruct(var.shape, var.dtype) for var in inputs)
    traced, closed_over, _ = trace_function(function, *shapes)
    block, arrays = import_jaxpr(traced.jaxpr, platform)
    for var, array in zip(block.inputs, arrays + closed_over, strict=False):
        var.value = array
    return block._replace(inputs=block.inputs[len(arrays + closed_over) :])


def is_program(param: object) -> bool:
    return isinstance(param, core.Jaxpr | TracedFunction)


class _Importer:
    """Each `import_…` and `inline_…` method appends to `ops`, and returns the output variables."""

    def __init__(self, platform: str, keep_custom_vmap: bool) -> None:
        self.platform = platform
        self.calls = CALL_PRIMITIVES if keep_custom_vmap else CALL_PRIMITIVES | {"custom_vmap_call"}
        self.constants: dict[int, tuple[Var, jax.Array]] = {}

    def import_equations(self, jaxpr: core.Jaxpr, inputs: list[Var], ops: list[Op]) -> list[Var]:
        variables = dict(zip((*jaxpr.constvars, *jaxpr.invars), inputs, strict=True))

        def read_atom(atom: core.Var | core.Literal) -> Var:
            if not isinstance(atom, core.Literal):
                return variables[atom]
            if np.ndim(atom.val):
                return self._add_constant(atom.val, atom.aval)
            return Var(atom.aval, atom.val)

        for eqn in jaxpr.eqns:
            outputs = self._import_equation(eqn, list(map(read_atom, eqn.invars)), ops)
            variables.update(zip(eqn.outvars, outputs, strict=True))
        return list(map(read_atom, jaxpr.outvars))

    def _add_constant(self, array: jax.Array, aval: jax.core.AbstractValue) -> Var:
        return self.constants.setdefault(id(array), (Var(aval), array))[0]

    def _inline_jaxpr(self, jaxpr: core.Jaxpr, inputs: list[Var], ops: list[Op]) -> list[Var]:
        pairs = zip(jaxpr.consts, jaxpr.constvars, strict=True)
        constants = [self._add_constant(array, var.aval) for array, var in pairs]
        return self.import_equations(jaxpr, constants + inputs, ops)

    def _create_block(self, jaxpr: core.Jaxpr, captured: list[Var], inputs: list[Var]) -> Block:
        ops: list[Op] = []
        return Block(inputs, ops, self._inline_jaxpr(jaxpr, captured + inputs, ops))

    def _import_equation(self, eqn: core.JaxprEqn, inputs: list[Var], ops: list[Op]) -> list[Var]:
        name = eqn.primitive.name
        if not jax_internals.is_trusted_primitive(eqn.primitive):
            name = FOREIGN_PREFIX + name
        if name == "name":
            inputs[0].label = eqn.params["name"]
            return inputs
        if callee := self._find_callee(name, eqn, inputs):
            return self._inline_jaxpr(*callee, ops)
        op = Op(name, inputs, [Var(var.aval) for var in eqn.outvars], has_effects=bool(eqn.effects))
        if name == "scan":
            self._fill_scan(op, eqn.params)
        elif name == "while":
            self._fill_while(op, eqn.params)
        elif name == "cond" and not eqn.params.get("branches_platforms"):
            op.inputs, branches = inputs[:1], eqn.params["branches"]
            op.blocks = [self._create_block(branch, inputs[1:], []) for branch in branches]
        else:
            self._fill_primitive(op, eqn)
        ops.append(op)
        return op.outputs

    def _find_callee(
        self, name: str, eqn: core.JaxprEqn, inputs: list[Var]
    ) -> tuple[core.Jaxpr, list[Var]] | None:
        """The jaxpr and the operands that replace the equation, if it is to be inlined."""
        params = eqn.params
        if name in self.calls:
            return _collect_programs(params)[0], inputs
        if name == JIT_PRIMITIVE_NAME and params["mapped"] is None:
            return params["traced"].jaxpr, inputs
        if name == "while" and params["cond_jaxpr"].out_avals[0].shape:
            return _trace_equation(eqn, _run_batched_while), inputs
        if name == "call_hi_primitive" and _has_only_arrays(eqn):  # such as `searchsorted`
            return _trace_equation(eqn, eqn.primitive.to_lojax), inputs
        if name == "custom_linear_solve":
            counts = params["const_lengths"]
            solve_consts = inputs[counts.matvec + counts.vecmat :][: counts.solve]
            return params["jaxprs"].solve, solve_consts + inputs[sum(counts) :]
        # Only "cpu" is an exact platform name: JAX calls a GPU both "gpu" and "cuda".
        if (platforms := params.get("branches_platforms")) and self.platform == "cpu":
            index = next(i for i, names in enumerate(platforms) if not names or "cpu" in names)
            return params["branches"][index], inputs[1:]
        return None

    def _fill_scan(self, op: Op, params: dict[str, Any]) -> None:
        # Only scanned arrays lose an axis in the body. JAX states the counts in a private type.
        body = params["jaxpr"]
        unscanned_count, carry_count = (
            sum(var.shape == Var(atom.aval).shape for var, atom in zip(*pair, strict=True))
            for pair in ((op.inputs, body.invars), (op.outputs, body.outvars))
        )
        const_count = unscanned_count - carry_count
        captured, op.inputs = op.inputs[:const_count], op.inputs[const_count:]
        body_inputs = [Var(var.aval) for var in body.invars[const_count:]]
        op.params = {"carry_count": carry_count, **{name: params[name] for name in SCAN_PARAMS}}
        op.blocks = [self._create_block(body, captured, body_inputs)]

    def _fill_while(self, op: Op, params: dict[str, Any]) -> None:
        cond_end = params["cond_nconsts"]
        body_end = cond_end + params["body_nconsts"]
        operands, carries = op.inputs, [Var(var.aval) for var in op.outputs]
        body = self._create_block(params["body_jaxpr"], operands[cond_end:body_end], carries)
        condition = self._create_block(params["cond_jaxpr"], operands[:cond_end], carries)
        op.inputs, op.blocks = operands[body_end:], (body, condition)
        if (bound := parse_loop_bound(condition.outputs[0].label)) is not None:
            op.params = {"max_iterations": bound}

    def _fill_primitive(self, op: Op, eqn: core.JaxprEqn) -> None:
        op.name = "platform_cond" if op.name == "cond" else op.name
        op.params, op.primitive, op.context = eqn.params, eqn.primitive, eqn.ctx
        for program in _collect_programs(eqn.params):
            jaxpr = program.jaxpr if isinstance(program, TracedFunction) else program
            block, arrays = import_jaxpr(jaxpr, self.platform)
            op.opaque_blocks = [*op.opaque_blocks, block]
            op.opaque_digests += tuple(compute_digest("", [a]) for a in (*arrays, *jaxpr.consts))


def _collect_programs(params: dict[str, Any]) -> list[Any]:
    return list(filter(is_program, jax.tree.leaves(list(params.values()))))


def _has_only_arrays(eqn: core.JaxprEqn) -> bool:
    return all(isinstance(var.aval, jax.core.ShapedArray) for var in (*eqn.invars, *eqn.outvars))


def _trace_equation(eqn: core.JaxprEqn, function: Callable[..., object]) -> core.Jaxpr:
    """The jaxpr of `function(*operands, **params)`, for an equation that it replaces."""
    avals = [var.aval for var in eqn.invars]
    dtypes = [Var(var.aval).dtype for var in (*eqn.invars, *eqn.outvars)]
    with eqn.ctx.manager, apply_emission_options(dtypes):
        return jax.make_jaxpr(lambda *operands: function(*operands, **eqn.params))(*avals)


def _run_batched_while(
    *operands: jax.Array,
    cond_jaxpr: core.Jaxpr,
    body_jaxpr: core.Jaxpr,
    cond_nconsts: int,
    body_nconsts: int,
) -> list[jax.Array]:
    """A `while` with a predicate for each batch element, as `vmap` makes it, with a scalar one.

    As in JAX's lowering, the loop runs while any predicate holds, and an element whose predicate
    is false keeps its carry. The predicate's axes lead those of every carried array.
    """
    cond_consts, body_consts = operands[:cond_nconsts], operands[cond_nconsts:][:body_nconsts]

    def compute_predicate(carry: list[jax.Array]) -> jax.Array:
        return core.jaxpr_as_fun(cond_jaxpr)(*cond_consts, *carry)[0]

    def body_fn(carry: list[jax.Array]) -> list[jax.Array]:
        predicate = compute_predicate(carry)
        updated = core.jaxpr_as_fun(body_jaxpr)(*body_consts, *carry)
        return [
            lax.select(lax.broadcast_in_dim(predicate, old.shape, range(predicate.ndim)), new, old)
            for new, old in zip(updated, carry, strict=True)
        ]

    initial = list(operands[cond_nconsts + body_nconsts :])
    return lax.while_loop(lambda carry: compute_predicate(carry).any(), body_fn, initial)
