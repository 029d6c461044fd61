"""A user's own dialogues, already in Headway's format."""

from pathlib import Path

from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.corpus import SPLITS
from headway.datamodules.reading.jsonl import read_dialogues


def read(path: Path) -> Reading:
    """Read a file, or a folder's *.jsonl files. A folder's train, validation and test files keep their splits."""
    if not path.is_dir():
        return Reading({UNSPLIT: list(read_dialogues(path))})
    reading = Reading({})
    for file in sorted(path.glob("*.jsonl")):
        group = file.stem if file.stem in SPLITS else UNSPLIT
        reading.groups.setdefault(group, []).extend(read_dialogues(file))
    return reading


SOURCE = Source(title="The user's own dialogues", licence="not stated", read=read)
