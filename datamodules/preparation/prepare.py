"""The steps from a corpus's own files to a prepared corpus: read, filter, split, label and write."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import chain, filterfalse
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
from headway.datamodules.settings import PrepareOptions, TableLayout

log = logging.getLogger(__name__)

# Such a function takes dialogues, a classifier and the names of its classes, and gives each dialogue the attribute
# `sentiment`. The caller supplies it, because this package may not import `headway.models`.
LabelSentiment = Callable[[Sequence[Dialogue], str, Sequence[str] | None], None]


def prepare(
    corpus: str, out: Path, source: Path | None = None, label_sentiment: LabelSentiment | None = None, **more: Any
) -> dict[str, Any]:
    """Write a prepared corpus, and return its manifest.

    Args:
        corpus: The name of a corpus in `headway.datamodules.corpora`, such as "p4g" or "table".
        out: The folder to write. It must be empty or not exist.
        source: The file or folder to read. Without it, a published corpus is downloaded.
        label_sentiment: Runs a sentiment model. It is needed only if the corpus or the options name one.
        **more: The other fields of `PrepareOptions`.
    """
    name = corpus.lower()
    reader = source_named(corpus)
    options = PrepareOptions(corpus=corpus, source=source, **more)
    _check_options(reader, options, out)

    path = _locate(reader, options)
    reading = reader.read(path, options) if reader.takes_layout else reader.read(path)
    licence = reading.licence or reader.licence
    log.info("%s. Licence: %s.", reader.title, licence)

    splits, counts = _filter_and_split(reader, reading, options)
    dialogues = [dialogue for split in SPLITS for dialogue in splits[split]]
    _check_dialogues(dialogues, path)

    sentiment_model = options.sentiment_model or reader.sentiment_model
    if sentiment_model:
        assert label_sentiment is not None, "this corpus needs a sentiment model: use apps.preparing"
        label_sentiment(dialogues, sentiment_model, options.sentiment_labels)
    outcome = options.outcome or reader.outcome
    attributes = _other_attributes(reader, options)
    formula = None
    if outcome:
        formula = Acceptability.fit(splits["train"], outcome, attributes)
        _label_acceptability(dialogues, formula)
    if reader.remotes:
        # A published corpus keeps only the demographics that were asked for.
        _drop_demographics(dialogues, keep={outcome, *(attributes or ())})
    if name in published():
        for dialogue in dialogues:
            dialogue.corpus = name

    manifest = {
        "corpus": name,
        "source": reader.title,
        "licence": licence,
        "corpora": _published_corpora_in(splits["train"]),
        "goal": reader.goal,
        "seed": options.seed,
        "split_by": options.split_by,
        "counts": counts,
        "splits": {split: len(splits[split]) for split in SPLITS},
        "paper_counts": reader.paper_counts,
        "with_outcome": sum(dialogue.acceptability is not None for dialogue in dialogues),
        "with_plans": sum(map(_has_plans, dialogues)),
        "sentiment_model": sentiment_model,
        "acceptability": asdict(formula) if formula else None,
    }
    write_corpus(out, splits, manifest)
    return manifest


def _check_options(reader: Source, options: PrepareOptions, out: Path) -> None:
    """Before any work is done, refuse a folder that is in use, and options that this corpus would ignore."""
    if options.keep_broken_pledges and not reader.broke_a_pledge:
        raise HeadwayError(f"'{options.corpus}' has no pledge filter for --keep-broken-pledges to turn off.")
    require_empty(out)
    if not reader.takes_layout:
        for field in TableLayout.model_fields:
            if getattr(options, field):
                raise HeadwayError(f"--{field.replace('_', '-')} is for `prepare table`.")


def _locate(reader: Source, options: PrepareOptions) -> Path:
    """Return what to read: the source that the user gave, or else the corpus's bundled or downloaded files."""
    if options.source is not None:
        if not options.on_hub and not options.source.exists():
            raise HeadwayError(f"--source {options.source}: no such file or folder.")
        return options.source
    if reader.bundled:
        return reader.bundled
    name = options.corpus.lower()
    if not reader.remotes:
        raise HeadwayError(f"'{name}' needs --source: the file or folder to read.")
    return download(name, reader.remotes)


def _count(groups: Splits) -> int:
    return sum(map(len, groups.values()))


def _filter_and_split(reader: Source, reading: Reading, options: PrepareOptions) -> tuple[Splits, dict[str, int]]:
    """Return the splits, and the number of dialogues that were left after each filter."""
    groups = reading.groups
    counts = dict(reading.counts) or {"in the source": _count(groups)}
    if reader.broke_a_pledge and not options.keep_broken_pledges:
        groups = {name: list(filterfalse(reader.broke_a_pledge, group)) for name, group in groups.items()}
        counts["no broken pledge"] = _count(groups)
    splits = _split(without_duplicates(groups), reader.test_share, options)
    counts["without duplicates"] = _count(splits)
    return splits, counts


def _split(groups: Splits, test_share: float, options: PrepareOptions) -> Splits:
    """Split the dialogues that their publisher did not, or all of them if the split is by participant."""
    if options.split_by == "participant":
        # A publisher's splits may have people in common, so they are not kept.
        everything = list(chain.from_iterable(groups.values()))
        return split_by_participant(everything, test_share, options.seed)
    drawn = split_at_random(groups.get(UNSPLIT, []), test_share, options.seed)
    return {split: groups.get(split, []) + drawn[split] for split in SPLITS}


def _check_dialogues(dialogues: list[Dialogue], path: Path) -> None:
    """Refuse too few dialogues, and warn of repeated ids."""
    if len(dialogues) < len(SPLITS):
        raise HeadwayError(f"{path} gives {len(dialogues)} distinct dialogues; three splits need at least three.")
    repeats = len(dialogues) - len({dialogue.id for dialogue in dialogues})
    if repeats:
        log.warning("%d dialogues have the id of another. They are kept.", repeats)


def _other_attributes(reader: Source, options: PrepareOptions) -> list[str] | None:
    """Return the attributes that join the outcome in acceptability, or None for the default ones."""
    if options.attributes is not None:
        return options.attributes
    if reader.attributes is None:
        return None
    attributes = list(reader.attributes)
    if options.sentiment_model:
        attributes.append("sentiment")
    return attributes


def _label_acceptability(dialogues: list[Dialogue], formula: Acceptability) -> None:
    """Give each dialogue its acceptability, and tell the user which numeric attributes play no part in it."""
    unused = [name for name in numeric_attributes(dialogues) if name not in formula.terms]
    if unused:
        log.info("Not in acceptability: %s. --attributes chooses what is.", ", ".join(unused))
    for dialogue in dialogues:
        dialogue.acceptability = formula(dialogue)


def _drop_demographics(dialogues: list[Dialogue], keep: set[str | None]) -> None:
    for dialogue in dialogues:
        dialogue.attributes = {
            name: value for name, value in dialogue.attributes.items() if name in keep or not is_demographic(name)
        }


def _published_corpora_in(dialogues: list[Dialogue]) -> list[str]:
    """Return the published corpora that these dialogues come from. A user's own file may mix several."""
    present = {dialogue.corpus for dialogue in dialogues}
    return [name for name in published() if name in present]


def _has_plans(dialogue: Dialogue) -> bool:
    return any(message.plan for message in dialogue.messages)
