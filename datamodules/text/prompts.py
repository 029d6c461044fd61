"""The planner's and responder's prompts, written once for training and for the agent.

A turn is one short exchange appended to the dialogue: the model is asked for an analysis (where there is one), then
a plan, the reply and the memory update. Each of these steps is called a task. Each prompt extends the one before, and
all put what is most shared first, so that training and decoding compute the common part once.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import dropwhile, groupby, takewhile
from typing import Any, Protocol

from pydantic import ValidationError

from headway.datamodules.schema import ActName, Dialogue, EventState, Memory, Message, Plan, ToolCall
from headway.datamodules.text.targets import is_target, training_turns

Chat = list[dict[str, Any]]  # These are messages as a chat template takes them, each with a "role" and a "content".
Tools = Sequence[dict[str, Any]]  # These are tools' descriptions, as a chat template takes them.
Answers = tuple[tuple[str, str], ...]  # These are the tasks done so far in a turn, each with its answer.

# A trained model depends on the exact wording of everything below.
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
TASKS = (*REQUESTS, "call")  # Nobody asks for a call of a tool. It follows the dialogue directly.
SILENCE = "(The user has not spoken yet.)"

# However long the past is, an agent with memory sees only so many turns and event-state pairs.
RECENT_TURNS = 16
SHOWN_STATES = 8

# The agent is told to change its plan when acceptability drops by more than this over one exchange.
FALL = 0.05


def system_text(
    goal: str, acts: Mapping[ActName, str] = ACT_MEANINGS, own: str | None = None, shows_content: bool = True
) -> str:
    """Return the system message: the user's own prompt or else the goal, and then how to plan.

    Args:
        goal: What the agent is after. It is not shown if there is an `own` prompt.
        acts: The acts to plan with, and their meanings, which may be empty. With no acts, replies are bare.
        own: The user's own system prompt. For bare replies it is the whole message.
        shows_content: Whether the example of a plan says what its act is to convey.
    """
    stated_goal = f"Your goal in this conversation: {goal}\n"
    if not acts:
        return own or f"{stated_goal}Reply as in a chat: briefly, and in the user's language."
    opening = f"{own}\n\n" if own else stated_goal
    act = '{"act": NAME, "parameters": {"content": TEXT}}' if shows_content else '{"act": NAME}'
    listing = "".join(f"\n{name}: {meaning}" if meaning else f"\n{name}" for name, meaning in acts.items())
    return f'{opening}Plan each turn as JSON, {{"acts": [{act}, ...]}}, then reply by the plan. The acts:{listing}'


def state_text(state: EventState) -> str:
    """Write an event-state pair as "EVENT -> EMOTION (INTENSITY)", leaving out an unknown intensity."""
    text = f"{state.event} -> {state.emotion}"
    if state.intensity is None:
        return text
    return f"{text} ({state.intensity})"


def _progress_text(curve: Sequence[float]) -> str:
    """List the latest values of the progression curve, with a warning if the last exchange lowered it."""
    if not curve:
        return ""
    text = ", ".join(f"{value:+.2f}" for value in curve)
    # An exchange is two messages. A shorter curve is compared with its start.
    before_exchange = curve[-3] if len(curve) >= 3 else curve[0]
    if curve[-1] < before_exchange - FALL:
        text += " (falling: change your plan)"
    return text


def memory_text(memory: Memory | None, task: str = "reply") -> str:
    """Return the lines of memory that a task is shown, each ending with a newline.

    The task "recall" sees only the notes that it is to sum up. The task "queries" comes before that summary exists,
    and so does not see it.
    """
    if memory is None:
        return ""
    if task == "recall":
        return "".join(f"Note: {note}\n" for note in memory.notes)
    parts = {
        "Profile": memory.profile,
        "Events": "; ".join(map(state_text, memory.states[-SHOWN_STATES:])),
        "Agenda": memory.agenda,
        "Progress": _progress_text(memory.curve),
    }
    if task != "queries":
        parts["Recalled"] = memory.recalled
    return "".join(f"{name}: {text}\n" for name, text in parts.items() if text)


def recent_start(turn_count: int, most: int = RECENT_TURNS) -> int:
    """Return the index of the first turn that an agent with memory sees, in a history of `turn_count` turns.

    It advances by half of `most` at a time, so that the prompts of neighbouring turns share a prefix.
    """
    stride = most // 2
    strides = turn_count // stride - 1
    return max(0, strides * stride)


def recent_history(history: Sequence[Message]) -> list[Message]:
    """Return what an agent with memory sees: any opening instructions, and the turns from `recent_start` on."""
    start = recent_start(len(history))
    recent = list(dropwhile(lambda turn: turn.role == "tool", history[start:]))  # Results go with their call.
    if start > 0 and history[0].role == "system":
        return [history[0], *recent]
    return recent


def as_json(answer: Mapping[str, Any]) -> str:
    """Write a structured answer as the model should: on one line, and with no escapes for non-ASCII text."""
    return json.dumps(answer, ensure_ascii=False)


def plan_text(plan: Plan) -> str:
    """Write a plan as the model should: each act's name and any parameters, without the corpus's own labels."""
    acts = []
    for act in plan.acts:
        fields: dict[str, object] = {"act": act.act}
        if act.parameters:
            fields["parameters"] = act.parameters
        acts.append(fields)
    return as_json({"acts": acts})


def parse_plan(text: str, acts: Collection[ActName] = ACT_MEANINGS) -> Plan | None:
    """Read a plan that a model wrote, or return None unless it is valid and has only these acts."""
    try:
        plan = Plan.model_validate_json(text.strip())
    except ValidationError:
        return None
    return plan if all(act.act in acts for act in plan.acts) else None


def _chat_message(role: str, content: str) -> dict[str, Any]:
    return {"role": role, "content": content}


def _chat_call(call: ToolCall) -> dict[str, Any]:
    arguments = call.function.parsed_arguments()
    if arguments is None:  # The call was malformed, and many templates can show only an object.
        arguments = {"arguments": call.function.arguments}
    return {"id": call.id, "type": "function", "function": {"name": call.function.name, "arguments": arguments}}


def chat_message_of(turn: Message) -> dict[str, Any]:
    """Return a turn as a chat template takes it, with any tool use and reasoning.

    A system message in the middle of a dialogue is narrative, and is shown as context on the user's side.
    """
    if turn.role == "system":
        return _chat_message("user", f"Context: {turn.content}")
    message = _chat_message(turn.role, turn.content)
    if turn.role == "tool":
        message |= {"tool_call_id": turn.tool_call_id or "", "name": turn.name or ""}
    if turn.role == "assistant" and turn.reasoning:
        message["reasoning"] = turn.reasoning
    if turn.role == "assistant" and turn.tool_calls:
        message["tool_calls"] = [_chat_call(call) for call in turn.tool_calls]
    return message


def _joining_users(chat: Chat) -> Chat:
    """Join the consecutive messages on the user's side. The assistant's are apart only where training needs them so."""
    joined = []
    for role, group in groupby(chat, key=lambda message: message["role"]):
        if role == "user":
            joined.append(_chat_message(role, "\n\n".join(message["content"] for message in group)))
        else:
            joined += group
    return joined


def instructions_of(history: Sequence[Message]) -> list[str]:
    """Return the texts of the system messages that open a dialogue, which are its own system prompt."""
    return [message.content for message in takewhile(lambda message: message.role == "system", history)]


def _chat(
    instructions: Sequence[str],
    history: Sequence[Message],
    visible: Sequence[Message] | None,
    closing: Chat,
    brief: str | None = None,
) -> Chat:
    """Assemble one system message and then the user's and assistant's messages by turns.

    Args:
        instructions: The paragraphs of the system message.
        history: The whole dialogue so far. The system messages that open it are not shown again.
        visible: The part of the dialogue to show, or None to show it all.
        closing: The messages that follow the dialogue.
        brief: The model's private brief, which ends the system message.
    """
    if visible is None:
        visible = history[len(instructions_of(history)) :]
    shown = [chat_message_of(message) for message in visible]

    # Some chat templates insist that the user speaks first. A request that has no dialogue before it already does.
    starts_with_user = bool(shown) and shown[0]["role"] == "user"
    is_lone_request = bool(closing) and not history and not shown
    if not (starts_with_user or is_lone_request):
        shown.insert(0, _chat_message("user", SILENCE))

    if brief:
        instructions = [*instructions, f"Only you know this: {brief}"]
    return [_chat_message("system", "\n\n".join(instructions)), *_joining_users(shown + closing)]


class AnyPrompt(Protocol):
    """A prompt whose history can be shortened to fit a model's context."""

    @property
    def history(self) -> Sequence[Message]:
        """The dialogue so far."""

    def chat(self, visible: Sequence[Message] | None = None) -> Chat:
        """Return the messages to send, with `visible` in place of a history that is too long."""


