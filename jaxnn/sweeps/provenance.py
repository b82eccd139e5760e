"""`Result.provenance`: the software, hardware and programs that computed a result."""

import hashlib
import platform
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

import jax

from jaxnn import compiler
from jaxnn.io import system_resources
from jaxnn.io.version_control import get_user_revision
from jaxnn.sweeps.arguments import SweepArguments
from jaxnn.sweeps.program import Program

PACKAGES = "jaxnn", "jax", "jaxlib", "optax", "numpy", "scipy"


def describe_environment() -> dict[str, Any]:
    """The part of the provenance that does not depend on the sweep."""
    return {
        "versions": dict(_get_versions()),
        **get_user_revision()._asdict(),
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "processor": system_resources.get_processor_name(),
        "device": compiler.get_local_devices()[0].device_kind,
    }


def describe_sweep(arguments: SweepArguments, programs: Sequence[Program]) -> dict[str, Any]:
    """The provenance of a sweep that starts now. Under `jax.disable_jit` it has no programs."""
    executables = [program.executable for program in programs]
    digests = " ".join(executable.program_id.digest for executable in executables)
    provenance = describe_environment() | {
        "backend": join_distinct(each.backend_name for each in executables) or "none",
        "layout": join_distinct(str(each.schedule.layout) for each in executables) or "plain",
        "precision": "float64" if jax.enable_x64.value else "float32",
        "matmul_precision": jax.default_matmul_precision.value,
        "program_hash": hashlib.sha256(digests.encode()).hexdigest()[:32] if digests else None,
    }
    if arguments.reducer:
        provenance["reducer"] = arguments.reducer.get_parameters()
    if arguments.inputs.results:
        provenance["inputs"] = {
            name: {key: value for key, value in result.provenance.items() if key != "inputs"}
            for name, result in arguments.inputs.results.items()
        }
    return provenance


def join_distinct(texts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(texts))


@cache
def _get_versions() -> dict[str, str]:
    """The version of Python, and of each of `PACKAGES` that is installed."""
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        if distribution := next(iter(metadata.distributions(name=name)), None):
            versions[name] = distribution.version
    return versions
