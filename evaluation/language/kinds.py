"""Telling language models from other models. This imports nothing heavy, so that a command can ask it first."""

from pathlib import Path

from headway.models.loading.location import locate, read_info, used_as

# These are the families that a language model can serve as.
CHAT = "planner"
GENERATOR = "generator"
ENCODER = "adapt"


def is_language_model(model: str | Path) -> bool:
    """Say whether Headway tuned this run, folder or Hub id to predict text."""
    return used_as(read_info(locate(model))) in (CHAT, GENERATOR, ENCODER)
