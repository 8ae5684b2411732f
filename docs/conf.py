"""How Sphinx builds the manual. `tox -e docs` runs it, and needs no network."""

from crawlkit import __version__

project = "crawlkit"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
exclude_patterns = ["_build"]

myst_heading_anchors = 3
default_role = "literal"  # Docstrings mark code as Markdown does.

autodoc_default_options = {"members": True, "undoc-members": True, "show-inheritance": True}
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False  # Libraries' docstrings use markup that Sphinx does not know.
python_maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"crawlkit {release}"
html_show_copyright = False
