"""Sphinx configuration. The source directory is the repository root, so that results/ is built."""

from sphinx.application import Sphinx

import texbench

project = "texbench"
release = texbench.__version__
root_doc = "docs/index"
include_patterns = ["docs/*.md", "results/*.md", "results/*/*.md", "README.md", "CHANGELOG.md"]
exclude_patterns = [".*", "build", "datasets", "outputs"]

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "code"
smartquotes = False  # it would turn the "--" of an option into a dash

autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings state the types
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]  # keeps the "_" of fitted attributes
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_show_copyright = False


def skip_sklearn_member(
    app: Sphinx, kind: str, name: str, member: object, skip: bool, options: object
) -> bool:
    """Omit scikit-learn's methods, whose docstrings link to labels in its own manual."""
    return skip or str(getattr(member, "__module__", "")).startswith("sklearn.")


def setup(app: Sphinx) -> None:
    """Register the event handlers."""
    app.connect("autodoc-skip-member", skip_sklearn_member)
