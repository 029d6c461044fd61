"""DyCoP's tables 3 and 4, for any dialogues. Lengths are in characters."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from headway.datamodules.schema import Dialogue, turns
from headway.datamodules.text.prompts import plan_text, state_text
from headway.evaluation.reports.tables import Rows


def _mean(values: Iterable[float]) -> float | None:
    known = list(values)
    return fmean(known) if known else None


def dataset_statistics(dialogues: Sequence[Dialogue]) -> dict[str, dict[str, Any]]:
    replies = [turn for dialogue in dialogues for turn in turns(dialogue.messages) if turn.role == "assistant"]
    plans, memories = [r.plan for r in replies if r.plan], [r.memory for r in replies if r.memory]
    acts = Counter(act.act for plan in plans for act in plan.acts)
    return {
        "dialogues": {
            "dialogues": len(dialogues),
            "turns": len(replies),
            "turns a dialogue": len(replies) / len(dialogues) if dialogues else None,
            "length of a dialogue": _mean(sum(len(m.content) for m in dialogue.messages) for dialogue in dialogues),
            "length of a profile": _mean(len(memory.profile) for memory in memories if memory.profile),
            "length of a state sequence": _mean(
                len("; ".join(map(state_text, m.states))) for m in memories if m.states
            ),
            "length of an agenda": _mean(len(memory.agenda) for memory in memories if memory.agenda),
            "length of a plan": _mean(len(plan_text(plan)) for plan in plans),
        },
        "plans": {"plans": len(plans), "acts": acts.total(), "acts a plan": _mean(len(p.acts) for p in plans)}
        | dict[str, Any](acts.most_common()),
    }


def statistics_tables(found: dict[str, dict[str, Any]]) -> list[Rows]:
    def cell(value: float | None) -> str:
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"

    return [[[title.capitalize(), ""], *([name, cell(v)] for name, v in part.items())] for title, part in found.items()]
