"""The manual's code blocks run, and the API reference covers every public name.

`make docs` checks the anchors, and that the docstrings render.
"""

import doctest
import importlib
import inspect
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TypeAliasType

import jax
import pytest

import jaxnn

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# These install packages or start servers.
SKIPPED_COMMAND_PREFIXES = ("pip ", "dask ", "srun ", "#")
SEARCH_TERMS = [
    "batch size",
    "checkpoint",
    "conformal interval",
    "cross-validation",
    "early stopping",
    "hyperparameter",
    "missing value",
    "stacking",
    "validation set",
]


def find_code_blocks(page, language):
    pattern = rf"^```{language}\n(.*?)^```"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def list_public_names(module):
    """`__all__`, or else the functions and classes that `module` defines."""
    if hasattr(module, "__all__"):
        return module.__all__
    return [
        name
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__
        and not isinstance(value, TypeAliasType)
        and not name.startswith("_")
    ]


def collect_public_objects():
    """Map the qualified name of each public object, other than a module, to that object."""
    top_level = [getattr(jaxnn, name) for name in jaxnn.__all__]
    modules = [jaxnn, *(value for value in top_level if isinstance(value, ModuleType))]
    modules += [importlib.import_module(f"jaxnn.{name}") for name in ("tabular", "play")]
    return {
        f"{module.__name__}.{name}": value
        for module in modules
        for name in list_public_names(module)
        if not isinstance(value := getattr(module, name), ModuleType)
    }


def parse_sections(docstring):
    """Map each header of a Google-style docstring to the indented text below it."""
    return dict(re.findall(r"^(\w+):\n((?:(?: .*)?\n)*)", docstring + "\n", re.MULTILINE))


def find_docstring_gaps(value):
    docstring = inspect.cleandoc(value.__doc__ or "")
    sections = parse_sections(docstring)
    gaps = [] if doctest.DocTestParser().get_examples(docstring) else ["example"]
    if inspect.isclass(value):
        return gaps
    signature = inspect.signature(value)
    labels = re.findall(r"^ {4}(\S[^:]*):", sections.get("Args", ""), re.MULTILINE)
    documented = re.findall(r"\w+", " ".join(labels))
    gaps += [f"argument {name}" for name in signature.parameters if name not in documented]
    if signature.return_annotation is not None and not sections.keys() & {"Returns", "Yields"}:
        gaps.append("result")
    return gaps


@pytest.fixture(scope="module")
def public_objects():
    return collect_public_objects()


@pytest.fixture(scope="module")
def run_command(tmp_path_factory):
    """Run a shell command of the manual. One that several pages show runs only once."""
    working_directory = tmp_path_factory.mktemp("commands")
    shutil.copytree(ROOT / "examples", working_directory / "examples")
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    @cache
    def run_once(command):
        if command.startswith("make"):  # a dry run, since the targets take minutes
            subprocess.run(command.replace("make", "make -n", 1), shell=True, cwd=ROOT, check=True)
        elif command.startswith("python -m experiments"):
            subprocess.run([sys.executable, *command.split()[1:]], cwd=ROOT, check=True)
        else:
            environment = os.environ | {"PATH": search_path}
            subprocess.run(command, shell=True, cwd=working_directory, check=True, env=environment)

    return run_once


@parametrize_pages([page for page in PAGES if find_code_blocks(page, "sh")])
def test_shell_blocks_run(page, run_command):
    for block in find_code_blocks(page, "sh"):
        for command in block.splitlines():
            if command and not command.startswith(SKIPPED_COMMAND_PREFIXES):
                run_command(command)


@parametrize_pages([page for page in PAGES if find_code_blocks(page, "python")])
@jax.numpy_rank_promotion("allow")
def test_python_blocks_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "page"}
    for block in find_code_blocks(page, "python"):
        if '__name__ == "__main__"' in block:
            Path("script.py").write_text(block, "utf-8")
            environment = os.environ | {"PYTHONPATH": str(ROOT)}
            subprocess.run([sys.executable, "script.py"], check=True, env=environment)
        else:
            exec(compile(block, str(page), "exec"), namespace)


@parametrize_pages(PAGES)
def test_relative_links_resolve_in_the_repository(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("term", SEARCH_TERMS)
def test_standard_term_occurs_in_a_heading(term):
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    assert re.search(rf"^#+ .*{term}", text, re.IGNORECASE | re.MULTILINE)


def test_reference_includes_every_public_name(public_objects):
    sources = "\n".join(path.read_text("utf-8") for path in ROOT.glob("docs/api/*.rst"))
    objects = re.findall(
        r"^\.\. auto(?:class|exception|function):: ([\w.]+)", sources, re.MULTILINE
    )
    modules = re.findall(r"^\.\. automodule:: (\S+)\n +:members:$", sources, re.MULTILINE)
    constants = re.findall(r"^\.\. py:data:: (\S+)", sources, re.MULTILINE)

    def is_included(qualified_name, value):
        module, _, name = qualified_name.rpartition(".")
        if not callable(value):
            return name in constants
        # `automodule` omits constants and callable instances, such as `losses.logistic`.
        is_module_member = module in modules and (
            inspect.isroutine(value) or inspect.isclass(value)
        )
        return is_module_member or qualified_name in objects

    assert [name for name, value in public_objects.items() if not is_included(name, value)] == []


def test_reference_index_lists_every_top_level_name():
    index = (ROOT / "docs/reference.md").read_text("utf-8")
    assert [name for name in jaxnn.__all__ if not re.search(rf"`(jaxnn\.)?{name}`", index)] == []


def test_public_docstrings_have_arguments_result_and_example(public_objects):
    gaps = {
        name: find_docstring_gaps(value)
        for name, value in public_objects.items()
        if callable(value)
    }
    assert {name: missing for name, missing in gaps.items() if missing} == {}
