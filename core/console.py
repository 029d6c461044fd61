"""How commands use the terminal: results go to standard output, and everything else to standard error."""

import io
import json
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from headway.core.errors import HeadwayError, full_disk_cause
from headway.core.host_memory import tune_allocation

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

# A shell reports a process that a signal ended as 128 plus the signal's number.
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141

# The user can do nothing about these warnings from libraries.
_IGNORED_WARNINGS = (
    # The module moves its own batches on purpose, since it pads them first.
    r"You have overridden `transfer_batch_to_device`",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    # Resuming within an epoch is safe, because the data loader resumes by the step number.
    r"You're resuming from a checkpoint that ended before the epoch ended",
    # The older supported versions of transformers have only this name.
    r"`gradient_checkpointing_enable` is deprecated",
    # The older supported versions of torch lack its successor.
    r".*`broadcast_buffers` is deprecated",
    # It is DeepSpeed that calls these.
    r"`torch.distributed.(all_gather_into|reduce_scatter)_tensor` is deprecated",
    r"When saving the DeepSpeed Stage 3 checkpoint",
)


def is_main_process() -> bool:
    """Return whether this process has rank 0, as a process that runs alone does."""
    return os.environ.get("RANK", "0") == "0"


def printable(text: str) -> str:
    """Replace control characters with their escape codes, so that a dialogue's text cannot drive the terminal."""
    return _CONTROL_CHARACTERS.sub(_escape_code, text)


def _escape_code(character: re.Match[str]) -> str:
    return repr(character[0]).strip("'")


def print_json(result: object, indent: int | None = 2) -> None:
    """Print a result as JSON and flush it, so that a pipe gets it at once. With `indent=None` it takes one line."""
    print(json.dumps(result, indent=indent), flush=True)


def run_command(command: Callable[[], None]) -> None:
    """Set the process up for the command line, and run a command.

    A fault that the user can fix ends the process with one message and no traceback.
    """
    _log_to_standard_error()
    _silence_libraries()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The terminal's encoding may lack some of a dialogue's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    tune_allocation()
    try:
        command()
    except BrokenPipeError:
        # The reader has gone, as in `headway score … | head`. Python flushes the output again on exit, so discard it.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_EXIT_BROKEN_PIPE)
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)
    except HeadwayError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        if error.filename:
            sys.exit(f"error: {error.filename}: {error.strerror}.")
        sys.exit(f"error: {error}")
    except Exception as error:
        cause = full_disk_cause(error)
        if cause is None:
            raise
        sys.exit(f"error: Could not write a file ({cause}). Free some disk space.")


@contextmanager
def reporting() -> Iterator[None]:
    """Set another program's process up for a call of Headway's, as `run_command` does for a command.

    For the length of the block, Headway's messages go to standard error, unless that program has set up logging.
    """
    _silence_libraries()
    tune_allocation()
    log = logging.getLogger("headway")
    if log.hasHandlers() or log.level != logging.NOTSET:
        yield
        return
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)


def _log_to_standard_error() -> None:
    """Show Headway's messages once: every process but the main one logs only its errors."""
    log = logging.getLogger("headway")
    log.handlers = [logging.StreamHandler()]
    log.propagate = False
    log.setLevel(logging.INFO if is_main_process() else logging.ERROR)


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def _silence_libraries() -> None:
    # DeepSpeed logs to standard output, which is kept for results.
    logging.getLogger("DeepSpeed").addFilter(_is_error)
    # These warn about an optional kernel when they are imported.
    for name in ("bitsandbytes.backends.cpu.ops", "kernels._internals.hf_hub"):
        logging.getLogger(name).setLevel(logging.ERROR)
    for message in _IGNORED_WARNINGS:
        warnings.filterwarnings("ignore", message)
