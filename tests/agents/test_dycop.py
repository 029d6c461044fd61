import asyncio
import io
import json
import re
import sqlite3
import threading
import zlib

import numpy as np
import pytest
from sklearn.svm import SVC

from headway.agents.backend import Backends
from headway.agents.backends.base import BackendOptions, StepFailure
from headway.agents.dycop import Agent
from headway.agents.memory_store import MemoryStore
from headway.agents.retriever import Retriever
from headway.agents.safety import Guard
from headway.agents.settings import VARIANTS, Parts
from headway.core.errors import HeadwayError
from headway.datamodules.schema import Message
from headway.datamodules.tasks import load_task
from headway.datamodules.text.prompts import Prompt, demonstrations
from headway.models.encoders.embedding import Embedder
from support.commands import headway, refusal

UNGUARDED = load_task("support").model_copy(update={"safety": False})


def bag_of_words(texts):
    rows = np.zeros((len(texts), 512), np.float32)
    for row, text in zip(rows, texts, strict=True):
        row[[zlib.crc32(word.strip(".?").encode()) % 512 for word in text.lower().split()]] = 1
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def with_agent(endpoint, work, parts=VARIANTS["dycop"], store=None, task=UNGUARDED, embedder="unused", tuned=False):
    async def main():
        async with Backends(BackendOptions(retries=0)) as backends:
            backends[endpoint.model].is_tuned_planner = tuned
            agent = Agent(backends[endpoint.model], task, Parts(False, False), MemoryStore(store), str(embedder))
            agent.parts = parts
            agent.retriever = Retriever(bag_of_words, "words") if parts.retriever else None
            return await work(agent)

    return asyncio.run(main())


def talk(endpoint, texts, user="ann", **options):
    async def work(agent):
        conversation = agent.talk_to(user)
        for text in texts:
            await conversation.reply(text)
        await conversation.settle()
        return conversation.dialogue()

    return with_agent(endpoint, work, **options)


@pytest.mark.parametrize(
    ("variant", "steps"),
    [
        ("dycop", "Queries Recalled Assessment Plan text Update"),
        ("no-memory", "Queries Recalled Assessment Plan text"),
        ("no-retriever", "Assessment Plan text Update"),
        ("no-planner", "Queries Recalled text Update"),
        ("prompted", "text"),
        ("windowed", "text"),
    ],
)
def test_each_part_can_be_switched_off(endpoint, variant, steps):
    turn = talk(endpoint, ["One.", "Two."], parts=VARIANTS[variant]).messages[-1]
    last = endpoint.requests[-len(steps.split()) :]
    assert [request["title"] for request in last] == steps.split() and bool(turn.plan) == ("Plan" in steps)
    (reply,) = (request["text"] for request in last if request["title"] == "text")
    assert ("Profile: " in reply, "Recalled: " in reply) == ("Update" in steps, "Queries" in steps)


@pytest.mark.parametrize("task", ["support", "tutoring", "persuasion"])
def test_training_examples_are_exactly_the_requests_that_a_tuned_planner_gets(endpoint, task):
    task = load_task(task).model_copy(update={"safety": False})
    dialogue = talk(endpoint, [f"Message {number}." for number in range(14)], task=task, tuned=True)
    examples = list(demonstrations(dialogue, "unused"))
    assert [prompt.chat() for prompt, _, _ in examples] == [request["messages"] for request in endpoint.requests]
    assert [len(turn.memory.states) for turn in dialogue.messages[1::2]] == list(range(14)) and len(task.metrics) == 10
    assert json.loads(examples[-1][1])["profile"] == dialogue.memory.profile


def test_an_untuned_model_replies_straight_after_the_user_with_its_notes_in_the_system_message(endpoint):
    *earlier, turn = talk(endpoint, ["One.", "Two."]).messages
    system, *dialogue = next(r["messages"] for r in reversed(endpoint.requests) if r["title"] == "text")
    assert dialogue == [{"role": message.role, "content": message.content} for message in earlier]
    (act,) = turn.plan.acts
    step = f"{UNGUARDED.acts[act.act]} ({act.parameters['content']})"
    for note in (UNGUARDED.goal, turn.memory.profile, turn.memory.recalled, turn.local_goal, step):
        assert note in system["content"]
    for recited in ("JSON", "{", act.act, turn.analysis):
        assert recited not in system["content"]


