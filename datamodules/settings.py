"""The options of `headway prepare`, and the `data` section of each family's recipes.

This module imports nothing heavy, so that a mistyped key fails at once. A field's `description` is shown as its help.
"""

import random
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

T = TypeVar("T")


class Settings(BaseModel):
    """The base of all settings. It refuses unknown keys, and numbers that are not finite."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class TableLayout(Settings):
    """How to read a user's own table, where the usual names of columns and speakers do not settle it.

    Attributes:
        outcomes: A second table, which holds each dialogue's outcome.
        id_column: The column that says which dialogue a message belongs to.
        speaker_column: The column that says who wrote it.
        text_column: The column that holds its text.
        order_column: The column of turn numbers or times to sort by. "none" keeps the file's order.
        assistant: The names of the speakers who have the goal.
        user: The names of the speakers on the other side.
    """

    outcomes: Path | None = None
    id_column: str | None = None
    speaker_column: str | None = None
    text_column: str | None = None
    order_column: str | None = None
    assistant: list[str] | None = None
    user: list[str] | None = None


class PrepareOptions(TableLayout):
    """All the options of `headway prepare`, whose `--help` explains each."""

    corpus: str = "table"
    source: Path | None = None
    seed: int = 0
    outcome: str | None = None
    attributes: list[str] | None = None
    sentiment_model: str | None = None
    sentiment_labels: list[str] | None = None
    split_by: Literal["dialogue", "participant"] = "dialogue"
    keep_broken_pledges: bool = False

    @property
    def on_hub(self) -> bool:
        """Whether `source` is the name of a data set on the Hugging Face Hub, and not a path."""
        return self.corpus.lower() == "hub"

    @property
    def values(self) -> list[str]:
        """The numeric columns to read from a table: first the outcome, then the other attributes."""
        if not self.outcome:
            return []
        names = [self.outcome, *(self.attributes or ())]
        if self.sentiment_model:
            # The model supplies this attribute, so the table need not.
            names = [name for name in names if name != "sentiment"]
        return [name for name in names if name]


class CorpusSettings(Settings):
    """Which prepared corpus a run uses, and how much of it."""

    path: str = Field(description="the prepared corpus")
    max_dialogues: PositiveInt | None = Field(None, description="train on a fixed random subset")
    max_eval_dialogues: PositiveInt | None = Field(None, description="validate and test on fixed random subsets")

    def subset(self, split: str, dialogues: list[T]) -> list[T]:
        """Return a split's dialogues, or a random sample if they exceed its limit. Every run draws the same one."""
        limit = self.max_dialogues if split == "train" else self.max_eval_dialogues
        if limit and limit < len(dialogues):
            return random.Random(0).sample(dialogues, limit)
        return dialogues


class DataSettings(CorpusSettings):
    """The data settings of every family that trains on batches of tokens."""

    batch_size: PositiveInt = Field(8, description="dialogues in an optimiser step, over all processes")
    batch_tokens: PositiveInt = Field(4096, description="tokens in one forward pass: sets memory, not the result")
    context_tokens: int = Field(512, ge=16, description="tokens of history the model sees; older ones are dropped")


class AdaptData(DataSettings):
    """The data settings for adapting an encoder by masked language modelling."""

    mask_probability: float = Field(0.15, gt=0, le=1, description="share of tokens to predict")


class ScoredCorpus(CorpusSettings):
    """A corpus whose dialogues are used with their acceptability."""

    outcome: str | None = Field(None, description="compute acceptability from this attribute, ignoring a stored one")


class ProgressionData(ScoredCorpus, DataSettings):
    """The data settings for fine-tuning a progression model."""


class IntentData(DataSettings):
    """The data settings for the classifier of whether a user means to do what is asked."""

    outcome: str | None = Field(None, description="the attribute to learn from; null is the corpus's outcome")
    threshold: float = Field(0.0, description="an outcome above this counts as intent")


class CausalData(DataSettings):
    """The data settings of every family that trains a causal language model."""

    token_tree: bool = Field(True, description="compute shared history once; false runs each example alone")


class PreferenceData(CausalData):
    """The data settings for direct preference optimisation (DPO) on chosen and rejected replies."""

    beta: PositiveFloat = Field(0.5, description="DPO's beta: higher keeps the model nearer to the generator")
    token_tree: Literal[True] = True
    pairs_in_a_pass: PositiveInt = Field(8, description="of one dialogue; sets memory, not the result")


class PlannerData(CausalData):
    """The data settings for a chat model that learns to plan a turn and then reply."""

    goal: str = Field("Help the user.", description="for dialogues that state no goal")
    plans: bool = Field(True, description="false trains bare replies, as a baseline")
    generated_plans: NonNegativeInt = Field(64, description="plans generated at each validation, for act F1")
    plan_tokens: PositiveInt = Field(96, description="longest generated plan")
