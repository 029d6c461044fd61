"""The one loop that plays dialogues. Each is a coroutine, so a model can advance all that wait for it in one pass."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from headway.agents.backends.base import StepFailure
from headway.agents.backends.models_thread import computing_here
from headway.agents.settings import Rules
from headway.core.files import short_hash
from headway.datamodules.schema import BLANK_MESSAGE, OTHER_SIDE, SIDES, Briefs, Dialogue, Message, Side

if TYPE_CHECKING:
    from headway.models.decoding.search import Sample

T = TypeVar("T")
Seed = tuple[int, ...]


@dataclass(frozen=True)
class Scenario:
    """How a dialogue begins.

    Attributes:
        id: Its name, which is unique within its split.
        split: The split that it belongs to.
        messages: The opening, which both sides have heard.
        briefs: What each side knows that the other does not.
        goals: What each side is there to do, by side. Only a chat model is told, since a generator has learned it.
        first: The side that speaks next.
    """

    id: str
    split: str = ""
    messages: Sequence[Message] = ()
    briefs: Briefs = field(default_factory=Briefs)
    goals: Mapping[Side, str] = field(default_factory=dict)
    first: Side = "assistant"

    @cached_property
    def key(self) -> int:
        """A number that stands for its split and id, and sets its random numbers apart from other scenarios'."""
        return int(short_hash([self.split, self.id]), 16)


class Caches:
    """What models keep of a dialogue's history, so that each reads it once.

    Args:
        turns: How many of the last turns stay in the models' token trees. None keeps all, as branches need.
    """

    def __init__(self, turns: int | None = None) -> None:
        self._by_owner: dict[object, Any] = {}
        self._held: deque[object] = deque(maxlen=turns)

    def of(self, owner: object, make: Callable[[], T]) -> T:
        """Return the cache of an owner, such as a model, which `make` makes when it is first asked for."""
        if owner not in self._by_owner:
            self._by_owner[owner] = make()
        return self._by_owner[owner]

    def hold(self, searches: object) -> None:
        """Keep a turn's searches, since a token stays in its tree only while something refers to it."""
        self._held.append(searches)


class View(NamedTuple):
    """All that one side may know when it is to speak.

    Attributes:
        side: Which side it is.
        scenario: The scenario's `key`.
        goal: What this side is there to do, if the scenario says.
        brief: This side's private brief, if it has one.
        messages: The dialogue so far, with its opening.
        rules: When the dialogue ends. Their `limit` counts from here, with this turn.
        seed: The seed of this turn's random numbers.
        caches: The models' caches, which the branches of a dialogue share.
        state: Whatever else a speaker keeps between its turns. No other dialogue or side shares it.
    """

    side: Side
    scenario: int
    goal: str | None
    brief: str | None
    messages: Sequence[Message]
    rules: Rules
    seed: Seed
    caches: Caches
    state: dict[str, Any]


class Turn(NamedTuple):
    """What one side did when it was to speak.

    Attributes:
        side: Which side it was.
        message: What it said, or None if it ended the dialogue instead.
        sample: The exact tokens that a local model read and drew, unless a planner or an agent made the turn.
        tokens: How many tokens a generator wrote for it, with all its beams and rollouts.
    """

    side: Side
    message: Message | None
    sample: "Sample | None" = None
    tokens: int = 0


class Speaker:
    """Speaks for one side, in any number of dialogues at once. A subclass need only write `speak`.

    Attributes:
        dialogues_at_once: How many dialogues keep it busy.
    """

    dialogues_at_once = 1024

    async def speak(self, view: View) -> Turn:
        """Take one turn. A `StepFailure` fails this dialogue alone, and any other error stops them all."""
        raise NotImplementedError

    async def finish(self, state: dict[str, Any]) -> None:
        """Complete whatever is still under way for a dialogue that is over. `state` is that of its views."""


class Fork(NamedTuple):
    """Where a dialogue splits into several. One that has ended by then stays one.

    Attributes:
        turn: How many turns after the opening the branches share.
        branches: How many go on from there.
    """

    turn: int
    branches: int


@dataclass(frozen=True)
class Start:
    """A dialogue to play.

    Attributes:
        scenario: How it begins.
        seed: With the scenario, the turn and the side, these whole numbers fix each turn's random numbers.
        turns: The turns after the opening that have been played already, if it is a branch.
        caches: The caches that it shares with other branches. Without them it has its own, which go when it ends.
        fork: Where it splits, if it is to give several dialogues.
    """

    scenario: Scenario
    seed: Seed = (0,)
    turns: tuple[Turn, ...] = ()
    caches: Caches | None = None
    fork: Fork | None = None

    def branches(self, count: int) -> list["Start"]:
        """Return `count` dialogues that go on from here, each with other random numbers, on the same token trees.

        The trees take memory for as long as any of these, or any dialogue that was played from them, is kept.
        """
        caches = self.caches or Caches()
        seeds = [(*self.seed, len(self.turns), number) for number in range(count)]
        return [replace(self, seed=seed, caches=caches, fork=None) for seed in seeds]


class Outcome(NamedTuple):
    """How well a dialogue ended.

    Attributes:
        value: The assistant's outcome. Higher is better.
        user: The user's own outcome, where there is one.
        facts: Further numbers by name, such as whether the two sides `agreed`.
    """

    value: float
    user: float | None = None
    facts: Mapping[str, float] = {}


