"""The sections of a recipe that describe its model and how it learns."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from headway.core.errors import HeadwayError
from headway.datamodules.settings import Settings

T = TypeVar("T")


def as_list(value: object) -> list[object]:
    """Let one value stand for a list that holds it."""
    return value if isinstance(value, list) else [value]


OneOrMore = Annotated[list[T], Field(min_length=1), BeforeValidator(as_list)]
AtLeastTwo = Annotated[int, Field(ge=2)]


class LoraSettings(Settings):
    """The low-rank adapters that are trained in place of the model's own weights."""

    rank: PositiveInt = Field(16, description="the rank of the adapters")
    alpha: PositiveInt = Field(32, description="the adapters' output is scaled by alpha / rank")
    dropout: float = Field(0.0, ge=0, lt=1, description="the dropout rate on the adapters' input")
    targets: Literal["all-linear"] | list[str] = Field(
        "all-linear", description="the names of the layers that get an adapter, or all-linear"
    )


class ModelSettings(Settings):
    """The network that a recipe starts from, and how it is held in memory and computed."""

    pretrained: str = Field(
        description="the model to start from: a Hub id, a model folder, a finished run, or layers x width for "
        "a new generator, as in scratch:4x128"
    )
    dropout: float | None = Field(
        None, ge=0, lt=1, description="a rate that replaces all of the model's dropout rates; null keeps them"
    )
    lora: LoraSettings | None = Field(None, description="the LoRA adapters to train; null trains every weight instead")
    quantize: bool = Field(False, description="hold the frozen weights in 4 bits (QLoRA); it needs model.lora")
    activation_checkpointing: bool = Field(
        False, description="recompute activations instead of storing them, which saves memory and costs time"
    )
    compile: bool | Literal["auto"] = Field(
        "auto",
        description="compile each layer with torch.compile; auto does so on a GPU, if the run is long enough to gain",
    )
    fast_paths: bool = Field(
        True, description="use Headway's faster layers and token trees; false runs transformers' own layers"
    )

    @model_validator(mode="after")
    def _quantized_weights_are_frozen(self) -> "ModelSettings":
        if self.quantize and self.lora is None:
            raise ValueError("quantize needs lora, since 4-bit weights cannot be trained")
        return self


class OptimizerSettings(Settings):
    """The optimiser, and the schedule of its learning rate."""

    name: Literal["adamw", "muon", "sgd"] = Field(
        "adamw", description="the optimiser; muon suits a model that is trained from scratch"
    )
    lr: PositiveFloat = Field(5e-5, description="the peak learning rate")
    weight_decay: NonNegativeFloat = Field(0.01, description="the weight decay of matrices; biases and norms have none")
    eps: PositiveFloat = Field(1e-8, description="the epsilon of AdamW")
    schedule: Literal["constant", "linear", "cosine"] = Field(
        "linear", description="how the learning rate falls after the warm-up"
    )
    warmup: float = Field(
        0.0, ge=0, lt=1, description="the share of the steps over which the learning rate rises to its peak"
    )

    def rate(self, step: int, total_steps: int) -> float:
        """Return the learning rate of a step, counted from 0.

        A library's scheduler would have state to checkpoint, and transformers' wastes the first step at a rate of 0.
        """
        warmup_steps = math.ceil(self.warmup * total_steps)
        if step < warmup_steps:
            return self.lr * (step + 1) / warmup_steps
        done = (step - warmup_steps) / max(1, total_steps - warmup_steps)
        factors = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
        return self.lr * factors[self.schedule]


class FrozenSettings(Settings):
    """The frozen encoder over which a progression model is fitted."""

    pretrained: str = Field(description="the sentence encoder: a Hub id or a model folder")


class NoStart(FrozenSettings):
    """The `model` section of a progression model that has a network of its own, and reads through no encoder."""

    pretrained: Literal["scratch:"] = Field("scratch:", description="this model always starts from scratch")


