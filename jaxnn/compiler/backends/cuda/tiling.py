"""How a stage covers an array: which axes it loops over, and which it unrolls."""

from collections.abc import Iterator
from itertools import product
from math import ceil, prod
from typing import NamedTuple

from jaxnn.compiler.backends.cuda.indexing import Index, Indices, shift_index, unravel_index
from jaxnn.compiler.backends.cuda.statements import Stage

MAX_IDLE_FACTOR = 1.35  # by which a loop over rows may be longer than one over elements
MAX_REGISTER_TILE = 16  # elements of a product's result in one thread

type Shape = tuple[int, ...]


class Limits(NamedTuple):
    """The size of a run's group of threads, and the bounds on unrolling.

    Attributes:
        group_size: the threads of a run.
        max_private_size: the elements of an array of which every thread has its own copy.
        max_tile_size: the elements of an array in one iteration of a stage.
        max_term_count: the terms that one operation may unroll.
        max_unrolled_lines: the lines of a loop's body, times its unroll factor.
    """

    group_size: int
    max_private_size: int
    max_tile_size: int
    max_term_count: int
    max_unrolled_lines: int


def list_tile_indices(shape: Shape, factors: Shape, iteration: Index) -> list[Indices]:
    """The elements of one iteration. Neighbouring iterations get neighbouring elements."""
    grid = tuple(length // factor for length, factor in zip(shape, factors, strict=True))
    origin = unravel_index(iteration, grid)
    axes = zip(origin, factors, grid, strict=True)
    return list(product(*([shift_index(i, k * step) for k in range(n)] for i, n, step in axes)))


def count_iterations(shape: Shape, factors: Shape) -> int:
    return prod(shape) // prod(factors)


def list_matching_factors(shape: Shape, stage: Stage, limits: Limits) -> Iterator[Shape]:
    """The unroll factors with which an array takes as many iterations as the stage has."""
    tile_size, remainder = divmod(prod(shape), stage.extent or 1)
    if stage.extent > 1 and not remainder and tile_size <= limits.max_tile_size:
        choices = (sorted({f for f in (1, n, *stage.factors) if n % f == 0}) for n in shape)
        yield from (factors for factors in product(*choices) if prod(factors) == tile_size)


def select_row_factors(shape: Shape, term_count: int, limits: Limits) -> Shape | None:
    """Loop over the longest axis alone, if that is not too much code and idles few threads.

    The operations that follow can then reduce over the other axes without leaving registers.
    """
    if not shape:
        return None
    axis = max(reversed(range(len(shape))), key=shape.__getitem__)
    factors = *shape[:axis], 1, *shape[axis + 1 :]
    tile_size = prod(factors)
    is_small = tile_size <= limits.max_tile_size and tile_size * term_count <= limits.max_term_count
    row_time = ceil(shape[axis] / limits.group_size) * tile_size
    is_balanced = row_time <= MAX_IDLE_FACTOR * ceil(prod(shape) / limits.group_size)
    return factors if is_small and is_balanced else None


def select_register_tile(shape: Shape, limits: Limits) -> Shape:
    """Unroll a product's two longest axes, so that each loaded element serves several results."""
    factors = [1] * len(shape)
    longest = sorted(range(len(shape)), key=shape.__getitem__)[-2:]
    for step in 2, 2, 3, 5:
        for axis in longest:
            tile_size = prod(factors) * step
            occupies_all_threads = prod(shape) // tile_size >= limits.group_size
            is_small = (
                tile_size <= min(MAX_REGISTER_TILE, limits.max_tile_size) and factors[axis] < 4
            )
            if occupies_all_threads and is_small and shape[axis] % (factors[axis] * step) == 0:
                factors[axis] *= step
    return tuple(factors)
