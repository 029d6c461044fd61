"""What a client asks of the assistant, and what it gets back."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from headway.agents.dycop import Conversation
from headway.core.errors import HeadwayError
from headway.datamodules.schema import Message, Plan, turns

Messages = Sequence[Message | Mapping[str, Any]]


@dataclass(frozen=True)
class Question:
    """A request for the agent's next reply.

    Attributes:
        messages: They end with the user's new message.
        user: Whose memory to use and to add to. Without one, nothing is kept.
        conversation: Names a stored conversation, which is then the history. Without it, `messages` are.
        position: How many messages the client believes that the named conversation has, before the new one.
        is_retry: Whether the client has sent this request before, and got no answer.
        seed: Another one makes a local model give another reply.
    """

    messages: Messages
    user: str | None = None
    conversation: str | None = None
    position: int | None = None
    is_retry: bool = False
    seed: int | None = None

    def spoken(self) -> list[Message]:
        """Return the messages as turns, of which the last is the user's.

        The agent uses no tools. So if the messages end with a tool's result, it answers the user's message before that.
        """
        messages = [Message.model_validate(message) for message in self.messages]
        if messages and messages[-1].role == "tool":
            while messages and messages[-1].role != "user":
                messages.pop()
        spoken = turns(messages)
        if not spoken or spoken[-1].role != "user" or messages[-1].is_backstage:
            raise HeadwayError("The last message must be the user's, and have text.")
        return spoken


@dataclass
class Turn:
    """One reply, and what lay behind it. What the agent lacks is None or empty.

    Attributes:
        reply: The text for the user.
        plan: The dialogue acts that the reply carries out.
        analysis: The agent's reading of the situation.
        local_goal: What the agent wanted from this turn.
        memory: The agent's memory of the user, as it was before this turn, with the latest events.
        progression: One value for each message so far, this reply included.
        candidates: The replies that were considered, best first, each with its text, score, rollouts and plan.
        safety: Whether the safety guard replied in place of the agent.
        states: The dialogue's state after each message, each of shape [features]. They give its path on the map.
        forecast: The expected outcome after each message so far, in its own units or as a probability.
        conversation: The name of the conversation in which the turn is stored, if it is.
        tokens: The chat model's "prompt" and "completion" tokens, over all the steps up to the reply.
    """

    reply: str
    plan: dict[str, Any] | None
    analysis: str | None
    local_goal: str | None
    memory: dict[str, Any] | None
    progression: list[float]
    candidates: list[dict[str, Any]]
    safety: bool
    states: list[np.ndarray]
    forecast: list[float] = field(default_factory=list)
    conversation: str | None = None
    tokens: dict[str, int] = field(default_factory=lambda: {"prompt": 0, "completion": 0})

    @classmethod
    def of(cls, reply: Message, conversation: Conversation) -> "Turn":
        """Describe a conversation's last reply."""
        candidates = [asdict(candidate) | {"plan": _plan_as_json(plan)} for candidate, plan in conversation.ranking]
        steering_state = conversation.steering_state
        return cls(
            reply=reply.content,
            plan=_plan_as_json(reply.plan),
            analysis=reply.analysis,
            local_goal=reply.local_goal,
            memory=reply.model_dump(exclude_none=True).get("memory"),
            progression=list(steering_state.values) if steering_state else [],
            candidates=candidates,
            safety=reply.by_guard,
            states=list(steering_state.states) if steering_state else [],
            forecast=list(steering_state.forecasts) if steering_state else [],
            conversation=conversation.transcript.name,
        )

    def details(self) -> dict[str, Any]:
        """Return, as JSON, what lay behind the reply."""
        return {name: value for name, value in vars(self).items() if name not in ("reply", "states", "tokens")}


def _plan_as_json(plan: Plan | None) -> dict[str, Any] | None:
    return plan.model_dump(exclude_defaults=True) if plan else None
