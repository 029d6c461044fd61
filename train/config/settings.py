"""The schema that the recipes of all families share. It imports nothing heavy, so a mistyped key fails at once."""

from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_serializer,
    model_validator,
)

from headway.datamodules.corpus import Corpus
from headway.datamodules.settings import CorpusSettings, DataSettings, ScoredCorpus, Settings
from headway.models.settings import FrozenSettings, ModelSettings, OneOrMore, OptimizerSettings

DataT = TypeVar("DataT", bound=DataSettings)
# As in Lightning, a whole number counts steps, and a float is a share of an epoch.
StepsOrShare = NonNegativeInt | Annotated[float, Field(ge=0, le=1)]
_PRECISION_ALIASES = {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}
Precision = Annotated[
    Literal["auto", "32-true", "bf16-mixed", "16-mixed"],
    BeforeValidator(lambda value: _PRECISION_ALIASES.get(str(value), value)),
]


def limited(steps: int, limit: int | float | None) -> int:
    """Return how many of a split's steps Lightning runs under a `limit_*_batches` setting."""
    if limit is None:
        return steps
    if isinstance(limit, int):
        return min(steps, limit)
    return min(steps, int(limit * steps))


class LoggerSettings(Settings):
    """One of Lightning's loggers, written as for Lightning's own command line, or as just the name of its class."""

    class_path: str = Field(min_length=1)
    init_args: dict[str, Any] = Field({})

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: object) -> object:
        return {"class_path": given} if isinstance(given, str) else given


class TrainerSettings(Settings):
    """The arguments of Lightning's Trainer. What Lightning calls a batch is a whole optimiser step here."""

    max_epochs: PositiveInt | Literal[-1] = Field(3, description="-1 leaves the length to max_steps")
    max_steps: PositiveInt | Literal[-1] = Field(
        -1, description="training ends at this or max_epochs, whichever is first"
    )
    min_epochs: NonNegativeInt | None = None
    min_steps: NonNegativeInt | None = None
    max_time: str | None = Field(None, pattern=r"^\d+:\d+:\d+:\d+$", description="DD:HH:MM:SS; the run then finishes")
    limit_train_batches: StepsOrShare | None = None
    limit_val_batches: StepsOrShare | None = Field(None, description="0 turns validation off")
    limit_test_batches: StepsOrShare | None = Field(None, description="0 leaves the test split unread")
    val_check_interval: StepsOrShare | None = None
    check_val_every_n_epoch: PositiveInt | None = 1
    num_sanity_val_steps: int = Field(0, ge=-1)
    fast_dev_run: bool | NonNegativeInt = Field(False, description="train, validate and test for this many steps")
    accumulate_grad_batches: PositiveInt = Field(1, description="multiplies data.batch_size")
    gradient_clip_val: NonNegativeFloat | None = Field(1.0, description="largest gradient norm; null or 0 for none")
    gradient_clip_algorithm: Literal["norm"] = "norm"
    precision: Precision = Field("auto", description="auto is bf16-mixed on a GPU that has it, else 32-true")
    accelerator: Literal["auto", "cpu", "cuda", "gpu"] = "auto"
    devices: PositiveInt | Literal["auto"] = Field("auto", description="follows the launch")
    num_nodes: PositiveInt | Literal["auto"] = Field("auto", description="follows the launch")
    deterministic: bool | Literal["warn"] | None = None
    benchmark: bool | None = None
    detect_anomaly: bool = False
    profiler: Literal["simple", "advanced", "pytorch"] | None = None
    log_every_n_steps: PositiveInt = 1
    logger: bool | OneOrMore[LoggerSettings] = Field(
        True,
        union_mode="left_to_right",
        description="true is W&B, false is none; or Lightning's loggers, such as TensorBoardLogger",
    )
    enable_checkpointing: bool = True
    enable_progress_bar: bool = True
    enable_model_summary: bool = False

    @field_serializer("logger")
    def _without_loggers(self, logger: bool | list[LoggerSettings]) -> bool:
        """Recipes are stored, sent and published, and a logger's arguments may hold a key or an address."""
        return bool(logger)

    @model_validator(mode="after")
    def _has_a_length(self) -> "TrainerSettings":
        if self.max_epochs == self.max_steps == -1:
            raise ValueError("set max_epochs or max_steps, since the learning rate's schedule needs a length")
        if self.limit_train_batches == 0 or self.val_check_interval == 0:
            raise ValueError("limit_train_batches and val_check_interval must be above 0")
        return self


