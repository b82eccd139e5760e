from dataclasses import replace

import jax
import pytest

from experiments.benchmarks.plain import make_plain_jax_runner
from experiments.benchmarks.speed import has_matching_losses
from experiments.benchmarks.workloads import MANY_BY_NAME, make_jaxnn_runner


@pytest.mark.parametrize("name", ["pocket", "2-8-1 early stopping"])
@jax.numpy_rank_promotion("allow")
def test_baseline_matches_jaxnn_only_at_equal_epoch_count(name):
    workload = replace(MANY_BY_NAME[name], seeds=64, epochs=60)
    actual = make_jaxnn_runner(workload)()
    assert has_matching_losses(workload, actual, make_plain_jax_runner(workload)())
    one_epoch_losses = make_plain_jax_runner(replace(workload, epochs=1))()
    assert not has_matching_losses(workload, actual, one_epoch_losses)
