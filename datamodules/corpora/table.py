"""A user's own chat logs, in any format."""

from pathlib import Path

from headway.core.errors import HeadwayError
from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.corpus import SPLITS
from headway.datamodules.reading.logs.reader import ChatLog
from headway.datamodules.reading.logs.sources import hub_parts
from headway.datamodules.settings import PrepareOptions

MIN_OUTCOMES = 10


def read(path: Path, options: PrepareOptions) -> Reading:
    """Read the chat log at `path`, or the Hugging Face data set of that name if the options say so."""
    log = ChatLog(path, options, parts=hub_parts(str(path)) if options.on_hub else None)
    log.require_both_sides()
    if options.outcome in log.values:
        known = sum(value is not None for value in log.values[options.outcome])
        if known < MIN_OUTCOMES:
            raise HeadwayError(
                f"{path}: too few dialogues have an outcome: {known} of {len(log)}. It takes {MIN_OUTCOMES}."
            )
    kept_splits = SPLITS if path.is_dir() and not options.on_hub else ()
    # The dialogues are sorted by id, so that the split does not depend on how the log was sorted.
    stream = ((part if part in kept_splits else UNSPLIT, dialogue) for part, dialogue in log.dialogues(by_id=True))
    return Reading({}, log.counts, stream=stream, account=log.account, layout=log.layout)


SOURCE = Source(title="The user's own chat logs", licence="not stated", read=read, attributes=(), is_own=True)
