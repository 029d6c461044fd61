"""Each chat API's way of writing a message gives the same dialogue."""

import json
from pathlib import Path

import pytest

from headway.core.errors import HeadwayError
from headway.datamodules.reading.jsonl import as_line, parse_dialogue
from support.chats import answered, call, calling, result, said


def read(*messages, **fields):
    """The record as it is written back. Reading that again must change nothing."""
    line = as_line(parse_dialogue(json.dumps({"messages": messages, **fields}), Path("file"), 1))
    assert json.loads(as_line(parse_dialogue(line.strip(), Path("file"), 1))) == json.loads(line)
    return json.loads(line)


@pytest.mark.parametrize(
    "message",
    [
        answered("<think>\nHm.\n</think>\n\nYes."),
        answered(" <thinking>Hm.</thinking> Yes."),
        answered("Hm.\n</think>\nYes."),
        answered("Yes.", reasoning_content="Hm.", reasoning="Hm."),
        answered("Yes.", thinking="Hm."),
        answered([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Yes."}]),
    ],
)
def test_reasoning_leaves_the_reply(message):
    assert read(message)["messages"] == [answered("Yes.", reasoning="Hm.")]


def test_a_cut_off_or_rejected_thought_is_no_speech_but_talk_about_the_tags_is():
    assert read(answered("<think>The floor is"))["messages"] == [answered("", reasoning="The floor is")]
    assert read(answered("Yes.", rejected="<think>Hm.</think>No."))["messages"][0]["rejected"] == "No."
    talk = [said("<think>What?</think>"), answered("Use <think> and </think>."), answered("Or </think>.", reasoning="")]
    assert read(*talk)["messages"] == talk


def test_anthropics_blocks_and_openais_older_fields_become_calls_and_results():
    uses = [{"type": "tool_use", "id": call(n)["id"], "name": "track", "input": {"item": f"item{n}"}} for n in (0, 1)]
    results = [{"type": "tool_result", "tool_use_id": call(n)["id"], "content": {"eta_days": n}} for n in (0, 1)]
    unnamed = [{key: value for key, value in result(n).items() if key != "name"} for n in (0, 1)]
    found = read(answered(uses), said([*results, {"type": "text", "text": "Well?"}]))
    assert found["messages"] == [calling(0, 1), *unnamed, said("Well?")]
    older = [{"role": "Developer", "content": "Help."}, answered(None, function_call=call(0)["function"])]
    system, caller, tool = read(*older, {"role": "function", "name": "track", "content": "2"})["messages"]
    assert (system["role"], tool["role"]) == ("system", "tool")
    assert caller == answered("", tool_calls=[{"type": "function", "function": call(0)["function"]}])


def test_a_users_own_fields_of_these_names_are_kept():
    own = {"name": {"first": "A"}, "weight": "heavy", "reasoning": [1], "tool_calls": ["track"], "tool_call_id": [2]}
    found = read(answered("Yes.", thinking=True, **own), tools="hammer")
    assert found["own_tools"] == "hammer"
    assert found["messages"] == [answered("Yes.", thinking=True, **{f"own_{name}": own[name] for name in own})]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (said([{"type": "image_url", "image_url": {"url": "a.png"}}]), "part 1 of the content is not text"),
        (answered(None, tool_calls=[{"function": {}}]), "function.name: Field required"),
        ({"role": "user", "text": "Hello."}, "content: Field required"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_place(message, cause):
    with pytest.raises(HeadwayError, match=rf"file, line 1: messages\[0\].*{cause}"):
        read(message)
