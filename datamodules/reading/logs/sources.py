"""The records in a source, whatever its format: a table's rows, or the values in a JSON file."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError, import_extra
from headway.core.files import read_json, read_text
from headway.core.wording import counted
from headway.datamodules.reading.account import Account
from headway.datamodules.reading.delimited import exact_lines
from headway.datamodules.reading.headers import column_keys, distinct_names
from headway.datamodules.reading.json_entries import parse_entries, parse_lines
from headway.datamodules.reading.logs.frame import Part
from headway.datamodules.reading.logs.transcripts import opens_with_speaker
from headway.datamodules.reading.tables import Sheet, open_sheets, refuse_if_large
from headway.datamodules.reading.workbooks import WORKBOOK_SUFFIXES, exact_cells

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_SUFFIXES = (*JSON_SUFFIXES, *WORKBOOK_SUFFIXES, ".csv", ".tsv", ".txt", ".parquet")
_UNREADABLE_SUFFIXES = (".xls", ".ods", ".numbers", ".zip", ".gz")

Records = Iterable[tuple[int, Any]]  # Each JSON value comes after the number of its line, entry or row.
Parts = Iterator[tuple[Part, Records]]  # A part's records must be read before the next part is asked for.


@dataclass
class SourceReader:
    """Opens files and folders.

    Attributes:
        header_names: The names by which a table's header is recognised.
        needed: The columns that make a sheet worth reading, each as the list of names that it may have.
        account: Where files, sheets and rows that are passed over are counted.
        apart: A file that is not part of the folder that it lies in.
    """

    header_names: Sequence[str]
    needed: Sequence[Sequence[str]]
    account: Account
    apart: Path | None = None

    def parts(self, path: Path) -> Parts:
        """Yield the parts of a file, of the files in a folder and its subfolders, or of a ConvoKit corpus."""
        if not path.is_dir():
            yield from self._file_parts(path, path.stem)
        elif (path / "utterances.jsonl").exists():
            file = path / "utterances.jsonl"
            refuse_if_large(file, file.stat().st_size)
            yield Part(file.stem, str(file), "line", file), _convokit_records(file)
        else:
            files = self._files_in(path)
            refuse_if_large(path, sum(file.stat().st_size for file in files))
            names = [file.relative_to(path).with_suffix("").as_posix() for file in files]
            if len(set(names)) < len(names):
                names = [file.relative_to(path).as_posix() for file in files]
            for file, name in zip(files, names, strict=True):
                yield from self._file_parts(file, name)

    def _files_in(self, folder: Path) -> list[Path]:
        files = []
        for file in visible_files(folder):
            if self.apart and file.samefile(self.apart):
                self.account.files.skip("holding the outcomes")
            elif is_log_file(file):
                self.account.files.read += 1
                files.append(file)
            else:
                self.account.files.skip("in no format of a chat log")
                self.account.note("not read", repr(file.name))
        return files

    def _file_parts(self, path: Path, name: str) -> Parts:
        refuse_if_large(path, path.stat().st_size)
        suffix = path.suffix.lower()
        if suffix in _UNREADABLE_SUFFIXES:
            raise HeadwayError(f"{path}: a {suffix} file cannot be read. Unpack it, or save it as .xlsx or .csv.")
        if suffix == ".parquet":
            yield Part(name, str(path), "row", path), enumerate(_parquet_records(path), start=1)
        elif is_json(path):
            unit, records = parse_entries(path)
            yield Part(name, str(path), unit, path), records
        elif suffix == ".txt" and opens_with_speaker(_start_of(path)) and not self._has_header(path):
            yield Part(name, str(path), "line"), [(1, {"transcript": read_text(path)})]
        else:
            yield from self._sheet_parts(path, name)

    def _has_header(self, path: Path) -> bool:
        with open_sheets(path, self.header_names) as sheets:
            return any(len(self._needed_in(sheet)) >= 2 for sheet in sheets)

    def _needed_in(self, sheet: Sheet) -> set[int]:
        keys = column_keys(sheet.header.names)
        return {index for index, names in enumerate(self.needed) if keys & column_keys(names)}

    def _sheet_parts(self, path: Path, name: str) -> Parts:
        """Yield the sheet with the likeliest header, and every other that has the needed columns or the same ones."""
        with open_sheets(path, self.header_names) as sheets:
            if not sheets:
                return
            best = max(sheets, key=lambda sheet: (len(self._needed_in(sheet)), sheet.header.score))
            has_all = len(self._needed_in(best)) == len(self.needed)
            for sheet in sheets:
                if has_all:
                    is_used = self._needed_in(sheet) == self._needed_in(best)
                else:
                    is_used = column_keys(sheet.header.names) >= column_keys(filter(None, best.header.names))
                if is_used:
                    self.account.sheets.read += bool(sheet.name)
                    part_name = f"{name}/{sheet.name}" if len(sheets) > 1 else name
                    part = Part(part_name, sheet.place, sheet.unit, path, sheet.name, sheet.header)
                    yield part, self._sheet_records(sheet)
                else:
                    self.account.sheets.skip("with other columns")
                    rows = counted(sum(1 for _ in sheet.all_rows), "row")
                    self.account.note("not read", f"the sheet {sheet.name!r} ({rows})")

    def _sheet_records(self, sheet: Sheet) -> Records:
        names = distinct_names(sheet.header.names)
        for number, cells in sheet.rows():
            yield number, dict(zip(names, cells, strict=True))
        for reason, count in sheet.skipped.items():
            self.account.messages.skip(reason, count)


def exact_records(part: Part) -> Records:
    """Read a part's file again, and change or leave out nothing. A part with a header gives lists of cells."""
    assert part.file is not None
    if part.header:
        return exact_cells(part.file, part.sheet) if part.sheet else exact_lines(part.file, part.header)
    if part.file.suffix.lower() == ".parquet":
        return enumerate(_parquet_records(part.file), start=1)
    return parse_entries(part.file)[1]


