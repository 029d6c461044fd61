"""Logs with one record a conversation, in any nesting."""

import json

import pytest

from support.commands import chat, headway
from support.logs import EXPECTED, messages, prepared, refused, rows, said, save

SHAREGPT = ("from", "value", {"user": "human", "assistant": "gpt"})


@pytest.fixture
def jsonl(tmp_path):
    """Write the twelve records that a function makes from their numbers."""
    return lambda record: save(tmp_path / "chats.jsonl", [record(number) for number in range(12)])


def intercom(number):
    opening, *parts = (
        {"author": {"type": {"user": "lead"}.get(role, "admin"), "id": "7"}, "body": f"<p>{text}</p>"}
        for role, text in said(number)
    )
    parts = [part | {"part_type": "comment", "created_at": 1709388001 + turn} for turn, part in enumerate(parts)]
    parts += [parts[0] | {"part_type": "note", "body": "<p>Do not refund.</p>"}, parts[0] | {"body": None}]
    nested = {"conversation_parts": parts, "total_count": 4}
    return {"id": f"c{number}", "created_at": 1709388000, "source": opening, "conversation_parts": nested}


def zendesk(number):
    comments = [
        {"author_id": {"user": number}.get(role, 99), "body": text, "public": True} for role, text in said(number)
    ]
    return {"id": f"c{number}", "requester_id": number, "description": said(number)[0][1], "comments": comments}


