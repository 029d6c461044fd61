"""The agent behind an OpenAI-compatible API, and its chat page."""

import asyncio
import hmac
import ipaddress
import json
import logging
import os
import socket
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from headway.agents.backends.base import Listener, StepFailure
from headway.apps.assistant import Assistant, Turn
from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS, Role, joined_parts

log = logging.getLogger(__name__)
MAX_REQUEST_BYTES, MAX_MESSAGES, BODY_SECONDS = 2**20, 1000, 30
KEY_VARIABLE, MODEL = "HEADWAY_SERVE_KEY", "headway"


class _Said(BaseModel):
    role: Annotated[Role, BeforeValidator(lambda role: "system" if role == "developer" else role)]
    content: Annotated[str, Field(max_length=MAX_MESSAGE_CHARACTERS), BeforeValidator(joined_parts)]


class _Asked(BaseModel):
    messages: list[_Said] = Field(min_length=1, max_length=MAX_MESSAGES)
    user: str | None = Field(None, min_length=1, max_length=256)
    stream: bool | None = None
    n: int | None = Field(None, ge=1, le=1)


def _error(status: int, message: str) -> dict[str, Any]:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "code": status}}


def _refusal(status: int, message: str) -> Response:
    return JSONResponse(_error(status, message), status, {"Retry-After": "1"} if status == 429 else None)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def server_key(host: str) -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key or is_loopback(host)):
        raise HeadwayError(f"Other machines can reach {host or 'that address'}. Set {KEY_VARIABLE} to a key for them.")
    return key


def _event(head: dict[str, Any], delta: dict[str, str], **extra: Any) -> str:
    choice = {"index": 0, "delta": delta, "finish_reason": None if delta else "stop"}
    return f"data: {json.dumps(head | {'object': 'chat.completion.chunk', 'choices': [choice]} | extra)}\n\n"


def build_app(assistant: Assistant, key: str, queue: int, page: str | None = None, state_map: Any = None) -> Starlette:
    under_way: set[object] = set()  # requests, and turns that go on after their request has its response

    def stranger(request: Request) -> Response | None:
        if key:
            known = hmac.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {key}".encode())
            return None if known else _refusal(401, "The key is missing or wrong.")
        # Without a key, a web page could reach this server through a name of its own.
        return None if is_loopback(request.url.hostname or "") else _refusal(403, "Use localhost or 127.0.0.1.")

    async def body_of(request: Request) -> bytes:
        body = bytearray()
        async for part in request.stream():
            body += part
            if len(body) > MAX_REQUEST_BYTES:
                break
        return bytes(body)

    def guarded(work: Callable[[_Asked], Awaitable[Response]]) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            if refusal := stranger(request):
                return refusal
            if not request.headers.get("content-type", "").startswith("application/json"):  # no form can send that
                return _refusal(415, "Send application/json.")
            if len(under_way) >= queue:
                return _refusal(429, f"The server is busy: it takes {queue} at once.")
            under_way.add(place := object())
            try:
                if len(body := await asyncio.wait_for(body_of(request), BODY_SECONDS)) > MAX_REQUEST_BYTES:
                    return _refusal(413, f"A request may have {MAX_REQUEST_BYTES // 2**20} MiB.")
                return await work(_Asked.model_validate_json(body))
            except TimeoutError:
                return _refusal(408, "The request came too slowly.")
            except ValidationError as error:
                return _refusal(400, f"{first_problem(error)}.")
            except HeadwayError as error:
                return _refusal(502 if isinstance(error, StepFailure) else 400, str(error))
            finally:
                under_way.remove(place)

        return handle

    def beside_the_reply(turn: Turn) -> dict[str, Any]:
        extra = {name: value for name, value in vars(turn).items() if name not in ("reply", "states")}
        return extra | ({"path": state_map.path(np.stack(turn.states))} if state_map and turn.states else {})

    def answering(asked: _Asked, on_text: Listener | None = None) -> asyncio.Future[Turn]:
        work = assistant.answer(asked.model_dump()["messages"], asked.user, on_text)
        return asyncio.wrap_future(assistant.submit(work))

    async def stream(asked: _Asked, head: dict[str, Any]) -> Response:
        pieces: asyncio.Queue[str] = asyncio.Queue()

        def hand_over(piece: str) -> None:
            loop.call_soon_threadsafe(pieces.put_nowait, piece)

        async def events(piece: str) -> AsyncIterator[str]:
            yield _event(head, {"role": "assistant", "content": piece})
            while piece := await pieces.get():
                yield _event(head, {"content": piece})
            try:
                yield _event(head, {}, **beside_the_reply(turn.result()))
            except HeadwayError as error:
                yield f"data: {json.dumps(_error(502, str(error)))}\n\n"
            yield "data: [DONE]\n\n"

        loop, turn = asyncio.get_running_loop(), answering(asked, hand_over)
        turn.add_done_callback(lambda _: pieces.put_nowait(""))
        if not (first := await pieces.get()):
            turn.result()  # a failure before the first word still gets its status
        under_way.add(turn)
        turn.add_done_callback(under_way.remove)
        return StreamingResponse(events(first), media_type="text/event-stream")

    async def complete(asked: _Asked) -> Response:
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": MODEL}
        if asked.stream:
            return await stream(asked, head)
        turn = await answering(asked)
        choice = {"index": 0, "message": {"role": "assistant", "content": turn.reply}, "finish_reason": "stop"}
        return JSONResponse(head | {"object": "chat.completion", "choices": [choice]} | beside_the_reply(turn))

    async def score(asked: _Asked) -> Response:
        return JSONResponse(
            {"curve": await asyncio.wrap_future(assistant.submit(assistant.curve(asked.model_dump()["messages"])))}
        )

    async def models(request: Request) -> Response:
        model = {"id": MODEL, "object": "model", "created": 0, "owned_by": MODEL}
        return stranger(request) or JSONResponse({"object": "list", "data": [model]})

    async def home(request: Request) -> Response:
        return (not key and stranger(request)) or HTMLResponse(page, headers={"X-Frame-Options": "DENY"})

    routes = [
        Route("/v1/chat/completions", guarded(complete), methods=["POST"]),
        Route("/v1/score", guarded(score), methods=["POST"]),
        Route("/v1/models", models),
    ]
    return Starlette(routes=routes + [Route("/", home)] * bool(page))


def listen(host: str, port: int) -> socket.socket:
    """Before the models load, so that a port in use fails at once."""
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def serve(app: Starlette, listener: socket.socket) -> None:
    import uvicorn

    host, port = listener.getsockname()[:2]
    log.info("Listening on http://%s:%d. Ctrl-C stops it.", f"[{host}]" if ":" in host else host, port)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off")).run([listener])
