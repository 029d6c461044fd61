"""A user's own environment: one Python file with `scenarios`, `outcome` and perhaps `respond`."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from headway.agents.backend import Backends
from headway.agents.environments import file_process
from headway.agents.environments.base import Environment
from headway.agents.environments.loop import Outcome, Played, Scenario, Speaker, Turn, View
from headway.agents.settings import EnvironmentSettings
from headway.core.errors import HeadwayError, first_problem
from headway.core.files import sha256
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS, MAX_MESSAGES, Briefs, Message

USUAL_TIMEOUT = 60.0  # In seconds, for each call.
_GRACE_SECONDS = 5  # The process ends itself at the time limit. If the file has prevented that, it is killed.
_STANDARD_ERROR = 2
_RUNNING_FILES = "HEADWAY_RUNNING_FILES"  # The environment files that this process and its parents are running.
_SIGNATURES = {"scenarios": "scenarios(split)", "outcome": "outcome(scenario, messages)"}


class _Answer(NamedTuple):
    """What a call returned, and the file and line that an error about it names."""

    value: Any
    place: str


def _stop(process: subprocess.Popen[bytes], *open_files: Any) -> None:
    for file in open_files:
        file.close()
    with suppress(subprocess.TimeoutExpired):  # It exits once its connection is closed, and flushes its own files.
        process.wait(_GRACE_SECONDS)
    process.kill()
    process.wait()


class _RunningFile:
    """The process that runs a file. A call waits for its answer, so the calls keep their order.

    Attributes:
        close: Ends the process.
    """

    def __init__(self, path: Path, shown_as: str, timeout: float) -> None:
        self._path = str(path.resolve())
        running = json.loads(os.environ.get(_RUNNING_FILES, "[]"))
        if self._path in running:  # Each process would start another, without end.
            raise HeadwayError(f'{shown_as} opens itself. Put that code under `if __name__ == "__main__":`.')
        variables = {
            "PYTHONHASHSEED": "0",  # A set of texts then has the same order in every run.
            _RUNNING_FILES: json.dumps([*running, self._path]),
        }
        self._shown_as = shown_as
        self._timeout = timeout
        self._death: HeadwayError | None = None
        self._stack = tempfile.TemporaryFile()  # noqa: SIM115
        self._connection, theirs = Pipe()
        with theirs:
            descriptors = (theirs.fileno(), self._stack.fileno())
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", file_process.__file__, self._path, *map(str, (timeout, *descriptors))],
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,  # Standard output is kept for Headway's own results.
                pass_fds=descriptors,
                env=os.environ | variables,
            )
        self.close = weakref.finalize(self, _stop, self._process, self._connection, self._stack)

    def _place(self, line: int | str | None) -> str:
        return f"{self._shown_as}, line {line}" if line else self._shown_as

    def call(self, name: str, arguments: Sequence[object], seed: object, doing: str) -> _Answer:
        """Make one of the calls that `file_process` knows.

        Args:
            seed: Seeds the global generators of `random` and NumPy for this call.
            doing: Names the call in an error.
        """
        if self._death:
            raise self._death
        try:
            self._connection.send_bytes(json.dumps({"call": name, "arguments": arguments, "seed": str(seed)}).encode())
            if not self._connection.poll(self._timeout + _GRACE_SECONDS):
                raise TimeoutError
            answer = json.loads(self._connection.recv_bytes())
        except (EOFError, OSError) as error:
            self._death = self._explain_death(doing, timed_out=isinstance(error, TimeoutError))
            raise self._death from None
        except BaseException:  # After an interruption, the late answer would be taken for the next call's.
            self._process.kill()
            self._death = HeadwayError(f"{self._shown_as}: {doing} was interrupted.")
            raise
        place = self._place(answer["line"])
        if "fault" in answer:
            raise HeadwayError(f"{place}: {doing} {answer['fault'].rstrip('.')}.")
        return _Answer(answer["value"], place)

    def _explain_death(self, doing: str, timed_out: bool) -> HeadwayError:
        self._process.kill()
        code = self._process.wait()
        self._stack.seek(0)
        # The main thread comes last, and each thread's innermost frame first. Paths are written in ASCII.
        main_thread = self._stack.read().rpartition(b"most recent call first")[2]
        path = re.escape(self._path.encode("ascii", "backslashreplace"))
        innermost = re.search(rb'File "' + path + rb'", line (\d+)', main_thread)
        place = self._place(innermost[1].decode() if innermost else None)
        if timed_out or code == -signal.SIGALRM:
            return HeadwayError(f"{place}: {doing} was stuck here at its time limit of {self._timeout:g} seconds.")
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return HeadwayError(f"{place}: {doing} ended the file's process ({cause}).")


class _ShownScenario(BaseModel):
    """The keys of a scenario that Headway reads."""

    id: str | None = Field(None, coerce_numbers_to_str=True)
    messages: list[Message] | None = Field(None, max_length=MAX_MESSAGES)
    assistant: str | None = Field(None, max_length=MAX_MESSAGE_CHARACTERS)
    user: str | None = Field(None, max_length=MAX_MESSAGE_CHARACTERS)


class FileEnvironment(Environment):
    """Runs a user's file in a process of its own. Each call is given fresh copies of the scenario and the messages."""

    kind = "a Python file"
    own_settings = ("timeout",)

    def __init__(self, settings: EnvironmentSettings, backends: Backends, default_user: str | None = None) -> None:
        super().__init__(settings, backends, default_user)
        self._checksum = sha256(settings.location)
        self._file = _RunningFile(settings.location, settings.path, settings.timeout or USUAL_TIMEOUT)
        self._known: dict[int, tuple[Scenario, int]] = {}  # Each scenario and its index, by its key.
        functions = self._file.call("load", [], 0, "importing the file").value
        for name, signature in _SIGNATURES.items():
            if name not in functions:
                raise HeadwayError(f"{settings.path} lacks the function {signature}, which an environment needs.")
        if "respond" in functions:
            if settings.user:
                raise HeadwayError(
                    f"{settings.path} plays the user by its respond, so it takes no {settings.flag('user')}."
                )
            self.user_model = None
            self.user = _FileUser(self)

    def read_scenarios(self, split: str) -> list[Scenario]:
        """Ask the file for a split's scenarios, and check them."""
        doing = f"scenarios({split!r})"
        entries, place = self._file.call("scenarios", [split], split, doing)
        scenarios = []
        for index, entry in enumerate(entries):
            try:
                shown = _ShownScenario.model_validate(entry)
            except ValidationError as error:
                raise HeadwayError(f"{place}: in item {index} of {doing}, {first_problem(error)}.") from None
            messages = [Message(role=message.role, content=message.content) for message in shown.messages or ()]
            briefs = Briefs(assistant=shown.assistant, user=shown.user)
            scenario = Scenario(shown.id or f"{split}-{index}", split, messages, briefs)
            if self._known.setdefault(scenario.key, (scenario, index))[1] != index:
                raise HeadwayError(f"{place}: two items of {doing} have the id {scenario.id}.")
            scenarios.append(scenario)
        return scenarios

    def ask(self, function: str, key: int, messages: Sequence[Message], seed: object) -> _Answer:
        """Call the file's `respond` or `outcome`, for the scenario with this key."""
        scenario, index = self._known[key]
        said = [{"role": message.role, "content": message.content} for message in messages]
        return self._file.call(function, [scenario.split, index, said], seed, f"{function}, in scenario {scenario.id},")

    async def outcomes(self, dialogues: Sequence[Played]) -> list[Outcome]:
        """Call the file's `outcome` once for each dialogue."""
        outcomes = []
        for played in dialogues:
            key = played.scenario.key
            outcomes.append(Outcome(self.ask("outcome", key, played.messages, (*played.start.seed, key)).value))
        return outcomes

    def identity(self) -> dict[str, Any]:
        """Add the file's checksum. Whatever the file reads or imports is not counted."""
        return super().identity() | {"file": self._checksum}

    def close(self) -> None:
        """End the file's process."""
        self._file.close()


class _FileUser(Speaker):
    """The user that a file's `respond` plays."""

    def __init__(self, environment: FileEnvironment) -> None:
        self._environment = environment

    async def speak(self, view: View) -> Turn:
        """Call `respond`."""
        text, place = self._environment.ask("respond", view.scenario, view.messages, view.seed)
        if text is None:
            return Turn(view.side, None)
        try:
            return Turn(view.side, Message(role=view.side, content=text))
        except ValidationError as error:
            raise HeadwayError(
                f"{place}: respond returned a text that is no message: {first_problem(error)}."
            ) from None
