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

    class_path: str = Field(min_length=1, description="the logger's class, such as TensorBoardLogger")
    init_args: dict[str, Any] = Field({}, description="the keyword arguments of that class")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: object) -> object:
        return {"class_path": given} if isinstance(given, str) else given


class TrainerSettings(Settings):
    """The arguments of Lightning's Trainer. What Lightning calls a batch is a whole optimiser step here."""

    max_epochs: PositiveInt | Literal[-1] = Field(
        3, description="the most passes over the training data; -1 leaves the length to max_steps"
    )
    max_steps: PositiveInt | Literal[-1] = Field(
        -1, description="the most optimiser steps; training ends at this or at max_epochs, and -1 sets no limit"
    )
    min_epochs: NonNegativeInt | None = Field(
        None, description="the fewest epochs before early stopping may end the run"
    )
    min_steps: NonNegativeInt | None = Field(None, description="the fewest steps before early stopping may end the run")
    max_time: str | None = Field(
        None,
        pattern=r"^\d+:\d+:\d+:\d+$",
        description="the longest time to train, as DD:HH:MM:SS; the run then finishes as usual",
    )
    limit_train_batches: StepsOrShare | None = Field(
        None, description="train on only this many steps of each epoch, or on this share of them"
    )
    limit_val_batches: StepsOrShare | None = Field(
        None, description="validate on only this many steps, or on this share of them; 0 turns validation off"
    )
    limit_test_batches: StepsOrShare | None = Field(
        None, description="test on only this many steps, or on this share of them; 0 leaves the test split unread"
    )
    val_check_interval: StepsOrShare | None = Field(
        None, description="validate after this many steps, counted across epochs, or after this share of an epoch"
    )
    check_val_every_n_epoch: PositiveInt | None = Field(1, description="validate after this many epochs")
    num_sanity_val_steps: int = Field(
        0, ge=-1, description="validation steps to run before training, as a check; -1 runs them all"
    )
    fast_dev_run: bool | NonNegativeInt = Field(
        False, description="train, validate and test for only this many steps, to check a setup; true is one step"
    )
    accumulate_grad_batches: PositiveInt = Field(1, description="a factor by which data.batch_size is multiplied")
    gradient_clip_val: NonNegativeFloat | None = Field(
        1.0, description="the largest norm that a gradient may have; null or 0 turns clipping off"
    )
    gradient_clip_algorithm: Literal["norm"] = Field(
        "norm", description="how gradients are clipped; only norm is supported"
    )
    precision: Precision = Field(
        "auto",
        description="the number format of training; auto is bf16-mixed on a GPU that has it, and otherwise 32-true",
    )
    accelerator: Literal["auto", "cpu", "cuda", "gpu"] = Field(
        "auto", description="the kind of device; auto takes a GPU if there is one"
    )
    devices: PositiveInt | Literal["auto"] = Field(
        "auto", description="the processes on each machine; auto takes the number from `accelerate launch`"
    )
    num_nodes: PositiveInt | Literal["auto"] = Field(
        "auto", description="the number of machines; auto takes it from `accelerate launch`"
    )
    deterministic: bool | Literal["warn"] | None = Field(
        None, description="make PyTorch use deterministic algorithms; warn only warns where it has none"
    )
    benchmark: bool | None = Field(None, description="let cuDNN time its algorithms and choose the fastest")
    detect_anomaly: bool = Field(
        False, description="stop at the operation that makes a gradient NaN, which slows training"
    )
    profiler: Literal["simple", "advanced", "pytorch"] | None = Field(
        None, description="which of Lightning's profilers to run, if any"
    )
    log_every_n_steps: PositiveInt = Field(1, description="how many steps lie between the figures that the logger gets")
    logger: bool | OneOrMore[LoggerSettings] = Field(
        True,
        union_mode="left_to_right",
        description="where figures are logged: true is W&B, false is nowhere, or name Lightning's loggers, "
        "such as TensorBoardLogger",
    )
    enable_checkpointing: bool = Field(True, description="save the checkpoints from which a stopped run resumes")
    enable_progress_bar: bool = Field(True, description="show the progress of training")
    enable_model_summary: bool = Field(False, description="print a table of the model's layers before training")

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

    patience: PositiveInt | None = Field(
        None, description="stop after this many validations without a better one; null never stops early"
    )


class CheckpointSettings(Settings):
    """How often a run saves the state from which it can resume, and how many such checkpoints it keeps."""

    every_minutes: PositiveFloat | None = Field(
        10, description="save a checkpoint after this many minutes; null turns the timer off"
    )
    every_steps: PositiveInt | None = Field(None, description="also save a checkpoint after this many steps")
    keep: int = Field(
        2, ge=2, description="how many checkpoints to keep; an older one is used if the newest is damaged"
    )


class WandbSettings(Settings):
    """Whether and where Weights & Biases records the run."""

    mode: Literal["auto", "online", "offline", "disabled"] = Field(
        "auto", description="how the run is recorded; auto is online if you are logged in, and otherwise offline"
    )
    project: str | None = Field(
        None, description="the W&B project; null is the variable WANDB_PROJECT, or else headway"
    )
    entity: str | None = Field(None, description="the W&B user or team; null is your default one")
    name: str | None = Field(None, description="the run's name in W&B; null is the run folder's name")


class HubSettings(Settings):
    """Whether and how the finished model is pushed to the Hugging Face Hub."""

    repo: str | None = Field(None, description="the Hub repository to push the finished model to; null pushes nothing")
    public: bool = Field(False, description="allow the repository to be public")
    merge: bool = Field(False, description="push the merged weights instead of the adapter")
    allow_personal_details: bool = Field(
        False, description="push the model even if it may have learned personal details"
    )
    include_system_prompt: bool = Field(False, description="upload your own system prompt or goal with the model")


class AnyRecipe(Settings):
    """What every recipe has. Each entry of `train.families` names the subclass that its recipes follow."""

    family: str = Field(description="the kind of model that is trained")
    output: str = Field(description="the run's folder, which is checkpoints/RECIPE unless it is set")
    seed: NonNegativeInt = Field(0, description="the seed of the data's order, dropout, masks and new weights")
    model: ModelSettings | FrozenSettings
    data: CorpusSettings
    trainer: TrainerSettings = TrainerSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    wandb: WandbSettings = WandbSettings()
    hub: HubSettings = HubSettings()

    @property
    def kind_name(self) -> str:
        """What users call the model that it trains, which is nearly always its family."""
        return self.family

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
