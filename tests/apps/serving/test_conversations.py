"""What OpenAI's client does, with its retries, edits and new chats, leaves the store as the client believes it is."""

import io
import json
import random
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest

from headway.agents.backends.base import BackendOptions
from headway.agents.memory_store import MemoryStore
from headway.agents.settings import VARIANTS
from headway.apps.assistant import Assistant
from headway.apps.server import build_app
from headway.apps.serving import conversations
from headway.apps.serving.turns import Question
from headway.core.errors import HeadwayError
from support.commands import ROOT, headway, refusal
from support.scripted_scorer import ScriptedScorer, history
from support.serving import client_of, quick_assistant, say, served

NO_RETRIES = BackendOptions(retries=0)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "memory.db"


@pytest.fixture
def assistant(endpoint, tiny, file):
    with quick_assistant(endpoint, tiny, file.parent, memory=file, options=NO_RETRIES) as assistant:
        yield assistant


@pytest.fixture
def client(assistant):
    with served(build_app(assistant, "", 8)) as url:
        yield client_of(url)


def as_messages(texts):
    return [message.model_dump(include={"role", "content"}) for message in history(*texts)]


def ask(client, *texts, opening=(), **options):
    """Send a history as a chat app does, and return it with the reply."""
    messages = [*opening, *as_messages(texts)]
    answer = client.chat.completions.create(model="headway", messages=messages, **{"user": "ann"} | options)
    pieces = [chunk.choices[0].delta for chunk in answer] if options.get("stream") else [answer.choices[0].message]
    return [*texts, "".join(piece.content or "" for piece in pieces)]


def stored(file, user="ann"):
    """The texts of each of the user's conversations, the oldest first."""
    store = MemoryStore(file)
    dialogues = [store.export(user, listing.name) for listing in reversed(store.conversations(user))]
    return [[message.content for message in dialogue.messages] for dialogue in dialogues]


def events(assistant, file):
    assistant.close()
    return len(MemoryStore(file).memory("ann").states)


def steps(endpoint, title):
    return [request["text"] for request in endpoint.requests if request["title"] == title]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("named", [False, True])
def test_a_request_that_times_out_and_is_retried_is_answered_and_stored_once(
    client, assistant, endpoint, file, named, stream
):
    options = {"extra_body": {"conversation": "work"} if named else None, "stream": stream}
    chat = ask(client, "Hello.", **options)
    attempts = []
    third_attempt = threading.Event()

    def count(request):
        attempts.append(request)
        if len(attempts) == 3:
            third_attempt.set()

    endpoint.script = lambda _, title: None if title != "Assessment" or third_attempt.wait(60) else ""
    counting = openai.DefaultHttpxClient(event_hooks={"request": [count]})
    impatient = client.with_options(timeout=0.2, max_retries=8, http_client=counting)
    chat = [*chat, *ask(impatient, *([] if named else chat), "I lost my job.", **options)[-2:]]
    assert len(attempts) >= 3 and len(steps(endpoint, "text")) == 2
    assert stored(file) == [chat] and events(assistant, file) == 2


def test_an_edited_message_replaces_what_followed_and_is_forgotten(client, assistant, endpoint, file):
    chat = ask(client, *ask(client, *ask(client, "Hello."), "I have a zebra."), "The zebra is ill.")
    endpoint.script = lambda _, title: (400, b"no") if title == "Plan" else None
    with pytest.raises(openai.InternalServerError):
        ask(client, *chat[:2], "I have a lion.")
    assert stored(file) == [chat]

    endpoint.script = lambda *_: None
    endpoint.requests.clear()
    edited = ask(client, *ask(client, *chat[:2], "I have a lion."), "What do I have?")
    assert "zebra" not in str(endpoint.requests) and "Note: User: I have a lion." in str(endpoint.requests)
    assert steps(endpoint, "Assessment")[0].count(" -> ") == 1
    assert stored(file) == [edited] and events(assistant, file) == 3 and b"zebra" not in file.read_bytes()


def test_a_regenerated_reply_takes_the_place_of_the_first(client, assistant, endpoint, file):
    replies = iter(f"This is reply {number}." for number in range(9))
    endpoint.script = lambda _, title: next(replies) if title == "text" else None
    ask(client, "Hello.")
    chat = ask(client, *ask(client, "Hello."), "And?")
    regenerated = ask(client, *chat[:-1])
    assert stored(file) == [regenerated] == [["Hello.", "This is reply 1.", "And?", "This is reply 3."]]
    assert events(assistant, file) == 2