def visible_files(folder: Path) -> list[Path]:
    """List the files in a folder and its subfolders, but not hidden ones, or the locks that Excel leaves."""
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return [file for file in files if not any(step.startswith((".", "~$")) for step in file.relative_to(folder).parts)]


def is_log_file(file: Path) -> bool:
    """Return whether a file in a folder may hold chats, going by its name."""
    return file.suffix.lower() in _SUFFIXES and file.stem.lower() not in ("manifest", "readme", "license", "licence")


def is_json(path: Path) -> bool:
    """Return whether a file is JSON or JSON Lines. Where its suffix does not say, its first characters do."""
    suffix = path.suffix.lower()
    if suffix in _SUFFIXES and suffix != ".txt":
        return suffix in JSON_SUFFIXES
    return not path.is_fifo() and "".join(_start_of(path).split()).startswith(("{", "[{", "[["))


def _start_of(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(4096).removeprefix(codecs.BOM_UTF8).decode(errors="replace")


def hub_parts(name: str) -> Parts:
    """Yield each split of a Hugging Face data set."""
    try:
        splits = import_extra("datasets", "data").load_dataset(name)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise HeadwayError(f"Cannot load the data set {name}: {cause}") from None
    for split, records in splits.items():
        yield Part(str(split), f"{name}, split '{split}'", "row"), enumerate(records, start=1)


def _parquet_records(path: Path) -> Iterator[dict[str, Any]]:
    try:
        with import_extra("pyarrow.parquet", "data").ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            refuse_if_large(path, sum(group.total_byte_size for group in groups))
            for batch in file.iter_batches(batch_size=4096):
                yield from batch.to_pylist()
    except ValueError as error:
        raise HeadwayError(f"{path} is not a Parquet file: {error}") from None


def _convokit_records(file: Path) -> Records:
    """Yield a ConvoKit corpus's utterances, each with the metadata of its conversation and of its speaker."""
    conversations = _read_if_present(file.with_name("conversations.json"))
    speakers = _read_if_present(file.with_name("speakers.json"))
    for number, utterance in parse_lines(file):
        if isinstance(utterance, dict):
            # Older ConvoKit corpora call the conversation's id "root".
            utterance.setdefault("conversation_id", utterance.get("root"))
            conversation = conversations.get(str(utterance["conversation_id"]))
            speaker = speakers.get(str(utterance.get("speaker")))
            utterance = _with_metadata(speaker) | _with_metadata(conversation) | _with_metadata(utterance)
        yield number, utterance


def _with_metadata(record: Any) -> dict[str, Any]:
    """Return a record's single values, and those of its metadata. Its parses and vectors are no part of the chat."""
    if not isinstance(record, dict):
        return {}
    metadata = record.get("meta")
    fields = (metadata if isinstance(metadata, dict) else {}) | record
    return {name: value for name, value in fields.items() if not isinstance(value, dict | list)}


def _read_if_present(path: Path) -> dict[str, Any]:
    content = read_json(path) if path.exists() else {}
    if not isinstance(content, dict):
        raise HeadwayError(f"{path}: it must be one JSON object.")
    return content
