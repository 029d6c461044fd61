"""The options of `headway prepare`, and the `data` section of each family's recipes.

This module imports nothing heavy, so that a mistyped key fails at once. A field's `description` is shown as its help.
"""

import random
import re
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from headway.core.errors import HeadwayError, first_problem
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS, Side

T = TypeVar("T")
DEFAULT_GOAL = "Help the user."


class Settings(BaseModel):
    """The base of all settings. It refuses unknown keys, and numbers that are not finite."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


S = TypeVar("S", bound=Settings)


def validated_options(kind: type[S], flags: dict[str, object]) -> S:
    """Validate the values of a command's flags. The error names the flag at fault."""
    try:
        return kind.model_validate(flags)
    except ValidationError as error:
        field, colon, cause = first_problem(error).partition(":")
        raise HeadwayError(f"--{field.replace('_', '-')}{colon}{cause}.") from None


def _as_pairs(given: object) -> object:
    """Read "good=1,bad=0" as a dictionary. A word may hold commas, and one with nothing after its "=" gets None."""
    if not isinstance(given, str):
        return given
    pairs = re.findall(r"([^=]+)=([^,=]*)(?:,|$)", given)
    if ",".join(f"{word}={value}" for word, value in pairs) != given.rstrip(","):
        raise ValueError("write it as WORD=VALUE,WORD=VALUE")
    return {word.strip(): value.strip() or None for word, value in pairs}


class TableLayout(Settings):
    """What the user states about a chat log, where the usual names of columns and speakers do not settle it.

    Attributes:
        outcomes: A second table, which holds each dialogue's outcome.
        outcomes_id_column: Its column that holds the dialogues' ids.
        id_column: The column that says which dialogue a message belongs to, or several with commas between them.
            "none" makes each record a dialogue of its own.
        speaker_column: The column that says who wrote it.
        text_column: The column that holds its text.
        messages_column: The column that holds a whole conversation, as a list or as a transcript.
        opening_column: The field that holds the user's first message apart from that list, or "none".
        order_column: The column of turn numbers or times to sort by. "none" keeps the file's order.
        private_column: The column that marks private notes, or "none".
        act_column: The column of dialogue acts, or "none".
        assistant: The names of the speakers who have the goal.
        user: The names of the speakers on the other side.
        acts: The act that each of the log's labels stands for.
        values: The number that each word stands for in the outcome and the attributes. None means unknown.
        decimal_mark: The mark that those numbers have, where their column does not show it.
        outcome: The attribute that says how a dialogue ended.
        attributes: The other attributes that enter acceptability.
    """

    outcomes: Path | None = None
    outcomes_id_column: str | None = None
    id_column: str | None = None
    speaker_column: str | None = None
    text_column: str | None = None
    messages_column: str | None = None
    opening_column: str | None = None
    order_column: str | None = None
    private_column: str | None = None
    act_column: str | None = None
    assistant: list[str] | None = None
    user: list[str] | None = None
    acts: Annotated[dict[str, str] | None, BeforeValidator(_as_pairs)] = None
    values: Annotated[dict[str, float | None] | None, BeforeValidator(_as_pairs)] = None
    decimal_mark: Literal[".", ","] | None = None
    outcome: str | None = None
    attributes: list[str] | None = None

    @property
    def stated_options(self) -> list[str]:
        """The names of the options that were given and only a chat log has. Any corpus has an outcome."""
        names = [name for name in TableLayout.model_fields if name not in ("outcome", "attributes")]
        return [name for name in names if getattr(self, name)]

    @property
    def numeric_columns(self) -> list[str]:
        """The columns to read as numbers: first the outcome, then the other attributes."""
        if not self.outcome:
            return []
        return list(filter(None, dict.fromkeys([self.outcome, *(self.attributes or ())])))


class Layout(BaseModel):
    """How a corpus's chat log was read. Its manifest and its models' notes keep this, as the default for other logs.

    The columns are as in `TableLayout`. Notes are published with a model, so this holds no path, text or name.

    Attributes:
        sides: The side of each speaker that was stated or has a usual name. Any other name than those is hashed.
        others: The side of everyone else.
    """

    id_column: str | None = None
    speaker_column: str | None = None
    text_column: str | None = None
    messages_column: str | None = None
    order_column: str | None = None
    private_column: str | None = None
    act_column: str | None = None
    sides: dict[str, Side] = {}
    others: Side | None = None


