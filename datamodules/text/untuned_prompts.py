"""How the agent's prompts differ for a model that was not tuned on them.

A tuned planner is asked for its analysis, its plan and its reply in one exchange, after the user's message. Any other
small model takes "Write your reply." to be about that exchange. It then recites the plan or the memory, or repeats its
analysis, which is often a copy of an earlier reply. So here the reply directly follows the user's message, as in any
chat that the model knows, and the memory and the plan are background in the system message.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from headway.datamodules.schema import Act, Message, Plan
from headway.datamodules.text.prompts import Chat, Prompt, memory_text
from headway.datamodules.text.rendering import SPEAKER_NAMES

_USER_LABEL = f"{SPEAKER_NAMES['user']}: "


def with_earlier_words(prompt: Prompt) -> Prompt:
    """Put the user's retrieved words before their last message, unless the history shows them already.

    The summary of the retrieved notes is not enough, since a small model's often lacks the very fact that was found.
    The words stay on the user's side, so that they never gain the authority of the system message.
    """
    if not (prompt.memory and prompt.history and prompt.history[-1].role == "user"):
        return prompt
    shown = _in_one_line(" ".join(message.content for message in prompt.history if message.role == "user"))
    said = [note.removeprefix(_USER_LABEL) for note in prompt.memory.notes if note.startswith(_USER_LABEL)]
    listing = "".join(f"\n- {words}" for words in said if _in_one_line(words) not in shown)
    if not listing:
        return prompt
    *before, last = prompt.history
    reminder = Message.model_construct(role="user", content=f"Earlier I told you:{listing}\n\n{last.content}")
    return replace(prompt, history=[*before, reminder])


def _in_one_line(text: str) -> str:
    return " ".join(text.split())


@dataclass(frozen=True)
class DirectReply(Prompt):
    """A request for the reply that ends with the dialogue itself. With no memory and no plan, it is a bare reply's.

    Attributes:
        intent: The lines that give the turn's local goal and its plan.
    """

    intent: str = ""

    @classmethod
    def of(cls, prompt: Prompt, local_goal: str | None, plan: Plan | None) -> "DirectReply":
        """Return the request for the reply of the turn whose steps were shown `prompt`."""
        intent = f"Aim of this reply: {local_goal}\n" if local_goal else ""
        if plan:
            steps = (_in_words(act, prompt.acts.get(act.act)) for act in plan.acts)
            intent += f"Plan: {'; '.join(steps)}\n"
        return cls(**vars(replace(prompt, task="reply", acts={}, answered=())), intent=intent)

    def chat(self, visible: Sequence[Message] | None = None) -> Chat:
        """Return the messages to send, with `visible` in place of a history that is too long."""
        system, *dialogue = super().chat(visible)
        notes = memory_text(self.memory) + self.intent
        if notes:
            system["content"] += (
                f"\n\nYour private notes, which you use but never quote:\n{notes}\nNow answer the last message."
            )
        return [system, *dialogue]

    def _closing(self) -> Chat:
        return []


def _in_words(act: Act, meaning: str | None) -> str:
    """Write an act as its meaning and what it conveys, since a model that is shown JSON answers in JSON."""
    name = meaning or act.act.replace("_", " ")
    content = ", ".join((act.parameters or {}).values())
    return f"{name} ({content})" if content else name
