"""Headway's own server on a loopback port, and OpenAI's client for it."""

import threading
from contextlib import contextmanager
from unittest.mock import patch

import openai
import uvicorn

from headway.apps.assistant import Assistant
from headway.apps.server import listen
from support.scripted_scorer import ScriptedScorer


@contextmanager
def served(app, port=0):
    with listen("127.0.0.1", port) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def client_of(url, key="none"):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, timeout=120)


def say(client, text, **options):
    return client.chat.completions.create(model="headway", messages=[{"role": "user", "content": text}], **options)


def quick_assistant(endpoint, tiny, folder, steered=False, **options):
    """An agent on a mock endpoint. It has no guard, since a random encoder would raise alarms by chance."""
    task = folder / "task.yaml"
    task.write_text("extends: support\nsafety: false")
    options |= {"progression": "scripted", "rollouts": "2x1x1"} if steered else {}
    with patch("headway.apps.assistant.load_scorer", lambda *_, **__: ScriptedScorer()):
        return Assistant(agent=endpoint.model, embedder=tiny("roberta"), task=str(task), **options)
