"""A user's own dialogues. Those in Headway's format are taken as they stand, and any others are read as a chat log."""

from pathlib import Path

from headway.datamodules.corpora import table
from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.corpus import SPLITS
from headway.datamodules.reading.account import Account
from headway.datamodules.reading.inputs import account_of_files, own_format_files, piped_dialogues
from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.settings import PrepareOptions


def read(path: Path, options: PrepareOptions) -> Reading:
    """Read a file, a pipe or a folder. A folder's train, validation and test files keep their splits."""
    if path.is_fifo():
        account = Account()
        dialogues = piped_dialogues(path, options, account=account)
        return Reading({}, stream=((UNSPLIT, dialogue) for dialogue in dialogues), account=account)
    files = own_format_files(path, options)
    if files is None:
        return table.read(path, options)
    groups = {file: file.stem if path.is_dir() and file.stem in SPLITS else UNSPLIT for file in files}
    stream = ((group, dialogue) for file, group in groups.items() for dialogue in read_dialogues(file))
    return Reading({}, stream=stream, account=account_of_files(path, files))


SOURCE = Source(title="The user's own dialogues", licence="not stated", read=read, is_own=True)
