import jax
import numpy as np
import pytest

from experiments.survey.layouts import force_group_size, force_layout
from jaxnn import compiler
from jaxnn.compiler import planner
from jaxnn.compiler.ir.verifier import verify_block
from jaxnn.compiler.layout import LANES, SEQUENTIAL, make_vmap_layout
from jaxnn.compiler.passes import pipeline

LAYOUTS = {"lanes": LANES, "sequential": SEQUENTIAL, "vmap": make_vmap_layout(16)}


@pytest.fixture(autouse=True)
def _verified_passes(monkeypatch):
    """Verify the result of every pass."""
    monkeypatch.setattr(pipeline, "observers", [lambda _, block: verify_block(block)])


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return request.param


@pytest.fixture(scope="session")
def run_in_layout():
    """Map a function over an array in the named layout, as far as its program allows."""

    def map_function(name, function, x):
        with force_layout(LAYOUTS[name]):
            executable = compiler.BatchedExecutable(function, [x[0]], len(x), len(x))
            return [np.asarray(array) for array in executable.launch([x], jax.devices()[0])]

    return map_function


@pytest.fixture(scope="session")
def kernel_backend():
    """The backend that runs CUDA kernels here: on a GPU if there is one, or else emulated."""
    name = "cuda" if jax.default_backend() == "gpu" else "cuda_emulator"
    if missing := planner.BACKENDS[name].find_missing_requirement():
        pytest.skip(f"{name} needs {missing}")
    return name


@pytest.fixture(scope="session")
def run_in_kernel(kernel_backend):
    """Map a function over an array in a kernel. `size` is a group size and an unroll level."""

    def map_function(size, function, x):
        with force_group_size(*size):
            executable = compiler.BatchedExecutable(
                function, [x[0]], len(x), len(x), kernel_backend
            )
            return [np.asarray(array) for array in executable.launch([x], jax.devices()[0])]

    return map_function
