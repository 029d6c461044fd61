"""The sections of a `reinforce` recipe, and the error of an environment that fails. This imports nothing heavy."""

from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from headway.agents.settings import EnvironmentSettings
from headway.core.errors import HeadwayError
from headway.datamodules.settings import CausalData, Settings
from headway.models.settings import LoraSettings, ModelSettings, as_list

ENVIRONMENT_FILE = "the environment's file"  # This is a Python file's name among a run's inputs.
SIBLINGS = 2  # With credit by turn, so many dialogues branch from one turn.


class EnvironmentFailure(HeadwayError):
    """An environment could not give its scenarios, or play its dialogues."""


class PolicySettings(ModelSettings):
    """The model that starts, and which of its weights learn."""

    pretrained: str = Field(description="a generator or a chat model: a finished run, a model folder or a Hub id")
    lora: LoraSettings | Literal["auto"] | None = Field(  # type: ignore[assignment]
        "auto", description="auto trains an adapter further, a whole generator whole, and a new adapter on a chat model"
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

    batch_size: PositiveInt = Field(8, description="scenarios in an optimiser step, over all processes")
    max_dialogues: PositiveInt | None = Field(None, description="train on a fixed random subset of the scenarios")
    max_eval_dialogues: PositiveInt | None = Field(
        200, description="dialogues to validate and test on, repeating scenarios if need be; null plays each once"
    )
    # The environment takes the place of a corpus, and the context is that of the starting model.
    path: ClassVar[str] = ""  # type: ignore[misc]
    context_tokens: ClassVar[int] = 0  # type: ignore[misc]


class TrainingEnvironment(EnvironmentSettings):
    """The environment, and the partners beside its own user."""

    partners: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [], description="further models to train against; each group meets one of them, or the user"
    )
    validation_user: str | None = Field(None, description="the held-out model to validate and test against")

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

    group_size: int = Field(8, ge=2, le=256, description="dialogues for each scenario of a step")
    credit_by_turn: bool = Field(True, description="play them in pairs that branch at a turn; false plays each whole")
    kl_weight: NonNegativeFloat = Field(0.1, description="higher keeps the model nearer to its start")
    max_new_tokens: PositiveInt | None = Field(None, description="in a reply; null is 64, or 256 for a chat model")
    min_variety: float = Field(0.5, ge=0, le=1, description="keep no model with less than this of the start's variety")
    max_perplexity: float = Field(
        1.5, ge=1, description="nor one with over this times its perplexity of people's turns"
    )

    @model_validator(mode="after")
    def _has_a_baseline(self) -> "MethodSettings":
        if self.credit_by_turn and self.group_size <= SIBLINGS:
            raise ValueError(f"credit_by_turn needs a group_size above {SIBLINGS}")
        return self
