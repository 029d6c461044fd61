"""The agent behind an OpenAI-compatible API, and its chat page."""

import asyncio
import hmac
import ipaddress
import json
import logging
import os
import re
import socket
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from headway.agents.backends.base import Listener, StepFailure
from headway.apps.assistant import Assistant, Turn
from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.dialects import standard_message
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS, Role, ToolCall

if TYPE_CHECKING:
    from headway.evaluation.progression.state_map import StateMap

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 2**20
MAX_MESSAGES = 1000
BODY_SECONDS = 30  # A request's body must arrive within this time.
KEY_VARIABLE = "HEADWAY_SERVE_KEY"
MODEL = "headway"  # Clients see the assistant under this name.
_END_OF_REPLY = ""  # No piece of a reply is empty, so this can mark the end of the pieces.
_HOST_HEADER = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9.]+))(?::[0-9]+)?")

Json = dict[str, Any]


class _ChatMessage(BaseModel):
    """The fields of a message that a client may set. The last two tell tool use and thoughts from speech."""

    role: Role
    content: str = Field(max_length=MAX_MESSAGE_CHARACTERS)
    reasoning: str | None = None
    tool_calls: list[ToolCall] | None = None


class _ChatRequest(BaseModel):
    """The fields of an OpenAI request that the server reads. It ignores the others."""

    messages: list[Annotated[_ChatMessage, BeforeValidator(standard_message)]] = Field(
        min_length=1, max_length=MAX_MESSAGES
    )
    user: str | None = Field(None, min_length=1, max_length=256)
    stream: bool | None = None
    n: int | None = Field(None, ge=1, le=1)

    def plain_messages(self) -> list[Json]:
        return [message.model_dump() for message in self.messages]


