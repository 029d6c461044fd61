"""`headway prepare table`: the same chats, however they were saved."""

import csv
import json
import random
from datetime import datetime, timedelta

import pandas as pd
import pytest

from headway.datamodules.reading.cells import number_reader
from support.commands import headway, read_jsonl, refusal, write_jsonl

TEXTS = ["NA", "007", 'He said "no", then\nleft; twice', "=1+1"]
BYE = "Thank you, that is all for today. I write at such length that another chat with these words is a copy of it."
CHATS = {f"c{n:02}": [("customer", f"Hi {n}"), ("agent", TEXTS[n % 4]), ("customer", BYE)] for n in range(12)}
EXPECTED = {
    key: ([("user" if who == "customer" else "assistant", text) for who, text in said], int(key[1:]) % 2)
    for key, said in CHATS.items()
}


def rows(**more):
    return [
        {"conversation_id": key, "speaker": who, "text": text, "sold": EXPECTED[key][1]}
        | {name: cell(key, turn) for name, cell in more.items()}
        for key, said in CHATS.items()
        for turn, (who, text) in enumerate(said)
    ]


def save(path, records, **options):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, list(records[0]), **options)
        writer.writeheader()
        writer.writerows(records)
    return path


def command(source, *more):
    return ["prepare", "table", "--source", source, "--outcome=sold", "--out", source.parent / "out", *more]


def prepared(source, *more):
    headway(*command(source, *more))
    dialogues = [d for file in (source.parent / "out").glob("*.jsonl") for d in read_jsonl(file)]
    return {d["id"]: ([(m["role"], m["content"]) for m in d["messages"]], d["attributes"]["sold"]) for d in dialogues}


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx", "a.parquet", "a.jsonl", "a.json"])
def test_every_format_and_usual_names_in_any_case(tmp_path, name):
    path, table = tmp_path / name, pd.DataFrame(rows(sold=lambda key, _: ["No", "YES"][EXPECTED[key][1]]))
    table.columns, table["Role"] = ["Chat ID", "Role", "MESSAGE", "Sold"], table["speaker"].str.title()
    table["MESSAGE"] = table["MESSAGE"].replace("=1+1", " =1+1")  # or pandas would write a formula
    {
        "a.csv": lambda: table.to_csv(path, sep=";", index=False),
        "a.tsv": lambda: table.to_csv(path, sep="\t", index=False),
        "a.xlsx": lambda: table.to_excel(path, startrow=2, index=False),
        "a.parquet": lambda: table.to_parquet(path),
        "a.jsonl": lambda: table.to_json(path, orient="records", lines=True),
        "a.json": lambda: table.to_json(path, orient="records", indent=1),
    }[name]()
    assert prepared(path) == EXPECTED


def test_messages_sharegpt_and_convokit(tmp_path):
    def records(key, role, text, names):
        return [
            {"id": name, key: [{role: names[who], text: said} for who, said in chat], "sold": bool(EXPECTED[name][1])}
            for name, chat in CHATS.items()
        ]

    plain = records("messages", "role", "content", {"agent": "system", "customer": "user"})
    shared = records("conversations", "from", "value", {"agent": "gpt", "customer": "human"})
    assert prepared(write_jsonl(tmp_path / "a/chats.jsonl", plain)) == EXPECTED
    assert prepared(write_jsonl(tmp_path / "b/chats.json", [shared])) == EXPECTED
    said = [
        {**r, "id": i, "speaker": f"p{i}", "meta": {"role": r["speaker"]}, "timestamp": None}
        for i, r in enumerate(rows())
    ]
    write_jsonl(tmp_path / "c/kit/utterances.jsonl", [{k: v for k, v in r.items() if k != "sold"} for r in said])
    write_jsonl(tmp_path / "c/kit/conversations.json", [{key: {"meta": {"sold": e[1]}} for key, e in EXPECTED.items()}])
    assert prepared(tmp_path / "c/kit") == EXPECTED


def test_a_data_set_as_the_datasets_library_loads_it(tmp_path):
    write_jsonl(tmp_path / "set/train.jsonl", rows())
    words = command(tmp_path / "set")
    assert json.loads(headway("prepare", "hub", *words[2:]))["counts"]["dialogues"] == 12


