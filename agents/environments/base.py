"""What every environment offers: scenarios, a user, and the outcomes of dialogues that are played in it."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

from headway.agents.backend import Backends, backend_identity, training_info
from headway.agents.backends.base import StepFailure
from headway.agents.backends.models_thread import computing_here
from headway.agents.environments.loop import Outcome, Played, Scenario, Seed, Speaker, Start, play_many
from headway.agents.environments.speakers import ChatSpeaker, GeneratorSpeaker
from headway.agents.settings import EnvironmentSettings, Rules
from headway.core.errors import HeadwayError
from headway.datamodules.corpus import SPLITS
from headway.datamodules.schema import Dialogue
from headway.models.loading.location import used_as
from headway.models.settings import Sampling

if TYPE_CHECKING:
    from headway.agents.generator import Generator
    from headway.agents.rollouts import Guide


class Environment:
    """Scenarios, a user and an outcome. `open_environment` makes one, and a `with` block closes it.

    A subclass writes `read_scenarios` and `outcomes`.

    Args:
        settings: Its settings.
        backends: Opens its chat models.
        default_user: The model that plays the user if the settings name none.

    Attributes:
        kind: How a message names this kind of environment.
        own_settings: The settings that it takes, beyond those that every kind does.
        usual_turns: How many turns each side has, unless the settings say.
        usual_temperature: The temperature of generators in it, unless the settings say.
        closing: The text with which a side ends a dialogue, if there is one.
        outcomes_at_once: How many finished dialogues are gathered for one call of `outcomes`.
        user_model: The model that plays the user, or None if the environment does that itself or none is named.
    """

    kind: ClassVar[str]
    own_settings: ClassVar[tuple[str, ...]] = ()
    usual_turns = 10
    usual_temperature = 0.8
    closing: str | None = None
    outcomes_at_once = 1

    def __init__(self, settings: EnvironmentSettings, backends: Backends, default_user: str | None = None) -> None:
        self.settings = settings
        self.backends = backends
        self.user_model = settings.user or default_user
        self._scenarios: dict[str, list[Scenario]] = {}
        self._generators: dict[str, Generator] = {}

    # A kind of environment overrides these.

    def read_scenarios(self, split: str) -> list[Scenario]:
        """Do what `scenarios` does. It is called once for each split."""
        raise NotImplementedError

    async def outcomes(self, dialogues: Sequence[Played]) -> list[Outcome]:
        """Say how well each dialogue ended."""
        raise NotImplementedError

    def real_dialogues(self, split: str) -> list[Dialogue]:
        """Return people's own dialogues of a split, with their briefs. Only a corpus has any."""
        return []

    @property
    def system_prompt(self) -> str | None:
        """The system prompt that it gives a chat model as the assistant, if it has one."""
        return None

    @property
    def guide(self) -> "Guide | None":
        """What rollouts can judge a future by, from the assistant's own knowledge, if the environment has that."""
        return None

    def identity(self) -> dict[str, Any]:
        """Return, as JSON, all that its dialogues and outcomes depend on. Files and models count by their content."""
        user = backend_identity(self.user_model) if self.user_model else None
        return {"kind": self.kind, "user": user, "limit": self.rules.limit, "temperature": self.sampling.temperature}

    def close(self) -> None:
        """Release whatever it holds open, other than the back ends."""

    # Callers use these.

    def scenarios(self, split: str, required: bool = True) -> list[Scenario]:
        """Return the scenarios of "train", "validation" or "test", always in the same order.

        A split that has none is refused, if it is `required`.
        """
        assert split in SPLITS
        if split not in self._scenarios:
            self._scenarios[split] = self.read_scenarios(split)
        if required and not self._scenarios[split]:
            raise HeadwayError(f"{self.settings.path} has no {split} scenarios.")
        return list(self._scenarios[split])

    @property
    def rules(self) -> Rules:
        """When a dialogue ends."""
        return Rules(2 * (self.settings.turns or self.usual_turns), self.closing)

    @property
    def sampling(self) -> Sampling:
        """How generators decode in it: from their whole distribution, which is what online training changes."""
        temperature = self.settings.temperature
        return Sampling(temperature=self.usual_temperature if temperature is None else temperature, top_k=0)

    def generator(self, model: str) -> "Generator":
        """Load a generator, once, however many speakers it serves."""
        from headway.agents.generator import Generator

        if model not in self._generators:
            self._generators[model] = Generator(model, self.sampling)
        return self._generators[model]

    def speaker(self, model: str) -> Speaker:
        """Return the plain speaker, for either side, of a generator, a chat model or an endpoint."""
        if used_as(training_info(model)) == "generator":
            return GeneratorSpeaker(self.generator(model))
        return ChatSpeaker(self.backends[model], self.system_prompt)

    @cached_property
    def user(self) -> Speaker:
        """The speaker that plays the user. Its model is loaded when it is first asked for."""
        if self.user_model is None:
            flag = self.settings.flag("user")
            raise HeadwayError(f"{self.settings.path} needs {flag}: a generator or a chat model to play the user.")
        return self.speaker(self.user_model)

    async def play(
        self,
        assistant: Speaker,
        starts: Iterable[Start],
        user: Speaker | None = None,
        on_end: Callable[[Played], None] | None = None,
        on_failure: Callable[[Start, StepFailure], None] | None = None,
        at_once: int | None = None,
    ) -> list[Played]:
        """Play dialogues, and return them with their outcomes, in the order of `starts`.

        Args:
            assistant: The side that has the goal.
            starts: The dialogues to play. One with a fork gives each of its branches.
            user: A partner in place of the environment's own, such as one that is held out.
            on_end: Is given each dialogue once it has its outcome. If an error stops the play, every dialogue that had
                finished is still given to it before the error is raised.
            on_failure: Is told of a dialogue for which a chat model gave no usable answer. That dialogue is left out,
                and the others go on. Without it, such a failure stops the play.
            at_once: How many dialogues are under way at a time. The default is what keeps the speakers busy.
        """
        results = _Results(self, on_end)
        try:
            await play_many(starts, assistant, user or self.user, self.rules, results.add, on_failure, at_once)
        except BaseException:
            with computing_here(), suppress(Exception):  # The first error is the one to report.
                await results.score_waiting()
            raise
        with computing_here():
            await results.score_waiting()
        return [results.scored[place] for place in sorted(results.scored)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Results:
    """Gathers finished dialogues into batches, and gives them their outcomes.

    A dialogue is known by its start's index and by its seed, which tells a fork's branches apart.
    """

    def __init__(self, environment: Environment, on_end: Callable[[Played], None] | None) -> None:
        self.scored: dict[tuple[int, Seed], Played] = {}
        self._environment = environment
        self._on_end = on_end
        self._waiting: dict[tuple[int, Seed], Played] = {}

    async def add(self, index: int, played: Played) -> None:
        """Take a dialogue that is over, and score the batch if that fills it."""
        self._waiting[index, played.start.seed] = played
        if len(self._waiting) >= self._environment.outcomes_at_once:
            await self.score_waiting()

    async def score_waiting(self) -> None:
        """Score the dialogues that have no outcome yet, and pass them on."""
        batch = self._waiting
        self._waiting = {}
        if not batch:
            return
        try:
            outcomes = await self._environment.outcomes(list(batch.values()))
        except asyncio.CancelledError:  # Another dialogue has failed, and these are still to be scored.
            self._waiting |= batch
            raise
        for (place, played), outcome in zip(batch.items(), outcomes, strict=True):
            self.scored[place] = replace(played, outcome=outcome)
            if self._on_end:
                self._on_end(self.scored[place])
