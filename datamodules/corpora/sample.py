"""The sample that ships with Headway."""

from pathlib import Path

from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.reading.jsonl import read_dialogues


def read(path: Path) -> Reading:
    """Read the sample's folder, or one of its files."""
    files = sorted(path.glob("*.jsonl")) if path.is_dir() else [path]
    return Reading({UNSPLIT: [dialogue for file in files for dialogue in read_dialogues(file)]})


SOURCE = Source(
    title="Headway's sample (model-written dialogues, plans and outcomes)",
    licence="Apache-2.0",
    read=read,
    bundled=Path(__file__).parents[1] / "sample",
    outcome="outcome",
)