def test_the_outcome_on_one_row_or_in_a_second_table_and_merged_ids(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
    sparse = rows(
        sold=lambda key, turn: EXPECTED[key][1] if turn == 2 else "", conversation_id=lambda k, t: k * (t == 0)
    )
    assert prepared(save(tmp_path / "a/chats.csv", sparse)) == EXPECTED
    outcomes = save(tmp_path / "o.csv", [{"ID": key, "Sold": found[1]} for key, found in EXPECTED.items()])
    bare = [{k: v for k, v in row.items() if k != "sold"} for row in rows()]
    assert prepared(save(tmp_path / "b/chats.csv", bare), "--outcomes", outcomes) == EXPECTED


@pytest.mark.parametrize("form", [None, "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d %b %Y %H:%M"])
def test_rows_are_ordered_by_a_turn_or_a_time(tmp_path, form):
    def when(_, turn):
        return (datetime(2024, 1, 31, 23) + timedelta(hours=13 * turn)).strftime(form) if form else 9 + turn

    shuffled = random.Random(0).sample(rows(**{"timestamp" if form else "turn": when}), 36)
    assert prepared(save(tmp_path / "chats.csv", shuffled)) == EXPECTED


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"date": lambda _, turn: ["01/02/2024", "02/01/2024", "03/03/2024"][turn]}, "line 2: the order depends on"),
        ({"time": lambda _, turn: ["23:58", "23:59", "00:01"][turn]}, "may run past midnight"),
        ({"sold": lambda _, turn: turn}, "line 3: 'sold' is 1, but 0 earlier in the dialogue 'c00'"),
        ({"sold": lambda *_: "maybe"}, "line 2, column 'sold': 'maybe' is neither"),
        ({"sold": lambda *_: "1,200"}, "could be 1200 or 1.2"),
        ({"sold": lambda *_: 1}, "is the same in all"),
        ({"sold": lambda key, _: "" if key > "c04" else key[-1]}, "too few dialogues have an outcome: 5 of 12"),
        (
            {"speaker": lambda _, turn: ["Ann", "Bob"][turn % 2]},
            "which side 'Ann' is on. The speakers are 'Ann', 'Bob'",
        ),
        ({"conversation_id": lambda key, turn: key * (turn < 2)}, "line 4: the column 'conversation_id' is empty"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, change, cause):
    assert cause in refusal(*command(save(tmp_path / "chats.csv", rows(**change)))) and not (tmp_path / "out").exists()


def test_other_names_are_given_by_flag_and_nothing_is_dropped_uncounted(tmp_path):
    odd = [
        {
            "ref": r["conversation_id"],
            "by": "Zoe" if r["speaker"] == "agent" else r["conversation_id"],
            "words": r["text"],
            "sold": r["sold"],
        }
        for r in rows()
    ]
    odd += [row | {"ref": "copy"} for row in odd[:3]] + [odd[0] | {"words": ""}]
    path = save(tmp_path / "chats.csv", odd)
    assert "Its columns are 'ref', 'by', 'words', 'sold'. Name the right one with --id-column" in refusal(
        *command(path)
    )
    assert (
        prepared(path, "--id-column=ref", "--speaker-column=by", "--text-column=Words", "--assistant=zoe") == EXPECTED
    )
    assert list(json.loads((tmp_path / "out/manifest.json").read_text())["counts"].values()) == [40, 39, 13, 13, 12]


def test_the_column_settles_what_a_comma_means():
    assert list(map(number_reader(cells := ["1,200", "$3.50", "(2)", "n/a"]), cells)) == [1200, 3.5, -2, None]
    assert list(map(number_reader(cells := ["1,200", "3,5 €", "1.000,25"]), cells)) == [1.2, 3.5, 1000.25]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", '[{"id": 1}, 2]', "a.json, entry 2: it must be a JSON object"),
        ("a.json", '[{"messages": ["Hi"]}]', "a.json, entry 1: each message must be a JSON object"),
        ("a.json", '[\n{"id": "a', "a.json, line 2: invalid JSON: Unterminated string starting at column 8"),
        ("a.json", "[]", "a.json is empty"),
        ("a.jsonl", '{"id": 1}\n\n{"id": "a', "a.jsonl, line 3: invalid JSON: Unterminated string"),
        ("a.jsonl", '{"id": ' + "1" * 5000 + "}", "a.jsonl, line 1: invalid JSON: past a limit"),
    ],
    ids=range(6),
)
def test_a_fault_in_a_json_list_or_in_json_lines_is_placed(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    assert cause in refusal(*command(tmp_path / name))
