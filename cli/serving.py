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

_USED_WITHOUT_AGENT = ("pipeline", "progression", "host", "port", "queue")


def add_assistant_flags(group: FlagGroup) -> None:
    """Add the flags that choose an assistant's models, and the address at which it is served."""
    group.add_argument("pipeline", nargs="?", type=Path, help="a pipeline's output folder")
    add_chat_model_flag(group, "--agent", required=False)
    group.add_argument("--progression", metavar="MODEL", help="scores the dialogue and chooses among replies")
    group.add_argument("--generator", metavar="MODEL", help="plays the rollouts; without an agent, it replies")
    add_rollouts_flag(group, default="3x2x3")
    group.add_argument("--goal", help="in place of the task's")
    group.add_argument(
        "--memory", type=Path, metavar="FILE", help="keep users' dialogues here; by default nothing is kept"
    )
    group.add_argument("--host", default="127.0.0.1", help="any but loopback needs a key in HEADWAY_SERVE_KEY")
    group.add_argument("--port", type=port_number, default=8000, help="default: %(default)s")
    group.add_argument("--queue", type=positive_number, default=32, metavar="N", help="requests at once (default: 32)")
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
            _refuse_agent_flags(options)
    except HeadwayError:
        assistant.close()
        raise
    return assistant


def _refuse_agent_flags(options: Namespace) -> None:
    """Refuse the flags that only an agent would heed."""
    from headway.core.errors import HeadwayError

    parser = ArgumentParser()
    add_assistant_flags(parser)
    for action in parser._actions:
        if action.dest not in _USED_WITHOUT_AGENT and getattr(options, action.dest, action.default) != action.default:
            raise HeadwayError(f"{action.option_strings[0]} needs an --agent or a --generator.")


def serve_assistant(options: Namespace, with_page: bool) -> None:
    """Serve the assistant until Ctrl-C. `with_page` adds the chat page, which needs the flags of `chat`."""
    from headway.core.errors import import_extra

    import_extra("uvicorn", "serve")
    import_extra("starlette", "serve")

    from headway.apps.chat import chat_page, corpus_for_map
    from headway.apps.server import build_app, listen, serve, server_key

    key = server_key(options.host)
    # The port is taken before the models load, so that one that is in use fails at once.
    with listen(options.host, options.port) as listener:
        corpus = corpus_for_map(options.data, options.pipeline) if with_page else None
        with open_assistant(options, cache_until_first_message=corpus is not None) as assistant:
            page = None
            state_map = None
            if with_page:
                page, state_map = chat_page(assistant, corpus, options.name, needs_key=bool(key))
            serve(build_app(assistant, key, options.queue, page, state_map), listener)
