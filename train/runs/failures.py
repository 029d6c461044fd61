"""Turning the failures that libraries report in their own terms into advice that the user can act on."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from headway.core.errors import HeadwayError, full_disk_cause
from headway.datamodules.settings import PreferenceData
from headway.train.config.settings import Recipe
from headway.train.families import lightning_family

log = logging.getLogger(__name__)

# PyTorch and its back ends raise general exceptions for these failures, so only their words tell them apart.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")
_PEER_LOST = ("Connection closed by peer", "Connection reset by peer", "remote process exited", "Broken pipe")

_HOW_TO_RESUME = "Earlier checkpoints are intact, and the same command resumes."


@contextmanager
def explain_failures(recipe: Recipe) -> Iterator[None]:
    """Raise a `HeadwayError` with advice if the block runs out of memory or disk space, or loses another process.

    Ctrl-C comes out as a `KeyboardInterrupt`, and any other exception passes unchanged.
    """
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as stop:
        # Lightning turns Ctrl-C into a silent exit, and has no setting against that.
        if isinstance(stop.__context__, KeyboardInterrupt):
            log.info("Interrupted. The same command resumes from the last checkpoint, if there is one.")
            raise stop.__context__ from None
        raise
    except BaseException as error:  # PyTorch's CheckpointException does not derive from Exception.
        advice = _advice(error, recipe)
        if advice is None:
            raise
        raise HeadwayError(advice) from None


def _advice(error: BaseException, recipe: Recipe) -> str | None:
    """Return what to tell the user, or None for a failure of no known kind."""
    text = f"{error} {error.__context__ or ''}"
    if isinstance(error, MemoryError) or any(phrase in text for phrase in _OUT_OF_MEMORY):
        return _memory_advice(recipe)
    if cause := full_disk_cause(error):
        return f"Could not write to {recipe.output} ({cause}). Free some disk space. {_HOW_TO_RESUME}"
    if isinstance(error, RuntimeError) and any(phrase in text for phrase in _PEER_LOST):
        return f"Another process of this run has died. {_HOW_TO_RESUME}"
    return None


def _memory_advice(recipe: Recipe) -> str:
    """List the ways to save memory that the recipe does not use yet, in the order in which to try them."""
    pass_size = "pairs_in_a_pass" if isinstance(recipe.data, PreferenceData) else "batch_tokens"
    remedies = [f"lower --data.{pass_size} (now {getattr(recipe.data, pass_size)})"]
    if not recipe.model.activation_checkpointing:
        remedies.append("set --model.activation_checkpointing true")
    size = "context_tokens" if "context_tokens" in type(recipe.data).model_fields else "batch_size"
    remedies.append(f"lower --data.{size} (now {getattr(recipe.data, size)})")
    if not recipe.model.quantize:
        if recipe.model.lora:
            remedies.append("set --model.quantize true")
        else:
            remedies.append("train adapters with --model.lora.rank 16")
    advice = f"Out of memory. In this order: {'; '.join(remedies)}"
    if not lightning_family(recipe.family).shards:
        return f"{advice}."
    return f"{advice}; or shard with ZeRO-3 or FSDP. `headway preview` estimates the need."
