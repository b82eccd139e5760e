"""A sweep of `fit` on Flax and Equinox models with state, against each library's own loop."""

from functools import partial

import jax
import tyro

import jaxnn
from experiments.benchmarks.markdown_tables import print_header, print_row
from experiments.benchmarks.others import compare_with_vmap
from experiments.benchmarks.trials.stateful import LIBRARIES, Size, train_by_hand, train_with_fit

# The first is that of the cookbook.
SIZES = Size(16, 200, 20, 50), Size(7, 120, 8, 40), Size(64, 384, 64, 20)
INITIAL_SEED_COUNT = 64


def main(only: str = "", rounds: int = 3) -> None:
    """Print a Markdown table. Exits non-zero if the distributions of the final losses differ.

    Args:
        only: run only the rows whose names contain this substring.
        rounds: the number of warm calls of each implementation. The minimum time is reported.
    """
    print_header("Model", "Seeds", "plain, s", "plain ÷ sweep", "First call, s: sweep / plain")
    mismatches = []
    for size in SIZES:
        data = jaxnn.datasets.moons(jax.random.key(0), size.row_count, noise=0.1)
        for library, (create_model, init_plain) in LIBRARIES.items():
            name = f"{library}, {size.width} units, batches of {size.batch_size}"
            if only not in name:
                continue
            trial = partial(train_with_fit, create_model(size.width), size, data)
            baseline = partial(train_by_hand, init_plain, size, data)
            comparison = compare_with_vmap(trial, baseline, INITIAL_SEED_COUNT, rounds)
            mismatches += [] if comparison.is_match else [name]
            print_row(name, *comparison.format_cells())
    if mismatches:
        raise SystemExit(f"The results differ from plain JAX's: {'; '.join(mismatches)}")


if __name__ == "__main__":
    tyro.cli(main)
