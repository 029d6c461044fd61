"""The sections of a `reinforce` recipe, and the error of an environment that fails. This imports nothing heavy."""

from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from headway.agents.settings import EnvironmentSettings
from headway.core.errors import HeadwayError
from headway.datamodules.settings import CausalData, Settings
from headway.models.settings import LoraSettings, ModelSettings, as_list

SIBLINGS = 2  # With credit by turn, so many dialogues branch from one turn.


def input_name(part: str) -> str:
    """Return the name under which a run records the checksum of a part of its environment, such as the "user"."""
    return f"the environment's {part}"


ENVIRONMENT_FILE = input_name("file")


class EnvironmentFailure(HeadwayError):
    """An environment could not give its scenarios, or play its dialogues."""


class PolicySettings(ModelSettings):
    """The model that starts, and which of its weights learn."""

    pretrained: str = Field(
        description="the generator or chat model to start from: a finished run, a model folder or a Hub id"
    )
    lora: LoraSettings | Literal["auto"] | None = Field(  # type: ignore[assignment]
        "auto",
        description="the LoRA adapters to train, or null for every weight; auto goes on training an adapter, "
        "trains every weight of a whole generator, and adds a new adapter to a chat model",
    )
    # Dialogues are drawn without dropout, so they are learned without it.
    dropout: ClassVar[float] = 0.0  # type: ignore[misc]

    @model_validator(mode="after")
    def _has_no_dropout(self) -> "PolicySettings":
        if isinstance(self.lora, LoraSettings) and self.lora.dropout:
            raise ValueError("online training takes no lora.dropout, since it must learn the distribution that it drew")
        return self


class ScenarioSettings(CausalData):
    """How many scenarios are played, and how their tokens are batched."""

    batch_size: PositiveInt = Field(8, description="the scenarios in one optimiser step, counted over all processes")
    max_dialogues: PositiveInt | None = Field(
        None, description="train on a fixed random sample of this many scenarios; null uses all"
    )
    max_eval_dialogues: PositiveInt | None = Field(
        200,
        description="how many dialogues a validation or a test plays, repeating scenarios if there are too "
        "few; null plays each scenario once",
    )
    # The environment takes the place of a corpus, and the context is that of the starting model.
    path: ClassVar[str] = ""  # type: ignore[misc]
    context_tokens: ClassVar[int] = 0  # type: ignore[misc]


class TrainingEnvironment(EnvironmentSettings):
    """The environment, and the partners beside its own user."""

    partners: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [], description="further models to train against; each group of dialogues meets one of them, or env.user"
    )
    validation_user: str | None = Field(
        None, description="the held-out model that plays the user in validation and in the test; null is env.user"
    )

    @field_validator("temperature")
    @classmethod
    def _explores(cls, temperature: float | None) -> float | None:
        if temperature == 0:
            raise ValueError("online training needs to sample, so it must be above 0")
        return temperature

    def without_partners(self) -> EnvironmentSettings:
        """Return the settings that open the environment."""
        return EnvironmentSettings(**self.model_dump(include=set(EnvironmentSettings.model_fields)))


class MethodSettings(Settings):
    """How dialogues are drawn and learned from, and when a model's language counts as collapsed."""

    group_size: int = Field(8, ge=2, le=256, description="how many dialogues are played for each scenario of a step")
    credit_by_turn: bool = Field(
        True,
        description="play dialogues in pairs that branch at a random turn, to tell which turns mattered; false "
        "plays each from the beginning",
    )
    kl_weight: NonNegativeFloat = Field(
        0.1, description="the weight of the KL penalty; a higher one keeps the model nearer to its start"
    )
    max_new_tokens: PositiveInt | None = Field(
        None, description="the most tokens in a reply; null is 64, or 256 for a chat model"
    )
    min_variety: float = Field(
        0.5,
        ge=0,
        le=1,
        description="never keep a model whose share of distinct replies is below this fraction of the starting model's",
    )
    max_perplexity: float = Field(
        1.5,
        ge=1,
        description="never keep a model whose perplexity on people's own turns is above this multiple of the "
        "starting model's",
    )

    @model_validator(mode="after")
    def _has_a_baseline(self) -> "MethodSettings":
        if self.credit_by_turn and self.group_size <= SIBLINGS:
            raise ValueError(f"credit_by_turn needs a group_size above {SIBLINGS}")
        return self
