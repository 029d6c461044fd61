"""A generator continuing a dialogue for both sides, with lookahead for the side that has the goal."""

from typing import NamedTuple

from headway.agents.rollouts import RolloutPlanner
from headway.datamodules.schema import Message, text_seed
from headway.models.decoding.tree_cache import TokenTree
from headway.models.decoding.tree_decoder import Job
from headway.models.scoring import History


class Played(NamedTuple):
    messages: list[Message]  # the context too
    tokens: int  # generated for the assistant's decisions


def play(planner: RolloutPlanner, context: History, utterances: int, seed: int) -> Job[Played]:
    messages, tree, tokens, generator = list(context), TokenTree(), 0, planner.generator
    for _ in range(utterances):
        if messages[-1].role == "user":
            decision = yield from planner.deciding(messages, tree, seed)
            rejected = decision.candidates[-1].text if len(decision.candidates) > 1 else None
            messages.append(Message(role="assistant", content=decision.reply, rejected=rejected))
            tokens += decision.tokens
        else:
            # No rollout has these random numbers, so the planner cannot have seen what the user will really say.
            tree.kept = search = generator.search(tree, messages, "user", (seed, text_seed(context), len(messages)))
            yield [search]
            messages.append(generator.message(search, "user"))
    return Played(messages, tokens)
