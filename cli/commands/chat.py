"""The `headway chat` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import serving

HELP = "talk to an agent, in the terminal or a browser"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare where to talk and as whom, and the assistant."""
    parser.add_argument(
        "--web",
        action="store_true",
        help="talk in a browser, on a page that shows the forecast, the map, the plan and the candidates",
    )
    parser.add_argument("--name", help="the user to talk as, whose memory the agent then uses (default: user)")
    parser.add_argument(
        "--conversation",
        metavar="NAME",
        help="which of that user's conversations to continue in the terminal (default: main)",
    )
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="the prepared corpus from which the page's map is drawn (default: the pipeline's)",
    )
    serving.add_assistant_flags(parser)


def run(options: Namespace) -> None:
    """Serve the chat page, or talk in the terminal until the input ends."""
    from headway.core.errors import HeadwayError

    if options.web:
        if options.conversation:
            raise HeadwayError("--conversation is for the terminal. The page lists all of a user's conversations.")
        serving.serve_assistant(options, with_page=True)
        return

    serving.refuse_server_flags(options)
    if options.data:
        raise HeadwayError("--data needs --web.")

    from headway.agents.memory_format import MAIN
    from headway.apps.assistant import DEFAULT_USER
    from headway.apps.chat import chat_in_terminal

    with serving.open_assistant(options) as assistant:
        chat_in_terminal(assistant, options.name or DEFAULT_USER, options.conversation or MAIN)
