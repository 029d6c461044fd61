from argparse import Namespace
from pathlib import Path
from typing import Any

from headway.cli.models import backend_options, parts_of
from headway.core.errors import import_extra


def assistant_of(options: Namespace) -> Any:
    from headway.apps.assistant import Assistant

    names = ("agent", "generator", "progression", "rollouts", "task", "goal", "region", "memory", "embedder")
    given = {name: getattr(options, name) for name in names}
    return Assistant(options.pipeline, **given, parts=parts_of(options), options=backend_options(options))


def run(options: Namespace) -> None:
    import_extra("uvicorn", "serve")
    import_extra("starlette", "serve")
    from headway.apps.server import build_app, listen, serve, server_key

    key, page, state_map = server_key(options.host), None, None
    with listen(options.host, options.port) as listener, assistant_of(options) as assistant:
        if options.command == "chat":
            from headway.apps.chat import chat_page
            from headway.apps.pipeline import products_of

            data = options.data or (options.pipeline and Path(products_of(options.pipeline)["data"]))
            page, state_map = chat_page(assistant, data, options.name, bool(key))
        serve(build_app(assistant, key, options.queue, page, state_map), listener)
