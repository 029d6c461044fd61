"""The agent behind an OpenAI-compatible API, with or without its chat page. The routes are in `serving/`."""

import logging
import os
import socket

from starlette.applications import Starlette

from headway.apps.assistant import Assistant
from headway.apps.serving.api import Api
from headway.apps.serving.gate import KEY_VARIABLE, Gate, is_loopback
from headway.apps.serving.page import ChatPage
from headway.core.errors import HeadwayError

log = logging.getLogger(__name__)


def build_app(assistant: Assistant, key: str, queue: int, page: ChatPage | None = None) -> Starlette:
    """Build the web application.

    Args:
        assistant: The agent that answers. If it has only a progression model, the chat route says so.
        key: The key that clients must send. If it is empty, they must address the server as localhost instead.
        queue: How many requests may be under way at once. Any more get the status 429.
        page: The page to serve at `/`.
    """
    gate = Gate(key, queue)
    routes = Api(assistant, gate).routes()
    if page:
        routes += page.routes(gate)
    return Starlette(routes=routes)


def server_key(host: str) -> str:
    """Return the key from the environment. It may be empty only if no other machine can reach `host`."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not key and not is_loopback(host):
        raise HeadwayError(f"Other machines can reach {host or 'that address'}. Set {KEY_VARIABLE} to a key for them.")
    return key


def listen(host: str, port: int) -> socket.socket:
    """Take the port. Call this before the models load, so that a port in use fails at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family)


def serve(app: Starlette, listener: socket.socket) -> None:
    """Serve the application on a socket from `listen`, until Ctrl-C."""
    import uvicorn

    host, port = listener.getsockname()[:2]
    host_in_url = f"[{host}]" if ":" in host else host
    log.info("Listening on http://%s:%d. Ctrl-C stops it.", host_in_url, port)
    config = uvicorn.Config(app, log_level="warning", lifespan="off")
    uvicorn.Server(config).run([listener])
