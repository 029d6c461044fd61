"""Talking to the agent in a terminal."""

import logging
import sys
from collections.abc import Iterator

from headway.apps.assistant import Assistant, Turn
from headway.core.console import printable
from headway.core.errors import HeadwayError

log = logging.getLogger(__name__)
SHOWN_VALUES = 8  # The terminal shows this many of the latest progression values.


def chat_in_terminal(assistant: Assistant, user: str, conversation: str) -> None:
    """Reply to each line of standard input. Replies go to standard output, and what lies behind them to standard error.

    A message that fails does not end the chat. If the input is a pipe, the chat then ends with an error, so that a
    script can tell.
    """
    log.info("Type a message. Ctrl-D ends the chat.")
    failed = 0
    for line in _typed_lines():
        try:
            turn = _print_reply(assistant, line, user, conversation)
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


def _print_reply(assistant: Assistant, text: str, user: str, conversation: str) -> Turn:
    """Print the reply as it is written. Its line is ended even if the reply breaks off."""
    started = False

    def print_piece(piece: str) -> None:
        nonlocal started
        label = "" if started else "agent: "
        print(label + printable(piece), end="", flush=True)
        started = True

    try:
        return assistant.reply(text, user, print_piece, conversation)
    finally:
        if started:
            print(flush=True)


def _log_plan_and_progression(turn: Turn) -> None:
    if turn.plan:
        log.info("  plan: %s", ", ".join(act["act"] for act in turn.plan["acts"]))
    if turn.progression:
        log.info("  progression: %s", " ".join(f"{value:+.2f}" for value in turn.progression[-SHOWN_VALUES:]))
