import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmarks import fit_cost_model
from jaxnn.compiler.backends.cpu.cost_model import CostModel
from jaxnn.compiler.backends.cpu.cost_parameters import CostParameters


def iterate_sine(key):
    return jax.lax.fori_loop(0, 50, lambda _, x: jnp.sin(x) + 1, jax.random.bits(key) / 2.0**32)


def test_the_fit_moves_to_the_constants_that_generated_the_times():
    plans, nanoseconds = fit_cost_model.measure_layouts(iterate_sine, rounds=1)
    assert tuple(plan.layout for plan in plans) == fit_cost_model.LAYOUTS
    assert len(nanoseconds) == len(plans)
    model = CostModel(CostParameters(dispatch=1200.0))
    times = np.array([model.estimate_plan(plan) for plan in plans])
    measurements = [fit_cost_model.Measurement(plans, times)] * 20
    fitted = fit_cost_model.fit_parameters(measurements)
    assert np.abs(fit_cost_model.compute_residuals(CostParameters(), measurements)).max() > 0.5
    assert np.abs(fit_cost_model.compute_residuals(fitted, measurements)).max() < 0.05
    assert fitted.dispatch > 3 * CostParameters().dispatch
    assert fitted.spectral == CostParameters().spectral
