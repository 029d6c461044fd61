"""Corpus readers. A new corpus is one module here, with a SOURCE."""

import pkgutil
from importlib import import_module

from headway.core.errors import HeadwayError, suggest
from headway.datamodules.corpora.source import Source

_SHARED = ("source", "strategies")  # modules that are no corpus
_UNPUBLISHED = ("sample", "dialogues", "table")
_TABLES = ("hub", "messages", "sharegpt", "convokit")  # other names for `table`


def published() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.name not in _SHARED + _UNPUBLISHED]


def source_named(name: str) -> Source:
    known = [*published(), *_UNPUBLISHED, *_TABLES]
    if name.lower() not in known:
        raise HeadwayError(f"Unknown corpus '{name}'. {suggest(name, known)}")
    return import_module(f"{__name__}.{'table' if name.lower() in _TABLES else name.lower()}").SOURCE
