import jax
import pytest

from experiments.survey.calls import CALLS
from experiments.survey.checks import MEMORY_THRESHOLD_BYTES, Failure, check_function, check_memory
from experiments.survey.discovery import discover_functions
from experiments.survey.exclusions import EXCLUSIONS
from experiments.survey.measurement import Measurement
from experiments.survey.patterns import find_calls


@pytest.mark.parametrize(("sweep", "vmap", "fails"), [(3, 1, True), (3, 2, False), (1, 0.1, False)])
def test_memory_check_fails_above_both_the_ratio_and_the_threshold(sweep, vmap, fails):
    sizes = sweep * MEMORY_THRESHOLD_BYTES, vmap * MEMORY_THRESHOLD_BYTES
    measurements = [Measurement([], 0, size, size) for size in sizes]
    assert any(isinstance(event, Failure) for event in check_memory(5, *measurements)) == fails


@pytest.mark.filterwarnings("ignore")
def test_every_public_function_has_a_call_or_an_exclusion():
    functions = discover_functions()
    assert {"numpy.linalg.qr", "scipy.stats.norm.cdf", "nn.initializers.normal"} <= set(functions)
    assert set(CALLS) | set(EXCLUSIONS) <= set(functions)
    assert not set(CALLS) & set(EXCLUSIONS)
    with jax.numpy_rank_promotion("allow"):  # JAX's default, under which the survey runs
        without_call = {
            name
            for name, function in functions.items()
            if name not in EXCLUSIONS and not any(find_calls(name, function))
        }
    assert not without_call


def test_a_function_without_a_call_fails_the_survey():
    *_, failure = check_function("numpy.new", lambda path: path.read_text())
    assert failure.kind == "unaccounted"
