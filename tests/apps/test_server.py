"""The Python API and `headway serve`."""

import asyncio
import itertools
import json
import re
import signal
import sys
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import openai
import pytest

from headway.apps.assistant import Assistant
from headway.apps.server import build_app
from headway.core.files import cache_folder
from headway.models.scorers.base import Scorer, Trace
from headway.models.scoring import load_scorer
from support.commands import chat, finish, headway, refusal, start, write_jsonl
from support.servers import events
from support.serving import client_of, say, served

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"


@pytest.fixture
def assistant(endpoint, frozen, tiny):
    drawn = itertools.count()
    endpoint.script = lambda _, title: f"Reply {'very ' * (next(drawn) % 3)}{MARKUP}" if title == "text" else None
    with Assistant(agent=endpoint.model, progression=frozen("best"), embedder=tiny("roberta")) as assistant:
        yield assistant


def test_the_best_of_several_plans_is_sent_and_the_curve_is_the_models(assistant, endpoint):
    first, second = assistant.reply("Hello."), assistant.reply("I am tired.")
    said = [
        {"role": r, "content": t}
        for r, t in zip(["user", "assistant"] * 2, ["Hello.", first.reply, "I am tired.", second.reply], strict=True)
    ]
    scores = [candidate["score"] for candidate in second.candidates]
    assert second.progression == pytest.approx(assistant.score(said), abs=1e-5)
    assert second.forecast == pytest.approx(assistant.forecast(said)["forecast"], abs=1e-5)
    assert len(scores) == 3 and scores[0] == max(scores) == pytest.approx(second.forecast[-1], abs=1e-5)
    assert (second.reply, second.plan) == (second.candidates[0]["text"], second.candidates[0]["plan"])


def test_a_falling_curve_reaches_the_plan_and_the_agenda(assistant, endpoint):
    class Moods(Scorer):
        def trace_speech(self, histories, pasts, ends_only):
            for history in histories:
                moods = np.array([[-float("worse" in message.content)] for message in history])
                rows = moods[-1:] if ends_only else moods
                yield Trace(rows[:, 0], rows, rows), None

    assistant._agent.steering.scorer = Moods()
    for text in ("Hello.", "It got worse.", "Fine."):
        assistant.reply(text)
    told = {(r["title"], "Fine." in r["text"]) for r in endpoint.requests if "falling: change your plan" in r["text"]}
    assert told == {(title, False) for title in ("Queries", "Assessment", "Plan", "text", "Update")}


def test_rollouts_score_the_plans_or_a_generator_replies_alone(endpoint, runs, frozen, tiny):
    models = {
        "generator": runs("generator"),
        "progression": frozen("best"),
        "embedder": tiny("roberta"),
        "rollouts": "2x1x1",
    }
    for agent in (endpoint.model, None):
        with Assistant(agent=agent, **models) as assistant:
            turn = assistant.reply("Hello.")
        assert turn.candidates[0]["rollouts"] and bool(turn.plan) == turn.reply.startswith("Said") == bool(agent)


def test_the_openai_client_talks_to_the_command(endpoint, frozen, tiny, tmp_path):
    models = ["--agent", endpoint.model, "--progression", frozen("best"), "--embedder", tiny("roberta")]
    assert "Set HEADWAY_SERVE_KEY" in refusal("serve", *models, "--host=0.0.0.0")
    words = ["-m", "headway.cli", "serve", *models, "--port=0", "--memory", tmp_path / "memory.db"]
    process = start(sys.executable, *words, env={"HEADWAY_SERVE_KEY": "secret"})
    try:
        url = next(found[0] for line in process.stderr if (found := re.search(r"http://127.0.0.1:\d+", line)))
        client = client_of(url, "secret")
        whole, chunks = say(client, "Hello zebra."), list(say(client, "Hello zebra.", stream=True))
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.choices[0].message.content
        assert whole.plan["acts"] and len(whole.progression) == 2 and chunks[-1].plan == whole.plan
        assert [model.id for model in client.models.list()] == ["headway"]
        scored = client.post("/score", body={"messages": [{"role": "user", "content": "Hello zebra."}]}, cast_to=object)
        assert scored["curve"] == pytest.approx(whole.progression[:1], abs=1e-5)
        with pytest.raises(openai.AuthenticationError):
            say(client_of(url), "Hello.")
        say(client, "Hello lion.", user="ann")
    finally:
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in finish(process, check=False).stderr
    assert b"lion" in (stored := (tmp_path / "memory.db").read_bytes()) and b"zebra" not in stored


