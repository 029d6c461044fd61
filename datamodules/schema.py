"""The schemas of a dialogue and its parts, and basic operations on them.

docs/reference/formats.md describes them for users.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    PrivateAttr,
    ValidationError,
    model_validator,
)
from pydantic_core import from_json

from headway.datamodules.dialects import one_result_a_message, parsed_tools, standard_call, standard_message

MAX_MESSAGES = 10_000
MAX_MESSAGE_CHARACTERS = 100_000
MAX_ACT_NAMES = 100  # A prompt lists every act, so there cannot be many.
MAX_ACT_NAME_CHARACTERS = 60

# Users' own files often have fields with these names and other meanings. See `rename_own_fields`.
_EVERYDAY_NAMES = {"goal", "acts", "memory", "corpus", "intent", "participants", "analysis", "rejected"}
_EVERYDAY_NAMES |= {"name", "weight", "reasoning", "tools", "tool_calls", "tool_call_id", "briefs"}

Role = Literal["user", "assistant", "system", "tool"]
Side = Literal["assistant", "user"]  # These are the roles that take part in the conversation.
SIDES: tuple[Side, ...] = get_args(Side)
OTHER_SIDE: dict[str, Side] = {"assistant": "user", "user": "assistant"}


def act_name(label: str) -> str:
    """Write "Providing Information" as "providing_information". Colons go too, since one ends a name in a listing."""
    return "_".join(label.lower().replace(":", " ").split())


def is_act_name(name: str) -> bool:
    """Say whether a name is short and plain enough to be listed in a prompt."""
    return 0 < len(name) <= MAX_ACT_NAME_CHARACTERS and name.isprintable()


def _checked_act_name(label: str) -> str:
    name = act_name(label)
    if not is_act_name(name):
        raise ValueError(f"an act's name must have from 1 to {MAX_ACT_NAME_CHARACTERS} printable characters")
    return name


ActName = Annotated[str, AfterValidator(_checked_act_name)]


def _nan_as_missing(value: object) -> object:
    if isinstance(value, float) and math.isnan(value):
        return None
    return value


# The union is tried from left to right, so that text such as "2" becomes a number.
Attribute = Annotated[FiniteFloat | str | None, Field(union_mode="left_to_right"), BeforeValidator(_nan_as_missing)]


class Record(BaseModel):
    """The base of every schema here. It keeps unknown fields, so that a user's own metadata survives a round trip."""

    model_config = ConfigDict(extra="allow")


class Act(Record):
    """A dialogue act: one thing that a turn sets out to do.

    Attributes:
        act: Its name, which is one of DyCoP's seven or any of the user's own.
        parameters: Its details, such as the `content` to ask about.
        source_label: The corpus's own label, from which `act` was mapped.
        approximate: Whether the source label matches none of DyCoP's seven acts well.
    """

    act: ActName
    parameters: dict[str, str] | None = None
    source_label: str | None = None
    approximate: bool = False


class Plan(Record):
    """The dialogue acts of one turn, in order."""

    acts: list[Act] = Field(min_length=1)

    @classmethod
    def of(cls, acts: Iterable[Act]) -> "Plan":
        """Make a plan in which consecutive equal acts count once. Among those, an exact label is preferred."""
        merged = []
        for _, repeats in groupby(acts, key=lambda act: (act.act, act.parameters)):
            merged.append(min(repeats, key=lambda act: act.approximate))
        return cls(acts=merged)


class EventState(Record):
    """An event in the user's life, the emotion that it caused, and how strong that was."""

    event: str
    emotion: str
    intensity: int | FiniteFloat | str | None = None


class Memory(Record):
    """What the agent knew when it began a turn.

    Attributes:
        profile: The facts about the user that are worth keeping.
        states: The user's events and emotions, oldest first.
        agenda: What the agent has done, and what it will do next.
        queries: What it searched its stored messages for.
        notes: What that search found.
        recalled: Its summary of the notes.
        curve: The latest values of the progression curve.
    """

    profile: str | None = None
    states: list[EventState] = []
    agenda: str | None = None
    queries: list[str] = []
    notes: list[str] = []
    recalled: str | None = None
    curve: list[FiniteFloat] = []


class Function(Record):
    """Which tool is called, and with what. The arguments are kept as they came: an object, or its JSON text."""

    name: str
    arguments: dict[str, Any] | str | None = None

    def parsed_arguments(self) -> dict[str, Any] | None:
        """Return the arguments as an object, or None if their text is not the JSON of one."""
        if not isinstance(self.arguments, str):
            return self.arguments or {}
        try:
            parsed = from_json(self.arguments.strip() or "{}")
        except ValueError:
            return None
        return parsed if isinstance(parsed, dict) else None


