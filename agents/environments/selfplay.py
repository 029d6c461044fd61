"""A generator continuing a dialogue for both sides, with lookahead for the side that has the goal."""

from typing import NamedTuple

from headway.agents.rollouts import RolloutPlanner
from headway.datamodules.schema import Message, text_seed
from headway.models.decoding.token_tree import TokenTree
from headway.models.decoding.tree_decoder import Job
from headway.models.scorers.base import History


class Played(NamedTuple):
    """A dialogue that has been played out.

    Attributes:
        messages: The context, and then the generated messages.
        tokens: How many tokens were generated for the assistant's decisions.
    """

    messages: list[Message]
    tokens: int


def play(planner: RolloutPlanner, context: History, utterances: int, seed: int) -> Job[Played]:
    """Add `utterances` messages to the context, for each side in turn.

    Each of the assistant's messages keeps its decision's worst candidate as `rejected`, for preference training.
    """
    generator = planner.generator
    messages = list(context)
    tree = TokenTree()
    tokens = 0
    for _ in range(utterances):
        if messages[-1].role == "user":
            decision = yield from planner.deciding(messages, tree, seed)
            rejected = decision.candidates[-1].text if len(decision.candidates) > 1 else None
            messages.append(Message(role="assistant", content=decision.reply, rejected=rejected))
            tokens += decision.tokens
        else:
            # No rollout has these random numbers, so the planner cannot have seen what the user will really say.
            user_seed = (seed, text_seed(context), len(messages))
            search = generator.search(tree, messages, "user", user_seed)
            tree.kept = search
            yield [search]
            messages.append(generator.message(search, "user"))
    return Played(messages, tokens)
