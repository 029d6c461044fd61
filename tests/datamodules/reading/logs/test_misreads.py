"""Logs that are easily misread without a sign of it: each is read rightly, or refused with a flag that helps."""

import pytest

from support.logs import EXPECTED, messages, prepared, refused, rows, said, save

ANSWERED = {name: [*turns, ("assistant", "Bye.")] for name, turns in EXPECTED.items()}


@pytest.fixture
def csv(tmp_path):
    return lambda table, name="chats.csv": save(tmp_path / name, table)


@pytest.fixture
def jsonl(tmp_path):
    """Write the twelve records that a function makes from their numbers."""
    return lambda record: save(tmp_path / "chats.jsonl", [{"id": f"c{n}"} | record(n) for n in range(12)])


def exchanges(id_name, **more):
    """Twelve chats with a row for each prompt and its reply, the later row first."""
    return [
        {id_name: name, "turn": turn, "user_message": turns[2 * turn][1], "bot_response": turns[2 * turn + 1][1]} | more
        for name, turns in ANSWERED.items()
        for turn in (1, 0)
    ]


@pytest.mark.parametrize("name", ["session", "ticket", "id", "conversation_id"])
def test_rows_of_a_prompt_and_its_reply_are_grouped_and_ordered(csv, name):
    assert prepared(csv(exchanges(name))).said == ANSWERED


def test_numbered_exchanges_need_their_dialogues_column(csv):
    assert "--id-column" in refused(csv(exchanges("visit")))
    path = csv([row | {"id": number} for number, row in enumerate(exchanges("visit"))])
    assert "the turns are numbered, but each 'id' has only one" in refused(path)
    assert prepared(path, "--id-column=visit").said == ANSWERED
    assert len(prepared(path, "--id-column=none").said) == 13