class ToolCall(Record):
    """One call of a tool, in OpenAI's form. The message that holds its result repeats its `id`."""

    id: str | None = Field(None, coerce_numbers_to_str=True)
    function: Function

    @model_validator(mode="before")
    @classmethod
    def _from_any_dialect(cls, given: Any) -> Any:
        return standard_call(given)


class Message(Record):
    """One message, with the reasoning behind it where that is known.

    Attributes:
        role: "assistant" is the side with the goal, "user" is the other, "system" is instructions or narrative, and
            "tool" is the result of a tool call.
        content: The visible text, or the tool's result.
        name: Who wrote it, or which tool.
        reasoning: What the assistant thought before it wrote, which the user did not see.
        tool_calls: The tools that the assistant calls, after any text.
        tool_call_id: The call that a tool's result answers.
        weight: 0 makes it history only, which is never trained on. Otherwise it is 1 or unstated.
        memory: What the agent knew before this turn.
        analysis: Its assessment of the situation.
        local_goal: What it wanted from this turn.
        plan: The turn's dialogue acts.
        rejected: A worse reply in this one's place, which lookahead or a person turned down.
        by_guard: Whether this is the safety guard's pointer to immediate help, which no model wrote.
    """

    role: Role
    content: str = Field(max_length=MAX_MESSAGE_CHARACTERS)
    name: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = Field(None, coerce_numbers_to_str=True)
    weight: Annotated[int | FiniteFloat | None, BeforeValidator(_nan_as_missing)] = None
    memory: Memory | None = None
    analysis: str | None = None
    local_goal: str | None = None
    plan: Plan | None = None
    rejected: str | None = None
    by_guard: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_any_dialect(cls, given: Any) -> Any:
        return standard_message(given)

    @property
    def is_backstage(self) -> bool:
        """Whether the user saw none of it: it is a tool's result, or holds only tool calls or reasoning."""
        if self.role == "tool":
            return True
        return self.role == "assistant" and bool(self.tool_calls or self.reasoning) and not self.content.strip()


# A model reads this in place of a dialogue in which nothing is said yet.
BLANK_MESSAGE = Message(role="assistant", content="")


class Briefs(Record):
    """What each side is told in private before a dialogue begins. No model is shown the other side's."""

    assistant: str | None = Field(None, max_length=MAX_MESSAGE_CHARACTERS)
    user: str | None = Field(None, max_length=MAX_MESSAGE_CHARACTERS)

    def of(self, side: Side) -> str | None:
        """Return a side's brief, or None if it has none or a blank one."""
        brief = self.assistant if side == "assistant" else self.user
        return (brief or "").strip() or None


class Dialogue(Record):
    """A conversation, and what is known about how it ended.

    Attributes:
        id: Its name, which need not be unique.
        goal: What the assistant is trying to achieve.
        briefs: What each side knew that the other did not.
        acts: The task's acts and their meanings, if they are not DyCoP's seven.
        tools: The tools that the assistant could call, each described by a JSON schema.
        messages: What was said, in order.
        memory: The memory after the last turn. Dialogues that the agent recorded have one.
        corpus: The published corpus that it comes from.
        attributes: Raw values by name, such as the outcome.
        acceptability: How well it ended, on the scale that the progression model learns.
        intent: A person's judgment of whether the user says that they will do what is asked.
        participants: The ids of the people in it, for a split by participant.
    """

    id: str = Field("", coerce_numbers_to_str=True)
    goal: str | None = None
    briefs: Briefs | None = None
    acts: dict[ActName, str] | None = Field(None, max_length=MAX_ACT_NAMES)
    tools: Annotated[list[dict[str, Any]] | None, BeforeValidator(parsed_tools)] = None
    messages: Annotated[
        list[Message], Field(min_length=1, max_length=MAX_MESSAGES), BeforeValidator(one_result_a_message)
    ]
    memory: Memory | None = None
    corpus: str | None = None
    attributes: dict[str, Attribute] = {}
    acceptability: Annotated[FiniteFloat | None, BeforeValidator(_nan_as_missing)] = None
    intent: bool | None = None
    participants: list[Annotated[str, Field(coerce_numbers_to_str=True)]] = []
    _origin: str = PrivateAttr("")
    _source_id: str = PrivateAttr("")

    @property
    def origin(self) -> str:
        """Where an error message should point: the file and line that this was read from, or else its id."""
        return self._origin or f"dialogue {self.id}"

    @property
    def source_id(self) -> str:
        """The id that its file gave it, or "" if there was none. `id` may be one that a reader made up."""
        return self._source_id

    def brief(self, side: Side) -> str | None:
        """Return a side's private brief, if it has one."""
        return self.briefs.of(side) if self.briefs else None


