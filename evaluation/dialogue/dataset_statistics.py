"""The statistics of DyCoP's tables 3 and 4, for any dialogues. Lengths are in characters."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from headway.datamodules.schema import Dialogue, Memory, Message, Plan, on_stage, said_by, turns
from headway.datamodules.text.prompts import plan_text, state_text
from headway.evaluation.reports.tables import Rows

Statistics = dict[str, float | None]  # Counts are integers, and the mean of nothing is None.


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None


def _dialogue_length(dialogue: Dialogue) -> int:
    return sum(len(message.content) for message in on_stage(dialogue.messages))


def _state_sequence_length(memory: Memory) -> int:
    return len("; ".join(state_text(state) for state in memory.states))


def _dialogue_statistics(
    dialogues: Sequence[Dialogue], replies: Sequence[Message], plans: Sequence[Plan]
) -> Statistics:
    memories = [reply.memory for reply in replies if reply.memory]
    return {
        "dialogues": len(dialogues),
        "turns": len(replies),
        "turns a dialogue": len(replies) / len(dialogues) if dialogues else None,
        "length of a dialogue": _mean(_dialogue_length(dialogue) for dialogue in dialogues),
        "length of a profile": _mean(len(memory.profile) for memory in memories if memory.profile),
        "length of a state sequence": _mean(_state_sequence_length(memory) for memory in memories if memory.states),
        "length of an agenda": _mean(len(memory.agenda) for memory in memories if memory.agenda),
        "length of a plan": _mean(len(plan_text(plan)) for plan in plans),
    }


def _plan_statistics(plans: Sequence[Plan]) -> Statistics:
    act_counts = Counter(act.act for plan in plans for act in plan.acts)
    statistics: Statistics = {
        "plans": len(plans),
        "acts": act_counts.total(),
        "acts a plan": _mean(len(plan.acts) for plan in plans),
    }
    statistics.update(act_counts.most_common())
    return statistics


def dataset_statistics(dialogues: Sequence[Dialogue]) -> dict[str, Statistics]:
    """Describe a set of dialogues. Only the assistant's turns count as turns.

    Returns:
        Under `dialogues`, the counts and mean lengths. Under `plans`, the number of plans and how often each act
        occurs in them, from the most frequent down.
    """
    replies = []
    for dialogue in dialogues:
        replies.extend(said_by("assistant", turns(dialogue.messages)))
    plans = [reply.plan for reply in replies if reply.plan]
    return {"dialogues": _dialogue_statistics(dialogues, replies, plans), "plans": _plan_statistics(plans)}


def _cell(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.2f}"


def statistics_tables(sections: dict[str, Statistics]) -> list[Rows]:
    """Make a table of two columns for each section of the result of `dataset_statistics`."""
    tables = []
    for title, statistics in sections.items():
        header = [title.capitalize(), ""]
        rows = [[name, _cell(value)] for name, value in statistics.items()]
        tables.append([header, *rows])
    return tables
