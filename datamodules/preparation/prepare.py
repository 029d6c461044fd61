"""The steps from a corpus's own files to a prepared corpus: read, mask, filter, split, label and write."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.files import require_empty
from headway.core.wording import counted
from headway.datamodules.corpora import published, source_named
from headway.datamodules.corpora.source import UNSPLIT, Reading, Source
from headway.datamodules.corpus import SPLITS, write_corpus
from headway.datamodules.preparation.acceptability import Acceptability, is_demographic, numeric_attributes
from headway.datamodules.preparation.packed import PackedDialogue, PackedSplits
from headway.datamodules.preparation.repeats import copy_key, text_digest
from headway.datamodules.preparation.showing import describe
from headway.datamodules.preparation.splits import split_at_random, split_by_participant
from headway.datamodules.privacy.masker import DEFAULT_NAMES_MODEL, KEPT, LoadNames, Masker
from headway.datamodules.reading.download import download
from headway.datamodules.schema import Dialogue
from headway.datamodules.settings import PrepareOptions, validated_options

log = logging.getLogger(__name__)

_BROKEN_PLEDGE = "with a broken pledge"

# Such a function takes dialogues, a classifier and the names of its classes, and gives each dialogue the attribute
# `sentiment`. The caller supplies it, because this package may not import `headway.models`.
LabelSentiment = Callable[[Sequence[Dialogue], str, Sequence[str] | None], None]


def prepare(
    corpus: str,
    out: Path | None,
    source: Path | None = None,
    label_sentiment: LabelSentiment | None = None,
    load_names: LoadNames | None = None,
    **more: Any,
) -> dict[str, Any]:
    """Write a prepared corpus, show what was understood of its source, and return its manifest.

    Args:
        corpus: The name of a corpus in `headway.datamodules.corpora`, such as "p4g" or "table".
        out: The folder to write. It must be empty or not exist. With None, the source is only read and shown, and
            the manifest is empty.
        source: The file or folder to read. Without it, a published corpus is downloaded.
        label_sentiment: Runs a sentiment model. It is needed only if the corpus or the options name one.
        load_names: Loads a model that finds names. It is needed only if names are to be masked.
        **more: The other fields of `PrepareOptions`.
    """
    reader = source_named(corpus)
    options = validated_options(PrepareOptions, {"corpus": corpus, "source": source, **more})
    _check_options(reader, options)
    if out:
        require_empty(out)
    path = _locate(reader, options)
    masker = _masker(reader, options, load_names)

    reading = reader.read(path, options) if reader.is_own else reader.read(path)
    log.info("%s. Licence: %s.", reader.title, reading.licence or reader.licence)
    groups, counts = _filter(reader, reading, options, masker)
    dialogues = list(chain.from_iterable(groups.values()))
    summary = describe(reading.account, dialogues, masker)
    if out is None:
        log.info("%s", summary)
        if len(dialogues) < len(SPLITS):
            log.warning("This is too few to prepare: three splits need at least three dialogues.")
        return {}

    _check_dialogues(dialogues, path)
    splits = _split(groups, reader.test_share, options)
    manifest = _label(reader, reading, options, splits, counts, label_sentiment)
    if reader.is_own:
        manifest["account"] = reading.account.record(len(dialogues), sum(dialogue.length for dialogue in dialogues))
        manifest["personal_details"] = masker.record() if masker else KEPT
    if reading.layout:
        manifest["layout"] = reading.layout.model_dump(exclude_defaults=True)
    write_corpus(out, {split: map(PackedDialogue.unpack, splits[split]) for split in SPLITS}, manifest)
    log.info("%s", summary)
    return manifest


def _label(
    reader: Source,
    reading: Reading,
    options: PrepareOptions,
    splits: PackedSplits,
    counts: dict[str, int],
    label_sentiment: LabelSentiment | None,
) -> dict[str, Any]:
    """Give the dialogues their sentiment, acceptability and corpus, and return the manifest that says how."""
    name = options.corpus.lower()
    dialogues = [dialogue for split in SPLITS for dialogue in splits[split]]
    sentiment_model = _sentiment_model(reader, options)
    if sentiment_model:
        assert label_sentiment is not None, "this corpus needs a sentiment model: use apps.preparing"
        unpacked = [dialogue.unpack() for dialogue in dialogues]
        label_sentiment(unpacked, sentiment_model, options.sentiment_labels)
        for dialogue, labelled in zip(dialogues, unpacked, strict=True):
            dialogue.attributes = labelled.attributes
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

    return {
        "corpus": name,
        "source": reader.title,
        "licence": reading.licence or reader.licence,
        "corpora": _published_corpora_in(splits["train"]),
        "goal": reader.goal,
        "seed": options.seed,
        "split_by": options.split_by,
        "counts": counts,
        "splits": {split: len(splits[split]) for split in SPLITS},
        "paper_counts": reader.paper_counts,
        "with_outcome": sum(dialogue.acceptability is not None for dialogue in dialogues),
        "with_plans": sum(dialogue.has_plans for dialogue in dialogues),
        "sentiment_model": sentiment_model,
        **({"sentiment_labels": options.sentiment_labels} if options.sentiment_labels else {}),
        "acceptability": asdict(formula) if formula else None,
    }


def _check_options(reader: Source, options: PrepareOptions) -> None:
    """Before any work is done, refuse options that this corpus would ignore."""
    if options.keep_broken_pledges and not reader.broke_a_pledge:
        raise HeadwayError(f"'{options.corpus}' has no pledge filter for --keep-broken-pledges to turn off.")
    if options.mask_names and options.keep_personal_details:
        raise HeadwayError("--mask-names and --keep-personal-details contradict each other. Leave one out.")
    if options.outcomes and not options.outcome:
        raise HeadwayError("--outcomes needs --outcome, the column to take from that table.")
    for_own_chats = options.stated_options + (["mask_names"] if options.mask_names else [])
    if for_own_chats and not reader.is_own:
        raise HeadwayError(f"--{for_own_chats[0].replace('_', '-')} is for `prepare table`.")


def _masker(reader: Source, options: PrepareOptions, load_names: LoadNames | None) -> Masker | None:
    """Return what masks the user's own chats. A published corpus stays as its authors published it."""
    if not reader.is_own or options.keep_personal_details:
        return None
    if not options.mask_names:
        return Masker()
    assert load_names is not None, "masking names needs a model: use apps.preparing"
    return Masker(load_names(DEFAULT_NAMES_MODEL if options.mask_names is True else options.mask_names))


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


