"""Name the leaves of a pytree by their paths."""

from typing import Any

import jax

from jaxnn.io.naming import make_unique_name
from jaxnn.io.pytrees import PyTree


def flatten_with_names(tree: PyTree) -> dict[str, Any]:
    """Map each leaf's dotted path to the leaf. A tree that is a single leaf has the name "value".

    >>> flatten_with_names({"params": (1, 2)})
    {'params.0': 1, 'params.1': 2}
    """
    leaves: dict[str, object] = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        name = jax.tree_util.keystr(path, simple=True, separator=".") or "value"
        leaves[make_unique_name(name, leaves)] = leaf
    return leaves
