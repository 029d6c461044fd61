"""Talking to the agent in a terminal, and the page for a browser."""

import logging
import sys
from pathlib import Path
from typing import Any

from headway.apps.assistant import Assistant, Turn
from headway.core.console import printable
from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus
from headway.datamodules.preparation.acceptability import with_acceptability
from headway.models.scoring import load_scorer

log = logging.getLogger(__name__)


def _reply_aloud(assistant: Assistant, text: str, user: str) -> Turn:
    label = "agent: "

    def show(piece: str) -> None:
        nonlocal label
        print(label + printable(piece), end="", flush=True)
        label = ""

    try:
        return assistant.reply(text, user, show)
    finally:
        if not label:
            print(flush=True)


def chat_in_terminal(assistant: Assistant, user: str) -> None:
    """Replies go to standard output, and what lies behind them to standard error."""
    log.info("Type a message. Ctrl-D ends the chat.")
    failed = 0
    while True:
        print("you: " * sys.stdin.isatty(), end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            break
        if not line.strip():
            continue
        try:
            turn = _reply_aloud(assistant, line, user)
        except HeadwayError as error:
            failed += 1
            log.error("error: %s. That message was not stored.", str(error).rstrip("."))
            continue
        if turn.plan:
            log.info("  plan: %s", ", ".join(act["act"] for act in turn.plan["acts"]))
        if turn.progression:
            log.info("  progression: %s", " ".join(f"{value:+.2f}" for value in turn.progression[-8:]))
    if failed and not sys.stdin.isatty():
        raise HeadwayError(f"{failed} of the messages got no reply.")


def chat_page(assistant: Assistant, data: Path | None, user: str | None, needs_key: bool) -> tuple[str, Any]:
    """The page, and the map if there is a corpus to draw it from. Without `user`, each visit is a new one."""
    from headway.evaluation.progression.state_map import StateMap
    from headway.evaluation.reports.pages import render_page
    from headway.evaluation.reports.report import chart_scripts

    scripts, state_map = chart_scripts(), None
    if data and assistant.progression and (training := with_acceptability(Corpus(data).read())["train"]):
        log.info("Drawing the map.")
        # Training left the corpus's readings in the cache. The assistant's own scorer keeps a chat's out of it.
        state_map = StateMap(load_scorer(assistant.progression, cache=True), training)
    content = {"map": state_map and state_map.drawing(), "user": user, "needs_key": needs_key, "scripts": scripts}
    return render_page("chat.html", "Headway", [], live=True, **content), state_map