def rename_own_fields(fields: dict[str, Any], error: ValidationError) -> None:
    """Rename to `own_NAME` each field of the user's that has one of Headway's names but another kind of value.

    Args:
        fields: A dialogue's parsed JSON, which is changed in place.
        error: The error from validating it, which says which fields do not fit.
    """
    if isinstance(fields, dict) and "messages" in fields:  # The error numbers the messages as they are validated.
        fields["messages"] = one_result_a_message(fields["messages"])
    for problem in error.errors():
        location = problem["loc"]
        owner = fields
        if len(location) >= 3 and location[0] == "messages":
            owner = fields["messages"][location[1]]
            location = location[2:]
        if not location or location[0] not in _EVERYDAY_NAMES:
            continue
        name = str(location[0])
        # A fault inside a memory means that it is Headway's kind of memory, and broken. That stays an error.
        is_broken_memory = name == "memory" and len(location) > 1
        # Likewise, a message without any text can only be a real tool call.
        is_broken_call = name == "tool_calls" and not isinstance(owner.get("content"), str)
        if not (is_broken_memory or is_broken_call) and name in owner and f"own_{name}" not in owner:
            owner[f"own_{name}"] = owner.pop(name)


def joined_parts(content: Any) -> Any:
    """Join a list of OpenAI's content parts into one text.

    Any other JSON value is returned as it is, and so is a list with a part that is not text.
    """
    if isinstance(content, list) and all(map(_is_text_part, content)):
        return "\n".join(part["text"] for part in content)
    return content


def _is_text_part(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def text_seed(messages: Iterable[Message]) -> int:
    """Return a 48-bit hash of the messages' roles and texts, to seed random draws that belong to them."""
    text = json.dumps([(message.role, message.content) for message in messages])
    digest = hashlib.sha256(text.encode()).digest()
    return int.from_bytes(digest[:6])


def fingerprint(dialogue: Dialogue) -> str:
    """Return a short name that depends only on the dialogue's text.

    It starts with a letter, so that a spreadsheet does not take it for a number or a date.
    """
    return f"d{text_seed(dialogue.messages):012x}"


def said_by(role: Role, messages: Iterable[Message]) -> list[Message]:
    """Return the messages in which this role says something, as opposed to using a tool."""
    return [message for message in messages if message.role == role and not message.is_backstage]


def on_stage(messages: Iterable[Message]) -> list[Message]:
    """Return the messages that make up the conversation itself, without tool calls, their results and bare thoughts."""
    return [message for message in messages if not message.is_backstage]


def speech_only(dialogue: Dialogue) -> Dialogue:
    """Return the dialogue with only its messages that are `on_stage`. If there are none, it gets one blank message."""
    messages = on_stage(dialogue.messages)
    if len(messages) == len(dialogue.messages):
        return dialogue
    return dialogue.model_copy(update={"messages": messages or [BLANK_MESSAGE]})


def turns(messages: Iterable[Message]) -> list[Message]:
    """Join each speaker's consecutive messages into one turn, leaving out blank messages, tool use and reasoning.

    A turn has a plan only if each of its messages has one. Its other fields are those of its first message.
    """
    with_text = (message for message in on_stage(messages) if message.content.strip())
    by_speaker = groupby(with_text, key=lambda message: message.role)
    return [_as_one_turn(list(group)) for _, group in by_speaker]


def _as_one_turn(messages: list[Message]) -> Message:
    content = " ".join(message.content.strip() for message in messages)
    plans = [message.plan for message in messages if message.plan]
    joined_plan = None
    if len(plans) == len(messages):
        joined_plan = Plan.of(act for plan in plans for act in plan.acts)
    joined = {"content": content, "plan": joined_plan, "reasoning": None, "tool_calls": None}
    return messages[0].model_copy(update=joined)


def are_spoken_turns(messages: Sequence[Message]) -> bool:
    """Say whether `spoken_turns` would leave each message's role and text as they are. This is far quicker."""
    previous_role = None
    for message in messages:
        text = message.content
        if message.role in (previous_role, "system", "tool") or not text or text != text.strip():
            return False
        previous_role = message.role
    return True


def spoken_turns(messages: Iterable[Message]) -> list[Message]:
    """Return the turns of the user and the assistant, as if there were no system messages."""
    return turns(message for message in messages if message.role != "system")


def cut_after(dialogue: Dialogue, index: int) -> Dialogue:
    """Return a copy of the dialogue that ends with the message at `index`, and has the memory as it stood then."""
    kept = dialogue.messages[: index + 1]
    removed = dialogue.messages[index + 1 :]
    later_memories = [message.memory for message in removed if message.memory]
    memory = dialogue.memory
    if memory and later_memories:
        # The next turn began with the memory that the kept turns left. What it then looked up belongs to it alone.
        following = later_memories[0]
        memory = Memory(profile=following.profile, states=following.states, agenda=following.agenda)
    return dialogue.model_copy(update={"messages": kept, "memory": memory})
