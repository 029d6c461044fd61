"""The demo's chat logs, which scripted agents of mixed skill play in the bundled environment."""

import asyncio
import csv
import random
import runpy
from pathlib import Path

from headway.agents.backend import Backends
from headway.agents.backends.base import BackendOptions
from headway.agents.environments.loop import Played, Speaker, Start, Turn, View
from headway.agents.environments.opening import open_environment
from headway.agents.settings import EnvironmentSettings
from headway.core.files import atomic
from headway.datamodules.schema import Message

# Each chat has one of these agents. The number is the chance that a reply of theirs responds to the customer.
_SKILLS = (0.15, 0.3, 0.85)
# What an agent says when it responds to each reason and worry, and at the two ends of a chat.
_REPLIES = {
    "opening": [
        "I am sorry to hear that. May I ask why?",
        "Before I do, what went wrong?",
        "Can you tell me the reason?",
    ],
    "price": ["I can give you a 20% discount.", "How about a discount on your next three boxes?"],
    "surplus": ["We can pause your deliveries for a while.", "Would it help to pause the plan for a month?"],
    "damage": ["I am sorry. We will replace that box for free.", "That should not happen. Let me replace it."],
    "delay": ["I can move you to express delivery for free.", "Let me switch you to our express courier."],
    "start": ["It starts today.", "I can do it today, while we talk."],
    "contract": ["There is no contract. You can leave at any time.", "You are free to cancel at any time."],
    "effort": ["Nothing is needed from you. I will set it up.", "Leave it to me, I will set it up now."],
    "stays": ["Thank you for staying with us.", "That is good to hear. Enjoy your next box."],
    "leaves": ["Your plan is cancelled. Goodbye.", "I am sorry to see you go."],
}
# An agent that does not listen offers the discount whatever the trouble is, and waves a question away.
_BRUSH_OFFS = ["You can find that in our terms.", "Please see the help pages on our site."]


class _ScriptedAgent(Speaker):
    """A help desk's staff. They go by the customer's words alone, as a model must."""

    def __init__(self, environment_file: Path) -> None:
        script = runpy.run_path(str(environment_file))
        self._worries = script["WORRIES"]
        topics = script["REASONS"] | self._worries
        self._topics = {text: topic for topic, (texts, _) in topics.items() for text in texts}
        self._topics |= {"I will stay.": "stays", "Just cancel it.": "leaves"}

    async def speak(self, view: View) -> Turn:
        """Respond to the customer's last message, or reply out of habit."""
        chance = random.Random(str(view.seed))
        skill = view.state.setdefault("skill", chance.choice(_SKILLS))
        heard = view.messages[-1].content
        topic = next((topic for text, topic in self._topics.items() if heard.endswith(text)), "opening")
        replies = _REPLIES[topic]
        if topic not in ("stays", "leaves") and chance.random() > skill:
            replies = _BRUSH_OFFS if topic in self._worries else _REPLIES["price"]
        return Turn(view.side, Message(role=view.side, content=chance.choice(replies)))


def write_logs(environment_file: Path, table: Path) -> list[Played]:
    """Play each training scenario once, write the chats as a CSV file with one row a message, and return them."""
    settings = EnvironmentSettings(path=str(environment_file))
    with open_environment(settings, Backends(BackendOptions())) as environment:
        starts = [Start(scenario) for scenario in environment.scenarios("train")]
        chats = asyncio.run(environment.play(_ScriptedAgent(environment_file), starts))
    with atomic(table) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["conversation_id", "speaker", "text", "stayed"])
        for chat in chats:
            assert chat.outcome is not None
            for message in chat.messages:
                speaker = "agent" if message.role == "assistant" else "customer"
                writer.writerow([chat.scenario.id, speaker, message.content, int(chat.outcome.value)])
    return chats
