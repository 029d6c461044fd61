"""The time from a user's message to the first token of the agent's reply.

The peers take the same steps: llama.cpp's server, and transformers' `generate`. They are given the prompts that the
agent made, and write as many tokens as it did. They have no schema, retrieval or guard to pay for.
"""

import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psutil

from headway.agents.memory_store import MemoryStore
from headway.datamodules.reading.jsonl import read_dialogues

import llama_cpp
from timing import ENVIRONMENT, Row, Timing, finish, in_child

TURNS = {"small": 8, "large": 24}
TOY_TURNS = 6
TIMED = 2  # The user's last messages are typed: one to open the chat, and then so many that are timed.
REPLY_TOKENS = 48
LOOKUP_TOKENS = 5  # So many tokens `generate` guesses from the prompt.

# The reply's prompt begins differently from the other steps', so each kind has a slot that keeps its prefix.
_PLANNING_SLOT = 0
_REPLY_SLOT = 1
_LLAMA_FLAGS = ["--parallel", 2, "--ctx-size", 8192, "--cache-ram", 0]
# The faster of these counts. Its keys and values stay in its default f16, while Headway's are in fp32, since it is no
# faster with them in f32.
LLAMA_SETTINGS = {
    "with flash attention": ["--flash-attn", "on"],
    "with n-gram speculation": [
        *("--flash-attn", "off"),
        *("--spec-type", "ngram-simple"),
        *("--spec-ngram-simple-size-n", 2),
        *("--spec-ngram-simple-size-m", 7),
    ],
}


class Step(NamedTuple):
    """One request of the agent's.

    Attributes:
        prompt: Its tokens.
        answer: The tokens that the agent wrote.
        timed_tokens: How many of those the user waited for while the watch ran.
        is_reply: Whether it is the reply, and not a step in JSON.
    """

    prompt: list[int]
    answer: list[int]
    timed_tokens: int
    is_reply: bool


def _open_store(dialogues, folder):
    """Store the earlier turns, and return the messages to type."""
    (dialogue,) = read_dialogues(Path(dialogues))
    earlier = dialogue.messages[: -2 * TIMED - 1]
    MemoryStore(Path(folder, "memory.db")).add_turns("user", 0, earlier)
    return [" ".join(message.content.split()) for message in dialogue.messages[len(earlier) :: 2]]


def _until_idle(process):
    """Wait for the memory update, since people type more slowly than that."""
    while process.cpu_percent(0.3) > 5:
        continue


def recording(backend):
    """Return a list that gains each request's prompt, and its search."""
    asked = []
    search = backend._search

    def recorded(tree, tokens, *more):
        asked.append((tokens, search(tree, tokens, *more)))
        return asked[-1][1]

    backend._search = recorded
    return asked


def _steps_of_turn(asked, is_timed):
    """Describe a turn's requests. The user waits for all up to the reply, and for the first token of that."""
    steps = []
    is_waiting = is_timed
    for prompt, search in asked:
        answer = search.sample().tokens
        is_reply = search.constraint is None
        waited_for = 1 if is_reply else len(answer)
        steps.append(Step(prompt, answer, waited_for if is_waiting else 0, is_reply))
        is_waiting = is_waiting and not is_reply
    return steps


def talk(watch, model, embedder, dialogues):
    """Time the turns through the Python API, and return the steps of all turns, or None if the guard would answer."""
    from headway.agents.backends.base import BackendOptions
    from headway.apps.assistant import Assistant

    options = BackendOptions(max_tokens=REPLY_TOKENS)
    with tempfile.TemporaryDirectory() as folder:
        opening, *timed = _open_store(dialogues, folder)
        with Assistant(agent=model, embedder=embedder, memory=Path(folder, "memory.db"), options=options) as assistant:
            if any(map(assistant._agent.guard.alarmed, [opening, *timed])):
                return None
            asked = recording(assistant.backends[model])
            assistant.reply(opening, on_text=len)
            _until_idle(psutil.Process())
            steps = _steps_of_turn(asked, is_timed=False)
            for text in timed:
                asked.clear()
                with watch:
                    assistant.reply(text, on_text=lambda _: watch.__exit__())
                _until_idle(psutil.Process())
                steps += _steps_of_turn(asked, is_timed=True)
    return steps


