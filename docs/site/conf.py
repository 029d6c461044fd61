"""Sphinx's settings for the manual's site, which `make docs` builds.

The pages are plain Markdown that reads as well on GitHub. Sphinx's source folder is the repository's root, so that
their relative links reach README.md and the other files outside docs/.
"""

import re

from sphinx.application import Sphinx

project = "Headway"
extensions = ["myst_parser"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "checkpoints/README.md", "docs/**.md"]
exclude_patterns = [".*", "build", "data", "checkpoints/*/*"]  # These can be large, and are not searched.

myst_heading_anchors = 4  # Headings get the anchors that GitHub gives them.
smartquotes = False  # They would turn the two hyphens of a flag into a dash.
highlight_language = "bash"  # A block with no language holds commands.
suppress_warnings = ["misc.highlighting_failure"]  # An example may hold a placeholder that is not valid code.

html_theme = "furo"
html_title = "Headway"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_extra_path = ["index.html"]
html_copy_source = False
html_show_copyright = False
html_use_index = False

_LISTED_PAGE = re.compile(r"^- \[([^]]+)]\(([^)#]+)\.md\)", re.MULTILINE)


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Make the sidebar from the home page's lists of links, with one group for each of its sections."""
    if page != root_doc:
        return
    for section in source[0].split("\n## ")[1:]:
        caption, _, text = section.partition("\n")
        entries = "".join(f"{title} <{path}>\n" for title, path in _LISTED_PAGE.findall(text))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def setup(app: Sphinx) -> None:
    """Connect the function above. Sphinx calls this."""
    app.connect("source-read", add_navigation)
