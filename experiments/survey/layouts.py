"""Control over the compiler's cache and its choice of layout, for measurements and tests."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from jaxnn.compiler import cache
from jaxnn.compiler.backends.base import Plan, Program
from jaxnn.compiler.backends.cpu import backend
from jaxnn.compiler.backends.cpu.layout_selection import create_candidate_plan, find_unsafe_dtype
from jaxnn.compiler.backends.cuda import codegen, sizing
from jaxnn.compiler.backends.vmap import find_unbatchable_reason
from jaxnn.compiler.layout import LANES, PLAIN, SEQUENTIAL, Layout, make_vmap_layout


@contextmanager
def isolate_compiler(force_lanes: bool = False) -> Iterator[None]:
    """Hide all earlier compilations, and optionally select lanes wherever they are allowed."""
    with force_layout(LANES) if force_lanes else mock.patch.object(cache, "_entries", {}):
        yield


@contextmanager
def force_layout(layout: Layout) -> Iterator[None]:
    """Make the CPU backend select `layout`, as far as a program allows, with an empty cache."""

    def select_plan(program: Program, run_count: int) -> tuple[Plan, str]:
        allowed = layout
        if find_unbatchable_reason(program):
            allowed = SEQUENTIAL if layout.is_rewritten else PLAIN
        if find_unsafe_dtype(program.block):
            allowed = make_vmap_layout(allowed.width)
        return create_candidate_plan(program, allowed), "The layout was forced."

    with (
        mock.patch.object(cache, "_entries", {}),
        mock.patch.object(backend, "select_plan", select_plan),
    ):
        yield


@contextmanager
def force_group_size(group_size: int, unroll_level: int = 0) -> Iterator[None]:
    """Fix the threads of a run in a CUDA kernel. A higher level keeps less in registers."""
    with (
        mock.patch.object(cache, "_entries", {}),
        mock.patch.object(sizing, "select_group_size", return_value=group_size),
        mock.patch.object(codegen, "UNROLL_LEVELS", codegen.UNROLL_LEVELS[unroll_level:]),
    ):
        yield
