"""Talking to the agent in a terminal, and the page for a browser."""

import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from headway.apps.assistant import Assistant, Turn
from headway.apps.pipeline import products_of
from headway.core.console import printable
from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus
from headway.datamodules.preparation.acceptability import with_acceptability

if TYPE_CHECKING:
    from headway.evaluation.progression.state_map import StateMap

log = logging.getLogger(__name__)
SHOWN_VALUES = 8  # The terminal shows this many of the latest progression values.


def chat_in_terminal(assistant: Assistant, user: str) -> None:
    """Reply to each line of standard input. Replies go to standard output, and what lies behind them to standard error.

    A message that fails does not end the chat. If the input is a pipe, the chat then ends with an error, so that a
    script can tell.
    """
    log.info("Type a message. Ctrl-D ends the chat.")
    failed = 0
    for line in _typed_lines():
        try:
            turn = _print_reply(assistant, line, user)
        except HeadwayError as error:
            failed += 1
            log.error("error: %s. That message was not stored.", str(error).rstrip("."))
        else:
            _log_plan_and_progression(turn)
    if failed and not sys.stdin.isatty():
        raise HeadwayError(f"{failed} of the messages got no reply.")


def _typed_lines() -> Iterator[str]:
    """Yield each line of standard input that is not blank. A terminal is prompted for it first."""
    while True:
        if sys.stdin.isatty():
            print("you: ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        if not line:
            return
        if line.strip():
            yield line


def _print_reply(assistant: Assistant, text: str, user: str) -> Turn:
    """Print the reply as it is written. Its line is ended even if the reply breaks off."""
    started = False

    def print_piece(piece: str) -> None:
        nonlocal started
        label = "" if started else "agent: "
        print(label + printable(piece), end="", flush=True)
        started = True

    try:
        return assistant.reply(text, user, print_piece)
    finally:
        if started:
            print(flush=True)


def _log_plan_and_progression(turn: Turn) -> None:
    if turn.plan:
        log.info("  plan: %s", ", ".join(act["act"] for act in turn.plan["acts"]))
    if turn.progression:
        log.info("  progression: %s", " ".join(f"{value:+.2f}" for value in turn.progression[-SHOWN_VALUES:]))


def corpus_for_map(data: Path | None, pipeline: Path | None) -> Path | None:
    """Return the corpus from which the page's map is drawn: the one that was named, or else the pipeline's."""
    if data:
        return data
    if pipeline:
        return Path(products_of(pipeline)["data"])
    return None


def chat_page(
    assistant: Assistant, data: Path | None, user: str | None, needs_key: bool
) -> tuple[str, "StateMap | None"]:
    """Render the chat page.

    Args:
        assistant: Its progression model draws the map. With `cache_until_first_message`, that model can use what
            training left in the cache, and need not read the corpus again.
        data: The prepared corpus whose training dialogues the map shows.
        user: The user whose dialogue the page goes on with. Without one, each visit is a new user.
        needs_key: Whether the page must ask for the server's key.

    Returns:
        The page's HTML, and the map if there is a corpus and a progression model to draw it from.
    """
    from headway.evaluation.reports.pages import render_page
    from headway.evaluation.reports.report import chart_scripts

    scripts = chart_scripts()
    state_map = _draw_map(assistant, data)
    drawing = state_map.drawing() if state_map else None
    page = render_page(
        "chat.html", "Headway", [], live=True, map=drawing, user=user, needs_key=needs_key, scripts=scripts
    )
    return page, state_map


def _draw_map(assistant: Assistant, data: Path | None) -> "StateMap | None":
    from headway.evaluation.progression.state_map import StateMap

    if data is None or assistant.scorer is None:
        return None
    training = with_acceptability(Corpus(data).read())["train"]
    if not training:
        return None
    log.info("Drawing the map.")
    return StateMap(assistant.scorer, training)
