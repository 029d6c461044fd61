"""The agent's memory, analysis and plan, added to dialogues that it did not write."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from headway.agents.answers import contents_shape
from headway.agents.dycop import Agent, Conversation
from headway.datamodules.schema import Dialogue, Message, Plan, fingerprint, on_stage, turns
from headway.datamodules.text.prompts import Prompt


async def infer_plan(conversation: Conversation, prompt: Prompt, reply: Message) -> Plan:
    """Ask for the plan behind a given reply. This is the one annotation that is shown the reply.

    Acts that people labelled stay as they are, and the model only says what each of them conveys.
    """
    shown_reply = f"You then replied: {reply.content}\n"
    acts = reply.plan.acts if reply.plan else []
    labelled_by_people = any(act.source_label for act in acts)
    if not labelled_by_people:
        return await conversation.plan(replace(prompt, request=shown_reply + "Write the plan of that reply."))

    names = ", ".join(act.act for act in acts)
    question = f'Its acts were: {names}. Say what each conveys, as JSON: {{"contents": [TEXT, ...]}}'
    answer = await conversation.ask(replace(prompt, request=shown_reply + question), contents_shape(len(acts)))
    filled = []
    for act, content in zip(acts, answer.model_dump()["contents"], strict=True):
        parameters = act.parameters or {"content": content}
        filled.append(act.model_copy(update={"parameters": parameters}))
    return Plan(acts=filled)


async def _annotate_turn(conversation: Conversation, heard: Sequence[Message], replies: Sequence[Message]) -> None:
    """Annotate, in place, the assistant's consecutive messages, and have the agent remember them as one turn.

    Each message gets its own plan. The first also gets the memory and the assessment of the whole turn.
    """
    situation = await conversation.assess(heard)
    for reply in replies:
        reply.plan = await infer_plan(conversation, situation.asking("plan"), reply)
    first = replies[0]
    first.memory = situation.prompt.memory
    first.analysis = situation.assessment["analysis"]
    first.local_goal = situation.assessment["local_goal"]

    (turn,) = turns(replies)
    conversation.record(conversation.transcript.count(), heard, situation.prompt, turn)
    await conversation.settle()


async def annotate(agent: Agent, dialogue: Dialogue) -> Dialogue:
    """Return an annotated copy of a dialogue. Nothing of it stays in the agent's store.

    The agent goes through the dialogue turn by turn. So no annotation knows of later turns, and only a plan knows of
    its own reply.
    """
    dialogue = dialogue.model_copy(deep=True)
    user = f"{dialogue.id} {fingerprint(dialogue)}"
    conversation = agent.talk_to(user, dialogue.goal, dialogue.brief("assistant"))
    not_blank = [message for message in on_stage(dialogue.messages) if message.content.strip()]
    heard: list[Message] = []
    try:
        for role, messages in groupby(not_blank, key=lambda message: message.role):
            if role == "assistant":
                await _annotate_turn(conversation, heard, list(messages))
                heard = []
            else:
                heard += turns(messages)
        if agent.store.count(user):
            recorded = conversation.dialogue()
            dialogue.goal = recorded.goal
            dialogue.acts = recorded.acts
            dialogue.memory = recorded.memory
        return dialogue
    finally:
        agent.store.erase(user)
