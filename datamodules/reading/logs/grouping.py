"""Holding a log's records, and gathering the messages that belong to each dialogue."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from headway.core.errors import HeadwayError
from headway.core.wording import counted
from headway.datamodules.reading.account import Account
from headway.datamodules.reading.cells import is_blank
from headway.datamodules.reading.headers import column_key
from headway.datamodules.reading.logs.frame import Column, Fields, Frame, Part
from headway.datamodules.reading.logs.names import Names
from headway.datamodules.reading.logs.records.conversations import Conversation, exchange_row
from headway.datamodules.reading.logs.records.finding import RecordReader
from headway.datamodules.reading.logs.records.messages import RecordError
from headway.datamodules.reading.logs.sources import Parts

PART_NAMES = ("file", "sheet")  # With --id-column, either stands for the file or sheet that a row is in.
BARE_IDS = ("id", "uuid")  # These may as well number a table's rows as name a dialogue.

_SCIENTIFIC = re.compile(r"\d([.,]\d+e\+?|e\+)\d\d", re.IGNORECASE)
_WHOLE_WITH_POINT = re.compile(r"^(\d+)\.0$")
_EXACT_DIGITS = 15  # A spreadsheet keeps this many digits of a number, and writes zeros for the rest.


@dataclass(slots=True)
class ChatRows:
    """The rows of a log that make up one dialogue.

    Attributes:
        all_rows: Its rows among the log's messages, in the order of the source.
        rows: Those that are still to become messages. Each step may drop or reorder some.
        id: Its name.
        source_id: The name that the source gave it, which may be none, or that of another too.
        has_own_id: Whether the source gave that name to it, and to no other. Only then can it be joined on.
        record: Its row among the log's conversations, if it was one record.
        chosen: The reply that ends it, if its record names a better and a worse one.
        is_exchange: Whether its record is only a prompt and its reply.
    """

    all_rows: Sequence[int]
    rows: Sequence[int]
    id: str = ""
    source_id: str = ""
    has_own_id: bool = False
    record: int | None = None
    chosen: Fields | None = None
    is_exchange: bool = False

    @property
    def label(self) -> str:
        """How an error message names it."""
        return f"the dialogue '{self.id}'"


@dataclass
class Log:
    """A chat log in memory.

    Attributes:
        source: How an error message names it.
        messages: One row for each message.
        conversations: One row for each record that is a whole conversation. It is empty for a table of messages.
        chats: The dialogues. Those of a table of messages are found by `group_rows`.
        list_name: The name of the field that held each conversation's messages.
    """

    source: str
    messages: Frame = field(default_factory=Frame)
    conversations: Frame = field(default_factory=Frame)
    chats: list[ChatRows] = field(default_factory=list)
    list_name: str = ""

    @property
    def is_flat(self) -> bool:
        """Whether the source has one record a message."""
        return not len(self.conversations)

    @property
    def is_transcribed(self) -> bool:
        """Whether each conversation was written out as one text."""
        return self.list_name in self.conversations.used

    def find(self, *names: str) -> Column | None:
        """Find a column that describes dialogues: the conversations' own, or else their messages'."""
        return self.conversations.find(*names) or self.messages.find(*names)

    def rows_in(self, column: Column, chat: ChatRows) -> Sequence[int]:
        """Return the rows of a column that belong to a dialogue."""
        return chat.all_rows if chat.record is None or column.frame is self.messages else (chat.record,)

    def place(self, chat: ChatRows) -> str:
        """Name the place at which a dialogue starts."""
        if chat.record is None:
            return self.messages.place(chat.all_rows[0])
        return self.conversations.place(chat.record)

    def part(self, chat: ChatRows) -> Part:
        """Return the file or sheet in which a dialogue starts."""
        if chat.record is None:
            return self.messages.part(chat.all_rows[0])
        return self.conversations.part(chat.record)

    def add_messages(self, part: Part, number: int, messages: Sequence[Fields], record: int) -> ChatRows:
        """Add the messages of the conversation in the row `record`."""
        rows = range(len(self.messages), len(self.messages) + len(messages))
        for message in messages:
            self.messages.add(part, number, message)
        self.chats.append(ChatRows(rows, rows, record=record))
        return self.chats[-1]


def load_log(source: str, parts: Parts, names: Names, account: Account) -> Log:
    """Read every record of a source into memory."""
    log = Log(source)
    single = Frame()
    for part, number, entry in _entries(parts, RecordReader(names)):
        if not isinstance(entry, Conversation):
            single.add(part, number, entry)
            continue
        chat = log.add_messages(part, number, entry.messages, record=len(log.conversations))
        chat.id = entry.key
        chat.chosen = entry.chosen
        chat.is_exchange = entry.is_exchange
        log.conversations.add(part, number, entry.fields)
        log.list_name = log.list_name or entry.list_name
        account.messages.skip("in a record's other lists", entry.other_messages)
    for frame in (single, log.messages, log.conversations):
        frame.flush()
    if log.is_flat:
        log.messages = single
    else:
        _refuse_stray_messages(single, names)
        account.dialogues.skip("without messages", len(single))
    if not len(log.messages):
        raise HeadwayError(f"{source} is empty.")
    return log


def _entries(parts: Parts, reader: RecordReader) -> Iterator[tuple[Part, int, Conversation | Fields]]:
    for part, records in parts:
        for number, record in records:
            try:
                for entry in reader.read(record):
                    yield part, number, entry
            except RecordError as error:
                raise HeadwayError(f"{part.place_of(number)}: {error}.") from None


def _refuse_stray_messages(single: Frame, names: Names) -> None:
    for column in single.find_all([*names.texts, *names.message_lists]):
        for row, cell in enumerate(column.cells):
            if not is_blank(cell):
                raise HeadwayError(
                    f"{column.place(row)}: other records hold a list of messages, and this one does not."
                )


def exchanges_as_rows(log: Log) -> None:
    """Turn a log whose conversations are each a prompt and its reply into a table with a row for each."""
    records = log.conversations
    texts = log.messages.columns["content"].cells
    table = Frame()
    for record, chat in enumerate(log.chats):
        fields = {name: column.cells[record] for name, column in records.columns.items()}
        prompt, reply = (texts[row] for row in chat.all_rows)
        table.add(records.part(record), records.numbers[record], exchange_row(fields, prompt, reply))
    table.flush()
    log.messages = table
    log.conversations = Frame()
    log.chats = []


def id_texts(column: Column) -> list[str]:
    """Return a column of ids as text. A program that took them for fractions may have written 7 as 7.0."""
    mended = {text: _WHOLE_WITH_POINT.sub(r"\1", text) for text in set(column.texts)}
    return [mended[text] for text in column.texts]


def refuse_rounded_ids(column: Column) -> None:
    """Refuse ids that a spreadsheet has rounded, since different dialogues then share one."""
    distinct = dict.fromkeys(column.texts)
    rounded = [text for text in distinct if _SCIENTIFIC.fullmatch(text)]
    long_numbers = [text for text in distinct if text.isdecimal() and len(text) > _EXACT_DIGITS]
    endings = "".join(text[_EXACT_DIGITS:] for text in long_numbers)
    if len(endings) > 3 and not endings.strip("0"):
        rounded += long_numbers
    if rounded:
        raise HeadwayError(
            f"{column.place(column.texts.index(rounded[0]))}: a spreadsheet has rounded the id '{rounded[0]}', so "
            "dialogues would merge. Export the ids as text, or name another column with --id-column."
        )


def group_rows(log: Log, id_columns: Sequence[Column | None], text: Column, account: Account) -> None:
    """Find the dialogues in a table of messages. Among `id_columns`, None stands for the file or sheet."""
    steps = []
    for column in id_columns:
        if column:
            refuse_rounded_ids(column)
            steps.append(filled_down(column, text))
        else:
            steps.append([log.messages.part(row).name for row in range(len(log.messages))])
    ids = steps[0] if len(steps) == 1 else ["/".join(row) if all(row) else "" for row in zip(*steps, strict=True)]
    groups = defaultdict(list)
    for row, dialogue_id in enumerate(ids):
        groups[dialogue_id].append(row)
    account.messages.left_out["without text"] += len(groups.pop("", ()))
    log.chats = [ChatRows(rows, rows, name, source_id=name, has_own_id=True) for name, rows in groups.items()]


def filled_down(column: Column, needs_id: Column) -> list[str]:
    """Return each row's id. A row may lack one only if its cell in `needs_id` is blank.

    A sheet with merged cells has each id on the dialogue's first row only. So if no id is written twice, a row
    without one belongs to the dialogue above it.
    """
    ids = id_texts(column)
    counts = Counter(ids)
    if not counts.pop("", 0):
        return ids
    has_merged_cells = max(counts.values(), default=1) == 1
    frame = column.frame
    above = None
    for row, written in enumerate(ids):
        if written:
            above = row
        elif not is_blank(needs_id.cells[row]):
            if not has_merged_cells or above is None or frame.part(above) is not frame.part(row):
                raise HeadwayError(f"{frame.place(row)}: the column '{column.name}' is empty.")
            ids[row] = ids[above]
    return ids


def refuse_dialogues_in_pieces(log: Log, id_column: Column, text: Column) -> None:
    """Refuse different records of one file that name the same dialogue, whose pieces could land in different splits."""
    if column_key(id_column.name) in BARE_IDS:
        return
    ids = id_texts(id_column)
    firsts: dict[tuple[Part, str], ChatRows] = {}
    for chat in log.chats:
        name = next(filter(None, (ids[row] for row in log.rows_in(id_column, chat))), "")
        first = firsts.setdefault((log.part(chat), name), chat) if name else chat
        if first is not chat and [text.cells[row] for row in first.rows] != [text.cells[row] for row in chat.rows]:
            raise HeadwayError(
                f"{log.place(chat)}: the '{id_column.name}' '{name}' is also in {log.place(first)}, so these may be "
                "pieces of one dialogue. Put its messages into one record, or if each record is a dialogue in itself, "
                "give --id-column none."
            )


def name_conversations(log: Log, id_columns: Sequence[Column | None], account: Account) -> None:
    """Give each whole conversation its id. One without goes by its file's name or its number, and none is merged."""
    ids = [id_texts(column) if column else None for column in id_columns]
    in_part = Counter(map(log.part, log.chats))
    for chat in log.chats:
        part = log.part(chat)
        steps = []
        for column, texts in zip(id_columns, ids, strict=True):
            written = (texts[row] for row in log.rows_in(column, chat)) if column and texts else [part.name]
            steps.append(next(filter(None, written), ""))
        if steps and all(steps):
            chat.id = "/".join(steps)
        elif not chat.id and len(in_part) > 1 and in_part[part] == 1:
            chat.id = part.name
        chat.source_id = chat.id

    counts = Counter(chat.id for chat in log.chats)
    taken: Counter[str] = Counter()
    for chat in log.chats:
        assert chat.record is not None
        part = log.part(chat)
        number = log.conversations.numbers[chat.record]
        chat.has_own_id = bool(chat.id) and counts[chat.id] == 1
        name = chat.id or (f"{part.name}-{number}" if len(in_part) > 1 else str(number))
        is_taken = taken[name] or (not chat.id and name in counts)
        taken[name] += 1
        chat.id = f"{name} ({taken[name]})" if is_taken else name
    if repeats := sum(count - 1 for name, count in counts.items() if name):
        records = counted(repeats, "record has", "records have")
        account.note("ids", f"{records} the id of another, but no two records are merged")