def test_a_progression_model_is_served_alone(frozen, tmp_path, monkeypatch):
    texts = ("Where is my parcel?", "It left today.", "This is outrageous. Write to ann@example.org.")
    messages = [{"role": message["role"], "content": message["content"]} for message in chat(*texts)["messages"]]
    file = write_jsonl(tmp_path / "chat.jsonl", [{"messages": messages}])
    printed = json.loads(headway("score", frozen("best"), file, "--false-alarms=0.3"))
    answers = []

    def talk(app, _listener):
        with served(app) as url:
            client = client_of(url)
            answers.extend(client.post("/score", body={"messages": messages[:n]}, cast_to=object) for n in (1, 2, 3))
            with pytest.raises(openai.BadRequestError, match="No agent is loaded"):
                say(client, "Hello.")
            with pytest.raises(openai.BadRequestError, match="No agent is loaded"):
                say(client, "Hello.", stream=True)
            assert not list(client.models.list())

    monkeypatch.setattr("headway.apps.server.serve", talk)
    alone = ["--progression", frozen("best"), "--port=0"]
    headway("serve", *alone, "--false-alarms=0.3")
    assert answers[-1].keys() == printed.keys() - {"id"} and printed["threshold"] is not None
    for key in ("curve", "forecast", "threshold", "alert", "unfamiliar", "reason"):
        assert answers[-1][key] == pytest.approx(printed[key], abs=1e-5)
    assert "--memory needs an --agent" in refusal("serve", *alone, "--memory", tmp_path / "memory.db")
    assert "--brief needs an --agent" in refusal("serve", *alone, "--brief=This model reads none.")
    assert "No agent is loaded" in refusal("chat", *alone[:2]) and not (tmp_path / "memory.db").exists()


def test_a_stream_starts_before_the_turn_ends_and_a_broken_one_stores_nothing(endpoint, tiny, caplog):
    released = threading.Event()
    with Assistant(agent=endpoint.model, embedder=tiny("roberta")) as assistant:
        answer = assistant.answer

        async def held(*arguments):
            turn = await answer(*arguments)
            await asyncio.to_thread(released.wait, 60)
            return turn

        assistant.answer = held
        with served(build_app(assistant, "", 1)) as url:
            client = client_of(url)
            chunks = say(client, "Hello.", stream=True, user="ann")
            assert next(chunks).choices[0].delta.content == "Said"
            with pytest.raises(openai.RateLimitError):
                say(client, "Hello.")
            released.set()
            assert list(chunks)[-1].plan["acts"]
            endpoint.script = lambda _, title: (200, events(["Half"], ends=False)) if title == "text" else None
            with pytest.raises(openai.APIError, match="no usable answer"):
                list(say(client, "More.", stream=True, user="ann"))
            assert "broke its answer off" in caplog.text
            endpoint.script = lambda *_: (400, b"no")
            with pytest.raises(openai.InternalServerError):
                say(client, "More.", stream=True, user="ann")
            endpoint.script = lambda *_: None
            assert len(say(client, "Again.", user="ann").memory["notes"]) == 1


