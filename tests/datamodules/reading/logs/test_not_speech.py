"""What a log holds besides speech: private notes, events, tool use, reasoning and personal details."""

import json
import re

import pytest

from headway.datamodules.privacy.masker import Masker
from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.schema import Dialogue, Message
from headway.datamodules.text.targets import training_turns, without_lookups
from support.logs import EXPECTED, SPEAKERS, messages, prepared, refused, rows, said, save

CALL = '{"name": "track", "arguments": {"parcel": 1}}'


def with_note(tmp_path, column, said_aloud, private):
    table = rows() if column == "speaker" else rows(**{column: lambda *_: said_aloud})
    table.insert(2, table[1] | {"text": "Do not refund.", column: private})
    return save(tmp_path / "chats.csv", table)


@pytest.mark.parametrize(
    ("column", "said_aloud", "private", "flag"),
    [
        ("speaker", None, "Agent (private note)", None),
        ("speaker", None, "agent_internal", None),
        ("private", "", "x", None),
        ("is_internal_note", "", "X", "is_internal_note"),
        ("Intern", "nein", "ja", None),
        ("IsPublished", "true", "false", None),
        ("IsPublished", "true", "false", "IsPublished"),
    ],
)
def test_a_note_is_left_out_however_it_is_marked(tmp_path, column, said_aloud, private, flag):
    flags = [f"--private-column={flag}"] if flag else []
    result = prepared(with_note(tmp_path, column, said_aloud, private), *flags)
    assert result.said == EXPECTED and result.left_out() == {"private notes": 1}


@pytest.mark.parametrize(
    ("column", "said_aloud", "private", "is_named"),
    [
        ("shown", "yes", "no", True),
        ("not_public", "0", "1", True),
        ("private", "", "P", False),
        ("public", "x", "", False),
    ],
)
def test_a_mark_of_unclear_meaning_must_be_stated(tmp_path, column, said_aloud, private, is_named):
    log = with_note(tmp_path, column, said_aloud, private)
    assert f"--private-column '{column}=" in refused(log, *[f"--private-column={column}"] * is_named)
    assert prepared(log, f"--private-column={column}={private}").said == EXPECTED
    assert "no row has 'other'" in refused(log, f"--private-column={column}=other")


@pytest.mark.parametrize("label", ["Agent (internal)", "Ann Lee (private note)", "[Internal] Agent", "Internal note"])
def test_a_note_in_a_transcript_is_left_out(tmp_path, label):
    table = []
    for number in range(12):
        lines = [f"{SPEAKERS[role]}: {text}" for role, text in said(number)]
        lines.insert(2, f"{label}: Do not refund.")
        table.append({"id": f"c{number}", "transcript": "\n".join(lines)})
    assert prepared(save(tmp_path / "chats.csv", table)).said == EXPECTED


def test_internal_beside_external_names_a_side_unless_that_speaker_also_writes_without_it(tmp_path):
    table = rows(speaker=lambda _, turn: ["Customer (external)", "Agent (internal)"][turn % 2])
    assert prepared(save(tmp_path / "sides.csv", table)).said == EXPECTED
    table = rows(speaker=lambda _, turn: ["Customer (external)", "Agent"][turn % 2])
    table.insert(2, table[1] | {"speaker": "Agent (internal)", "text": "Do not refund."})
    assert prepared(save(tmp_path / "notes.csv", table)).said == EXPECTED


def test_a_labelled_system_prompt_beside_a_transcript_is_read(tmp_path):
    log = save(tmp_path / "chats.jsonl", [glaive(f"Parcel {n}?") | {"system": "SYSTEM: Help."} for n in range(12)])
    assert prepared(log).said["1"][0] == ("system", "Help.")


def test_a_column_of_types_tells_events_and_tool_use_but_not_a_kind_of_dialogue(tmp_path):
    table = rows(type=lambda *_: "message")
    kinds = {"activity": "Ann took this", "thought": "Hm.", "tool_call": CALL, "tool_use": "?", "tool_result": "2"}
    table[1:1] = [table[1] | {"type": kind, "text": text} for kind, text in kinds.items()]
    result = prepared(save(tmp_path / "chats.csv", table))
    assert result.left_out() == {"events": 1, "tool calls that name no tool": 1}
    assert result.said["c0"][1:5] == [("assistant", ""), ("assistant", ""), ("tool", "2"), said(0)[1]]
    topics = rows(type=lambda number, _: ["event", "parcel"][number % 2])
    assert prepared(save(tmp_path / "topics.csv", topics)).said == EXPECTED


def hermes(question):
    texts = [
        question,
        f"<think>Hm.</think><tool_call>\n{CALL}\n</tool_call>",
        "<tool_response>2</tool_response>",
        "Soon.",
    ]
    return {"messages": [{"role": ["user", "assistant"][n % 2], "content": text} for n, text in enumerate(texts)]}