def refuse_colliding_ids(log: Log, id_name: str, is_ordered: bool) -> None:
    """Refuse a table in which one id seems to stand for several dialogues.

    Args:
        log: The log, with each dialogue's rows.
        id_name: The name of its column of ids.
        is_ordered: Whether a column orders the messages, or the user has said that the file's order does.
    """
    frame = log.messages
    dialogues_in: Counter[Part] = Counter()
    shared: list[ChatRows] = []
    for chat in log.chats:
        parts = set(map(frame.part, chat.rows)) if len(frame.parts) > 1 else set()
        dialogues_in.update(parts)
        # A dialogue may well run on from the end of one sheet to the start of the next.
        if len(parts) > 2 or (len(parts) == 2 and (not _is_one_run(chat) or len(log.chats) == 1)):
            shared.append(chat)
    shared_in = Counter(part for chat in shared for part in set(map(frame.part, chat.rows)))
    if shared and (not is_ordered or any(2 * count > dialogues_in[part] for part, count in shared_in.items())):
        first = shared[0]
        raise HeadwayError(
            f"{frame.place(max(first.rows))}: the id '{first.id}' is also in {log.place(first)}. "
            f"If each file or sheet has ids of its own, give --id-column 'file,{id_name}'."
        )

    # Where dialogues take turns, some rows stand alone. Where none does, an id that comes back was used again.
    returning = next((chat for chat in log.chats if not _is_one_run(chat)), None)
    if returning and not is_ordered and not any(map(_has_lone_row, log.chats)):
        raise HeadwayError(
            f"{frame.place(returning.all_rows[-1])}: the id '{returning.id}' comes back after other dialogues, and no "
            "column orders the messages. Name another --id-column, or if it is one dialogue with its oldest message "
            "first, give --order-column none."
        )


def _is_one_run(chat: ChatRows) -> bool:
    """Return whether no other dialogue's row lies between a dialogue's first message and its last."""
    first = min(chat.rows)
    last = max(chat.rows)
    return bisect_right(chat.all_rows, last) - bisect_left(chat.all_rows, first) == last - first + 1


def _has_lone_row(chat: ChatRows) -> bool:
    rows = set(chat.all_rows)
    return any(row - 1 not in rows and row + 1 not in rows for row in chat.rows)
