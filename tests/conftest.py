import itertools
import os

import hypothesis
import jax
import pytest

import jaxnn

jax.config.update("jax_numpy_rank_promotion", "raise")
os.environ["MPLBACKEND"] = "Agg"

# Each example compiles, so CI draws a few, always the same. --hypothesis-profile=long draws more.
QUICK = {"deadline": None, "database": None, "suppress_health_check": list(hypothesis.HealthCheck)}
QUICK["phases"] = ["explicit", "generate"]  # to shrink a failure would take many minutes
hypothesis.settings.register_profile("quick", max_examples=12, derandomize=True, **QUICK)
hypothesis.settings.register_profile("long", max_examples=500, **QUICK)
hypothesis.settings.load_profile("quick")

# These tests spend their time compiling, and do not depend on how machine code rounds. So they skip
# LLVM's optimizations. Those of the compiler, of sweeps and of bitwise resumption keep them.
UNOPTIMIZED_PATHS = (
    "tests/data/",
    "tests/experiments/benchmarks/",
    "tests/models/",
    "tests/plot/",
    "tests/rules/",
    "tests/test_datasets.py",
    "tests/test_docs.py",
    "tests/training/test_bounded_loop.py",
    "tests/training/test_budget.py",
    "tests/training/test_history.py",
    "tests/training/test_objectives.py",
    "tests/training/test_result.py",
    "tests/training/test_sequences.py",
)


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def compiles():
    """A list that grows by one for each program that is lowered or compiled."""
    events = []

    def record_event(event, duration, **_):
        if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    yield events
    jax.monitoring.unregister_event_duration_listener(record_event)


@pytest.fixture(autouse=True, scope="session")
def _shared_compilation_cache(pytestconfig, tmp_path_factory):
    """One cache for all workers, subprocesses and runs. pytest's --cache-clear empties it."""
    cache = getattr(pytestconfig, "cache", None)  # absent under -p no:cacheprovider
    directory = str(cache.mkdir("xla") if cache else tmp_path_factory.mktemp("xla"))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = directory
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", directory)
    jaxnn.reuse_compiled_programs()


@pytest.fixture(autouse=True, scope="module")
def _optimization_level(request):
    is_unoptimized = request.node.nodeid.startswith(UNOPTIMIZED_PATHS)
    if is_unoptimized != jax.config.values["jax_disable_most_optimizations"]:
        jax.clear_caches()  # JAX does not key its executables on this option
        jax.config.update("jax_disable_most_optimizations", is_unoptimized)
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(is_unoptimized)


@pytest.fixture(autouse=True)
def _bounded_caches(test_counter=itertools.count(1)):  # noqa: B008
    """JAX keeps every program, which over the whole suite comes to gigabytes."""
    yield
    if next(test_counter) % 100 == 0:
        jax.clear_caches()
