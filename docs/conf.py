"""How Sphinx builds the manual. `tox -e docs` runs it, and needs no network."""

from crawlkit import __version__

project = "crawlkit"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]

myst_heading_anchors = 3
default_role = "literal"  # Docstrings mark code as Markdown does.

autodoc_default_options = {"members": True, "undoc-members": True, "show-inheritance": True}
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
python_maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"crawlkit {release}"
html_static_path = ["_static"]
html_css_files = ["tables.css"]
html_show_copyright = False
