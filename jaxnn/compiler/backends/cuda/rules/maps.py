"""Maps. Each rule computes one element of the result from a few elements of the operands."""

from collections.abc import Callable
from itertools import accumulate

from jaxnn.compiler.backends.cuda.expressions import (
    Expr,
    create_call,
    select_value,
)
from jaxnn.compiler.backends.cuda.indexing import (
    Indices,
    clamp_index,
    is_in_range,
    ravel_indices,
    shift_index,
    to_expr,
)
from jaxnn.compiler.backends.cuda.rules.common import (
    Inputs,
    add_indices,
    broadcast_indices,
    get_start_indices,
    load_if_in_bounds,
    load_padded,
    replace_index,
)
from jaxnn.compiler.backends.cuda.rules.scalars import (
    SCALAR_RULES,
    apply_scalar,
    convert_scalar,
    get_c_type,
)
from jaxnn.compiler.ir.nodes import Op


def _load_elementwise(op: Op, inputs: Inputs, indices: Indices) -> Expr:
    return SCALAR_RULES[op.name](op, *(x.load(broadcast_indices(indices, x.shape)) for x in inputs))


def _load_iota(op: Op, inputs: Inputs, indices: Indices) -> Expr:
    return convert_scalar(to_expr(indices[op.params["dimension"]]), get_c_type(op.outputs[0]))


def _load_joined(op: Op, inputs: Inputs, indices: Indices) -> Expr:
    is_stack = op.name == "stack"
    axis = op.params["axis" if is_stack else "dimension"]
    lengths = [1 if is_stack else x.shape[axis] for x in inputs]
    result = None
    for x, length, end in zip(inputs, lengths, accumulate(lengths), strict=True):
        local = shift_index(indices[axis], length - end)
        is_inside = is_in_range(local, length)
        if length and not (is_inside.kind == "constant" and not is_inside.payload):
            replacement = [] if is_stack else [clamp_index(local, length - 1)]
            value = x.load(replace_index(indices, axis, *replacement))
            result = select_value(is_inside, value, result) if result else value
    assert result is not None
    return result


def _load_pad(op: Op, inputs: Inputs, indices: Indices) -> Expr:
    x, fill, config = inputs[0], inputs[1].load(()), op.params["padding_config"]
    lows, dilations = [low for low, _, _ in config], [gap + 1 for _, _, gap in config]
    return select_value(*load_padded(x, indices, lows, dilations), fill)


def _load_updated_slice(op: Op, inputs: Inputs, indices: Indices) -> Expr:
    x, update, *starts = inputs
    if not update.size:
        return x.load(indices)
    local = add_indices(indices, get_start_indices(starts, x.shape, update.shape), -1)
    return select_value(*load_if_in_bounds(update, local), x.load(indices))


def _load_taken(op: Op, inputs: Inputs, indices: Indices) -> Expr:
    table, rows = inputs
    return table.load((clamp_index(rows.load(indices[:1]), table.shape[0] - 1), *indices[1:]))


def get_put_combiner(op: Op) -> str:
    """The primitive that combines an old element with an update, or "" if it is replaced."""
    return op.params["combiner"].partition("-")[2]


def _load_put(op: Op, inputs: Inputs, indices: Indices) -> Expr:
    table, rows, updates = inputs
    value, combiner = table.load(indices), get_put_combiner(op)
    for position in range(rows.size):
        update = updates.load((position, *indices[1:]))
        is_target = apply_scalar("eq", rows.load((position,)), to_expr(indices[0]))
        combined = apply_scalar(combiner, value, update) if combiner else update
        value = select_value(is_target, combined, value)
    return value


def _load_hash(op: Op, inputs: Inputs, indices: Indices) -> Expr:
    rank = len(inputs[0].shape)
    counter = to_expr(ravel_indices(indices[rank:], op.outputs[0].shape[rank:]))
    key = create_call("threefry({0}, {1})", "u64", inputs[0].load(indices[:rank]), counter)
    if op.name == "random_split":
        return key
    c_type = get_c_type(op.outputs[0])
    return create_call(f"extract_bits<{c_type}>({{0}})", c_type, key)


def _load_wrapped_key(op: Op, inputs: Inputs, indices: Indices) -> Expr:
    words = (inputs[0].load((*indices, word)) for word in (0, 1))
    return create_call("make_key({0}, {1})", "u64", *words)


def _load_key_word(op: Op, inputs: Inputs, indices: Indices) -> Expr:
    key = inputs[0].load(indices[:-1])
    return create_call("{0} >> 32 * {1}", "u32", key, to_expr(indices[-1]))


MAP_RULES: dict[str, Callable[[Op, Inputs, Indices], Expr]] = dict.fromkeys(
    SCALAR_RULES, _load_elementwise
) | {
    "concatenate": _load_joined,
    "dynamic_update_slice": _load_updated_slice,
    "iota": _load_iota,
    "pad": _load_pad,
    "put": _load_put,
    "random_bits": _load_hash,
    "random_split": _load_hash,
    "random_unwrap": _load_key_word,
    "random_wrap": _load_wrapped_key,
    "stack": _load_joined,
    "take": _load_taken,
}
