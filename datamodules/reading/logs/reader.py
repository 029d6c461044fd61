"""Running the steps from a source's records to its dialogues."""

from collections.abc import Iterator
from pathlib import Path

from headway.core.errors import HeadwayError
from headway.datamodules.reading.account import Account
from headway.datamodules.reading.act_labels import ActLabels
from headway.datamodules.reading.cells import is_blank
from headway.datamodules.reading.headers import column_key, column_keys
from headway.datamodules.reading.logs import names as usual
from headway.datamodules.reading.logs.building import Builder
from headway.datamodules.reading.logs.columns import (
    counts_turns,
    exchanges_share_dialogues,
    find_columns,
    find_system_prompts,
    is_none,
    split_transcripts,
)
from headway.datamodules.reading.logs.filters import drop_repeated_rows, keep_messages
from headway.datamodules.reading.logs.frame import Part
from headway.datamodules.reading.logs.grouping import (
    exchanges_as_rows,
    group_rows,
    load_log,
    name_conversations,
    refuse_colliding_ids,
    refuse_dialogues_in_pieces,
)
from headway.datamodules.reading.logs.names import Names
from headway.datamodules.reading.logs.ordering import sort_messages
from headway.datamodules.reading.logs.outcomes import Joined, join_table, read_values
from headway.datamodules.reading.logs.private_notes import private_rows
from headway.datamodules.reading.logs.records.conversations import REPLY_FIELD
from headway.datamodules.reading.logs.records.messages import with_added_speakers
from headway.datamodules.reading.logs.sources import Parts, SourceReader
from headway.datamodules.reading.logs.speakers import find_sides, require_both_sides
from headway.datamodules.schema import Dialogue
from headway.datamodules.settings import Layout, TableLayout

_NUMBERINGS = column_keys([*usual.TURNS, *usual.MESSAGE_IDS])


