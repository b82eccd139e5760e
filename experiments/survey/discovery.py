"""Find the public callables of the surveyed packages."""

import importlib
import pkgutil
import warnings
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

PACKAGES = "jax.numpy", "jax.scipy", "jax.nn", "jax.random"

type Function = Callable[..., Any]  # any signature


@cache
def discover_functions() -> dict[str, Function]:
    """Every public callable, classes included, by its name under `jax`: "numpy.linalg.qr"."""
    return {
        f"{module.__name__.removeprefix('jax.')}.{name}": value
        for package in PACKAGES
        for module in _import_modules(package)
        for name, value in sorted(_get_attributes(module).items())
        if callable(value) and not name.startswith("_")
    }


def qualify_names(module: str, names: str) -> list[str]:
    """The whitespace-separated `names`, each prefixed with `module`."""
    return [f"{module}.{name}" for name in names.split()]


def _import_modules(package: str) -> list[ModuleType]:
    root = importlib.import_module(package)
    submodules = pkgutil.walk_packages(getattr(root, "__path__", []), f"{package}.")
    names = [info.name for info in submodules if "._" not in info.name]
    return [root, *map(importlib.import_module, names)]


def _get_attributes(module: ModuleType) -> dict[str, object]:
    """Includes deprecated names, which JAX serves through the module's `__getattr__`."""
    names = [*vars(module), *vars(module).get("_deprecations", ())]
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return {name: getattr(module, name, None) for name in names}
