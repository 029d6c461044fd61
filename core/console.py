"""How commands meet the terminal: results on standard output, all else on standard error."""

import io
import json
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.host_memory import tune_allocation

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NOISE = (
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    r"You're resuming from a checkpoint that ended before the epoch ended",  # StepLoader resumes by the step number
    r"`gradient_checkpointing_enable` is deprecated",  # the older transformers in range have only this name
    r".*`broadcast_buffers` is deprecated",  # its successor is not in the older torch in range
    r"`torch.distributed.(all_gather_into|reduce_scatter)_tensor` is deprecated",  # DeepSpeed calls them
    r"When saving the DeepSpeed Stage 3 checkpoint",
)


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def printable(text: str) -> str:
    """Spell out the characters with which a dialogue could drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda found: repr(found[0])[1:-1], text)


def print_json(result: Any, indent: int | None = 2) -> None:
    print(json.dumps(result, indent=indent), flush=True)


def run_command(command: Callable[[], None]) -> None:
    """Run a command, ending a fault that the user can mend with one message and no traceback."""
    log = logging.getLogger("headway")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO if is_main_process() else logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a dialogue's characters
    logging.getLogger("DeepSpeed").addFilter(lambda record: record.levelno >= logging.ERROR)  # it logs to stdout
    for name in ("bitsandbytes.backends.cpu.ops", "kernels._internals.hf_hub"):  # of an optional kernel, on import
        logging.getLogger(name).setLevel(logging.ERROR)
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)
    tune_allocation()
    try:
        command()
    except BrokenPipeError:  # as in `headway score … | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except KeyboardInterrupt:
        sys.exit(130)
    except HeadwayError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}." if error.filename else f"error: {error}")
