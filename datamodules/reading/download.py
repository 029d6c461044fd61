"""Downloading a published corpus's files, each from a pinned revision and checked against its checksum."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from headway.core.errors import HeadwayError
from headway.core.files import cache_folder


@dataclass(frozen=True)
class Remote:
    """One file of a published corpus.

    Attributes:
        name: Its path below the corpus's folder.
        url: Its address at the publisher.
        sha256: The checksum that it must have.
    """

    name: str
    url: str
    sha256: str


def remotes_under(url: str, checksums: Mapping[str, str]) -> tuple[Remote, ...]:
    """Return the files that lie under one address, given the checksum of each by its name."""
    return tuple(Remote(name, f"{url}/{name}", checksum) for name, checksum in checksums.items())


def download(corpus: str, files: Sequence[Remote]) -> Path:
    """Download those of a corpus's files that are not yet in the cache, and return the folder that holds them all.

    If `HEADWAY_MIRROR` is set, each file comes from `MIRROR/corpus/name` instead of from its publisher.
    """
    import pooch

    folder = cache_folder("corpora") / corpus
    mirror = os.environ.get("HEADWAY_MIRROR", "").rstrip("/")
    for file in files:
        url = f"{mirror}/{corpus}/{file.name}" if mirror else file.url
        target = folder / file.name
        try:
            pooch.retrieve(url, f"sha256:{file.sha256}", fname=target.name, path=target.parent)
        except (OSError, ValueError) as error:
            cause = type(error).__name__ if isinstance(error, OSError) else "it differs from the pinned checksum"
            listing = "".join(f"\n  {wanted.url}\n    -> {folder / wanted.name}" for wanted in files)
            raise HeadwayError(
                f"Could not download {url} ({cause}). Fetch these files yourself and put them at these paths, "
                f"or in a folder of the same layout that you pass as --source:{listing}"
            ) from None
    return folder
