"""The whole agent against llama.cpp's server and Ollama, with the chat model whose file HEADWAY_TEST_GGUF names."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import pytest

from headway.agents.backends.base import StepFailure
from headway.agents.backends.usage import counting_tokens
from headway.agents.dycop import Agent
from headway.datamodules.schema import Message
from headway.datamodules.tasks import load_task
from headway.datamodules.text.prompts import PlainPrompt
from support.asking import ask
from support.commands import free_port, spawn, start

pytestmark = pytest.mark.slow
LONGEST_ANSWER = 500  # A very small model may never stop by itself.


@contextmanager
def serving(url, *command, env=None):
    process = start(*command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        for _ in range(600):
            assert process.poll() is None, f"{command[0]} ended"
            with suppress(OSError), urlopen(url):
                break
            time.sleep(0.2)
        yield
    finally:
        process.terminate()
        process.wait()


@contextmanager
def llama_cpp(gguf, context, _folder):
    port = free_port()
    flags = ["--port", port, "--ctx-size", context, "--parallel", 1, "--threads", 1, "--predict", LONGEST_ANSWER]
    with serving(f"http://127.0.0.1:{port}/health", "llama-server", "--model", gguf, "--host", "127.0.0.1", *flags):
        yield f"small@http://127.0.0.1:{port}/v1"


@contextmanager
def ollama(gguf, context, folder):
    address = f"127.0.0.1:{free_port()}"
    env = {"HOME": folder, "OLLAMA_MODELS": folder / "models", "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": 1}
    parameters = {"num_ctx": context, "num_thread": 1, "num_predict": LONGEST_ANSWER}
    lines = [f"FROM {gguf}", *(f"PARAMETER {name} {value}" for name, value in parameters.items())]
    (folder / "Modelfile").write_text("\n".join(lines))
    with serving(f"http://{address}/api/version", "ollama", "serve", env=env):
        spawn("ollama", "create", "small", env=env, cwd=folder)
        yield f"small@http://{address}/v1"


@pytest.fixture(params=["llama-server", "ollama"])
def server(request, tmp_path):
    """Gives a function that takes a context's length, and runs the server for a `with` block."""
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not on the PATH")
    if "HEADWAY_TEST_GGUF" not in os.environ:
        pytest.skip("HEADWAY_TEST_GGUF does not name a chat model's file")
    run = {"llama-server": llama_cpp, "ollama": ollama}[request.param]
    return lambda context: run(Path(os.environ["HEADWAY_TEST_GGUF"]).resolve(), context, tmp_path)


def test_the_agent_recalls_plans_replies_and_remembers(server, tiny):
    pieces = []

    async def talk(backend):
        task = load_task("support").model_copy(update={"safety": False})  # A random embedder would raise alarms.
        conversation = Agent(backend, task, embedder=tiny("roberta")).talk_to("ann")
        await conversation.reply("I lost my job today.")
        await conversation.settle()
        with counting_tokens() as tokens:
            turn = await conversation.reply("What should I do?", remember=False, on_text=pieces.append)
        return turn, tokens

    with server(4096) as model:
        turn, tokens = ask(model, talk, timeout=600)
    print(turn.model_dump_json(exclude_none=True), dict(tokens), sep="\n")
    assert turn.content and "".join(pieces) == turn.content
    assert turn.analysis and turn.plan.acts[0].parameters["content"]
    assert turn.memory.profile and turn.memory.notes and turn.memory.recalled
    assert tokens["prompt"] > 1000 and tokens["completion"] > len(pieces)


def test_a_long_dialogue_is_shortened_and_a_long_request_is_refused(server, caplog):
    exchange = [Message(role="user", content="I have had a long day."), Message(role="assistant", content="Oh?")]
    dialogue = PlainPrompt("Answer in one sentence.", [*exchange * 40, Message(role="user", content="Say goodbye.")])
    pieces = []

    async def work(backend):
        with pytest.raises(StepFailure, match="too long for the model's context"):
            await backend.text(PlainPrompt("Rate this.", request="one two three four " * 100))
        with counting_tokens() as tokens:
            assert await backend.text(dialogue, on_text=pieces.append) == "".join(pieces)
        return tokens

    with server(256) as model:
        tokens = ask(model, work, timeout=600)
    assert len(pieces) > 1
    assert 64 < tokens["prompt"] < 256 and "the oldest turns are left out" in caplog.text