class PrepareOptions(TableLayout):
    """All the options of `headway prepare`, whose `--help` explains each."""

    corpus: str = "table"
    source: Path | None = None
    seed: int = 0
    sentiment_model: str | None = None
    sentiment_labels: list[str] | None = None
    split_by: Literal["dialogue", "participant"] = "dialogue"
    keep_broken_pledges: bool = False
    keep_personal_details: bool = False
    mask_names: bool | str = Field(False, union_mode="left_to_right")  # A text names the model that finds them.

    @property
    def on_hub(self) -> bool:
        """Whether `source` is the name of a data set on the Hugging Face Hub, and not a path."""
        return self.corpus.lower() == "hub"

    @property
    def numeric_columns(self) -> list[str]:
        """The columns to read as numbers. A sentiment model supplies its own attribute, so the log need not."""
        return [name for name in super().numeric_columns if name != "sentiment" or not self.sentiment_model]


class CorpusSettings(Settings):
    """Which prepared corpus a run uses, and how much of it."""

    path: str = Field(description="the folder of the prepared corpus")
    max_dialogues: PositiveInt | None = Field(
        None, description="train on a fixed random sample of this many dialogues; null uses all"
    )
    max_eval_dialogues: PositiveInt | None = Field(
        None, description="validate and test on fixed random samples of this many dialogues; null uses all"
    )

    def subset(self, split: str, dialogues: list[T]) -> list[T]:
        """Return a split's dialogues, or a random sample if they exceed its limit. Every run draws the same one."""
        limit = self.max_dialogues if split == "train" else self.max_eval_dialogues
        if limit and limit < len(dialogues):
            return random.Random(0).sample(dialogues, limit)
        return dialogues


class DataSettings(CorpusSettings):
    """The data settings of every family that trains on batches of tokens."""

    batch_size: PositiveInt = Field(8, description="the dialogues in one optimiser step, counted over all processes")
    batch_tokens: PositiveInt = Field(
        4096, description="the most tokens in one micro-batch; it changes the memory needed, and not the result"
    )
    context_tokens: int = Field(
        512, ge=16, description="the most tokens of history that the model sees; older ones are dropped"
    )


class AdaptData(DataSettings):
    """The data settings for adapting an encoder by masked language modelling."""

    mask_probability: float = Field(0.15, gt=0, le=1, description="the share of tokens that are hidden and predicted")


class ScoredCorpus(CorpusSettings):
    """A corpus whose dialogues are used with their acceptability."""

    outcome: str | None = Field(
        None, description="compute acceptability from this attribute; null uses the corpus's stored acceptability"
    )
    threshold: float | None = Field(
        None, description="forecast the chance that the outcome is above this; null forecasts the outcome itself"
    )


class ProgressionData(ScoredCorpus, DataSettings):
    """The data settings for fine-tuning a progression model."""


class IntentData(DataSettings):
    """The data settings for the classifier of whether a user means to do what is asked."""

    outcome: str | None = Field(None, description="the attribute to learn from; null is the corpus's outcome")
    threshold: float = Field(0.0, description="an outcome above this value counts as intent")


class CausalData(DataSettings):
    """The data settings of every family that trains a causal language model."""

    token_tree: bool = Field(
        True, description="compute the history that examples share only once; false runs each example alone"
    )


class GeneratorData(CausalData):
    """The data settings for a generator, which speaks for both sides."""

    endings: bool = Field(False, description="also learn where dialogues end, so that the generator can end one")


class PreferenceData(CausalData):
    """The data settings for direct preference optimisation (DPO) on chosen and rejected replies."""

    beta: PositiveFloat = Field(0.5, description="the beta of DPO; a higher one keeps the model nearer to its start")
    token_tree: Literal[True] = Field(True, description="always true, since both replies of a pair share their history")
    pairs_in_a_pass: PositiveInt = Field(
        8,
        description="the most pairs of one dialogue that are computed together; it changes the memory needed, "
        "and not the result",
    )


class PlannerData(CausalData):
    """The data settings for a chat model that learns to reply, with or without planning the turn first."""

    system_prompt: str | None = Field(
        None,
        max_length=MAX_MESSAGE_CHARACTERS,
        description="the system prompt for every dialogue; null keeps the task's, or each dialogue's own",
    )
    task: str | None = Field(
        None, description="a shipped task or a YAML file, which gives the goal, the acts and any system prompt"
    )
    goal: str = Field(DEFAULT_GOAL, description="the goal of the dialogues that state none and have no system prompt")
    plans: bool = Field(
        True, description="learn to plan before each reply; false learns bare replies, as the responder recipes do"
    )
    generated_plans: NonNegativeInt = Field(
        64, description="how many plans are generated at each validation, to measure act F1"
    )
    plan_tokens: PositiveInt = Field(96, description="the most tokens in one of those generated plans")
