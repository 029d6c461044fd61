"""The options of `prepare`, and a recipe's `data`. Imports nothing heavy, so that a mistyped key fails at once."""

import random
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

T = TypeVar("T")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class Layout(Settings):
    """What a user says of their own table."""

    outcomes: Path | None = None
    id_column: str | None = None
    speaker_column: str | None = None
    text_column: str | None = None
    order_column: str | None = None
    assistant: list[str] | None = None
    user: list[str] | None = None


class Preparing(Layout):
    """`headway prepare --help` explains these."""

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
        return self.corpus.lower() == "hub"

    @property
    def values(self) -> list[str]:
        """A table's columns of the outcome and of the other attributes."""
        names = [self.outcome, *(self.attributes or ())] if self.outcome else []
        return [name for name in names if name and not (name == "sentiment" and self.sentiment_model)]


class CorpusSettings(Settings):
    path: str = Field(description="the prepared corpus")
    max_dialogues: PositiveInt | None = Field(None, description="train on a fixed random subset")
    max_eval_dialogues: PositiveInt | None = Field(None, description="validate and test on fixed random subsets")

    def subset(self, split: str, dialogues: list[T]) -> list[T]:
        limit = self.max_dialogues if split == "train" else self.max_eval_dialogues
        return random.Random(0).sample(dialogues, limit) if limit and limit < len(dialogues) else dialogues


class DataSettings(CorpusSettings):
    batch_size: PositiveInt = Field(8, description="dialogues in an optimiser step, over all processes")
    batch_tokens: PositiveInt = Field(4096, description="tokens in one forward pass: sets memory, not the result")
    context_tokens: int = Field(512, ge=16, description="tokens of history the model sees; older ones are dropped")


class AdaptData(DataSettings):
    mask_probability: float = Field(0.15, gt=0, le=1, description="share of tokens to predict")


class ScoredCorpus(CorpusSettings):
    outcome: str | None = Field(None, description="compute acceptability from this attribute, ignoring a stored one")


class ProgressionData(ScoredCorpus, DataSettings):
    pass


class IntentData(DataSettings):
    outcome: str | None = Field(None, description="the attribute to learn from; null is the corpus's outcome")
    threshold: float = Field(0.0, description="an outcome above this counts as intent")


class CausalData(DataSettings):
    token_tree: bool = Field(True, description="compute shared history once; false runs each example alone")


class PreferenceData(CausalData):
    beta: PositiveFloat = Field(0.5, description="DPO's beta: higher keeps the model nearer to the generator")
    token_tree: Literal[True] = True
    pairs_in_a_pass: PositiveInt = Field(8, description="of one dialogue; sets memory, not the result")


class PlannerData(CausalData):
    goal: str = Field("Help the user.", description="for dialogues that state no goal")
    plans: bool = Field(True, description="false trains bare replies, as a baseline")
    generated_plans: NonNegativeInt = Field(64, description="plans generated at each validation, for act F1")
    plan_tokens: PositiveInt = Field(96, description="longest generated plan")