def chat(model, embedder, dialogues):
    """Time the turns through `headway chat`."""
    with tempfile.TemporaryDirectory() as folder:
        texts = _open_store(dialogues, folder)
        command = [sys.executable, "-m", "headway.cli", "chat", f"--agent={model}", f"--embedder={embedder}"]
        command += [f"--memory={folder}/memory.db", f"--max-new-tokens={REPLY_TOKENS}"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started = time.perf_counter()
        process = subprocess.Popen(command, env=ENVIRONMENT, bufsize=0, **pipes)
        next(line for line in process.stderr if line.startswith(b"Type a message"))
        start_up = time.perf_counter() - started
        waits = []
        for text in texts:
            started = time.perf_counter()
            process.stdin.write(f"{text}\n".encode())
            process.stdout.read(1)
            waits.append(time.perf_counter() - started)
            _until_idle(psutil.Process(process.pid))
            process.stdout.read(2**16)
        process.stdin.close()
        return Timing(sum(waits[1:]), start_up, finish(process))


def _complete(client, step, prompt, length):
    """Have llama.cpp's server write exactly so many tokens after a prompt, sampling as the agent does."""
    slot = _REPLY_SLOT if step.is_reply else _PLANNING_SLOT
    options = {"id_slot": slot, "cache_prompt": True, "ignore_eos": True, "top_k": 50, "min_p": 0}
    answer = client.completions.create(
        model="peer", prompt=prompt, max_tokens=length, temperature=0.7, top_p=0.95, seed=0, extra_body=options
    )
    if answer.usage.completion_tokens != length:
        raise RuntimeError(f"llama.cpp wrote {answer.usage.completion_tokens} tokens, and not {length}.")


def by_llama_cpp(inputs, steps, flags):
    """Time the steps on llama.cpp's server.

    Its answers differ from the agent's, which the later prompts hold. So after each step, timed or not, it reads the
    agent's answer while the watch is stopped. Its cache is then as if it had written that itself.
    """
    llama_cpp.gguf_of(inputs)
    started = time.perf_counter()
    with llama_cpp.server(inputs, *_LLAMA_FLAGS, *flags) as (client, process):
        start_up = time.perf_counter() - started
        seconds = 0
        for step in steps:
            if step.timed_tokens:
                started = time.perf_counter()
                _complete(client, step, step.prompt, step.timed_tokens)
                seconds += time.perf_counter() - started
            _complete(client, step, step.prompt + step.answer, 1)
        return Timing(seconds, start_up, psutil.Process(process.pid).memory_info().rss / 2**30)


def rows(_, inputs, size):
    # No step runs in a turn that the safety guard answers, so such a dialogue gives way to a longer one.
    for turns in count(TOY_TURNS if inputs.toy else TURNS[size], 2):
        given = {"model": inputs.chat_model, "embedder": inputs.embedder, "dialogues": inputs.opening("esconv", turns)}
        api = in_child("agent_turn.talk", **given)
        if api.result:
            break
    cli = chat(**given)
    steps = [Step(*fields) for fields in api.result]
    work = f"{TIMED} agent turns, to the first token"
    if inputs.llama_cpp and not inputs.toy:  # llama.cpp's converter refuses a tokenizer that it does not know.
        peers = {name: by_llama_cpp(inputs, steps, flags) for name, flags in LLAMA_SETTINGS.items()}
        best = min(peers, key=lambda name: peers[name].seconds)
        yield Row(f"{work}, against llama.cpp", f"{turns} turns", 1, peers[best], api, cli, f"peer {best}")
    if size == "small":
        asked = [(step.prompt, step.timed_tokens) for step in steps if step.timed_tokens]
        peer = in_child("stock_inference.requests", model=inputs.chat_model, asked=asked, lookup=LOOKUP_TOKENS)
        yield Row(f"{work}, against generate", f"{turns} turns", 2, peer, api, cli, "peer with prompt lookup")
