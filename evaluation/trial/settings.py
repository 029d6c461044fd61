"""What a trial is asked to do. This module imports nothing heavy, so that a mistyped option fails at once."""

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from headway.agents.settings import EnvironmentSettings
from headway.datamodules.settings import Settings

MAX_SEEDS = 1000


class TrialOptions(Settings):
    """The options that `headway trial` and a pipeline's `trial` stage have in common."""

    split: Literal["validation", "test"] = Field("test", description="the split whose scenarios are played")
    limit: PositiveInt | None = Field(None, description="play only this many scenarios, from the first; null plays all")
    seeds: int = Field(
        1, ge=1, le=MAX_SEEDS, description="how often each scenario is played, each time with another seed"
    )
    seed: NonNegativeInt = Field(0, description="the first of those seeds")
    logs_only: bool = Field(False, description="on deal, score by a cross-fitted forecast instead of the game's rule")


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
