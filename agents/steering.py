"""Steering the agent by a progression model: it sees its curve, and its plans are chosen by lookahead."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from headway.agents.backends.models_thread import on_models_thread
from headway.agents.rollouts import Candidate, RolloutPlanner, best_first, guide_of, score_candidates
from headway.agents.transcript import Transcript
from headway.datamodules.schema import Message
from headway.models.decoding.token_tree import TokenTree
from headway.models.scorers.base import Bookmark, History, Scorer

_KEPT_BOOKMARKS = 8  # An edit further back than these makes the model read the dialogue again.
_MESSAGES_AT_ONCE = 32  # Other users' work gets a turn on the models' thread after so many messages are read.
_GENERATOR_TURNS = 256  # The generator is given fewer turns than this, and at least half as many.


@dataclass
class SteeringState:
    """What steering keeps of one dialogue between turns.

    Attributes:
        brief: The assistant's private brief.
        beginning: The place before the first message, at which the model has read only that brief.
        values: The progression after each message.
        states: The global dialogue state after each message, each of shape [state size].
        forecasts: The expected outcome after each message, if the model has a forecast.
        bookmarks: Places from which the model can read on, by the number of messages before them.
        tree: The generator's keys and values, so that a turn's rollouts compute only what is new.
    """

    brief: str | None = None
    beginning: Bookmark = field(default_factory=Bookmark)
    values: list[float] = field(default_factory=list)
    states: list[np.ndarray] = field(default_factory=list)
    forecasts: list[float] = field(default_factory=list)
    bookmarks: dict[int, Bookmark] = field(default_factory=dict)
    tree: TokenTree = field(default_factory=TokenTree)

    @property
    def bookmark(self) -> Bookmark:
        """The place after the last message that was read."""
        return self.bookmarks.get(len(self.values), self.beginning)

    def rewind(self, certain: int) -> None:
        """Forget all but the first `certain` messages, and any of those after the last bookmark among them."""
        places = sorted(place for place in self.bookmarks if place <= certain)[-_KEPT_BOOKMARKS:]
        self.bookmarks = {place: self.bookmarks[place] for place in places}
        length = max(places, default=0)
        del self.values[length:], self.states[length:], self.forecasts[length:]


@dataclass
class Steering:
    """Follows a dialogue's progression, and ranks the replies that the agent proposes.

    Neither costs more as the dialogue grows, since the progression model reads on from a bookmark.

    Attributes:
        scorer: The progression model. Without one, there is no curve, and the planner takes its first reply.
        candidates: How many replies the agent proposes each turn.
        planner: Simulates each reply's futures. Without it, a reply is scored by the progression right after it.
    """

    scorer: Scorer | None
    candidates: int = 3
    planner: RolloutPlanner | None = None

    def start(self, brief: str | None = None) -> SteeringState:
        """Return the state of a dialogue that has no messages yet."""
        return SteeringState(brief, self.scorer.start(brief) if self.scorer else Bookmark())

    async def follow(self, state: SteeringState, transcript: Transcript, coming: Sequence[Message] = ()) -> None:
        """Score the transcript's messages that the state lacks, and then the `coming` ones.

        Whatever the state holds beyond the stored turns is of a turn that failed, or that has been edited away.
        """
        if self.scorer is None:
            return
        state.rewind(transcript.kept)
        for start in range(len(state.values), transcript.count(), _MESSAGES_AT_ONCE):
            await self.read(state, transcript.turns(start, start + _MESSAGES_AT_ONCE))
        if coming:
            await self.read(state, coming)

    async def read(self, state: SteeringState, messages: History) -> None:
        """Score messages that follow those of the state."""
        assert self.scorer is not None
        reading, bookmark = await on_models_thread(self.scorer.follow, messages, state.bookmark)
        state.values += reading.trace.values.tolist()
        state.states += list(reading.trace.states)
        state.forecasts += reading.forecast.expected.tolist() if reading.forecast else []
        state.bookmarks[len(state.values)] = bookmark
        state.rewind(len(state.values))

    def history(self, transcript: Transcript, coming: Sequence[Message]) -> History:
        """Return what `rank` needs of the dialogue. Only a generator reads it."""
        return transcript.history(coming, _GENERATOR_TURNS) if self.planner else []

    async def rank(self, state: SteeringState, history: History, replies: Sequence[str], seed: int) -> list[Candidate]:
        """Return the distinct replies with their scores, best first. Given none, the generator proposes its own.

        Args:
            state: It has read the whole dialogue so far.
            history: The end of that dialogue.
        """
        guide = guide_of(self.scorer, state.bookmark, len(history)) if self.scorer else None
        if self.planner:
            generator = self.planner.generator
            planner = RolloutPlanner(generator, guide, self.planner.lookahead)
            decision = await generator.driver.run(planner.deciding(history, state.tree, seed, replies, state.brief))
            return decision.candidates
        assert guide is not None
        candidates = [Candidate(text) for text in dict.fromkeys(replies)]
        await on_models_thread(score_candidates, guide, history, candidates)
        return best_first(candidates)
