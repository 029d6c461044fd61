"""The endpoint back end, against servers that answer as each provider does."""

import asyncio
import json
import time

import pytest

from headway.agents.answers import Recalled, Update
from headway.agents.backends.base import EndpointUnusable, StepFailure
from headway.agents.backends.usage import counting_tokens
from headway.agents.dycop import Agent
from headway.agents.settings import Parts
from headway.datamodules.schema import Message
from headway.datamodules.tasks import load_task
from headway.datamodules.text.prompts import PlainPrompt
from support import providers
from support.asking import PROMPTS, ask
from support.providers import JSON, PROVIDERS, REPLY, DeepSeek, Gemini, OpenAI, Provider, asked, error

HELLO = PROMPTS[0]
WITH_A_CONTEXT = [OpenAI, Gemini, DeepSeek, providers.VLLM, providers.Ollama, providers.LlamaCpp]


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr("headway.agents.backends.endpoint._BACKOFF_UNIT", 0.001)


def text_from(provider, prompt=HELLO, on_text=None, **options):
    return asked(provider, lambda backend: backend.text(prompt, on_text=on_text), **options)


def dialogue_of(length):
    roles = ["user", "assistant"] * length
    history = [Message(role=roles[number], content=f"message-{number} " + "word " * 9) for number in range(length)]
    return PlainPrompt("Be kind.", history)


@pytest.mark.parametrize("kind", PROVIDERS)
def test_the_agent_plans_replies_and_remembers(kind):
    provider = kind()
    pieces = []

    async def talk(backend):
        task = load_task("support").model_copy(update={"safety": False})
        agent = Agent(backend, task, Parts(retriever=False))
        conversation = agent.talk_to("ann")
        await conversation.reply("I lost my job.", on_text=pieces.append)
        await conversation.settle()
        provider.requests.clear()
        turn = await conversation.reply("What now?", on_text=pieces.append)
        await conversation.settle()
        return turn

    turn = asked(provider, talk, retries=1)
    assert turn.content == REPLY and "".join(pieces) == REPLY * 2
    assert turn.plan.acts[0].parameters["content"] and turn.memory.profile == "profile x"
    assert len(provider.requests) == 4, "What the first turn learned spares the second any failed request."


@pytest.mark.parametrize("kind", [OpenAI, Gemini, DeepSeek, providers.Ollama])
def test_a_streamed_reply_counts_the_same_tokens_as_a_whole_one(kind):
    async def work(backend):
        with counting_tokens() as streamed:
            await backend.text(HELLO, on_text=len)
        with counting_tokens() as whole:
            await backend.text(HELLO)
        return streamed, whole

    assert asked(kind(), work) == ({"prompt": 3, "completion": 6},) * 2


def test_refusals_that_come_together_give_up_only_what_was_refused():
    provider = DeepSeek()
    asked(provider, lambda backend: asyncio.gather(*(backend.structured(HELLO, Update) for _ in range(8))), retries=0)
    kinds = [request["response_format"]["type"] for request in provider.requests]
    assert kinds.count("json_object") == 8 and all(request["temperature"] == 0.7 for request in provider.requests)


def test_an_error_that_quotes_the_user_changes_no_later_request():
    provider = Provider()
    provider.next = [error(400, "Bad input: 'I have a temperature.'")] * 2

    async def work(backend):
        with pytest.raises(StepFailure, match="answered 400"):
            await backend.text(HELLO)
        await backend.text(HELLO)

    asked(provider, work)
    assert ["temperature" in request for request in provider.requests] == [True, False, True]


def test_json_may_quote_a_thoughts_marks():
    provider = Provider()
    provider.next = [json.dumps({"recalled": "They typed </think> and <think>."})]
    assert "</think>" in asked(provider, lambda backend: backend.structured(HELLO, Recalled), retries=0).recalled


@pytest.mark.parametrize("kind", [providers.LlamaCpp, DeepSeek, providers.Ignoring])
def test_a_model_that_replies_in_json_is_asked_for_a_message_in_json_and_only_that_is_shown(kind):
    provider = kind()
    provider.next = ['{"plan": "Be kind."}']
    pieces = []
    assert text_from(provider, on_text=pieces.append) == "".join(pieces) == "message x"


PASSING = {
    "answered 429": error(429, "Rate limit reached.", code="rate_limit_exceeded"),
    "answered 503": error(503, "Loading model"),
    "answered 500": (500, b"oops"),
    "is empty": "",
    "sent no chat completion": (200, b"<html>A login page</html>", {"Content-Type": "text/html"}),
    "broke": (200, b'{"choices": [{"mess', JSON),
    "broke its": (200, {"choices": []}, JSON),
    "broke its answer off": {"text": "", "finish_reason": "insufficient_system_resource"},
}


@pytest.mark.parametrize("on_text", [None, len])
@pytest.mark.parametrize("cause", PASSING)
def test_a_fault_that_may_pass_is_retried_and_then_reported(cause, on_text):
    provider = Provider()
    provider.next = [PASSING[cause]] * 3

    async def work(backend):
        with pytest.raises(StepFailure, match=cause):
            await backend.text(HELLO, on_text=on_text)
        assert len(provider.requests) == 2
        return await backend.text(HELLO, on_text=on_text)

    assert asked(provider, work, retries=1) == REPLY


