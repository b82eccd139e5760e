"""Shared by all studies: command-line options, claims, output files and the HTML report."""

from experiments.harness.study import Study, run

__all__ = ["Study", "run"]
