"""The studies' claims reject a defect or too few seeds. The make targets run them at full size."""

import json
import sys
from dataclasses import replace
from importlib import import_module

import numpy as np
import optax
import pytest
from matplotlib.figure import Figure

import jaxnn
from experiments import capacity, dynamics, separable
from experiments.harness import claims, run
from experiments.harness.study import Options, Study

PERCEPTRON = jaxnn.perceptron()


@pytest.mark.parametrize("input_count", [5, 15, 40])
def test_cover_tolerance_rejects_off_by_one_input_count(input_count):
    point_counts = np.round(input_count * np.array(capacity.LOADS))
    expected = capacity.compute_cover_probability(point_counts, input_count)
    tolerance = capacity.compute_cover_tolerance(expected)
    for offset in -1, 0, 1:
        probability = capacity.compute_cover_probability(point_counts, input_count + offset)
        is_separable = np.arange(1000) < 1000 * probability[:, None]
        claim = claims.check_equivalence("", jaxnn.stats.share(is_separable), expected, tolerance)
        assert claim.holds == (offset == 0)


def apply_step_without_bias(net, state, batch):
    return PERCEPTRON.step(replace(net, bias=0.0), state, batch)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        pytest.param(PERCEPTRON, True, id="correct"),
        pytest.param(jaxnn.perceptron(-1.0), False, id="negative_learning_rate"),
        pytest.param(PERCEPTRON._replace(step=apply_step_without_bias), False, id="no_bias"),
    ],
)
def test_separable_claims_hold_only_for_the_correct_rule(tmp_path, monkeypatch, rule, expected):
    monkeypatch.setattr(jaxnn, "perceptron", lambda: rule)
    study = Study(tmp_path, Options(resume=tmp_path))
    separable.report_gaussian_classes(study, separable.run_trial, 1000)
    assert all(claim.holds for claim in study.claims) == expected


@pytest.mark.parametrize("factor", [1, 1.02])
def test_dynamics_claims_reject_a_2_percent_learning_rate_error(tmp_path, monkeypatch, factor):
    sgd, study = optax.sgd, Study(tmp_path, Options())
    monkeypatch.setattr(optax, "sgd", lambda learning_rate: sgd(factor * learning_rate))
    dynamics.report_mode_order(study, Figure().subplots(), 2)
    assert [claim.holds for claim in study.claims[::2]] == [factor == 1] * 2


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("committee", "--seeds 8 --inputs 30"),
        ("double_descent", "--seeds 48"),
        ("dynamics", "--seeds 2"),
        ("grokking", "--seeds 1"),
        ("mode_connectivity", "--seeds 1"),
        ("superposition", "--seeds 8"),
        ("trainability", "--seeds 1 --zooms 1 --pixels 20"),
    ],
)
def test_study_with_too_few_seeds_is_reported_as_inconclusive(tmp_path, monkeypatch, name, options):
    module = import_module(f"experiments.{name}")
    monkeypatch.setattr(jaxnn, "reuse_compiled_programs", lambda: None)
    monkeypatch.setattr(sys, "argv", [name, "--out", str(tmp_path), *options.split()])
    with pytest.raises(SystemExit, match="inconclusive: the confidence interval is too wide"):
        run(module.main)
    summary = json.loads((tmp_path / name / "study.json").read_text())
    assert summary["question"] == module.__doc__.splitlines()[0]
    assert any(claim["text"].startswith("Control") for claim in summary["claims"])
    navigation_html = (tmp_path / "index.html").read_text("utf-8").split("</nav>")[0]
    assert summary["question"] in navigation_html
    assert f'<a href="#{name}"><img src="data:image/png;base64,iVBOR' in navigation_html