SHAPES = {
    "any name": lambda n: {"id": f"c{n}", "tags": [{"name": "x"}], "traj": messages(n)},
    "nested": lambda n: {"chat_id": f"c{n}", "request": {"body": {"log": messages(n, *SHAREGPT)}}},
    "text beside": lambda n: {"id": f"c{n}", "text": "User: all of it", "role": "x", "messages": messages(n)},
    "one time for all": lambda n: {"id": f"c{n}", "created_at": "2024-03-02 14:00", "messages": messages(n)},
    "equal times": lambda n: {"id": f"c{n}", "messages": [m | {"time": "14:00"} for m in messages(n)]},
    "newest first": lambda n: {"id": f"c{n}", "log": [m | {"ts": i} for i, m in enumerate(messages(n))][::-1]},
    "envelopes": lambda n: {"id": f"c{n}", "events": [{"message": m} for m in messages(n)]},
    "parts": lambda n: {"id": f"c{n}", "contents": [{"role": r, "parts": [{"text": t}]} for r, t in said(n)]},
    "by column": lambda n: {
        "id": f"c{n}",
        "turns": dict(zip(["speaker", "text"], zip(*said(n), strict=True), strict=True)),
    },
    "labelled texts": lambda n: {"id": f"c{n}", "dialog": [f"{role}: {text}" for role, text in said(n)]},
    "as text": lambda n: {"id": f"c{n}", "messages": [json.dumps, repr][n % 2](messages(n))},
    "two dialects": lambda n: {"id": f"c{n}", **[{"messages": messages(n)}, {"chat": messages(n, *SHAREGPT)}][n % 2]},
    "intercom": intercom,
    "zendesk": zendesk,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_records_messages_are_found(jsonl, shape):
    assert prepared(jsonl(SHAPES[shape])).said == EXPECTED


@pytest.mark.parametrize(
    "document",
    [
        {"next_page": None, "conversations": [SHAPES["any name"](n) for n in range(12)]},
        {"data": {"users": [{"id": 1, "sessions": [SHAPES["nested"](n) for n in range(12)]}]}},
        {f"c{n}": {"log": messages(n)} for n in range(12)},
        {f"c{n}": messages(n) for n in range(12)},
        {"count": 36, "messages": rows()},
    ],
    ids=range(5),
)
def test_conversations_are_found_in_a_wrapper(tmp_path, document):
    assert prepared(save(tmp_path / "export.json", document)).said == EXPECTED


@pytest.mark.parametrize("corpus", ["table", "dialogues"])
def test_one_indented_dialogue_and_a_folder_of_them(tmp_path, capsys, corpus):
    for number in range(12):
        save(tmp_path / f"chats/c{number}.json", {"dialogue": messages(number, "speaker", "message")})
    assert prepared(tmp_path / "chats", corpus=corpus).said == EXPECTED
    headway("prepare", corpus, "--source", tmp_path / "chats/c7.json", "--dry-run")
    assert "user:      Where is parcel 7?" in capsys.readouterr().err


def test_each_line_may_be_a_bare_list_of_messages(jsonl):
    assert prepared(jsonl(messages)).said["4"] == said(3)


def test_two_lists_of_messages_need_a_flag(jsonl):
    path = jsonl(lambda n: {"id": f"c{n}", "gold": messages(0), "traj": messages(n)})
    assert "line 1: 'gold', 'traj' are all lists of messages" in refused(path)
    result = prepared(path, "--messages-column=traj")
    assert result.said == EXPECTED and result.left_out() == {"in a record's other lists": 36}


@pytest.mark.parametrize("name", ["dialogue_id", "id", "task_id"])
def test_outcomes_are_joined_on_the_records_own_id(jsonl, tmp_path, name):
    outcomes = save(tmp_path / "outcomes.csv", [{name: f"{n}.0", "solved": n % 2} for n in range(12)])
    flags = ["--outcome=solved", "--outcomes", outcomes]
    result = prepared(jsonl(lambda n: {name: n, "messages": messages(n)}), *flags)
    solved = {d["messages"][0]["content"]: d["attributes"]["solved"] for d in result.dialogues.values()}
    assert solved == {said(n)[0][1]: n % 2 for n in range(12)}
    assert "no id that is its own" in refused(
        jsonl(lambda n: {"id": n // 2, "messages": messages(n)}),
        *flags[:2],
        save(tmp_path / "o.csv", [{"id": 0, "solved": 1}]),
    )


def test_outcomes_are_never_joined_on_a_line_number(jsonl, tmp_path):
    outcomes = save(tmp_path / "outcomes.csv", [{"id": n, "solved": n % 2} for n in range(13)])
    path = jsonl(lambda n: {"messages": messages(n)})
    assert "line 1: this dialogue has no id" in refused(path, "--outcome=solved", "--outcomes", outcomes)


@pytest.mark.parametrize("corpus", ["table", "dialogues"])
def test_a_dotted_name_reaches_a_nested_outcome(jsonl, corpus):
    path = jsonl(lambda n: {"id": f"c{n}", "survey": {"after": {"liking": n}, "age": n}, "messages": messages(n)})
    result = prepared(path, "--outcome=survey.after.liking", corpus=corpus)
    assert result.values("survey.after.liking") == list(range(12)) and result.values("survey.age") == [None] * 12


@pytest.mark.parametrize("corpus", ["table", "dialogues"])
def test_the_chat_format_is_kept(jsonl, corpus):
    call = {"id": "1", "type": "function", "function": {"name": "track", "arguments": "{}"}}
    tools = [{"type": "function", "function": {"name": "track"}}]
    given = [
        {"role": "assistant", "content": "Not my problem.", "weight": 0},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "2 days", "tool_call_id": "1"},
        {"role": "assistant", "content": "<think>Stall.</think>\nSoon."},
    ]

    def record(number):
        question = {"role": "user", "content": [{"type": "text", "text": f"Parcel {number}?"}]}
        return {"id": f"c{number}", "system": "Be kind.", "tools": tools, "messages": [question, *given]}

    dialogue = prepared(jsonl(record), corpus=corpus).dialogues["c1"]
    assert dialogue["tools"] == tools and dialogue["messages"] == [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": "Parcel 1?"},
        given[0],
        given[1] | {"content": ""},
        given[2],
        {"role": "assistant", "content": "Soon.", "reasoning": "Stall."},
    ]


def test_a_tools_data_is_not_taken_for_a_conversation(jsonl):
    inbox = {"role": "tool", "content": [{"from": "Ann", "body": "Hello"}]}
    result = prepared(jsonl(lambda n: {"id": f"c{n}", "traj": [*messages(n), inbox]}))
    assert result.said["c1"] == [*said(1), ("tool", json.dumps(inbox["content"]))]


def test_sharegpts_calls_and_observations_are_not_speech(jsonl):
    steps = [("function_call", '{"name": "track", "arguments": {}}'), ("observation", "2 days"), ("gpt", "Soon.")]
    path = jsonl(lambda n: {"conversations": [{"from": w, "value": v} for w, v in [("human", f"{n}?"), *steps]]})
    _, call, result, _ = prepared(path, "--user=human").dialogues["1"]["messages"]
    assert (call["content"], call["tool_calls"][0]["function"]["name"], result["role"]) == ("", "track", "tool")


def reply(text):
    return {"role": "assistant", "content": text}


def transcript(number, last):
    turns = [*said(number), ("assistant", last)]
    return "".join(f"\n\n{'Human' if role == 'user' else 'Assistant'}: {text}" for role, text in turns)


@pytest.mark.parametrize(
    "record",
    [
        lambda n: {
            "conversations": messages(n, *SHAREGPT),
            "chosen": {"from": "gpt", "value": "Yes."},
            "rejected": {"from": "gpt", "value": "No."},
        },
        lambda n: {"prompt": messages(n), "chosen": "Yes.", "rejected": "No."},
        lambda n: {"prompt": messages(n), "chosen": [reply("Yes.")], "rejected": [reply("No.")]},
        lambda n: {
            "prompt": said(n)[0][1],
            "chosen": [*messages(n), reply("Yes.")],
            "rejected": [*messages(n), reply("No.")],
        },
        lambda n: {
            "messages": [*messages(n), reply("Yes.")],
            "chosen": [*messages(n), reply("Yes.")],
            "rejected": [*messages(n), reply("No.")],
        },
        lambda n: {
            "input": {"messages": messages(n)},
            "preferred_output": [reply("Yes.")],
            "non_preferred_output": [reply("No.")],
        },
        lambda n: {
            "history": [[said(n)[0][1], said(n)[1][1]]],
            "prompt": said(n)[2][1],
            "chosen": "Yes.",
            "rejected": "No.",
        },
        lambda n: {"chosen": transcript(n, "Yes."), "rejected": transcript(n, "No.")},
    ],
    ids=range(8),
)
def test_chosen_and_rejected_make_a_preference_pair(jsonl, record):
    result = prepared(jsonl(record))
    assert result.said["3"] == [*said(2), ("assistant", "Yes.")]
    assert result.dialogues["3"]["messages"][-1]["rejected"] == "No."


def test_a_pair_whose_histories_differ_is_refused(jsonl):
    path = jsonl(lambda n: {"chosen": [*messages(n), reply("Yes.")], "rejected": [*messages(99), reply("No.")]})
    assert "line 1: 'chosen' and 'rejected' must differ only in their last reply" in refused(path)


@pytest.mark.parametrize(
    "record",
    [
        lambda n: {"prompt": f"Add\n\n{n}", "completion": "Done."},
        lambda n: {"instruction": "Add", "input": n, "output": "Done.", "text": "### Instruction: …"},
        lambda n: {"prompt": [{"role": "user", "content": f"Add\n\n{n}"}], "completion": [reply("Done.")]},
    ],
    ids=range(3),
)
def test_a_prompt_and_its_completion_are_a_dialogue(jsonl, record):
    assert prepared(jsonl(record)).said["3"] == [("user", "Add\n\n2"), ("assistant", "Done.")]


def test_headways_own_fields_survive_either_command(jsonl):
    path = jsonl(lambda n: chat(f"Hi {n}", "Hello.", id=f"c{n}", goal="Greet.", attributes={"sold": n}, own={"a": 1}))
    assert prepared(path).dialogues == prepared(path, corpus="dialogues").dialogues


def test_a_private_note_is_left_out_of_a_file_that_is_otherwise_headways(jsonl):
    note = reply("Do not refund.") | {"metadata": {"private": True}}
    path = jsonl(lambda n: {"id": f"c{n}", "messages": messages(n) + [note] * (n == 9)})
    assert prepared(path, corpus="dialogues").said == EXPECTED


def test_records_without_messages_are_counted_and_deep_ones_refused(jsonl, tmp_path):
    result = prepared(jsonl(lambda n: {"id": f"c{n}", "messages": [[], None, messages(n)][min(n, 2)]}))
    assert result.left_out("dialogues") == {"without messages": 2}
    assert "nested more than 32 deep" in refused(save(tmp_path / "deep.json", "[" * 100 + "]" * 100))
    deep = '{"a": ' * 300 + "1" + "}" * 300
    assert "line 1" in refused(jsonl(lambda n: {"log": messages(n), "extra": json.loads(deep)}))
