"""What the functions return. A corpus or a run can be given wherever its path can."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class _Folder:
    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class PreparedCorpus(_Folder):
    """A prepared corpus.

    Attributes:
        path: Its folder.
        manifest: Its `manifest.json`, with the size of each split and the account of what was left out.
    """

    manifest: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class Run(_Folder):
    """A finished run.

    Attributes:
        path: Its folder.
        summary: Its `summary.json`, with the metrics and their baselines.
    """

    summary: dict[str, Any] = field(repr=False)


@dataclass(frozen=True, repr=False)
class Results:
    """The results of an evaluation, a comparison or a trial. Printed, or as a notebook's value, they show as `text`.

    Attributes:
        figures: What the command prints with `--json`.
        text: What it prints otherwise: the verdict and the tables.
        failed: How many scenarios or judgments an endpoint failed. The figures leave those out.
    """

    figures: dict[str, Any]
    text: str
    failed: int = 0

    def __repr__(self) -> str:
        return self.text
