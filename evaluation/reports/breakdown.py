"""Breaking chats down by the user's own columns, such as the agent or the channel."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from headway.datamodules.reading.cells import as_text, is_number
from headway.datamodules.schema import Dialogue, Message, said_by

MAX_GROUPS = 500
_FEW_GROUPS = 12  # So many groups are worth showing even if most of them have only one chat.
_MAX_NAME_CHARACTERS = 80  # A longer value is some text, and names no group.


def own_fields(record: Dialogue | Message) -> dict[str, Any]:
    """Return the user's own fields of a dialogue or a message. A field within another has a dotted name."""
    known = dict(record.attributes) if isinstance(record, Dialogue) else {"name": record.name}
    fields = _flattened(known | (record.model_extra or {}))
    return {name: value for name, value in fields if value is not None}


def _flattened(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _as_name(value: Any) -> str:
    """Write a value as a group's name. Attributes are held as floats, and a rating of 4 should not read 4.0."""
    return as_text(int(value) if isinstance(value, float) and value.is_integer() else value)


@dataclass(slots=True)
class _Group:
    chats: int = 0
    alerts: int = 0
    forecast_total: float = 0


@dataclass
class _Column:
    groups: defaultdict[str, _Group] = field(default_factory=lambda: defaultdict(_Group))
    chats: int = 0
    chats_with_one_value: int = 0

    def is_telling(self) -> bool:
        """Return whether its values sort chats into groups, as times, message numbers and customers' names do not."""
        has_groups = 1 < len(self.groups) < self.chats and len(self.groups) <= max(_FEW_GROUPS, self.chats / 2)
        return has_groups and 2 * self.chats_with_one_value >= self.chats


class Breakdown:
    """Counts chats by each value of each column. A chat that two agents handled counts for both."""

    def __init__(self) -> None:
        self._columns: defaultdict[str, _Column] = defaultdict(_Column)
        self._unsuitable: set[str] = set()

    def add(
        self, dialogue: Dialogue, more: Mapping[str, list[str]], forecast: float, alerts: bool
    ) -> dict[str, list[str]]:
        """Count a chat, and return its values by column.

        Args:
            dialogue: Its own fields are columns, and so are those of the assistant's messages.
            more: Its values in columns that the dialogue does not hold.
            forecast: Its latest forecast.
            alerts: Whether an alert stands at its last message.
        """
        records: list[Dialogue | Message] = [dialogue, *said_by("assistant", dialogue.messages)]
        values: defaultdict[str, set[str]] = defaultdict(set, {name: set(names) for name, names in more.items()})
        for record in records:
            for name, value in own_fields(record).items():
                values[name].update(map(_as_name, value if isinstance(value, list) else [value]))

        counted = {}
        for name, own in values.items():
            own.discard("")
            if not own or name in self._unsuitable:
                continue
            column = self._columns[name]
            column.chats += 1
            column.chats_with_one_value += len(own) == 1
            for value in own:
                group = column.groups[value]
                group.chats += 1
                group.alerts += alerts
                group.forecast_total += forecast
            counted[name] = sorted(own)
            if len(column.groups) > MAX_GROUPS or max(map(len, own)) > _MAX_NAME_CHARACTERS:
                self._unsuitable.add(name)
                del self._columns[name]
        return counted

    def columns(self) -> list[dict[str, Any]]:
        """Return as JSON the columns that tell something, those of words first, each with its worst group first."""
        columns: list[dict[str, Any]] = []
        for name, column in self._columns.items():
            if column.is_telling():
                groups = [
                    {"value": value, "chats": own.chats, "alerts": own.alerts, "mean": own.forecast_total / own.chats}
                    for value, own in column.groups.items()
                ]
                columns.append({"name": name, "groups": sorted(groups, key=itemgetter("mean"))})
        return sorted(columns, key=lambda column: all(map(is_number, self._columns[column["name"]].groups)))
