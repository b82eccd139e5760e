"""Print benchmark results as Markdown tables."""

from collections.abc import Sequence
from statistics import geometric_mean


def print_header(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_summary(name: str, ratios: Sequence[float]) -> None:
    print(f"\n{name}: geometric mean {geometric_mean(ratios):.1f}×, least {min(ratios):.2f}×")
