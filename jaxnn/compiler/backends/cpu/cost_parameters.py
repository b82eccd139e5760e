"""The constants of the cost model. `make fit-costs` fits them to a processor."""

from typing import NamedTuple


class CostParameters(NamedTuple):
    """Nanoseconds on one core. They only have to rank the layouts.

    A change alters the layout of some programs, and so their rounding.
    """

    # For each element, in a full vector:
    simple: float = 0.03
    transcendental: float = 0.4
    log1p: float = 1.1
    erfc: float = 1.4
    trigonometric: float = 1.7
    erf_inv: float = 2.7
    # For each element, in any layout:
    libm: float = 7.0
    gamma_sample: float = 1200.0
    join: float = 0.06
    copy: float = 0.25
    hash: float = 2.2
    scalar_hash: float = 8.0  # in addition, for the latency of a hash that fills no vector
    indexed: float = 1.2  # a read or a write at a computed index
    scatter_index: float = 3.0
    sequential: float = 3.0  # in XLA's cumulative reductions and argmax
    spectral: float = 4.0  # and for each row, in an iterative matrix decomposition
    opaque: float = 0.6  # in an operation with no formula
    comparison: float = 4.0  # in XLA's sort
    # For each term of a product:
    lane_term: float = 0.045
    inline_term: float = 0.125
    library_term: float = 0.06
    # For each operation:
    fused_op: float = 0.8
    dispatch: float = 120.0
    library_call: float = 300.0
    # The factor by which an element costs more outside a vector.
    scalar_penalty: float = 3.5
