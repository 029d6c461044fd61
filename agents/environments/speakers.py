"""The speakers that models drive. Each is given a `View`, which holds nothing of the other side's brief."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from headway.agents.backends.base import Backend, StepFailure
from headway.agents.dycop import Agent, Conversation
from headway.agents.environments.loop import Speaker, Turn, View
from headway.agents.memory_store import MemoryStore
from headway.datamodules.batching.tree import Example
from headway.datamodules.reading.cards import is_chinese
from headway.datamodules.schema import MAX_MESSAGE_CHARACTERS, OTHER_SIDE, Message, spoken_turns, turns
from headway.datamodules.settings import DEFAULT_GOAL
from headway.datamodules.text.prompts import AnyPrompt, PlainPrompt, Prompt
from headway.models.decoding.token_tree import TokenTree

if TYPE_CHECKING:  # These import torch, which a dialogue between endpoints does not need.
    from headway.agents.generator import Generator
    from headway.agents.rollouts import RolloutPlanner
    from headway.models.decoding.tree_decoder import TreeDecoder

# So many dialogues fill a generator's passes, where a pass is bound by its operations and where by its arithmetic.
_WIDE_PASS_DIALOGUES = 256
_NARROW_PASS_DIALOGUES = 32
_USER_PART = "You are a person who is talking with an assistant."
# Only the simulated user sees the greeting. They answer it, and so speak first in the dialogue.
_GREETINGS = {"English": "Hello. What is on your mind?", "Chinese": "你好，想聊些什么？"}


class GeneratorSpeaker(Speaker):
    """A generator that says the first thing that it draws. It can speak for either side, or for both."""

    def __init__(self, generator: "Generator") -> None:
        self.generator = generator
        self.decoder = generator.decoder
        is_wide = generator.decoder.gains_by_wide_passes
        self.dialogues_at_once = _WIDE_PASS_DIALOGUES if is_wide else _NARROW_PASS_DIALOGUES

    async def speak(self, view: View) -> Turn:
        """Draw an utterance, or end the dialogue if the generator has learned to."""
        generator = self.generator
        tree = view.caches.of(generator.decoder, TokenTree)
        brief = generator.brief(view.side, view.brief)
        search = await generator.driver.search(
            lambda: generator.search(tree, view.messages, view.side, view.seed, brief)
        )
        view.caches.hold(search)
        message = generator.message(search, view.side)
        return Turn(view.side, message if message.content else None, search.sample(), search.spent)

    def example(self, history: Sequence[Message], reply: Message, brief: str | None, goal: str | None) -> Example:
        """Return the tokens that it would read as the assistant, and those of a reply, up to its limit on one."""
        generator = self.generator
        prompt = generator.prompt(history, "assistant", generator.brief("assistant", brief))
        (masked,) = generator.masked([reply])
        return Example(prompt, generator.renderer.target(masked.content)[: generator.sampling.max_tokens])


class PlanningSpeaker(Speaker):
    """An assistant that chooses each reply by rollouts. It keeps the worst candidate as the message's `rejected`.

    Args:
        planner: What chooses.
        heeds_limit: Whether its rollouts stop where the turn limit will stop the dialogue.
    """

    def __init__(self, planner: "RolloutPlanner", heeds_limit: bool = True) -> None:
        self.planner = planner
        self.heeds_limit = heeds_limit
        self.dialogues_at_once = planner.dialogues_at_once

    async def speak(self, view: View) -> Turn:
        """Make one decision."""
        assert view.side == "assistant", "Rollouts serve the side that has the goal."
        generator = self.planner.generator
        tree = view.caches.of(generator.decoder, TokenTree)
        rules = view.rules if self.heeds_limit else view.rules._replace(limit=1 + self.planner.lookahead.depth)
        job = self.planner.deciding(view.messages, tree, view.seed, brief=view.brief, rules=rules)
        decision = await generator.driver.run(job)
        if not decision.reply:
            return Turn(view.side, None, tokens=decision.tokens)
        rejected = decision.candidates[-1].text if len(decision.candidates) > 1 else ""
        message = Message(role="assistant", content=decision.reply, rejected=rejected or None)
        return Turn(view.side, message, tokens=decision.tokens)


def user_prompt(view: View) -> PlainPrompt:
    """Return the prompt that has a chat model play the user. The roles are swapped, as it writes as the assistant."""
    history = [Message(role=OTHER_SIDE[turn.role], content=turn.content) for turn in spoken_turns(view.messages)]
    own_words = view.brief or (history[0].content if history else "")
    language = "Chinese" if is_chinese(own_words) else "English"
    if not history or history[0].role != "user":
        history.insert(0, Message(role="user", content=_GREETINGS[language]))
    lines = [view.goal or _USER_PART]
    if view.brief:
        lines.append(f"This is you:\n{view.brief}")
    lines.append(f'Stay in this part. Write one or two sentences in {language}, as "I".')
    return PlainPrompt("\n".join(lines), history)


class ChatSpeaker(Speaker):
    """A chat model or an endpoint, for either side. As the assistant it is asked for bare replies, as in training.

    Args:
        backend: The model.
        system_prompt: The assistant's system prompt. The default is any that the model was tuned with.

    Attributes:
        goal: The assistant's goal where a scenario states none. It is the one that the model was tuned with.
        decoder: What runs the model, if that is local.
    """

    def __init__(self, backend: Backend, system_prompt: str | None = None) -> None:
        self.backend = backend
        self.goal = backend.task.goal if backend.task else DEFAULT_GOAL
        self.system_prompt = system_prompt
        self.decoder: TreeDecoder | None = backend.decoder
        self.dialogues_at_once = backend.options.concurrency

    def prompt(self, view: View) -> AnyPrompt:
        """Return what the model is asked."""
        if view.side == "user":
            return user_prompt(view)
        return self._reply_prompt(view.messages, view.brief, view.goal)

    def _reply_prompt(self, history: Sequence[Message], brief: str | None, goal: str | None) -> Prompt:
        return Prompt(
            "reply", goal or self.goal, turns(history), acts={}, brief=brief, system_prompt=self.system_prompt
        )

    def example(self, history: Sequence[Message], reply: Message, brief: str | None, goal: str | None) -> Example:
        """Return the tokens that a local model would read as the assistant, and those of a reply."""
        return self.backend.example(self._reply_prompt(history, brief, goal), reply.content)

    async def speak(self, view: View) -> Turn:
        """Ask for one message."""
        backend = self.backend
        cache = backend.for_turn(view.caches.of((backend, view.side), backend.new_cache), view.seed)
        try:
            text = await backend.text(self.prompt(view), cache)
        except StepFailure as failure:
            speaker = "simulated user" if view.side == "user" else "assistant"
            raise StepFailure(f"the {speaker} failed: {failure}") from None
        view.caches.hold(cache)
        search = backend.last_search(cache)
        message = Message(role=view.side, content=text[:MAX_MESSAGE_CHARACTERS])
        return Turn(view.side, message, search.sample() if search else None)


class AgentSpeaker(Speaker):
    """The DyCoP agent as the assistant. Each dialogue has a memory of its own, which goes when the dialogue ends.

    The messages before its first turn are stored for its retriever, and those that it no longer sees are read into
    its memory.

    Args:
        agent: The agent.
        conversation_for: Opens the conversation of a dialogue, for a caller that wants to keep it.
    """

    def __init__(self, agent: Agent, conversation_for: Callable[[View], Conversation] | None = None) -> None:
        self.agent = agent
        self.dialogues_at_once = agent.backend.options.concurrency
        self._conversation_for = conversation_for or self._new_conversation
        self._memory_is_kept = conversation_for is not None

    def _new_conversation(self, view: View) -> Conversation:
        return self.agent.with_store(MemoryStore()).talk_to("user", view.goal, view.brief)

    async def speak(self, view: View) -> Turn:
        """Take all the steps of one turn. The memory is then updated while the user writes."""
        assert view.side == "assistant", "The agent plans for the side that has the goal."
        is_first_turn = "conversation" not in view.state
        if is_first_turn:
            view.state["conversation"] = self._conversation_for(view)
        conversation: Conversation = view.state["conversation"]
        await conversation.settle()
        conversation.cache = self.agent.backend.for_turn(conversation.cache, view.seed)
        if is_first_turn:
            await conversation.take_in(turns(view.messages[:-1] if _is_answer(view) else view.messages))
        if _is_answer(view):
            return Turn(view.side, await conversation.reply(view.messages[-1].content))
        situation = await conversation.assess([])
        reply = await conversation.respond(situation)
        conversation.record(conversation.transcript.count(), [], situation.prompt, reply, remember=False)
        return Turn(view.side, reply)

    async def finish(self, state: dict[str, Any]) -> None:
        """Wait for the last update of the memory, unless the memory goes with the dialogue."""
        if "conversation" not in state:
            return
        conversation: Conversation = state["conversation"]
        if not self._memory_is_kept:
            conversation.abandon_update()
        await conversation.settle()


def _is_answer(view: View) -> bool:
    """Say whether the user has just said something."""
    return bool(view.messages) and view.messages[-1].role == "user" and bool(view.messages[-1].content.strip())
