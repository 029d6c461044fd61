"""Wording the failures that libraries report in their own terms."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from headway.core.errors import HeadwayError
from headway.train.config.settings import Recipe

log = logging.getLogger(__name__)
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")
_WRITE_FAILED = (
    os.strerror(errno.ENOSPC),
    os.strerror(errno.EDQUOT),
    os.strerror(errno.EFBIG),
    "file write failed",
    "unexpected pos",
)
_PEER_LOST = ("Connection closed by peer", "Connection reset by peer", "remote process exited", "Broken pipe")


def _memory_advice(recipe: Recipe) -> str:
    advice = [f"lower --data.batch_tokens (now {recipe.data.batch_tokens})"]
    if not recipe.model.activation_checkpointing:
        advice.append("set --model.activation_checkpointing true")
    advice.append(f"lower --data.context_tokens (now {recipe.data.context_tokens})")
    if not recipe.model.quantize:
        advice.append("set --model.quantize true" if recipe.model.lora else "train adapters with --model.lora.rank 16")
    advice.append("or shard with ZeRO-3 or FSDP")
    return f"Out of memory. In this order: {'; '.join(advice)}. `headway preview` estimates the need."


@contextmanager
def explained(recipe: Recipe) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning turns Ctrl-C into a silent exit
            log.info("Interrupted. The same command resumes from the last checkpoint, if there is one.")
            raise stop.__context__ from None
        raise
    except BaseException as error:  # torch's CheckpointException is no Exception
        text = f"{error} {error.__context__ or ''}"
        if isinstance(error, MemoryError) or any(sign in text for sign in _OUT_OF_MEMORY):
            raise HeadwayError(_memory_advice(recipe)) from None
        resume = "Earlier checkpoints are intact, and the same command resumes."
        if sign := next((sign for sign in _WRITE_FAILED if sign in text), None):
            raise HeadwayError(f"Could not write to {recipe.output} ({sign}). Free some disk space. {resume}") from None
        if isinstance(error, RuntimeError) and any(sign in text for sign in _PEER_LOST):
            raise HeadwayError(f"Another process of this run has died. {resume}") from None
        raise
