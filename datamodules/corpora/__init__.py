"""Corpus readers. A new corpus is one module with a SOURCE, and its name here."""

from importlib import import_module

from headway.datamodules.corpora.source import Source
from headway.datamodules.errors import HeadwayError, suggest

PUBLISHED = ("p4g", "esconv", "extes", "augesc", "casino", "books")
NAMES = (*PUBLISHED, "sample", "dialogues", "table")
_TABLES = ("hub", "messages", "sharegpt", "convokit")  # other names for `table`


def source_named(name: str) -> Source:
    name = "table" if name.lower() in _TABLES else name
    if name.lower() not in NAMES:
        raise HeadwayError(f"Unknown corpus '{name}'. {suggest(name, NAMES + _TABLES)}")
    return import_module(f"{__name__}.{name.lower()}").SOURCE
