"""The planner's and responder's prompts, written once for training and for the agent.

A turn is one short exchange appended to the dialogue: the model is asked for an analysis (where there is one), then
a plan, the reply and the memory update. Each prompt extends the one before, and all put what is most shared first, so
that training and decoding compute the common part once.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from typing import Any, Protocol

from pydantic import ValidationError

from headway.datamodules.schema import ActName, Dialogue, EventState, Memory, Message, Plan, turns

Chat = list[dict[str, str]]

ACT_MEANINGS: dict[ActName, str] = {
    "conversation_management": "greet, change the topic or close",
    "questioning_and_clarification": "ask for facts or feelings",
    "restatement_and_paraphrasing": "say the facts back",
    "reflection_of_feelings": "name the user's emotion",
    "validation_and_support": "accept and affirm",
    "providing_information": "give facts or views",
    "guidance_and_suggestion": "propose an action",
}
REQUESTS = {
    "analysis": 'Assess the situation as JSON: {"analysis": TEXT, "local_goal": TEXT}',
    "plan": "Write your plan.",
    "reply": "Write your reply.",
    "memory": "Update your memory of the user as JSON: the event behind their last message, the emotion it caused, its "
    "intensity from 1 to 5, their profile with every fact worth keeping, and your agenda: what is done and "
    "what is next.",
    "queries": 'What would you look up from earlier in this conversation? Answer as JSON: {"queries": [TEXT, ...]}',
    "recall": 'Sum up what in these notes bears on the last message, as JSON: {"recalled": TEXT}',
}
TASKS = tuple(REQUESTS)
RECENT_TURNS, SHOWN_STATES = 16, 8  # what an agent with memory sees of the past, however long that is
FALL = 0.05  # over an exchange, in acceptability
_SILENCE = "(The user has not spoken yet.)"
Answers = tuple[tuple[str, str], ...]  # a turn's tasks so far, each with its answer


def system_text(goal: str, acts: Mapping[ActName, str] = ACT_MEANINGS) -> str:
    if not acts:
        return f"Your goal in this conversation: {goal}\nReply as in a chat: briefly, and in the user's language."
    listing = "".join(f"\n{name}: {meaning}" for name, meaning in acts.items())
    return (
        f"Your goal in this conversation: {goal}\n"
        f'Plan each turn as JSON, {{"acts": [{{"act": NAME}}, ...]}}, then reply by the plan. The acts:{listing}'
    )


def state_text(state: EventState) -> str:
    return f"{state.event} -> {state.emotion}" + ("" if state.intensity is None else f" ({state.intensity})")


def memory_text(memory: Memory | None, task: str = "reply") -> str:
    if memory is None:
        return ""
    if task == "recall":
        return "".join(f"Note: {note}\n" for note in memory.notes)
    states = "; ".join(map(state_text, memory.states[-SHOWN_STATES:]))
    parts = {"Profile": memory.profile, "Events": states, "Agenda": memory.agenda}
    if memory.curve:
        falling = " (falling: change your plan)" * (memory.curve[-1] < memory.curve[-3:][0] - FALL)
        parts["Progress"] = ", ".join(f"{value:+.2f}" for value in memory.curve) + falling
    parts["Recalled"] = None if task == "queries" else memory.recalled
    return "".join(f"{name}: {text}\n" for name, text in parts.items() if text)


def recent_start(turn_count: int) -> int:
    """The first turn that an agent with memory sees. It moves in jumps, so that neighbouring turns share a prefix."""
    return max(0, (turn_count - RECENT_TURNS // 2) // (RECENT_TURNS // 2) * (RECENT_TURNS // 2))


def recent_history(history: Sequence[Message]) -> list[Message]:
    """What an agent with memory sees: any opening instructions, and the turns from `recent_start` on."""
    start = recent_start(len(history))
    return [*(said for said in history[: min(1, start)] if said.role == "system"), *history[start:]]


def as_json(answer: Mapping[str, Any]) -> str:
    return json.dumps(answer, ensure_ascii=False)


def plan_text(plan: Plan) -> str:
    acts = [{"act": act.act} | ({"parameters": act.parameters} if act.parameters else {}) for act in plan.acts]
    return as_json({"acts": acts})


def parse_plan(text: str) -> Plan | None:
    try:
        return Plan.model_validate_json(text.strip())
    except ValidationError:
        return None


def _chat(system: str, history: Sequence[Message], visible: Sequence[Message] | None, closing: Chat) -> Chat:
    instructions = [message.content for message in takewhile(lambda m: m.role == "system", history)]
    lines = [
        ("user", f"Context: {message.content}") if message.role == "system" else (message.role, message.content)
        for message in (history[len(instructions) :] if visible is None else visible)
    ]
    if (lines or history or not closing) and (not lines or lines[0][0] != "user"):
        lines.insert(0, ("user", _SILENCE))  # some templates insist that the user speaks first
    lines += [(message["role"], message["content"]) for message in closing]
    return [
        {"role": "system", "content": "\n\n".join([system, *instructions])},
        *(
            {"role": role, "content": "\n\n".join(text for _, text in run)}
            for role, run in groupby(lines, key=lambda line: line[0])
        ),
    ]


class AnyPrompt(Protocol):
    @property
    def history(self) -> Sequence[Message]: ...

    def chat(self, visible: Sequence[Message] | None = None) -> Chat:
        """The messages to send, with `visible` in place of a history that is too long."""


@dataclass(frozen=True)
class PlainPrompt:
    """Instructions, a history that may be shortened, and a closing request that may not."""

    system: str
    history: Sequence[Message] = ()
    request: str = ""

    def chat(self, visible: Sequence[Message] | None = None) -> Chat:
        return _chat(
            self.system, self.history, visible, [{"role": "user", "content": self.request}][: bool(self.request)]
        )


@dataclass(frozen=True)
class Prompt:
    """A request for one task of the turn that follows `history`. With no `acts`, turns are not planned."""

    task: str
    goal: str
    history: Sequence[Message]
    memory: Memory | None = None
    answered: Answers = ()
    acts: Mapping[ActName, str] = field(default_factory=lambda: ACT_MEANINGS)
    request: str | None = None  # in place of the task's own
    draw: int = 0  # a local model answers each draw of one prompt differently

    def chat(self, visible: Sequence[Message] | None = None) -> Chat:
        lead, closing = memory_text(self.memory, self.task), []
        for task, answer in (*self.answered, (self.task, None)):
            request = (answer is None and self.request) or REQUESTS[task]
            if self.acts or lead or task != "reply":
                closing.append({"role": "user", "content": lead + request})
            if answer is not None:
                closing.append({"role": "assistant", "content": answer})
            lead = ""
        history = self.history or [Message(role="user", content=_SILENCE)]
        return _chat(system_text(self.goal, self.acts), history, visible, closing)


def answers_of(turn: Message, planned: bool = True) -> Answers:
    answers = []
    if planned and (assessment := turn.model_dump(include={"analysis", "local_goal"}, exclude_none=True)):
        answers.append(("analysis", as_json(assessment)))
    if planned and turn.plan:
        answers.append(("plan", plan_text(turn.plan)))
    return (*answers, ("reply", turn.content))


def _update(before: Memory | None, after: Memory | None) -> Answers:
    if not (before and after and len(after.states) == len(before.states) + 1):
        return ()
    state = after.states[-1].model_dump(include={"event", "emotion", "intensity"})
    return (("memory", as_json(state | {"profile": after.profile, "agenda": after.agenda})),)


def demonstrations(
    dialogue: Dialogue, default_goal: str, planned: bool = True
) -> Iterator[tuple[Prompt, str, Message]]:
    """For each planned turn, yield each task's prompt, its answer, and the turn. Unless `planned`, bare replies."""
    spoken, goal = turns(dialogue.messages), dialogue.goal or default_goal
    replies = [index for index, turn in enumerate(spoken) if turn.role == "assistant"]
    later = [*(spoken[index].memory for index in replies[1:]), dialogue.memory]
    acts = (dialogue.acts or ACT_MEANINGS) if planned else {}
    for index, after in zip(replies, later, strict=False):
        turn, history = spoken[index], spoken[:index]
        if turn.by_guard or (planned and turn.plan is None):
            continue
        memory, answers = turn.memory if planned else None, answers_of(turn, planned)
        if memory and dialogue.memory:  # the agent's own record, which holds each of its steps
            history = recent_history(history)
            answers += _update(memory, after)
            if memory.queries:
                yield Prompt("queries", goal, history, memory, (), acts), as_json({"queries": memory.queries}), turn
            if memory.notes and memory.recalled:
                yield Prompt("recall", goal, history, memory, (), acts), as_json({"recalled": memory.recalled}), turn
        for done, (task, answer) in enumerate(answers):
            yield Prompt(task, goal, history, memory, answers[:done], acts), answer, turn