# A recipe cannot set the Trainer's other arguments. Each has the reason, or what to do instead.
UNSUPPORTED_TRAINER_KEYS = {
    "strategy": "choose it with the flags of `accelerate launch`",
    "default_root_dir": "use --output",
    "overfit_batches": "use --data.max_dialogues",
    "barebones": "turn off trainer.logger, trainer.enable_checkpointing and trainer.enable_progress_bar",
    "model_registry": "use --hub.repo",
    "callbacks": "they are Python objects, which a recipe cannot hold",
    "plugins": "they are Python objects, which a recipe cannot hold",
    "use_distributed_sampler": "Headway orders the data itself",
    "reload_dataloaders_every_n_epochs": "Headway orders the data itself",
    "limit_predict_batches": "it has no effect here",
    "inference_mode": "it has no effect here",
    "sync_batchnorm": "it has no effect here",
    "enable_autolog_hparams": "it has no effect here",
}


class EarlyStoppingSettings(Settings):
    """When to end a run whose validation has stopped improving."""

    patience: PositiveInt | None = Field(None, description="stop after this many validations without a better one")


class CheckpointSettings(Settings):
    """How often a run saves the state from which it can resume, and how many such checkpoints it keeps."""

    every_minutes: PositiveFloat | None = Field(10, description="save on this timer")
    every_steps: PositiveInt | None = Field(None, description="save after every so many steps too")
    keep: int = Field(2, ge=2, description="how many to keep; the older are the fallback")


class WandbSettings(Settings):
    """Whether and where Weights & Biases records the run."""

    mode: Literal["auto", "online", "offline", "disabled"] = Field("auto", description="auto is online if logged in")
    project: str | None = Field(None, description="null is $WANDB_PROJECT, or headway")
    entity: str | None = None
    name: str | None = Field(None, description="null is the run folder's name")


class HubSettings(Settings):
    """Whether and how the finished model is pushed to the Hugging Face Hub."""

    repo: str | None = Field(None, description="push the finished model to this Hub repository")
    public: bool = Field(False, description="allow a public repository")
    merge: bool = Field(False, description="push merged weights instead of the adapter")
    allow_personal_details: bool = Field(False, description="push a model that may have learned personal details")
    include_system_prompt: bool = Field(False, description="upload your own system prompt or goal too")


class AnyRecipe(Settings):
    """What every recipe has. Each entry of `train.families` names the subclass that its recipes follow."""

    family: str = Field(description="what is trained")
    output: str = Field(description="the run folder")
    seed: NonNegativeInt = 0
    model: ModelSettings | FrozenSettings
    data: CorpusSettings
    trainer: TrainerSettings = TrainerSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    wandb: WandbSettings = WandbSettings()
    hub: HubSettings = HubSettings()

    def corpus(self) -> Corpus | None:
        """Open the corpus that it learns from, if it learns from one. A wrong path is refused."""
        return Corpus(self.data.path)

    def input_checksums(self) -> dict[str, str]:
        """Return, by name, a checksum of each input that the result depends on, other than the starting model."""
        return Corpus(self.data.path).checksums()

    def resolved(self) -> Self:
        """Return the recipe with the settings filled in that follow from its starting model."""
        return self


class Recipe(AnyRecipe, Generic[DataT]):
    """A recipe that Lightning trains. The type parameter is the family's `data` section."""

    model: ModelSettings
    data: DataT
    optimizer: OptimizerSettings = OptimizerSettings()
    early_stopping: EarlyStoppingSettings = EarlyStoppingSettings()

    def data_options(self) -> dict[str, Any]:
        """Return what the family's data module needs of the recipe beyond its `data`, as keyword arguments."""
        return {}


class FrozenRecipe(AnyRecipe):
    """A recipe for a progression model that is fitted in one go over frozen encoders."""

    model: FrozenSettings
    data: ScoredCorpus
