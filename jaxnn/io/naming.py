"""Resolve collisions between names."""

from collections.abc import Container


def make_unique_name(name: str, existing_names: Container[object]) -> str:
    """Append underscores to `name` until it is not in `existing_names`.

    >>> make_unique_name("seed", {"seed", "seed_"})
    'seed__'
    """
    while name in existing_names:
        name += "_"
    return name
