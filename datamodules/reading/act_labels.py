"""Turning the labels in an act column into plans: of DyCoP's seven acts if all fit those, or else of the log's own."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.wording import counted
from headway.datamodules.corpora import strategies
from headway.datamodules.reading.account import Account, listing
from headway.datamodules.reading.headers import column_key
from headway.datamodules.schema import MAX_ACT_NAME_CHARACTERS, MAX_ACT_NAMES, act_name, is_act_name
from headway.datamodules.text.prompts import ACT_MEANINGS

_BETWEEN_LABELS = re.compile(r"[;,|+\n]")


def _usual_labels() -> dict[str, str]:
    """Return the act for each of the seven acts' names, and for each published label that fits one of them well."""
    acts = {column_key(act): act for act in ACT_MEANINGS}
    for act, labels in [*strategies.ESCONV.items(), *strategies.P4G.items()]:
        acts |= {column_key(label): act for label in labels if label not in strategies.APPROXIMATE}
    return acts


class ActLabels:
    """Gives each label of a log its act, and counts those that cannot be one.

    The whole column decides. If any label is the log's own, then all are, so that a "greeting" is not renamed beside a
    "refund".

    Args:
        stated: The act that the user gave to some of the labels.
        cells: The assistant's cells in the column.
    """

    def __init__(self, stated: Mapping[str, str], cells: Iterable[Any] = ()) -> None:
        self._acts = {column_key(label): act_name(name) for label, name in stated.items()}
        if not all(map(is_act_name, self._acts.values())):
            raise HeadwayError(f"--acts: an act's name must have from 1 to {MAX_ACT_NAME_CHARACTERS} characters.")
        labels = {label for cell in cells for label in self._labels_in(cell)}
        unstated = {label for label in labels if column_key(label) not in self._acts}
        usual = _usual_labels()
        own = {act_name(label) for label in unstated}.union(self._acts.values())
        is_usual = all(column_key(label) in usual for label in [*unstated, *self._acts.values()])
        self._by_label = {label: self._acts[column_key(label)] for label in labels - unstated}
        if is_usual:
            self._by_label |= {label: usual[column_key(label)] for label in unstated}
        elif len(own) <= MAX_ACT_NAMES:  # A column with more is free text.
            self._by_label |= {label: act_name(label) for label in unstated if is_act_name(act_name(label))}
        self._unknown: Counter[str] = Counter()

    def _labels_in(self, cell: Any) -> list[str]:
        if isinstance(cell, dict):
            return []
        if isinstance(cell, list):
            labels = [str(label) for label in cell if not isinstance(label, dict | list)]
        elif column_key(str(cell)) in self._acts:
            labels = [str(cell)]
        else:
            labels = _BETWEEN_LABELS.split(str(cell))
        return [label.strip() for label in labels if label.strip()]

    def plan(self, cell: Any) -> dict[str, Any] | None:
        """Return the plan for a cell with one label or several, or None unless every one of them is an act."""
        labels = self._labels_in(cell)
        unknown = [label for label in labels if label not in self._by_label]
        self._unknown.update(unknown)
        if unknown or not labels:
            return None
        return {"acts": [{"act": self._by_label[label], "source_label": label} for label in labels]}

    def report(self, account: Account) -> None:
        """Note which acts there are, which labels were renamed, and which are no acts."""
        own = sorted({act for label, act in self._by_label.items() if act == act_name(label)})
        if own:
            account.note("acts", listing(own))
        for label, act in sorted(self._by_label.items()):
            if act != act_name(label):
                account.note("acts", f"{label!r} is {act}")
        if self._unknown:
            labels = counted(self._unknown.total(), "label")
            unknown = f"{listing(self._unknown)} ({labels}) are too many or too long to be acts"
            account.note("acts", f"{unknown}, so they are kept and give no plan. Map them with --acts LABEL=ACT")
