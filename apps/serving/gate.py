"""What every request passes on its way to a handler: who may ask, how much at once, and what a failure becomes."""

import asyncio
import hmac
import ipaddress
import logging
import re
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from headway.agents.backends.base import EndpointUnusable, StepFailure
from headway.agents.memory_store import StoreFailure
from headway.apps.serving.conversations import OutOfStep
from headway.apps.serving.protocol import error_response
from headway.core.errors import HeadwayError, first_problem

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 2**20
BODY_SECONDS = 30  # A request's body must arrive within this time.
KEY_VARIABLE = "HEADWAY_SERVE_KEY"
_HOST_HEADER = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9.]+))(?::[0-9]+)?")
# These errors name the endpoint's address or the store's file, and a provider's answer may quote the key.
_SERVER_FAILURES = {
    EndpointUnusable: (502, "The server cannot use its model's endpoint."),
    StepFailure: (502, "The server got no usable answer from its model."),
    StoreFailure: (500, "The server cannot use its memory store."),
}

Handler = Callable[[Request], Awaitable[Response]]


class Refusal(HeadwayError):
    """A request is refused with this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def is_loopback(host: str) -> bool:
    """Tell whether a host name or an address can be reached only from this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _addressed_to_loopback(request: Request) -> bool:
    """Tell whether the request's one Host header names this machine.

    The header is read as it was sent. In `request.url`, the server's own address replaces one that cannot be parsed.
    """
    headers = request.headers.getlist("host")
    host = _HOST_HEADER.fullmatch(headers[0].lower()) if len(headers) == 1 else None
    return host is not None and is_loopback(host["ipv6"] or host["name"])


def status_and_message(error: Exception) -> tuple[int, str]:
    """Return what a client is told of a failure. One that is not the client's own doing is logged, not described."""
    if isinstance(error, ValidationError):
        return 400, f"{first_problem(error)}."
    if isinstance(error, Refusal):
        return error.status, str(error)
    for kind, (status, message) in _SERVER_FAILURES.items():
        if isinstance(error, kind):
            log.error("%s", error)
            return status, f"{message} Its log has the cause."
    if isinstance(error, HeadwayError):
        return 409 if isinstance(error, OutOfStep) else 400, str(error)
    log.error("A request failed.", exc_info=error)
    return 500, "The server failed. Its log has the cause."


async def read_json(request: Request) -> bytes:
    """Return the body, but refuse it as soon as it is over a limit."""
    # No HTML form can send this type, so no other site's form can post here.
    if not request.headers.get("content-type", "").startswith("application/json"):
        raise Refusal(415, "Send application/json.")
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for part in request.stream():
                body += part
                if len(body) > MAX_REQUEST_BYTES:
                    raise Refusal(413, f"A request may have {MAX_REQUEST_BYTES // 2**20} MiB.")
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, "The request came too slowly.") from None
    return bytes(body)


class Gate:
    """Admits requests.

    Args:
        key: The key that clients must send. If it is empty, they must address the server as localhost instead.
        queue: How many requests may be under way at once. Any more get the status 429.
    """

    def __init__(self, key: str, queue: int) -> None:
        self._key = key
        self._queue = queue
        self._under_way: set[object] = set()

    def guard(self, handle: Handler, queued: bool = True, needs_key: bool = True) -> Handler:
        """Return a handler that first makes the checks, and turns any failure into its HTTP status."""

        async def guarded(request: Request) -> Response:
            place = object()
            try:
                self._refuse_stranger(request, needs_key)
                if queued:
                    self._take(place)
                    request.state.place = place
                return await handle(request)
            except Exception as error:
                return error_response(*status_and_message(error))
            finally:
                self._under_way.discard(place)

        return guarded

    def hand_over(self, request: Request, work: asyncio.Future[Any]) -> None:
        """Give a request's place to work that may outlast its handler, as a streamed turn does."""
        self._under_way.remove(request.state.place)
        self._under_way.add(work)
        work.add_done_callback(self._under_way.remove)

    def _take(self, place: object) -> None:
        if len(self._under_way) >= self._queue:
            raise Refusal(429, f"The server is busy: it takes {self._queue} at once.")
        self._under_way.add(place)

    def _refuse_stranger(self, request: Request, needs_key: bool) -> None:
        if self._key:
            given = request.headers.get("authorization", "")
            if needs_key and not hmac.compare_digest(given.encode(), f"Bearer {self._key}".encode()):
                raise Refusal(401, "The key is missing or wrong.")
        elif not _addressed_to_loopback(request):
            # Without a key, a web page could reach this server through a name of its own.
            advice = f"To use another name, start the server with a key in {KEY_VARIABLE}, and send that key."
            raise Refusal(403, f"Use localhost or 127.0.0.1. {advice}")