@dataclass(frozen=True)
class PlainPrompt:
    """A prompt for work other than the agent's own turn, such as judging a dialogue or playing the user.

    Attributes:
        system: The instructions.
        history: A dialogue, which may be shortened.
        request: A closing message from the user's side, which is never shortened.
    """

    system: str
    history: Sequence[Message] = ()
    request: str = ""

    def chat(self, visible: Sequence[Message] | None = None) -> Chat:
        """Return the messages to send, with `visible` in place of a history that is too long."""
        closing = [_chat_message("user", self.request)] if self.request else []
        return _chat([self.system, *instructions_of(self.history)], self.history, visible, closing)


@dataclass(frozen=True)
class Prompt:
    """A request for one task of the agent's next turn.

    Attributes:
        task: The task to do, one of `TASKS`.
        goal: What the agent is trying to achieve in the conversation.
        history: The turns so far.
        memory: What the agent knows as the turn begins.
        answered: The earlier tasks of this turn, with their answers.
        acts: The acts that a plan may use, with their meanings. If there are none, turns are not planned.
        request: Words to ask with, in place of the task's entry in `REQUESTS`.
        draw: Which sample this is. A local model answers each draw of one prompt differently.
        tools: The tools that the assistant may call.
        own_prompt_alone: Whether a system prompt that opens the history takes the place of the goal and of
            `system_prompt`. If not, it ends the system message.
        brief: The assistant's private brief.
        system_prompt: The user's own system prompt, which takes the place of the goal.
        shows_content: Whether the example of a plan says what its act is to convey.
    """

    task: str
    goal: str
    history: Sequence[Message]
    memory: Memory | None = None
    answered: Answers = ()
    acts: Mapping[ActName, str] = field(default_factory=lambda: ACT_MEANINGS)
    request: str | None = None
    draw: int = 0
    tools: Tools = ()
    own_prompt_alone: bool = False
    brief: str | None = None
    system_prompt: str | None = None
    shows_content: bool = True

    def chat(self, visible: Sequence[Message] | None = None) -> Chat:
        """Return the messages to send, with `visible` in place of a history that is too long."""
        history = self.history or [Message(role="user", content=SILENCE)]
        own = self.system_prompt
        further = instructions_of(history)
        if self.own_prompt_alone and further:
            own = "\n\n".join(further)
            further = []
        system = system_text(self.goal, self.acts, own, self.shows_content)
        return _chat([system, *further], history, visible, self._closing(), self.brief)

    def _closing(self) -> Chat:
        """Return the turn's requests and answers so far, and then the request for this task."""
        closing: Chat = []
        if self.task == "call":
            return closing
        memory = memory_text(self.memory, self.task)
        for task, answer in self.answered:
            closing += self._request_messages(task, memory, REQUESTS[task])
            closing.append(_chat_message("assistant", answer))
            memory = ""  # Only the first request shows the memory.
        closing += self._request_messages(self.task, memory, self.request or REQUESTS[self.task])
        return closing

    def _request_messages(self, task: str, memory: str, request: str) -> Chat:
        """A reply with neither a plan nor a memory needs no request: the model just continues the chat."""
        if task == "reply" and not self.acts and not memory:
            return []
        return [_chat_message("user", memory + request)]


