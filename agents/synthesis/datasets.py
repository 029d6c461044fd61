"""The jobs that make a dataset: simulating, annotating and cleaning.

A job's settings are stored beside its file, and its keys are read back from the file's dialogues. Users' unfinished
jobs resume only while both are made exactly as they are here.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from headway.agents.backend import Backends, backend_identity
from headway.agents.dycop import Agent
from headway.agents.settings import DEFAULT_EMBEDDER, VARIANTS, Parts
from headway.agents.synthesis.annotation import annotate
from headway.agents.synthesis.cleaning import fault_of, proofread, prune
from headway.agents.synthesis.jobs import JobResult, Work, run_job
from headway.agents.synthesis.simulation import simulate
from headway.core.errors import HeadwayError
from headway.core.files import short_hash
from headway.datamodules.reading.cards import Card
from headway.datamodules.schema import Dialogue, fingerprint
from headway.datamodules.tasks import Task, refuse_other_acts
from headway.datamodules.text.prompts import ACT_MEANINGS


def text_key(dialogue: Dialogue) -> str:
    """Return a job's key for a dialogue. It changes when the text does, so that an edited dialogue is a new item."""
    return f"{dialogue.id} ({fingerprint(dialogue)})"


def by_text(dialogues: Sequence[Dialogue]) -> dict[str, Dialogue]:
    """Return the dialogues as a job's items, each under its `text_key`."""
    return {text_key(dialogue): dialogue for dialogue in dialogues}


def _stored_parts(parts: Parts) -> dict[str, bool]:
    """Return the parts as a job stores them among its settings."""
    stored = asdict(parts)
    if not parts.windowed:
        del stored["windowed"]  # A job from release 0.1.0 lacks this, and must still resume.
    return stored


def _card_key(card_id: str, card_hash: str | None) -> str:
    return f"card {card_id} ({card_hash})"


def _key_of_simulated(dialogue: Dialogue) -> str:
    extra_fields = dialogue.model_extra or {}
    return _card_key(dialogue.id, extra_fields.get("card"))


def _key_of_cleaned(dialogue: Dialogue) -> str:
    """Pruning changes the text, so a cleaned dialogue carries the key of the one that it came from."""
    extra_fields = dialogue.model_extra or {}
    return extra_fields.get("cleaned_from", "")


def _input_hash(dialogue: Dialogue) -> str:
    """Hash all of a dialogue, since its annotations and attributes reach a job's result as well as its text."""
    return short_hash(dialogue.model_dump(mode="json", exclude_defaults=True))


def _unless_edited(key_of: Callable[[Dialogue], str], items: Mapping[str, Dialogue]) -> Callable[[Dialogue], str]:
    """Wrap `key_of`, so that a result no longer counts for an item that was edited after the result was made.

    A result from release 0.1.0 has no `input_hash`, and goes by its text alone.
    """

    def current_key(result: Dialogue) -> str:
        key = key_of(result)
        made_from = (result.model_extra or {}).get("input_hash")
        if made_from and key in items and made_from != _input_hash(items[key]):
            return f"an earlier version of {key}"
        return key

    return current_key


@dataclass
class DatasetBuilder:
    """Runs the jobs that make a dataset for one task. Each appends to its file `out`, and resumes from it."""

    backends: Backends
    task: Task
    embedder: str = DEFAULT_EMBEDDER

    def _settings(self, model: str) -> dict[str, Any]:
        """Return the settings that the results of every job depend on. The judge's rubrics are not among them."""
        options = self.backends.options
        return {
            "model": backend_identity(model),
            "task": short_hash(self.task.model_dump(exclude={"metrics"})),
            "embedder": self.embedder,
            "temperature": options.temperature,
            "max_tokens": options.max_tokens,
            "seed": options.seed,
        }

    def _annotator(self, model: str, parts: Parts) -> Agent:
        """Return an agent that only reads dialogues. It replies to nobody, so it needs no guard."""
        unguarded = self.task.model_copy(update={"safety": False})
        return Agent(self.backends[model], unguarded, parts, embedder=self.embedder)

    async def simulate(
        self, model: str, parts: Parts, user: str, cards: Sequence[Card], turns: int, out: Path, dataset: bool = True
    ) -> JobResult:
        """Have the agent talk to one simulated user for each role card.

        Args:
            model: The agent's chat model.
            parts: The parts of the agent that are on.
            user: The chat model that plays the users.
            cards: The people whom it plays.
            turns: How many exchanges each dialogue has.
            out: The file of dialogues.
            dataset: Whether `out` may hold the dialogues of these cards alone.
        """

        def start() -> Work[Card]:
            agent = Agent(self.backends[model], self.task, parts, embedder=self.embedder)
            simulated_user = self.backends[user]

            async def work(card: Card) -> Dialogue:
                dialogue = await simulate(agent, simulated_user, card, turns)
                return dialogue.model_copy(update={"card": short_hash(card.base), "written_by": "models"})

            return work

        settings = self._settings(model) | _stored_parts(parts) | {"user": backend_identity(user), "turns": turns}
        items = {_card_key(card.id, short_hash(card.base)): card for card in cards}
        return await run_job("simulate", out, settings, items, _key_of_simulated, start, self.backends, dataset)

    async def annotate(self, model: str, parts: Parts, dialogues: Sequence[Dialogue], out: Path) -> JobResult:
        """Add the agent's memory, analysis and plan to each reply of dialogues that others wrote."""
        if not parts.planner:
            raise HeadwayError("Annotating needs the planner.")
        for dialogue in dialogues:  # Labels that people gave are kept, and training would refuse them afterwards.
            refuse_other_acts(dialogue, ACT_MEANINGS | self.task.acts)

        def start() -> Work[Dialogue]:
            agent = self._annotator(model, parts)

            async def work(dialogue: Dialogue) -> Dialogue:
                annotated = await annotate(agent, dialogue)
                return annotated.model_copy(update={"annotated_by": "a model", "input_hash": _input_hash(dialogue)})

            return work

        settings = self._settings(model) | _stored_parts(parts)
        items = by_text(dialogues)
        return await run_job("annotate", out, settings, items, _unless_edited(text_key, items), start, self.backends)

    async def clean(self, model: str, dialogues: Sequence[Dialogue], out: Path, proofreading: bool = True) -> JobResult:
        """Leave out the faulty dialogues, prune the others, and proofread their annotations.

        The summary also has "left_out", which counts the dialogues with each fault, and "messages_pruned".
        """

        def start() -> Work[Dialogue]:
            agent = self._annotator(model, VARIANTS["prompted"])

            async def work(dialogue: Dialogue) -> Dialogue:
                cleaned = await prune(agent, dialogue)
                if proofreading:
                    cleaned = await proofread(agent, cleaned)
                origin = {"cleaned_from": text_key(dialogue), "input_hash": _input_hash(dialogue)}
                return cleaned.model_copy(update=origin)

            return work

        items: dict[str, Dialogue] = {}
        left_out: Counter[str] = Counter()
        for dialogue in dialogues:
            fault = fault_of(dialogue)
            if fault:
                left_out[fault] += 1
            else:
                items[text_key(dialogue)] = dialogue

        settings = self._settings(model) | {"proofreading": proofreading}
        key_of = _unless_edited(_key_of_cleaned, items)
        result = await run_job("clean", out, settings, items, key_of, start, self.backends)
        pruned = sum(len(items[key].messages) - len(cleaned.messages) for key, cleaned in result.dialogues.items())
        result.summary |= {"left_out": left_out, "messages_pruned": pruned}
        return result