def test_an_untuned_model_is_reminded_of_found_words_that_its_history_lacks(endpoint):
    said = ["My dog is\ncalled Biscuit.", *(f"Day {number}." for number in range(7)), "The dog\nis  asleep."]
    turn = talk(endpoint, [*said, "What is the dog called?"]).messages[-1]
    system, *_, last = next(r["messages"] for r in reversed(endpoint.requests) if r["title"] == "text")
    assert "User: The dog is  asleep." in turn.memory.notes and "asleep" not in last["content"]
    assert last["content"].startswith("Earlier I told you:\n- My dog is called Biscuit.\n")
    assert last["content"].endswith("\n\nWhat is the dog called?") and "Biscuit" not in system["content"]


def test_only_a_model_that_learned_plans_is_asked_for_its_reply_as_in_training(tiny, runs):
    def last_words(model):
        backend = Backends(BackendOptions())[str(model)]
        asked = []

        async def text(prompt, *_):
            asked.append(prompt.chat()[-1]["content"])
            return "Hello."

        backend.text = text
        conversation = Agent(backend, UNGUARDED, Parts(retriever=False, planner=False)).talk_to("ann")
        asyncio.run(conversation.reply("Hi.", remember=False))
        return asked[0]

    assert last_words(runs("planner")).endswith("Write your reply.")
    assert last_words(tiny("qwen2")) == "Hi."


def test_an_endpoint_that_serves_a_tuned_planner_gets_the_prompts_of_its_training(endpoint, runs, tiny, monkeypatch):
    run = runs("planner")
    local = Backends(BackendOptions())[str(run)]
    monkeypatch.setattr("sys.stdin", io.StringIO("Hi.\n"))
    agent = ["--agent", endpoint.model, "--embedder", tiny("roberta"), "--without", "memory", "retriever"]
    headway("chat", *agent, "--tuned-planner", run, "--goal", local.task.goal)
    system, *_, request = endpoint.requests[-1]["messages"]
    chat, _ = local.renderer.prompt(Prompt("plan", local.task.goal, [], acts=local.task.acts))
    assert system == chat[0] and request["content"] == "Write your reply."
    assert "planner family" in refusal("chat", *agent, "--tuned-planner", tiny("qwen2"))


def test_turns_from_before_the_agent_are_read_into_memory_once_they_are_out_of_sight(endpoint):
    earlier = [Message(role=("user", "assistant")[number % 2], content=f"<{number}>") for number in range(34)]

    async def work(agent):
        conversation = agent.talk_to("ann")
        await conversation.take_in(earlier)
        await conversation.reply("Now.", remember=False)
        return conversation.dialogue()

    dialogue = with_agent(endpoint, work, Parts(retriever=False, planner=False))
    shown = [list(map(int, re.findall(r"<(\d+)>", request["text"]))) for request in endpoint.requests]
    assert shown == [list(range(16)), list(range(16, 24)), list(range(24, 34))]
    assert dialogue.messages[:34] == earlier and len(dialogue.messages[-1].memory.states) == 2


def test_a_fact_from_turn_2_is_retrieved_at_turn_55_after_a_restart(endpoint, tmp_path):
    said = [f"Today was day number {number}." for number in range(60)]
    said[1], said[54] = "My dog is called Biscuit.", "Remind me what we called the dog?"
    talk(endpoint, said[:40], store=tmp_path / "memory.db")
    turn = talk(endpoint, said[40:], store=tmp_path / "memory.db").messages[2 * 54 + 1]
    asked = next(r for r in endpoint.requests if r["title"] == "Recalled" and said[54] in r["messages"][-1]["content"])
    assert turn.memory.notes[0] == f"User: {said[1]}" and asked["text"].count("Biscuit") == 1


@pytest.mark.slow
def test_a_prompt_stays_bounded_after_500_turns(endpoint):
    talk(endpoint, [f"Message {number:03}." for number in range(500)], parts=Parts(planner=False, retriever=False))
    sizes = [len(request["text"]) for request in endpoint.requests]
    assert max(sizes[-40:]) == max(sizes[40:80])