def test_twenty_clients_at_once_never_see_each_others_memory(assistant, endpoint):
    def talk(number):
        return [say(client, text, user=f"user {number}") for text in (f"I am guest-{number}-x.", "Who am I?")][-1]

    with served(build_app(assistant, "", 32)) as url, ThreadPoolExecutor(20) as pool:
        client = client_of(url)
        turns = list(pool.map(talk, range(20)))
    assert [turn.memory["notes"] for turn in turns] == [[f"User: I am guest-{n}-x."] for n in range(20)]
    assert max(len(set(re.findall(r"guest-\d+-x", request["text"]))) for request in endpoint.requests) == 1


def test_an_overload_and_bad_requests_are_refused(assistant, endpoint):
    def status(url, body, **headers):
        request = urllib.request.Request(
            f"{url}/v1/chat/completions", body, {"Content-Type": "application/json"} | headers
        )
        with pytest.raises(urllib.error.HTTPError) as caught:
            urllib.request.urlopen(request)
        return caught.value.code

    arrived, released = threading.Event(), threading.Event()
    endpoint.script = lambda *_: arrived.set() or (None if released.wait(60) else "")
    with served(build_app(assistant, "", 1)) as url, ThreadPoolExecutor() as pool:
        slow = pool.submit(say, client_of(url), "Hello.")
        assert arrived.wait(60)
        with pytest.raises(openai.RateLimitError):
            say(client_of(url), "Hello.")
        released.set()
        assert slow.result().choices
        assert [
            status(url, body)
            for body in (b"{", b" " * (2**20 + 1), b'{"messages": [{"role": "system", "content": "a"}]}')
        ] == [400, 413, 400]
        assert (status(url, b"{}", Host="other.example"), status(url, b"{}", **{"Content-Type": "text/plain"})) == (
            403,
            415,
        )
        endpoint.script = lambda *_: (400, b"no")
        assert status(url, b'{"messages": [{"role": "user", "content": "a"}]}') == 502


@pytest.mark.parametrize("recipe", ["best", "unsupervised"])
def test_the_pages_one_progression_model_caches_the_corpus_and_never_a_chat(
    recipe, frozen, endpoint, tiny, sample, tmp_path, monkeypatch
):
    progression = frozen(recipe)
    loaded = []
    answers = []

    def load_and_count(model, **options):
        loaded.append(model)
        return load_scorer(model, **options)

    def cached():
        return {file.name: file.read_bytes() for file in cache_folder("utterances").iterdir()}

    def talk(app, _listener):
        after_the_map = cached()
        with served(app) as url:
            say(client_of(url), "Hello zebra.", user="ann", extra_body={"conversation": "main"})
            answers.append(json.load(urllib.request.urlopen(f"{url}/page/conversation?user=ann&conversation=main")))
        assert after_the_map and cached() == after_the_map

    monkeypatch.setenv("HEADWAY_CACHE", str(tmp_path))
    monkeypatch.setattr("headway.apps.assistant.load_scorer", load_and_count)
    monkeypatch.setattr("headway.apps.server.serve", talk)
    models = ["--agent", endpoint.model, "--progression", progression, "--embedder", tiny("roberta")]
    headway("chat", "--web", *models, "--data", sample, "--port=0")
    assert loaded == [str(progression)]
    assert len(answers[0]["turn"]["path"]) == 2


def test_without_a_key_only_a_host_header_that_names_this_machine_is_answered():
    def answer(url, host):
        try:
            return urllib.request.urlopen(urllib.request.Request(f"{url}/v1/models", headers={"Host": host})).status
        except urllib.error.HTTPError as error:
            return error.code, "HEADWAY_SERVE_KEY" in error.read().decode()

    own = ["localhost", "LocalHost:8000", "127.0.0.1:80", "[::1]:8000"]
    others = ["a{b.other.test", "a_b.other.test:x", "localhost.other.test", "a@localhost", "", "host.docker.internal"]
    with served(build_app(SimpleNamespace(has_agent=True), "", 1)) as url:
        assert {answer(url, host) for host in own} == {200}
        assert {answer(url, host) for host in others} == {(403, True)}
