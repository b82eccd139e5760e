"""Perceptrons and small neural networks as pure JAX functions."""

# Each name loads on first use, so `jaxnn --help` needs no JAX.
lazy from jaxnn import (
    datasets,
    initializers,
    losses,
    masks,
    metrics,
    plot,
    reducers,
    separability,
    stats,
    tables,
)
lazy from jaxnn.data.batch import Data
lazy from jaxnn.io.compilation_cache import reuse_compiled_programs
lazy from jaxnn.models.model import Model, identity
lazy from jaxnn.models.network import Network, sign
lazy from jaxnn.rules.base import Rule, State, Status
lazy from jaxnn.rules.contract import check_rule
lazy from jaxnn.rules.gradient_descent import descent
lazy from jaxnn.rules.levenberg_marquardt import levenberg_marquardt
lazy from jaxnn.rules.perceptron import hebb, perceptron
lazy from jaxnn.rules.wrappers import averaged, pocket
lazy from jaxnn.serialization import load, save
lazy from jaxnn.sweeps.explain import explain_sweep
lazy from jaxnn.sweeps.halving import run_successive_halving
lazy from jaxnn.sweeps.result import Result
lazy from jaxnn.sweeps.sweep import Interrupted, sweep
lazy from jaxnn.training.fit import fit
lazy from jaxnn.training.result import Fit

__all__ = [
    "Data",
    "Fit",
    "Interrupted",
    "Model",
    "Network",
    "Result",
    "Rule",
    "State",
    "Status",
    "averaged",
    "check_rule",
    "datasets",
    "descent",
    "explain_sweep",
    "fit",
    "hebb",
    "identity",
    "initializers",
    "levenberg_marquardt",
    "load",
    "losses",
    "masks",
    "metrics",
    "perceptron",
    "plot",
    "pocket",
    "reducers",
    "reuse_compiled_programs",
    "run_successive_halving",
    "save",
    "separability",
    "sign",
    "stats",
    "sweep",
    "tables",
]
