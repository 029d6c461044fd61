"""Role cards as an environment: a chat model plays the person on a card, and a judge scores the dialogue."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from headway.agents.backend import Backends, backend_identity
from headway.agents.backends.base import StepFailure
from headway.agents.environments.base import Environment
from headway.agents.environments.loop import Outcome, Played, Scenario
from headway.agents.judge import score
from headway.agents.settings import DEFAULT_USER_MODEL, EnvironmentSettings
from headway.core.errors import HeadwayError
from headway.core.files import sha256, short_hash
from headway.datamodules.reading.cards import Card, read_cards
from headway.datamodules.schema import Briefs
from headway.datamodules.tasks import SUPPORT, Task, load_task

_TEST_SHARE = 0.2
_VALIDATION_SHARE = 0.1


def card_scenario(card: Card, task: Task, split: str = "") -> Scenario:
    """Return the scenario in which the person on a card speaks first."""
    return Scenario(card.id, split, (), Briefs(user=card.base), {"assistant": task.goal, "user": task.user}, "user")


class CardsEnvironment(Environment):
    """The outcome is the mean of the judge's scores, from 1 to 10. Each metric's own score is a fact.

    Attributes:
        task: Gives the assistant's goal, the user's part and the judge's metrics.
    """

    kind = "role cards"
    own_settings = ("judge", "task")
    usual_turns = 5

    def __init__(self, settings: EnvironmentSettings, backends: Backends, default_user: str | None = None) -> None:
        # A card is written for a chat model, so the caller's generator is no default here.
        super().__init__(settings, backends, DEFAULT_USER_MODEL)
        self._cards = read_cards(settings.location)
        if settings.judge is None:
            raise HeadwayError(
                f"{settings.path} needs {settings.flag('judge')}: the chat model that scores a dialogue."
            )
        self._judge = settings.judge
        self._judge_identity = backend_identity(settings.judge)
        self.task = load_task(settings.task or SUPPORT)

    def read_scenarios(self, split: str) -> list[Scenario]:
        """Split the cards by their text, so that their order does not matter and no text is in two splits."""
        texts = sorted({card.base for card in self._cards}, key=short_hash)
        test_end = max(1, round(_TEST_SHARE * len(texts)))
        validation_end = test_end + max(1, round(_VALIDATION_SHARE * len(texts)))
        by_split = {
            "test": texts[:test_end],
            "validation": texts[test_end:validation_end],
            "train": texts[validation_end:],
        }
        chosen = set(by_split[split])
        return [card_scenario(card, self.task, split) for card in self._cards if card.base in chosen]

    async def outcomes(self, dialogues: Sequence[Played]) -> list[Outcome]:
        """Have the judge score each dialogue on each of the task's metrics."""
        outcomes = []
        for played in dialogues:
            scores, _ = await score(self.backends[self._judge], self.task, played.dialogue())
            known = {metric: value for metric, value in scores.items() if value is not None}
            if len(known) < len(scores):  # A mean of other metrics would not compare with the rest.
                raise StepFailure(f"the judge gave no score for {next(iter(scores.keys() - known.keys()))}")
            outcomes.append(Outcome(fmean(known.values()), facts=known))
        return outcomes

    @property
    def system_prompt(self) -> str | None:
        """The task's."""
        return self.task.system_prompt

    def identity(self) -> dict[str, Any]:
        """Add the cards, the task and the judge."""
        own = {"cards": sha256(self.settings.location), "task": short_hash(self.task.model_dump())}
        return super().identity() | own | {"judge": self._judge_identity}
