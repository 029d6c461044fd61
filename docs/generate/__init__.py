"""Writes the manual's references for the commands, the settings and the Python API from the code.

Run it from the repository's root, as `python -m docs.generate`. It is not installed with Headway. Its output depends
only on the source, so the pages are committed, and `tests/test_reference.py` checks that they are current.
"""

from pathlib import Path

from docs.generate import api, commands, settings

FOLDER = Path(__file__).parents[1] / "reference"
_NOTICE = "<!-- `make docs` generates this page from the code. Change the descriptions there. -->"


def pages() -> dict[Path, str]:
    """Return the text that each generated page should have."""
    blocks_by_name = {"commands": commands.page(), "settings": settings.page(), "api": api.page()}
    return {FOLDER / f"{name}.md": "\n\n".join([*blocks, _NOTICE]) + "\n" for name, blocks in blocks_by_name.items()}
