"""Measuring one set of weights, tuned or untuned: its losses, its plans and its replies."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from headway.agents.backends.base import BackendOptions
from headway.agents.backends.local import LocalModel
from headway.agents.generator import Generator
from headway.core.perplexity import perplexity_of
from headway.datamodules.families.generator import GeneratorDataModule
from headway.datamodules.families.planner import PlannerDataModule
from headway.datamodules.schema import Dialogue, Plan
from headway.evaluation.language.losses import Tally, losses, preferences
from headway.evaluation.language.tuned_model import TunedModel
from headway.evaluation.language.turns import ChosenTurn
from headway.evaluation.language.writing import chat_replies, generator_replies, write_plans
from headway.evaluation.statistics import Totals
from headway.models.families.plan_metrics import act_f1
from headway.models.loading.for_inference import LoadedModel
from headway.models.settings import Sampling

log = logging.getLogger(__name__)
PlansByDialogue = Sequence[Sequence[tuple[Plan, Plan]]]  # Each pair is a predicted plan and the corpus's.


@dataclass
class Measurement:
    """What one set of weights gave.

    Attributes:
        totals: The figures that are sums over dialogues, by name.
        plans: Its plans beside the corpus's, if it plans.
        replies: Its reply to each of the chosen turns.
    """

    totals: dict[str, Totals]
    plans: PlansByDialogue = ()
    replies: list[str] = field(default_factory=list)

    @classmethod
    def of_plans(cls, plans: PlansByDialogue) -> "Measurement":
        """Score plans by micro-averaged F1: twice the acts that match, over the acts predicted and the actual ones."""
        tally = Tally(len(plans))
        for index, pairs in enumerate(plans):
            for pair in pairs:
                predicted, actual = ({act.act for act in plan.acts} for plan in pair)
                tally.add("act_f1", index, 2 * len(predicted & actual), len(predicted) + len(actual))
        return cls(tally.totals(), plans)

    def figures(self) -> dict[str, float]:
        """Return every figure by its name."""
        figures = {name: totals.ratio for name, totals in self.totals.items()}
        if "loss" in figures:
            figures["perplexity"] = perplexity_of(figures["loss"])
        if pairs := [pair for of_dialogue in self.plans for pair in of_dialogue]:
            predicted, actual = zip(*pairs, strict=True)
            figures["act_f1_macro"] = act_f1(predicted, actual, acts=())["act_f1_macro"]
        if self.replies:
            figures["reply_words"] = sum(len(reply.split()) for reply in self.replies) / len(self.replies)
        return figures


async def measure(
    model: TunedModel, tuned: bool, dialogues: Sequence[Dialogue], turns: Sequence[ChosenTurn], options: BackendOptions
) -> Measurement:
    """Load a model's tuned or untuned weights, and measure them. They are freed afterwards.

    Args:
        dialogues: Those to predict and to plan, as the model reads them.
        turns: Those to reply to.
        options: The precision, the length of a reply, and how many dialogues are worked on at once.
    """
    log.info("Measuring %s.", model.name if tuned else f"{model.base}, untuned")
    module = model.load(tuned, options.precision)
    data = model.data
    loaded = LoadedModel(module.network, data.tokenizer, model.info, module.fast_paths)
    if isinstance(data, PlannerDataModule):
        chat_model = LocalModel(model.location, replace(options, temperature=0), loaded)
        found = Measurement.of_plans(await write_plans(chat_model, data, dialogues) if model.plans else ())
        found.replies = await chat_replies(chat_model, data, turns)
    elif isinstance(data, GeneratorDataModule):
        found = Measurement(preferences(module, data, dialogues))
        # A generator's history gives way to its reply, which is why the reply gets at most half of the positions.
        sampling = Sampling(max_tokens=min(options.max_tokens, data.max_positions // 2))
        found.replies = await generator_replies(Generator(loaded, sampling), turns, options.concurrency)
    else:
        found = Measurement({})
    found.totals = losses(module, data, dialogues) | found.totals
    module.to("meta")  # This frees the weights at once, whatever still refers to the network.
    return found
