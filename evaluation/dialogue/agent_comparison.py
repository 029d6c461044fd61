"""Several agents on the same role cards: DyCoP's tables 1 to 4."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headway.agents.backend import endpoint_of
from headway.agents.settings import VARIANTS
from headway.agents.synthesis.datasets import DatasetBuilder, text_key
from headway.core.errors import HeadwayError, suggest
from headway.core.files import short_hash
from headway.datamodules.corpus import Corpus
from headway.datamodules.reading.cards import Card
from headway.evaluation.dialogue.dataset_statistics import dataset_statistics, statistics_tables
from headway.evaluation.dialogue.judge import judge_all, scores_of, summarise
from headway.evaluation.dialogue.pairwise import Played
from headway.evaluation.reports.tables import Rows, p_value
from headway.evaluation.statistics import paired_p
from headway.models.loading.location import locate, read_info
from headway.train.config.recipe import is_recipe, load_recipe
from headway.train.config.settings import AnyRecipe
from headway.train.training import train

log = logging.getLogger(__name__)


@dataclass
class System:
    name: str
    variant: str
    model: str
    recipe: AnyRecipe | None = None  # to be trained first

    @classmethod
    def parse(cls, name: str, overrides: Sequence[str]) -> "System":
        variant, _, model = name.partition(":")
        if variant not in VARIANTS or not model:
            raise HeadwayError(f"'{name}' must be KIND:MODEL, as in dycop:my/model. {suggest(variant, VARIANTS)}")
        if endpoint_of(model) or not is_recipe(model):
            return cls(name, variant, model)
        recipe = load_recipe(model, overrides)
        if recipe.family != "planner":
            raise HeadwayError(f"{model} is a recipe of the {recipe.family} family, and makes no chat model.")
        return cls(name, variant, recipe.output, recipe)

    def corpora(self) -> list[str]:
        """The published corpora that it was tuned on."""
        if self.recipe:
            return Corpus(self.recipe.data.path).manifest.get("corpora", [])
        return [] if endpoint_of(self.model) else read_info(locate(self.model)).get("corpora", [])

    @property
    def stem(self) -> str:
        model = (endpoint_of(self.model) or [self.model])[0]
        return f"{self.variant}-{re.sub(r'[^A-Za-z0-9.]+', '-', model)[-40:].strip('-.')}-{short_hash(model)[:4]}"


async def compare_agents(
    builder: DatasetBuilder,
    systems: Sequence[System],
    user: str,
    judge: str,
    cards: Sequence[Card],
    turns: int,
    folder: Path,
) -> tuple[dict[str, Any], Played]:
    """Only the cards that every system finished, and that were judged for each, are compared."""
    backends, played, judged, jobs = builder.backends, {}, {}, {}
    for system in systems:
        if system.recipe:
            train(system.recipe)
    for system in systems:
        log.info("%s plays.", system.name)
        await backends.keep_only(user, system.model)
        out = folder / f"{system.stem}.jsonl"
        outcome = await builder.simulate(system.model, VARIANTS[system.variant], user, cards, turns, out, dataset=False)
        played[system.name] = {dialogue.id: dialogue for dialogue in outcome.dialogues.values()}
        jobs[system.name] = {"file": str(out), "simulate": outcome.summary}
    await backends.keep_only(judge)
    for system in systems:
        log.info("%s is judged.", system.name)
        dialogues, out = list(played[system.name].values()), folder / f"{system.stem}.scores.jsonl"
        outcome = await judge_all(backends, judge, builder.task, dialogues, out)
        judged[system.name] = {d.id: scored for d in dialogues if (scored := outcome.dialogues.get(text_key(d)))}
        jobs[system.name]["judge"] = outcome.summary
    shared = [card.id for card in cards if all(card.id in found for found in judged.values())]
    if not shared:
        raise HeadwayError("No card was finished and judged for every system. The same command tries again.")
    totals = {name: [scores_of(found[card])["total"] for card in shared] for name, found in judged.items()}
    results = {}
    for name, found in judged.items():
        pairs: Any = [pair for pair in zip(totals[name], totals[systems[0].name], strict=True) if all(pair)]
        p = paired_p(*zip(*pairs, strict=True)) if pairs else None
        results[name] = summarise([found[card] for card in shared], builder.task) | {"total_p": p} | jobs[name]
    report = {"cards": len(shared), "failed_cards": len(cards) - len(shared), "systems": results}
    report["dataset"] = dataset_statistics(list(played[systems[0].name].values()))
    return report, {name: {card: found[card] for card in shared} for name, found in played.items()}


def comparison_tables(results: dict[str, Any]) -> list[tuple[str, Rows]]:
    systems, first = results["systems"], next(iter(results["systems"]))
    rows = [["", *systems[first]["metrics"], "95% interval", "p"]]
    for name, system in systems.items():
        means = ("-" if score["mean"] is None else f"{score['mean']:.2f}" for score in system["metrics"].values())
        interval = " to ".join(f"{bound:.2f}" for bound in system["metrics"]["total"]["interval"] or ())
        rows.append([name, *means, interval, p_value(system["total_p"])])
    failed = sum(system["failed_judgments"] for system in systems.values())
    caption = (
        f"Cards: {results['cards']}, and {results['failed_cards']} that failed. Failed judgments: {failed}. "
        f"Each p is of a paired t-test on the total, against {first}."
    )
    return [(caption, rows), *((f"The dialogues of {first}.", rows) for rows in statistics_tables(results["dataset"]))]