def _filter(
    reader: Source, reading: Reading, options: PrepareOptions, masker: Masker | None
) -> tuple[PackedSplits, dict[str, int]]:
    """Mask and pack the dialogues that are kept. Return them by group, and the number left after each filter.

    Only the first copy of a dialogue is kept, so that none can be in two splits.
    """
    broke_a_pledge = None if options.keep_broken_pledges else reader.broke_a_pledge
    account = reading.account
    groups: PackedSplits = {}
    outcomes = options.numeric_columns
    key_of = copy_key if reader.is_own else text_digest
    seen = set()
    dialogues_read = 0
    messages_read = 0
    for group, dialogue in reading.dialogues():
        dialogues_read += 1
        messages_read += len(dialogue.messages)
        if masker:
            dialogue = masker.dialogue(dialogue, outcomes)
        key = key_of(dialogue)
        if broke_a_pledge and broke_a_pledge(dialogue):
            account.leave_out(_BROKEN_PLEDGE, [message.role for message in dialogue.messages])
        elif key in seen:
            account.leave_out("with the same text as another", [message.role for message in dialogue.messages])
        else:
            seen.add(key)
            groups.setdefault(group, []).append(PackedDialogue.of(dialogue))
    if not reading.layout:  # Only a chat log counts what it reads.
        account.dialogues.read += dialogues_read
        account.messages.read += messages_read

    counts = dict(reading.counts) or {"in the source": dialogues_read}
    if broke_a_pledge:
        counts["no broken pledge"] = dialogues_read - account.dialogues.left_out[_BROKEN_PLEDGE]
    counts["without duplicates"] = len(seen)
    return groups, counts


def _split(groups: PackedSplits, test_share: float, options: PrepareOptions) -> PackedSplits:
    """Split the dialogues that their publisher did not, or all of them if the split is by participant."""
    if options.split_by == "participant":
        # A publisher's splits may have people in common, so they are not kept.
        everything = list(chain.from_iterable(groups.values()))
        return split_by_participant(everything, test_share, options.seed)
    drawn = split_at_random(groups.get(UNSPLIT, []), test_share, options.seed)
    return {split: groups.get(split, []) + drawn[split] for split in SPLITS}


def _check_dialogues(dialogues: list[PackedDialogue], path: Path) -> None:
    """Refuse too few dialogues, and warn of repeated ids."""
    if len(dialogues) < len(SPLITS):
        raise HeadwayError(
            f"{path} gives {counted(len(dialogues), 'distinct dialogue')}; three splits need at least three."
        )
    repeats = len(dialogues) - len({dialogue.id for dialogue in dialogues})
    if repeats:
        log.warning("%s the id of another. All are kept.", counted(repeats, "dialogue has", "dialogues have"))


def _sentiment_model(reader: Source, options: PrepareOptions) -> str | None:
    """Return the model that the user named, or else the corpus's own, unless acceptability is to do without it."""
    is_needed = options.attributes is None or "sentiment" in (options.outcome, *options.attributes)
    return options.sentiment_model or (reader.sentiment_model if is_needed else None)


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


def _label_acceptability(dialogues: list[PackedDialogue], formula: Acceptability) -> None:
    """Give each dialogue its acceptability, and tell the user which numeric attributes play no part in it."""
    unused = [name for name in numeric_attributes(dialogues) if name not in formula.terms]
    if unused:
        log.info("Not in acceptability: %s. --attributes chooses what is.", ", ".join(unused))
    for dialogue in dialogues:
        dialogue.acceptability = formula(dialogue)


def _drop_demographics(dialogues: list[PackedDialogue], keep: set[str | None]) -> None:
    for dialogue in dialogues:
        dialogue.attributes = {
            name: value for name, value in dialogue.attributes.items() if name in keep or not is_demographic(name)
        }


def _published_corpora_in(dialogues: list[PackedDialogue]) -> list[str]:
    """Return the published corpora that these dialogues come from. A user's own file may mix several."""
    present = {dialogue.corpus for dialogue in dialogues}
    return [name for name in published() if name in present]