def test_a_local_model_regenerates_another_reply(tiny):
    models = {"agent": str(tiny("qwen2")), "embedder": tiny("roberta"), "parts": VARIANTS["prompted"]}
    with Assistant(**models, options=BackendOptions(max_tokens=8, temperature=2)) as assistant:

        def replies(*seeds, user=None):
            questions = [Question(as_messages(["Good morning."]), user, seed=seed) for seed in seeds]
            return {assistant.submit(assistant.answer(question)).result().reply for question in questions}

        assert [len(replies(None, None)), len(replies(1, 2, 2)), len(replies(None, None, user="ann"))] == [1, 2, 2]


@pytest.mark.parametrize(
    "request_for",
    [
        lambda chat: [f"### Task:\nName this chat.\n<chat_history>\nUSER: {chat[0]}\nASSISTANT: {chat[1]}"],
        lambda chat: [f"Write a short title for: {chat[0]}"],
        lambda chat: [*chat, "Write a title for this chat."],
    ],
    ids=["quoting the chat", "quoting the user", "appended to the chat"],
)
def test_a_title_request_leaves_no_trace(client, assistant, endpoint, file, request_for):
    chat = ask(client, "I lost my job.")
    assert ask(client, *request_for(chat))[-1]
    chat = ask(client, *chat, "What now?")
    assert stored(file) == [chat] and events(assistant, file) == 2
    assert "title" not in steps(endpoint, "Recalled")[-1] + steps(endpoint, "text")[-1]


def test_a_late_title_request_deletes_nothing_but_an_edit_about_a_title_counts_once_it_goes_on(client, file):
    chat = ask(client, *ask(client, "I lost my job."), "What now?")
    assert ask(client, *chat[:2], "Write a title for this chat.")[-1]
    assert stored(file) == [chat]
    edited = ask(client, *ask(client, *chat[:2], "It was a good title."), "Another title, then?")
    assert stored(file) == [edited]


def test_a_new_chat_has_its_own_transcript_and_the_users_memory(client, endpoint, file):
    first = ask(client, *ask(client, "Hello."), "My dog is Biscuit.")
    answer = say(client, "Hello.", safety_identifier="ann", user="")
    assert "User: My dog is Biscuit." in answer.memory["notes"] and len(answer.memory["states"]) == 2
    assert [message["role"] for message in json.loads(steps(endpoint, "text")[-1])] == ["system", "user"]
    assert stored(file) == [first, ["Hello.", answer.choices[0].message.content]]


def test_chats_that_begin_alike_never_cut_each_other_short(client, endpoint, file):
    endpoint.script = lambda _, title: "Go on." if title == "text" else None
    first = ask(client, *ask(client, *ask(client, "Hi."), "One."), "More.")
    second = ask(client, *ask(client, "Hi."), "One.")
    either = ask(client, *second[:2], "Two.")
    assert stored(file) == [first, second, either]


def test_chats_that_open_with_the_same_examples_are_all_kept(client, file):
    examples = ["Is this an example?", "Yes, this is an example."]
    first = ask(client, *ask(client, *examples, "One."), "More.")
    second = ask(client, *examples, "Two.")
    second = ask(client, *second[:-1])
    assert stored(file) == [first, second]
    assert [first, second, ask(client, *examples, "Three.")] == stored(file)


def test_a_greeting_or_a_word_like_title_does_not_make_a_title_request(client, file):
    greeting = "Welcome to the shop. How can I help?"
    opening = [{"role": "assistant", "content": greeting}]
    chats = [[greeting, *ask(client, text, opening=opening)] for text in ("Hello", "A refund, please.")]
    chats.append(ask(client, "Hello, am I entitled to a refund?"))
    assert stored(file) == chats


@pytest.mark.parametrize("by_edit", [False, True])
def test_deleted_words_leave_the_replies_that_retrieved_them(client, assistant, file, by_edit):
    chat = ask(client, *ask(client, "Hello."), "I have a zebra.")
    other = say(client, "What do I have?", user="ann")
    assert "User: I have a zebra." in other.memory["notes"]
    if by_edit:
        ask(client, *chat[:2], "I have a lion.")
    else:
        _, oldest = MemoryStore(file).conversations("ann")
        assistant.submit(assistant.conversations.delete("ann", oldest.name)).result()
    memory = MemoryStore(file).last_reply("ann", other.conversation).memory
    assert memory.notes == ["User: Hello."] * by_edit and not memory.recalled
    assert b"zebra" not in file.read_bytes()


