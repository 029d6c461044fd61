"""A script that runs many commands with a released version of Headway, which must come first on PYTHONPATH.

One process runs them all, since its imports take far longer than a command on a tiny model.

Usage: python released_commands.py SOURCE_FOLDER COMMANDS.json OUTPUTS.json
"""

import io
import json
import os
import sys
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

from pytorch_lightning import LightningModule

from headway.cli.main import main

INTERRUPTED = 130  # The exit status after Ctrl-C.


class Command(NamedTuple):
    """The words after `headway`, what the user then types, and after how many training steps they press Ctrl-C."""

    words: list[str]
    typed: str = ""
    interrupt_after: int | None = None


@contextmanager
def interrupted_after(steps):
    """Press Ctrl-C in the midst of the step that follows `steps` whole ones, and expect the command to stop."""

    def interrupt(module, optimizer):
        if module.global_step == steps:
            raise KeyboardInterrupt

    with patch.object(LightningModule, "on_before_optimizer_step", interrupt):
        try:
            yield
        except SystemExit as stop:
            if stop.code != INTERRUPTED:
                raise
        else:
            raise AssertionError(f"The run ended within {steps} steps.")


@contextmanager
def empty_cache():
    """Keep one version from using the other's tokens and embeddings, and a result from depending on earlier commands.

    An embedding's rounding depends on the batch in which it was made, and so on what the cache already held.
    """
    with TemporaryDirectory() as folder, patch.dict(os.environ, HEADWAY_CACHE=folder):
        yield


def run(command):
    """Run a command in this process, with whichever Headway it has imported, and return the standard output."""
    with empty_cache(), redirect_stdout(io.StringIO()) as output, patch("sys.stdin", io.StringIO(command.typed)):
        if command.interrupt_after is None:
            main(command.words)
        else:
            with interrupted_after(command.interrupt_after):
                main(command.words)
    return output.getvalue()


def assert_imported_from(source):
    """An installed Headway would silently supply any package that `source` lacks, so every module is checked."""
    for name, module in list(sys.modules.items()):
        if name.startswith("headway.") and getattr(module, "__file__", None):
            assert Path(module.__file__).is_relative_to(source), f"{name} came from {module.__file__}"


if __name__ == "__main__":
    source, commands_file, outputs_file = map(Path, sys.argv[1:])
    assert_imported_from(source)
    outputs = {}
    for name, fields in json.loads(commands_file.read_text()).items():
        print(f"Running: {name}", file=sys.stderr)
        outputs[name] = run(Command(*fields))
    assert_imported_from(source)
    outputs_file.write_text(json.dumps(outputs))
