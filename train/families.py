"""The registry of training families. Each entry says all that training and publishing need to know about one.

A family in a file of its own joins the registry by one line here, which imports its entry.

Every recipe is read through this module, so it imports nothing heavy. An entry's functions import their own code.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from headway.core.files import short_hash
from headway.datamodules.settings import (
    AdaptData,
    GeneratorData,
    IntentData,
    PlannerData,
    PreferenceData,
    ProgressionData,
)
from headway.datamodules.tasks import load_task
from headway.models.loading.location import used_as
from headway.models.settings import BlendEncoders, BlendSettings, ClusterGrid, NoStart
from headway.train.config.family import (
    FILL_MASK,
    TEXT_CLASSIFICATION,
    TEXT_GENERATION,
    Card,
    Family,
    FrozenFamily,
    LightningClasses,
    LightningFamily,
)
from headway.train.config.settings import FrozenRecipe, Recipe
from headway.train.reinforce.recipe import ReinforceRecipe

if TYPE_CHECKING:
    from headway.datamodules.corpus import Splits
    from headway.datamodules.preparation.outcome import Outcome
    from headway.models.scorers.frozen import Fit


def _adapt_classes() -> LightningClasses:
    from headway.datamodules.families.adapt import AdaptDataModule
    from headway.models.families.adapt import AdaptModule

    return LightningClasses(AdaptModule, AdaptDataModule)


ADAPT = LightningFamily(
    name="adapt",
    recipe=Recipe[AdaptData],
    classes=_adapt_classes,
    card=Card(
        task=FILL_MASK,
        purpose="An encoder adapted to dialogue text, as a start for a progression model.",
        example="""\
inputs = tokenizer(f"User: How {tokenizer.mask_token} you?", return_tensors="pt")
logits = model(**inputs).logits[inputs["input_ids"] == tokenizer.mask_token_id]
print(tokenizer.decode(logits.argmax(-1)))""",
    ),
)


def _progression_classes() -> LightningClasses:
    from headway.datamodules.families.progression import ProgressionDataModule
    from headway.models.families.progression import ProgressionModule

    return LightningClasses(ProgressionModule, ProgressionDataModule)


def _add_forecast(recipe: Recipe[ProgressionData], folder: Path) -> dict[str, Any]:
    from headway.train.forecasting import add_forecast

    return add_forecast(recipe, folder)


PROGRESSION = LightningFamily(
    name="progression",
    recipe=Recipe[ProgressionData],
    classes=_progression_classes,
    complete=_add_forecast,
    card=Card(
        task=TEXT_CLASSIFICATION,
        purpose="Scores how well a dialogue is going; higher is better.",
        example="""\
dialogue = "Assistant: Would you like to help?\\nUser: Yes, gladly."
inputs = tokenizer(dialogue, truncation=True, return_tensors="pt")  # keeps the end of a long dialogue
print(model(**inputs).logits.item())""",
    ),
)


def _intent_classes() -> LightningClasses:
    from headway.datamodules.families.intent import IntentDataModule
    from headway.models.families.intent import IntentModule

    return LightningClasses(IntentModule, IntentDataModule)


INTENT = LightningFamily(
    name="intent",
    recipe=Recipe[IntentData],
    classes=_intent_classes,
    card=Card(
        task=TEXT_CLASSIFICATION,
        purpose="Tells from the user's messages whether they say that they will do what is asked.",
        example="""\
