"""Reading chat logs in the formats in which they circulate, each into a table with one row a message."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError, import_extra
from headway.core.files import read_json
from headway.datamodules.reading.json_entries import parse_entries, parse_lines
from headway.datamodules.reading.tables import Table, read_table, refuse_if_large
from headway.datamodules.schema import joined_parts

_MESSAGE_LIST_KEYS = ("messages", "conversations", "conversation", "dialog", "dialogue")
_METADATA_KEYS = ("meta", "metadata", "attributes")

Records = Iterable[tuple[int, Any]]  # Each JSON value comes after the number of its line, entry or row.
_Cells = dict[str, str]  # These are one row's cells by the names of their columns.


def read_log(path: Path, names: Collection[str]) -> Table:
    """Read a spreadsheet, a Parquet file, a JSON list, JSON Lines or the folder of a ConvoKit corpus.

    Args:
        path: The file or folder. A file's suffix says which format it has.
        names: The names that its columns may be expected to have. A spreadsheet's header is found by them.
    """
    if path.is_dir():
        return _read_convokit(path)
    refuse_if_large(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return _read_parquet(path)
    if suffix in (".json", ".jsonl", ".ndjson"):
        unit, records = parse_entries(path)
        return table_of(path, unit, records)
    return read_table(path, names)


def read_hub(name: str) -> Table:
    """Read all the splits of a Hugging Face data set into one table."""
    try:
        splits = import_extra("datasets", "data").load_dataset(name)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise HeadwayError(f"Cannot load the data set {name}: {cause}") from None
    records = (record for split in splits.values() for record in split)
    return table_of(Path(name), "row", enumerate(records, start=1))


def _read_parquet(path: Path) -> Table:
    try:
        records = import_extra("pyarrow.parquet", "data").read_table(path).to_pylist()
    except ValueError as error:
        raise HeadwayError(f"{path} is not a Parquet file: {error}") from None
    return table_of(path, "row", enumerate(records, start=1))


def _read_convokit(folder: Path) -> Table:
    """Read a ConvoKit corpus, giving each utterance the metadata of its conversation and of its speaker."""
    file = folder / "utterances.jsonl"
    if not file.exists():
        raise HeadwayError(f"{folder} is a folder, and no ConvoKit corpus: it has no utterances.jsonl. Name a file.")
    conversations = _read_if_present(folder / "conversations.json")
    speakers = _read_if_present(folder / "speakers.json")

    def with_metadata(utterance: Any) -> Any:
        if not isinstance(utterance, dict):
            return utterance  # `table_of` refuses it, and names its line.
        # Older ConvoKit corpora call the conversation's id "root".
        utterance.setdefault("conversation_id", utterance.get("root"))
        conversation = conversations.get(str(utterance["conversation_id"]), {})
        speaker = speakers.get(str(utterance.get("speaker")), {})
        return _cells(speaker) | _cells(conversation) | _cells(utterance)

    records = ((number, with_metadata(utterance)) for number, utterance in parse_lines(file))
    return table_of(file, "line", records)


def _read_if_present(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def table_of(name: Path, unit: str, records: Records) -> Table:
    """Make a table with one row a message from JSON objects, each of which is a message or a whole conversation.

    Args:
        name: Where the records came from, for error messages.
        unit: What their numbers count: "line", "entry" or "row".
        records: The objects, each after its number. All the rows of a conversation get its number.
    """
    named_rows = list(_message_rows(name, unit, records))
    if not named_rows:
        raise HeadwayError(f"{name} is empty.")
    columns = list(dict.fromkeys(column for _, cells in named_rows for column in cells))
    rows = []
    for number, cells in named_rows:
        rows.append((number, [cells.get(column, "") for column in columns]))
    return Table(name, columns, rows, unit)


def _message_rows(name: Path, unit: str, records: Records) -> Iterator[tuple[int, _Cells]]:
    id_counts: Counter[str] = Counter()
    for number, record in records:
        if not isinstance(record, dict):
            raise HeadwayError(f'{name}, {unit} {number}: it must be a JSON object, such as {{"messages": […]}}.')
        cells = _cells(record)
        messages = _messages_in(record)
        if messages is None:
            yield number, cells
            continue
        conversation_id = cells.pop("conversation_id", "") or cells.pop("id", "") or str(number)
        id_counts[conversation_id] += 1
        if id_counts[conversation_id] > 1:
            # Two whole conversations that share an id must not be merged into one.
            conversation_id = f"{conversation_id} ({unit} {number})"
        origin = f"{name}, {unit} {number}"
        # A conversation without messages still gets a row, so that it is counted.
        for message in messages or [{}]:
            yield number, _message_cells(message, cells, conversation_id, origin)


def _messages_in(record: dict[str, Any]) -> list[Any] | None:
    """Return a conversation's list of messages, or None if the record is itself a message."""
    for key in _MESSAGE_LIST_KEYS:
        if isinstance(record.get(key), list):
            return record[key]
    return None


def _message_cells(message: Any, conversation_cells: _Cells, conversation_id: str, origin: str) -> _Cells:
    """Return the row for one message of a conversation. It inherits the conversation's fields that it lacks."""
    if not isinstance(message, dict):
        raise HeadwayError(f"{origin}: each message must be a JSON object with its speaker.")
    if isinstance(message.get("content"), list):
        text = joined_parts(message["content"])
        if not isinstance(text, str):
            raise HeadwayError(f"{origin}: a message holds something other than text.")
        message = message | {"content": text}
    inherited = {column: cell for column, cell in conversation_cells.items() if column not in message}
    return _cells(message) | inherited | {"conversation_id": conversation_id}


def _cells(record: dict[str, Any]) -> _Cells:
    """Return the single values of a record and of its metadata, as text. The record's own values take precedence."""
    fields: dict[str, Any] = {}
    for key in _METADATA_KEYS:
        if isinstance(record.get(key), dict):
            fields.update(record[key])
    fields.update(record)
    cells = {}
    for name, value in fields.items():
        if not isinstance(value, (dict, list)):
            cells[str(name)] = "" if value is None else str(value)
    return cells
