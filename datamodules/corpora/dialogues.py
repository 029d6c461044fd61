"""A user's own dialogues, already in Headway's format."""

import json
from collections.abc import Iterator
from pathlib import Path

from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.corpus import SPLITS
from headway.datamodules.files import read_json
from headway.datamodules.jsonl import holds_a_list, parse_dialogue, read_dialogues
from headway.datamodules.schema import Dialogue


def _read_file(file: Path) -> Iterator[Dialogue]:
    if not holds_a_list(file):
        return read_dialogues(file)
    return (parse_dialogue(json.dumps(entry), file, n, "entry") for n, entry in enumerate(read_json(file), start=1))


def read(path: Path) -> Reading:
    """Read a file, or a folder's *.jsonl files. A folder's train, validation and test files keep their splits."""
    reading = Reading({})
    for file in sorted(path.glob("*.jsonl")) if path.is_dir() else [path]:
        group = file.stem if path.is_dir() and file.stem in SPLITS else UNSPLIT
        reading.groups.setdefault(group, []).extend(_read_file(file))
    return reading


SOURCE = Source(title="The user's own dialogues", licence="not stated", read=read)
