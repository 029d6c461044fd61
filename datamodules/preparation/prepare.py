"""From a publisher's files to a prepared corpus."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import filterfalse
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.files import require_empty
from headway.datamodules.corpora import published, source_named
from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.corpus import SPLITS, Splits, write_corpus
from headway.datamodules.preparation.acceptability import Acceptability, is_demographic, numeric_attributes
from headway.datamodules.preparation.splits import split_at_random, split_by_participant, without_duplicates
from headway.datamodules.reading.download import download
from headway.datamodules.schema import Dialogue
from headway.datamodules.settings import Layout, Preparing

log = logging.getLogger(__name__)
# Takes dialogues, a classifier and the names of its classes, and gives each dialogue the attribute `sentiment`.
LabelSentiment = Callable[[Sequence[Dialogue], str, Sequence[str] | None], None]


def _locate(name: str, source: Source, path: Path | None) -> Path:
    if path is None:
        if not (source.bundled or source.remotes):
            raise HeadwayError(f"'{name}' needs --source: the file or folder to read.")
        return source.bundled or download(name, source.remotes)
    if not path.exists():
        raise HeadwayError(f"--source {path}: no such file or folder.")
    return path


def _split(groups: Splits, test_share: float, seed: int, by: str) -> Splits:
    if by == "participant":  # a publisher's splits make no such promise, so they are not kept
        return split_by_participant([dialogue for group in groups.values() for dialogue in group], test_share, seed)
    drawn = split_at_random(groups.get(UNSPLIT, []), test_share, seed)
    return {split: groups.get(split, []) + drawn[split] for split in SPLITS}


def _filtered(kind: Source, reading: Reading, options: Preparing) -> tuple[Splits, dict[str, int]]:
    """The splits, and the count after each filter."""
    groups = reading.groups
    counts = reading.counts or {"in the source": sum(map(len, groups.values()))}
    if kind.broke_a_pledge and not options.keep_broken_pledges:
        groups = {name: list(filterfalse(kind.broke_a_pledge, group)) for name, group in groups.items()}
        counts["no broken pledge"] = sum(map(len, groups.values()))
    splits = _split(without_duplicates(groups), kind.test_share, options.seed, options.split_by)
    return splits, counts | {"without duplicates": sum(map(len, splits.values()))}


def _label(
    kind: Source,
    dialogues: list[Dialogue],
    training: list[Dialogue],
    options: Preparing,
    label_sentiment: LabelSentiment | None,
) -> dict[str, Any]:
    """Give each dialogue its sentiment and acceptability, and return the manifest's account of them."""
    attributes, formula = options.attributes, None
    if attributes is None and kind.attributes is not None:
        attributes = [*kind.attributes, *(["sentiment"] if options.sentiment_model else [])]
    if sentiment_model := options.sentiment_model or kind.sentiment_model:
        assert label_sentiment is not None, "this corpus needs a sentiment model: use apps.preparing"
        label_sentiment(dialogues, sentiment_model, options.sentiment_labels)
    if outcome := options.outcome or kind.outcome:
        formula = Acceptability.fit(training, outcome, attributes)
        if unused := [name for name in numeric_attributes(dialogues) if name not in formula.terms]:
            log.info("Not in acceptability: %s. --attributes chooses what is.", ", ".join(unused))
        for dialogue in dialogues:
            dialogue.acceptability = formula(dialogue)
    if kind.remotes:  # a published corpus keeps only the demographics that were asked for
        asked = {outcome, *(attributes or ())}
        for dialogue in dialogues:
            dialogue.attributes = {k: v for k, v in dialogue.attributes.items() if k in asked or not is_demographic(k)}
    return {"sentiment_model": sentiment_model, "acceptability": asdict(formula) if formula else None}


def prepare(
    corpus: str, out: Path, source: Path | None = None, label_sentiment: LabelSentiment | None = None, **more: Any
) -> dict[str, Any]:
    """Write a prepared corpus to `out`, and return its manifest.

    `label_sentiment` is needed where acceptability uses sentiment. `more` are the fields of `Preparing`.
    """
    name, kind, options = corpus.lower(), source_named(corpus), Preparing(corpus=corpus, source=source, **more)
    if options.keep_broken_pledges and not kind.broke_a_pledge:
        raise HeadwayError(f"'{corpus}' has no pledge filter for --keep-broken-pledges to turn off.")
    require_empty(out)
    for flag in (flag for flag in Layout.model_fields if getattr(options, flag) and not kind.takes_layout):
        raise HeadwayError(f"--{flag.replace('_', '-')} is for `prepare table`.")
    path = options.source if options.source and options.on_hub else _locate(name, kind, options.source)
    reading = kind.read(path, options) if kind.takes_layout else kind.read(path)
    licence = reading.licence or kind.licence
    log.info("%s. Licence: %s.", kind.title, licence)
    splits, counts = _filtered(kind, reading, options)
    dialogues = [dialogue for split in SPLITS for dialogue in splits[split]]
    if len(dialogues) < len(SPLITS):
        raise HeadwayError(f"{path} gives {len(dialogues)} distinct dialogues; three splits need at least three.")
    if repeats := len(dialogues) - len({dialogue.id for dialogue in dialogues}):
        log.warning("%d dialogues have the id of another. They are kept.", repeats)
    labels = _label(kind, dialogues, splits["train"], options, label_sentiment)
    for dialogue in dialogues if name in published() else ():
        dialogue.corpus = name
    manifest = {
        "corpus": name,
        "source": kind.title,
        "licence": licence,
        "corpora": [other for other in published() if any(dialogue.corpus == other for dialogue in splits["train"])],
        "goal": kind.goal,
        "seed": options.seed,
        "split_by": options.split_by,
        "counts": counts,
        "splits": {split: len(splits[split]) for split in SPLITS},
        "paper_counts": kind.paper_counts,
        "with_outcome": sum(dialogue.acceptability is not None for dialogue in dialogues),
        "with_plans": sum(any(message.plan for message in dialogue.messages) for dialogue in dialogues),
        **labels,
    }
    write_corpus(out, splits, manifest)
    return manifest
