"""Having a language model write its own plans and replies, greedily."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from headway.agents.answers import plan_shape
from headway.agents.backends.base import StepFailure
from headway.agents.backends.local import LocalModel
from headway.agents.generator import Generator
from headway.core.progress_bars import progress_bar
from headway.datamodules.families.planner import PlannerDataModule
from headway.datamodules.schema import Dialogue, Plan
from headway.evaluation.language.turns import ChosenTurn
from headway.models.decoding.token_tree import TokenTree

Item = TypeVar("Item")
Result = TypeVar("Result")


async def for_each(
    items: Sequence[Item], work: Callable[[Item], Awaitable[Result]], at_once: int, label: str
) -> list[Result]:
    """Work on several items at a time, under a progress bar, and return the results in the items' order."""
    places = asyncio.Semaphore(at_once)
    with progress_bar(desc=label, total=len(items), unit="dialogue", leave=False) as bar:

        async def do(item: Item) -> Result:
            async with places:
                result = await work(item)
            bar.update()
            return result

        return await asyncio.gather(*map(do, items))


async def write_plans(
    model: LocalModel, data: PlannerDataModule, dialogues: Sequence[Dialogue]
) -> list[list[tuple[Plan, Plan]]]:
    """Return, for each planned turn of each dialogue, the model's plan and the corpus's.

    The model is held to a plan's schema. An untuned one would otherwise lose for its JSON, and not for its choices.
    It only names its acts, since nothing else is scored.
    """

    async def plan_dialogue(dialogue: Dialogue) -> list[tuple[Plan, Plan]]:
        shared = model.new_cache()
        pairs = []
        for prompt, _, turn in data.demonstrations(dialogue):
            if prompt.task == "plan" and turn.plan:
                answer = await model.structured(prompt, plan_shape(tuple(prompt.acts), contents=False), shared)
                pairs.append((Plan.model_validate(answer.model_dump()), turn.plan))
        return pairs

    return await for_each(dialogues, plan_dialogue, model.options.concurrency, "plans")


async def chat_replies(model: LocalModel, data: PlannerDataModule, turns: Sequence[ChosenTurn]) -> list[str]:
    """Return a chat model's reply in each turn's place, or "" if it wrote no message.

    A planner is given the corpus's plan for the turn, as in training, so that the replies answer one prompt.
    """

    async def reply(turn: ChosenTurn) -> str:
        prompts = [prompt for prompt, _, _ in data.demonstrations(turn.so_far) if prompt.task == "reply"]
        try:
            return await model.text(prompts[-1])
        except StepFailure:
            return ""

    return await for_each(turns, reply, model.options.concurrency, "replies")


async def generator_replies(generator: Generator, turns: Sequence[ChosenTurn], at_once: int) -> list[str]:
    """Return a generator's reply in each turn's place."""

    async def reply(turn: ChosenTurn) -> str:
        brief = generator.brief("assistant", turn.so_far.brief("assistant"))
        search = await generator.driver.search(
            lambda: generator.search(TokenTree(), turn.history, "assistant", (0,), brief, may_end=False)
        )
        return generator.message(search, "assistant").content.strip()

    return await for_each(turns, reply, at_once, "replies")