def harmony(question):
    turns = [
        {"role": "user", "content": question},
        {"role": "assistant", "channel": "analysis", "content": "Hm."},
        {"role": "assistant", "channel": "commentary", "recipient": "functions.track", "content": '{"parcel": 1}'},
        {"role": "functions.track", "channel": "commentary", "content": "2"},
        {"role": "assistant", "channel": "final", "content": "Soon."},
    ]
    return {"messages": turns}


def glaive(question):
    call = """<think>Hm.</think><functioncall> {"name": "track", "arguments": '{"parcel": 1}'}"""
    end = "<|endoftext|>"
    return {"chat": f"USER: {question}\n\nASSISTANT: {call} {end}\n\nFUNCTION RESPONSE: 2\n\nASSISTANT: Soon. {end}"}


def gemini(question):
    parts = [
        [{"text": question}],
        [{"text": "Hm.", "thought": True}, {"functionCall": {"name": "track", "args": {"parcel": 1}}}],
        [{"functionResponse": {"name": "track", "response": 2}}],
        [{"text": "Soon."}],
    ]
    return {"contents": [{"role": ["user", "model"][n % 2], "parts": own} for n, own in enumerate(parts)]}


@pytest.mark.parametrize("corpus", ["table", "dialogues"])
@pytest.mark.parametrize("form", [hermes, harmony, glaive, gemini])
def test_tool_use_and_reasoning_are_no_speech(tmp_path, form, corpus):
    result = prepared(save(tmp_path / "chats.jsonl", [form(f"Parcel {n}?") for n in range(12)]), corpus=corpus)
    _, call, found, answer = training_turns(next(read_dialogues(result.folder / "train.jsonl")).messages)
    function = call.tool_calls[0].function
    assert (call.content, call.reasoning, function.name) == ("", "Hm.", "track")
    assert function.parsed_arguments() == {"parcel": 1}
    assert (found.role, found.content, answer.content) == ("tool", "2", "Soon.")


def test_tags_stay_text_in_a_stored_corpus_and_in_code(tmp_path):
    stored = {"role": "user", "content": "<tool_response>2</tool_response>"}
    assert Message(**stored).model_dump(exclude_defaults=True) == stored
    reply = {"role": "assistant", "content": f"Write `<tool_call>{CALL}</tool_call>`."}
    log = save(tmp_path / "chats.jsonl", [{"id": n, "messages": [*messages(n), reply]} for n in range(12)])
    assert prepared(log).dialogues["0"]["messages"][-1] == reply


def test_without_tools_a_lookup_is_not_announced_along_with_its_answer():
    lookup = [{"role": "assistant", "content": "Checking.", "tool_calls": [json.loads(CALL)]}]
    lookup.append({"role": "tool", "content": "2"})
    question, answer, thanks = messages(0)
    dialogue = Dialogue(messages=[question, answer | {"content": "A moment."}, *lookup, answer, thanks, *lookup])
    turns = training_turns(without_lookups(dialogue.messages))
    assert [(turn.role, turn.content) for turn in turns] == [*said(0), ("assistant", "Checking.")]


def test_details_are_masked_in_urls_ids_and_numeric_attributes():
    text = "Call (202) 555-0143, or see https://example.org/?to=ann%40example.org&p=%2B12025550143"
    numbers = {"phone": 2025550143, "account": 1234567, "customer_value": 25000}
    turn = [{"role": "user", "content": text}]
    masked = Masker().dialogue(Dialogue(id="12025550143", messages=turn, attributes=numbers), outcomes=["account"])
    assert masked.messages[0].content == "Call [PHONE], or see https://example.org/?to=[EMAIL]&p=[PHONE]"
    assert masked.id.startswith("[PHONE]-") and masked.attributes == numbers | {"phone": "[PHONE]"}
    assert Masker().dialogue(masked, outcomes=["account"]) == masked
    assert Masker().dialogue(Dialogue(id="12025550199", messages=turn)).id == "12025550199"


@pytest.mark.parametrize(
    "form",
    [
        gemini,
        lambda question: {"conversation_id": question, "user_message": question, "bot_response": "Soon."},
        lambda question: {"system": "Help.", "prompt": question, "chosen": "Soon.", "rejected": "No."},
    ],
)
def test_the_sides_add_up_to_the_messages_used(tmp_path, capsys, form):
    records = [form(f"Parcel {n}?") for n in [*range(12), 11]]
    result = prepared(save(tmp_path / "chats.jsonl", records))
    sides = dict(re.findall(r"(Assistant|User|System|Tool): .*?(\d+) messages", capsys.readouterr().err))
    assert "Assistant" in sides and sum(map(int, sides.values())) == result.manifest["account"]["messages"]["used"]


def test_speakers_who_go_by_a_phone_number_are_counted_and_not_shown(tmp_path, capsys):
    table = rows(speaker=lambda number, turn: "+12025550100" if turn % 2 else f"+120255501{number + 10}")
    prepared(save(tmp_path / "chats.csv", table), "--assistant=+12025550100")
    shown = capsys.readouterr().err
    assert "12 speakers, shown here as '[PHONE]' (24 messages)" in shown and "is not stored" in shown
