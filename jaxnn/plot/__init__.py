"""Plots. Each function draws on a Matplotlib Axes that you pass.

Create and save a figure inside `with plot.style():` for the shared, colour-blind-safe style.
"""

from jaxnn.plot.animation import animate
from jaxnn.plot.curves import curve, fit_with_residual, learning_curve, solved_by_epoch
from jaxnn.plot.decision_regions import boundaries, points, regions
from jaxnn.plot.diagram import weights
from jaxnn.plot.heat_maps import heat_map
from jaxnn.plot.theme import COLOURS, MARKERS, style

__all__ = [
    "COLOURS",
    "MARKERS",
    "animate",
    "boundaries",
    "curve",
    "fit_with_residual",
    "heat_map",
    "learning_curve",
    "points",
    "regions",
    "solved_by_epoch",
    "style",
    "weights",
]
