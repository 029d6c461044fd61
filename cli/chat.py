from argparse import Namespace

from headway.cli import serve


def run(options: Namespace) -> None:
    if options.web:
        return serve.run(options)
    from headway.apps.chat import chat_in_terminal

    with serve.assistant_of(options) as assistant:
        chat_in_terminal(assistant, options.name or "user")