def test_silence_is_retried_and_then_reported(endpoint):
    endpoint.script = lambda *_: time.sleep(2)
    with pytest.raises(StepFailure, match="was silent for 1 s"):
        ask(endpoint.model, lambda backend: backend.text(HELLO), retries=1, timeout=1)
    assert len(endpoint.requests) == 2


def test_an_error_in_a_stream_is_retried_only_until_text_has_been_shown():
    failing = b'data: {"error": {"message": "The engine died."}}\n\n'
    begun = b'data: {"choices": [{"delta": {"content": "Half"}}]}\n\n'
    provider = Provider()
    provider.next = [(200, failing), (200, begun + failing)]
    pieces = []
    with pytest.raises(StepFailure, match="The engine died"):
        text_from(provider, on_text=pieces.append)
    assert pieces == ["Half"] and len(provider.requests) == 2


@pytest.mark.parametrize(
    "answer",
    [
        Gemini.over_quota("Minute", "0.3s"),
        (429, {}, {"Retry-After": "0.3"}),
        (429, {}, {"retry-after-ms": 300}),
        (503, {}, {"Retry-After": "0.3"}),
    ],
)
def test_a_servers_wait_is_kept(answer):
    provider = Provider()
    provider.next = [answer]
    assert text_from(provider) == REPLY
    first, second = provider.requests
    assert second["time"] - first["time"] >= 0.3


def test_a_rate_limit_holds_back_the_requests_that_are_queued():
    provider = Gemini()
    provider.next = [Gemini.over_quota("Minute", "0.3s")]
    asked(provider, lambda backend: asyncio.gather(*map(backend.text, PROMPTS)), concurrency=1)
    first, *others = provider.requests
    assert len(others) == 3 and all(request["time"] - first["time"] >= 0.3 for request in others)


def test_no_request_runs_out_of_retries_while_others_get_through_a_rate_limit():
    provider = Gemini()
    limited = Gemini.over_quota("Minute", "0.01s")
    provider.next = [answer for waiting in (3, 2, 1) for answer in (REPLY, *[limited] * waiting)]
    texts = asked(provider, lambda b: asyncio.gather(*(b.text(HELLO) for _ in range(4))), retries=0, concurrency=1)
    assert texts == [REPLY] * 4 and len(provider.requests) == 10


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (OpenAI.NO_CREDIT, "used up"),
        (DeepSeek.NO_CREDIT, "used up"),
        (Gemini.over_quota("Day", "47s"), "used up"),
        (Gemini.over_quota("Minute", "3600s"), "a wait of 3600 s"),
        (Gemini().bad_key(), "key is read from HEADWAY_API_KEY"),
        (OpenAI().bad_key(), "key is read from HEADWAY_API_KEY"),
        (error(400, "Model Not Exist"), "Check the model's name"),
        (error(404, "This model models/gemini-2.0-flash is no longer available."), "no longer available"),
    ],
)
def test_an_error_that_every_request_would_get_ends_a_job(answer, advice):
    provider = Provider()
    provider.next = [answer]
    with pytest.raises(EndpointUnusable, match=advice):
        text_from(provider)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("way", ["whole", "streamed", "structured"])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"text": "I can't help with that.", "field": "refusal"}, "refused: I can't help with that"),
        ({"text": "First you", "finish_reason": "content_filter"}, "content filter"),
        ({"finish_reason": "content_filter: PROHIBITED_CONTENT"}, "content filter"),
    ],
)
def test_a_refusal_is_named_and_not_asked_again(answer, cause, way):
    provider = Provider()
    provider.next = [answer]

    def work(backend):
        if way == "structured":
            return backend.structured(HELLO, Update)
        return backend.text(HELLO, on_text=len if way == "streamed" else None)

    with pytest.raises(StepFailure, match=cause):
        asked(provider, work)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("on_text", [None, len])
@pytest.mark.parametrize("kind", WITH_A_CONTEXT)
def test_the_oldest_turns_give_way_to_a_short_context(kind, on_text):
    provider = kind(context=200)

    async def work(backend):
        cache = backend.new_cache()
        assert await backend.text(dialogue_of(101), cache, on_text) == REPLY
        provider.requests.clear()
        assert await backend.text(dialogue_of(103), cache, on_text) == REPLY

    asked(provider, work, retries=0)
    (request,) = provider.requests
    messages = request["messages"]
    assert messages[0]["content"] == "Be kind." and messages[-1]["content"].startswith("message-102 ")
    assert 80 < providers.tokens_in(messages) <= 200 and not getattr(provider, "cut_prompts", 0)


@pytest.mark.parametrize("kind", WITH_A_CONTEXT)
def test_a_request_that_cannot_be_shortened_fails_and_shortens_no_other(kind):
    provider = kind(context=200)

    async def work(backend):
        with pytest.raises(StepFailure, match="too long for the model's context"):
            await backend.text(PlainPrompt("Rate it.", request="word " * 300))
        await backend.text(dialogue_of(11))

    asked(provider, work)
    assert len(provider.requests[-1]["messages"]) == 12 and not getattr(provider, "cut_prompts", 0)


def test_a_prompt_that_leaves_no_room_for_the_answer_is_shortened():
    assert text_from(providers.LlamaCpp(context=114), dialogue_of(11), retries=0) == REPLY


def test_an_answer_that_a_server_cut_off_loses_its_unfinished_sentence():
    provider = Provider()
    provider.next = [{"text": "Take care. You should never", "finish_reason": "length"}]
    assert text_from(provider) == "Take care."
