"""Comparing agents on the same role cards, with a simulated user and a judge: DyCoP's tables 1 to 4."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headway.agents.backend import kind_of, short_name, training_info
from headway.agents.settings import VARIANTS
from headway.agents.synthesis.datasets import DatasetBuilder, text_key
from headway.core.errors import HeadwayError, suggest
from headway.core.files import short_hash
from headway.datamodules.corpus import Corpus
from headway.datamodules.reading.cards import Card
from headway.datamodules.schema import Dialogue
from headway.evaluation.dialogue.dataset_statistics import dataset_statistics, statistics_tables
from headway.evaluation.dialogue.judge import judge_all, scores_of, summarise
from headway.evaluation.dialogue.pairwise import Played
from headway.evaluation.reports.tables import CaptionedTable, p_value
from headway.evaluation.statistics import paired_p
from headway.train.config.recipe import is_recipe, load_recipe
from headway.train.config.settings import AnyRecipe
from headway.train.training import train

log = logging.getLogger(__name__)


@dataclass
class System:
    """One of the agents that are compared.

    Attributes:
        name: The name that the user gave, in the form KIND:MODEL.
        variant: The KIND, which is a key of `VARIANTS` and says which of DyCoP's parts the agent has.
        model: The chat model. For a recipe, this is the run that it will make.
        recipe: The recipe to train first, if MODEL named one.
    """

    name: str
    variant: str
    model: str
    recipe: AnyRecipe | None = None

    @classmethod
    def parse(cls, name: str, overrides: Sequence[str]) -> "System":
        """Parse KIND:MODEL. If MODEL is a recipe, it is loaded with the command-line `overrides`."""
        variant, _, model = name.partition(":")
        if variant not in VARIANTS or not model:
            raise HeadwayError(f"'{name}' must be KIND:MODEL, as in dycop:my/model. {suggest(variant, VARIANTS)}")
        if not (kind_of(model).local and is_recipe(model)):
            return cls(name, variant, model)
        recipe = load_recipe(model, overrides)
        if recipe.family != "planner":
            raise HeadwayError(f"{model} is a recipe of the {recipe.family} family, and makes no chat model.")
        return cls(name, variant, recipe.output, recipe)

    def corpora(self) -> list[str]:
        """Return the published corpora that the model was tuned on. Cards derived from them would favour it."""
        if self.recipe:
            return Corpus(self.recipe.data.path).manifest.get("corpora", [])
        return training_info(self.model).get("corpora", [])

    @property
    def file_stem(self) -> str:
        """The start of the names of the system's files. It omits an endpoint's address, since a server may move."""
        model = short_name(self.model)
        readable = re.sub(r"[^A-Za-z0-9.]+", "-", model)[-40:].strip("-.")
        # The hash separates models whose names become equal when they are shortened.
        return f"{self.variant}-{readable}-{short_hash(model)[:4]}"


@dataclass
class _JobResult:
    """What simulating or judging gave for one system. The cards that failed are missing."""

    by_card: dict[str, Dialogue]
    file: Path
    summary: dict[str, Any]


async def _simulate(
    builder: DatasetBuilder, system: System, user: str, cards: Sequence[Card], turns: int, folder: Path
) -> _JobResult:
    log.info("%s plays.", system.name)
    await builder.backends.keep_only(user, system.model)
    file = folder / f"{system.file_stem}.jsonl"
    outcome = await builder.simulate(system.model, VARIANTS[system.variant], user, cards, turns, file, dataset=False)
    by_card = {dialogue.id: dialogue for dialogue in outcome.dialogues.values()}
    return _JobResult(by_card, file, outcome.summary)


async def _judge(
    builder: DatasetBuilder, system: System, judge: str, simulated: _JobResult, folder: Path
) -> _JobResult:
    log.info("%s is judged.", system.name)
    file = folder / f"{system.file_stem}.scores.jsonl"
    dialogues = list(simulated.by_card.values())
    outcome = await judge_all(builder.backends, judge, builder.task, dialogues, file)
    by_card = {}
    for dialogue in dialogues:
        key = text_key(dialogue)
        if key in outcome.dialogues:
            by_card[dialogue.id] = outcome.dialogues[key]
    return _JobResult(by_card, file, outcome.summary)


def _total_p(judged: _JobResult, reference: _JobResult, card_ids: Sequence[str]) -> float | None:
    """Return the p-value of a paired t-test on the total score, over the cards for which both systems have one."""
    totals = []
    reference_totals = []
    for card_id in card_ids:
        total = scores_of(judged.by_card[card_id])["total"]
        reference_total = scores_of(reference.by_card[card_id])["total"]
        if total is not None and reference_total is not None:
            totals.append(total)
            reference_totals.append(reference_total)
    return paired_p(totals, reference_totals)


def _cards_judged_for_all(cards: Sequence[Card], judged: Sequence[_JobResult]) -> list[str]:
    card_ids = [card.id for card in cards]
    for result in judged:
        card_ids = [card_id for card_id in card_ids if card_id in result.by_card]
    if not card_ids:
        raise HeadwayError("No card was finished and judged for every system. The same command tries again.")
    return card_ids


async def compare_agents(
    builder: DatasetBuilder,
    systems: Sequence[System],
    user: str,
    judge: str,
    cards: Sequence[Card],
    turns: int,
    folder: Path,
) -> tuple[dict[str, Any], Played]:
    """Have each system talk to a simulated user on every card, judge the dialogues, and compare the scores.

    Only the cards that were finished and judged for every system are compared. Training, simulating and judging each
    finish for all the systems before the next begins, so that few models are in memory at once.

    Args:
        builder: The task, and the back ends that run the models.
        systems: The agents. Each is tested against the first.
        user: The model that plays the user.
        judge: The model that scores the dialogues.
        cards: The role cards for the simulated user.
        turns: The number of turns in a dialogue.
        folder: Where the dialogues and their scores are kept, so that a repeated comparison resumes.

    Returns:
        The JSON that `headway compare` prints, and each system's dialogues on the cards that were compared.
    """
    models = [system.model for system in systems]
    builder.backends.expect(user, judge, *models)
    for system in systems:
        if system.recipe:
            if not Path(system.model).exists():
                await builder.backends.check_endpoints()
            train(system.recipe)

    simulated = {}
    for number, system in enumerate(systems):
        builder.backends.expect(user, judge, *models[number:])  # A system that has finished needs no server.
        simulated[system.name] = await _simulate(builder, system, user, cards, turns, folder)

    builder.backends.expect(judge)
    await builder.backends.keep_only(judge)
    judged = {}
    for system in systems:
        judged[system.name] = await _judge(builder, system, judge, simulated[system.name], folder)

    card_ids = _cards_judged_for_all(cards, list(judged.values()))
    first = systems[0].name
    system_results = {}
    played: Played = {}
    for name, result in judged.items():
        system_results[name] = {
            **summarise([result.by_card[card_id] for card_id in card_ids], builder.task),
            "total_p": _total_p(result, judged[first], card_ids),
            "file": str(simulated[name].file),
            "simulate": simulated[name].summary,
            "judge": result.summary,
        }
        played[name] = {card_id: simulated[name].by_card[card_id] for card_id in card_ids}
    results = {
        "cards": len(card_ids),
        "failed_cards": len(cards) - len(card_ids),
        "systems": system_results,
        "dataset": dataset_statistics(list(simulated[first].by_card.values())),
    }
    return results, played


def _score_row(name: str, system: dict[str, Any]) -> list[str]:
    means = [metric["mean"] for metric in system["metrics"].values()]
    cells = ["-" if mean is None else f"{mean:.2f}" for mean in means]
    bounds = system["metrics"]["total"]["interval"] or []
    interval = " to ".join(f"{bound:.2f}" for bound in bounds)
    return [name, *cells, interval, p_value(system["total_p"])]


def comparison_tables(results: dict[str, Any]) -> list[CaptionedTable]:
    """Tabulate the results of `compare_agents`: the scores, and then the statistics of the first system's dialogues."""
    systems = results["systems"]
    first = next(iter(systems))
    header = ["", *systems[first]["metrics"], "95% interval", "p"]
    rows = [_score_row(name, system) for name, system in systems.items()]
    failed_judgments = sum(system["failed_judgments"] for system in systems.values())
    caption = (
        f"Cards: {results['cards']}, and {results['failed_cards']} that failed. Failed judgments: {failed_judgments}. "
        f"Each p is of a paired t-test on the total, against {first}."
    )
    tables = [(caption, [header, *rows])]
    for statistics in statistics_tables(results["dataset"]):
        tables.append((f"The dialogues of {first}.", statistics))
    return tables
