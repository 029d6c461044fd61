"""A dialogue's turns as training sees them: which are learnt, and which are history only."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import chain, groupby

from headway.core.errors import HeadwayError
from headway.datamodules.schema import Dialogue, Message, Role, on_stage, turns


def is_target(message: Message) -> bool:
    """Say whether a message may be learnt. One with a weight of 0 is only history for those that follow."""
    return message.weight != 0


def check_weights(dialogue: Dialogue, roles: tuple[Role, ...]) -> None:
    """Refuse a weight that training could not honour, on a message of one of the roles that it learns."""
    for index, message in enumerate(dialogue.messages):
        if message.role in roles and message.weight not in (None, 0, 1):
            raise HeadwayError(
                f"{dialogue.origin}: messages[{index}].weight is {message.weight}, but it must be 0 (history only) or "
                "1 (trained on). If it is a field of your own, give it another name."
            )


def without_tool_use(messages: Iterable[Message]) -> list[Message]:
    """Return the messages without tool calls and their results. Text and reasoning that came with a call stay."""
    return [
        message.model_copy(update={"tool_calls": None}) if message.tool_calls else message
        for message in messages
        if message.role != "tool"
    ]


def without_lookups(messages: Sequence[Message]) -> list[Message]:
    """Return the messages without tool use, and without what the assistant wrote on the way to a call's answer.

    With the call gone, "Let me check" would be joined to the answer, and a model would learn to announce a lookup and
    state its result at once. Text that no answer follows is the whole of its turn, so it stays.
    """
    kept = []
    is_answered = False
    leads_to_call = False
    for message in reversed(messages):
        if message.role == "user":
            is_answered = leads_to_call = False
        elif message.role == "tool" or message.tool_calls:
            leads_to_call = is_answered
        if message.role == "assistant":
            if leads_to_call:
                continue
            is_answered |= bool(message.content.strip())
        kept.append(message)
    return without_tool_use(reversed(kept))


def training_turns(messages: Iterable[Message]) -> list[Message]:
    """Join each speaker's consecutive messages as `turns` does, but keep reasoning and tool use.

    Messages that are learnt differently stay apart: tool calls, their results, a reply that has a rejected one, and
    messages of different weights.
    """
    groups: list[list[Message]] = []
    for message in messages:
        if not (message.content.strip() or message.is_backstage):
            continue
        if groups and _continues(groups[-1][-1], message):
            groups[-1].append(message)
        else:
            groups.append([message])
    return [turn for turn in map(_as_one_turn, groups) if turn]


def spoken_training_turns(messages: Iterable[Message]) -> list[Message]:
    """Return the `training_turns` of the user and the assistant, as if nothing else were in the dialogue."""
    spoken = without_tool_use(on_stage(messages))
    return training_turns(message for message in spoken if message.role != "system")


def _stands_alone(message: Message) -> bool:
    return message.role == "tool" or bool(message.tool_calls or message.rejected)


def _continues(previous: Message, message: Message) -> bool:
    if previous.role != message.role or _stands_alone(previous):
        return False
    if previous.is_backstage:  # A thought in a message of its own belongs to what follows, unless it is marked bad.
        return is_target(previous) or not is_target(message)
    return is_target(previous) == is_target(message) and not _stands_alone(message)


def _as_one_turn(group: list[Message]) -> Message | None:
    """Join a group of messages. A thought that led to nothing gives no turn."""
    last = group[-1]
    if last.role == "tool":
        return last
    spoken = turns(group)
    if last.role != "assistant":
        return spoken[0]
    if not (spoken or last.tool_calls):
        return None
    reasoning = "\n\n".join(message.reasoning for message in group if message.reasoning)
    turn = spoken[0] if spoken else last
    return turn.model_copy(
        update={"reasoning": reasoning or None, "tool_calls": last.tool_calls, "weight": last.weight}
    )


def with_linked_results(messages: Iterable[Message]) -> list[Message]:
    """Give each call an id, and each result its call's id and tool's name, where the log has none.

    A result that names no call answers the earliest unanswered one, of its own tool if it names one.
    """
    linked = []
    unanswered: dict[str, str] = {}  # These are tools' names, by the id of the call.
    for index, message in enumerate(messages):
        if message.role == "assistant" and message.tool_calls:
            calls = [
                call if call.id else call.model_copy(update={"id": f"call_{index}_{number}"})
                for number, call in enumerate(message.tool_calls)
            ]
            unanswered |= {str(call.id): call.function.name for call in calls}
            message = message.model_copy(update={"tool_calls": calls})
        elif message.role == "tool":
            candidates = (call_id for call_id, name in unanswered.items() if message.name in (None, name))
            call_id = message.tool_call_id or next(candidates, f"call_{index}")
            name = unanswered.pop(call_id, message.name)
            message = message.model_copy(update={"tool_call_id": call_id, "name": name})
        elif message.role == "user":
            unanswered.clear()
        linked.append(message)
    return linked


def one_call_at_a_time(messages: Sequence[Message]) -> list[Message]:
    """Give each call a message of its own, followed by its result. The results must be linked to their calls."""
    reordered = []
    for uses_tools, group in groupby(messages, key=lambda message: message.role == "tool" or bool(message.tool_calls)):
        stretch = list(group)
        if not uses_tools:
            reordered += stretch
            continue
        results: dict[str | None, deque[Message]] = defaultdict(deque)
        for message in stretch:
            if message.role == "tool":
                results[message.tool_call_id].append(message)
        for message in stretch:
            for number, call in enumerate(message.tool_calls or ()):
                # Any text and reasoning came before the first call.
                holder = Message(role=message.role, content="", weight=message.weight) if number else message
                reordered.append(holder.model_copy(update={"tool_calls": [call]}))
                if results[call.id]:
                    reordered.append(results[call.id].popleft())
        reordered += chain.from_iterable(results.values())
    return reordered
