"""Random dialogues, written in random shapes, orders and dialects, come back the same or are refused."""

import csv
import json
import random
from datetime import datetime, timedelta

from support.logs import prepared, save

SEEDS = range(200)
WORDS = [
    "ok",
    "NA",
    "007",
    'a "b"',
    '"',
    "x, y; z",
    "a\tb",
    "one\ntwo",
    "Note: no",
    "agent",
    "né 你好",
    "1,5",
    "|",
    "{",
]
SIDES = [
    ("customer", "agent"),
    ("user", "assistant"),
    ("Human", "GPT"),
    ("Kundin", "Berater"),
    ("0", "1"),
    ("Zoe", "Al"),
]
COLUMNS = [
    ("conversation_id", "speaker", "text"),
    ("Ticket ID", "Author Type", "Body"),
    ("session", "role", "content"),
    ("chatId", "from", "value"),
    ("Vorgang", "Wer", "Worte"),
]
TIMES = ["%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%d %b %Y %H:%M:%S", "%s"]
OUTCOMES = [
    (str, []),
    (lambda value: value, []),
    (lambda value: f"{value:,.2f} €".translate(str.maketrans(".,", ",.")), []),
    (lambda value: f"${value:,}", ["--decimal-mark=."]),
    (lambda value: f"{value:,}".replace(",", "."), ["--decimal-mark=,"]),
]
# Only these can be unclear in an export here: 1.200, equal times in a shuffled file, and ids that two sheets share.
AMBIGUITIES = ["Say which with --decimal-mark", "the file is not sorted", "has ids of its own"]


class Export:
    """Random dialogues, and one way of writing them down."""

    def __init__(self, seed):
        draw = self.draw = random.Random(seed)
        self.flags = ["--outcome=result", "--keep-personal-details"]
        self.id, self.speaker, self.text = draw.choice(COLUMNS)
        if self.id == "Vorgang":
            self.flags += [f"--id-column={self.id}", f"--speaker-column={self.speaker}", f"--text-column={self.text}"]
        user, assistant = draw.choice(SIDES)
        self.names = {"user": user, "assistant": assistant}
        if user in ("0", "Zoe") or draw.random() < 0.2:
            self.flags.append(draw.choice([f"--user={user}", f"--assistant={assistant}"]))
        self.order = draw.choice([None, "turn", "timestamp", "timestamp"])
        self.time_form = draw.choice(TIMES)
        self.has_notes = draw.random() < 0.3
        self.write_outcome, flags = draw.choice(OUTCOMES)
        if draw.random() < 0.9:  # The others have forgotten the flag.
            self.flags += flags
        name = draw.choice([int, "c{}".format, "{:04}".format])
        self.dialogues = {name(number): self.random_dialogue(number) for number in range(draw.randint(12, 16))}

    def random_dialogue(self, number):
        draw = self.draw
        roles = ["user", "assistant", *draw.choices(["user", "assistant"], k=draw.randint(0, 4))]
        texts = [f"Chat {number}", *(" ".join(draw.choices(WORDS, k=draw.randint(1, 2))) for _ in roles[1:])]
        return list(zip(roles, texts, strict=True)), draw.choice([0, 7, 950, 1200, 25000])

    def messages(self, said):
        """Return one dialogue's rows without their id, oldest first."""
        draw = self.draw
        moment = datetime(2024, 1, 1) + timedelta(minutes=draw.randrange(500_000))
        spoken = [(role, text, True) for role, text in said]
        if self.has_notes:
            spoken.insert(draw.randint(1, len(said)), ("assistant", "Do not refund.", False))
        rows = []
        for turn, (role, text, is_public) in enumerate(spoken):
            moment += timedelta(seconds=draw.choice([20, 90, 90, 700, 5000]))
            row = {self.speaker: self.names[role], self.text: text}
            if self.order:
                row[self.order] = turn if self.order == "turn" else moment.strftime(self.time_form)
            rows.append(row | {"public": is_public} if self.has_notes else row)
        return rows

    def reordered(self, rows):
        """Without a column that orders them, rows can only be written oldest first."""
        way = self.way if self.order else "forward"
        return {"forward": rows, "backward": rows[::-1], "shuffled": self.draw.sample(rows, len(rows))}[way]

    def write(self, folder):
        draw = self.draw
        self.way = draw.choice(["forward", "forward", "backward", "shuffled"])
        records = [
            ({self.id: name, "result": self.write_outcome(outcome)}, self.messages(said))
            for name, (said, outcome) in self.dialogues.items()
        ]
        if draw.random() < 0.25:
            self.flags += ["--outcomes", save(folder / "outcomes.csv", [fields for fields, _ in records[::-1]])]
            records = [({self.id: fields[self.id]}, rows) for fields, rows in records]
        return draw.choice([self.write_rows, self.write_records])(folder, records)

    def write_rows(self, folder, records):
        draw = self.draw
        rows = self.reordered([fields | row for fields, own_rows in records for row in own_rows])
        header = draw.sample(list(rows[0]), len(rows[0]))
        rows = [{name: row[name] for name in header} for row in rows]
        suffix = draw.choice(["csv", "csv", "csv", "xlsx", "json", "jsonl"])
        if suffix == "xlsx":
            cut = draw.randrange(1, len(rows))
            return save(folder / "chats.xlsx", draw.choice([{"a": rows}, {"a": rows[:cut], "b": rows[cut:]}]))
        if suffix != "csv":
            return save(folder / f"chats.{suffix}", rows)
        with (folder / "chats.csv").open("w", newline="", encoding=draw.choice(["utf-8", "utf-8-sig"])) as file:
            file.write(draw.choice(["", "Chat export\n\n"]))
            quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
            writer = csv.DictWriter(file, header, delimiter=draw.choice(",;\t|"), quoting=quoting)
            writer.writeheader()
            writer.writerows(rows)
        return folder / "chats.csv"

    def write_records(self, folder, records):
        draw = self.draw
        name = draw.choice(["messages", "conversations", "traj"])
        records = [fields | {name: self.reordered(rows)} for fields, rows in records]
        shape = draw.choice(["lines", "list", "wrapped", "folder", "cell", "nested"])
        if shape == "folder":
            for index, record in enumerate(records):
                save(folder / f"chats/{index}.json", record)
            return folder / "chats"
        if shape == "cell":
            return save(folder / "chats.csv", [record | {name: json.dumps(record[name])} for record in records])
        if shape == "nested":
            records = [record | {name: {"items": record[name]}} for record in records]
        file = "chats.jsonl" if shape == "lines" else "chats.json"
        return save(folder / file, {"data": {"page": records}} if shape == "wrapped" else records)


def test_dialogues_come_back_the_same_or_are_refused(tmp_path):
    refusals = {}
    for seed in SEEDS:
        export = Export(seed)
        (tmp_path / str(seed)).mkdir()
        source = export.write(tmp_path / str(seed))
        try:
            result = prepared(source, *export.flags)
        except SystemExit as stop:
            refusals[seed] = str(stop.code)
            continue
        found = {name: (said, result.dialogues[name]["attributes"]["result"]) for name, said in result.said.items()}
        assert found == {str(name): dialogue for name, dialogue in export.dialogues.items()}, f"seed {seed}"
    assert len(refusals) < 0.15 * len(SEEDS), refusals
    assert not [message for message in refusals.values() if not any(cause in message for cause in AMBIGUITIES)]
