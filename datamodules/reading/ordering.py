"""Putting the messages of a chat log in order, by a column of turn numbers or times."""

from itertools import pairwise

from headway.core.errors import HeadwayError
from headway.datamodules.reading.cells import SECONDS_PER_DAY, Reader, is_time_of_day, order_readers, read_cell
from headway.datamodules.reading.tables import Row, Table

# These are the usual names of such a column, in order of preference.
ORDER_COLUMNS = [
    *"turn turn_id turn_index turn_number turn_no message_index message_number sequence seq order position".split(),
    *"timestamp datetime date_time created_at sent_at sent time date".split(),
]

_HALF_A_DAY = SECONDS_PER_DAY // 2
_ADVICE = "Write times as 2024-12-31 23:59, or use --order-column none."


def order_column(table: Table, given: str | None) -> int | None:
    """Return the index of the column to sort by, or None if the file's order is to be kept.

    If the best choice is a column "time" and there is also a column "date", the two are joined in a new column,
    which is added to the table.

    Args:
        table: The chat log.
        given: The name that the user gave, if any. The name "none" keeps the file's order.
    """
    if given:
        return None if given.lower() == "none" else table.require(given)
    date = table.find("date")
    time = table.find("time")
    best = table.find(*ORDER_COLUMNS)
    if date is not None and time is not None and best == time:
        return _add_date_and_time(table, date, time)
    return best


def _add_date_and_time(table: Table, date: int, time: int) -> int:
    table.columns.append(f"{table.columns[date]} and {table.columns[time]}")
    for _, cells in table.rows:
        day = cells[date].removesuffix(" 00:00:00")  # A workbook gives each date a time of midnight.
        cells.append(f"{day} {cells[time]}")
    return len(table.columns) - 1


def sort_messages(table: Table, column: int, dialogues: dict[str, list[Row]]) -> None:
    """Replace each dialogue's rows with the same rows sorted by `column`. Ties go by the rows' numbers in the file.

    Dates that could put either the day or the month first are accepted as long as both give the same order.
    """
    try:
        readers = order_readers(cells[column] for rows in dialogues.values() for _, cells in rows)
    except ValueError as error:
        raise HeadwayError(f"{table.path}, column '{table.columns[column]}': {error}. {_ADVICE}") from None
    for name, rows in dialogues.items():
        orders = [_sorted_rows(table, column, reader, name, rows) for reader in readers]
        if orders[0] != orders[-1]:
            raise _order_error(table, rows, "the order depends on whether days or months come first")
        dialogues[name] = orders[0]


def _sorted_rows(table: Table, column: int, reader: Reader, name: str, rows: list[Row]) -> list[Row]:
    """Sort the rows of the dialogue `name`. If none of them has a time, they stay as they are."""
    values = [read_cell(table, row, column, reader) for row in rows]
    times = [value for value in values if value is not None]
    if not times:
        return rows
    if len(times) < len(rows):
        raise _order_error(table, rows, f"a message of {name} has no '{table.columns[column]}'")
    if _may_cross_midnight(times):
        raise _order_error(table, rows, f"{name} may run past midnight")
    timed_rows = sorted(zip(times, rows, strict=True))
    return [row for _, row in timed_rows]


def _may_cross_midnight(times: list[float]) -> bool:
    """Without dates, 23:59 and 00:01 look almost a day apart, and would be sorted the wrong way round."""
    return any(is_time_of_day(early) and late - early > _HALF_A_DAY for early, late in pairwise(sorted(times)))


def _order_error(table: Table, rows: list[Row], cause: str) -> HeadwayError:
    first_number, _ = rows[0]
    return HeadwayError(f"{table.place(first_number)}: {cause}. {_ADVICE}")
