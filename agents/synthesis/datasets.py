"""The jobs that make a dataset: simulating, annotating and cleaning."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from headway.agents.backend import Backends, backend_identity
from headway.agents.dycop import Agent
from headway.agents.settings import DEFAULT_EMBEDDER, VARIANTS, Parts
from headway.agents.synthesis.annotation import annotate
from headway.agents.synthesis.cleaning import fault_of, proofread, prune
from headway.agents.synthesis.jobs import Outcome, Work, run_job
from headway.agents.synthesis.simulation import simulate
from headway.core.errors import HeadwayError
from headway.core.files import short_hash
from headway.datamodules.reading.cards import Card
from headway.datamodules.schema import Dialogue, fingerprint
from headway.datamodules.tasks import Task


def by_text(dialogues: Sequence[Dialogue]) -> dict[str, Dialogue]:
    return {text_key(dialogue): dialogue for dialogue in dialogues}


def text_key(dialogue: Dialogue) -> str:
    return f"{dialogue.id} ({fingerprint(dialogue)})"


@dataclass
class DatasetBuilder:
    backends: Backends
    task: Task
    embedder: str = DEFAULT_EMBEDDER

    def _settings(self, model: str) -> dict[str, Any]:
        options = {name: getattr(self.backends.options, name) for name in ("temperature", "max_tokens", "seed")}
        task = short_hash(self.task.model_dump(exclude={"metrics"}))
        return {"model": backend_identity(model), "task": task, "embedder": self.embedder, **options}

    def _annotator(self, model: str, parts: Parts) -> Agent:
        return Agent(self.backends[model], self.task.model_copy(update={"safety": False}), parts, None, self.embedder)

    async def simulate(
        self, model: str, parts: Parts, user: str, cards: Sequence[Card], turns: int, out: Path, dataset: bool = True
    ) -> Outcome:
        def start() -> Work[Card]:
            agent, simulator = Agent(self.backends[model], self.task, parts, None, self.embedder), self.backends[user]

            async def work(card: Card) -> Dialogue:
                dialogue = await simulate(agent, simulator, card, turns)
                return dialogue.model_copy(update={"card": short_hash(card.base), "written_by": "models"})

            return work

        def key_of(dialogue: Dialogue) -> str:
            return f"card {dialogue.id} ({(dialogue.model_extra or {}).get('card')})"

        settings = self._settings(model) | asdict(parts) | {"user": backend_identity(user), "turns": turns}
        items = {f"card {card.id} ({short_hash(card.base)})": card for card in cards}
        return await run_job("simulate", out, settings, items, key_of, start, self.backends, dataset)

    async def annotate(self, model: str, parts: Parts, dialogues: Sequence[Dialogue], out: Path) -> Outcome:
        if not parts.planner:
            raise HeadwayError("Annotating needs the planner.")

        def start() -> Work[Dialogue]:
            agent = self._annotator(model, parts)

            async def work(dialogue: Dialogue) -> Dialogue:
                return (await annotate(agent, dialogue)).model_copy(update={"annotated_by": "a model"})

            return work

        settings = self._settings(model) | asdict(parts)
        return await run_job("annotate", out, settings, by_text(dialogues), text_key, start, self.backends)

    async def clean(self, model: str, dialogues: Sequence[Dialogue], out: Path, proofreading: bool = True) -> Outcome:
        def start() -> Work[Dialogue]:
            agent = self._annotator(model, VARIANTS["prompted"])

            async def work(dialogue: Dialogue) -> Dialogue:
                pruned = await prune(agent, dialogue)
                cleaned = await proofread(agent, pruned) if proofreading else pruned
                return cleaned.model_copy(update={"cleaned_from": text_key(dialogue)})

            return work

        def key_of(dialogue: Dialogue) -> str:
            return (dialogue.model_extra or {}).get("cleaned_from", "")

        faults = list(map(fault_of, dialogues))
        items = by_text([dialogue for dialogue, fault in zip(dialogues, faults, strict=True) if not fault])
        settings = self._settings(model) | {"proofreading": proofreading}
        outcome = await run_job("clean", out, settings, items, key_of, start, self.backends)
        pruned = sum(len(items[key].messages) - len(kept.messages) for key, kept in outcome.dialogues.items())
        outcome.summary |= {"left_out": Counter(filter(None, faults)), "messages_pruned": pruned}
        return outcome
