"""The chat page's files, and the routes under /page through which it lists, reads and deletes conversations."""

import asyncio
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from headway.apps.assistant import DEFAULT_USER, Assistant
from headway.apps.serving.gate import Gate, Refusal
from headway.apps.serving.protocol import MAX_NAME_CHARACTERS, Json, JsonResponse
from headway.datamodules.corpus import Corpus
from headway.datamodules.preparation.acceptability import with_acceptability
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS
from headway.evaluation.reports.outlook import Units
from headway.evaluation.reports.pages import TEMPLATES
from headway.models.scorers.base import Scorer

if TYPE_CHECKING:
    from headway.evaluation.progression.state_map import StateMap

log = logging.getLogger(__name__)

SHOWN_MESSAGES = 200  # The page shows so many of a conversation's latest messages.
_STATIC = Path(__file__).with_name("static")
_FILES = {file.name: file for file in (*_STATIC.iterdir(), TEMPLATES / "elements.js", TEMPLATES / "plots.js")}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_FILE_HEADERS = {
    # The page runs only its own files, and talks only to this server.
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}
_PRIVATE = {"Cache-Control": "no-store"}


def _draw_map(scorer: Scorer | None, data: Path | None) -> "StateMap | None":
    if data is None or scorer is None:
        return None
    from headway.evaluation.progression.state_map import StateMap

    training = with_acceptability(Corpus(data).read())["train"]
    if not training:
        return None
    log.info("Drawing the map.")
    return StateMap(scorer, training)


def _scale(scorer: Scorer | None) -> Json | None:
    """Describe the chart's vertical axis. It spans the outcome's whole range, so that a small move looks small."""
    if scorer is None:
        return None
    if scorer.forecaster is None:
        return Units()._asdict() | {"label": None, "range": [-1, 1], "usual": 0}
    outcome = scorer.forecaster.outcome
    scale = {"label": outcome.label, "range": [outcome.lowest, outcome.highest], "usual": outcome.mean}
    return Units.of(outcome)._asdict() | scale


def _parameter(request: Request, name: str) -> str:
    value = request.query_params.get(name, "")
    if not 0 < len(value) <= MAX_NAME_CHARACTERS:
        raise Refusal(400, f"A {name}'s name must have from 1 to {MAX_NAME_CHARACTERS} characters.")
    return value


class ChatPage:
    """The page of `chat --web`.

    Args:
        assistant: Its progression model draws the map. With `cache_until_first_message`, that model can use what
            training left in the cache, and need not read the corpus again.
        data: The prepared corpus whose training dialogues the map shows.
        user: The only user whose conversations the page shows. Without one, a visitor may choose a name.
    """

    def __init__(self, assistant: Assistant, data: Path | None = None, user: str | None = None) -> None:
        self._assistant = assistant
        self._user = user
        self._map = _draw_map(assistant.scorer, data)

    def routes(self, gate: Gate) -> list[Route]:
        """Return the routes, each behind the gate."""
        # A browser cannot send a key when it opens a page. So the files, which hold no data, are served without one.
        file = gate.guard(self._file, queued=False, needs_key=False)
        return [
            Route("/", file),
            Route("/static/{name}", file),
            Route("/page/settings", gate.guard(self._settings, queued=False)),
            Route("/page/conversations", gate.guard(self._list)),
            Route("/page/conversation", gate.guard(self._read)),
            Route("/page/conversation", gate.guard(self._delete), methods=["DELETE"]),
        ]

    async def _file(self, request: Request) -> Response:
        file = _FILES.get(request.path_params.get("name", "index.html"))
        if file is None:
            raise Refusal(404, "There is no such file.")
        return FileResponse(file, headers=_FILE_HEADERS, media_type=_MEDIA_TYPES[file.suffix])

    async def _settings(self, request: Request) -> Response:
        agent = self._assistant.conversations.agent
        settings = {
            "user": self._user or DEFAULT_USER,
            "user_is_fixed": bool(self._user),
            "is_on_disk": agent.store.path is not None,
            "goal": agent.task.goal if agent.parts.planner else None,
            "has_rollouts": bool(agent.steering and agent.steering.planner),
            "most_characters": MAX_MESSAGE_CHARACTERS,
            "scale": _scale(self._assistant.scorer),
            "map": None,
        }
        if self._map:
            drawing = self._map.drawing()
            settings["map"] = {"points": drawing["points"][2], "acceptability": drawing["acceptability"]}
        return JsonResponse(settings, headers=_PRIVATE)

    def _user_of(self, request: Request) -> str:
        user = _parameter(request, "user")
        if self._user and user != self._user:
            raise Refusal(403, "The server now has another user. Reload the page.")
        return user

    async def _list(self, request: Request) -> Response:
        listing = self._assistant.conversations.listed(self._user_of(request))
        listed = await asyncio.wrap_future(self._assistant.submit(listing))
        conversations = [{"name": name, "messages": count, "title": opening[:80]} for name, count, opening in listed]
        return JsonResponse({"conversations": conversations}, headers=_PRIVATE)

    async def _read(self, request: Request) -> Response:
        reading = self._assistant.read(self._user_of(request), _parameter(request, "conversation"), SHOWN_MESSAGES)
        count, messages, turn = await asyncio.wrap_future(self._assistant.submit(reading))
        shown = [{"role": message.role, "content": message.content} for message in messages]
        details = turn.details() if turn else None
        if turn and details and self._map:
            paths = await asyncio.to_thread(self._map.path, np.stack(turn.states[-SHOWN_MESSAGES:]))
            details["path"] = paths[2]
        return JsonResponse({"count": count, "messages": shown, "turn": details}, headers=_PRIVATE)

    async def _delete(self, request: Request) -> Response:
        deleting = self._assistant.conversations.delete(self._user_of(request), _parameter(request, "conversation"))
        return JsonResponse({"erased_messages": await asyncio.wrap_future(self._assistant.submit(deleting))})
