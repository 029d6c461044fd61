"""Deal or No Deal as an environment, with points by the game's rule."""

import random
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Any

from headway.agents.environments.corpus import CorpusEnvironment
from headway.agents.environments.loop import Outcome, Played, Scenario
from headway.agents.rollouts import Guide
from headway.datamodules.corpora.deal import GOAL, SELECTION, Result, Stakes, settle
from headway.datamodules.schema import SIDES, Briefs, Side
from headway.models.negotiation.reader import Talk, stakes_in
from headway.models.negotiation.shares import FORMAT_VERSION, ShareModel, share_model
from headway.models.scorers.base import History, Scorer

_NO_DEAL = Result(False, 0, 0)


def _is_closed(messages: History) -> bool:
    """Say whether a side has called for the statements, after at least one message. Otherwise there is no deal."""
    return len(messages) > 1 and SELECTION in messages[-1].content


class DealEnvironment(CorpusEnvironment):
    """Two sides split books, hats and balls. After `<selection>`, a frozen model states each side's share.

    With a progression model, its forecast takes the place of the rule, as it would for someone who has only the logs.
    """

    kind = "deal"
    own_settings = ("progression",)
    usual_turns = 10
    usual_temperature = 0.5  # These two are the paper's.
    closing = SELECTION
    opening = 0
    outcomes_at_once = 128

    def load_scorer(self) -> Scorer | None:
        """Load a progression model only if one is named."""
        return super().load_scorer() if self.settings.progression else None

    @cached_property
    def shares(self) -> ShareModel:
        """The model that states each side's share. It is trained when a corpus first needs it."""
        return share_model(self.corpus)

    def read_scenarios(self, split: str) -> list[Scenario]:
        """Return each pair of briefs in the split four times: with the assistant in each seat, and each side first."""
        pairs: dict[tuple[str, ...], str] = {}
        for dialogue in self.real_dialogues(split):
            briefs = sorted(stakes_in(dialogue, side).brief for side in SIDES)
            pairs.setdefault(tuple(briefs), dialogue.id)
        scenarios = []
        goals: dict[Side, str] = dict.fromkeys(SIDES, GOAL)
        for pair, name in pairs.items():
            seatings = dict.fromkeys([pair, pair[::-1]])  # There is only one if the two briefs are the same.
            for (seat, (own, other)), first in product(enumerate(seatings), SIDES):
                briefs_by_side = Briefs(assistant=own, user=other)
                scenarios.append(Scenario(f"{name}/{seat}/{first}", split, (), briefs_by_side, goals, first))
        random.Random(0).shuffle(scenarios)  # The first few are then a fair sample.
        return scenarios

    def results(self, negotiations: Sequence[tuple[Briefs, History]]) -> list[Result]:
        """Have both sides of each negotiation state their shares, and apply the rule."""
        closed = {index: pair for index, pair in enumerate(negotiations) if _is_closed(pair[1])}
        talks = [
            Talk.of(messages, side, Stakes.of(briefs.of(side)))
            for briefs, messages in closed.values()
            for side in SIDES
        ]
        stated = self.shares.statements(talks)
        results = [_NO_DEAL] * len(negotiations)
        for number, index in enumerate(closed):
            own = 2 * number
            other = own + 1
            results[index] = settle(talks[own].stakes, talks[other].stakes, stated[own], stated[other])
        return results

    async def outcomes(self, dialogues: Sequence[Played]) -> list[Outcome]:
        """Return both sides' points, and whether they `agreed`."""
        if self.scorer:
            return await super().outcomes(dialogues)
        results = self.results([(played.scenario.briefs, played.messages) for played in dialogues])
        return [Outcome(float(points), float(other), {"agreed": float(agreed)}) for agreed, points, other in results]

    def expected_points(self, histories: Sequence[History], brief: str | None) -> list[float]:
        """Return what the assistant can expect of each dialogue, without knowing the user's values.

        That is the worth of the share that it would state, times the chance that the user states the rest.
        """
        stakes = Stakes.of(brief)
        closed = [index for index, messages in enumerate(histories) if _is_closed(messages)]
        own = [Talk.of(histories[index], "assistant", stakes) for index in closed]
        beliefs = self.shares.beliefs([*own, *(talk.imagined_for_partner() for talk in own)])
        points = [0.0] * len(histories)
        for index, belief, partners in zip(closed, beliefs, beliefs[len(own) :], strict=False):
            share = belief.statement()
            if share is not None:
                points[index] = stakes.points(share) * partners.chance_of(stakes.rest(share))
        return points

    @property
    def guide(self) -> Guide:
        """The assistant's expected points. A future that has not ended is worth none, so roll out to the end."""
        return super().guide if self.scorer else Guide(self.expected_points)

    def identity(self) -> dict[str, Any]:
        """Add the version of the model that states the shares."""
        return super().identity() | {"shares": FORMAT_VERSION}