def answers_of(turn: Message, planned: bool = True) -> Answers:
    """Return the answers that make up a turn: its analysis and plan where it has them, and then its reply.

    If `planned` is false, only the reply is returned.
    """
    answers = []
    if planned:
        assessment = turn.model_dump(include={"analysis", "local_goal"}, exclude_none=True)
        if assessment:
            answers.append(("analysis", as_json(assessment)))
        if turn.plan:
            answers.append(("plan", plan_text(turn.plan)))
    answers.append(("reply", turn.content))
    return tuple(answers)


def _retrieval_answers(memory: Memory) -> Answers:
    """Return the answers with which the agent searched its stored messages before a turn, if it did."""
    answers = []
    if memory.queries:
        answers.append(("queries", as_json({"queries": memory.queries})))
    if memory.notes and memory.recalled:
        answers.append(("recall", as_json({"recalled": memory.recalled})))
    return tuple(answers)


def _event_count(memory: Memory) -> int:
    """Count a memory's events. An exported one lists only its latest, and has the number of the others."""
    return len(memory.states) + (memory.model_extra or {}).get("earlier_states", 0)


def _update_answers(before: Memory, after: Memory | None) -> Answers:
    """Recover a turn's memory update from the memories around it. There is one if they differ by exactly one state."""
    if after is None or _event_count(after) != _event_count(before) + 1:
        return ()
    state = after.states[-1].model_dump(include={"event", "emotion", "intensity"})
    update = state | {"profile": after.profile, "agenda": after.agenda}
    return (("memory", as_json(update)),)


