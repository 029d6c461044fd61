"""What the environment says of a user's OpenAI account goes to OpenAI alone."""

import asyncio

import pytest

from headway.agents.backends.base import BackendOptions
from headway.agents.backends.endpoint import Endpoint
from headway.datamodules.text.prompts import PlainPrompt
from support.servers import ChatServer, serving


@pytest.fixture(autouse=True)
def account(monkeypatch):
    for name in ("ORG_ID", "PROJECT_ID", "API_KEY", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: private-header\nAuthorization: Bearer private-token")
    monkeypatch.setenv("HEADWAY_API_KEY", "own-key")


def test_another_endpoint_gets_none_of_it():
    server = ChatServer()
    received = []

    def answer(request, body):
        received.append(str(request.headers))
        return server(request, body)

    async def ask(url):
        endpoint = Endpoint("mock", url, BackendOptions())
        await endpoint.text(PlainPrompt("Be kind.", request="Hello."))
        await endpoint.close()

    with serving(answer) as url:
        asyncio.run(ask(f"{url}/v1"))
    assert server.keys == {"Bearer own-key"} and "private" not in "".join(received)


def test_the_client_for_openai_keeps_it():
    client = Endpoint("model", "https://api.openai.com/v1", BackendOptions())._connection.client  # Nothing is sent.
    assert client.default_headers["OpenAI-Organization"] == "private-ORG_ID"