def test_a_client_may_trim_the_history_and_change_its_system_prompt(client, endpoint, file):
    chat = []
    for number in range(4):
        opening = [{"role": "system", "content": f"It is {number} o'clock."}]
        chat += ask(client, *chat[-2:], f"Message {number}.", opening=opening)[-2:]
    system, *history = (message["content"] for message in json.loads(steps(endpoint, "text")[-1]))
    assert "3 o'clock" in system and history[0] == "Message 2." and len(history) == 3
    assert stored(file) == [["It is 0 o'clock.", *chat]]


def test_in_a_named_conversation_a_repeated_word_is_a_new_turn_unless_its_position_says_not(client, endpoint, file):
    def yes(client=client, **more):
        return ask(client, "Yes.", extra_body={"conversation": "main", **more})

    chat = [*yes(), *yes()]
    assert yes(position=2) == chat[2:] and stored(file) == [chat]
    with pytest.raises(openai.ConflictError, match="has 4 messages, and not 0"):
        yes(position=0)
    failures = [(400, b"no")]
    endpoint.script = lambda _, title: failures.pop() if failures and title == "Plan" else None
    chat += yes(client.with_options(max_retries=1))
    assert stored(file) == [chat] and not failures


def test_a_version_1_dialogue_goes_on_and_is_never_cut_short(endpoint, tiny, file):
    with closing(sqlite3.connect(file)) as database:
        database.executescript((ROOT / "tests/stored/1/memory.sql").read_text())
    old = ["I lost my job.", "Said 0ec3051c.", "I sleep badly.", "Said d9c9b9c7."]
    with (
        quick_assistant(endpoint, tiny, file.parent, memory=file) as assistant,
        served(build_app(assistant, "", 8)) as url,
    ):
        client = client_of(url)
        answer = say(client, "And?", user="ann", extra_body={"conversation": "main"})
        assert answer.memory["profile"] == "profile b2033e07" and len(answer.memory["notes"]) == 2
        chat = ask(client, *old, "And?", answer.choices[0].message.content, "So?")
        branch = ask(client, *old[:2], "I sleep well.")
    assert stored(file) == [chat, branch]


def test_usage_tool_histories_and_requests_that_store_nothing(client, endpoint, file):
    answer = say(client, "Hello.", user="")
    assert (answer.usage.prompt_tokens, answer.usage.total_tokens, answer.conversation) == (30, 33, None)
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    *_, ending, last = say(client, "Hello.", user="ann", store=False, **streaming)
    assert ending.plan and not last.choices and last.usage == answer.usage

    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    used = [{"role": "assistant", "content": None, "tool_calls": [call]}, {"role": "tool", "content": "x"}]
    question, reply, thanks = as_messages(["Where is it?", "It is here.", "Thanks."])
    for messages in ([question, *used], [question, *used, reply, thanks]):
        assert client.chat.completions.create(model="headway", messages=messages).choices[0].message.content
    assert not MemoryStore(file).users()


def test_any_mixture_of_edits_failures_and_retries_leaves_the_store_and_the_curve_right(endpoint, tiny, file):
    draw = random.Random(0)
    chats = [[], []]
    options = {"steered": True, "memory": file, "parts": VARIANTS["prompted"], "options": NO_RETRIES}
    with quick_assistant(endpoint, tiny, file.parent, **options) as assistant:
        for number in range(60):
            chat = draw.choice(chats)
            kept = draw.choice([len(chat)] * 4 + [*range(2, len(chat), 2)][-3:])
            new = f"Message {number}, {draw.choice(['thanks', 'late'])}."
            elsewhere = [f"Late {number}.", f"Another model said {number}."] * (draw.random() < 0.2 and kept > 0)
            texts = [*chat[:kept], *elsewhere, new] if draw.random() < 0.8 or not chat else chat[:-1]
            fails = draw.random() < 0.15
            endpoint.script = lambda *_, fails=fails: (400, b"no") if fails else None
            asking = assistant.submit(assistant.answer(Question(as_messages(texts), "ann")))
            if not asking.exception():
                chat[:] = [*texts, asking.result().reply]
                retried = assistant.submit(assistant.answer(Question(as_messages(texts), "ann", is_retry=True)))
                assert retried.result() is asking.result()
                assert asking.result().forecast == pytest.approx(ScriptedScorer().forecasts([history(*chat)])[0])
            assert bool(asking.exception()) == fails and sorted(stored(file)) == sorted(filter(None, chats))


