"""The program in which a user's environment file runs. `python_file` starts it, and sends it one call at a time.

In a process of its own, the file can be stopped wherever it hangs, and cannot change anything of Headway's. This
module imports only the standard library, so that it starts at once.
"""

import copy
import faulthandler
import json
import math
import os
import random
import signal
import sys
import traceback
import zlib
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

_SHOWN_KEYS = ("id", "messages", "assistant", "user")  # A scenario's other keys never leave this process.
_QUOTED_CHARACTERS = 300


class _BadResult(Exception):
    """A function returned what it may not. The text goes on from "returned"."""


def _type_of(value: object) -> str:
    return "None" if value is None else f"a value of type {type(value).__name__}"


class _File:
    """The user's file. Each public method is one call that Headway can make, and returns JSON.

    Attributes:
        line: Where the last function that was called returned or, if it did not, where it is defined.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.line: int | None = None
        self._module = ModuleType("__environment__")
        self._scenarios: dict[str, list[dict[str, Any]]] = {}

    def load(self) -> list[str]:
        """Run the file, and return the names of the functions that it has."""
        self._module.__file__ = self.path
        sys.modules[self._module.__name__] = self._module
        sys.path.insert(0, str(Path(self.path).parent))
        exec(compile(Path(self.path).read_bytes(), self.path, "exec"), vars(self._module))
        return [name for name, value in vars(self._module).items() if callable(value)]

    def _call(self, name: str, *arguments: object) -> Any:
        function: Callable[..., Any] = getattr(self._module, name)
        code = getattr(function, "__code__", None)
        self.line = code.co_firstlineno if code and code.co_filename == self.path else None
        frames = []

        def note_first_frame(frame: FrameType, event: str, _: object) -> None:
            if event == "call" and frame.f_code.co_filename == self.path:
                frames.append(frame)
                sys.setprofile(None)

        sys.setprofile(note_first_frame)
        try:
            result = function(*arguments)
        finally:
            sys.setprofile(None)
        if frames:  # A frame that has returned still knows its last line.
            self.line = frames[0].f_lineno
        return result

    def scenarios(self, split: str) -> list[dict[str, Any]]:
        """Keep a split's scenarios, and return those of their keys that Headway reads."""
        found = self._call("scenarios", split)
        if not isinstance(found, list | tuple):
            raise _BadResult(f"{_type_of(found)}, and not a list of dictionaries")
        for scenario in found:
            if not isinstance(scenario, dict):
                raise _BadResult(f"a list with {_type_of(scenario)}, and not only dictionaries")
        self._scenarios[split] = copy.deepcopy(list(found))
        return [{key: scenario[key] for key in _SHOWN_KEYS if key in scenario} for scenario in found]

    def respond(self, split: str, index: int, messages: list[dict[str, str]]) -> str | None:
        """Return the user's next message, or None to end the dialogue."""
        text = self._call("respond", copy.deepcopy(self._scenarios[split][index]), messages)
        if not isinstance(text, str | None):
            raise _BadResult(f"{_type_of(text)}, and not a text or None")
        if text is not None and not text.strip():
            raise _BadResult("a blank text. To end the dialogue, return None")
        return text

    def outcome(self, split: str, index: int, messages: list[dict[str, str]]) -> float:
        """Return a finished dialogue's outcome."""
        value = self._call("outcome", copy.deepcopy(self._scenarios[split][index]), messages)
        if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
            raise _BadResult(f"{_type_of(value)}, and not a number")
        if not math.isfinite(value):
            raise _BadResult(f"{'NaN' if math.isnan(value) else 'an infinity'}, and not a finite number")
        return float(value)


def _as_json(value: object) -> object:
    """Convert what JSON lacks but a scenario may well hold, such as a NumPy integer as its id."""
    if hasattr(value, "item"):
        return value.item()
    raise _BadResult(f"a scenario that holds {_type_of(value)} in one of {', '.join(_SHOWN_KEYS)}")


def _seed_global_generators(seed: str) -> None:
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(zlib.crc32(seed.encode()))


def _answer(file: _File, request: dict[str, Any]) -> str:
    """Make a call, and return JSON with its "value" or its "fault", and the "line" that is to blame."""
    try:
        _seed_global_generators(request["seed"])
        value = getattr(file, request["call"])(*request["arguments"])
        return json.dumps({"value": value, "line": file.line}, default=_as_json)
    except _BadResult as problem:
        return json.dumps({"fault": f"returned {problem}", "line": file.line})
    except BaseException as error:  # The file may raise anything, and `sys.exit` too.
        own_lines = [
            line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == file.path
        ]
        line = own_lines[-1] if own_lines else file.line
        cause = str(error)
        if isinstance(error, SyntaxError) and error.filename == file.path:
            line = error.lineno
            cause = error.msg
        described = f"{type(error).__name__}: {cause[:_QUOTED_CHARACTERS]}" if cause else type(error).__name__
        return json.dumps({"fault": f"raised {described}", "line": line})


def main(path: str, seconds: float, connection: Connection, stack_file: int) -> None:
    """Answer calls until Headway closes the connection. One that takes too long ends the process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for Headway, which then ends this process.
    # These handlers are written in C, so they work even while the file's code holds the interpreter's lock. Each
    # writes where the program stands, and then lets the signal end it.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    faulthandler.register(signal.SIGALRM, stack_file, chain=True)
    faulthandler.enable(stack_file)
    os.set_inheritable(connection.fileno(), False)
    file = _File(path)
    while True:
        try:
            request = json.loads(connection.recv_bytes())
            signal.setitimer(signal.ITIMER_REAL, seconds)
            answer = _answer(file, request)
            signal.setitimer(signal.ITIMER_REAL, 0)
            connection.send_bytes(answer.encode())
        except (EOFError, ConnectionError):
            return


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), Connection(int(sys.argv[3])), int(sys.argv[4]))
