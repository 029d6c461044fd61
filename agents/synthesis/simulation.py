"""The agent talking to a simulated user who follows a role card, as in ESC-Eval."""

from headway.agents.backends.base import Backend, StepFailure
from headway.agents.dycop import Agent
from headway.datamodules.reading.cards import Card, is_chinese
from headway.datamodules.schema import Dialogue, Message
from headway.datamodules.tasks import Task
from headway.datamodules.text.prompts import PlainPrompt

# Only the simulated user sees the greeting. They answer it, and so speak first in the dialogue.
_GREETINGS = {"English": "Hello. What is on your mind?", "Chinese": "你好，想聊些什么？"}


def _language_of(card: Card) -> str:
    return "Chinese" if is_chinese(card.base) else "English"


def user_instructions(task: Task, card: Card) -> str:
    """Return the system prompt that has a chat model play the person on the card."""
    return (
        f"{task.user}\n"
        f"This is you:\n{card.base}\n"
        f'Stay in this part. Write one or two sentences in {_language_of(card)}, as "I".'
    )


async def simulate(agent: Agent, user: Backend, card: Card, exchanges: int) -> Dialogue:
    """Play a dialogue between the agent and the model `user`. Nothing of it stays in the agent's store."""
    conversation = agent.talk_to(card.id)
    user_cache = user.new_cache()
    instructions = user_instructions(agent.task, card)
    # The roles are swapped in this history, since the model that plays the user writes as the assistant.
    user_history = [Message(role="user", content=_GREETINGS[_language_of(card)])]
    try:
        for _ in range(exchanges):
            try:
                # The simulated user writes while the agent is still updating its memory.
                said = await user.text(PlainPrompt(instructions, user_history), user_cache)
            except StepFailure as failure:
                raise StepFailure(f"the simulated user failed: {failure}") from None
            finally:
                await conversation.settle()
            reply = await conversation.reply(said)
            user_history.append(Message(role="assistant", content=said))
            user_history.append(Message(role="user", content=reply.content))
        await conversation.settle()
        return conversation.dialogue()
    finally:
        agent.store.erase(card.id)
