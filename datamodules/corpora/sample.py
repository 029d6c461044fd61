"""The sample that ships with Headway."""

from pathlib import Path

from headway.datamodules.corpora.dialogues import read_own_format
from headway.datamodules.corpora.source import Reading, Source


def read(path: Path) -> Reading:
    """Read the sample's folder, or one of its files."""
    return read_own_format(path, sorted(path.glob("*.jsonl")) if path.is_dir() else [path])


SOURCE = Source(
    title="Headway's sample (model-written dialogues, plans and outcomes)",
    licence="Apache-2.0",
    read=read,
    bundled=Path(__file__).parents[1] / "sample",
    outcome="outcome",
)
