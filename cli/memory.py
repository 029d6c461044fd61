from argparse import Namespace

from headway.agents.memory_store import MemoryStore
from headway.core.console import print_json
from headway.core.errors import HeadwayError
from headway.datamodules.reading.jsonl import as_line


def run(options: Namespace) -> None:
    if not options.store.is_file():
        raise HeadwayError(f"{options.store}: no such file.")
    store = MemoryStore(options.store)
    if options.export is not None:
        print(as_line(store.export(options.export)), end="")
    elif options.erase is not None:
        store.export(options.erase)  # a mistyped name must not pass for an erasure
        print_json({"erased_messages": store.erase(options.erase)})
    else:
        print_json(store.users())
