"""Between a command's flags and `headway.apps.api`: its keyword arguments, and printing its results."""

from argparse import Namespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headway.apps.api import Results


def keywords_of(options: Namespace) -> dict[str, Any]:
    """Return the flags that have a value, as keyword arguments. Those for chat models are gathered under `chat`."""
    from headway.apps.api.options import ChatOptions

    given = {name: value for name, value in vars(options).items() if value is not None}
    for name in ("command", "json"):
        given.pop(name, None)
    chat = {name: given.pop(name) for name in ChatOptions.__annotations__ if name in given}
    return given | {"chat": chat} if chat else given


def print_results(results: "Results", as_json: bool) -> None:
    """Print the verdict and the tables, or every figure as JSON."""
    from headway.core.console import print_json

    if as_json:
        print_json(results.figures)
    else:
        print(results.text)