inputs = tokenizer("User: Hello.\\nUser: Yes, gladly.", truncation=True, return_tensors="pt")
print(model(**inputs).logits.sigmoid().item())""",
    ),
)


def _generator_classes() -> LightningClasses:
    from headway.datamodules.families.generator import GeneratorDataModule
    from headway.models.families.generator import GeneratorModule

    return LightningClasses(GeneratorModule, GeneratorDataModule)


_GENERATOR_EXAMPLE = """\
dialogue = f"<|user|>Hello!{tokenizer.eos_token}<|assistant|>"
inputs = tokenizer(dialogue, add_special_tokens=False, return_tensors="pt")
output = model.generate(**inputs, max_new_tokens=48, do_sample=False)
print(tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))"""

GENERATOR = LightningFamily(
    name="generator",
    recipe=Recipe[GeneratorData],
    classes=_generator_classes,
    card=Card(
        task=TEXT_GENERATION,
        purpose="Continues a dialogue for either speaker, for rollouts.",
        example=_GENERATOR_EXAMPLE,
    ),
)


class PlannerRecipe(Recipe[PlannerData]):
    """A recipe for a chat model: a planner or, without plans, a responder."""

    @property
    def kind_name(self) -> str:
        """The word "planner" or "responder"."""
        return "planner" if self.data.plans else "responder"

    def input_checksums(self) -> dict[str, str]:
        """Add the task, whose file may be edited or moved."""
        checksums = super().input_checksums()
        if self.data.task:
            checksums["the task"] = short_hash(load_task(self.data.task).model_dump(exclude={"user", "metrics"}))
        return checksums


def _planner_classes() -> LightningClasses:
    from headway.datamodules.families.planner import PlannerDataModule
    from headway.models.families.planner import PlannerModule

    return LightningClasses(PlannerModule, PlannerDataModule)


def _planner_example(info: dict[str, Any]) -> str:
    from headway.train.publish.run_example import run_example

    return run_example(info)


PLANNER = LightningFamily(
    name="planner",
    recipe=PlannerRecipe,
    classes=_planner_classes,
    card=Card(
        task=TEXT_GENERATION,
        purpose="Plans a turn as dialogue acts, then writes the reply.",
        example=_planner_example,
    ),
)


def _preference_classes() -> LightningClasses:
    from headway.datamodules.families.preference import PreferenceDataModule
    from headway.models.families.preference import PreferenceModule

    return LightningClasses(PreferenceModule, PreferenceDataModule)


PREFERENCE = LightningFamily(
    name="preference",
    recipe=Recipe[PreferenceData],
    classes=_preference_classes,
    card=Card(
        task=TEXT_GENERATION,
        purpose="A generator that has learned which replies rollouts chose.",
        example=_GENERATOR_EXAMPLE,
    ),
)


def _reinforce_classes() -> LightningClasses:
    from headway.train.reinforce.module import ReinforceModule
    from headway.train.reinforce.scenarios import ScenarioData

    return LightningClasses(ReinforceModule, ScenarioData)


def _example_of_start(info: dict[str, Any]) -> str:
    """Write the code that tries the kind of model that training started from."""
    return _GENERATOR_EXAMPLE if used_as(info) == "generator" else _planner_example(info)


REINFORCE = LightningFamily(
    name="reinforce",
    recipe=ReinforceRecipe,
    classes=_reinforce_classes,
    shards=False,
    card=Card(
        task=TEXT_GENERATION,
        purpose="Speaks as the assistant, and has learned from whole dialogues of its own to reach a better outcome.",
        example=_example_of_start,
    ),
)


class ClustersRecipe(FrozenRecipe):
    """A recipe for the progression paper's unsupervised model, with the settings that its search tries."""

    clusters: ClusterGrid = ClusterGrid()


def _fit_clusters(recipe: ClustersRecipe, splits: "Splits", outcome: "Outcome") -> "Fit":
    from headway.models.scorers.cluster_search import fit_clusters

    return fit_clusters(recipe.model, recipe.clusters, splits, recipe.seed)


CLUSTERS = FrozenFamily(
    name="clusters",
    recipe=ClustersRecipe,
    fit=_fit_clusters,
    card=Card(
        task=TEXT_CLASSIFICATION,
        purpose="Scores how well a dialogue is going, by the clusters that it is near.",
        example="""\
said = [Message(role="assistant", content="Would you like to help?"), Message(role="user", content="Yes, gladly.")]
print(load_scorer(name).curves([said]))""",
    ),
)


class BlendRecipe(FrozenRecipe):
    """A recipe for the linear progression model over words, numbers and what frozen encoders read in each message."""

    model: BlendEncoders
    blend: BlendSettings = BlendSettings()


def _fit_blend(recipe: BlendRecipe, splits: "Splits", outcome: "Outcome") -> "Fit":
    from headway.models.scorers.blend_fitting import fit_blend

    return fit_blend(recipe.model, recipe.blend, splits, outcome, recipe.seed)


BLEND = FrozenFamily(
    name="blend",
    recipe=BlendRecipe,
    fit=_fit_blend,
    card=Card(
        task=TEXT_CLASSIFICATION,
        purpose="Scores how well a dialogue is going, from frozen features of its messages.",
        example=CLUSTERS.card.example,
    ),
)


class PointsRecipe(FrozenRecipe):
    """A recipe for the progression model of Deal or No Deal, which starts from no pretrained model."""

    model: NoStart = NoStart()
    epochs: int = Field(20, ge=1, description="how many passes are made over the training dialogues")


def _fit_points(recipe: PointsRecipe, splits: "Splits", outcome: "Outcome") -> "Fit":
    from headway.models.negotiation.points import fit_points

    return fit_points(splits, outcome, recipe.epochs, recipe.seed)


POINTS = FrozenFamily(
    name="points",
    recipe=PointsRecipe,
    fit=_fit_points,
    card=Card(
        task=TEXT_CLASSIFICATION,
        purpose="Forecasts the assistant's points in Deal or No Deal, from its brief and the talk.",
        example="""\
said = [Message(role="assistant", content="i want the hats"), Message(role="user", content="deal")]
print(load_scorer(name).final_forecasts([said], ["1 book worth 0, 4 hats worth 2, 1 ball worth 2"]))""",
    ),
)


# Every entry that is defined or imported above is registered under its name, so none can be left out by mistake.
FAMILIES: dict[str, Family] = {entry.name: entry for entry in list(globals().values()) if isinstance(entry, Family)}


def lightning_family(name: str) -> LightningFamily:
    """Return the entry of a family that Lightning trains."""
    family = FAMILIES[name]
    assert isinstance(family, LightningFamily)
    return family


def lightning_classes(name: str) -> LightningClasses:
    """Import and return the classes of a family that Lightning trains."""
    return lightning_family(name).classes()
