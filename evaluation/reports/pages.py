"""Writing an HTML page that needs no network, and in which a corpus's text is never taken for markup."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, FileSystemLoader

from headway.core.errors import HeadwayError
from headway.core.files import atomic, would_overwrite_other_file
from headway.evaluation.reports.tables import CaptionedTable

if TYPE_CHECKING:
    import numpy as np

log = logging.getLogger(__name__)
TEMPLATES = Path(__file__).with_name("templates")
# Every page that Headway writes begins with these bytes, which come from meta.html.
_OPENING = b'<!doctype html>\n<meta name="generator" content="Headway">'


def rounded(array: "np.ndarray", decimals: int = 3) -> list[Any]:
    """Return an array as JSON with few decimals, which keeps a page small."""
    return array.astype(float).round(decimals).tolist()


def check_page(path: Path) -> None:
    """Refuse to overwrite anything but an earlier page. Call this before the long work that the page reports on."""
    if would_overwrite_other_file(path, _OPENING):
        raise HeadwayError(f"The report would overwrite {path}, which is not an earlier report.")


def render_page(template: str, title: str, tables: Sequence[CaptionedTable], **content: object) -> str:
    """Fill a template and return the HTML.

    Args:
        template: The name of a file in `TEMPLATES`.
        title: The page's title.
        tables: The tables at the top of the page, each with its caption.
        **content: The template's other variables.
    """
    environment = Environment(loader=FileSystemLoader(TEMPLATES), autoescape=True)
    return environment.get_template(template).render(title=title, tables=tables, **content)


def write_page(path: Path, template: str, title: str, tables: Sequence[CaptionedTable], **content: object) -> None:
    """Write the HTML of `render_page` to `path`, and tell the user where it is."""
    with atomic(path) as draft:
        draft.write_text(render_page(template, title, tables, **content), encoding="utf-8")
    log.info("The report is in %s.", path)
