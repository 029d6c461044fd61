"""Every command that takes dialogues takes a chat log as it comes."""

import json
import os

from headway.apps.stages.hashes import data_hash
from headway.datamodules.reading.inputs import open_input
from headway.datamodules.settings import PrepareOptions, TableLayout
from support.commands import headway, refusal
from support.logs import messages, prepared, rows, said, save


def test_a_log_is_scored_with_the_layout_that_the_models_corpus_was_read_by(arguments, tmp_path):
    table = [
        {
            "Vorgang": r["conversation_id"],
            "Wer": {"agent": "Zoe"}.get(r["speaker"], "seller"),
            "Worte": r["text"],
            "sold": r["sold"],
        }
        for r in rows(sold=lambda number, _: number % 2)
    ]
    log = save(tmp_path / "chats.csv", table)
    columns = ["--id-column=Vorgang", "--speaker-column=Wer", "--text-column=Worte"]
    corpus = prepared(log, *columns, "--assistant=Zoe", "--outcome=sold")
    headway("train", *arguments("progression", tmp_path / "run", "--data.path", corpus.folder))
    notes = (tmp_path / "run/model/headway.json").read_text()
    assert "Vorgang" in notes and "zoe" not in notes.lower()

    def curves(*words):
        lines = map(json.loads, headway("score", tmp_path / "run", *words).splitlines())
        return {line["id"]: [round(value, 5) for value in line["curve"]] for line in lines}

    expected = curves(corpus.folder)
    assert len(expected) == 12 and curves(log) == curves(save(tmp_path / "usual.csv", rows())) == expected
    assert curves(log, "--assistant=seller") != expected
    assert "--id-column" in refusal("stats", log)
    statistics = headway("stats", log, *columns, "--user=seller", "--json")
    assert json.loads(statistics) == json.loads(headway("stats", corpus.folder, "--json"))


def test_headways_own_lines_are_not_held_in_memory(tmp_path):
    path = save(tmp_path / "own.jsonl", [{"messages": messages(number)} for number in range(3)])
    source = open_input(path, TableLayout())
    save(path, [{"messages": messages(7)}])
    assert source.total == 3 and [dialogue.messages[0].content for dialogue in source.dialogues] == [said(7)[0][1]]


def test_a_pipe_is_answered_line_by_line_in_any_dialect():
    reading, writing = os.pipe()
    with open(reading), open(writing, "w") as pipe:
        print(json.dumps({"system": "Be kind.", "chat": messages(1, "from", "value")}), file=pipe, flush=True)
        first = next(iter(open_input(PrepareOptions(source=f"/dev/fd/{reading}").source, TableLayout()).dialogues))
    assert [(message.role, message.content) for message in first.messages] == [("system", "Be kind."), *said(1)]


def test_a_data_stage_keeps_its_name_until_a_newer_option_is_set():
    assert data_hash(PrepareOptions(corpus="sample", outcome="sold")) == "769ac30dffc8"  # Format version 1 gave this.
    assert data_hash(PrepareOptions(values="good=1")) != data_hash(PrepareOptions())