class ChatLog:
    """A chat log that has been read and checked. Its dialogues are made as they are asked for.

    Attributes:
        account: What was understood and what was left out. It is complete once all the dialogues have been made.
        counts: The numbers of rows and dialogues after each step.
        layout: How it was read, for reading others like it.
        is_flat: Whether the source has one record a message.
        has_lists: Whether each dialogue's record holds a list of its messages.
        parts: The files and sheets that were read.
        values: The outcome and the other attributes, with one value a dialogue.
    """

    def __init__(
        self, source: Path, stated: TableLayout, remembered: Layout | None = None, parts: Parts | None = None
    ) -> None:
        """Read a log.

        Args:
            source: A file or a folder, or the name of whatever `parts` come from.
            stated: What the user said about it.
            remembered: How a model's corpus was read, which applies where the user said nothing.
            parts: Its records, if they are not to be read from `source`.
        """
        names = Names(stated, remembered or Layout())
        account = self.account = Account()
        if parts is None:
            needed = [names.speakers, names.texts]
            header_names = [*names.in_header, *stated.numeric_columns]
            parts = SourceReader(header_names, needed, account, apart=stated.outcomes).parts(source)
        self.parts: list[Part] = []
        log = self._log = load_log(str(source), self._noted(parts), names, account)
        if exchanges_share_dialogues(log, names):
            exchanges_as_rows(log)
        split_transcripts(log, names)
        find_system_prompts(log, names)
        columns = self._columns = find_columns(log, names, account)
        account.messages.read += len(log.messages)
        self.is_flat = log.is_flat
        self.has_lists = bool(log.list_name) and not log.is_transcribed

        self._find_chats(stated)
        private = private_rows(log, columns, names)
        keep_messages(log, columns, private, account)
        self._has_added_replies = REPLY_FIELD in log.messages.columns or any(chat.chosen for chat in log.chats)
        if log.is_flat:
            drop_repeated_rows(log, columns, account)
            # Chats that are to be scored may all be waiting for their first answer.
            if not (remembered and (stated.id_column or remembered.id_column == columns.id_name)):
                self._refuse_one_row_each(stated)
        order = sort_messages(log, columns, names, account)
        if log.is_flat:
            order_is_stated = is_none(stated.order_column or names.remembered.order_column)
            refuse_colliding_ids(log, columns.id_name, is_ordered=bool(order) or order_is_stated)
        else:
            names = with_added_speakers(names, columns.speaker.texts)
        sides = self._sides = find_sides(columns.speaker, [chat.rows for chat in log.chats], names, account)

        joined = join_table(log, columns, stated.outcomes, stated, account) if stated.outcomes else None
        self.values = read_values(log, joined, stated, account)
        times = [column for column in order if column_key(column.name) not in _NUMBERINGS]
        acts = self._acts = ActLabels(stated.acts or {}, self._act_cells())
        self._builder = Builder(log, columns, sides.roles, self.values, joined, private, times, acts, account)

        self.counts = self._counts(joined)
        self.layout = self._layout(stated)

    def __len__(self) -> int:
        return len(self._log.chats)

    def _find_chats(self, stated: TableLayout) -> None:
        """Group a table's rows into chats, or name the chats that came as whole records."""
        log = self._log
        columns = self._columns
        if log.is_flat:
            group_rows(log, columns.ids, columns.text, self.account)
            return
        if not stated.id_column and len(columns.ids) == 1 and columns.ids[0]:
            refuse_dialogues_in_pieces(log, columns.ids[0], columns.text)
        name_conversations(log, columns.ids, self.account)

    def _counts(self, joined: Joined | None) -> dict[str, int]:
        log = self._log
        counts = {
            "rows": len(log.messages),
            "rows with text": len(log.messages) - self.account.messages.left_out["without text"],
            "dialogues": self.account.dialogues.read,
            "dialogues with text": len(log.chats),
        }
        if joined:
            counts["outcomes that match no dialogue"] = joined.unmatched
        return counts

    def _layout(self, stated: TableLayout) -> Layout:
        return Layout(
            id_column=self._columns.id_name or None,
            speaker_column=self._columns.speaker.name,
            text_column=self._columns.text.name,
            messages_column=self._log.list_name or None,
            order_column=stated.order_column,
            act_column=stated.act_column,
            private_column=stated.private_column,
            sides=self._sides.stored,
            others=self._sides.others,
        )

    def _act_cells(self) -> Iterator[object]:
        """Yield what the column of acts holds for the assistant's messages."""
        act = self._columns.act
        if act is None:
            return
        for chat in self._log.chats:
            for row in chat.rows:
                if self._sides.roles[self._columns.speaker.texts[row]] == "assistant" and not is_blank(act.cells[row]):
                    yield act.cells[row]

    def _noted(self, parts: Parts) -> Parts:
        for part, records in parts:
            self.parts.append(part)
            yield part, records

    def has_rows(self) -> bool:
        """Return whether each record of the source is one message, one exchange or one dialogue, and wraps no more."""
        frame = self._log.messages if self.is_flat else self._log.conversations
        return all(part.file for part in self.parts) and frame.has_one_row_a_record()

    def message_places(self, index: int) -> list[str | None]:
        """Name the record of each message of the dialogue with this index, or give None for one that had none."""
        return [None if row is None else self._log.messages.place(row) for row in self._builder.message_rows(index)]

    def assistants(self, index: int) -> list[str]:
        """Return the names under which the assistant speaks in the dialogue with this index."""
        speakers = (self._columns.speaker.texts[row] for row in self._log.chats[index].rows)
        return sorted({speaker for speaker in speakers if self._sides.roles[speaker] == "assistant"})

    def _refuse_one_row_each(self, stated: TableLayout) -> None:
        log = self._log
        if len(log.chats) < 2 or any(len(chat.rows) > 1 for chat in log.chats):
            return
        name = self._columns.id_name
        if not self._has_added_replies:
            raise HeadwayError(f"{log.source}: each '{name}' has one message. Is --id-column another?")
        if not stated.id_column and counts_turns(log.messages):
            raise HeadwayError(
                f"{log.source}: the turns are numbered, but each '{name}' has only one. Name the dialogue's column "
                "with --id-column, or give `none` if each row is a dialogue in itself."
            )

    def require_both_sides(self) -> None:
        """Refuse a log in which only one side speaks, since nothing could be learned from it."""
        roles = self._sides.roles
        require_both_sides(self._columns.speaker, roles | {"reply": "assistant"} if self._has_added_replies else roles)

    def dialogues(self, by_id: bool = False) -> Iterator[tuple[str, Dialogue]]:
        """Yield each dialogue after the name of its file or sheet, in the order of the source or sorted by id."""
        chats = self._log.chats
        indices = range(len(chats))
        for index in sorted(indices, key=lambda index: chats[index].id) if by_id else indices:
            yield self._log.part(chats[index]).name, self._builder.dialogue(index)
        self._acts.report(self.account)
