import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chisquare

from jaxnn.data.shuffling import generate_permutation


def sample_permutations(row_count, sample_count):
    seeds, epochs = np.divmod(np.arange(sample_count, dtype=np.uint32), 100)
    generate_all = jax.vmap(lambda seed, epoch: generate_permutation(seed, epoch, row_count))
    return np.asarray(jax.jit(generate_all)(seeds, epochs))


@pytest.mark.parametrize("row_count", [1, 2, 7, 100, 1025])
def test_result_is_a_permutation(row_count):
    assert (np.sort(sample_permutations(row_count, 200)) == np.arange(row_count)).all()


def test_permutations_of_four_rows_are_nearly_uniform():
    _, counts = np.unique(sample_permutations(4, 24_000), axis=0, return_counts=True)
    assert len(counts) == 24
    assert np.abs(counts / 1000 - 1).max() < 0.15


def test_first_index_and_adjacent_gaps_are_uniform():
    permutations = sample_permutations(100, 10_000).astype(int)
    assert chisquare(np.bincount(permutations[:, 0])).pvalue > 1e-4
    gaps = np.bincount((np.diff(permutations) % 100).ravel())[1:]
    assert np.abs(gaps / gaps.mean() - 1).max() < 0.08
    assert abs(np.corrcoef(permutations[1:].ravel(), permutations[:-1].ravel())[0, 1]) < 0.01


@pytest.mark.parametrize(("row_count", "sample_count"), [(4097, 400), (100_000, 40), (10**6, 4)])
def test_large_permutations_have_uniform_statistics(row_count, sample_count):
    permutations = sample_permutations(row_count, sample_count).astype(int)
    assert (np.sort(permutations) == np.arange(row_count)).all()
    # In a uniform permutation these counts are Poisson, with means 1 and 2.
    fixed_points = (permutations == np.arange(row_count)).sum(axis=1)
    adjacent_pairs = (np.abs(np.diff(permutations)) == 1).sum(axis=1)
    for counts, expected_mean in (fixed_points, 1), (adjacent_pairs, 2):
        assert counts.mean() < expected_mean + 4 * np.sqrt(expected_mean / sample_count)


@pytest.mark.parametrize(
    ("row_count", "expected"),
    [(100, [0, 92, 83, 65, 75, 88]), (4096, [1975, 1863, 4, 2569, 2659, 2817])],
)
def test_small_permutations_match_stored_checkpoints(row_count, expected):
    assert generate_permutation(jnp.uint32(3), jnp.int32(1), row_count)[:6].tolist() == expected
