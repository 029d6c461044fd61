"""Finding the columns that say which dialogue a message belongs to, who wrote it and what it says."""

import re
from dataclasses import dataclass
from itertools import islice

from headway.core.errors import HeadwayError
from headway.datamodules.reading.account import Account
from headway.datamodules.reading.cells import is_blank
from headway.datamodules.reading.headers import column_key, column_keys
from headway.datamodules.reading.logs import names as usual
from headway.datamodules.reading.logs.frame import Column, Frame
from headway.datamodules.reading.logs.grouping import BARE_IDS, PART_NAMES, Log, id_texts
from headway.datamodules.reading.logs.names import Names
from headway.datamodules.reading.logs.records.messages import ADDED_SPEAKERS
from headway.datamodules.reading.logs.speakers import usual_role
from headway.datamodules.reading.logs.transcripts import opens_with_speaker, split_transcript, take_act_tags

_SAMPLE_CELLS = 100  # A column is judged by this many of its filled cells.
_TRANSCRIPT_SHARE = 0.8
_TELLING_OPENINGS = 5  # Fewer openings could be alike by chance.
_SYSTEM_LABEL = re.compile(r"^system ?:\s*", re.IGNORECASE)
_SENTENCE = re.compile(r"\s\w+[.!?](\s|$)|(\s\S+){4}|。")
_TURN_NUMBERS = [name for name in usual.TURNS if name.startswith("turn")]


@dataclass(frozen=True)
class Columns:
    """The columns that make up a message.

    Attributes:
        ids: Those that together name its dialogue. None stands for the file or sheet. A record may need none.
        speaker: Who wrote it.
        text: What it says.
        act: Its dialogue acts, if the log has them.
    """

    ids: list[Column | None]
    speaker: Column
    text: Column
    act: Column | None

    @property
    def id_name(self) -> str:
        """The value of --id-column that names `ids`."""
        return ",".join(column.name if column else PART_NAMES[0] for column in self.ids)


def sample_of(column: Column) -> list[str]:
    """Return a column's first cells that hold text."""
    return list(
        islice((cell.strip() for cell in column.cells if isinstance(cell, str) and cell.strip()), _SAMPLE_CELLS)
    )


def counts_turns(frame: Frame) -> bool:
    """Return whether a column numbers the records as turns, so that some dialogue has several of them."""
    return any(len(set(column.texts) - {""}) > 1 for column in frame.find_all(_TURN_NUMBERS))


def exchanges_share_dialogues(log: Log, names: Names) -> bool:
    """Return whether each record is a prompt and its reply, and several of them make up one dialogue."""
    if log.is_flat or is_none(names.stated.id_column) or not all(chat.is_exchange for chat in log.chats):
        return False
    ids = _id_columns(log, names) or []
    if None in ids or counts_turns(log.conversations):
        return True
    if len(ids) != 1 or not (column := ids[0]):
        return False
    texts = id_texts(column)
    if column_key(column.name) not in BARE_IDS:
        return "" in texts or len(set(texts)) < len(texts)
    # Each file may number its records from the start.
    in_parts = [(column.frame.part(row), text) for row, text in enumerate(texts) if text]
    return len(set(in_parts)) < len(in_parts)


def find_system_prompts(log: Log, names: Names) -> None:
    """Take a table's column "system" for the system prompt if it holds instructions, and not a program's name."""
    if not (log.is_flat or log.is_transcribed) or log.find(*usual.SYSTEM_PROMPTS[:-1]):
        return
    column = log.find("system")
    if not column or len(column.path) > 1 or column is log.find(*names.texts):
        return
    if not any(_SYSTEM_LABEL.match(text) or _SENTENCE.search(text) for text in sample_of(column)):
        return
    if log.is_flat:
        # What changes within a dialogue is a side's messages, and no prompt.
        ids = [id_column.texts for id_column in _id_columns(log, names) or () if id_column]
        filled = {cells for cells in zip(column.texts, *ids, strict=True) if all(cells)}
        if len({cells[1:] for cells in filled}) < len(filled):
            return
    prompts = {text: _SYSTEM_LABEL.sub("", text) for text in set(column.texts)}
    column.frame.replace(column, usual.SYSTEM_PROMPTS[0], [prompts[text] for text in column.texts])


