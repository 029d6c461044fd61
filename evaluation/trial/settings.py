"""What a trial is asked to do. This module imports nothing heavy, so that a mistyped option fails at once."""

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from headway.agents.settings import EnvironmentSettings
from headway.datamodules.settings import Settings

MAX_SEEDS = 1000


class TrialOptions(Settings):
    """The options that `headway trial` and a pipeline's `trial` stage have in common.

    Attributes:
        split: The split whose scenarios are played.
        limit: How many of them, from the first. None plays all.
        seeds: How often each scenario is played, each time with other random numbers.
        seed: The first of those seeds.
        logs_only: Whether Deal or No Deal is scored by a cross-fitted forecast, and not by its rule.
    """

    split: Literal["validation", "test"] = "test"
    limit: PositiveInt | None = None
    seeds: int = Field(1, ge=1, le=MAX_SEEDS)
    seed: NonNegativeInt = 0
    logs_only: bool = False


class TrialSettings(TrialOptions):
    """All that a trial depends on, other than how chat models are asked.

    Attributes:
        env: The environment. On a corpus, a user or a progression model that it does not name is cross-fitted.
        output: The folder that keeps the dialogues.
        guide: The progression model by which rollouts choose.
        halves: The folder of the corpus's halves. The default is named after the corpus and its content.
        user_recipe: The generator recipe for each half's user.
        outcome_recipe: The progression recipe for each half's outcome model.
        task: The DyCoP agent's task.
        embedder: The DyCoP agent's sentence encoder.
    """

    env: EnvironmentSettings
    output: Path
    guide: str | None = None
    halves: Path | None = None
    user_recipe: str | None = None
    outcome_recipe: str | None = None
    task: str | None = None
    embedder: str | None = None
