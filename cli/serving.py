"""What `chat` and `serve` share: the flags that describe an assistant, and opening and serving it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from headway.cli.chat_models import (
    add_backend_flags,
    add_chat_model_flag,
    add_embedder_flag,
    add_region_flag,
    add_task_flag,
    add_without_flag,
    backend_options_of,
    parts_of,
)
from headway.cli.decoding import add_rollouts_flag
from headway.cli.flags import FlagGroup
from headway.cli.values import port_number, positive_number

if TYPE_CHECKING:
    from headway.apps.assistant import Assistant

_SERVER_OPTIONS = ("host", "port", "queue")


def add_assistant_flags(group: FlagGroup) -> None:
    """Add the flags that choose an assistant's models, and the address at which it is served."""
    group.add_argument(
        "pipeline",
        nargs="?",
        type=Path,
        help="a pipeline's output folder, whose models are used unless a flag names another",
    )
    add_chat_model_flag(group, "--agent", required=False)
    group.add_argument(
        "--progression",
        metavar="MODEL",
        help="the progression model that scores the dialogue and chooses among replies",
    )
    group.add_argument(
        "--generator",
        metavar="MODEL",
        help="the generator that plays the rollouts; without --agent, it also writes the replies",
    )
    add_rollouts_flag(group, default="3x2x3")
    group.add_argument("--goal", help="the assistant's goal (default: the task's)")
    group.add_argument("--brief", metavar="TEXT", help="the assistant's private brief, in every conversation")
    group.add_argument(
        "--memory",
        type=Path,
        metavar="FILE",
        help="the SQLite file that keeps users' conversations; without it, nothing is written to disk",
    )
    group.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to listen on; any but loopback needs a key in HEADWAY_SERVE_KEY (default: %(default)s)",
    )
    group.add_argument(
        "--port",
        type=port_number,
        default=8000,
        help="the port to listen on; 0 takes a free one (default: %(default)s)",
    )
    group.add_argument(
        "--queue",
        type=positive_number,
        default=32,
        metavar="N",
        help="the most requests that may be under way at once; further ones are refused (default: 32)",
    )
    add_without_flag(group)
    add_region_flag(group)
    add_embedder_flag(group)
    add_task_flag(group)
    add_backend_flags(group)


def open_assistant(options: Namespace, cache_until_first_message: bool = False) -> "Assistant":
    """Load the assistant that the flags describe. Only `serve` has a use for one that cannot reply."""
    from headway.apps.assistant import Assistant
    from headway.core.errors import HeadwayError

    assistant = Assistant(
        options.pipeline,
        agent=options.agent,
        generator=options.generator,
        progression=options.progression,
        rollouts=options.rollouts,
        false_alarms=getattr(options, "false_alarms", None),
        task=options.task,
        goal=options.goal,
        brief=options.brief,
        region=options.region,
        memory=options.memory,
        embedder=options.embedder,
        parts=parts_of(options),
        options=backend_options_of(options),
        cache_until_first_message=cache_until_first_message,
    )
    try:
        if options.command == "chat":
            assistant.require_agent()
        elif not assistant.has_agent:
            _refuse_agent_flags(options, reads_brief=bool(assistant.scorer and assistant.scorer.reads_brief))
    except HeadwayError:
        assistant.close()
        raise
    return assistant


def _flags_given(options: Namespace) -> dict[str, str]:
    """Return those of an assistant's flags that do not have their default, by the name of their option."""
    parser = ArgumentParser()
    add_assistant_flags(parser)
    return {
        action.dest: action.option_strings[0]
        for action in parser._actions
        if action.option_strings and getattr(options, action.dest, action.default) != action.default
    }


def _refuse_agent_flags(options: Namespace, reads_brief: bool) -> None:
    """Refuse the flags that only an agent would heed. `reads_brief` says whether the progression model heeds that."""
    from headway.core.errors import HeadwayError

    heeded = {"progression", *_SERVER_OPTIONS}
    if reads_brief:
        heeded.add("brief")
    for name, flag in _flags_given(options).items():
        if name not in heeded:
            raise HeadwayError(f"{flag} needs an --agent or a --generator.")


def refuse_server_flags(options: Namespace) -> None:
    """Refuse the flags that a chat in the terminal would not heed."""
    from headway.core.errors import HeadwayError

    for name, flag in _flags_given(options).items():
        if name in _SERVER_OPTIONS:
            raise HeadwayError(f"{flag} needs --web.")


def serve_assistant(options: Namespace, with_page: bool) -> None:
    """Serve the assistant until Ctrl-C. `with_page` adds the chat page, which needs the flags of `chat`."""
    from headway.core.errors import import_extra

    import_extra("uvicorn", "serve")
    import_extra("starlette", "serve")

    from headway.apps.server import build_app, listen, serve, server_key
    from headway.apps.serving.page import ChatPage

    key = server_key(options.host)
    # The port is taken before the models load, so that one that is in use fails at once.
    with listen(options.host, options.port) as listener:
        corpus = _corpus_for_map(options) if with_page else None
        with open_assistant(options, cache_until_first_message=corpus is not None) as assistant:
            page = ChatPage(assistant, corpus, options.name) if with_page else None
            serve(build_app(assistant, key, options.queue, page), listener)


def _corpus_for_map(options: Namespace) -> Path | None:
    """Return the corpus from which the page's map is drawn: the one that was named, or else the pipeline's."""
    from headway.apps.stages.products import products_of
    from headway.core.errors import HeadwayError

    if options.data and not (options.progression or options.pipeline):
        raise HeadwayError("--data needs a --progression model, which draws the map.")
    if options.pipeline and not options.data:
        return Path(products_of(options.pipeline)["data"])
    return options.data