@dataclass(frozen=True)
class Played:
    """A dialogue that is over.

    Attributes:
        start: What it was played from.
        turns: All the turns after the opening, those of `start` included.
        ended: Whether a side ended it, and not the turn limit.
        outcome: How well it ended, once an environment has said.
    """

    start: Start
    turns: tuple[Turn, ...]
    ended: bool
    outcome: Outcome | None = None

    @property
    def scenario(self) -> Scenario:
        """How it began."""
        return self.start.scenario

    @property
    def messages(self) -> list[Message]:
        """The opening, and all that was said after it."""
        return _messages(self.scenario, self.turns)

    @property
    def figures(self) -> dict[str, float]:
        """Its facts, its `outcome` and any `user_outcome`, by name. There are none until it has an outcome."""
        if self.outcome is None:
            return {}
        of_user = {} if self.outcome.user is None else {"user_outcome": self.outcome.user}
        return {**self.outcome.facts, "outcome": self.outcome.value, **of_user}

    def branches(self, turn: int, count: int) -> list[Start]:
        """Return `count` dialogues that keep `turns[:turn]`, and go on from there with other random numbers.

        If this dialogue was a branch itself, as from `Start.branches`, no model reads those turns again.
        """
        return replace(self.start, turns=self.turns[:turn]).branches(count)

    def dialogue(self) -> Dialogue:
        """Return it in the form of a dialogue file, with its briefs, and with its outcome as `attributes`."""
        scenario = self.scenario
        return Dialogue(
            id=scenario.id,
            goal=scenario.goals.get("assistant"),
            briefs=scenario.briefs if any(map(scenario.briefs.of, SIDES)) else None,
            messages=self.messages or [BLANK_MESSAGE],
            attributes={**self.figures},
        )


def _messages(scenario: Scenario, turns: Iterable[Turn]) -> list[Message]:
    return [*scenario.messages, *(turn.message for turn in turns if turn.message)]


# Such a function gives the seed of a side's next turn, from the dialogue's start and its messages so far.
Seeding = Callable[[Start, Side, Sequence[Message]], Seed]


def common_seed(start: Start, side: Side, messages: Sequence[Message]) -> Seed:
    """Seed a turn by its place alone, so that every system meets the same random numbers, whatever it has said."""
    return *start.seed, start.scenario.key, len(messages), SIDES.index(side)


async def play(start: Start, assistant: Speaker, user: Speaker, rules: Rules, seeding: Seeding = common_seed) -> Played:
    """Let the two sides speak by turns, until one ends the dialogue or `rules.limit` turns follow the opening.

    If the start has a fork, this plays only as far as that.
    """
    scenario = start.scenario
    limit = min(rules.limit, start.fork.turn) if start.fork else rules.limit
    speakers: dict[Side, Speaker] = {"assistant": assistant, "user": user}
    states: dict[Side, dict[str, Any]] = {side: {} for side in SIDES}
    caches = start.caches or Caches(turns=len(SIDES))
    turns = list(start.turns)
    messages = _messages(scenario, turns)

    def has_ended() -> bool:
        return bool(turns) and (turns[-1].message is None or rules.ends_with(turns[-1].message.content))

    try:
        while len(turns) < limit and not has_ended():
            side = OTHER_SIDE[turns[-1].side] if turns else scenario.first
            view = View(
                side=side,
                scenario=scenario.key,
                goal=scenario.goals.get(side),
                brief=scenario.briefs.of(side),
                messages=tuple(messages),
                rules=rules._replace(limit=rules.limit - len(turns)),
                seed=seeding(start, side, messages),
                caches=caches,
                state=states[side],
            )
            turn = await speakers[side].speak(view)
            turns.append(turn)
            if turn.message:
                messages.append(turn.message)
    finally:
        for side in SIDES:
            await speakers[side].finish(states[side])
    return Played(start, tuple(turns), has_ended())


async def _play_branches(
    start: Start, assistant: Speaker, user: Speaker, rules: Rules, seeding: Seeding
) -> list[Played]:
    """Play a dialogue and, if it reaches a fork, all its branches at once."""
    trunk = await play(start, assistant, user, rules, seeding)
    if start.fork is None or trunk.ended or len(trunk.turns) >= rules.limit:
        return [trunk]
    playing = (play(branch, assistant, user, rules, seeding) for branch in trunk.branches(*start.fork))
    return await all_of(playing)


async def all_of(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run coroutines together, and return their results in order. The first error stops the rest, and is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in work]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
    return [task.result() for task in tasks]


async def play_many(
    starts: Iterable[Start],
    assistant: Speaker,
    user: Speaker,
    rules: Rules,
    on_end: Callable[[int, Played], Awaitable[None]],
    on_failure: Callable[[Start, StepFailure], None] | None = None,
    at_once: int | None = None,
    seeding: Seeding = common_seed,
) -> None:
    """Play many dialogues at once. Local models compute on the calling thread meanwhile.

    Args:
        on_end: Is given each dialogue as it ends, after its index in `starts`. A fork's branches share an index.
        on_failure: Is told of a dialogue in which a chat model gave no usable answer, and the others go on. Without
            it, that stops them all, as any other error does.
        at_once: How many dialogues are under way at a time. The default is what keeps the speakers busy.
    """
    queue = enumerate(starts)  # The workers share this, so that each dialogue goes to just one of them.

    async def work() -> None:
        for index, start in queue:
            try:
                for played in await _play_branches(start, assistant, user, rules, seeding):
                    await on_end(index, played)
            except StepFailure as failure:
                if on_failure is None:
                    raise
                on_failure(start, failure)

    at_once = at_once or min(assistant.dialogues_at_once, user.dialogues_at_once)
    with computing_here():
        await all_of(work() for _ in range(at_once))
