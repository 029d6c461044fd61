"""A user's own dialogues, already in Headway's format."""

from pathlib import Path

from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.corpus import SPLITS
from headway.datamodules.reading.jsonl import read_dialogues


def read(path: Path) -> Reading:
    """Read a file, or a folder's *.jsonl files. A folder's train, validation and test files keep their splits."""
    reading = Reading({})
    for file in sorted(path.glob("*.jsonl")) if path.is_dir() else [path]:
        group = file.stem if path.is_dir() and file.stem in SPLITS else UNSPLIT
        reading.groups.setdefault(group, []).extend(read_dialogues(file))
    return reading


SOURCE = Source(title="The user's own dialogues", licence="not stated", read=read)
