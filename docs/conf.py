"""Sphinx configuration. `make docs` builds the site offline, and treats warnings as errors."""

import re
from importlib.metadata import version as get_version

project = "jaxnn"
release = get_version("jaxnn")

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 3  # the anchors that a forge generates, so `page.md#heading` works in both
default_role = "code"  # single backticks in docstrings
smartquotes_action = "De"  # dashes and ellipses only, so that a "string" can be copied

autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # JAX's `ArrayLike` would expand to a union of seven types
napoleon_custom_sections = [("Attributes", "params_style")]  # a list, like `Args:`
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"jaxnn {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["static"]
html_css_files = ["layout.css"]


def skip_tuple_field(app, what, name, value, skip, options):
    """Omit a named tuple's "Alias for field number 0". Its `Attributes:` describe the fields."""
    return True if (value.__doc__ or "").startswith("Alias for field number") else None


def protect_colon_in_returns(app, what, name, value, options, lines):
    """Give `Returns:` an empty type, or napoleon would take the text before a colon for one."""
    for index, line in enumerate(lines[:-1]):
        if line in ("Returns:", "Yields:"):
            lines[index + 1] = f"    : {lines[index + 1].lstrip()}"


def shorten_function_defaults(app, what, name, value, options, signature, return_annotation):
    """Show a dataclass's default `<function tanh at 0x…>` as `tanh`."""
    if signature:
        return re.sub(r"<[^=]*?function (\w+)[^>]*>+", r"\1", signature), return_annotation
    return None


def setup(app):
    app.connect("autodoc-process-signature", shorten_function_defaults)
    app.connect("autodoc-skip-member", skip_tuple_field)
    app.connect("autodoc-process-docstring", protect_colon_in_returns, priority=0)
