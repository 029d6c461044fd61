import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus
from headway.datamodules.reading import json_entries
from headway.datamodules.reading.jsonl import read_dialogues, write_dialogues
from headway.datamodules.schema import Dialogue, turns
from support.commands import chat, write_jsonl, write_splits

LINE = json.dumps(chat("007", "NA", id=7))


@pytest.mark.parametrize(
    "text",
    [f"\ufeff{LINE}", f"\n\n{LINE}\r\n  \r\n", LINE.replace('"user"', '" User"'), LINE.replace("_and_", " And ")],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    (tmp_path / "d.jsonl").write_bytes(text.encode())
    (dialogue,) = read_dialogues(tmp_path / "d.jsonl")
    assert dialogue.model_dump(exclude_defaults=True) == chat("007", "NA", id="7")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"messages": [', "Invalid JSON"),
        (b'{"id": "x"}', "messages: Field required"),
        (b'{"messages": []}', "at least 1 item"),
        (b'{"messages": [{"role": "agent", "content": "secret"}]}', r"messages\[0\].role: Input should be 'user'"),
        (LINE.replace("questioning_and", "asking" * 10).encode(), r"messages\[1\].plan.acts\[0\].act"),
        (b'{"messages": [{"role": "user", "content": "caf\xe9"}]}', "not UTF-8"),
        (json.dumps(chat("x" * 100_001)).encode(), "at most 100000 characters"),
        (json.dumps(chat(*["x"] * 10_001)).encode(), "at most 10000 items"),
        (b'{"messages": ' + b"[" * 100_000, "recursion limit"),
    ],
    ids=range(9),
)
def test_a_bad_line_is_named_with_its_cause_and_not_echoed(tmp_path, line, cause):
    (tmp_path / "d.jsonl").write_bytes(LINE.encode() + b"\n\n" + line)
    with pytest.raises(HeadwayError, match=rf"d\.jsonl, line 3: .*{cause}") as caught:
        list(read_dialogues(tmp_path / "d.jsonl"))
    assert "secret" not in str(caught.value)


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(json_entries, "MAX_LINE_BYTES", 20)
    (tmp_path / "d.jsonl").write_text(LINE)
    with pytest.raises(HeadwayError, match="line 1: longer than the limit"):
        list(read_dialogues(tmp_path / "d.jsonl"))


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(texts=st.lists(st.text(), min_size=1, max_size=4))
def test_any_text_and_unknown_fields_survive_a_round_trip(tmp_path_factory, texts):
    path, record = tmp_path_factory.getbasetemp() / "trip.jsonl", chat(*texts, id="a", ticket={"queue": 3})
    write_dialogues(path, [Dialogue.model_validate(record)])
    assert [d.model_dump(exclude_defaults=True) for d in read_dialogues(path)] == [record]


def test_consecutive_messages_make_one_turn_with_one_plan():
    def said(text, act):
        return {"role": "assistant", "content": text, "plan": {"acts": [{"act": act}]}}

    messages = [
        said("Hi.", "conversation_management"),
        said("Hello.", "conversation_management"),
        said("Try.", "guidance_and_suggestion"),
    ]
    (turn,) = turns(Dialogue.model_validate({"messages": [*messages, {"role": "user", "content": " "}]}).messages)
    assert turn.content == "Hi. Hello. Try."
    assert [act.act for act in turn.plan.acts] == ["conversation_management", "guidance_and_suggestion"]


def test_a_corpus_from_a_later_release_is_refused(tmp_path):
    (write_splits(tmp_path, [chat("a")]) / "manifest.json").write_text('{"format_version": 2}')
    with pytest.raises(HeadwayError, match=r"format version 2.*Upgrade"):
        Corpus(tmp_path)


def test_a_users_own_field_with_one_of_headways_names_is_kept(tmp_path):
    own = {
        "intent": "refund",
        "goal": {"taxi": 1},
        "participants": [{"id": 1}, {"id": 2}],
        "acts": ["ask"],
        "memory": 3,
    }
    said = {"role": "assistant", "content": "Hello.", "rejected": True, "safety": True}
    (tmp_path / "mine.jsonl").write_text(json.dumps({"messages": [said], **own}))
    (dialogue,) = read_dialogues(tmp_path / "mine.jsonl")
    assert dialogue.model_extra == {f"own_{name}": value for name, value in own.items()}
    assert dialogue.messages[0].model_extra == {"own_rejected": True, "safety": True}
    assert dialogue.intent is None and not dialogue.messages[0].by_guard
    (tmp_path / "mine.jsonl").write_text(json.dumps({"messages": [said], "memory": {"states": 1}, "intent": "refund"}))
    with pytest.raises(HeadwayError, match=r"line 1: memory\.states"):
        list(read_dialogues(tmp_path / "mine.jsonl"))


def test_a_json_list_reads_like_json_lines_and_its_faults_are_placed(tmp_path):
    records, path = [chat("a", "b"), chat("c", id="x")], tmp_path / "list.json"
    path.write_text(json.dumps(records, indent=2))
    lines = write_jsonl(tmp_path / "lines.jsonl", records)
    assert [d.model_dump() for d in read_dialogues(path)] == [d.model_dump() for d in read_dialogues(lines)]
    for text, said in {
        json.dumps([*records, {}]): "list.json, entry 3: messages",
        '[\n{"messages": "a': "list.json, line 2: invalid JSON: Unterminated string starting at column 14",
        "[" * 100_000: "list.json: the JSON is nested too deeply",
    }.items():
        path.write_text(text)
        with pytest.raises(HeadwayError, match=said):
            list(read_dialogues(path))