def _error(status: int, message: str) -> Json:
    """Word an error as OpenAI's API does."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "code": status}}


def _error_response(status: int, message: str) -> Response:
    headers = {"Retry-After": "1"} if status == 429 else None
    return JSONResponse(_error(status, message), status, headers)


def _event(data: Json) -> str:
    """Format one server-sent event."""
    return f"data: {json.dumps(data)}\n\n"


def _chunk(header: Json, delta: dict[str, str]) -> Json:
    """Build one chunk of a streamed completion. An empty `delta` makes it the last."""
    choice = {"index": 0, "delta": delta, "finish_reason": None if delta else "stop"}
    return header | {"object": "chat.completion.chunk", "choices": [choice]}


async def _read_body(request: Request) -> bytes:
    """Read the body, but stop as soon as it is over the limit."""
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > MAX_REQUEST_BYTES:
            break
    return bytes(body)


def _addressed_to_loopback(request: Request) -> bool:
    """Tell whether the request's one Host header names this machine.

    The header is read as it was sent. In `request.url`, the server's own address replaces one that cannot be parsed.
    """
    headers = request.headers.getlist("host")
    host = _HOST_HEADER.fullmatch(headers[0].lower()) if len(headers) == 1 else None
    return host is not None and is_loopback(host["ipv6"] or host["name"])


class _Api:
    """The handlers of the routes, with the checks that come before them. `build_app` explains the arguments."""

    def __init__(
        self, assistant: Assistant, key: str, queue: int, page: str | None, state_map: "StateMap | None"
    ) -> None:
        self.assistant = assistant
        self.key = key
        self.queue = queue
        self.page = page
        self.state_map = state_map
        # This holds the requests being handled, and the streamed turns that go on after their handler has returned.
        self.under_way: set[object] = set()

    async def completions(self, request: Request) -> Response:
        return await self._check_and_handle(request, self._complete)

    async def score(self, request: Request) -> Response:
        return await self._check_and_handle(request, self._score)

    async def models(self, request: Request) -> Response:
        refusal = self._refuse_stranger(request)
        if refusal:
            return refusal
        model = {"id": MODEL, "object": "model", "created": 0, "owned_by": MODEL}
        return JSONResponse({"object": "list", "data": [model] if self.assistant.has_agent else []})

    async def home(self, request: Request) -> Response:
        # A browser cannot send a key when it opens a page. So the page is served without one, and asks for it.
        refusal = None if self.key else self._refuse_stranger(request)
        if refusal:
            return refusal
        return HTMLResponse(self.page, headers={"X-Frame-Options": "DENY"})

    def _refuse_stranger(self, request: Request) -> Response | None:
        """Return the refusal of a client that may not use the server, or None for one that may."""
        if self.key:
            given = request.headers.get("authorization", "")
            if not hmac.compare_digest(given.encode(), f"Bearer {self.key}".encode()):
                return _error_response(401, "The key is missing or wrong.")
        elif not _addressed_to_loopback(request):
            # Without a key, a web page could reach this server through a name of its own.
            advice = f"To use another name, start the server with a key in {KEY_VARIABLE}, and send that key."
            return _error_response(403, f"Use localhost or 127.0.0.1. {advice}")
        return None

    async def _check_and_handle(
        self, request: Request, handle: Callable[[_ChatRequest], Awaitable[Response]]
    ) -> Response:
        """Admit and parse a POST request, give it to `handle`, and turn any failure into its HTTP status."""
        refusal = self._refuse_stranger(request)
        if refusal:
            return refusal
        # No HTML form can send this type, so no other site's form can post here.
        if not request.headers.get("content-type", "").startswith("application/json"):
            return _error_response(415, "Send application/json.")
        if len(self.under_way) >= self.queue:
            return _error_response(429, f"The server is busy: it takes {self.queue} at once.")

        place = object()
        self.under_way.add(place)
        try:
            body = await asyncio.wait_for(_read_body(request), BODY_SECONDS)
            if len(body) > MAX_REQUEST_BYTES:
                return _error_response(413, f"A request may have {MAX_REQUEST_BYTES // 2**20} MiB.")
            return await handle(_ChatRequest.model_validate_json(body))
        except TimeoutError:
            return _error_response(408, "The request came too slowly.")
        except ValidationError as error:
            return _error_response(400, f"{first_problem(error)}.")
        except StepFailure as failure:
            return _error_response(502, str(failure))
        except HeadwayError as error:
            return _error_response(400, str(error))
        finally:
            self.under_way.remove(place)

    async def _score(self, asked: _ChatRequest) -> Response:
        scoring = self.assistant.submit(self.assistant.outlook(asked.plain_messages()))
        return JSONResponse(await asyncio.wrap_future(scoring))

    async def _complete(self, asked: _ChatRequest) -> Response:
        header = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": MODEL}
        if asked.stream:
            return await self._stream(asked, header)
        turn = await self._start_turn(asked)
        choice = {"index": 0, "message": {"role": "assistant", "content": turn.reply}, "finish_reason": "stop"}
        completion = header | {"object": "chat.completion", "choices": [choice]}
        return JSONResponse(completion | self._extra_fields(turn))

    def _start_turn(self, asked: _ChatRequest, on_text: Listener | None = None) -> asyncio.Future[Turn]:
        """Start the turn on the assistant's event loop, and return a future that the server's loop can await."""
        answering = self.assistant.answer(asked.plain_messages(), asked.user, on_text)
        return asyncio.wrap_future(self.assistant.submit(answering))

    async def _stream(self, asked: _ChatRequest, header: Json) -> Response:
        """Start the turn, and respond as soon as the first piece of the reply is there."""
        loop = asyncio.get_running_loop()
        pieces: asyncio.Queue[str] = asyncio.Queue()

        def hand_over(piece: str) -> None:
            # This is called on another thread, and the queue is not thread-safe.
            loop.call_soon_threadsafe(pieces.put_nowait, piece)

        turn = self._start_turn(asked, hand_over)
        turn.add_done_callback(lambda _: pieces.put_nowait(_END_OF_REPLY))
        first_piece = await pieces.get()
        if first_piece == _END_OF_REPLY:
            turn.result()  # This raises if the turn failed, so a failure before the first word still gets its status.
        self.under_way.add(turn)
        turn.add_done_callback(self.under_way.remove)
        return StreamingResponse(self._events(header, first_piece, pieces, turn), media_type="text/event-stream")

    async def _events(
        self, header: Json, first_piece: str, pieces: asyncio.Queue[str], turn: asyncio.Future[Turn]
    ) -> AsyncIterator[str]:
        """Yield an event for each piece of the reply, and then one with the extra fields or with the turn's error."""
        yield _event(_chunk(header, {"role": "assistant", "content": first_piece}))
        while (piece := await pieces.get()) != _END_OF_REPLY:
            yield _event(_chunk(header, {"content": piece}))
        try:
            yield _event(_chunk(header, {}) | self._extra_fields(turn.result()))
        except HeadwayError as error:
            yield _event(_error(502, str(error)))
        yield "data: [DONE]\n\n"

    def _extra_fields(self, turn: Turn) -> Json:
        """Return what Headway adds to OpenAI's answer. The states are sent only as a path on the map."""
        fields = {name: value for name, value in vars(turn).items() if name not in ("reply", "states")}
        if self.state_map and turn.states:
            fields["path"] = self.state_map.path(np.stack(turn.states))
        return fields


def build_app(
    assistant: Assistant, key: str, queue: int, page: str | None = None, state_map: "StateMap | None" = None
) -> Starlette:
    """Build the web application.

    Args:
        assistant: The agent that answers. If it has only a progression model, the chat route says so.
        key: The key that clients must send. If it is empty, they must address the server as localhost instead.
        queue: How many requests may be under way at once. Any more get the status 429.
        page: The HTML to serve at `/`.
        state_map: The map on which each answer gives the dialogue's path.
    """
    api = _Api(assistant, key, queue, page, state_map)
    routes = [
        Route("/v1/chat/completions", api.completions, methods=["POST"]),
        Route("/v1/score", api.score, methods=["POST"]),
        Route("/v1/models", api.models),
    ]
    if page:
        routes.append(Route("/", api.home))
    return Starlette(routes=routes)


def is_loopback(host: str) -> bool:
    """Tell whether a host name or an address can be reached only from this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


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
