"""Corpus readers. A new corpus is one module with a SOURCE, and its name here."""

from importlib import import_module

from headway.datamodules.corpora.source import Source
from headway.datamodules.errors import HeadwayError, suggest

PUBLISHED = ("p4g", "esconv", "extes", "augesc", "casino", "books")
NAMES = (*PUBLISHED, "sample", "dialogues")


def source_named(name: str) -> Source:
    if name.lower() not in NAMES:
        raise HeadwayError(f"Unknown corpus '{name}'. {suggest(name, NAMES)}")
    return import_module(f"{__name__}.{name.lower()}").SOURCE
