"""The server under load: tokens a second, the harm that one bad client does, memory, and very long conversations.

python benchmarks/serving.py [throughput] [neighbours] [memory] [length] [--agent MODEL] [--planned]

Clients and server share this process, and talk over loopback. Times are the process's CPU time, so that they hold on a
busy machine; with one thread, that is the time on an idle one.
"""

import argparse
import gc
import http.client
import json
import socket
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, redirect_stdout
from io import StringIO
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import uvicorn
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from headway.agents.backend import KINDS
from headway.agents.backends.base import Backend, BackendOptions
from headway.agents.memory_store import MemoryStore
from headway.agents.settings import DEFAULT_EMBEDDER, VARIANTS
from headway.apps.assistant import Assistant
from headway.apps.server import build_app, listen
from headway.cli.main import main as headway
from headway.core.host_memory import release_free_memory, tune_allocation
from headway.datamodules.corpora.sample import SOURCE
from headway.datamodules.schema import EventState, Memory, Message, said_by

CLIENTS = 32
ALONE = 8  # One client sends every fourth of the 32 clients' messages.
USERS = 9000
LENGTHS = (100, 10_000)
TIMED_TURNS = 15
(SAMPLE,) = SOURCE.read(SOURCE.bundled).groups.values()
OPENINGS = [said_by("user", dialogue.messages)[0].content for dialogue in SAMPLE]


class Scripted(Backend):
    """Answers at once, so that all of a turn's time is the server's, the store's and the encoders'."""

    async def complete(self, request, parse):
        fields = dict.fromkeys(("recalled", "analysis", "local_goal", "event", "emotion", "profile", "agenda"), "Text.")
        act = {"act": "providing_information", "parameters": {"content": "Text."}}
        answer = json.dumps(fields | {"queries": ["the dog"], "intensity": 2, "acts": [act]})
        return parse(answer if request.schema else f"Reply {time.monotonic_ns()}.")


class ScriptedKind(type(KINDS[-1])):
    def open(self, model, options):
        return Scripted(options)


@contextmanager
def served(assistant):
    with assistant, listen("127.0.0.1", 0) as listener:
        app = build_app(assistant, "", queue=2 * CLIENTS)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def post(port, text, **fields):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    body = json.dumps({"messages": [{"role": "user", "content": text}], **fields})
    connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
    return connection


def ask(port, text, **fields):
    with closing(post(port, text, **fields)) as connection:
        response = connection.getresponse()
        body = response.read()
    assert response.status == 200, body
    return body


def local_assistant(options, tokens=BackendOptions.max_tokens):
    parts = VARIANTS["dycop" if options.planned else "prompted"]
    return Assistant(agent=options.agent, parts=parts, options=BackendOptions(max_tokens=tokens))


