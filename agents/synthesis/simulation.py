"""The agent talking to a simulated user who follows a role card, as in ESC-Eval."""

from headway.agents.backends.base import Backend, StepFailure
from headway.agents.dycop import Agent
from headway.datamodules.reading.cards import Card, is_chinese
from headway.datamodules.schema import Dialogue, Message
from headway.datamodules.tasks import Task
from headway.datamodules.text.prompts import PlainPrompt

_OPENING = {
    False: "Hello. What is on your mind?",
    True: "你好，想聊些什么？",
}  # the user answers this, and so speaks first


def user_instructions(task: Task, card: Card) -> str:
    language = "Chinese" if is_chinese(card.base) else "English"
    return (
        f'{task.user}\nThis is you:\n{card.base}\nStay in this part. Write one or two sentences in {language}, as "I".'
    )


async def simulate(agent: Agent, user: Backend, card: Card, exchanges: int) -> Dialogue:
    conversation, cache, instructions = agent.talk_to(card.id), user.new_cache(), user_instructions(agent.task, card)
    seen = [Message(role="user", content=_OPENING[is_chinese(card.base)])]  # from the simulated user's side
    try:
        for _ in range(exchanges):
            try:  # while the agent updates its memory
                said = await user.text(PlainPrompt(instructions, seen), cache)
            except StepFailure as failure:
                raise StepFailure(f"the simulated user failed: {failure}") from None
            finally:
                await conversation.settle()
            reply = await conversation.reply(said)
            seen += [Message(role="assistant", content=said), Message(role="user", content=reply.content)]
        await conversation.settle()
        return conversation.dialogue()
    finally:
        agent.store.erase(card.id)
