"""Writing an HTML page that needs no network, and in which a corpus's text stays text."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader

from headway.core.errors import HeadwayError
from headway.core.files import atomic, holds_something_else
from headway.evaluation.reports.tables import Rows

log = logging.getLogger(__name__)
TEMPLATES = Path(__file__).with_name("templates")
_OPENING = b'<!doctype html>\n<meta name="generator" content="Headway">'


def check_page(path: Path) -> None:
    """Fail now, not after the work that the page is on."""
    if holds_something_else(path, _OPENING):
        raise HeadwayError(f"The report would overwrite {path}, which is not an earlier report.")


def render_page(template: str, title: str, tables: Sequence[tuple[str, Rows]], **content: Any) -> str:
    """Each table has its caption."""
    page = Environment(loader=FileSystemLoader(TEMPLATES), autoescape=True).get_template(template)
    return page.render(title=title, tables=tables, **content)


def write_page(path: Path, template: str, title: str, tables: Sequence[tuple[str, Rows]], **content: Any) -> None:
    with atomic(path) as draft:
        draft.write_text(render_page(template, title, tables, **content), encoding="utf-8")
    log.info("The report is in %s.", path)
