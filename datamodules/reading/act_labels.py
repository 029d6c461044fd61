"""Turning the labels in an act column into plans, without guessing what an unknown label means."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from headway.core.errors import HeadwayError, suggest
from headway.datamodules.corpora import strategies
from headway.datamodules.reading.account import Account, listing
from headway.datamodules.reading.headers import column_key
from headway.datamodules.schema import ACTS

_BETWEEN_LABELS = re.compile(r"[;,|+\n]")


class ActLabels:
    """Maps labels to the seven acts, and counts those that it cannot.

    A label is known if it is an act's name, a published corpus's label that fits its act well, or in `stated`.
    """

    def __init__(self, stated: Mapping[str, str]) -> None:
        self._acts: dict[str, str] = {column_key(act): act for act in ACTS}
        for act, labels in [*strategies.ESCONV.items(), *strategies.P4G.items()]:
            self._acts |= {column_key(label): act for label in labels if label not in strategies.APPROXIMATE}
        for label, name in stated.items():
            stated_act = "_".join(name.lower().split())
            if stated_act not in ACTS:
                raise HeadwayError(f"--acts: '{name}' is none of the seven acts. {suggest(stated_act, ACTS)}")
            self._acts[column_key(label)] = stated_act
        self._mapped: dict[str, str] = {}
        self._unknown: Counter[str] = Counter()

    def plan(self, cell: Any) -> dict[str, Any] | None:
        """Return the plan for a cell with one label or several, or None unless every one of them is known."""
        if isinstance(cell, list):
            labels = list(map(str, cell))
        elif column_key(str(cell)) in self._acts:
            labels = [str(cell)]
        else:
            labels = _BETWEEN_LABELS.split(str(cell))
        labels = [label.strip() for label in labels if label.strip()]
        unknown = [label for label in labels if column_key(label) not in self._acts]
        self._unknown.update(unknown)
        if unknown or not labels:
            return None
        for label in labels:
            self._mapped[label] = self._acts[column_key(label)]
        return {"acts": [{"act": self._mapped[label], "source_label": label} for label in labels]}

    def report(self, account: Account) -> None:
        """Note which labels became which acts, and which did not."""
        for label, act in self._mapped.items():
            account.note("acts", f"{label!r} is {act}")
        if self._unknown:
            unknown = f"{listing(self._unknown)} ({self._unknown.total():,} labels) are none of the seven acts"
            account.note("acts", f"{unknown}, so they are kept and give no plan. Map them with --acts LABEL=ACT")
