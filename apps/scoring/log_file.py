"""Scoring every dialogue of a log, and writing what the user asked for."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from headway.apps.scoring.scored_rows import ScoredRows, check_output
from headway.core.errors import HeadwayError
from headway.core.progress_bars import progress_bar
from headway.core.wording import counted
from headway.datamodules.reading.inputs import Input
from headway.datamodules.schema import Dialogue
from headway.evaluation.reports.chats import ChatList, write_forecasts
from headway.evaluation.reports.outlook import Outlook, alert_rule
from headway.evaluation.reports.pages import check_page
from headway.models.scorers.base import Reading, Scorer
from headway.models.scoring import load_scorer

log = logging.getLogger(__name__)
BATCH_SIZE = 16  # This many dialogues of a file are scored together.


@dataclass(frozen=True)
class ScoreJob:
    """What `headway score` was asked to do. Outputs that would overwrite the wrong file are refused at once.

    Attributes:
        model: A finished run, an exported folder or a Hub id.
        file: The log.
        out: Where to write the log's rows with their forecasts.
        report: Where to write the page.
        false_alarms: The share of chats that end well which may raise an alert, or None for the default.
        int8: Whether to run the model in 8 bits.
    """

    model: str
    file: Path
    out: Path | None = None
    report: Path | None = None
    false_alarms: float | None = None
    int8: bool = False

    def __post_init__(self) -> None:
        if self.out:
            check_output(self.out, self.file)
        if self.report:
            check_page(self.report)
        if self.out and self.report and self.out.resolve() == self.report.resolve():
            raise HeadwayError("--out and --report name the same file.")

    def run(self, source: Input) -> Iterator[tuple[Dialogue, Outlook]]:
        """Yield each dialogue of the opened log with its outlook. After the last, write the files."""
        dialogues = source.dialogues
        rows = None
        if self.out:
            dialogues = list(dialogues)
            if not dialogues:
                raise HeadwayError(f"{self.file} holds no dialogue.")
            rows = ScoredRows(self.out, source, dialogues)
        scorer = load_scorer(self.model, self.int8)
        if self.out or self.report:
            scorer.require_forecaster()
        rule = alert_rule(scorer, self.false_alarms)
        chats = ChatList(scorer, rule) if self.report else None

        alerting = []
        for index, (dialogue, reading) in enumerate(_readings(scorer, dialogues, source.total)):
            outlook = Outlook(scorer, dialogue.messages, reading, rule)
            if rule:
                alerting.append(outlook.alerts[-1:].any())
            if rows:
                rows.add(index, outlook)
            if chats:
                chats.add(dialogue, outlook, _agents(source, index))
            yield dialogue, outlook

        if self.out or self.report:
            log.info("An alert stands in %d of %s.", sum(alerting), counted(len(alerting), "chat"))
        if rows:
            rows.write()
        if chats and self.report:
            write_forecasts(self.report, chats, self.model, self.file.resolve().name, self.false_alarms)


def _readings(scorer: Scorer, dialogues: Iterable[Dialogue], total: int | None) -> Iterator[tuple[Dialogue, Reading]]:
    remaining = iter(progress_bar(dialogues, total=total, unit="dialogue"))
    # A pipe has no total, and gets each answer before it sends more.
    batch_size = BATCH_SIZE if total else 1
    while batch := list(islice(remaining, batch_size)):
        yield from zip(batch, scorer.read_dialogues(batch), strict=True)


def _agents(source: Input, index: int) -> dict[str, list[str]]:
    """Return who spoke for the assistant in a dialogue, by the name of that column. The dialogue itself lacks them."""
    if source.log is None:
        return {}
    return {source.log.layout.speaker_column or "speaker": source.log.assistants(index)}
