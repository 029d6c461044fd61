"""The prepared corpus: a folder of three dialogue files and an optional manifest."""

from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.files import atomic, read_versioned, sha256, write_json
from headway.datamodules.reading.jsonl import read_dialogues, write_dialogues
from headway.datamodules.schema import Dialogue

FORMAT_VERSION = 1
SPLITS = ("train", "validation", "test")
Splits = dict[str, list[Dialogue]]


class Corpus:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        missing = [self.file(split).name for split in SPLITS if not self.file(split).is_file()]
        if missing:
            cause = f"it lacks {', '.join(missing)}" if self.folder.is_dir() else "there is no such folder"
            advice = "See `headway prepare --help`."
            if self.folder.is_file():
                cause, advice = "it is a file", f"Run `headway prepare dialogues --source {folder} --out DIR` first."
                if self.folder.stem in SPLITS:
                    advice = f"Name its folder, {self.folder.parent}."
            elif (
                self.folder.name in ("p4g", "esconv", "casino", "books") and not self.folder.exists()
            ):  # the recipes' defaults
                advice = f"Run `headway prepare {self.folder.name} --out {folder}` first."
            raise HeadwayError(f"{folder} is not a prepared corpus: {cause}. {advice}")
        manifest = self.folder / "manifest.json"
        self.manifest = read_versioned(manifest, FORMAT_VERSION) if manifest.exists() else {}

    def file(self, split: str) -> Path:
        return self.folder / f"{split}.jsonl"

    def read(self) -> Splits:
        return {split: list(read_dialogues(self.file(split))) for split in SPLITS}

    def checksums(self) -> dict[str, str]:
        return {self.file(split).name: sha256(self.file(split)) for split in SPLITS}


def write_corpus(folder: Path, splits: Splits, manifest: dict[str, Any]) -> None:
    with atomic(folder) as draft:
        for split in SPLITS:
            write_dialogues(draft / f"{split}.jsonl", splits[split])
        write_json(draft / "manifest.json", {"format_version": FORMAT_VERSION, **manifest})
