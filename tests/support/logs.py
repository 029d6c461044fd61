"""Writing small chat logs, and reading back what `headway prepare` made of them. All the chats are model-written."""

import csv
import json
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from openpyxl import Workbook

from support.commands import headway, read_jsonl, refusal

SAID = [("user", "Where is parcel {}?"), ("assistant", "It left today."), ("user", "Thank you.")]
SPEAKERS = {"user": "customer", "assistant": "agent"}


def said(number):
    return [(role, text.format(number)) for role, text in SAID]


EXPECTED = {f"c{number}": said(number) for number in range(12)}


def rows(**more):
    """Twelve chats with one row a message. Each keyword is a column: a function of the chat and the turn, or None."""
    table = []
    for number in range(12):
        for turn, (role, text) in enumerate(said(number)):
            row = {"conversation_id": f"c{number}", "speaker": SPEAKERS[role], "text": text}
            row |= {name: cell(number, turn) for name, cell in more.items() if cell}
            table.append({name: cell for name, cell in row.items() if more.get(name, True)})
    return table


def messages(number, speaker="role", text="content", names=None):
    return [{speaker: (names or {}).get(role, role), text: words} for role, words in said(number)]


def save(path, content):
    """Write text as it is, and records in the format of the path's suffix. A workbook takes its sheets by name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif path.suffix == ".json":
        path.write_text(json.dumps(content, indent=2))
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in content))
    elif path.suffix == ".xlsx":
        book = Workbook(write_only=True)
        for name, records in content.items():
            sheet = book.create_sheet(name)
            for cells in [records[0], *(record.values() for record in records)]:
                sheet.append(list(cells))
        book.save(path)
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(content[0]), delimiter="\t" if path.suffix == ".tsv" else ",")
            writer.writeheader()
            writer.writerows(content)
    return path


class Prepared(NamedTuple):
    dialogues: dict
    manifest: dict
    folder: Path

    @property
    def said(self):
        return {name: [(m["role"], m["content"]) for m in d["messages"]] for name, d in self.dialogues.items()}

    def left_out(self, kind="messages"):
        return self.manifest["account"][kind]["left_out"]

    def values(self, name):
        return [self.dialogues[key].get("attributes", {}).get(name) for key in EXPECTED]


def prepared(source, *flags, corpus="table"):
    """Prepare a log, and check that its account adds up."""
    out = Path(mkdtemp(dir=source.parent, prefix="."))
    printed = json.loads(headway("prepare", corpus, "--source", source, "--out", out, *flags))
    dialogues = [dialogue for file in out.glob("*.jsonl") for dialogue in read_jsonl(file)]
    account = printed["account"]
    assert all(tally["read"] == tally["used"] + sum(tally["left_out"].values()) for tally in account.values())
    assert account["messages"]["used"] == sum(len(dialogue["messages"]) for dialogue in dialogues)
    assert account["dialogues"]["used"] == len(dialogues)
    return Prepared({dialogue["id"]: dialogue for dialogue in dialogues}, printed, out)


def refused(source, *flags, corpus="table"):
    return refusal("prepare", corpus, "--source", source, "--out", source.parent / ".refused", *flags)
