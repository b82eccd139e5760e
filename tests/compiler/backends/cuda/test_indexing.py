from math import inf

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxnn.compiler.backends.cuda import indexing
from jaxnn.compiler.backends.cuda.expressions import create_variable, open_graph


def evaluate_index(index, values):
    if isinstance(index, int) or index in values:
        return values.get(index, index)
    operands = [evaluate_index(arg, values) for arg in index.args]
    if index.kind == "affine":
        return int(np.dot(index.payload, [*operands, 1]))
    assert operands[0] >= 0
    return divmod(operands[0], index.payload)[index.kind == "remainder"]


@settings(max_examples=300)
@given(st.lists(st.tuples(*[st.integers(-6, 6)] * 2, st.integers(1, 8), st.booleans()), max_size=4))
def test_simplified_indices_keep_their_values_and_bounds(steps):
    rows, columns = np.indices((5, 12))
    with open_graph(inf):
        row, column = create_variable(5), create_variable(12)
        index, expected = row, rows
        for scale, weight, divisor, takes_remainder in steps:
            expected = scale * expected + weight * columns
            index = indexing.sum_indices([(index, scale), (column, weight)], -expected.min())
            index = indexing.divide_index(index, divisor)[takes_remainder]
            expected = np.divmod(expected - expected.min(), divisor)[takes_remainder]
    low, high = indexing.get_bounds(index)
    for i, j in np.ndindex(5, 12):
        assert low <= evaluate_index(index, {row: i, column: j}) == expected[i, j] <= high


def test_ravel_undoes_unravel():
    with open_graph(inf):
        flat, shape = create_variable(60), (3, 1, 4, 5)
        assert indexing.ravel_indices(indexing.unravel_index(flat, shape), shape) is flat