def split_transcripts(log: Log, names: Names) -> None:
    """If each row of a table holds a whole transcript, make those rows the log's conversations."""
    table = log.messages
    column = _transcript_column(table, names) if log.is_flat else None
    if column is None:
        return
    log.conversations = table
    log.messages = Frame()
    log.list_name = column.name
    for row, text in enumerate(column.texts):
        log.add_messages(table.part(row), table.numbers[row], split_transcript(text, names.stated), record=row)
    log.messages.flush()
    table.mark_used(column)
    if not len(log.messages):
        raise HeadwayError(f"{log.source} has no row with text in the column '{column.name}'.")
    labels = take_act_tags(log.messages.columns["speaker"].cells, log.messages.columns["text"].cells)
    if labels:
        log.messages.columns["act"] = Column(log.messages, ("act",), labels)


def _transcript_column(table: Frame, names: Names) -> Column | None:
    stated = names.stated
    if stated.messages_column:
        return table.find(stated.messages_column)
    if stated.speaker_column or (_speaker_column(table, names) and table.find(*names.texts)):
        return None
    if stated.text_column:
        named = list(table.find_all(names.texts))
    else:
        named = list(table.find_all([*names.message_lists, *names.texts]))
    for column in named:
        if _holds_transcripts(column, names):
            return column
    # A column with an unusual name is taken only if no other could be meant.
    others = [column for column in table.columns.values() if _holds_transcripts(column, names)]
    return others[0] if len(others) == 1 and not stated.text_column else None


def _holds_transcripts(column: Column, names: Names) -> bool:
    sample = sample_of(column)
    labelled = [text for text in sample if opens_with_speaker(text)]
    if not labelled or len(labelled) < _TRANSCRIPT_SHARE * len(sample):
        return False
    is_named = column_key(column.name) in column_keys([*names.message_lists, *names.texts])
    lengths = [len(split_transcript(text, names.stated)) for text in labelled]
    # With one labelled message in each row, the rows are no whole conversations.
    return max(lengths) > 1 if is_named else min(lengths) > 1


def find_columns(log: Log, names: Names, account: Account) -> Columns:
    """Find the columns by their stated or usual names. The error for missing ones names them all."""
    messages = log.messages
    stated = names.stated
    ids = _id_columns(log, names)
    speaker = _speaker_column(messages, names)
    text = _first_filled(messages, ["text"] if log.is_transcribed else names.texts)
    act = optional_column(messages, stated.act_column, names.remembered.act_column, usual.ACTS)

    missing = {}
    if ids is None:
        missing["--id-column"] = stated.id_column or "the dialogue"
    if speaker is None:
        missing["--speaker-column"] = stated.speaker_column or "the speaker"
    if text is None:
        missing["--text-column"] = stated.text_column or "the text"
    if stated.messages_column and log.is_flat:
        missing = {"--messages-column": stated.messages_column}
    private = stated.private_column and names.private[0]
    for flag, name in (("order", stated.order_column), ("act", stated.act_column), ("private", private)):
        if name and not is_none(name) and not log.find(name):
            missing[f"--{flag}-column"] = name
    opening = stated.opening_column
    # The field is gone from the records whose opening it became.
    openings = _openings(speaker, text) if speaker and text and not log.is_flat else []
    if opening and not (is_none(opening) or openings or log.conversations.find(opening)):
        missing["--opening-column"] = opening
    for number, name in enumerate(stated.numeric_columns if not stated.outcomes else ()):
        if not log.find(name):
            missing.setdefault("--attributes" if number else "--outcome", name)
    if missing:
        raise _missing_error(log, missing)
    assert ids is not None and speaker and text
    if not opening and 2 * len(set(openings)) < len(openings) and len(openings) >= _TELLING_OPENINGS:
        raise HeadwayError(
            f"{log.source}: many records have the same description, so it may not be the user's opening. If it is, "
            "name its field with --opening-column. If it is not, give --opening-column none."
        )

    if not (stated.assistant or stated.user or names.remembered.others):
        speaker = _sides_by_requester(log, speaker) or speaker
    columns = Columns(ids, speaker, text, act)
    purposes = {"messages": log.list_name, "dialogue": columns.id_name, "speaker": speaker.name, "text": text.name}
    for purpose, name in (purposes | {"acts": act.name if act else ""}).items():
        if name:
            account.note("columns", f"{purpose} {name!r}")
    return columns


def _openings(speaker: Column, text: Column) -> list[str]:
    """Return the texts that were taken from the records' descriptions."""
    return [text.cells[row] for row, name in enumerate(speaker.texts) if name == ADDED_SPEAKERS["user"]]


