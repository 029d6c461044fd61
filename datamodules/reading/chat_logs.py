"""Chat logs in the shapes in which they circulate, each as a table with one row a message."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError, import_extra
from headway.core.files import json_problem, read_json
from headway.datamodules.reading.jsonl import read_entries, read_lines
from headway.datamodules.reading.tables import Table, read_table, refuse_if_large
from headway.datamodules.schema import joined_parts

_MESSAGE_LISTS = ("messages", "conversations", "conversation", "dialog", "dialogue")
Records = Iterable[tuple[int, Any]]  # each with its line or its number


def _cells(record: dict[str, Any]) -> dict[str, str]:
    """Its single values, and those of its metadata."""
    inner = (record[key] for key in ("meta", "metadata", "attributes") if isinstance(record.get(key), dict))
    fields = {name: value for part in (*inner, record) for name, value in part.items()}
    return {str(k): "" if v is None else str(v) for k, v in fields.items() if not isinstance(v, dict | list)}


def _message_rows(name: Path, unit: str, records: Records) -> Iterator[tuple[int, dict[str, str]]]:
    seen: Counter[str] = Counter()
    for number, record in records:
        if not isinstance(record, dict):
            raise HeadwayError(f'{name}, {unit} {number}: it must be a JSON object, such as {{"messages": […]}}.')
        said, cells = (
            next((record[key] for key in _MESSAGE_LISTS if isinstance(record.get(key), list)), None),
            _cells(record),
        )
        if said is None:
            yield number, cells
            continue
        given = cells.pop("conversation_id", "") or cells.pop("id", "") or str(number)
        seen[given] += 1
        identity = {"conversation_id": given if seen[given] == 1 else f"{given} ({unit} {number})"}
        for message in said or [{}]:
            if not isinstance(message, dict):
                raise HeadwayError(f"{name}, {unit} {number}: each message must be a JSON object with its speaker.")
            if isinstance(message.get("content"), list):
                message = message | {"content": joined_parts(message["content"])}
                if not isinstance(message["content"], str):
                    raise HeadwayError(f"{name}, {unit} {number}: a message holds something other than text.")
            yield number, _cells(message) | {k: v for k, v in cells.items() if k not in message} | identity


def table_of(name: Path, unit: str, records: Records) -> Table:
    rows = list(_message_rows(name, unit, records))
    if not rows:
        raise HeadwayError(f"{name} is empty.")
    columns = list(dict.fromkeys(column for _, cells in rows for column in cells))
    return Table(name, columns, [(number, [cells.get(c, "") for c in columns]) for number, cells in rows], unit)


def _parsed(path: Path, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, Any]]:
    for number, line in lines:
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = json_problem(error) if isinstance(error, json.JSONDecodeError) else "invalid JSON: past a limit."
            raise HeadwayError(f"{path}, line {number}: {cause}") from None


def _convokit(folder: Path) -> Table:
    """Each utterance with the metadata of its conversation and its speaker."""
    if not (folder / "utterances.jsonl").exists():
        raise HeadwayError(f"{folder} is a folder, and no ConvoKit corpus: it has no utterances.jsonl. Name a file.")
    chats: Any
    people: Any
    chats, people = (
        read_json(f) if (f := folder / name).exists() else {} for name in ("conversations.json", "speakers.json")
    )

    def joined(utterance: Any) -> Any:
        if not isinstance(utterance, dict):
            return utterance
        utterance.setdefault("conversation_id", utterance.get("root"))
        chat, person = chats.get(str(utterance["conversation_id"]), {}), people.get(str(utterance.get("speaker")), {})
        return _cells(person) | _cells(chat) | _cells(utterance)

    file = folder / "utterances.jsonl"
    return table_of(file, "line", ((number, joined(said)) for number, said in _parsed(file, read_lines(file))))


def read_hub(name: str) -> Table:
    """All the data set's splits together."""
    try:
        splits = import_extra("datasets", "data").load_dataset(name)
    except (OSError, ValueError) as error:
        raise HeadwayError(f"Cannot load the data set {name}: {str(error).strip().splitlines()[0]}") from None
    return table_of(Path(name), "row", enumerate((row for split in splits.values() for row in split), start=1))


def read_log(path: Path, names: Collection[str]) -> Table:
    """`names` are the columns that may be expected, by which a sheet's header is found."""
    if path.is_dir():
        return _convokit(path)
    refuse_if_large(path, path.stat().st_size)
    if (suffix := path.suffix.lower()) == ".parquet":
        try:
            rows = import_extra("pyarrow.parquet", "data").read_table(path).to_pylist()
        except ValueError as error:
            raise HeadwayError(f"{path} is not a Parquet file: {error}") from None
        return table_of(path, "row", enumerate(rows, start=1))
    if suffix in (".json", ".jsonl", ".ndjson"):
        unit, entries = read_entries(path)
        return table_of(path, unit, _parsed(path, entries))
    return read_table(path, names)