def demonstrations(
    dialogue: Dialogue,
    default_goal: str,
    planned: bool = True,
    default_acts: Mapping[ActName, str] = ACT_MEANINGS,
    system_prompt: str | None = None,
) -> Iterator[tuple[Prompt, str, Message]]:
    """Yield a dialogue's training examples: one for each task of each of the assistant's turns.

    Args:
        dialogue: The dialogue to learn from. Replies of the safety guard, and those of weight 0, are skipped.
        default_goal: The goal to state if the dialogue has none.
        planned: If true, turns without a plan are skipped. If false, every turn gives one example, its bare reply.
            Either way, a turn that calls tools and has no plan to go by gives one example, of the task "call".
        default_acts: The acts to list if the dialogue has none.
        system_prompt: A system prompt to use in place of any that the dialogue has.

    Yields:
        The prompt, the text of the answer to learn, and the turn that they belong to.
    """
    goal = dialogue.goal or default_goal
    acts: Mapping[ActName, str] = {}
    if planned:
        acts = dialogue.acts or default_acts
    brief = dialogue.brief("assistant")
    asking = partial(Prompt, acts=acts, tools=dialogue.tools or (), brief=brief, system_prompt=system_prompt)
    all_turns = training_turns(dialogue.messages)
    if system_prompt:
        all_turns = all_turns[len(instructions_of(all_turns)) :]
    if planned and not any(turn.plan for turn in all_turns):
        return
    reply_indices = [index for index, turn in enumerate(all_turns) if turn.role == "assistant"]
    # The memory after a reply is stored on the next reply, and after the last one it is stored on the dialogue.
    memories_after = [all_turns[index].memory for index in reply_indices[1:]]
    memories_after.append(dialogue.memory)

    for index, memory_after in zip(reply_indices, memories_after, strict=False):
        turn = all_turns[index]
        if turn.by_guard or not is_target(turn):
            continue
        history = all_turns[:index]
        if turn.tool_calls and not (planned and turn.plan):
            yield asking("call", goal, history), turn.content, turn
            continue
        if planned and turn.plan is None:
            continue
        memory = turn.memory if planned else None
        answers = answers_of(turn, planned)
        if memory and dialogue.memory:
            # The agent recorded this dialogue itself, so its retrieval and its memory update can be learnt too.
            history = recent_history(history)
            answers += _update_answers(memory, memory_after)
            for task, answer in _retrieval_answers(memory):
                yield asking(task, goal, history, memory), answer, turn
        for position, (task, answer) in enumerate(answers):
            yield asking(task, goal, history, memory, answers[:position]), answer, turn
