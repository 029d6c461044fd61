"""The self-play experiment from end to end: choosing the contexts, playing them, and measuring the dialogues."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headway.agents.settings import Lookahead
from headway.core.errors import HeadwayError
from headway.core.processes import select_local_gpu
from headway.datamodules.corpus import Corpus
from headway.datamodules.preparation.acceptability import NEEDS_ACCEPTABILITY, with_acceptability
from headway.datamodules.schema import Dialogue
from headway.evaluation.dialogue.selfplay import Experiment, PlayKey, choose_contexts, counts_text
from headway.evaluation.dialogue.selfplay_results import measures, result_table, results, write_selfplay_report
from headway.evaluation.reports.report import check_report
from headway.evaluation.reports.tables import markdown
from headway.models.encoders.sentiment import Sentiment
from headway.models.loading.location import locate, read_info
from headway.models.scorers.regressor import IntentClassifier
from headway.models.scoring import Scorer, load_scorer
from headway.models.settings import Sampling

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SelfplaySettings:
    """What to play and how to measure it. `Experiment` explains the fields that are not listed here.

    Attributes:
        corpus: The corpus whose dialogues give the contexts.
        split: The split to take them from.
        context_length: The number of utterances in a context.
        limit: Only this many contexts are played.
        independent_scorer: A second progression model, which only measures.
        intent_model: An intent classifier, for the intent rate and for finding early pledges.
        sentiment_model: A sentiment classifier. The default is the one that the corpus was prepared with.
        sentiment_labels: The names of its classes, if its own labels do not say which is which.
        output: The experiment's folder.
        report: Where a report will be written. What it needs is checked before anything is played.
    """

    corpus: Corpus
    split: str
    context_length: int
    limit: int | None
    modes: Mapping[Lookahead, Sampling]
    seeds: int
    utterances: int
    generator: str
    progression: str
    int8: bool
    independent_scorer: str | None
    intent_model: str | None
    sentiment_model: str | None
    sentiment_labels: Sequence[str] | None
    output: Path
    report: Path | None


@dataclass(frozen=True)
class FinishedSelfplay:
    """A measured experiment, which can be printed or written as a report.

    Attributes:
        experiment: The experiment that was played.
        played: Its dialogues.
        figures: Each mode's figures, from `results`.
        counts: How many of the split's dialogues were left after each filter.
        guide: The progression model that chose the replies.
        map_dialogues: The dialogues from which the report's map is drawn. Empty if no report was asked for.
    """

    experiment: Experiment
    played: dict[PlayKey, Dialogue]
    figures: dict[str, Any]
    counts: dict[str, int]
    guide: Scorer
    map_dialogues: Sequence[Dialogue]

    def as_json(self) -> dict[str, Any]:
        """Return every figure, and the counts."""
        return self.figures | {"counts": self.counts}

    def text(self) -> str:
        """Return the table as Markdown, followed by its caption and the counts."""
        caption, rows = result_table(self.figures)
        return f"{markdown(rows)}\n\n{caption}\nDialogues: {counts_text(self.counts)}."

    def write_report(self, path: Path) -> None:
        """Write the table, and the modes' dialogues side by side, as an HTML page."""
        table = result_table(self.figures)
        write_selfplay_report(path, self.experiment, self.played, self.guide, self.map_dialogues, table)


def run_selfplay(settings: SelfplaySettings) -> FinishedSelfplay | None:
    """Play the dialogues that the output folder still lacks, and measure all of them.

    Under `accelerate launch`, every process plays its share. The first one then waits for the others and measures,
    and the others return None.
    """
    map_dialogues: list[Dialogue] = []
    if settings.report:
        check_report(settings.report)
        map_dialogues = _dialogues_for_map(settings.corpus, settings.progression)

    select_local_gpu()
    rank = int(os.environ.get("RANK", 0))
    processes = int(os.environ.get("WORLD_SIZE", 1))
    # These two are loaded before the long play, so that a wrong name fails early.
    intent = IntentClassifier(settings.intent_model) if settings.intent_model else None
    sentiment = _load_sentiment(settings) if rank == 0 else None

    contexts, counts = choose_contexts(settings.corpus, settings.split, settings.context_length, intent)
    experiment = _experiment(settings, contexts[: settings.limit])
    try:
        experiment.run(rank, processes)
    except KeyboardInterrupt:
        log.info("Interrupted. The same command resumes.")
        raise
    if rank != 0:
        return None

    played = experiment.wait()
    guide = load_scorer(settings.progression, cache=True)
    independent = load_scorer(settings.independent_scorer, cache=True) if settings.independent_scorer else None
    measured = measures(settings.context_length, guide, independent, sentiment, intent)
    figures = results(experiment, played, measured)
    return FinishedSelfplay(experiment, played, figures, counts, guide, map_dialogues)


def _dialogues_for_map(corpus: Corpus, progression: str) -> list[Dialogue]:
    """Return the training dialogues, with the acceptability that the progression model was trained to predict."""
    outcome = read_info(locate(progression))["recipe"]["data"]["outcome"]
    training = with_acceptability(corpus.read(), outcome)["train"]
    if not training:
        raise HeadwayError(f"The report's map needs dialogues in {corpus.file('train')} with {NEEDS_ACCEPTABILITY}.")
    return training


def _load_sentiment(settings: SelfplaySettings) -> Sentiment | None:
    manifest = settings.corpus.manifest
    model = settings.sentiment_model or manifest.get("sentiment_model")
    labels = settings.sentiment_labels
    if not labels and model == manifest.get("sentiment_model"):
        labels = manifest.get("sentiment_labels")
    return Sentiment(model, labels, cache=True) if model else None


def _experiment(settings: SelfplaySettings, contexts: Sequence[Dialogue]) -> Experiment:
    return Experiment(
        folder=settings.output,
        contexts=contexts,
        modes=settings.modes,
        seeds=settings.seeds,
        generator=settings.generator,
        progression=settings.progression,
        utterances=settings.utterances,
        int8=settings.int8,
    )
