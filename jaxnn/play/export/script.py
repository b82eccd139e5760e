"""Rendering of a script that reproduces the numbers on the page.

Strings from an uploaded file or a URL enter the script only through `repr`, so they are never code.
"""

import re
import textwrap
from importlib.resources import files

import jax
import jinja2
import numpy as np

import jaxnn
from jaxnn import losses
from jaxnn.play.export.source_export import SourceExporter
from jaxnn.play.session.compiled_programs import RuleSpec
from jaxnn.play.session.menus import Dataset
from jaxnn.play.session.outcomes import OUTCOMES, classify_runs, compute_progress_metric
from jaxnn.play.session.points import pad_rows
from jaxnn.play.session.run_batch import RunBatch
from jaxnn.play.session.run_monitor import fit_with_log, get_log, keep_stopped_run
from jaxnn.play.session.settings import SEED_COUNT
from jaxnn.play.session.signatures import filter_kwargs, has_parameter
from jaxnn.play.session.training_record import find_midpoint_entry

TEMPLATE = (files(__package__) / "script.py.jinja").read_text("utf-8")
# The modules and the functions that the template uses without defining them.
TEMPLATE_DEPENDENCIES = {
    "jax": jax,
    "jaxnn": jaxnn,
    "np": np,
    "pad_rows": pad_rows,
    "fit_with_log": fit_with_log,
    "get_log": get_log,
    "keep_stopped_run": keep_stopped_run,
    "compute_progress_metric": compute_progress_metric,
    "classify_runs": classify_runs,
}
RESERVED_NAMES = set(re.findall(r"\w+", TEMPLATE)) - TEMPLATE_DEPENDENCIES.keys()


def render_script(runs: RunBatch, dataset: Dataset, seed: int) -> str:
    """Return a script that retrains `runs`, and prints their outcomes and details of run `seed`."""
    exporter = SourceExporter(RESERVED_NAMES, **TEMPLATE_DEPENDENCIES)
    dependency_count = len(exporter.statements)
    source = dataset.source
    dataset_function = exporter.export_value(source, "draw_dataset") if callable(source) else None
    rule_expression = _export_rule(exporter, runs.rule_spec)
    # The definitions of the selected dataset and rule come first.
    statements = exporter.statements[dependency_count:] + exporter.statements[:dependency_count]
    imports = sorted(text for text in statements if text.startswith(("import ", "from ")))
    kept_indices = runs.points.kept_indices
    return jinja2.Template(TEMPLATE, trim_blocks=True, keep_trailing_newline=True).render(
        runs=runs,
        setup=runs.record.setup,
        midpoint_epoch=find_midpoint_entry(runs.record.history).epoch,
        outcome_names=OUTCOMES,
        settings=runs.settings,
        points=runs.points,
        table=runs.points.table,
        seed=seed,
        seed_count=SEED_COUNT,
        imports=imports,
        definitions=[text for text in statements if text not in imports],
        dataset_function=dataset_function,
        has_noise=has_parameter(source, "noise"),
        rule_expression=rule_expression,
        removed_indices=sorted(set(range(max(kept_indices, default=0))) - set(kept_indices)),
        format_rows=_format_rows,
        repr=repr,
        zip=zip,
    )


def _export_rule(exporter: SourceExporter, rule_spec: RuleSpec) -> str:
    """Return an expression that builds the rule from the script's variable `rate`."""
    loss = f"jaxnn.losses.{losses.get_loss_name(rule_spec.loss)}"
    kwargs = filter_kwargs(rule_spec.factory, rate="rate", loss=loss)
    arguments = ", ".join(f"{keyword}={value}" for keyword, value in kwargs.items())
    return f"{exporter.export_value(rule_spec.factory, 'build_rule')}({arguments})"


def _format_rows(rows: np.ndarray) -> str:
    return "\n    ".join(textwrap.wrap(repr(rows.tolist()), 88, break_on_hyphens=False))
