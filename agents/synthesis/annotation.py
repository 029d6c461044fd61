"""The agent's memory, analysis and plan, added to dialogues that it did not write."""

from dataclasses import replace
from itertools import groupby

from headway.agents.answers import contents_shape
from headway.agents.dycop import Agent, Conversation
from headway.datamodules.schema import Dialogue, Message, Plan, fingerprint, turns
from headway.datamodules.text.prompts import Prompt


async def describe(conversation: Conversation, prompt: Prompt, reply: Message) -> Plan:
    """The plan behind a reply: the one annotation that sees it. Acts that people labelled stay as they are."""
    request = f"You then replied: {reply.content}\n"
    if not (reply.plan and any(act.source_label for act in reply.plan.acts)):
        request += "Write the plan of that reply."
        return await conversation.plan(replace(prompt, request=request))
    acts = reply.plan.acts
    names = ", ".join(act.act for act in acts)
    request += f'Its acts were: {names}. Say what each conveys, as JSON: {{"contents": [TEXT, ...]}}'
    answer = await conversation.ask(replace(prompt, request=request), contents_shape(len(acts)))
    filled = zip(acts, answer.contents, strict=True)
    return Plan(
        acts=[act.model_copy(update={"parameters": act.parameters or {"content": text}}) for act, text in filled]
    )


async def annotate(agent: Agent, dialogue: Dialogue) -> Dialogue:
    """The agent lives through the dialogue turn by turn, so nothing but a plan can know of its reply or of later."""
    dialogue, user = dialogue.model_copy(deep=True), f"{dialogue.id} {fingerprint(dialogue)}"
    conversation, heard = agent.talk_to(user, dialogue.goal), []
    try:
        for role, group in groupby((m for m in dialogue.messages if m.content.strip()), key=lambda m: m.role):
            run = list(group)
            if role != "assistant":
                heard += turns(run)
                continue
            situation = await conversation.assess(heard)
            for message in run:
                message.plan = await describe(conversation, situation.asking("plan"), message)
            first = run[0]
            first.memory = situation.prompt.memory
            first.analysis, first.local_goal = situation.assessment["analysis"], situation.assessment["local_goal"]
            conversation.record(agent.store.count(user), heard, situation.prompt, turns(run)[0])
            await conversation.settle()
            heard = []
        if agent.store.count(user):
            lived = conversation.dialogue()
            dialogue.goal, dialogue.acts, dialogue.memory = lived.goal, lived.acts, lived.memory
        return dialogue
    finally:
        agent.store.erase(user)
