"""Backends turn the IR of one run into code for many. `planner.BACKENDS` lists them."""
