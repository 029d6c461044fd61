"""The steps around a comparison of agents: keeping its cards fair, and presenting it with people's choices."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headway.core.wording import counted
from headway.evaluation.dialogue.agent_comparison import System, comparison_tables
from headway.evaluation.dialogue.pairwise import Played, read_pairs, write_pairs
from headway.evaluation.reports.pages import write_page
from headway.evaluation.reports.tables import Rows, figure, markdown

log = logging.getLogger(__name__)


def corpora_tuned_on(systems: Sequence[System]) -> list[str]:
    """Return the corpora whose cards must be left out because a system was tuned on them, and tell the user so."""
    corpora = sorted({corpus for system in systems for corpus in system.corpora()})
    if corpora:
        log.info("Cards derived from %s are left out, since a system was tuned on that.", ", ".join(corpora))
    return corpora


class AgentComparison:
    """A finished comparison, which can be printed, written as a report, or turned into a sheet for raters.

    Args:
        results: The judge's figures, from `compare_agents`.
        played: Each system's dialogues, from `compare_agents`.
        sheets: Pairwise sheets that raters have filled in. Their choices are added to `results` as `people`.
    """

    def __init__(self, results: dict[str, Any], played: Played, sheets: Sequence[Path] = ()) -> None:
        self.results = dict(results)
        self._played = played
        self._first_system = next(iter(played))
        self._tables = comparison_tables(results)
        self._agreement = ""
        if sheets:
            people = read_pairs(sheets, played)
            self.results["people"] = people
            self._agreement = (
                f"The raters' agreement is {figure(people['agreement'])}, and their kappa {figure(people['kappa'])}."
            )
            self._tables.append((self._agreement, self._choice_rows(people["against"])))

    def _choice_rows(self, counts_by_opponent: dict[str, dict[str, int]]) -> Rows:
        rows = [[f"{self._first_system} against", "win", "tie", "lose"]]
        for opponent, counts in counts_by_opponent.items():
            rows.append([opponent, *map(str, counts.values())])
        return rows

    def text(self) -> str:
        """Return every table as Markdown, each followed by its caption."""
        return "\n\n".join(f"{markdown(rows)}\n\n{caption}" for caption, rows in self._tables)

    def write_report(self, path: Path) -> None:
        """Write the tables, and a chart of people's choices if there are any, as an HTML page."""
        write_page(
            path,
            "agents.html",
            "Agent comparison",
            self._tables,
            people=self.results.get("people"),
            first=self._first_system,
            agreement=self._agreement,
        )

    def write_pairs(self, path: Path, seed: int) -> None:
        """Write a blind sheet on which raters choose between the first system's dialogues and the others'."""
        count = write_pairs(path, self._played, seed)
        log.info("%s has %s. Each rater fills `better` in a copy with A, B or tie.", path, counted(count, "pair"))
