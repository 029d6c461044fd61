"""Dialogues from a file, a list or a DataFrame.

What is in memory is written to a private temporary file of JSON Lines, one line a row. It is then read exactly as a
file is, with the same checks and the same account of what was left out.
"""

from __future__ import annotations

import json
import logging
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

from headway.core.console import printable
from headway.core.errors import HeadwayError

if TYPE_CHECKING:
    from pandas import DataFrame

    from headway.datamodules.reading.inputs import Input
    from headway.datamodules.schema import Dialogue, Message

log = logging.getLogger(__name__)

PathLike: TypeAlias = "str | os.PathLike[str]"
Record: TypeAlias = "Mapping[str, Any] | Dialogue | Message | Sequence[Mapping[str, Any] | Message]"
Log: TypeAlias = "PathLike | DataFrame | Iterable[Record]"


def is_frame(value: object) -> TypeGuard[DataFrame]:
    """Say whether this is a pandas DataFrame, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def corpus_path(corpus: object) -> Path:
    """Return the folder of a prepared corpus. Rows in memory are refused, without showing them."""
    if not isinstance(corpus, str | os.PathLike):
        raise HeadwayError(
            f"data must be a prepared corpus or its folder, not a {type(corpus).__name__}. "
            "Give what `api.prepare(rows, FOLDER)` returns."
        )
    return Path(corpus)


@contextmanager
def as_file(source: Log, name: str = "dialogues") -> Iterator[Path]:
    """Yield the path of a log, which exists for the length of the block.

    An error about a log in memory calls it `name`, and counts its rows from 1.
    """
    if isinstance(source, str | os.PathLike):
        yield Path(source)
        return
    with TemporaryDirectory(prefix="headway-") as folder:
        path = Path(folder, f"{name}.jsonl")
        try:
            _write_rows(_rows_of(source, name), path)
            yield path
        except HeadwayError as error:
            if str(path) not in str(error):
                raise
            message = str(error).replace(f"{path}, line ", f"{name}, row ").replace(str(path), name)
            raise HeadwayError(message) from None


def open_log(file: Path, stated: Mapping[str, object], model: str | None = None) -> Input:
    """Open a log in any format, and show what was understood of it.

    Args:
        file: The log.
        stated: What the user said about it, as fields of `TableLayout`.
        model: A model. Where the user said nothing, the log is read as that model's corpus was.
    """
    from headway.datamodules.reading.inputs import open_input
    from headway.datamodules.settings import Layout, TableLayout, validated_options
    from headway.models.loading.location import locate, read_info

    notes = read_info(locate(model)) if model else {}
    remembered = Layout.model_validate(notes.get("layout") or {})
    source = open_input(file, validated_options(TableLayout, dict(stated)), remembered)
    if source.account:
        log.info("%s", printable("\n".join(source.account.lines())))
    return source


def with_scores(source: Log, scored_rows: Path) -> DataFrame:
    """Return the rows of a file of `headway score --out`. A DataFrame keeps its own index and types."""
    from pandas import DataFrame

    with scored_rows.open(encoding="utf-8") as lines:
        scored = DataFrame([json.loads(line) for line in lines])
    if not is_frame(source) or len(source) != len(scored):
        return scored
    own = {str(name) for name in [*source.columns, *source.index.names]}
    if not {str(name) for name in source.columns} <= set(scored.columns):  # Its rows wrap their dialogues.
        return scored
    return source.assign(**{name: scored[name].to_numpy() for name in scored.columns if name not in own})


def json_value(value: Any) -> Any:
    """Return a value of Python, numpy, pandas or pydantic as JSON's own types. A missing one becomes None."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    if isinstance(value, Mapping):
        return {str(key): json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_defaults=True)
    if hasattr(value, "tolist"):
        return json_value(value.tolist())
    return str(value)


def _rows_of(source: Any, name: str) -> Iterable[Any]:
    if is_frame(source):
        return _frame_rows(source, name)
    if isinstance(source, Mapping) or hasattr(source, "model_dump"):
        raise HeadwayError(f"{name} must be a path, a DataFrame or a list. Put a single dialogue in a list.")
    if not isinstance(source, Iterable):
        raise HeadwayError(f"{name} must be a path, a DataFrame or a list, not {type(source).__name__}.")
    return source


def _frame_rows(frame: DataFrame, name: str) -> Iterator[dict[str, Any]]:
    """Yield a frame's rows. An index that has a name counts as a column."""
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    columns = [str(column) for column in frame.columns]
    repeated = next((column for column in columns if columns.count(column) > 1), None)
    if repeated is not None:
        raise HeadwayError(f"{name} has two columns named '{repeated}'. Rename or drop one.")
    for cells in frame.itertuples(index=False, name=None):
        yield dict(zip(columns, cells, strict=True))


def _write_rows(rows: Iterable[Any], path: Path) -> None:
    number = 0
    with path.open("w", encoding="utf-8") as file:
        for number, row in enumerate(rows, start=1):
            record = json_value(row)
            if isinstance(record, list):
                record = {"messages": record}
            if not isinstance(record, dict):
                raise HeadwayError(
                    f"{path}, line {number}: a row must be a dictionary or a list of messages, "
                    f"not {type(row).__name__}."
                )
            print(json.dumps(record), file=file)
    if not number:
        raise HeadwayError(f"{path} has no rows.")