def test_records_that_name_one_dialogue_are_not_renamed_in_silence(jsonl):
    path = jsonl(lambda n: {"chat_id": n // 2, "messages": messages(n)})
    assert "line 2: the 'chat_id' '0' is also in" in refused(path)
    assert len(prepared(path, "--id-column=none").said) == 12


def test_outcomes_are_joined_on_the_dialogues_id_and_not_the_rows(jsonl, csv):
    path = jsonl(lambda n: {"id": n, "messages": messages(n)})

    def flags(*names):
        table = [dict(zip(names, (n, 11 - n), strict=True)) | {"score": 11 - n} for n in range(12)]
        return ["--outcome=score", "--outcomes", csv(table, "outcomes.csv")]

    def is_right(result):
        return all(dialogue["attributes"]["score"] == int(name) for name, dialogue in result.dialogues.items())

    assert is_right(prepared(path, *flags("id", "chat_id")))
    for names in [("ticket_id", "chat_id"), ("id", "visit_id")]:
        assert "disagree on which row is whose" in refused(path, *flags(*names))
        assert is_right(prepared(path, *flags(*names), "--outcomes-id-column", names[1]))


@pytest.mark.parametrize("corpus", ["table", "dialogues"])
@pytest.mark.parametrize("response", ["Bye.", {"choices": [{"message": {"role": "assistant", "content": "Bye."}}]}])
def test_a_response_ends_the_messages_that_it_answers(jsonl, corpus, response):
    result = prepared(jsonl(lambda n: {"messages": messages(n), "response": response}), corpus=corpus)
    assert result.said == ANSWERED and not result.left_out()


def test_an_added_response_is_the_assistants_whoever_is_named(jsonl):
    path = jsonl(lambda n: {"log": messages(n, "from", "body", {"user": "Ann", "assistant": "Bo"}), "response": "Bye."})
    assert prepared(path, "--assistant=Bo").said == prepared(path, "--user=Ann").said == ANSWERED


@pytest.mark.parametrize("side", ["--user=true", "--assistant=false"])
def test_a_tickets_description_is_the_customers_opening(jsonl, side):
    def ticket(number):
        replies = messages(number, "incoming", "body_text", {"user": True, "assistant": False})
        return {"description_text": replies.pop(0)["body_text"], "conversations": replies}

    assert "--speaker-column" in refused(jsonl(ticket))
    assert prepared(jsonl(ticket), "--speaker-column=incoming", side).said == EXPECTED


def test_the_opening_can_be_named_or_declined(jsonl):
    path = jsonl(lambda n: {"description": said(n)[0][1], "ask": f"{n}?", "messages": messages(n)[1:]})
    assert prepared(path).said == EXPECTED
    assert prepared(path, "--opening-column=ask").said["c1"] == [("user", "1?"), *said(1)[1:]]
    assert "--opening-column" in refused(path, "--opening-column=asks")
    path = jsonl(
        lambda n: {"description": "Sell a lamp.", "messages": [{"role": "assistant", "content": "Hi."}, *messages(n)]}
    )
    assert "many records have the same description" in refused(path)
    assert prepared(path, "--opening-column=none").said["c1"] == [("assistant", "Hi."), *said(1)]
    assert prepared(jsonl(lambda n: {"description": "Sell a lamp.", "messages": messages(n)})).said == EXPECTED


def test_the_responses_apis_items_are_tool_use(tmp_path):
    items = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look it up."}]},
        *({"type": "function_call", "call_id": name, "name": "track", "arguments": "{}"} for name in "ab"),
        *({"type": "function_call_output", "call_id": name, "output": "2 days"} for name in "ab"),
    ]
    reply = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Soon."}]}
    records = [{"instructions": "Be kind.", "input": [messages(n)[0], *items], "output": [reply]} for n in range(12)]
    result = prepared(save(tmp_path / "chats.jsonl", records))
    system, _, call, first, second, last = result.dialogues["1"]["messages"]
    assert (system["content"], call["reasoning"], last["content"]) == ("Be kind.", "Look it up.", "Soon.")
    assert [one["id"] for one in call["tool_calls"]] == [first["tool_call_id"], second["tool_call_id"]] == ["a", "b"]
    assert not result.left_out()


@pytest.mark.parametrize(
    ("cell", "prompt"), [("SYSTEM: be kind", "be kind"), ("Be kind.", "Be kind."), ("Web shop", "")]
)
def test_a_tables_system_is_a_prompt_if_it_instructs(jsonl, csv, cell, prompt):
    first = [("system", prompt)] if prompt else []
    path = jsonl(lambda n: {"system": cell, "chat": "\n\n".join(f"{role.upper()}: {text}" for role, text in said(n))})
    assert prepared(path).said["c1"] == [*first, *said(1)]
    assert prepared(csv(exchanges("session", system=cell))).said["c1"] == [*first, *ANSWERED["c1"]]


@pytest.mark.filterwarnings("error::dateutil.parser.UnknownTimezoneWarning")
@pytest.mark.parametrize(
    "times",
    [
        ["01:58 EDT", "01:00 EST", "06:01 UTC"],
        ["02:58 CEST", "02:00 CET", "02:01 CET"],
        ["02:58 GMT+2", "02:00 GMT+0100 (Central European Standard Time)", "01:01 GMT"],
        ["14:00 IST", "14:01 IST", "14:02 IST"],
    ],
)
def test_zones_count_in_the_order(csv, times):
    assert prepared(csv(rows(timestamp=lambda _, turn: f"2024-11-03 {times[turn]}")[::-1])).said == EXPECTED


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (["2024-11-03 14:00 IST", "2024-11-03 14:01 UTC", "2024-11-03 14:02 UTC"], "which one 'IST' is"),
        (["23:58 EST", "23:59 EST", "00:01 EST"], "no dates, and the dialogue 'c0' may run past midnight"),
        ([f"{day} févr. 2024 10:00" for day in (3, 4, 5)], "oldest message first, give --order-column none"),
    ],
)
def test_times_that_cannot_be_ordered_are_refused(csv, times, cause):
    assert cause in refused(csv(rows(timestamp=lambda _, turn: times[turn])))


@pytest.mark.parametrize("as_lists", [False, True])
def test_a_completion_that_is_labelled_bad_is_not_trained_on(jsonl, as_lists):
    def record(number):
        prompt, reply = ([message] if as_lists else message["content"] for message in messages(number)[:2])
        return {"prompt": prompt, "completion": reply, "label": number % 2 == 1}

    dialogues = prepared(jsonl(record)).dialogues
    assert [dialogues[name]["messages"][-1].get("weight") for name in EXPECTED] == [0, None] * 6