def _missing_error(log: Log, missing: dict[str, str]) -> HeadwayError:
    wanted = [f"for {name}" if name.startswith("the ") else f"'{name}'" for name in missing.values()]
    present = ", ".join(filter(None, (log.conversations.listing(), log.messages.listing())))
    advice = f"Name the right one with {' and with '.join(missing)}."
    if "--speaker-column" in missing and log.is_flat:
        advice += " If one column holds whole conversations, name it with --messages-column."
    return HeadwayError(f"{log.source} has no column {', and none '.join(wanted)}. Its columns are {present}. {advice}")


def is_none(name: str | None) -> bool:
    """Return whether a flag's value says that the log has no such column."""
    return (name or "").lower() == "none"


def optional_column(frame: Frame, stated: str | None, remembered: str | None, names: list[str]) -> Column | None:
    """Find a column that a log need not have."""
    if is_none(stated or remembered):
        return None
    return frame.find(stated) if stated else frame.find(*filter(None, [remembered]), *names)


def _id_columns(log: Log, names: Names) -> list[Column | None] | None:
    """Return the columns that name a dialogue, or None if they are needed and missing."""
    stated = names.stated.id_column
    if is_none(stated) and not log.is_flat:
        return []
    name = stated or names.remembered.id_column
    if name and (stated or name not in usual.IDS):
        steps = [name] if log.find(name) else [step.strip() for step in name.split(",")]
        found = [log.find(step) for step in steps]
        has_all = all(column or step.lower() in PART_NAMES for column, step in zip(found, steps, strict=True))
        if stated:
            return found if has_all else None
        if has_all and any(found):
            return found
    if not log.is_flat:
        column = _id_among(log.conversations, usual.IDS) or _id_among(log.messages, usual.DIALOGUE_IDS)
        return [column] if column else []
    if column := _id_among(log.messages, usual.IDS):
        return [column]
    return [None] if len(log.messages.parts) > 1 else None


def _id_among(frame: Frame, names: list[str]) -> Column | None:
    for column in frame.find_all(names):
        # A column called "conversation" may hold the transcript, and not its name.
        if column.path[0] not in frame.used and list not in map(type, column.cells) and any(column.texts):
            return column
    return None


def _speaker_column(messages: Frame, names: Names) -> Column | None:
    """Find the speakers: in the column that has the stated speakers, has a usual name, or holds only usual roles."""
    stated = names.stated
    if not stated.speaker_column and (remembered := messages.find(*filter(None, [names.remembered.speaker_column]))):
        return remembered if None not in remembered.cells else _first_filled(messages, names.speakers)
    wanted = column_keys([*(stated.assistant or ()), *(stated.user or ())])
    for column in messages.find_all(names.speakers if wanted else ()):
        if wanted <= column_keys(set(column.texts)) and None not in column.cells:
            return column
    named = _first_filled(messages, names.speakers)
    if stated.speaker_column or (named and _holds_roles(named)):
        return named
    others = (column for column in messages.columns.values() if not (named and column.path == named.path))
    return next(filter(_holds_roles, others), named)


def _holds_roles(column: Column) -> bool:
    return set(map(usual_role, sample_of(column))) - {"system", "tool"} == {"assistant", "user"}


def _sides_by_requester(log: Log, speaker: Column) -> Column | None:
    """Tell the sides in a help desk's export that gives only ids: whoever opened the ticket is the user."""
    requester = log.find("requester_id", "customer_id", "contact_id")
    if not requester or not speaker.name.lower().endswith("id"):
        return None
    requesters = requester.texts
    if requester.frame is log.conversations:
        requesters = [requesters[index] for index, chat in enumerate(log.chats) for _ in chat.all_rows]
    sides = []
    for author, opener in zip(speaker.texts, requesters, strict=True):
        is_requester = author in (opener, ADDED_SPEAKERS["user"])
        sides.append(("requester" if is_requester else "agent") if author and opener else "")
    return Column(log.messages, speaker.path, sides) if "requester" in sides else None


def _first_filled(frame: Frame, names: list[str]) -> Column | None:
    """Return the column with the first of these names. Records without that field may have used a later name."""
    found = (column for column in frame.find_all(names) if not all(map(is_blank, column.cells)))
    first = next(found, None)
    if first is None:
        return frame.find(*names)
    while None in first.cells and (other := next(found, None)):
        pairs = list(zip(first.cells, other.cells, strict=True))
        # Two fields that one record has both of mean two different things.
        if all(cell is None or alternative is None for cell, alternative in pairs):
            first = Column(frame, first.path, [alternative if cell is None else cell for cell, alternative in pairs])
            frame.mark_used(other)
    return first
