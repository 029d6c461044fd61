"""The `headway memory` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

HELP = "list, export or erase the users in an agent's memory"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the store, and what to do with one of its users."""
    parser.add_argument("store", type=Path, help="the SQLite file that was given to `chat` or `serve` as --memory")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--list", metavar="USER", help="print the user's conversations, the latest first")
    action.add_argument(
        "--export", metavar="USER", help="print all that is stored of the user, with each conversation as one dialogue"
    )
    action.add_argument("--erase", metavar="USER", help="delete all that is stored of the user")
    parser.add_argument("--conversation", metavar="NAME", help="export or erase only this conversation")


def run(options: Namespace) -> None:
    """List, export or erase one user's conversations, or else list the users."""
    from headway.agents.memory_store import MemoryStore
    from headway.core.console import print_json
    from headway.core.errors import HeadwayError
    from headway.datamodules.reading.jsonl import as_line

    if not options.store.is_file():
        raise HeadwayError(f"{options.store}: no such file.")
    if options.conversation is not None and options.export is None and options.erase is None:
        raise HeadwayError("--conversation needs --export or --erase.")
    store = MemoryStore(options.store)
    if options.list is not None:
        store.require(options.list)
        print_json({listing.name: listing.messages for listing in store.conversations(options.list)})
    elif options.export is not None:
        store.require(options.export, options.conversation)
        for listing in reversed(store.conversations(options.export)):
            if options.conversation in (None, listing.name):
                print(as_line(store.export(options.export, listing.name)), end="")
    elif options.erase is not None:
        store.require(options.erase, options.conversation)  # A mistyped name must not pass for an erasure.
        print_json({"erased_messages": store.erase(options.erase, options.conversation)})
    else:
        print_json(store.users())
