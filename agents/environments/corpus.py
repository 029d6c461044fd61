"""A prepared corpus as an environment: its dialogues' openings and briefs, and a progression model's forecast."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from headway.agents.backend import Backends
from headway.agents.environments.base import Environment
from headway.agents.environments.loop import Outcome, Played, Scenario
from headway.agents.settings import MAX_TURNS, EnvironmentSettings
from headway.core.errors import HeadwayError
from headway.core.files import short_hash
from headway.datamodules.corpus import Corpus
from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.schema import SIDES, Briefs, Dialogue, Message, spoken_turns, text_seed
from headway.models.loading.location import identity
from headway.models.scorers.base import Scorer
from headway.models.scoring import load_scorer

if TYPE_CHECKING:
    from headway.agents.rollouts import Guide

_USUAL_OPENING = 2  # In turns.
_LONG_DIALOGUE = 0.9  # The turn limit lets a dialogue be as long as this quantile of the training dialogues.


class CorpusEnvironment(Environment):
    """Goes on from the openings of real dialogues. The outcome is what a progression model expects at the end.

    Attributes:
        corpus: The corpus.
    """

    kind = "a corpus"
    own_settings: ClassVar[tuple[str, ...]] = ("progression", "opening")
    outcomes_at_once = 64

    def __init__(self, settings: EnvironmentSettings, backends: Backends, default_user: str | None = None) -> None:
        super().__init__(settings, backends, default_user)
        self.corpus = Corpus(settings.location)
        self._dialogues: dict[str, list[Dialogue]] = {}
        self.scorer = self.load_scorer()

    def load_scorer(self) -> Scorer | None:
        """Load the progression model that gives the outcome."""
        model = self.settings.progression
        if model is None:
            flag = self.settings.flag("progression")
            raise HeadwayError(f"{self.settings.path} needs {flag}: the model whose forecast is the outcome.")
        scorer = load_scorer(model)
        scorer.require_forecaster()
        return scorer

    def real_dialogues(self, split: str) -> list[Dialogue]:
        """Return the dialogues of one of the corpus's splits."""
        if split not in self._dialogues:
            self._dialogues[split] = list(read_dialogues(self.corpus.file(split)))
        return list(self._dialogues[split])

    @cached_property
    def opening(self) -> int:
        """How many turns of a real dialogue a scenario has. Where briefs set the scenarios apart, none is needed."""
        if self.settings.opening is not None:
            return self.settings.opening
        training = self.real_dialogues("train")
        with_briefs = sum(any(map(dialogue.brief, SIDES)) for dialogue in training)
        return 0 if 2 * with_briefs > len(training) else _USUAL_OPENING

    @cached_property
    def usual_turns(self) -> int:  # type: ignore[override]
        """Enough turns for most real dialogues to have ended, since the forecast is calibrated on those."""
        lengths = [len(spoken_turns(dialogue.messages)) for dialogue in self.real_dialogues("train")]
        remaining = np.quantile(lengths or [0], _LONG_DIALOGUE) - self.opening
        return min(max(1, math.ceil(remaining / 2)), MAX_TURNS)

    def read_scenarios(self, split: str) -> list[Scenario]:
        """Return the distinct openings of the dialogues that go on after them, each with its briefs."""
        by_content: dict[object, Scenario] = {}
        ids = set()
        for dialogue in self.real_dialogues(split):
            spoken = spoken_turns(dialogue.messages)
            if len(spoken) <= self.opening:
                continue
            instructions = takewhile(lambda message: message.role == "system", dialogue.messages)
            # The annotations are left behind, since they may tell of what came later.
            messages = [
                Message(role=turn.role, content=turn.content) for turn in (*instructions, *spoken[: self.opening])
            ]
            goal = dialogue.goal or self.corpus.manifest.get("goal")
            first = spoken[self.opening].role
            briefs = Briefs(assistant=dialogue.brief("assistant"), user=dialogue.brief("user"))
            content = (text_seed(messages), briefs.assistant, briefs.user, goal, first)
            if content in by_content:
                continue
            name = f"{dialogue.id} {short_hash(content)}" if dialogue.id in ids else dialogue.id
            ids.add(name)
            by_content[content] = Scenario(
                id=name,
                split=split,
                messages=messages,
                briefs=briefs,
                goals={"assistant": goal} if goal else {},
                first="user" if first == "user" else "assistant",
            )
        return list(by_content.values())

    async def outcomes(self, dialogues: Sequence[Played]) -> list[Outcome]:
        """Forecast each dialogue's outcome from all that was said."""
        assert self.scorer is not None
        histories = [played.messages for played in dialogues]
        briefs = [played.scenario.briefs.assistant for played in dialogues]
        return [Outcome(value) for value in self.scorer.final_forecasts(histories, briefs)]

    @property
    def guide(self) -> "Guide":
        """The same forecast."""
        from headway.agents.rollouts import guide_of

        assert self.scorer is not None
        return guide_of(self.scorer)

    def identity(self) -> dict[str, Any]:
        """Add the corpus, the length of an opening and the progression model."""
        model = self.settings.progression
        own = {"corpus": self.corpus.checksums(), "opening": self.opening, "progression": model and identity(model)}
        return super().identity() | own
