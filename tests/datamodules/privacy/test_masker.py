import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headway.core.errors import HeadwayError
from headway.datamodules.privacy.masker import Masker
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS, Dialogue, Message

EMAIL = "ann@example.com"
CARD = "4111 1111 1111 1111"
RANDOM = "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8cF0iL1oR3"


def masked(*texts):
    return [message.content for message in Masker().messages([Message(role="user", content=text) for text in texts])]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"Write to {EMAIL}.", "Write to [EMAIL]."),
        ("It is ann [AT] example.com", "It is [EMAIL]"),
        ("ANN AT EXAMPLE DOT COM", "[EMAIL]"),
        (f"邮箱是{EMAIL}谢谢", "邮箱是[EMAIL]谢谢"),
        ("(202) 555-0143 or +44 7700 900123 at 17:30", "[PHONE] or [PHONE] at 17:30"),
        ("Order 48291, 202-555-0143", "Order 48291, [PHONE]"),
        ("202-555-0143 202-555-0188", "[PHONE] [PHONE]"),
        (f"{CARD} 12/27, cvv 123", "[CARD] 12/27, cvv [SECRET]"),
        ("card 1553 4104 8725 9861", "card [CARD]"),
        ("BE68 5390 0754 7034 from now on", "[ACCOUNT] from now on"),
        ("Account no. 12345678, sort code 12-34-56", "Account no. [ACCOUNT], sort code [ACCOUNT]"),
        ("My password is sunshine.", "My password is [SECRET]."),
        ("Use " + "ghp" + "_" + "a" * 36, "Use [SECRET]"),
        (f"Try {RANDOM}.", "Try [SECRET]."),
        ("-----BEGIN " + f"PRIVATE KEY-----\n{RANDOM}\nab==\n-----END PRIVATE KEY----- ok", "[SECRET] ok"),
    ],
)
def test_a_detail_becomes_its_placeholder(text, expected):
    assert masked(text) == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "Order #2025550143 came on 2024-03-15 14:30 and cost $1,299.00.",
        "Tracking number 9400 1000 0000 0000 0000 00",
        "They charged my account 125000 won.",
        "My password is wrong, and the card ending in 4242 was declined.",
        '{"total":  1250000}',
    ],
)
def test_prices_dates_and_orders_stay(text):
    assert masked(text) == [text]


def test_sums_stay():
    text = "So 90000 - 4000 = 86000, and 1000-700-200=100. Divide (0.27272727) by 3."
    assert Masker().text(text) == text


def test_the_question_says_what_a_bare_answer_is():
    answers = [masked(f"What is your {what} number?", "2025550143")[1] for what in ("order", "account", "phone")]
    assert answers == ["2025550143", "[ACCOUNT]", "[PHONE]"]


def test_every_field_is_masked_and_counted_but_ids_stay_distinct():
    arguments = json.dumps({"to": EMAIL, "accountNumber": 12345678, "order": 2025550143})
    call = {"id": "1", "function": {"name": "look_up", "arguments": arguments}}
    words = dict.fromkeys(["content", "rejected", "reasoning", "analysis", "local_goal", "name", "own"], EMAIL)
    plan = {"acts": [{"act": "providing_information", "parameters": {"content": EMAIL}}]}
    messages = [
        {"role": "assistant", "tool_calls": [call], "plan": plan, "memory": {"notes": [EMAIL]}, **words},
        {"role": "tool", "tool_call_id": "1", "content": json.dumps({EMAIL: {"password": "sunshine"}})},
    ]
    fields = {"goal": EMAIL, "participants": [EMAIL, "bob@example.com", "2025550188"], "crm": [{"card": CARD}]}
    dialogue = Dialogue(id=EMAIL, messages=messages, attributes={"phone": 2025550143, "from": EMAIL}, **fields)
    before = dialogue.model_dump_json()
    masker = Masker()
    result = masker.dialogue(dialogue)

    assert dialogue.model_dump_json() == before
    assert not [detail for detail in ("example.com", CARD, "sunshine") if detail in result.model_dump_json()]
    masked_arguments = json.loads(result.messages[0].tool_calls[0].function.arguments)
    assert masked_arguments == {"to": "[EMAIL]", "accountNumber": "[ACCOUNT]", "order": 2025550143}
    assert result.attributes == {"phone": "[PHONE]", "from": "[EMAIL]"}
    assert result.id == result.participants[0] != result.participants[1] and result.participants[2] == "2025550188"
    assert masker.record()["counts"] == {"email": 16, "phone": 1, "card": 1, "account": 1, "secret": 1}
    assert Masker().dialogue(result) == result


def test_the_guards_help_lines_stay():
    message = Message(role="assistant", content="Call 1-800-555-0199.", by_guard=True)
    assert Masker().messages([message]) == [message]


PIECES = [EMAIL, CARD, RANDOM, "202-555-0143", "12345678", "123", "account", "order", "password", "is", "pin", "token"]
PIECES += ["DE89 3704 0044 0532 0130 00", "[EMAIL]", *'  \n.,:+-@#"[]{}x?']


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=12), min_size=1, max_size=3), st.sampled_from(["", " "]))
def test_masking_twice_is_masking_once(pieces, separator):
    once = masked(*map(separator.join, pieces))
    assert masked(*once) == once


@pytest.mark.parametrize(
    "unit",
    ["1", "1 ", "1,", "a", "a.", "a@", "eyJ", "sk-", "pw ", "pw:", "pw=1", "[", "AB12 ", "123, ", "x://a:", "a1-"],
)
def test_the_longest_message_is_masked_in_about_linear_time(unit):
    def seconds(length):
        started = time.process_time()
        Masker().text(unit * (length // len(unit)) + " @ 123")
        return time.process_time() - started

    assert seconds(MAX_MESSAGE_CHARACTERS) < 0.2 + 30 * seconds(MAX_MESSAGE_CHARACTERS // 10)


def test_a_message_that_its_placeholders_make_too_long_is_named():
    content = "a@b.co".ljust(MAX_MESSAGE_CHARACTERS)
    with pytest.raises(HeadwayError, match="dialogue long: with its placeholders"):
        Masker().dialogue(Dialogue(id="long", messages=[{"role": "user", "content": content}]))
