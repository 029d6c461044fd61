"""The `headway memory` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

HELP = "list, export or erase the users in an agent's memory"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the store, and what to do with one of its users."""
    parser.add_argument("store", type=Path, help="the SQLite file")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--export", metavar="USER", help="print all that is stored, as a dialogue")
    action.add_argument("--erase", metavar="USER")


def run(options: Namespace) -> None:
    """Export or erase one user, or else list them all."""
    from headway.agents.memory_store import MemoryStore
    from headway.core.console import print_json
    from headway.core.errors import HeadwayError
    from headway.datamodules.reading.jsonl import as_line

    if not options.store.is_file():
        raise HeadwayError(f"{options.store}: no such file.")
    store = MemoryStore(options.store)
    if options.export is not None:
        print(as_line(store.export(options.export)), end="")
    elif options.erase is not None:
        store.require_user(options.erase)  # A mistyped name must not pass for an erasure.
        print_json({"erased_messages": store.erase(options.erase)})
    else:
        print_json(store.users())
