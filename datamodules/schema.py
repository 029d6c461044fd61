"""The dialogue and plan schemas. docs/formats.md describes them for users."""

import hashlib
import json
import math
from collections.abc import Iterable
from itertools import groupby
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, PrivateAttr, ValidationError

MAX_MESSAGES = 10_000
MAX_MESSAGE_CHARACTERS = 100_000
_EVERYDAY_NAMES = {"goal", "acts", "memory", "corpus", "intent", "participants", "analysis", "rejected"}

ActName = Literal[
    "conversation_management",
    "questioning_and_clarification",
    "restatement_and_paraphrasing",
    "reflection_of_feelings",
    "validation_and_support",
    "providing_information",
    "guidance_and_suggestion",
]
ACTS: tuple[ActName, ...] = get_args(ActName)
Role = Literal["user", "assistant", "system"]


def _as_identifier(value: Any) -> Any:
    return "_".join(value.lower().split()) if isinstance(value, str) else value


def _nan_as_missing(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


Attribute = Annotated[FiniteFloat | str | None, Field(union_mode="left_to_right"), BeforeValidator(_nan_as_missing)]


class Record(BaseModel):
    """Unknown fields are kept, so that a user's own metadata survives a round trip."""

    model_config = ConfigDict(extra="allow")


class Act(Record):
    act: Annotated[ActName, BeforeValidator(_as_identifier)]
    parameters: dict[str, str] | None = None
    source_label: str | None = None
    approximate: bool = False  # the source label matches no act well


class Plan(Record):
    acts: list[Act] = Field(min_length=1)

    @classmethod
    def of(cls, acts: Iterable[Act]) -> "Plan":
        """Plan these acts in order; an act that only continues the one before it is not planned twice."""
        runs = groupby(acts, key=lambda act: (act.act, act.parameters))
        return cls(acts=[min(run, key=lambda act: act.approximate) for _, run in runs])


class EventState(Record):
    event: str
    emotion: str
    intensity: int | FiniteFloat | str | None = None


class Memory(Record):
    """What the agent knew when it began a turn."""

    profile: str | None = None
    states: list[EventState] = []
    agenda: str | None = None
    queries: list[str] = []  # what it searched its stored messages for
    notes: list[str] = []  # what that found
    recalled: str | None = None  # and its summary of them
    curve: list[FiniteFloat] = []  # the latest values of the progression


class Message(Record):
    role: Annotated[Role, BeforeValidator(_as_identifier)]
    content: str = Field(max_length=MAX_MESSAGE_CHARACTERS)
    memory: Memory | None = None
    analysis: str | None = None
    local_goal: str | None = None
    plan: Plan | None = None
    rejected: str | None = None  # a worse reply that lookahead turned down
    by_guard: bool = False  # the task's pointer to immediate help, which no model wrote


class Dialogue(Record):
    id: str = Field("", coerce_numbers_to_str=True)
    goal: str | None = None
    acts: dict[ActName, str] | None = None  # the task's acts and their meanings, if they are not the usual ones
    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES)
    memory: Memory | None = None  # after the last turn; the agent's dialogues have it
    corpus: str | None = None  # the published corpus that it comes from
    attributes: dict[str, Attribute] = {}
    acceptability: Annotated[FiniteFloat | None, BeforeValidator(_nan_as_missing)] = None
    intent: bool | None = None  # a person's judgment of whether the user says that they will do what is asked
    participants: list[Annotated[str, Field(coerce_numbers_to_str=True)]] = []
    _origin: str = PrivateAttr("")

    @property
    def origin(self) -> str:
        """Where to look for this dialogue, for error messages."""
        return self._origin or f"dialogue {self.id}"


def rename_own_fields(fields: Any, error: ValidationError) -> None:
    """A user's field may have one of Headway's everyday names and another kind of value. It becomes own_NAME."""
    for place in (problem["loc"] for problem in error.errors()):
        in_message = len(place) == 3 and place[0] == "messages"
        owner, (name, *inner) = (fields["messages"][place[1]], place[2:]) if in_message else (fields, place or ("",))
        if name in _EVERYDAY_NAMES and not (inner and name == "memory") and f"own_{name}" not in owner:
            owner[f"own_{name}"] = owner.pop(name)


def joined_parts(content: Any) -> Any:
    """OpenAI's content parts as one text. Anything else, parts that are not text included, comes back as it is."""
    is_text = isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content)
    return "\n".join(part["text"] for part in content) if is_text else content


def text_seed(messages: Iterable[Message]) -> int:
    said = json.dumps([(message.role, message.content) for message in messages])
    return int.from_bytes(hashlib.sha256(said.encode()).digest()[:6])


def fingerprint(dialogue: Dialogue) -> str:
    """A short name that follows from the dialogue's text, and that reads as no number or date."""
    return f"d{text_seed(dialogue.messages):012x}"


def said_by(role: Role, messages: Iterable[Message]) -> list[Message]:
    return [message for message in messages if message.role == role]


def turns(messages: Iterable[Message]) -> list[Message]:
    """Join each speaker's consecutive messages, and their plans, into one turn. Blank messages are no turn."""
    joined = []
    for _, group in groupby((message for message in messages if message.content.strip()), key=lambda m: m.role):
        run = list(group)
        plans = [message.plan for message in run if message.plan]
        plan = Plan.of(act for plan in plans for act in plan.acts) if len(plans) == len(run) else None
        content = " ".join(message.content.strip() for message in run)
        joined.append(run[0].model_copy(update={"content": content, "plan": plan}))
    return joined


def spoken_turns(messages: Iterable[Message]) -> list[Message]:
    return turns(message for message in messages if message.role != "system")


def cut_after(dialogue: Dialogue, index: int) -> Dialogue:
    """The dialogue up to that message, with the memory as it then stood."""
    later = next((message.memory for message in dialogue.messages[index + 1 :] if message.memory), None)
    if later and dialogue.memory:
        later = Memory(profile=later.profile, states=later.states, agenda=later.agenda)
    memory = dialogue.memory and (later or dialogue.memory)
    return dialogue.model_copy(update={"messages": dialogue.messages[: index + 1], "memory": memory})
