"""Opening whatever a user names as dialogues.

A file in Headway's own format needs nothing worked out, so it is validated as it stands, one dialogue at a time. Any
other source is a `ChatLog`.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from headway.core.errors import HeadwayError
from headway.datamodules.dialects import has_markup
from headway.datamodules.reading.account import Account
from headway.datamodules.reading.headers import column_key, column_keys
from headway.datamodules.reading.json_entries import holds_a_list, parse_entries, read_lines
from headway.datamodules.reading.jsonl import parse_dialogue, read_dialogues
from headway.datamodules.reading.logs import names as usual
from headway.datamodules.reading.logs.filters import is_marked
from headway.datamodules.reading.logs.frame import Part
from headway.datamodules.reading.logs.reader import ChatLog
from headway.datamodules.reading.logs.records.conversations import is_final_reply
from headway.datamodules.reading.logs.sources import is_json, is_log_file, visible_files
from headway.datamodules.schema import Dialogue, Role
from headway.datamodules.settings import Layout, TableLayout

_ROLES = get_args(Role)
_DIALOGUE_IDS = column_keys(usual.DIALOGUE_IDS)


@dataclass
class Input:
    """The dialogues of a source.

    Attributes:
        dialogues: They can be iterated over once.
        total: How many there are, or None for a pipe, which is answered line by line.
        account: What was understood and what was left out, unless there is nothing to say.
        parts: The files and sheets, if each of their records is one message, one exchange or one dialogue.
        log: The log that they were made from, unless the source is a pipe or in Headway's own format.
    """

    dialogues: Iterable[Dialogue]
    total: int | None
    account: Account | None = None
    parts: Sequence[Part] = ()
    log: ChatLog | None = None


def open_input(path: Path, stated: TableLayout, remembered: Layout | None = None) -> Input:
    """Open any source. All but a pipe are checked whole, so that a fault shows before any slow work begins."""
    if path.is_fifo():
        return Input(piped_dialogues(path, stated, remembered), total=None)
    files = own_format_files(path, stated)
    if files is None:
        log = ChatLog(path, stated, remembered)
        dialogues = [dialogue for _, dialogue in log.dialogues()]
        return Input(dialogues, len(dialogues), log.account, log.parts if log.has_rows() else (), log)
    total = sum(1 for file in files for _ in read_dialogues(file))
    if not total:
        raise HeadwayError(f"{path} holds no dialogue.")
    account = account_of_files(path, files)
    dialogues_in_files = (dialogue for file in files for dialogue in read_dialogues(file))
    parts = [Part(file.stem, str(file), "entry" if holds_a_list(file) else "line", file) for file in files]
    return Input(dialogues_in_files, total, account if account.understood else None, parts)


def piped_dialogues(
    path: Path, stated: TableLayout, remembered: Layout | None = None, account: Account | None = None
) -> Iterator[Dialogue]:
    """Yield the dialogues of JSON Lines as they arrive, counting in `account` the messages that are left out."""
    for number, line in read_lines(path):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None  # `parse_dialogue` words the error.
        if not record or (not stated.stated_options and _is_own_format(record)):
            yield parse_dialogue(line, path, number)
            continue
        parts = iter([(Part(path.stem, str(path), "line"), [(number, record)])])
        log = ChatLog(Path(f"{path}, line {number}"), stated, remembered, parts)
        if log.is_flat:
            raise HeadwayError(f"{path}, line {number}: in a pipe, each line must hold one whole dialogue.")
        if account:
            for reason, count in log.account.messages.left_out.items():
                account.messages.skip(reason, count)
        yield from (dialogue for _, dialogue in log.dialogues())


def own_format_files(path: Path, stated: TableLayout) -> list[Path] | None:
    """Return a file, or a folder's files, if all are in Headway's own format and the user stated no other layout."""
    if stated.stated_options:
        return None
    files = [path]
    if path.is_dir():
        # The JSON files beside JSON Lines are a corpus's manifest or a job's settings.
        files = sorted(path.glob("[!.]*.jsonl")) or list(filter(is_log_file, visible_files(path)))
    return files if files and all(_holds_own_format(file, stated.outcome) for file in files) else None


def account_of_files(path: Path, files: list[Path]) -> Account:
    """Return an account that names the files of a folder that could hold chats, but are not among those read."""
    account = Account()
    if path.is_dir():
        account.files.read = len(files)
        for file in sorted(set(filter(is_log_file, visible_files(path))) - set(files)):
            account.files.skip("beside the folder's dialogue files")
            account.note("not read", repr(file.name))
    return account


def _holds_own_format(file: Path, outcome: str | None) -> bool:
    """Return whether a file starts as Headway's own format, and no later record shows it to be something else."""
    if not is_json(file) and file.stat().st_size:
        return False
    unit, records = parse_entries(file)
    if unit == "entry" and not holds_a_list(file):
        return False
    has_outcome = outcome is None
    for index, (_, record) in enumerate(records):
        has_messages = isinstance(record, dict) and isinstance(record.get("messages"), list)
        # A later record without messages is a fault, which validation words best.
        if (has_messages or index == 0) and not _is_own_format(record):
            return False
        has_outcome = has_outcome or not has_messages or _may_have_attribute(record, outcome)
    return has_outcome or not file.stat().st_size


def _may_have_attribute(record: dict[str, Any], name: str | None) -> bool:
    attributes = record.get("attributes")
    return name == "sentiment" or (isinstance(attributes, dict) and name in attributes)


def _is_own_format(record: Any) -> bool:
    """Return whether a record has `messages` with Headway's roles, and nothing that only a `ChatLog` would heed."""
    if not isinstance(record, dict) or not isinstance(record.get("messages"), list):
        return False
    keys = set(map(column_key, record))
    if keys & usual.MORE_MESSAGES or ("id" not in record and keys & _DIALOGUE_IDS):
        return False
    messages = record["messages"]
    if not all(map(_is_own_message, messages)):
        return False
    awaits_reply = bool(messages) and messages[-1]["role"] in ("user", "tool")
    return not (awaits_reply and any(is_final_reply(name, record.get(name)) for name in ("response", "completion")))


def _is_own_message(message: Any) -> bool:
    if not isinstance(message, dict) or str(message.get("role")).strip().lower() not in _ROLES:
        return False
    has_content = "content" in message or "tool_calls" in message or "function_call" in message
    return has_content and not has_markup(message) and (len(message) == 2 or not is_marked(message))
