"""The prepared corpus: a folder of three dialogue files and an optional manifest."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.files import atomic, read_versioned, sha256, write_json
from headway.datamodules.reading.jsonl import read_dialogues, write_dialogues
from headway.datamodules.schema import Dialogue

FORMAT_VERSION = 1
SPLITS = ("train", "validation", "test")
Splits = dict[str, list[Dialogue]]

# The shipped recipes look for these corpora by default, each in a folder of its own name.
_DEFAULT_CORPORA = ("p4g", "esconv", "casino", "deal", "books")


class Corpus:
    """A prepared corpus on disk. Opening one checks that its files exist, but reads no dialogue.

    Attributes:
        folder: The folder that holds it.
        manifest: What `headway prepare` recorded about it. This is empty for a corpus that was written by hand.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        missing = [self.file(split).name for split in SPLITS if not self.file(split).is_file()]
        if missing:
            raise HeadwayError(f"{folder} is not a prepared corpus: {_cause_and_advice(folder, missing)}")
        manifest = self.folder / "manifest.json"
        self.manifest = read_versioned(manifest, FORMAT_VERSION) if manifest.exists() else {}

    def file(self, split: str) -> Path:
        """Return the path of a split's dialogue file."""
        return self.folder / f"{split}.jsonl"

    def read(self) -> Splits:
        """Read all three splits into memory."""
        return {split: list(read_dialogues(self.file(split))) for split in SPLITS}

    def checksums(self) -> dict[str, str]:
        """Return each dialogue file's SHA-256 by its name, so that a change in the data can be noticed."""
        return {self.file(split).name: sha256(self.file(split)) for split in SPLITS}


def _cause_and_advice(given: str | Path, missing: list[str]) -> str:
    """Explain why the path that the user gave, which lacks the `missing` files, is not a corpus."""
    path = Path(given).expanduser()
    if path.is_dir():
        return f"it lacks {', '.join(missing)}. See `headway prepare --help`."
    if path.is_file():
        if path.stem in SPLITS:
            return f"it is a file. Name its folder, {path.parent}."
        return f"it is a file. Run `headway prepare dialogues --source {given} --out DIR` first."
    if path.name in _DEFAULT_CORPORA and not path.exists():
        return f"there is no such folder. Run `headway prepare {path.name} --out {given}` first."
    return "there is no such folder. See `headway prepare --help`."


def write_corpus(folder: Path, splits: Mapping[str, Iterable[Dialogue]], manifest: dict[str, Any]) -> None:
    """Write a prepared corpus. The folder appears only once it is complete."""
    with atomic(folder) as draft:
        for split in SPLITS:
            write_dialogues(draft / f"{split}.jsonl", splits[split])
        write_json(draft / "manifest.json", {"format_version": FORMAT_VERSION, **manifest})
