"""What an entry in the registry of training families holds.

These types are apart from the registry, `train.families`, so that a family in a file of its own can import them while
the registry imports that file.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from headway.train.config.settings import AnyRecipe, FrozenRecipe, Recipe

if TYPE_CHECKING:
    from headway.datamodules.corpus import Splits
    from headway.datamodules.families.base import DialogueData
    from headway.datamodules.preparation.outcome import Outcome
    from headway.models.families.base import DialogueModule
    from headway.models.scorers.frozen import Fit

FrozenRecipeT = TypeVar("FrozenRecipeT", bound=FrozenRecipe)


class HubTask(NamedTuple):
    """One of the Hub's tasks, and how a card's code loads a model for it.

    Attributes:
        tag: The Hub's `pipeline_tag`.
        model_loader: The transformers class that loads whole weights.
        adapter_loader: The peft class that loads an adapter.
        adapter_arguments: What else the adapter's `from_pretrained` must be told, as code.
    """

    tag: str
    model_loader: str
    adapter_loader: str
    adapter_arguments: tuple[str, ...] = ()


FILL_MASK = HubTask("fill-mask", "AutoModelForMaskedLM", "AutoPeftModel")
TEXT_GENERATION = HubTask("text-generation", "AutoModelForCausalLM", "AutoPeftModelForCausalLM")
TEXT_CLASSIFICATION = HubTask(
    "text-classification",
    "AutoModelForSequenceClassification",
    "AutoPeftModelForSequenceClassification",
    adapter_arguments=("num_labels=1",),
)


class Card(NamedTuple):
    """What a model card says about a family.

    Attributes:
        task: The task under which the Hub lists the model.
        purpose: One sentence on what the model does.
        example: Code that tries the model, or a function that writes it from the model's notes (`headway.json`). It can
            use `model` and `tokenizer` or, for a frozen family, `name`, `Message` and `load_scorer`.
    """

    task: HubTask
    purpose: str
    example: str | Callable[[dict[str, Any]], str]


class LightningClasses(NamedTuple):
    """A family's Lightning module and data module. The module's `head` says which model class it trains."""

    module: "type[DialogueModule]"
    data_module: "type[DialogueData[Any]]"


@dataclass(frozen=True)
class Family:
    """One kind of model that Headway trains.

    Attributes:
        name: What a recipe gives as its `family`. It is stored with every run and model.
        recipe: The schema of the family's recipes.
        card: The family's part of a model card.
    """

    name: str
    recipe: type[AnyRecipe]
    card: Card


@dataclass(frozen=True)
class LightningFamily(Family):
    """A family that Lightning trains by optimiser steps.

    Attributes:
        classes: Returns the classes that train it. It is a function so that torch is imported only when they are used.
        complete: Adds to the folder of a model that has just been trained, and returns further notes on the model.
        shards: Whether it can be trained under DeepSpeed and FSDP.
    """

    recipe: type[Recipe]
    classes: Callable[[], LightningClasses]
    complete: Callable[[Recipe, Path], dict[str, Any]] | None = None
    shards: bool = True


@dataclass(frozen=True)
class FrozenFamily(Family, Generic[FrozenRecipeT]):
    """A family of progression models that are fitted in one go over frozen encoders.

    Attributes:
        fit: Fits a model to the dialogues and their outcome. It imports what it needs when it is called.
    """

    recipe: type[FrozenRecipeT]
    fit: "Callable[[FrozenRecipeT, Splits, Outcome], Fit]"
