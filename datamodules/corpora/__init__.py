"""The corpora that `headway prepare` can read.

Each module here is one corpus, named after the module, and defines a `SOURCE`. Adding a module adds a corpus; one that
only supports the others must be listed in `_NOT_CORPORA`.

This package may import `headway.core`, the modules at the top of `headway.datamodules`, `reading` and `text`.
"""

import pkgutil
from importlib import import_module

from headway.core.errors import HeadwayError, suggest
from headway.datamodules.corpora.source import Source

_NOT_CORPORA = ("source", "strategies")
_UNPUBLISHED = ("sample", "dialogues", "table")
_TABLE_ALIASES = ("hub", "messages", "sharegpt", "convokit")


def published() -> list[str]:
    """Return the names of the corpora that others have published, as opposed to the sample and users' own data."""
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return [name for name in names if name not in _NOT_CORPORA + _UNPUBLISHED]


def source_named(name: str) -> Source:
    """Return the corpus with this name, in any letter case. Only its own module is imported."""
    known = [*published(), *_UNPUBLISHED, *_TABLE_ALIASES]
    module = name.lower()
    if module not in known:
        raise HeadwayError(f"Unknown corpus '{name}'. {suggest(name, known)}")
    if module in _TABLE_ALIASES:
        module = "table"
    return import_module(f"{__name__}.{module}").SOURCE