class ClusterGrid(Settings):
    """The search for the clusters' settings. Each takes a list, and every combination is tried on validation data."""

    recency: OneOrMore[NonNegativeFloat] = Field(
        [0.3],
        description="how much more a recent utterance weighs in a dialogue's state (the paper's beta); 0 "
        "weighs all alike",
    )
    dimensions: OneOrMore[AtLeastTwo | None] = Field(
        [None], description="reduce the states to this many dimensions with UMAP; null keeps them all"
    )
    whiten: OneOrMore[bool] = Field(
        [False], description="reduce the states to whitened principal components instead of using UMAP"
    )
    normalize: OneOrMore[bool] = Field([True], description="scale each state to unit length, after any reduction")
    distance: OneOrMore[Literal["euclidean", "cosine"]] = Field(
        ["euclidean"], description="the distance that UMAP uses, and that says how near a cluster is"
    )
    method: OneOrMore[Literal["kmeans", "hdbscan"]] = Field(["kmeans"], description="the clustering algorithm")
    k: OneOrMore[AtLeastTwo] = Field([21], description="for k-means, the number of clusters")
    inverse_distance: OneOrMore[bool] = Field(
        [True], description="for k-means with euclidean distance d, take 1/d as a cluster's proximity instead of -d"
    )
    standardized_proximity: OneOrMore[bool] = Field(
        [False], description="turn the proximities into z-scores before their softmax"
    )
    min_cluster_size: OneOrMore[AtLeastTwo] = Field([10], description="for HDBSCAN, the fewest dialogues in a cluster")
    soft_value_aggregation: OneOrMore[bool] = Field(
        [True], description="for HDBSCAN, weigh each dialogue in a cluster's value by its membership"
    )
    prob_scaling: OneOrMore[Literal["none", "softmax", "sum"]] = Field(
        ["sum"], description="for HDBSCAN, how a state's memberships are turned into probabilities"
    )


class BlendEncoders(FrozenSettings):
    """The frozen encoders of the blended progression model."""

    sentiment: str | None = Field(
        None, description="a sentiment classifier whose scores are used as features too; null uses none"
    )


class BlendSettings(Settings):
    """The features of the blended progression model."""

    features: PositiveInt = Field(4096, description="the width of the random layer over the messages' embeddings")
    decay: float = Field(
        0.75, ge=0, le=1, description="the weight of a message, as a share of the weight of the same speaker's next one"
    )


@dataclass(frozen=True)
class Sampling:
    """How an utterance is decoded.

    Attributes:
        temperature: 0 takes the likeliest tokens, and does not sample.
        warming: Added to the temperature for each token of the prompt.
        top_k: Only this many of the likeliest tokens can be drawn. With 0, a token is drawn from the model's whole
            distribution at the temperature, as online training needs.
        compound: Whether beams are sampled as in transformers 4.11, which the progression paper used. The temperature
            then divides a beam's whole score again at every token, every beam is live from the start, and the length
            penalty counts the prompt.
        no_repeat: No run of this many tokens may occur twice, in the prompt or the text. 0 allows any.
    """

    beams: int = 1
    temperature: float = 0.0
    warming: float = 0.0
    top_k: int = 50
    top_p: float = 1.0
    compound: bool = False
    no_repeat: int = 0
    min_tokens: int = 1
    max_tokens: int = 64

    @property
    def is_exact(self) -> bool:
        """Whether each token is drawn from the model's whole distribution."""
        return self.top_k == 0 and self.temperature > 0

    @property
    def way_of_drawing(self) -> tuple[float, ...]:
        """What must be equal for the next tokens of two searches to be drawn in one batch."""
        return self.beams, self.temperature > 0, self.top_k, self.top_p, self.compound, self.no_repeat

    def __post_init__(self) -> None:
        for holds, rule in (
            (1 <= self.beams <= 64, "--beams must be from 1 to 64"),
            (self.temperature == 0 or 0.01 <= self.temperature <= 100, "--temperature must be 0, or from 0.01 to 100"),
            (0 <= self.top_k <= 10_000, "--top-k must be from 1 to 10000"),
            (
                self.top_k > 0 or (self.beams, self.top_p, self.no_repeat, self.compound) == (1, 1, 0, False),
                "Sampling from the whole vocabulary takes no beams, top-p or rule against repeats",
            ),
            (0 < self.top_p <= 1, "--top-p must be above 0 and at most 1"),
            (self.no_repeat != 1, "--no-repeat must be 0, or at least 2"),
            (self.min_tokens <= self.max_tokens, "--min-new-tokens must not be above --max-new-tokens"),
        ):
            if not holds:
                raise HeadwayError(f"{rule}.")


DECODINGS = {
    "beam": Sampling(beams=6, temperature=1.5, warming=0.002, top_p=0.95, compound=True, no_repeat=6),
    "sample": Sampling(temperature=0.8, top_p=0.95, no_repeat=6),
    "greedy": Sampling(),
}