def throughput(options):
    def rates(texts, clients):
        cpu, wall = time.process_time(), time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            usages = list(pool.map(lambda text: json.loads(ask(port, text))["usage"], texts))
        written = sum(usage["completion_tokens"] for usage in usages)
        read = sum(usage["prompt_tokens"] for usage in usages)
        by_cpu, by_wall = written / (time.process_time() - cpu), written / (time.perf_counter() - wall)
        print(f"{clients} at once wrote {written} tokens and read {read}")
        print(f"  {by_cpu:.1f} written a CPU second, and {by_wall:.1f} a second")
        return np.array([by_cpu, by_wall])

    with served(local_assistant(options)) as port:
        ask(port, "Hello.")
        texts = OPENINGS[:CLIENTS]
        alone = rates(texts[:: CLIENTS // ALONE], 1)
        by_cpu, by_wall = rates(texts, CLIENTS) / alone
    print(f"gain: {by_cpu:.1f} times by CPU time, {by_wall:.1f} times by the clock")


def neighbours(options):
    """Stream one reply beside each kind of bad client, and count the passes between its pieces."""
    assistant = local_assistant(options, tokens=32)
    reader = assistant.backends[options.agent].decoder.reader
    passes = []
    read = reader._read
    reader._read = lambda work: passes.append(None) or read(work)

    def sends_slowly():
        connection = socket.create_connection(("127.0.0.1", port))
        headers = "Host: localhost\r\nContent-Type: application/json\r\nContent-Length: 99"
        connection.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{headers}\r\n\r\n{{".encode())
        return connection

    def hangs_up():
        connection = post(port, OPENINGS[1], stream=True)
        threading.Timer(0.2, connection.close).start()
        return connection

    bad_clients = {
        "nobody": StringIO,
        "one who sends slowly": sends_slowly,
        "one who never reads": lambda: post(port, OPENINGS[1], stream=True),
        "one who hangs up": hangs_up,
        "one whose request fails": lambda: post(port, " "),
        "one with 1,500 words": lambda: post(port, "and so on " * 500),
    }
    with served(assistant) as port:
        for name, start in bad_clients.items():
            with closing(post(port, "Tell me a long story.", stream=True)) as connection:
                lines = (line for line in connection.getresponse() if line.strip())
                next(lines)
                with closing(start()):
                    marks = [(len(passes), time.process_time()) for _ in lines]
            most_passes, longest = np.max([np.subtract(after, before) for before, after in pairwise(marks)], axis=0)
            print(f"beside {name}: at most {most_passes:.0f} passes and {1000 * longest:.0f} ms between pieces")


def memory(options):
    """The model is a random Llama of one narrow layer, which has caches as any local model does."""
    with tempfile.TemporaryDirectory() as folder:
        tokenizer = AutoTokenizer.from_pretrained(options.agent)
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
        LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        assistant = Assistant(agent=folder, parts=VARIANTS["prompted"], options=BackendOptions(max_tokens=2))
    with served(assistant) as port, ThreadPoolExecutor(CLIENTS) as pool:
        for done in range(0, USERS, 1000):
            list(pool.map(lambda n: ask(port, f"I am guest {n}.", user=f"guest {n}"), range(done, done + 1000)))
            gc.collect()
            release_free_memory()  # The server does this every 90 seconds.
            resident = psutil.Process().memory_info().rss / 2**20
            print(f"after {done + 1000:,} users: {resident:.0f} MiB, and {sys.getallocatedblocks():,} Python objects")


def fill(file, user, length):
    """Store a conversation in which each of the user's messages is new, and each reply has its memory update."""
    store = MemoryStore(file)
    store._database.execute("PRAGMA synchronous = OFF")
    for number in range(0, length, 2):
        reply = Message(role="assistant", content="Go on.", memory=Memory())
        store.add_turns(user, number, [Message(role="user", content=f"Day {number}."), reply])
        store.add_update(store.last_id(user, "main"), EventState(event="work", emotion="calm"), "Text.", "Text.")


def length(options):
    """The whole agent, with its memory, retriever and guard, and three candidates that a forecast chooses among."""
    KINDS.insert(0, ScriptedKind("", takes=lambda model: model == "scripted"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with redirect_stdout(StringIO()):
            headway(["prepare", "sample", "--out", f"{folder}/data"])
            places = ["--data.path", f"{folder}/data", "--output", f"{folder}/forecast"]
            headway(
                ["train", "progression/best", *places, "--model.pretrained", DEFAULT_EMBEDDER, "--model.sentiment=null"]
            )
        for messages in LENGTHS:
            fill(folder / "memory.db", str(messages), messages)
        with served(Assistant(agent="scripted", progression=f"{folder}/forecast", memory=folder / "memory.db")) as port:
            seconds = {messages: [] for messages in LENGTHS}
            for text in OPENINGS[: 1 + TIMED_TURNS]:
                for messages in LENGTHS:
                    started = time.process_time()
                    ask(port, f"{text} {messages}", user=str(messages), conversation="main")
                    seconds[messages].append(time.process_time() - started)
    for messages, (first, *later) in seconds.items():
        print(f"at message {messages:,}: {1000 * median(later):.0f} ms a turn, after {first:.1f} s to open it")
    short, long = (median(seconds[messages][1:]) for messages in LENGTHS)
    print(f"ratio: {long / short:.2f}")


def main():
    parts = {part.__name__: part for part in (memory, throughput, neighbours, length)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)} (default: all)")
    parser.add_argument("--agent", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--planned", action="store_true", help="analyse and plan before each reply")
    options = parser.parse_args()
    tune_allocation()  # Every command does this. It bounds the caches of kernels.
    for name in options.parts or parts:
        print(f"# {name}", flush=True)
        parts[name](options)


if __name__ == "__main__":
    main()