def test_a_turn_reads_only_its_own_messages_however_long_the_conversation(endpoint, tiny, file, monkeypatch):
    MemoryStore(file).add_turns("ann", 0, history(*map(str, range(400))))
    with quick_assistant(endpoint, tiny, file.parent, steered=True, memory=file) as assistant:
        assistant.reply("Hello.", "ann")
        loaded = []
        execute = MemoryStore._execute
        monkeypatch.setattr(MemoryStore, "_execute", lambda *a: loaded.extend(rows := execute(*a)) or rows)
        assistant.scorer.messages_read = 0
        assert len(assistant.reply("Thanks.", "ann").forecast) == 404
        assert assistant.scorer.messages_read == 3 and len(loaded) < 60


def test_idle_users_leave_ram(endpoint, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(conversations, "OPEN_CONVERSATIONS", 2)
    monkeypatch.setattr(conversations, "CONVERSATIONS_WITHOUT_FILE", 4)
    monkeypatch.setattr(conversations, "IDLE_SECONDS", 0.5)
    with quick_assistant(endpoint, tiny, tmp_path, parts=VARIANTS["prompted"]) as assistant:
        for user in "abcdaefa":
            assistant.reply("Hello.", user)
        held = assistant.conversations
        assert held.store.users() == {"a": 6, "d": 2, "e": 2, "f": 2} and len(held._open) <= 2
        deadline = time.monotonic() + 60
        while held._open and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not held._open and not held._locks


def test_a_user_who_is_erased_while_the_server_runs_is_forgotten(client, endpoint, file):
    named = {"extra_body": {"conversation": "main"}}
    for text in ("I have a zebra.", "It is ill."):
        ask(client, text, **named)
    headway("memory", file, "--erase=ann")
    chat = [*ask(client, "Hello.", **named), *ask(client, "What do I have?", **named)]
    assert "zebra" not in steps(endpoint, "Recalled")[-1] + steps(endpoint, "text")[-1] and stored(file) == [chat]


def test_one_failed_candidate_does_not_fail_the_turn(endpoint, tiny, tmp_path):
    failures = [(400, b"no")]
    endpoint.script = lambda _, title: failures.pop() if failures and title == "text" else None
    with quick_assistant(endpoint, tiny, tmp_path, steered=True, options=NO_RETRIES) as assistant:
        assert assistant.reply("Hello.").reply.startswith("Said") and not failures


def test_a_client_is_not_told_the_endpoints_address_or_the_stores_file(client, endpoint, file, caplog):
    endpoint.script = lambda _, title: (400, b"no") if title == "Plan" else None
    with pytest.raises(openai.InternalServerError, match="no usable answer") as failed_step:
        ask(client, "Hello.")
    with closing(sqlite3.connect(file)) as database:
        database.execute("DROP TABLE turns")
    with pytest.raises(openai.InternalServerError, match="memory store") as failed_store:
        ask(client, "Hello.")
    for private in (endpoint.model.partition("@")[2], str(file)):
        assert private in caplog.text and private not in f"{failed_step.value} {failed_store.value}"


def test_closing_waits_for_a_turn_and_then_refuses_more(assistant, endpoint, file):
    arrived = threading.Event()
    endpoint.script = lambda *_: arrived.set()
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(assistant.reply, "Hello.", "ann")
        assert arrived.wait(60) and events(assistant, file) == 1 and turn.result().reply
    with pytest.raises(HeadwayError, match="has been closed"):
        assistant.reply("Hello.")


def test_the_commands_know_conversations(endpoint, tiny, file, monkeypatch):
    chat = ["chat", "--agent", endpoint.model, "--embedder", tiny("roberta"), "--memory", file, "--name=ann"]
    for more, typed in (([], "Hello.\n"), (["--conversation=zoo"], "A zebra.\nA lion.\n"), ([], "Again.\n")):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        headway(*chat, *more)
    assert json.loads(headway("memory", file, "--list=ann")) == {"main": 4, "zoo": 4}
    zoo, main = map(json.loads, headway("memory", file, "--export=ann").splitlines())
    assert (zoo["id"], main["id"]) == ("ann/zoo", "ann")
    assert [len(reply["memory"].get("states", [])) for reply in main["messages"][1::2]] == [0, 3]
    assert [len(dialogue["memory"]["states"]) for dialogue in (zoo, main)] == [3, 4]
    assert json.loads(headway("memory", file, "--erase=ann", "--conversation=zoo")) == {"erased_messages": 4}
    assert len(MemoryStore(file).memory("ann").states) == 2
    assert 'no conversation "zoo"' in refusal("memory", file, "--export=ann", "--conversation=zoo")
    for flag in ("--port=1", "--host=localhost", "--queue=2", "--data=x"):
        assert f"{flag.partition('=')[0]} needs --web" in refusal(*chat, flag)
    assert "is for the terminal" in refusal(*chat, "--web", "--conversation=zoo")
