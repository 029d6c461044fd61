"""The agent talking to a simulated user who follows a role card, as in ESC-Eval."""

from headway.agents.backends.base import Backend
from headway.agents.dycop import Agent
from headway.agents.environments.cards import card_scenario
from headway.agents.environments.loop import Start, play
from headway.agents.environments.speakers import AgentSpeaker, ChatSpeaker
from headway.agents.settings import Rules
from headway.datamodules.reading.cards import Card
from headway.datamodules.schema import Dialogue


async def simulate(agent: Agent, user: Backend, card: Card, exchanges: int) -> Dialogue:
    """Play a dialogue between the agent and the model `user`. Nothing of it stays in the agent's store."""
    conversation = agent.talk_to(card.id)
    assistant = AgentSpeaker(agent, lambda view: conversation)
    try:
        # With no seed for a turn, a local model's random numbers follow from the job's seed and the prompt.
        start = Start(card_scenario(card, agent.task))
        await play(start, assistant, ChatSpeaker(user), Rules(2 * exchanges), seeding=lambda *_: ())
        return conversation.dialogue()
    finally:
        agent.store.erase(card.id)