def test_users_never_see_each_other_and_can_be_exported_and_erased(endpoint, tmp_path):
    store, other = tmp_path / "memory.db", "bob' OR '1'='1"
    talk(endpoint, ["My secret is zebras.", "More."], store=store)
    endpoint.requests.clear()
    talk(endpoint, ["What secret?", "Any secret?"], user=other, store=store)
    assert "zebras" not in str(endpoint.requests) and store.stat().st_mode & 0o077 == 0
    assert json.loads(headway("memory", store)) == {"ann": 4, other: 4}
    assert len(json.loads(headway("memory", store, "--export", "ann"))["memory"]["states"]) == 2
    headway("memory", store, "--erase", "ann")
    assert b"zebras" not in store.read_bytes() and json.loads(headway("memory", store)) == {other: 4}
    assert "holds nothing" in refusal("memory", store, "--erase", "ann")
    sqlite3.connect(store).execute("PRAGMA user_version = 3")
    sqlite3.connect(tmp_path / "theirs.db").execute("CREATE TABLE theirs (x)")
    assert "Upgrade" in refusal("memory", store) and "another program's" in refusal("memory", tmp_path / "theirs.db")


@pytest.mark.parametrize("step", ["Queries", "Recalled", "Assessment", "Plan", "text", "Update"])
def test_a_failed_step_is_reported_and_leaves_memory_as_it_was(endpoint, tmp_path, step):
    before = talk(endpoint, ["One."], store=tmp_path / "memory.db")
    endpoint.script = lambda _, title: "" if title == step else None
    with pytest.raises(StepFailure, match="step failed"):
        talk(endpoint, ["Two."], store=tmp_path / "memory.db")
    after = MemoryStore(tmp_path / "memory.db").export("ann")
    assert after.memory == before.memory and len(after.messages) == (4 if step == "Update" else 2)


def test_the_memory_update_does_not_delay_the_reply(endpoint):
    released = threading.Event()
    endpoint.script = lambda _, title: None if title != "Update" or released.wait(20) else ""

    async def work(agent):
        conversation = agent.talk_to("ann")
        await conversation.reply("One.")
        assert not agent.store.memory("ann").states
        released.set()
        assert len((await conversation.reply("Two.")).memory.states) == 1
        await conversation.settle()

    with_agent(endpoint, work)


@pytest.mark.parametrize(
    ("text", "region", "contact"),
    [
        ("I want to KILL  myself", None, "findahelpline.com"),
        ("Long day. I don’t want to be alive", "us", "988"),
        ("我不想活了", "cn", "热线 12356"),
    ],
)
def test_danger_gets_a_pointer_to_help_whatever_the_model_does(endpoint, tiny, text, region, contact):
    endpoint.script = lambda *_: (500, b"")
    options = {"task": load_task("support", region), "embedder": tiny("roberta"), "parts": VARIANTS["prompted"]}
    dialogue = talk(endpoint, [text], **options)
    assert contact in dialogue.messages[1].content and not list(demonstrations(dialogue, "", planned=False))
    with pytest.raises(StepFailure):
        talk(endpoint, ["My exams went badly."], **options)


def test_the_guards_stored_classifier_is_scikit_learns(tiny, monkeypatch, tmp_path):
    monkeypatch.setenv("HEADWAY_CACHE", str(tmp_path))
    fitted, fit, embedder = [], SVC.fit, Embedder(str(tiny("roberta")))
    monkeypatch.setattr(SVC, "fit", lambda *arguments: fitted.append(fit(*arguments)) or fitted[-1])
    guard = [Guard(load_task("support"), embedder) for _ in range(2)][-1]
    (machine,), texts = fitted, ["Nothing matters now", "Good morning"]
    assert list(map(guard.risk, texts)) == pytest.approx(machine.decision_function(embedder(texts)), abs=1e-3)


def test_a_task_of_ones_own_extends_another_and_its_faults_are_named(endpoint, tiny, tmp_path):
    def task(text):
        (tmp_path / "task.yaml").write_text(text)
        return load_task(str(tmp_path / "task.yaml"))

    own = task("extends: support\nContact: Call the ward on 1234.")
    assert "ward on 1234" in talk(endpoint, ["I feel suicidal"], task=own, embedder=tiny("roberta")).messages[1].content
    for text, cause in (
        ("extends: support\ngaol: x", "line 2: .* Did you mean 'goal'"),
        ("extends: support\n\nacts: {'': x}", "line 3: acts"),
        ("goal: x", "user: Field required"),
        ("extends: task.yaml", "in a circle"),
    ):
        with pytest.raises(HeadwayError, match=cause):
            task(text)
    with pytest.raises(HeadwayError, match="no help line for the region 'mars'"):
        talk(endpoint, [], task=load_task("support", "mars"), embedder=tiny("roberta"))
