"""Choosing the turns that the models answer side by side."""

import random
from collections.abc import Mapping
from typing import NamedTuple

from headway.datamodules.schema import Dialogue, Message
from headway.datamodules.text.targets import is_target, training_turns


class ChosenTurn(NamedTuple):
    """One of the assistant's turns.

    Attributes:
        number: Its dialogue's place in the split.
        so_far: That dialogue, cut off after the turn.
    """

    number: int
    so_far: Dialogue

    @property
    def history(self) -> list[Message]:
        """All that came before the turn."""
        return self.so_far.messages[:-1]

    @property
    def reply(self) -> Message:
        """What the corpus has in this place."""
        return self.so_far.messages[-1]


def _can_be_answered(turn: Message, needs_plan: bool) -> bool:
    is_reply = turn.role == "assistant" and is_target(turn) and not (turn.tool_calls or turn.by_guard)
    return is_reply and bool(turn.plan or not needs_plan)


def choose_turns(dialogues: Mapping[int, Dialogue], count: int, needs_plan: bool) -> list[ChosenTurn]:
    """Draw up to `count` turns, always the same ones. No two are of one dialogue, so they can be tested as independent.

    Args:
        dialogues: The dialogues, by their places in the split.
        needs_plan: Whether only turns that have a plan will do.
    """
    chance = random.Random(0)
    chosen: list[ChosenTurn] = []
    for number in chance.sample(list(dialogues), len(dialogues)):
        if len(chosen) == count:
            break
        turns = training_turns(dialogues[number].messages)
        places = [place for place, turn in enumerate(turns) if _can_be_answered(turn, needs_plan)]
        # An opening has nothing to answer, so it says the least about a model.
        answers = [place for place in places if any(turn.role == "user" for turn in turns[:place])]
        if places:
            end = chance.choice(answers or places) + 1
            chosen.append(ChosenTurn(number, dialogues[number].model_copy(update={"messages": turns[:end]})))
    return sorted(chosen, key=lambda turn: turn.number)
