"""The time from a user's message to the first token of the agent's reply, against the same steps by `generate`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from headway.agents.memory_store import MemoryStore
from headway.datamodules.reading.jsonl import read_dialogues

from timing import ENVIRONMENT, Row, Timing, finish, in_child

TURNS, TIMED = {"small": 8, "large": 24}, 2  # the user's last messages are typed: one to open the chat, then these
REPLY_TOKENS = 48
PEERS = {"peer plain": None, "peer with prompt lookup": 5}


def _open_store(dialogues, folder):
    """Store the earlier turns, and return the messages to type."""
    (dialogue,) = read_dialogues(Path(dialogues))
    earlier = dialogue.messages[: -2 * TIMED - 1]
    MemoryStore(Path(folder, "memory.db")).add_turns("user", 0, earlier)
    return [" ".join(message.content.split()) for message in dialogue.messages[len(earlier) :: 2]]


def _until_idle(process):
    """People type more slowly than the memory is updated."""
    while process.cpu_percent(0.3) > 20:
        continue


def recording(backend):
    """A list that gains each request's prompt, and its search."""
    asked, search = [], backend._search

    def recorded(tree, tokens, *more):
        asked.append((tokens, search(tree, tokens, *more)))
        return asked[-1][1]

    backend._search = recorded
    return asked


def talk(watch, model, embedder, dialogues):
    from headway.agents.backends.base import BackendOptions
    from headway.apps.assistant import Assistant

    options, steps = BackendOptions(max_tokens=REPLY_TOKENS), []
    with tempfile.TemporaryDirectory() as folder:
        opening, *timed = _open_store(dialogues, folder)
        with Assistant(agent=model, embedder=embedder, memory=Path(folder, "memory.db"), options=options) as assistant:
            asked = recording(assistant.backends[model])
            assistant.reply(opening, on_text=len)
            for text in timed:
                _until_idle(psutil.Process())
                asked.clear()
                with watch:
                    if assistant.reply(text, on_text=lambda _: watch.__exit__()).safety:
                        raise SystemExit("The safety guard answered, so no step was timed. Try another --seed.")
                *planning, (reply, _) = asked[:5]
                steps += [*((prompt, len(found.tokens) + found.stopped) for prompt, found in planning), (reply, 1)]
    return steps


def chat(model, embedder, dialogues):
    with tempfile.TemporaryDirectory() as folder:
        texts, started, waits = _open_store(dialogues, folder), time.perf_counter(), []
        words = [
            f"--agent={model}",
            f"--embedder={embedder}",
            f"--memory={folder}/memory.db",
            f"--max-new-tokens={REPLY_TOKENS}",
        ]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [sys.executable, "-m", "headway.cli", "chat", *words], env=ENVIRONMENT, bufsize=0, **pipes
        )
        next(line for line in process.stderr if line.startswith(b"Type a message"))
        start_up = time.perf_counter() - started
        for text in texts:
            started = time.perf_counter()
            process.stdin.write(f"{text}\n".encode())
            process.stdout.read(1)
            waits.append(time.perf_counter() - started)
            _until_idle(psutil.Process(process.pid))
            process.stdout.read(2**16)
        process.stdin.close()
        return Timing(sum(waits[1:]), start_up, finish(process))


def rows(_, inputs, size):
    given = {
        "model": inputs.chat_model,
        "embedder": inputs.embedder,
        "dialogues": inputs.opening("esconv", TURNS[size]),
    }
    api = in_child("agent_turn.talk", **given)
    peers = {
        name: in_child("stock_inference.requests", model=inputs.chat_model, asked=api.result, lookup=lookup)
        for name, lookup in PEERS.items()
    }
    best, work = min(peers, key=lambda name: peers[name].seconds), f"{TIMED} agent turns, to the first token"
    return [Row(work, f"{TURNS[size]} turns", 2, peers[best], api, chat(**given), best)]
